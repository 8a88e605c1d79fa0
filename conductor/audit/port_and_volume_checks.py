"""Comparing the API database's ports and volumes with those in Neutron and Cinder.

Only idle servers are checked, and a finding counts only if the server's row did not change while the services were
queried. Every reconcile task writes that row before it starts and after it ends, so no task can have run in between.
"""

import functools
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import sqlalchemy as sa

from wharfinger.apidb.records.attachment import DeviceAttachment, Phase, PortAttachment, VolumeAttachment
from wharfinger.apidb.schema.tables import ATTACHMENTS, claims, nodes, servers
from wharfinger.apidb.servers.attachments import PORT_TAG
from wharfinger.clients.network import Port
from wharfinger.clients.volume import CinderAttachment
from wharfinger.common.db.database import Database
from wharfinger.common.db.rows import chunks
from wharfinger.common.protocol.operator_calls import AuditPage, Finding, FindingKind

SERVERS_PER_PAGE = 500
# Their IDs go into one URL.
SERVERS_PER_CALL = 100
# Each volume needs one call to Cinder.
VOLUMES_PER_PAGE = 25
ATTACHMENTS_PER_PAGE = 200
# A marker with this prefix is an offset into Cinder's attachments. Any other marker is a server's number.
ATTACHMENTS_MARKER = "links:"


class Ports(Protocol):
    def ports_of_any(self, device_ids: Sequence[str]) -> list[Port]: ...


class CinderAttachments(Protocol):
    def list_attachments(self, volume_id: str, server_id: str) -> list[CinderAttachment]: ...
    def list_all_attachments(self, offset: int, limit: int) -> list[CinderAttachment]: ...


class _RecordedServer(NamedTuple):
    number: int
    id: str
    project_id: str
    host: str | None
    driver_binds_ports: bool
    revision: int
    devices: list[DeviceAttachment]


@dataclass(frozen=True)
class NeighbourAuditor:
    database: Database
    network: Ports
    # None if the cloud has no volume service.
    volumes: CinderAttachments | None

    def page(self, marker: str) -> AuditPage:
        if marker.startswith(ATTACHMENTS_MARKER) and self.volumes:
            return self._page_of_attachments(self.volumes, int(marker.removeprefix(ATTACHMENTS_MARKER)))
        return self._page_of_servers(int(marker) if marker.isdecimal() else 0)

    def _page_of_servers(self, after: int) -> AuditPage:
        page = _within_limit(
            self.database.snapshot(functools.partial(_load_idle_servers, which=servers.c.number > after))
        )
        if not page:
            return AuditPage(findings=(), counts={}, after=f"{ATTACHMENTS_MARKER}0" if self.volumes else None)
        ports: dict[str, dict[str, Port]] = defaultdict(dict)
        for ids in chunks((server.id for server in page), SERVERS_PER_CALL):
            for port in self.network.ports_of_any(ids):
                ports[port.device_id][port.id] = port
        found = [finding for server in page for finding in _compare_ports(server, ports[server.id])]
        volumes = [(server, item) for server in page for item in server.devices if isinstance(item, VolumeAttachment)]
        for server, item in volumes:
            if self.volumes and item.resource_id:
                found += _compare_attachments(server, item, self.volumes.list_attachments(item.resource_id, server.id))
        counts = {"ports": sum(len(server.devices) for server in page) - len(volumes), "volumes": len(volumes)}
        return AuditPage(findings=self._confirmed(page, found), counts=counts, after=str(page[-1].number))

    def _page_of_attachments(self, volumes: CinderAttachments, after: int) -> AuditPage:
        """Find Cinder attachments of volumes that the database does not record for the server."""
        listed = volumes.list_all_attachments(after, ATTACHMENTS_PER_PAGE)
        named = servers.c.id.in_({attachment.server_id for attachment in listed})
        page = self.database.snapshot(functools.partial(_load_idle_servers, which=named, limit=ATTACHMENTS_PER_PAGE))
        found = []
        for server in page:
            recorded = {item.resource_id for item in server.devices}
            for volume_id in sorted(
                {attachment.volume_id for attachment in listed if attachment.server_id == server.id} - recorded
            ):
                # Ask again, because the list was fetched before the database was read.
                found += [
                    _leaked_attachment(server, volume_id, attachment)
                    for attachment in volumes.list_attachments(volume_id, server.id)
                ]
        next_marker = f"{ATTACHMENTS_MARKER}{after + len(listed)}" if listed else None
        return AuditPage(findings=self._confirmed(page, found), counts={}, after=next_marker)

    def _confirmed(self, page: Sequence[_RecordedServer], found: Sequence[Finding]) -> tuple[Finding, ...]:
        if not found:
            return ()
        query = sa.select(servers.c.id, servers.c.revision).where(servers.c.id.in_({item.server_id for item in found}))
        now = dict(self.database.read(lambda connection: connection.execute(query).all()))
        unchanged = {server.id for server in page if now.get(server.id) == server.revision}
        return tuple(finding for finding in found if finding.server_id in unchanged)


def _load_idle_servers(
    connection: sa.Connection, which: sa.ColumnElement[bool], limit: int = SERVERS_PER_PAGE
) -> list[_RecordedServer]:
    """Includes deleted servers, until retention removes them."""
    on_such_node = claims.c.id == servers.c.claim_id, nodes.c.id == claims.c.node_id, nodes.c.binds_ports
    driver_binds_ports = sa.exists().where(*on_such_node)
    query = sa.select(*servers.c["number", "id", "project_id", "host"], driver_binds_ports, servers.c.revision)
    rows = connection.execute(query.where(which, servers.c.due_at.is_(None)).order_by("number").limit(limit)).all()
    devices = defaultdict(list)
    for item in ATTACHMENTS.having(connection, "server_id", [row.id for row in rows]):
        if isinstance(item, DeviceAttachment):
            devices[item.server_id].append(item)
    return [_RecordedServer._make((*row, devices[row.id])) for row in rows]


def _within_limit(page: Sequence[_RecordedServer]) -> Sequence[_RecordedServer]:
    volumes = 0
    for index, server in enumerate(page):
        if volumes >= VOLUMES_PER_PAGE:
            return page[:index]
        volumes += sum(isinstance(item, VolumeAttachment) for item in server.devices)
    return page


def _compare_ports(server: _RecordedServer, ports: Mapping[str, Port]) -> Iterator[Finding]:
    finding = functools.partial(Finding, host=server.host, server_id=server.id)
    recorded = {item.resource_id: item for item in server.devices if isinstance(item, PortAttachment)}
    for port in ports.values():
        # Anyone can write a server's ID into a port of their own, but only a service can bind one.
        ours = port.project_id == server.project_id and (port.description.startswith(PORT_TAG) or port.host)
        if ours and port.id not in recorded:
            detail = f"The network service has port {port.id} for the server, but the database does not."
            yield finding(trouble=FindingKind.LEAKED_DEVICE, resource_id=port.id, detail=detail)
    for port_id, item in recorded.items():
        if not (port_id and _is_reconciled(item)):
            continue
        host = next(iter(item.hosts), "")
        if port_id not in ports:
            detail = f"Port {port_id} is gone, or no longer the server's."
            yield finding(trouble=FindingKind.MISSING_DEVICE, resource_id=port_id, detail=detail)
        elif ports[port_id].host != host and not server.driver_binds_ports:
            detail = f"Port {port_id} is bound to {ports[port_id].host or 'no host'}, and not to {host or 'none'}."
            yield finding(trouble=FindingKind.MISSING_DEVICE, resource_id=port_id, detail=detail)


def _compare_attachments(
    server: _RecordedServer, item: VolumeAttachment, attachments: Collection[CinderAttachment]
) -> Iterator[Finding]:
    if not (item.volume and item.resource_id and _is_reconciled(item)):
        return
    recorded = {export.id for export in item.volume.exports.values()} or {item.volume.reservation_id or ""}
    known = {*recorded, *item.volume.pending_deletes}
    yield from (
        _leaked_attachment(server, item.resource_id, attachment)
        for attachment in attachments
        if attachment.id not in known
    )
    for attachment_id in sorted(recorded - {attachment.id for attachment in attachments}):
        detail = f"The volume service no longer has attachment {attachment_id} of volume {item.resource_id}."
        yield Finding(
            trouble=FindingKind.MISSING_DEVICE,
            host=server.host,
            server_id=server.id,
            resource_id=attachment_id,
            detail=detail,
        )


def _leaked_attachment(server: _RecordedServer, volume_id: str, attachment: CinderAttachment) -> Finding:
    detail = f"The volume service has attachment {attachment.id} of volume {volume_id}, but the database does not."
    return Finding(
        trouble=FindingKind.LEAKED_DEVICE,
        host=server.host,
        server_id=server.id,
        resource_id=attachment.id,
        detail=detail,
    )


def _is_reconciled(item: DeviceAttachment) -> bool:
    return item.phase is Phase.ATTACHED and item.is_reconciled
