"""Reading from the database the facts that commands' preconditions need."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import sqlalchemy as sa

from wharfinger.apidb.catalog.quotas import QuotaLoader
from wharfinger.apidb.hosts import shared_storage, zones
from wharfinger.apidb.hosts.nodes import load_sites
from wharfinger.apidb.hosts.sites import Reach, Site
from wharfinger.apidb.records.claim import Claim
from wharfinger.apidb.records.operation import Operation
from wharfinger.apidb.schema.tables import CLAIMS
from wharfinger.apidb.servers.server_records import ServerRecords


class CommandSettings(NamedTuple):
    """The options that preconditions depend on. A caller whose commands name no zone and take no quota omits those."""

    service_down_time: float
    default_zone: str = ""
    # The limits of the server's owner.
    quota: QuotaLoader | None = None


class DatabaseFacts:
    """`commands.Facts` for one server. A caller that has loaded the server's claims may set `claims`."""

    def __init__(
        self, connection: sa.Connection, records: ServerRecords, settings: CommandSettings, now: float
    ) -> None:
        self.server = records.server
        self._connection, self._records, self._settings, self._now = connection, records, settings, now

    @property
    def operation(self) -> Operation | None:
        return self._records.operation

    @functools.cached_property
    def claims(self) -> Sequence[tuple[Claim, Site]]:
        held = [
            claim for claim in CLAIMS.having(self._connection, "server_id", [self.server.id]) if not claim.releasing
        ]
        sites = load_sites(self._connection, [claim.node_id for claim in held])
        return [(claim, sites[claim.node_id]) for claim in held]

    @functools.cached_property
    def shared_storage(self) -> str | None:
        return shared_storage.shared_storage_of(self._connection, self.server)

    @functools.cached_property
    def surviving_storage(self) -> str | None:
        return shared_storage.surviving_storage(self._connection, self.server)

    def reach(self, site: Site) -> Reach:
        return site.reach(self._now, self._settings.service_down_time)

    def zone_of_host(self, host: str) -> str | None:
        return zones.zone_of_node(self._connection, host, None, self._settings.default_zone)

    def zone_exists(self, zone: str) -> bool:
        return zones.zone_exists(self._connection, zone, self._settings.default_zone)

    def host_has_storage(self, host: str, storage_id: str) -> bool:
        return shared_storage.host_has_storage(self._connection, host, storage_id)
