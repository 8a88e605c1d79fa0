"""What the API and the engine both derive from a server's attachments. Nothing here uses the database."""

from collections.abc import Iterable, Sequence
from typing import Any

from wharfinger.apidb.records.attachment import Attachment, DeviceAttachment, PortAttachment, VolumeAttachment
from wharfinger.apidb.records.server import ShownVolume
from wharfinger.apidb.servers import commands

# With the attachment's ID, this is the description of each port that we create. It finds the port if the response to
# the create call is lost.
PORT_TAG = "wharfinger:"


def next_position(attachments: Sequence[Attachment]) -> int:
    return max((attachment.position for attachment in attachments), default=-1) + 1


def first_in_use(new: Iterable[Attachment], stored: Iterable[Attachment]) -> str | None:
    """The ID of a port or volume that cannot be attached, because a stored or an earlier new attachment has it."""
    holders: dict[str | None, list[Attachment]] = {}
    for item in stored:
        holders.setdefault(item.resource_id, []).append(item)
    for item in (item for item in new if item.resource_id):
        others = holders.setdefault(item.resource_id, [])
        if any(other.server_id == item.server_id or not (item.multiattach and other.multiattach) for other in others):
            return item.resource_id
        others.append(item)
    return None


def device_change(command: type[commands.DeviceChange], attachment: DeviceAttachment) -> commands.DeviceChange:
    return command(attachment_id=attachment.id, resource_id=attachment.resource_id)


def has_queued_detach(attachment: DeviceAttachment) -> bool:
    detaches = (commands.DetachVolume.kind, commands.DetachInterface.kind)
    return attachment.queued_change is not None and attachment.queued_change.kind in detaches


def new_port_fields(attachment: PortAttachment, project_id: str) -> dict[str, Any]:
    """What to ask Neutron for, apart from the port's binding and its DNS name."""
    request = attachment.request
    fields: dict[str, Any] = {"network_id": request.network_id, "project_id": project_id}
    fields |= {"description": PORT_TAG + attachment.id, "device_id": attachment.server_id}
    if request.fixed_ip:
        fields["fixed_ips"] = [{"ip_address": request.fixed_ip}]
    if request.security_group_ids is not None:
        fields["security_groups"] = list(request.security_group_ids)
    return fields


def shown_volume(attachment: VolumeAttachment, host: str | None) -> ShownVolume:
    request, state, exports = attachment.request, attachment.volume, attachment.exports
    shown_host = host if host in exports else next(iter(exports), None)
    export = exports[shown_host] if shown_host else None
    spare = state and any(item.host in attachment.hosts for item in state.pending_deletes.values())
    return ShownVolume(
        id=attachment.resource_id or "",
        device=request.device,
        delete_on_termination=request.delete_on_termination,
        record_id=attachment.id,
        attachment_id=export.id if export else state.reservation_id if state else None,
        has_other_export=bool(spare or set(attachment.hosts) - {shown_host}),
        tag=request.tag,
        bus=request.bus,
        device_type=request.device_type,
    )
