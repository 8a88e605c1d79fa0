"""Refreshing every server's ports periodically, because Neutron never repeats a lost event.

A page of servers takes five calls to Neutron, and nothing is written unless a port has changed.
"""

import functools
import logging
from collections.abc import Sequence
from dataclasses import dataclass

import msgspec
import sqlalchemy as sa

from wharfinger.apidb.schema.records import Phase, PortAttachment
from wharfinger.apidb.schema.tables import ATTACHMENTS, servers
from wharfinger.clients.neighbour import Refused
from wharfinger.common.concurrency.actor import Every, Runtime
from wharfinger.common.db.database import Database
from wharfinger.common.errors import Unreachable
from wharfinger.conductor.engine.events import PortChanged
from wharfinger.conductor.reconcilers.ports import Network

LOG = logging.getLogger(__name__)

SERVERS_PER_PAGE = 100
SECONDS_PER_PAGE = 2.0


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

    def tick(self, now: float) -> None:
        if not self._interval or self._reading:
            return
        if self._after is None and self._rounds.due(now):
            # The first round is left out: a conductor that has just started has more urgent work.
            self._after, self._started = 0 if self._started else None, True
        if self._after is not None and self._pages.due(now):
            self._reading = True
            self._worker.submit(functools.partial(self._read_page, self._after))

    def _read_page(self, after: int) -> PortsRead | None:
        try:
            self._after, ports = self._database.snapshot(functools.partial(_reconciled_ports, after=after))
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


def _reconciled_ports(connection: sa.Connection, after: int) -> tuple[int | None, list[PortAttachment]]:
    """Returns the marker of the next page (None after the last page), and this page's ports."""
    query = sa.select(*servers.c["number", "id", "task_state"])
    query = query.where(servers.c.number > after, servers.c.deleted_at.is_(None))
    rows = connection.execute(query.order_by(servers.c.number).limit(SERVERS_PER_PAGE)).all()
    items = ATTACHMENTS.having(connection, "server_id", [row.id for row in rows if row.task_state is None])
    bound = (item for item in items if isinstance(item, PortAttachment) and item.port)
    ports = [item for item in bound if item.phase is Phase.ATTACHED and item.is_reconciled]
    return rows[-1].number if len(rows) == SERVERS_PER_PAGE else None, ports
