"""The records that a restored database lacks, made anew from what a host and the neighbour services remember."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import sqlalchemy as sa

from wharfinger.apidb.schema.records import (
    Attachment,
    Boot,
    Claim,
    Export,
    Phase,
    PortRequest,
    Server,
    VmState,
    VolumeRequest,
    VolumeState,
)
from wharfinger.apidb.schema.tables import ATTACHMENTS
from wharfinger.clients.network import Port
from wharfinger.clients.volume import Link
from wharfinger.common.model import Volume, resources_of
from wharfinger.common.protocol.operator_calls import Origin, Settle, Sighting
from wharfinger.conductor.reconcilers.ports import TAG, Network
from wharfinger.conductor.reconcilers.volumes import Volumes


def server_of(word: Settle, origin: Origin, now: float) -> Server:
    """One that is not kept is born deleted, since a claim needs a server."""
    return Server(
        id=word.server_id,
        project_id=origin.project_id,
        user_id=word.owner_id or word.user_id,
        name=origin.name,
        hostname=origin.hostname,
        reservation_id=f"r-{word.server_id[:8]}",
        flavor_id=origin.flavor.id,
        flavor=origin.flavor,
        image_id=origin.image.id,
        image=origin.image,
        key_name=origin.keypair.name if origin.keypair else None,
        boot=Boot(keypair=origin.keypair, config_drive=origin.config_drive, no_config_drive=origin.no_config_drive),
        metadata=origin.metadata,
        vm_state=VmState.BUILDING if word.keep else VmState.DELETED,
        created_at=now,
        updated_at=now,
        deleted_at=None if word.keep else now,
    )


def claim_of(word: Settle, host_id: str, guest: Sighting, origin: Origin, now: float) -> Claim:
    assert guest.claim_id
    return Claim(
        id=guest.claim_id,
        server_id=guest.server_id,
        operation_id=guest.claim_id,
        node_id=origin.node_id,
        host_id=host_id,
        resources=resources_of(origin.flavor, origin.image),
        holder_id=guest.server_id,
        disks_id=origin.disks_id,
        created_at=now,
        epoch=guest.epoch,
        request_id=word.request_id,
        power=guest.power,
    )


class Devices(NamedTuple):
    """Those that a guest really has."""

    ports: Sequence[Port]
    volumes: Sequence[tuple[Volume, Link]]

    @classmethod
    def find(cls, network: Network, volumes: Volumes, server_id: str, origin: Origin) -> "Devices":
        links = ((volume, volumes.find_link(volume.export_id)) for volume in origin.volumes)
        ports = [port for port in network.ports_of(server_id) if port.project_id == origin.project_id]
        # A host is not believed about whose a volume is.
        return cls(
            ports, [(volume, link) for volume, link in links if link and _is_of(volumes, volume, link, server_id)]
        )

    def states(self, host: str) -> dict[str, VolumeState]:
        return {
            volume.id: VolumeState(
                size_gb=volume.size_gb, exports={host: Export(id=link.id, connection=link.connection)}
            )
            for volume, link in self.volumes
        }

    def holder(self, connection: sa.Connection, server_id: str) -> Attachment | None:
        """The record by which the database gives one of them to another server."""
        ids = [*(port.id for port in self.ports), *(volume.id for volume, _ in self.volumes)]
        return next(
            (item for item in ATTACHMENTS.having(connection, "resource_id", ids) if item.server_id != server_id), None
        )

    def record(self, connection: sa.Connection, server_id: str, phase: Phase, new_id: Callable[[], str]) -> None:
        """Those that the database does not know. A volume is never deleted for it, whatever its owner once asked."""
        attached = ATTACHMENTS.having(connection, "server_id", [server_id])
        known, tags = {item.resource_id for item in attached}, {TAG + item.id for item in attached}
        found: list[tuple[str, PortRequest | VolumeRequest, bool]] = [
            (port.id, PortRequest(network_id=port.network_id), not port.description.startswith(TAG))
            for port in self.ports
            if port.description not in tags
        ]
        found += [
            (volume.id, VolumeRequest(device=volume.device, boot_index=volume.boot_index, bus=volume.bus), True)
            for volume, _ in self.volumes
        ]
        first = max((attachment.position for attachment in attached), default=-1) + 1
        new = (
            Attachment(
                id=new_id(),
                server_id=server_id,
                position=position,
                request=request,
                brought=brought,
                resource_id=resource_id,
                phase=phase,
                attempts=1,
            )
            for position, (resource_id, request, brought) in enumerate(found, first)
            if resource_id not in known
        )
        ATTACHMENTS.insert(connection, new)


def _is_of(volumes: Volumes, volume: Volume, link: Link, server_id: str) -> bool:
    return any(own.id == link.id for own in volumes.links(volume.id, server_id))
