"""Comparing the books of ports and volumes with what the network and volume services hold.

Only a server at rest is judged, and only if its row was not written while they were asked. Every errand is committed
before it begins and after it ends, so none of ours can have run meanwhile.
"""

import functools
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import sqlalchemy as sa

from wharfinger.apidb.schema.records import Attachment, Phase
from wharfinger.apidb.schema.tables import ATTACHMENTS, claims, nodes, servers
from wharfinger.clients.network import Port
from wharfinger.clients.volume import Link
from wharfinger.common.db.database import Database
from wharfinger.common.db.rows import chunks
from wharfinger.common.protocol.operator_calls import Audited, Finding, Trouble
from wharfinger.conductor.reconcilers.ports import TAG

SERVERS_PER_PAGE = 500
# Their IDs go into one URL.
SERVERS_PER_CALL = 100
# Each takes a call.
VOLUMES_PER_PAGE = 25
LINKS_PER_PAGE = 200
# A marker that begins so counts the volume service's attachments. Any other is a server's number.
LINKS = "links:"


class Ports(Protocol):
    def ports_of_any(self, device_ids: Sequence[str]) -> list[Port]: ...


class Links(Protocol):
    def links(self, volume_id: str, server_id: str) -> list[Link]: ...
    def links_after(self, offset: int, limit: int) -> list[Link]: ...


class _Booked(NamedTuple):
    number: int
    id: str
    project_id: str
    host: str | None
    bare_metal: bool
    revision: int
    devices: list[Attachment]


@dataclass(frozen=True)
class NeighbourAuditor:
    database: Database
    network: Ports
    # None if the cloud has no volume service.
    volumes: Links | None

    def page(self, marker: str) -> Audited:
        if marker.startswith(LINKS) and self.volumes:
            return self._page_of_links(self.volumes, int(marker.removeprefix(LINKS)))
        return self._page_of_servers(int(marker) if marker.isdecimal() else 0)

    def _page_of_servers(self, after: int) -> Audited:
        page = _within_limit(self.database.snapshot(functools.partial(_at_rest, which=servers.c.number > after)))
        if not page:
            return Audited(findings=(), counts={}, after=f"{LINKS}0" if self.volumes else None)
        ports: dict[str, dict[str, Port]] = defaultdict(dict)
        for ids in chunks((server.id for server in page), SERVERS_PER_CALL):
            for port in self.network.ports_of_any(ids):
                ports[port.device_id][port.id] = port
        found = [finding for server in page for finding in _compare_ports(server, ports[server.id])]
        volumes = [(server, item) for server in page for item in server.devices if item.is_volume]
        for server, item in volumes:
            if self.volumes and item.resource_id:
                found += _compare_links(server, item, self.volumes.links(item.resource_id, server.id))
        counts = {"ports": sum(len(server.devices) for server in page) - len(volumes), "volumes": len(volumes)}
        return Audited(findings=self._confirmed(page, found), counts=counts, after=str(page[-1].number))

    def _page_of_links(self, volumes: Links, after: int) -> Audited:
        """For attachments of volumes that the books do not have at all."""
        listed = volumes.links_after(after, LINKS_PER_PAGE)
        named = servers.c.id.in_({link.server_id for link in listed})
        page = self.database.snapshot(functools.partial(_at_rest, which=named, limit=LINKS_PER_PAGE))
        found = []
        for server in page:
            booked = {item.resource_id for item in server.devices}
            for volume_id in sorted({link.volume_id for link in listed if link.server_id == server.id} - booked):
                # The list is older than our reading of the books.
                found += [_leaked_link(server, volume_id, link) for link in volumes.links(volume_id, server.id)]
        following = f"{LINKS}{after + len(listed)}" if listed else None
        return Audited(findings=self._confirmed(page, found), counts={}, after=following)

    def _confirmed(self, page: Sequence[_Booked], found: Sequence[Finding]) -> tuple[Finding, ...]:
        if not found:
            return ()
        query = sa.select(servers.c.id, servers.c.revision).where(servers.c.id.in_({item.server_id for item in found}))
        now = dict(self.database.read(lambda connection: connection.execute(query).all()))
        unchanged = {server.id for server in page if now.get(server.id) == server.revision}
        return tuple(finding for finding in found if finding.server_id in unchanged)


def _at_rest(connection: sa.Connection, which: sa.ColumnElement[bool], limit: int = SERVERS_PER_PAGE) -> list[_Booked]:
    """Deleted ones too, for as long as they are remembered."""
    on_ironic = claims.c.id == servers.c.claim_id, nodes.c.id == claims.c.node_id, nodes.c.hypervisor_type == "ironic"
    bare_metal = sa.exists().where(*on_ironic)
    query = sa.select(*servers.c["number", "id", "project_id", "host"], bare_metal, servers.c.revision)
    rows = connection.execute(query.where(which, servers.c.due_at.is_(None)).order_by("number").limit(limit)).all()
    devices = defaultdict(list)
    for item in ATTACHMENTS.having(connection, "server_id", [row.id for row in rows]):
        if item.is_device:
            devices[item.server_id].append(item)
    return [_Booked._make((*row, devices[row.id])) for row in rows]


def _within_limit(page: Sequence[_Booked]) -> Sequence[_Booked]:
    volumes = 0
    for index, server in enumerate(page):
        if volumes >= VOLUMES_PER_PAGE:
            return page[:index]
        volumes += sum(item.is_volume for item in server.devices)
    return page


def _compare_ports(server: _Booked, ports: Mapping[str, Port]) -> Iterator[Finding]:
    about = functools.partial(Finding, host=server.host, server_id=server.id)
    booked = {item.resource_id: item for item in server.devices if item.is_port}
    for port in ports.values():
        # Anyone can write a server's ID into a port of their own, but only a service can bind one.
        ours = port.project_id == server.project_id and (port.description.startswith(TAG) or port.host)
        if ours and port.id not in booked:
            detail = f"The network service has port {port.id} for the server, which the books do not."
            yield about(trouble=Trouble.LEAKED_DEVICE, resource_id=port.id, detail=detail)
    for port_id, item in booked.items():
        if not (port_id and _is_settled(item)):
            continue
        host = next(iter(item.hosts), "")
        if port_id not in ports:
            detail = f"Port {port_id} is gone, or no longer the server's."
            yield about(trouble=Trouble.MISSING_DEVICE, resource_id=port_id, detail=detail)
        elif ports[port_id].host != host and not server.bare_metal:
            detail = f"Port {port_id} is bound to {ports[port_id].host or 'no host'}, and not to {host or 'none'}."
            yield about(trouble=Trouble.MISSING_DEVICE, resource_id=port_id, detail=detail)


def _compare_links(server: _Booked, item: Attachment, links: Collection[Link]) -> Iterator[Finding]:
    if not (item.volume and item.resource_id and _is_settled(item)):
        return
    booked = {export.id for export in item.volume.exports.values()} or {item.volume.reservation_id or ""}
    known = {*booked, *item.volume.surplus}
    yield from (_leaked_link(server, item.resource_id, link) for link in links if link.id not in known)
    for link_id in sorted(booked - {link.id for link in links}):
        detail = f"The volume service no longer has attachment {link_id} of volume {item.resource_id}."
        yield Finding(
            trouble=Trouble.MISSING_DEVICE, host=server.host, server_id=server.id, resource_id=link_id, detail=detail
        )


def _leaked_link(server: _Booked, volume_id: str, link: Link) -> Finding:
    detail = f"The volume service has attachment {link.id} of volume {volume_id}, which the books do not."
    return Finding(
        trouble=Trouble.LEAKED_DEVICE, host=server.host, server_id=server.id, resource_id=link.id, detail=detail
    )


def _is_settled(item: Attachment) -> bool:
    return item.phase is Phase.KEPT and item.reached
