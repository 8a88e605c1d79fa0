"""Asking a host for its uptime, and asking an aggregate's hosts to cache images.

Caching is not recorded in the database. If the conductor crashes, the remaining hosts download an image when they need
it.
"""

import functools
import logging
from collections.abc import Collection

import sqlalchemy as sa

from wharfinger.apidb.hosts.aggregates import load_host_names
from wharfinger.apidb.hosts.nodes import load_sites
from wharfinger.apidb.hosts.sites import Site
from wharfinger.common.concurrency.actor import Runtime
from wharfinger.common.db.database import Database
from wharfinger.common.errors import Unreachable
from wharfinger.common.model import Image
from wharfinger.common.protocol.directions import CallToHost, Message
from wharfinger.common.protocol.host_calls import CALL_SECONDS, CacheImage, CacheStatus, GetUptime, Precache, Uptime
from wharfinger.common.protocol.image_tickets import Right
from wharfinger.common.protocol.messages import Failure
from wharfinger.conductor.cells import image_access
from wharfinger.conductor.cells.buses import CellBuses
from wharfinger.conductor.engine.settings import Settings
from wharfinger.conductor.rpc.cache_progress import CacheProgress

LOG = logging.getLogger(__name__)

# So that a large aggregate does not flood the image service.
HOSTS_AT_ONCE = 4
# Attempts for a host that is up but does not answer.
TRIES = 5
UNREACHABLE = Failure("The host cannot be reached.")


class HostCalls:
    def __init__(self, database: Database, buses: CellBuses, runtime: Runtime, settings: Settings) -> None:
        self._database, self._buses, self._now = database, buses, runtime.now
        self._settings = settings
        self._transfer_timeout, self._notifications = settings.transfer_timeout, settings.notifications
        self._workers = runtime.workers("precache", HOSTS_AT_ONCE)

    def uptime(self, query: GetUptime) -> Uptime | Failure:
        site = self._database.read(lambda connection: load_sites(connection, [query.node_id])).get(query.node_id)
        reply = self._ask(site, query) if site else None
        return reply if isinstance(reply, Uptime | Failure) else UNREACHABLE

    def precache(self, request: Precache) -> CacheStatus:
        sites = self._database.snapshot(functools.partial(_members, aggregate_uuid=request.aggregate_uuid))
        progress = CacheProgress(self._database, self._notifications, self._now, request, len(sites))
        progress.started()
        for site in sites:
            self._workers.submit(functools.partial(self._cache_images, site, request, progress))
        return CacheStatus(done=False)

    def _cache_images(self, site: Site, request: Precache, progress: CacheProgress) -> None:
        failed = []
        for image in request.images:
            if failure := self._cache(site, image):
                failed.append(image.id)
                LOG.warning(
                    "%s: %s did not cache image %s: %s", request.request_id, site.host, image.id, failure.reason
                )
            else:
                LOG.info("%s: %s has cached image %s.", request.request_id, site.host, image.id)
        progress.host_finished(site.host, failed)

    def _cache(self, site: Site, image: Image) -> Failure | None:
        deadline, unanswered, waiting = self._now() + self._transfer_timeout, 0, False
        while self._now() < deadline:
            access = image_access.grant(self._settings, image.id, site.host_id, self._now(), Right.READ)
            reply = self._ask(site, CacheImage(image, waiting, access))
            waiting |= reply is not None
            unanswered = unanswered + 1 if reply is None else 0
            if unanswered == TRIES:
                return UNREACHABLE
            if isinstance(reply, Failure):
                return reply
            if isinstance(reply, CacheStatus) and reply.done:
                return None
        return Failure("Timed out waiting for the host.")

    def _ask(self, site: Site, query: CallToHost) -> Message | None:
        try:
            return self._buses.call(site.cell, site.host_id, query, CALL_SECONDS) if site.up else None
        except Unreachable:
            return None


def _members(connection: sa.Connection, aggregate_uuid: str) -> Collection[Site]:
    """One node for each host."""
    names = set(load_host_names(connection, [aggregate_uuid])[aggregate_uuid])
    return {site.host: site for site in load_sites(connection).values() if site.host in names}.values()
