"""A claim that contradicts itself is refused, both by its class and by the database."""

import contextlib

import alembic.command
import msgspec
import pytest
import sqlalchemy as sa

from harness.databases import KEY
from wharfinger.apidb import all_tables
from wharfinger.apidb.records.claim import Claim, Fence, FenceEvidence, LastOrder, LastReport, Release
from wharfinger.apidb.schema.tables import CLAIMS, claims
from wharfinger.common.db import migrate
from wharfinger.common.db.database import Database
from wharfinger.common.model import Offer, Power
from wharfinger.common.protocol.messages import Outcome

IDS = dict.fromkeys(["id", "server_id", "operation_id", "node_id", "host_id", "holder_id", "disks_id"], "x")
NEW = Claim(resources={}, created_at=1, **IDS)
FENCE = Fence(host_id="x", boot_id="boot", evidence=FenceEvidence.EVACUATED, at=3.25)
FULL = msgspec.structs.replace(
    NEW,
    order=LastOrder(epoch=3, action={"kind": "Destroy"}, request_id="r", sends=2, send_at=5.5, starting_epoch=3),
    report=LastReport(
        epoch=2, serial=7, power=Power.RUNNING, outcome=Outcome.FAILED, error='"', offer=Offer({"a": "b"})
    ),
    release=Release(since=2.5),
    fence=FENCE,
)
# Each changes a field of FULL's order, report or fence, and names the constraint that this breaks.
CONTRADICTIONS = [
    ("report", {"epoch": -1, "outcome": None, "error": ""}, "report_follows_order"),
    ("order", {"epoch": 1, "action": None, "starting_epoch": 0}, "report_follows_order"),
    ("order", {"epoch": 2}, "pending_order_unanswered"),
    ("order", {"starting_epoch": 2}, "start_unreported"),
    ("order", {"starting_epoch": 5}, "start_unreported"),
    ("report", {"outcome": None}, "answer_reported"),
    ("report", {"outcome": Outcome.GONE}, "answer_reported"),
    ("report", {"epoch": 0}, "answer_reported"),
    ("fence", {"host_id": "other"}, "fence_on_own_host"),
]


@pytest.fixture(scope="module", params=["sqlite", pytest.param("mariadb", marks=pytest.mark.real)])
def new_url(request, tmp_path_factory):
    if request.param == "sqlite":
        return lambda: f"sqlite:///{tmp_path_factory.mktemp('claims')}/db"
    return request.getfixturevalue("mariadb").fresh_url


@pytest.fixture(scope="module")
def database(new_url):
    with contextlib.closing(Database(new_url(), keys=[KEY])) as database:
        migrate.upgrade(database, all_tables.MIGRATIONS)
        database.write(add_server_and_node)
        yield database


@pytest.fixture
def stored(database):
    database.write(lambda db: CLAIMS.insert(db, [FULL]))
    yield database
    database.write(lambda db: db.execute(claims.delete()))


def dummy(kind):
    return 0 if not isinstance(kind, sa.String) else "x" if kind.length else "{}"


def add_row(connection, name, **values):
    """Whatever the schema's revision, each other required column gets a dummy value."""
    columns = (column for column in sa.inspect(connection).get_columns(name) if not column["nullable"])
    row = {column["name"]: dummy(column["type"]) for column in columns} | values
    connection.execute(sa.table(name, *map(sa.column, row)).insert(), row)


def add_server_and_node(connection):
    for name in ("cells", "hosts", "nodes", "servers"):
        add_row(connection, name)


def read_all(database):
    return database.read(lambda db: CLAIMS.read(db, CLAIMS.select.order_by(claims.c.id)))


def assert_refused(database, values, constraint):
    with pytest.raises(sa.exc.DBAPIError, match=f"ck_claims_{constraint}"):
        database.write(lambda db: db.execute(claims.update().values(values)))
    assert read_all(database) == [FULL]


def test_every_value_is_saved_and_read_back(stored):
    assert read_all(stored) == [FULL]
    for before, after in (FULL, NEW), (NEW, FULL):
        stored.write(lambda db, before=before, after=after: CLAIMS.save(db, [before], [after]))
        assert read_all(stored) == [after]
        assert stored.read(lambda db: db.scalar(sa.select(claims.c.releasing))) == (after is FULL)


@pytest.mark.parametrize(("part", "changes", "constraint"), CONTRADICTIONS)
def test_a_contradiction_is_refused(stored, part, changes, constraint):
    wrong = msgspec.structs.replace(getattr(FULL, part), **changes)
    with pytest.raises(ValueError, match="cannot have"):
        Claim(**msgspec.structs.asdict(FULL) | {part: wrong})
    claim = Claim(**msgspec.structs.asdict(FULL))
    with pytest.raises(ValueError, match="cannot have"):
        setattr(claim, part, wrong)
    columns = {field.name: field.encode_name for field in msgspec.structs.fields(wrong)}
    assert_refused(stored, {columns[name]: value for name, value in changes.items()}, constraint)


@pytest.mark.parametrize(
    ("values", "constraint"),
    [
        ({"releasing": False}, "release_whole"),
        ({"releasing_since": None}, "release_whole"),
        *(({name: None}, "fence_whole") for name in Fence.__struct_encode_fields__),
    ],
)
def test_half_of_a_release_or_fence_is_refused(stored, values, constraint):
    assert_refused(stored, values, constraint)


def test_an_operation_cannot_take_two_claims_on_one_node(stored):
    with pytest.raises(sa.exc.IntegrityError, match="operation_id"):
        stored.write(lambda db: CLAIMS.insert(db, [msgspec.structs.replace(NEW, id="y")]))


def test_the_claims_of_the_release_are_converted(new_url):
    def make_released_rows(connection):
        alembic.command.upgrade(migrate.alembic_config(connection, all_tables.MIGRATIONS), "api_0001")
        add_server_and_node(connection)
        same = {"resources": '{"VCPU":1}', "devices": "[]", "error": "", "power": "running", "offer": "{}", "epoch": 1}
        for name, releasing, fenced in ("a", 0, 0), ("b", 0, 1), ("c", 1, 0):
            add_row(connection, "claims", id=name, operation_id=name, releasing=releasing, fenced=fenced, **same)

    with contextlib.closing(Database(new_url(), keys=[KEY])) as database:
        database.write(make_released_rows, idle_seconds=60)
        migrate.upgrade(database, all_tables.MIGRATIONS)
        found = read_all(database)
    assert [(claim.releasing, claim.may_run) for claim in found] == [(False, True), (False, False), (True, True)]
    assert [claim.resources for claim in found] == [{"x": {"VCPU": 1}}] * 3
    assert (found[1].fence.host_id, found[1].fence.evidence) == ("x", FenceEvidence.NOT_RECORDED)
