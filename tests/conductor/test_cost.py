"""What boots and deletes cost behind the API: statements and commits on the API database, and messages on any bus."""

import functools
from collections import Counter

import pytest
import sqlalchemy as sa

from tests.simulator.simulation import simulation
from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.servers import commands

SECONDS = 4


@functools.cache
def costs(count):
    """Those of booting so many servers at once and of deleting them, each with its time's periodic work."""
    with simulation(replicas=1, hosts=4, cells=1, vcpus=500) as sim:
        cloud, tally = sim.cloud, Counter()
        sim.world.after_step = lambda: None
        pick = cloud.broker.pick

        def note_statement(connection, cursor, statement, *_):
            tally.update(statements=1, commits=statement == "COMMIT")

        def note_message(url, topic):
            tally.update(messages=1)
            return pick(url, topic)

        def spend():
            tally.clear()
            sim.world.run(SECONDS)
            return tally.copy()

        sa.event.listen(cloud.api_database.real.engine, "before_cursor_execute", note_statement)
        cloud.broker.pick = note_message
        sim.world.run(60)
        server_ids = [sim.users.create() for _ in range(count)]
        boots = spend()
        assert all(server.vm_state is VmState.ACTIVE for server in cloud.servers().values())
        for server_id in server_ids:
            sim.users.ask(server_id, commands.Delete)
        deletes = spend()
        assert not cloud.claims()
        return {"boot": boots, "delete": deletes}


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("count", "work", "most_for_each"),
    [
        (1, "boot", {"statements": 40, "commits": 4, "messages": 6}),
        (1, "delete", {"statements": 25, "commits": 2, "messages": 5}),
        (100, "boot", {"statements": 3, "commits": 0.35, "messages": 2.5}),
        (100, "delete", {"statements": 1.5, "commits": 0.2, "messages": 2}),
    ],
)
def test_work_stays_within_its_budget(count, work, most_for_each):
    spent = costs(count)[work] - costs(0)[work]
    assert all(0 < spent[name] / count <= most for name, most in most_for_each.items()), spent
