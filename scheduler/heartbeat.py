"""The scheduler's heartbeat. A scheduler writes to no database, so a conductor records it."""

from collections.abc import Sequence

from oslo_config import cfg

from wharfinger.common.bus import interface
from wharfinger.common.concurrency.actor import Every, Runtime
from wharfinger.common.protocol.messages import HEARTBEATS_PER_DOWN_TIME, ServiceHeartbeat


class HeartbeatSender:
    def __init__(self, conf: cfg.ConfigOpts, runtime: Runtime, bus: interface.Bus) -> None:
        self._host: str = conf.host
        self._runtime = runtime
        self._bus = bus
        self._heartbeats = Every(conf.service_down_time / HEARTBEATS_PER_DOWN_TIME)

    def tick(self) -> None:
        if self._heartbeats.due(now := self._runtime.now()):
            topic = self._bus.own_topic(interface.SCHEDULER)
            self._bus.cast(interface.CONDUCTOR, [ServiceHeartbeat(interface.SCHEDULER, self._host, topic, now)])

    def handle(self, items: Sequence[object]) -> None:
        """Nothing is posted to this actor."""
