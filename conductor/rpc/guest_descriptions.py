"""Updating what hypervisors say about the servers that were renamed, or that an earlier release created.

A guest waits in a table until its server is idle, and its host is upgraded and answers.
"""

import contextlib
import functools
import logging
from typing import NamedTuple

import sqlalchemy as sa
from msgspec.structs import replace

from wharfinger.apidb.hosts.nodes import load_sites
from wharfinger.apidb.hosts.sites import Site
from wharfinger.apidb.records.claim import Claim
from wharfinger.apidb.records.server import Server, VmState
from wharfinger.apidb.schema.server_locks import lock_servers
from wharfinger.apidb.schema.tables import CLAIMS, SERVERS, undescribed_guests
from wharfinger.common.concurrency.actor import Every, Runtime
from wharfinger.common.db.database import Database
from wharfinger.common.errors import Unreachable
from wharfinger.common.protocol.host_calls import CALL_SECONDS, DescribeGuest, GuestDescribed
from wharfinger.conductor.cells.buses import CellBuses

LOG = logging.getLogger(__name__)

GUESTS_PER_PAGE = 100
SECONDS_PER_PAGE = 5.0
_SERVER_ID = undescribed_guests.c.server_id


class _Guest(NamedTuple):
    server: Server
    claim: Claim
    site: Site


class GuestDescriptions:
    def __init__(self, database: Database, buses: CellBuses, runtime: Runtime) -> None:
        self._database, self._buses = database, buses
        self._worker, self._pages = runtime.workers("describe", 1), Every(SECONDS_PER_PAGE)
        self._busy = False
        # The last server ID of the previous page.
        self._after = ""

    def tick(self, now: float) -> None:
        if self._busy or not self._pages.due(now):
            return
        page = sa.select(_SERVER_ID).where(self._after < _SERVER_ID).order_by(_SERVER_ID).limit(GUESTS_PER_PAGE)
        if ids := self._database.read(lambda connection: list(connection.scalars(page))):
            self._after, self._busy = ids[-1], True
            self._worker.submit(functools.partial(self._describe_page, ids))
        else:
            self._after = ""

    def _describe_page(self, ids: list[str]) -> None:
        try:
            gone, guests = self._database.snapshot(functools.partial(_load, ids=ids))
            silent: set[str] = set()
            described = [guest.server for guest in guests if self._describe(guest, silent)]
            if gone or described:
                self._database.write(functools.partial(_finish, gone=gone, described=described))
        except Unreachable as error:
            LOG.warning("Some guests are described later: %s", error)
        finally:
            self._busy = False

    def _describe(self, guest: _Guest, silent: set[str]) -> bool:
        """`silent` collects the hosts that do not answer, so that each delays a page only once."""
        server, claim, site = guest
        if site.host_id in silent:
            return False
        spec = replace(server.guest_spec(), keypair=None, user_data=None, metadata={})
        call = DescribeGuest(server.id, claim.id, claim.disks_id, claim.node_id, spec)
        with contextlib.suppress(Unreachable):
            return isinstance(self._buses.call(site.cell, site.host_id, call, CALL_SECONDS), GuestDescribed)
        silent.add(site.host_id)
        return False


def _load(connection: sa.Connection, ids: list[str]) -> tuple[set[str], list[_Guest]]:
    """The servers that have no guest any more, and the guests that are idle on a working host."""
    servers = {server.id: server for server in SERVERS.having(connection, "id", ids)}
    busy = {key for key, server in servers.items() if server.task_state or server.vm_state is VmState.RESIZED}
    claims = CLAIMS.having(connection, "id", [server.claim_id for server in servers.values() if server.claim_id])
    sites = load_sites(connection, {claim.node_id for claim in claims})
    guests = (_Guest(servers[claim.server_id], claim, sites[claim.node_id]) for claim in claims)
    ready = [guest for guest in guests if guest.server.id not in busy and guest.site.up and not guest.site.cannot_work]
    return set(ids) - busy - {claim.server_id for claim in claims}, ready


def _finish(connection: sa.Connection, gone: set[str], described: list[Server]) -> None:
    """A server that has changed meanwhile may have been described wrongly, so it is described again."""
    lock_servers(connection, [*gone, *(old.id for old in described)])
    now = {server.id: server.updated_at for server in SERVERS.having(connection, "id", [old.id for old in described])}
    done = gone | {old.id for old in described if now.get(old.id) == old.updated_at}
    connection.execute(undescribed_guests.delete().where(_SERVER_ID.in_(sorted(done))))
