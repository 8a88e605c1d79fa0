"""Rows whose sum, or whose size alone, is more than MariaDB takes in a statement."""

import pytest
import sqlalchemy as sa

from wharfinger.common.db.database import Database, TooLarge
from wharfinger.common.db.rows import update_many
from wharfinger.common.db.schema import LONG_TEXT, new_metadata, required, table

pytestmark = pytest.mark.real

notes = table("notes", new_metadata(), required("id", sa.Integer, primary_key=True), required("text", LONG_TEXT))
IDS = range(1, 11)


@pytest.fixture
def database(mariadb):
    made = Database(mariadb())
    made.write(notes.create)
    made.write(lambda db: db.execute(notes.insert(), [{"id": number, "text": ""} for number in IDS]))
    yield made
    made.close()


def test_an_update_of_many_large_rows_is_split(database):
    database.write(lambda db: update_many(db, notes, {number: {"text": "x" * 2_000_000} for number in IDS}))
    assert database.read(lambda db: db.scalar(sa.select(sa.func.sum(sa.func.length(notes.c.text))))) == 20_000_000


@pytest.mark.parametrize("inserted", [False, True])
def test_a_row_that_is_too_large_is_not_taken_for_an_outage(database, inserted):
    row = {"text": '"' * 9_000_000}

    def work(db):
        if inserted:
            db.execute(notes.insert(), [{"id": 11, "text": ""}, {"id": 12, **row}])
        update_many(db, notes, {1: row})

    with pytest.raises(TooLarge):
        database.write(work)
    assert database.read(lambda db: db.scalar(sa.select(sa.func.count()).select_from(notes))) == len(IDS)
