"""An operator who empties hosts, through the functions that the API calls."""

from wharfinger.apidb.drain import drains
from wharfinger.apidb.records.server import Request


class DrainOperator:
    def __init__(self, sim, name="host1", **options):
        self.cloud, self.host, self.id = sim.cloud, sim.cloud.host(name), sim.world.new_id()
        request = Request(id="req-drain", user_id="operator", project_id="x", now=sim.world.database_now)
        host_id = self.host.id
        drain = drains.Drain(id=self.id, host_id=host_id, host=name, active_for=host_id, request=request, **options)
        self.cloud.write(lambda db: drains.begin_drain(db, drain))

    @property
    def drain(self):
        return self.cloud.read(lambda db: drains.find_drain(db, self.id))

    @property
    def departures(self):
        return {item.server_id: item for item in self.cloud.read(self._load)}

    def cancel(self):
        return self.cloud.write(lambda db: drains.cancel_drain(db, self.id))

    def end(self, seconds=120):
        """Its last status."""
        self.cloud.until(lambda: self.drain.finished_at, seconds)
        return self.drain.status

    def _load(self, db):
        return drains.DRAIN_ITEMS.having(db, "drain_id", [self.id])
