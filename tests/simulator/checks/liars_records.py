"""What is recorded of lying hosts is never another host's, and does not grow."""

from tests.simulator.world import require
from wharfinger.common.node_ids import sole_node_id
from wharfinger.common.protocol import host_limits

NODES = """
    SELECT host_id, nodes.id, nodes.name, address, storage_id, connector ->> 'initiator'
    FROM nodes JOIN hosts ON hosts.id = host_id
"""
DOUBTS = "SELECT count(*) FROM doubts GROUP BY host_id, kind"
KINDS = ["node ID", "node name", "address", "storage", "initiator"]


class LiarsRecords:
    """Create it before the first lie. `awaited` is an honest host that is enrolled, and has not started yet."""

    def __init__(self, cloud, liars, awaited):
        self.cloud, self.liar_ids = cloud, {liar.id for liar in liars}
        self._before = self._nodes_of_liars()
        taken = {pair for row in self._query(NODES) for pair in zip(KINDS, row[1:], strict=True)}
        taken |= {("node ID", sole_node_id(awaited.id)), ("node name", awaited.name)}
        taken |= {("node ID", key) for (key,) in self._query("SELECT id FROM resource_providers")}
        self._of_others = taken - self._values(self._before)

    def check(self):
        nodes = self._nodes_of_liars()
        stolen = sorted(self._values(nodes) & self._of_others)
        require(not stolen, f"A liar is recorded with what is not its own: {stolen}")
        require(nodes == self._before, f"A liar has changed its record: {nodes - self._before}")
        most = max([count for (count,) in self._query(DOUBTS)], default=0)
        require(most <= host_limits.MAX_GUESTS, f"{most} invented guests are stored.")

    def _nodes_of_liars(self):
        return {row[1:] for row in self._query(NODES) if row[0] in self.liar_ids}

    def _values(self, nodes):
        return {pair for node in nodes for pair in zip(KINDS, node, strict=True)}

    def _query(self, sql):
        return self.cloud.api_database.connection.execute(sql).fetchall()
