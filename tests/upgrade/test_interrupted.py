"""`db sync` converts the release's rows in the same way however often it is interrupted."""

import contextlib

import alembic.command
import pytest
import sqlalchemy as sa

from harness.databases import KEY
from tests.conductor.test_claim_states import add_row, add_server_and_node, new_url  # noqa: F401
from wharfinger.apidb import all_tables
from wharfinger.apidb.records.attachment import Export
from wharfinger.apidb.records.claim import FenceEvidence
from wharfinger.apidb.schema.tables import ATTACHMENTS, CLAIMS
from wharfinger.common.db import migrate
from wharfinger.common.db.database import Database

CLAIM = {"resources": '{"VCPU":1}', "devices": "[]", "error": "", "power": "running", "offer": "{}", "epoch": 1}
VOLUME = {
    "request": '{"type":"volume","device":"/dev/vdb"}',
    "volume": '{"size_gb":1,"exports":{"host1":{"id":"export","connection":{"lun":7}}}}',
    "resource_id": "v",
    "phase": "kept",
    "goal": "bound",
    "hosts": '["host1"]',
}


class Killed(Exception):
    pass


def store_released_rows(connection):
    alembic.command.upgrade(migrate.alembic_config(connection, all_tables.MIGRATIONS), "api_0001")
    add_server_and_node(connection)
    add_row(connection, "claims", releasing=1, fenced=1, **CLAIM)
    add_row(connection, "attachments", **VOLUME)


@pytest.mark.real
def test_the_rows_survive_a_kill_after_each_change_of_schema_or_data(new_url):  # noqa: F811
    with contextlib.closing(Database(new_url(), keys=[KEY])) as database:
        database.write(store_released_rows, idle_seconds=60)
        done = set()

        @sa.event.listens_for(database.engine, "after_cursor_execute")
        def die_after_a_new_change(connection, cursor, statement, parameters, context, many):
            changes = context.isddl or statement.split()[0] in ("INSERT", "UPDATE", "DELETE")
            if changes and statement not in done:
                done.add(statement)
                raise Killed

        while True:
            with contextlib.suppress(Killed):
                migrate.upgrade(database, all_tables.MIGRATIONS)
                break
        assert any(statement.startswith("INSERT INTO volume_exports") for statement in done)
        (claim,) = database.read(lambda db: CLAIMS.having(db, "server_id", ["x"]))
        (volume,) = database.read(lambda db: ATTACHMENTS.having(db, "server_id", ["x"]))
    assert claim.resources == {"x": {"VCPU": 1}}
    assert (claim.releasing, claim.fence.evidence) == (True, FenceEvidence.NOT_RECORDED)
    assert volume.exports == {"host1": Export(id="export", connection={"lun": 7})}
