"""Asking hosts to list the guests on their hypervisors.

This blocks, so it never runs on the conductor's main thread.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from wharfinger.common.errors import Unreachable
from wharfinger.common.protocol.messages import Failure
from wharfinger.common.protocol.operator_calls import Guests, ListedGuest, ListGuests
from wharfinger.conductor.audit.snapshot import Host
from wharfinger.conductor.cells.buses import CellBuses

HOSTS_AT_ONCE = 64
CALL_SECONDS = 5.0
TRIES = 2

# A host's guests, or why they are not known.
Answer = Sequence[ListedGuest] | str


class GuestListing:
    def __init__(self, buses: CellBuses) -> None:
        self._buses = buses

    def of(self, hosts: Sequence[Host], server_id: str | None = None) -> dict[str, Answer]:
        """Return each host's answer, by host ID."""
        with ThreadPoolExecutor(HOSTS_AT_ONCE, "guest-listing") as pool:
            return dict(pool.map(lambda host: (host.id, self.ask(host, server_id)), hosts))

    def ask(self, host: Host, server_id: str | None = None) -> Answer:
        for _ in range(TRIES):
            try:
                reply = self._buses.call(host.cell, host.id, ListGuests(server_id), CALL_SECONDS)
            except Unreachable:
                continue
            if isinstance(reply, Guests):
                # An operator's decision about one server must never reach another that the host names instead.
                return [guest for guest in reply.guests if server_id in (None, guest.server_id)]
            return reply.reason if isinstance(reply, Failure) else "It sent an unexpected reply."
        return "It did not answer."
