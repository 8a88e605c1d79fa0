"""The records that a restored database lacks, made anew from what a host and the network service remember."""

from collections.abc import Callable, Sequence

import sqlalchemy as sa

from wharfinger.apidb.records import Attachment, Boot, Claim, PortRequest, Server, VmState
from wharfinger.apidb.tables import ATTACHMENTS
from wharfinger.clients.network import Port
from wharfinger.common.inquiries import Origin, Settle, Sighting
from wharfinger.common.model import resources_of
from wharfinger.conductor.ports import TAG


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
        boot=Boot(keypair=origin.keypair, config_drive=origin.config_drive),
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


def attach_ports(connection: sa.Connection, server: Server, ports: Sequence[Port], new_id: Callable[[], str]) -> None:
    """Record those of the server's ports that the database does not know."""
    attached = ATTACHMENTS.having(connection, "server_id", [server.id])
    tags = {TAG + attachment.id for attachment in attached}
    taken = {item.resource_id for item in ATTACHMENTS.having(connection, "resource_id", [port.id for port in ports])}
    own = (port for port in ports if port.project_id == server.project_id)
    new = [port for port in own if port.id not in taken and port.description not in tags]
    first = max((attachment.position for attachment in attached), default=-1) + 1
    attachments = (
        Attachment(
            id=new_id(),
            server_id=server.id,
            position=position,
            request=PortRequest(network_id=port.network_id),
            brought=not port.description.startswith(TAG),
            resource_id=port.id,
            attempts=1,
        )
        for position, port in enumerate(new, first)
    )
    ATTACHMENTS.insert(connection, attachments)
