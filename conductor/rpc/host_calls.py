"""Asking a host for its uptime, and having an aggregate's hosts fetch images.

A cache is in nobody's books, so nothing is recorded: if the conductor dies, the other hosts fetch when they need to.
"""

import functools
import logging
from collections.abc import Collection

import sqlalchemy as sa

from wharfinger.apidb.hosts.aggregates import load_host_names
from wharfinger.apidb.hosts.nodes import Site, load_sites
from wharfinger.common.bus import interface as topics
from wharfinger.common.concurrency.actor import Runtime
from wharfinger.common.db.database import Database
from wharfinger.common.errors import Unreachable
from wharfinger.common.model import Image
from wharfinger.common.protocol.host_calls import CALL_SECONDS, AskUptime, Cached, CacheImage, Precache, Uptime
from wharfinger.common.protocol.messages import Failure, Message
from wharfinger.conductor.cells.buses import CellBuses

LOG = logging.getLogger(__name__)

# So that a large aggregate does not flood the image service.
HOSTS_AT_ONCE = 4
# For a host that is up but gives no answer.
TRIES = 5
UNREACHABLE = Failure("The host cannot be reached.")


class Chores:
    def __init__(self, database: Database, links: CellBuses, runtime: Runtime, transfer_timeout: float) -> None:
        self._database, self._links, self._now = database, links, runtime.now
        self._transfer_timeout = transfer_timeout
        self._runners = runtime.workers("precache", HOSTS_AT_ONCE)

    def uptime(self, query: AskUptime) -> Uptime | Failure:
        site = self._database.read(lambda connection: load_sites(connection, [query.node_id])).get(query.node_id)
        reply = self._ask(site, query) if site else None
        return reply if isinstance(reply, Uptime | Failure) else UNREACHABLE

    def precache(self, wanted: Precache) -> Cached:
        for site in self._database.snapshot(functools.partial(_members, aggregate_uuid=wanted.aggregate_uuid)):
            self._runners.submit(functools.partial(self._fill, site, wanted))
        return Cached(done=False)

    def _fill(self, site: Site, wanted: Precache) -> None:
        for image in wanted.images:
            if failure := self._cache(site, image):
                LOG.warning("%s: %s did not cache image %s: %s", wanted.request_id, site.host, image.id, failure.reason)
            else:
                LOG.info("%s: %s has cached image %s.", wanted.request_id, site.host, image.id)

    def _cache(self, site: Site, image: Image) -> Failure | None:
        deadline, silences, waiting = self._now() + self._transfer_timeout, 0, False
        while self._now() < deadline:
            reply = self._ask(site, CacheImage(image, waiting))
            waiting |= reply is not None
            silences = silences + 1 if reply is None else 0
            if silences == TRIES:
                return UNREACHABLE
            if isinstance(reply, Failure):
                return reply
            if isinstance(reply, Cached) and reply.done:
                return None
        return Failure("It is taking too long, and is no longer waited for.")

    def _ask(self, site: Site, query: Message) -> Message | None:
        bus = self._links.bus(site.cell)
        try:
            return bus.call(topics.host_topic(site.host_id), query, CALL_SECONDS) if bus and site.up else None
        except Unreachable:
            return None


def _members(connection: sa.Connection, aggregate_uuid: str) -> Collection[Site]:
    """One node for each host."""
    names = set(load_host_names(connection, [aggregate_uuid])[aggregate_uuid])
    return {site.host: site for site in load_sites(connection).values() if site.host in names}.values()
