"""Records the heartbeats of this conductor and of the schedulers, for the service list."""

from collections.abc import Iterable

from wharfinger.apidb.hosts.control_services import record_heartbeats
from wharfinger.common.bus import interface
from wharfinger.common.concurrency.actor import Every
from wharfinger.common.db.database import Database
from wharfinger.common.protocol.messages import HEARTBEATS_PER_DOWN_TIME, ServiceHeartbeat
from wharfinger.conductor.engine.settings import Settings


class HeartbeatRecorder:
    def __init__(self, database: Database, settings: Settings, bus: interface.Bus) -> None:
        self._database = database
        self._host = settings.host
        self._topic = bus.own_topic(interface.CONDUCTOR)
        self._own = Every(settings.service_down_time / HEARTBEATS_PER_DOWN_TIME)
        self._waiting: dict[tuple[str, str], ServiceHeartbeat] = {}

    def add(self, heartbeats: Iterable[ServiceHeartbeat]) -> None:
        self._waiting.update(((heartbeat.daemon, heartbeat.host), heartbeat) for heartbeat in heartbeats)

    def tick(self, now: float) -> None:
        if self._own.due(now):
            self.add([ServiceHeartbeat(interface.CONDUCTOR, self._host, self._topic, now)])
        if heartbeats := list(self._waiting.values()):
            self._waiting.clear()
            self._database.write(lambda connection: record_heartbeats(connection, heartbeats, now))
