"""Trouble in the control plane's surroundings, none of which is any host's or user's fault."""

import functools

import sqlalchemy as sa

from tests.simulator.cloud import DOWN_TIME
from tests.simulator.world import require
from wharfinger.apidb.hosts.sites import Reach
from wharfinger.apidb.servers import commands
from wharfinger.clients.image import MAX_PROPERTY_CHARACTERS
from wharfinger.common.db.rows import text_size
from wharfinger.common.model import Image

SKEWS = [-3600, -30, 30, 3600]
LARGE_IMAGE = Image(id="x", properties={"k": "v" * (MAX_PROPERTY_CHARACTERS - 1)})
LARGE_SERVERS = 10


class InfrastructureFaults:
    def __init__(self, simulation):
        self.simulation, self.cloud, self.users = simulation, simulation.cloud, simulation.users
        self.world, self.random = simulation.world, simulation.world.random
        self.databases = {"the API": self.cloud.api_database, **self.cloud.cell_databases}
        self.faults = [self._skew_clock, self._set_clock_back, self._make_read_only, self._delete_exchange]

    def check_that_no_host_is_blamed(self):
        """On a cloud at rest, where nothing else could make a host look dead."""
        working = [host.name for host in self.cloud.hosts if not host.off]
        for fault in self.random.sample(self.faults, 2):
            fault()
        for _ in range(3 * DOWN_TIME):
            self.world.run(1)
            for name, site in self.cloud.sites().items():
                down = site.reach(self.world.database_now, DOWN_TIME) is Reach.DOWN
                require(not (down and name in working), f"Our own trouble is taken for the death of {name}.")
        self.simulation.await_settled(DOWN_TIME)

    def boot_large_servers(self):
        """Together they are more than the database takes in one statement, or the broker in one message."""
        engine = self.cloud.api_database.real.engine
        if not sa.event.contains(engine, "before_cursor_execute", self._measure):
            sa.event.listen(engine, "before_cursor_execute", self._measure)
        for _ in range(LARGE_SERVERS):
            server_id = self.users.create(image=LARGE_IMAGE, new_ports=1)
            self.world.after(self.random.uniform(2, 8), functools.partial(self.users.ask, server_id, commands.Delete))

    def _measure(self, connection, cursor, statement, parameters, context, many):
        # PyMySQL splits a statement of many rows by itself.
        self.world.measure("statement", max(map(text_size, parameters if many else [parameters])))

    def _skew_clock(self):
        """It stays wrong, or is put right while its daemon runs."""
        name, seconds = self.random.choice(list(self.cloud.processes)), self.random.choice(SKEWS)
        self._set_skew(name, seconds)
        if self.random.random() < 0.5:
            self.world.after(self.random.uniform(1, 2 * DOWN_TIME), lambda: self._set_skew(name, 0))

    def _set_clock_back(self):
        self._set_skew("databases", self.world.skews["databases"] - self.random.choice([30, 3600]))

    def _set_skew(self, name, seconds):
        self.world.log(f"the clock of {name} is now wrong by {seconds} s")
        self.world.counts["wrong clocks"] += 1
        self.world.skews[name] = seconds

    def _make_read_only(self):
        name, database = self.random.choice(list(self.databases.items()))
        self.world.log(f"the database of {name} is read-only")
        self.world.counts["read-only databases"] += 1
        database.read_only = True
        self.world.after(self.random.uniform(1, 2 * DOWN_TIME), lambda: setattr(database, "read_only", False))

    def _delete_exchange(self):
        url = self.random.choice(["top", *self.cloud.cell_databases])
        self.world.log(f"the exchange of {url} is deleted")
        self.world.counts["deleted exchanges"] += 1
        self.cloud.broker.delete_exchange(url)
