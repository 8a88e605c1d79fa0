"""Guests that crash during a storm, and what must follow."""

import itertools

from tests.simulator.world import require
from wharfinger.apidb.records.server import VmState

CONFIG = "\n[crash_restart]\nmax_delay = 10\n"


class GuestCrashes:
    def __init__(self, simulation):
        self.cloud, self.users, self.world = simulation.cloud, simulation.users, simulation.world
        self.asking = set()
        # For each idle server that crashed and asks for a restart: how many operations it had had.
        self.owed = {}

    def crash_one(self):
        host = self.world.random.choice(self.cloud.hosts)
        running = [key for key, guest in host.guests().items() if guest["running"] and key in self.users.servers]
        if not running:
            return
        server = self.cloud.server(self.world.random.choice(running))
        if server.deleted_at is None and self.users.servers.index(server.id) % 4:
            self.users.ask_for_restarts(server.id)
            self.asking.add(server.id)
            if server.vm_state is VmState.ACTIVE and server.due_at is None and server.host == host.name:
                self.owed[server.id] = len(self._operations(server.id))
        self.world.log(f"{server.id[:8]} crashes")
        host.crash(server.id)

    def check(self):
        """Call it once the cloud has settled."""
        for server in self.cloud.servers().values():
            operations = self._operations(server.id)
            kinds = [operation.kind for operation in operations]
            require(server.id in self.asking or "restart" not in kinds, f"{server.id} was restarted unasked.")
            require(("stop", "restart") not in itertools.pairwise(kinds), f"{server.id} was restarted after a stop.")
            if server.vm_state is VmState.STOPPED and not self.cloud.host(server.host).off:
                require(self.owed.get(server.id) != len(operations), f"{server.id} was never restarted.")

    def _operations(self, server_id):
        return [operation for operation in self.cloud.operations() if operation.server_id == server_id]
