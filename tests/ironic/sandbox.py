"""A host whose nodes are one shard of the real ironic, reached through a proxy."""

import contextlib
import threading

from harness import until
from harness.drivers.sandbox import Sandbox
from tests.ironic.proxy import Proxy
from tests.ironic.service import new_shard, shared_ironic

NODES = 6


class IronicSandbox(Sandbox):
    name = "ironic"
    marks = ("real",)
    has_console = False
    caches_images = False

    def __enter__(self):
        self.ironic, self.shard = shared_ironic(), new_shard()
        self._given, self._giving = {}, threading.Lock()
        with contextlib.ExitStack() as stack:
            stack.callback(self.ironic.remove, self.shard)
            self.proxy = stack.enter_context(Proxy(self.ironic.url))
            first = self.ironic.enrol(self.shard)
            self.node_ids = [first, *self.ironic.copy(first, NODES - 1)]
            super().__enter__()
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *error):
        with self._stack:
            super().__exit__(*error)

    def options(self):
        return {
            "ironic": {
                "auth_type": "none",
                "endpoint_override": self.proxy.url,
                "shard": self.shard,
                "list_interval": 0,
            }
        }

    def node_for(self, guest):
        """Each server has a node of its own, and gets it clean, as it would from the scheduler."""
        with self._giving:
            if guest.server_id not in self._given:
                self._given[guest.server_id] = next(each for each in self.node_ids if each not in self._given.values())
        node_id = self._given[guest.server_id]
        busy = "SELECT 1 FROM nodes WHERE uuid = ? AND instance_uuid IS NULL AND provision_state != 'available'"
        until(lambda: not self.ironic.sql(busy, node_id))
        return node_id

    def destroy_all(self):
        super().destroy_all()
        for node_id in self._given.values():
            self.ironic.wait_for(node_id, "available")
        self._given.clear()

    def traces(self, guest):
        query = "SELECT uuid FROM nodes WHERE instance_uuid = ?1 OR instr(instance_info, ?1)"
        return self.ironic.sql(query, guest.server_id)

    def failing_spawns(self):
        return self.ironic.deploys_end_in("deploy failed", *self.node_ids)

    def hypervisor_away(self):
        return self.proxy.away()

    @contextlib.contextmanager
    def foreign_guest(self, server_id):
        self._given[server_id] = node_id = next(each for each in self.node_ids if each not in self._given.values())
        self.ironic.update(node_id, instance_uuid=server_id)
        self.ironic.move(node_id, "active", "active")
        self.ironic.call("PUT", f"/nodes/{node_id}/states/power", {"target": "power on"})
        self.ironic.wait_for(node_id, "active")
        try:
            yield
        finally:
            self.ironic.move(node_id, "deleted", "available")
