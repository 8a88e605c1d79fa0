"""The conductor's connection to each cell's bus."""

import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from wharfinger.common.bus import interface as topics
from wharfinger.common.bus.host_calls import HostCaller
from wharfinger.common.bus.interface import Bus, OpenBus
from wharfinger.common.concurrency.actor import Every
from wharfinger.common.errors import SetupError, Unreachable
from wharfinger.common.protocol.directions import CallToHost, CellToConductor, ConductorToCell, ConductorToHost, Message
from wharfinger.common.protocol.host_limits import limited

LOG = logging.getLogger(__name__)

COMPARE_SECONDS = 15.0
MAX_UNSENT_CASTS = 100


@dataclass(frozen=True)
class FromCell:
    """A message and the cell on whose bus it arrived. What the message says about its origin is not trusted."""

    cell: str
    message: CellToConductor


@dataclass
class _Connection:
    url: str
    # None if the URL cannot be used.
    bus: Bus | None = None
    caller: HostCaller | None = None
    comparisons: Every = field(default_factory=lambda: Every(COMPARE_SECONDS))


class CellBuses:
    def __init__(self, open_bus: OpenBus, post: Callable[[Sequence[object]], None]) -> None:
        self._open_bus = open_bus
        self._post = post
        self._connections: dict[str, _Connection] = {}

    def set_cells(self, urls: Mapping[str, str]) -> None:
        """Connect to the cells that were added, and disconnect from those that were removed."""
        for name, connection in list(self._connections.items()):
            if urls.get(name) != connection.url:
                del self._connections[name]
                if connection.bus:
                    connection.bus.close()
        for name, url in urls.items():
            if name not in self._connections:
                self._connections[name] = self._connect(name, url)

    def cast(self, cell: str, topic: str, messages: Sequence[ConductorToCell | ConductorToHost]) -> None:
        if (connection := self._connections.get(cell)) and connection.bus:
            connection.bus.cast(topic, messages)

    def call(self, cell: str, host_id: str, query: CallToHost, timeout: float) -> Message:
        """Ask a host. It blocks, and raises Unreachable if no answer comes in time."""
        if (connection := self._connections.get(cell)) and connection.caller:
            return connection.caller.call(host_id, query, timeout)
        raise Unreachable(f"The conductor has no connection to the cell {cell}.")

    def are_congested(self) -> bool:
        """Each host needs a separate cast, so in a large cloud orders can be created faster than they are sent."""
        return (
            sum(connection.bus.backlog() for connection in self._connections.values() if connection.bus)
            > MAX_UNSENT_CASTS
        )

    def comparison_due(self, cell: str, now: float) -> bool:
        return cell in self._connections and self._connections[cell].comparisons.due(now)

    def compare_soon(self, cell: str) -> None:
        if cell in self._connections:
            self._connections[cell].comparisons = Every(COMPARE_SECONDS)

    def close(self) -> None:
        self.set_cells({})

    def _connect(self, cell: str, url: str) -> _Connection:
        try:
            bus = self._open_bus(url)
        except SetupError as error:
            LOG.error("The cell %s cannot be reached: %s", cell, error)
            return _Connection(url)
        bus.listen(topics.UPWARD, functools.partial(self._receive, cell))
        return _Connection(url, bus, HostCaller(bus))

    def _receive(self, cell: str, messages: list[CellToConductor]) -> None:
        # The cell applies the same limits, but is trusted no more than its hosts.
        self._post([FromCell(cell, limited(message)) for message in messages])
