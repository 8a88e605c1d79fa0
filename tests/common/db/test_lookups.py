"""Several tables, read in one statement."""

import msgspec
import pytest
import sqlalchemy as sa

from wharfinger.common.db.database import Database
from wharfinger.common.db.documents import WideRecords
from wharfinger.common.db.encryption import EncryptedJson, EncryptedText
from wharfinger.common.db.lookups import JointLookup, Lookup
from wharfinger.common.db.schema import ID, LONG_TEXT, new_metadata, optional, required, table


class Owner(msgspec.Struct):
    id: str


class Note(msgspec.Struct):
    id: str
    owner_id: str
    text: str
    secret: str | None = None
    codes: list[int] | None = None


metadata = new_metadata()
OWNERS = WideRecords(table("owners", metadata, required("id", ID, primary_key=True)), Owner)
COLUMNS = required("text", LONG_TEXT), optional("secret", EncryptedText), optional("codes", EncryptedJson(list[int]))
NOTES = WideRecords(
    table("notes", metadata, required("id", ID, primary_key=True), required("owner_id", ID), *COLUMNS), Note
)


@pytest.mark.parametrize("kind", ["sqlite", pytest.param("mariadb", marks=pytest.mark.real)])
def test_each_table_gives_the_records_that_it_gives_alone(request, tmp_path, kind):
    url = f"sqlite:///{tmp_path}/db" if kind == "sqlite" else request.getfixturevalue("mariadb").fresh_url()
    database = Database(url, keys=["ab" * 32])
    request.addfinalizer(database.close)
    owners = [Owner(f"{number:03}") for number in range(600)]
    # The first query's columns are short or NULL, and must not limit those of the second.
    notes = [Note("a", "000", '\N{GRINNING FACE}"%s' * 30_000, "é" * 9000, [1, 2]), Note("b", "599", "")]
    database.write(metadata.create_all)
    database.write(lambda db: OWNERS.insert(db, [*owners, Owner("other")]))
    database.write(lambda db: NOTES.insert(db, [*notes, Note("c", "other", "")]))

    statements = []
    sa.event.listen(database.engine, "before_cursor_execute", lambda *call: statements.append(call[2]))
    lookup = JointLookup(Lookup.of(OWNERS, "id"), Lookup.of(NOTES, "owner_id"))
    found = database.read(lambda db: lookup.read(db, [owner.id for owner in owners]))
    assert [sorted(records, key=lambda record: record.id) for records in found] == [owners, notes]
    assert len(statements) == 2
    assert database.read(lambda db: lookup.read(db, [])) == [[], []]
