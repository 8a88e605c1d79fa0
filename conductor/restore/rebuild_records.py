"""Rebuilding the records that a restored database lacks, from what a host, Neutron and Cinder still have."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import sqlalchemy as sa

from wharfinger.apidb.records.attachment import (
    Attachment,
    Export,
    Phase,
    PortAttachment,
    PortRequest,
    VolumeAttachment,
    VolumeRequest,
    VolumeState,
)
from wharfinger.apidb.records.claim import Claim, LastOrder, LastReport
from wharfinger.apidb.records.server import Boot, Server, VmState
from wharfinger.apidb.schema.tables import ATTACHMENTS
from wharfinger.apidb.servers.attachments import PORT_TAG, next_position
from wharfinger.clients.network import Port
from wharfinger.clients.volume import CinderAttachment
from wharfinger.common.model import Volume, resources_of
from wharfinger.common.protocol.operator_calls import ListedGuest, Origin, ResolveGuest
from wharfinger.conductor.reconcilers.ports import Network
from wharfinger.conductor.reconcilers.volumes import Volumes


def server_of(decision: ResolveGuest, origin: Origin, now: float) -> Server:
    """If the guest is not kept, the server is created as deleted, because a claim needs a server."""
    return Server(
        id=decision.server_id,
        project_id=origin.project_id,
        user_id=decision.owner_id or decision.user_id,
        name=origin.name,
        hostname=origin.hostname,
        guest_name=origin.instance_name,
        reservation_id=f"r-{decision.server_id[:8]}",
        flavor_id=origin.flavor.id,
        flavor=origin.flavor,
        image_id=origin.image.id,
        image=origin.image,
        key_name=origin.keypair.name if origin.keypair else None,
        boot=Boot(
            keypair=origin.keypair,
            config_drive=origin.config_drive,
            no_config_drive=origin.no_config_drive,
            metadata_like_nova=origin.metadata_like_nova,
            local_disks=origin.local_disks,
        ),
        metadata=origin.metadata,
        vm_state=VmState.BUILDING if decision.keep else VmState.DELETED,
        created_at=now,
        updated_at=now,
        deleted_at=None if decision.keep else now,
    )


def claim_of(decision: ResolveGuest, host_id: str, guest: ListedGuest, origin: Origin, now: float) -> Claim:
    assert guest.claim_id
    return Claim(
        id=guest.claim_id,
        server_id=guest.server_id,
        operation_id=guest.claim_id,
        node_id=origin.node_id,
        host_id=host_id,
        resources={origin.node_id: resources_of(origin.flavor, origin.image)},
        holder_id=guest.server_id,
        disks_id=origin.disks_id,
        created_at=now,
        order=LastOrder(epoch=guest.epoch, request_id=decision.request_id),
        report=LastReport(power=guest.power),
    )


class Devices(NamedTuple):
    """The ports and volumes that a guest really has."""

    ports: Sequence[Port]
    volumes: Sequence[tuple[Volume, CinderAttachment]]

    @classmethod
    def find(cls, network: Network, volumes: Volumes, server_id: str, origin: Origin) -> "Devices":
        found = ((volume, volumes.find_attachment(volume.export_id)) for volume in origin.volumes)
        ports = [port for port in network.ports_of(server_id) if port.project_id == origin.project_id]
        # Ask Cinder which server a volume is attached to. The host is not trusted on this.
        return cls(
            ports,
            [
                (volume, cinder_attachment)
                for volume, cinder_attachment in found
                if cinder_attachment and _belongs_to_server(volumes, volume, cinder_attachment, server_id)
            ],
        )

    def states(self, host: str) -> dict[str, VolumeState]:
        return {
            volume.id: VolumeState(
                size_gb=volume.size_gb,
                exports={host: Export(id=cinder_attachment.id, connection=cinder_attachment.connection)},
            )
            for volume, cinder_attachment in self.volumes
        }

    def holder(self, connection: sa.Connection, server_id: str) -> Attachment | None:
        """An attachment that assigns one of these devices to another server, if there is one."""
        ids = [*(port.id for port in self.ports), *(volume.id for volume, _ in self.volumes)]
        shared = {volume.id for volume, _ in self.volumes if volume.multiattach}
        others = (item for item in ATTACHMENTS.having(connection, "resource_id", ids) if item.server_id != server_id)
        return next((item for item in others if not (item.multiattach and item.resource_id in shared)), None)

    def record(self, connection: sa.Connection, server_id: str, phase: Phase, new_id: Callable[[], str]) -> None:
        """Record the unknown devices. These volumes are never deleted with the server, whatever was first requested."""
        attached = ATTACHMENTS.having(connection, "server_id", [server_id])
        known, tags = {item.resource_id for item in attached}, {PORT_TAG + item.id for item in attached}
        ports = [port for port in self.ports if port.id not in known and port.description not in tags]
        positions = itertools.count(next_position(attached))

        def fields(resource_id: str) -> dict[str, Any]:
            names = {"id": new_id(), "server_id": server_id, "resource_id": resource_id}
            return {**names, "position": next(positions), "phase": phase, "attempts": 1}

        new: list[Attachment] = [
            PortAttachment(
                request=PortRequest(network_id=port.network_id),
                preexisting=not port.description.startswith(PORT_TAG),
                **fields(port.id),
            )
            for port in ports
        ]
        new += [
            VolumeAttachment(
                request=VolumeRequest(
                    device=volume.device,
                    boot_index=volume.boot_index,
                    bus=volume.bus,
                    device_type=volume.device_type,
                    multiattach=volume.multiattach,
                ),
                preexisting=True,
                **fields(volume.id),
            )
            for volume, _ in self.volumes
            if volume.id not in known
        ]
        ATTACHMENTS.insert(connection, new)


def _belongs_to_server(volumes: Volumes, volume: Volume, cinder_attachment: CinderAttachment, server_id: str) -> bool:
    return any(own.id == cinder_attachment.id for own in volumes.list_attachments(volume.id, server_id))
