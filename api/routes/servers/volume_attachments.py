"""A server's volumes: listing, attaching and detaching them."""

import contextlib
import functools

import sqlalchemy as sa

from wharfinger.api.call import Call
from wharfinger.api.routes.servers import volume_reservation
from wharfinger.api.routing import Document, Route
from wharfinger.api.server_changes import lock_server, new_id, wait_until_released, with_devices
from wharfinger.api.validation import field_types
from wharfinger.api.validation.checks import Integer, Nullable, Text, boolean
from wharfinger.api.validation.schema import Field, Object, Query, wrapped
from wharfinger.api.versions import since, until
from wharfinger.api.views import View, ViewField
from wharfinger.apidb.records.attachment import VolumeAttachment, VolumeRequest
from wharfinger.apidb.records.server import ShownVolume, VmState
from wharfinger.apidb.servers import devices
from wharfinger.apidb.servers.attachments import shown_volume
from wharfinger.apidb.servers.devices import Devices
from wharfinger.apidb.servers.refusals import NoSuchDevice, NoSuchServer, ResourceInUse
from wharfinger.common.http.errors import HttpError

RULE = "os_compute_api:os-volumes-attachments"
PATH = "/servers/{server_id}/os-volume_attachments"

# As with Nova on libvirt, the name that the server gets may be another.
_DEVICE = Nullable(Text(1, 255, r"/dev/x?[a-z]?d?[a-z]+[0-9]*", must="be a device's path, such as /dev/vdb"))
_FIXED = Nullable(field_types.TEXT)


class NewAttachment(Object):
    volume_id = Field(field_types.UUID, name="volumeId", required=True)
    device = Field(_DEVICE)
    tag = Field(field_types.TAG, since("2.49"))
    delete_on_termination = Field(boolean, since("2.79"), default=False)


class Update(Object, extra=[Field(_FIXED, since("2.85"), name=name) for name in ("device", "id", "serverId", "tag")]):
    volume_id = Field(field_types.UUID, name="volumeId", required=True)
    delete_on_termination = Field(boolean, since("2.85"))


class ListQuery(Query, strict=since("2.75")):
    limit = Field(Integer(0, 2**62))
    offset = Field(Integer(0, 2**62), default=0)


ATTACH, UPDATE = wrapped("volumeAttachment", NewAttachment), wrapped("volumeAttachment", Update)

_ATTACHED = View[ShownVolume](
    ViewField("volumeId", lambda volume, _: volume.id),
    ViewField("serverId", lambda _, call: call.server.id),
    ViewField("device", lambda volume, _: volume.device),
    ViewField("tag", lambda volume, _: volume.tag, since("2.70")),
    ViewField("delete_on_termination", lambda volume, _: volume.delete_on_termination, since("2.79")),
)
ATTACHED = View(*_ATTACHED.rows, ViewField("id", lambda volume, _: volume.id))
VOLUME = View(
    *_ATTACHED.rows,
    ViewField("id", lambda volume, _: volume.id, until("2.88")),
    ViewField("attachment_id", lambda volume, _: volume.attachment_id, since("2.89")),
    ViewField("bdm_uuid", lambda volume, _: volume.record_id, since("2.89")),
)


def index(call: Call, query: ListQuery) -> Document:
    start, limit = query.offset, query.limit or call.settings.page_limit
    return {"volumeAttachments": VOLUME.all(call, call.server.volumes[start : start + limit])}


def show(call: Call) -> Document:
    volume = _from_path(call)
    # Cinder asks this, with its service token, before it lets a user delete an attachment. It protects only the one
    # that the answer names, and deletes none if it gets no answer.
    if volume.has_other_export and call.caller.service_roles and since("2.89").covers(call.version):
        raise HttpError(409, f"Volume {volume.id} is being attached or moved, and all its attachments are in use.")
    return {"volumeAttachment": VOLUME.one(call, volume)}


def attach(call: Call, body: NewAttachment) -> Document | None:
    _check_unshelved(call, "attach_volume")
    volume = volume_reservation.attachable(call, body.volume_id, call.server.project_id, if_unknown=404)
    volume_reservation.require_same_zone(call, volume, call.server.zone or call.server.pinned_zone)
    wait_until_released(call, [volume.id])
    attachment_id, until = new_id(), volume_reservation.lease_end(call, 1)

    def accept(server_devices: Devices) -> VolumeAttachment:
        delete_with_server = body.delete_on_termination
        request = VolumeRequest(
            device=server_devices.next_device_name(),
            delete_on_termination=delete_with_server,
            tag=body.tag,
            multiattach=volume.multiattach,
        )
        attachment = devices.leased_volume(attachment_id, call.server.id, 0, request, volume.id, until)
        server_devices.attach(attachment, new_id(), max_disks=call.settings.max_disks)
        return attachment

    try:
        attachment = with_devices(call, accept, "attach_volume")
    except ResourceInUse:
        raise HttpError(400, f"Invalid volume: volume {volume.id} is attached, or still being detached.") from None
    volume_reservation.reserve_all(
        call, [volume_reservation.Reservation(attachment)], functools.partial(_give_up, call, volume.id)
    )
    if since("2.101").covers(call.version):
        return None
    return {"volumeAttachment": ATTACHED.one(call, shown_volume(attachment, None))}


def update(call: Call, body: Update) -> None:
    volume = _from_path(call)
    if body.volume_id != volume.id or until("2.84").covers(call.version):
        raise HttpError(400, "This cloud does not support swapping one volume for another.")
    fixed = {"device": volume.device, "id": volume.id, "serverId": call.server.id, "tag": volume.tag}
    for name, value in fixed.items():
        if body.as_dict().get(name, value) != value:
            raise HttpError(400, f"The {name} of a volume attachment cannot be changed.")
    if (delete_with_server := body.delete_on_termination) is not None:
        with_devices(
            call,
            lambda server_devices: server_devices.set_delete_on_termination(
                server_devices.volume(volume.id), delete_with_server
            ),
            "update",
        )


def detach(call: Call) -> None:
    volume = _from_path(call)
    volume_reservation.require_idle(volume_reservation.client(call).volume(volume.id))

    def accept(server_devices: Devices) -> None:
        server_devices.detach(server_devices.volume(volume.id), new_id())
        _check_unshelved(call, "detach_volume")

    with_devices(call, accept, "detach_volume")


def _check_unshelved(call: Call, verb: str) -> None:
    server = call.server
    if until("2.19").covers(call.version) and server.vm_state in (VmState.SHELVED, VmState.SHELVED_OFFLOADED):
        problem = f"Cannot '{verb}' instance {server.id} while it is in vm_state {server.vm_state}"
        raise HttpError(409, f"{problem}: that needs microversion 2.20 or later.")


def _from_path(call: Call) -> ShownVolume:
    volume_id = call.path["volume_id"].lower()
    if volume := next((volume for volume in call.server.volumes if volume.id == volume_id), None):
        return volume
    raise HttpError(404, f"Instance {call.server.id} is not attached to volume {volume_id[:255]}")


def _give_up(call: Call, volume_id: str, connection: sa.Connection) -> None:
    request = call.as_request()
    with contextlib.suppress(NoSuchServer, NoSuchDevice):
        server_devices = Devices(connection, lock_server(call, connection, call.server.id), request)
        server_devices.give_up(server_devices.volume(volume_id))


ROUTES = [
    Route("GET", PATH, index, rule=f"{RULE}:index", query=ListQuery),
    Route("POST", PATH, attach, until("2.100"), rule=f"{RULE}:create", body=ATTACH),
    Route("POST", PATH, attach, since("2.101"), rule=f"{RULE}:create", body=ATTACH, status=202),
    Route("GET", PATH + "/{volume_id}", show, rule=f"{RULE}:show"),
    Route("PUT", PATH + "/{volume_id}", update, rule=f"{RULE}:update", body=UPDATE, status=202),
    Route("DELETE", PATH + "/{volume_id}", detach, rule=f"{RULE}:delete", status=202),
]
