"""Noticing that a network or a security group has been renamed.

Neutron sends no event for that, and by default refuses to filter or sort by the time of the last change. So all names
are read in turn, one page at a time.
"""

from wharfinger.clients.neighbour import Refused
from wharfinger.clients.network import NamedKind
from wharfinger.conductor.reconcilers.ports import Network

NAMES_PER_PAGE = 200


class NameWatch:
    def __init__(self, network: Network, kind: NamedKind) -> None:
        self._network = network
        self._kind: NamedKind = kind
        # The names by ID, in the previous pass and in this one. The first pass only learns them.
        self._before: dict[str, str] | None = None
        self._seen: dict[str, str] = {}
        self._after: str | None = None

    def read_page(self) -> list[str]:
        """Return the IDs of the servers that may show an old name. Raises Refused or Unreachable."""
        try:
            page = self._network.names(self._kind, self._after, NAMES_PER_PAGE)
        except Refused:
            # The last item of the previous page may have been deleted.
            self._after = None
            raise
        # A new item counts too, because it may have been used and renamed since it was created.
        before = page if self._before is None else self._before
        changed = [key for key, name in page.items() if self._seen.get(key, before.get(key)) != name]
        server_ids = self._network.devices_using(self._kind, changed) if changed else set()
        self._seen |= page
        self._after = next(reversed(page)) if len(page) >= NAMES_PER_PAGE else None
        if self._after is None:
            self._before, self._seen = self._seen, {}
        return sorted(server_ids)
