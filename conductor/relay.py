"""Calls from the API to a host, which only the conductor can reach."""

import threading

import sqlalchemy as sa
from msgspec.structs import replace

from wharfinger.apidb.hosts import Site, load_sites
from wharfinger.apidb.records import Claim
from wharfinger.apidb.tables import CLAIMS, SERVERS
from wharfinger.common import bus as topics
from wharfinger.common.db.database import Database
from wharfinger.common.errors import Unreachable
from wharfinger.common.messages import Failure, Message, Read, Reading
from wharfinger.conductor.links import Links

# Fewer than a listener has threads, so that calls to a dead host never keep casts waiting.
CALLS_AT_ONCE = 8


class Relay:
    def __init__(self, database: Database, links: Links) -> None:
        self._database = database
        self._links = links
        self._slots = threading.BoundedSemaphore(CALLS_AT_ONCE)

    def read(self, query: Read) -> Message:
        if not self._slots.acquire(blocking=False):
            return Failure("Too many guests are being asked about. Try again shortly.")
        try:
            return self._ask_host(query)
        except Unreachable:
            return Failure("The server's host cannot be reached.")
        finally:
            self._slots.release()

    def _ask_host(self, query: Read) -> Message:
        found = self._database.snapshot(lambda connection: _home_of(connection, query.server_id))
        if found is None:
            return Failure("The server has no guest.")
        claim, site = found
        bus = self._links.bus(site.cell)
        if bus is None or not site.up:
            raise Unreachable
        named = replace(query, claim_id=claim.id, disks_id=claim.disks_id, node_id=claim.node_id)
        reply = bus.call(topics.host_topic(site.host_id), named, query.subject.seconds)
        return reply if isinstance(reply, Reading | Failure) else Failure("The host gave a strange answer.")


def _home_of(connection: sa.Connection, server_id: str) -> tuple[Claim, Site] | None:
    homes = [server.claim_id for server in SERVERS.having(connection, "id", [server_id])]
    for claim in CLAIMS.having(connection, "id", homes):
        return claim, load_sites(connection, [claim.node_id])[claim.node_id]
    return None
