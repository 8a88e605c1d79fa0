import random
import threading
import typing
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from wharfinger.apidb import all_tables as apidb
from wharfinger.apidb.catalog.flavors import FLAVORS
from wharfinger.apidb.schema import tables as api_tables
from wharfinger.cell import tables as cell
from wharfinger.common.db import migrate, revisions
from wharfinger.common.db.database import Database
from wharfinger.common.db.documents import Document, WideRecords
from wharfinger.common.db.rows import Records
from wharfinger.common.db.schema import LONG_TEXT, NAME, TIME, Json, new_metadata, optional, required, table
from wharfinger.common.errors import SetupError, Unreachable
from wharfinger.placement.tables import PROVIDERS

metadata = new_metadata()
things = table(
    "things",
    metadata,
    required("id", NAME, primary_key=True),
    required("count", sa.Integer),
    optional("at", TIME),
    optional("notes", Json(dict[str, str])),
)


class Thing(msgspec.Struct):
    id: str
    count: int = 0
    at: float | None = None
    notes: dict[str, str] | None = None


THINGS = Records(things, Thing)


@pytest.fixture(params=["sqlite", pytest.param("mariadb", marks=pytest.mark.real)])
def empty(request, tmp_path):
    url = f"sqlite:///{tmp_path}/db" if request.param == "sqlite" else request.getfixturevalue("mariadb").fresh_url()
    database = Database(url)
    yield database
    database.close()


@pytest.fixture
def database(empty):
    empty.write(metadata.create_all)
    empty.write(lambda db: THINGS.insert(db, [Thing("a"), Thing("b")]))
    return empty


def load(database):
    return sorted(database.read(lambda db: THINGS.read(db, THINGS.select)), key=lambda thing: thing.id)


def bump(connection, thing_id):
    connection.execute(things.update().where(things.c.id == thing_id).values(count=things.c.count + 1))


@pytest.mark.parametrize(
    ("tables", "package"), [(apidb.METADATA, apidb.MIGRATIONS), ([cell.metadata], cell.MIGRATIONS)]
)
def test_the_migrations_give_the_tables_that_the_code_expects(empty, tables, package):
    for _ in range(2):
        migrate.upgrade(empty, package)
    assert empty.read(lambda db: compare_metadata(MigrationContext.configure(db), [*tables, revisions.metadata])) == []


def test_a_cells_database_is_not_made_into_the_api_database(empty):
    migrate.upgrade(empty, cell.MIGRATIONS)
    with pytest.raises(SetupError, match="another role"):
        migrate.upgrade(empty, apidb.MIGRATIONS)


def test_a_database_without_tables_says_what_to_run(empty):
    with pytest.raises(Unreachable, match="wharfinger db sync"):
        load(empty)


def test_saving_writes_each_rows_own_changes_and_any_text(database):
    text = "'; DROP TABLE things; -- %s ? \\ \0 😀"
    after = [Thing("A"), Thing("a", 1, 1800000000.1234567, {text: text}), Thing("b", 2), Thing(f"c{text}")]
    for wanted in (after, [Thing("a"), Thing("b", 3, 0.5)]):
        before = load(database)
        database.write(lambda db, before=before, wanted=wanted: THINGS.save(db, before, wanted))
        assert load(database) == wanted


def test_a_failed_transaction_leaves_nothing(database):
    with pytest.raises(ZeroDivisionError):
        database.write(lambda db: (bump(db, "a"), 1 / 0))
    database.write(lambda db: bump(db, "b"))
    assert [thing.count for thing in load(database)] == [0, 1]


def test_a_snapshot_does_not_see_later_commits_and_a_read_does(database):
    def twice(connection):
        first = THINGS.having(connection, "id", ["a"])
        database.write(lambda db: bump(db, "a"))
        return first == THINGS.having(connection, "id", ["a"])

    assert database.snapshot(twice)
    assert not database.read(twice)


@pytest.mark.real
def test_a_deadlock_is_retried_whole(mariadb):
    database = Database(mariadb.fresh_url())
    database.write(metadata.create_all)
    database.write(lambda db: THINGS.insert(db, [Thing("a"), Thing("b")]))
    both_hold_one = threading.Barrier(2)
    attempts = []

    def cross(order):
        def work(connection):
            attempts.append(order)
            bump(connection, order[0])
            if attempts.count(order) == 1:
                both_hold_one.wait(60)
            bump(connection, order[1])

        database.write(work)

    with ThreadPoolExecutor(2) as pool:
        list(pool.map(cross, ["ab", "ba"]))
    assert len(attempts) > 2
    assert [thing.count for thing in load(database)] == [2, 2]
    database.close()


@pytest.mark.parametrize(
    "url", ["hunter2", "postgresql://u:hunter2@h/d", "mysql://u:x@hunter2@h/d", "mysql://h:hunter2"]
)
def test_a_bad_url_is_refused_without_being_quoted(url):
    with pytest.raises(SetupError) as caught:
        Database(url)
    assert "hunter2" not in str(caught.value)


class Wide(msgspec.Struct):
    id: str
    flag: bool | None
    count: int | None
    at: float | None
    text: str | None
    notes: dict[str, str] | None


def test_a_row_read_as_a_document_is_the_row_that_was_written(empty):
    kinds = {"flag": sa.Boolean, "count": sa.BigInteger, "at": TIME, "text": LONG_TEXT, "notes": Json(dict[str, str])}
    wide = table("wide", new_metadata(), required("id", NAME, primary_key=True), *map(optional, kinds, kinds.values()))
    empty.write(wide.create)
    records, rng = WideRecords(wide, Wide), random.Random(1)
    characters = "".join(map(chr, [*range(0x300), 0x2028, 0xFEFF, 0xFFFF, 0x1F6A2, 0x10FFFF]))
    texts = ["", " ", "null", '","id":"forged', "%s ? \\", "\\u0041", characters, "é🚢" * 50_000]
    written = [Wide("none", None, None, None, None, None), Wide("zero", False, 0, 0.0, "", {})]
    written += [Wide(f"text-{n}", True, -(2**63), 1e-7, text, {text: text}) for n, text in enumerate(texts)]
    written += [Wide(f"time-{n}", True, 2**63 - 1, rng.uniform(1e9, 4e9), "", {}) for n in range(1000)]
    empty.write(lambda connection: records.insert(connection, written))
    read = empty.read(lambda connection: records.read(connection, records.select))
    assert {record.id: record for record in read} == {record.id: record for record in written}


def test_documents_that_differ_only_in_a_joined_column_are_not_taken_for_each_other(empty):
    empty.write(api_tables.metadata.create_all)
    hosts = api_tables.removed_hosts
    empty.write(lambda db: db.execute(hosts.insert(), {"id": "one", "boot_id": "two"}))
    queries = [sa.select(Document(hosts, ("x",), x=hosts.c[name])).select_from(hosts) for name in ("id", "boot_id")]
    assert empty.read(lambda db: [db.scalar(query) for query in queries]) == ['{"x":"one"}', '{"x":"two"}']


def test_a_statement_that_reads_documents_is_compiled_once(empty):
    """That rests on SQLAlchemy's `_traverse_internals`. Without it, each read would compile its statement anew."""
    empty.write(api_tables.metadata.create_all)
    queries = [api_tables.SERVERS.select, api_tables.CLAIMS.select] * 2
    hits = empty.read(lambda connection: [connection.execute(query.limit(1)).context.cache_hit for query in queries])
    assert [hit.name for hit in hits] == ["CACHE_MISS"] * 2 + ["CACHE_HIT"] * 2


@pytest.mark.parametrize(
    "records", [FLAVORS, PROVIDERS, *(each for each in vars(api_tables).values() if isinstance(each, WideRecords))]
)
def test_a_wide_record_has_the_types_of_its_columns(records):
    def check(record, *, optional):
        for field in msgspec.structs.fields(record):
            column = records.table.c.get(field.encode_name)
            if column is None:
                part, *none = typing.get_args(field.type) or [field.type]
                check(part, optional=bool(none))
                continue
            kind = getattr(column.type, "kind", None) or column.type.python_type
            declared = field.type | None if optional else field.type
            assert declared == (kind | None if column.nullable else kind), field.name

    check(records._record, optional=False)
