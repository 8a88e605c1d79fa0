"""Refreshing every server's ports periodically, because Neutron never repeats a lost event.

A page of servers takes five calls to Neutron, and nothing is written unless a port has changed.

The servers that use a renamed network or security group are refreshed sooner: see name_watch.py.
"""

import functools
import itertools
import logging
from collections.abc import Collection, Sequence
from dataclasses import dataclass

import msgspec
import sqlalchemy as sa

from wharfinger.apidb.records.attachment import Phase, PortAttachment
from wharfinger.apidb.schema.tables import ATTACHMENTS, servers
from wharfinger.clients.neighbour import Refused
from wharfinger.common.concurrency.actor import Every, Runtime
from wharfinger.common.db.database import Database
from wharfinger.common.errors import Unreachable
from wharfinger.conductor.engine.events import PortChanged
from wharfinger.conductor.reconcilers.name_watch import NameWatch
from wharfinger.conductor.reconcilers.ports import Network

LOG = logging.getLogger(__name__)

SERVERS_PER_PAGE = 100
SECONDS_PER_PAGE = 2.0
SECONDS_BETWEEN_NAME_CHECKS = 10.0


@dataclass(frozen=True)
class PortsRead:
    changed: Sequence[PortChanged]


class PortRefresh:
    def __init__(self, database: Database, network: Network, runtime: Runtime, interval: float) -> None:
        self._database, self._network, self._interval = database, network, interval
        self._worker = runtime.workers("port-refresh", 1)
        self._rounds, self._pages = Every(interval), Every(SECONDS_PER_PAGE)
        self._started = self._reading = False
        # The number of the last server that this round has read. None between rounds.
        self._after: int | None = None
        self._name_checks = Every(SECONDS_BETWEEN_NAME_CHECKS)
        self._name_watches = NameWatch(network, "networks"), NameWatch(network, "security_groups")
        # The IDs of the servers that may show an old name.
        self._outdated: dict[str, None] = {}

    def tick(self, now: float) -> None:
        if not self._interval or self._reading:
            return
        if self._after is None and self._rounds.due(now):
            # The first round is left out: a conductor that has just started has more urgent work.
            self._after, self._started = 0 if self._started else None, True
        if self._name_checks.due(now):
            self._reading = True
            self._worker.submit(self._check_names)
        elif (self._outdated or self._after is not None) and self._pages.due(now):
            self._reading = True
            self._worker.submit(self._read_page)

    def _check_names(self) -> None:
        try:
            for watch in self._name_watches:
                self._outdated |= dict.fromkeys(watch.read_page())
        except (Refused, Unreachable) as error:
            # Each round reports an outage.
            LOG.debug("Renamed networks and security groups cannot be looked for: %s", error)
        finally:
            self._reading = False

    def _next_page(self) -> list[PortAttachment]:
        if not self._outdated:
            self._after, ports = self._database.snapshot(functools.partial(_page_after, after=self._after or 0))
            return ports
        server_ids = list(itertools.islice(self._outdated, SERVERS_PER_PAGE))
        for server_id in server_ids:
            del self._outdated[server_id]
        return self._database.snapshot(functools.partial(_reconciled_ports, server_ids=server_ids))

    def _read_page(self) -> PortsRead | None:
        try:
            ports = self._next_page()
            changed = self._changed(ports) if ports else []
        except (Refused, Unreachable) as error:
            LOG.warning("Some servers' ports are not refreshed this time: %s", error)
            return None
        finally:
            self._reading = False
        return PortsRead(changed) if changed else None

    def _changed(self, recorded: Sequence[PortAttachment]) -> list[PortChanged]:
        wanted = {(item.server_id, item.resource_id) for item in recorded}
        listed = self._network.ports_of_any(sorted({item.server_id for item in recorded}))
        vifs = self._network.describe_all([port for port in listed if (port.device_id, port.id) in wanted])
        return [
            PortChanged(item.server_id, item.id)
            for item in recorded
            if item.vif and vifs.get(item.vif.port_id) != msgspec.structs.replace(item.vif, host="")
        ]


def _page_after(connection: sa.Connection, after: int) -> tuple[int | None, list[PortAttachment]]:
    """Returns the marker of the next page (None after the last page), and this page's ports."""
    query = sa.select(*servers.c["number", "id", "task_state"])
    query = query.where(servers.c.number > after, servers.c.deleted_at.is_(None))
    rows = connection.execute(query.order_by(servers.c.number).limit(SERVERS_PER_PAGE)).all()
    ports = _reconciled_ports(connection, [row.id for row in rows if row.task_state is None])
    return rows[-1].number if len(rows) == SERVERS_PER_PAGE else None, ports


def _reconciled_ports(connection: sa.Connection, server_ids: Collection[str]) -> list[PortAttachment]:
    items = ATTACHMENTS.having(connection, "server_id", server_ids)
    bound = (item for item in items if isinstance(item, PortAttachment) and item.port)
    return [item for item in bound if item.phase is Phase.ATTACHED and item.is_reconciled]
