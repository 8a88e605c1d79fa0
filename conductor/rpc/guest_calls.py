"""Relaying the API's calls about a guest to its host, which only the conductor can reach."""

import sqlalchemy as sa
from msgspec.structs import replace

from wharfinger.apidb.hosts.nodes import load_sites
from wharfinger.apidb.hosts.sites import Site
from wharfinger.apidb.records.claim import Claim
from wharfinger.apidb.schema.tables import CLAIMS, SERVERS
from wharfinger.common.concurrency.fair_pool import Busy, FairPool
from wharfinger.common.db.database import Database
from wharfinger.common.errors import Unreachable
from wharfinger.common.protocol.directions import ReplyFromConductor
from wharfinger.common.protocol.messages import Failure, GuestInfo, ReadGuest
from wharfinger.conductor.cells.buses import CellBuses

# Fewer than a listener has threads, so that calls to a dead host never keep casts waiting.
CALLS_AT_ONCE = 8
CALLS_PER_PROJECT_OR_HOST = 4


class GuestCalls:
    def __init__(self, database: Database, buses: CellBuses) -> None:
        self._database = database
        self._buses = buses
        # One project, or one hung host, cannot take all the slots.
        self._projects = FairPool(CALLS_AT_ONCE, CALLS_PER_PROJECT_OR_HOST)
        self._hosts = FairPool(CALLS_AT_ONCE, CALLS_PER_PROJECT_OR_HOST)

    def read(self, query: ReadGuest) -> ReplyFromConductor:
        try:
            return self._ask_host(query)
        except Unreachable:
            return Failure("The server's host cannot be reached.")
        except Busy:
            return Failure("Too many requests to hosts are in progress.", busy=True)

    def _ask_host(self, query: ReadGuest) -> ReplyFromConductor:
        found = self._database.snapshot(lambda connection: _load_current_claim(connection, query.server_id))
        if found is None:
            return Failure("The server has no guest.")
        project_id, claim, site = found
        if not site.up:
            raise Unreachable
        named = replace(query, claim_id=claim.id, disks_id=claim.disks_id, node_id=claim.node_id)
        with self._projects.holding(project_id), self._hosts.holding(site.host_id):
            reply = self._buses.call(site.cell, site.host_id, named, query.subject.seconds)
        if isinstance(reply, GuestInfo):
            return _at_address(reply, site.address)
        return reply if isinstance(reply, Failure) else Failure("The host sent an unexpected reply.")


def _at_address(reply: GuestInfo, recorded: str) -> GuestInfo:
    """A host must not be able to make the console proxy connect to another machine."""
    return replace(reply, gate=replace(reply.gate, address=recorded)) if reply.gate else reply


def _load_current_claim(connection: sa.Connection, server_id: str) -> tuple[str, Claim, Site] | None:
    for server in SERVERS.having(connection, "id", [server_id]):
        for claim in CLAIMS.having(connection, "id", [server.claim_id]):
            return server.project_id, claim, load_sites(connection, [claim.node_id])[claim.node_id]
    return None
