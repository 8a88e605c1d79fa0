"""The conductor's connection to each cell's bus."""

import functools
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from wharfinger.common.bus import interface as topics
from wharfinger.common.bus.interface import Bus, OpenBus
from wharfinger.common.concurrency.actor import Every
from wharfinger.common.errors import SetupError
from wharfinger.common.protocol.messages import Message

LOG = logging.getLogger(__name__)

COMPARE_SECONDS = 15.0
MOST_UNSENT_CASTS = 100


@dataclass(frozen=True)
class FromCell:
    """A message is from the cell on whose bus it arrived, whatever it says of itself."""

    cell: str
    message: Message


@dataclass
class _Link:
    url: str
    # None if the URL cannot be used.
    bus: Bus | None
    comparisons: Every = field(default_factory=lambda: Every(COMPARE_SECONDS))


class CellBuses:
    def __init__(self, open_bus: OpenBus, post: Callable[[Sequence[object]], None]) -> None:
        self._open_bus = open_bus
        self._post = post
        self._links: dict[str, _Link] = {}

    def follow(self, urls: Mapping[str, str]) -> None:
        """Connect to cells that were added, and leave those that were removed."""
        for name, link in list(self._links.items()):
            if urls.get(name) != link.url:
                del self._links[name]
                if link.bus:
                    link.bus.close()
        for name, url in urls.items():
            if name not in self._links:
                self._links[name] = _Link(url, self._connect(name, url))

    def bus(self, cell: str) -> Bus | None:
        link = self._links.get(cell)
        return link.bus if link else None

    def cast(self, cell: str, topic: str, messages: Sequence[Message]) -> None:
        if bus := self.bus(cell):
            bus.cast(topic, messages)

    def are_congested(self) -> bool:
        """Each host takes a cast of its own, so in a large cloud orders are made faster than they can be sent."""
        return sum(link.bus.backlog() for link in self._links.values() if link.bus) > MOST_UNSENT_CASTS

    def comparison_due(self, cell: str, now: float) -> bool:
        return cell in self._links and self._links[cell].comparisons.due(now)

    def compare_soon(self, cell: str) -> None:
        if cell in self._links:
            self._links[cell].comparisons = Every(COMPARE_SECONDS)

    def close(self) -> None:
        self.follow({})

    def _connect(self, cell: str, url: str) -> Bus | None:
        try:
            bus = self._open_bus(url)
        except SetupError as error:
            LOG.error("The cell %s cannot be reached: %s", cell, error)
            return None
        bus.listen(topics.UPWARD, functools.partial(self._receive, cell))
        return bus

    def _receive(self, cell: str, messages: list[Message]) -> None:
        self._post([FromCell(cell, message) for message in messages])
