"""Asking hosts what their hypervisors have now. It blocks, so it is never done on the conductor's own thread."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from wharfinger.common import bus as topics
from wharfinger.common.errors import Unreachable
from wharfinger.common.inquiries import Guests, ListGuests, Sighting
from wharfinger.common.messages import Failure
from wharfinger.conductor.audit.sheet import Host
from wharfinger.conductor.links import Links

HOSTS_AT_ONCE = 8
SECONDS = 5.0
TRIES = 2

# A host's guests, or why they are not known.
Answer = Sequence[Sighting] | str


class RollCall:
    def __init__(self, links: Links) -> None:
        self._links = links

    def of(self, hosts: Sequence[Host], server_id: str | None = None) -> dict[str, Answer]:
        """By the hosts' IDs."""
        with ThreadPoolExecutor(HOSTS_AT_ONCE, "roll-call") as pool:
            return dict(pool.map(lambda host: (host.id, self.ask(host, server_id)), hosts))

    def ask(self, host: Host, server_id: str | None = None) -> Answer:
        bus = self._links.bus(host.cell)
        if bus is None:
            return f"The conductor has no connection to its cell, {host.cell}."
        for _ in range(TRIES):
            try:
                reply = bus.call(topics.host_topic(host.id), ListGuests(server_id), SECONDS)
            except Unreachable:
                continue
            if isinstance(reply, Guests):
                return reply.guests
            return reply.reason if isinstance(reply, Failure) else "It gave a strange answer."
        return "It did not answer."
