"""Rebuilding a server. Descriptive fields change at once; image, key and user data only once the host suits them."""

import msgspec
import sqlalchemy as sa
from msgspec import UNSET

from wharfinger.api import quotas
from wharfinger.api.call import Call
from wharfinger.api.routes.servers import dns_names, server_view, volume_reservation
from wharfinger.api.routes.servers.create import injected_files
from wharfinger.api.routes.servers.host_check import HostCheck
from wharfinger.api.routes.servers.servers import Description, check_disk_config, has_auto_disk_config, set_disk_config
from wharfinger.api.routing import Document, server_action
from wharfinger.api.server_changes import new_id, with_locked_server
from wharfinger.api.server_inputs import (
    authorize_root_disk,
    callers_keypair,
    choose_password,
    is_volume_snapshot,
    shown_password,
)
from wharfinger.api.validation import field_types
from wharfinger.api.validation.checks import Invalid, Nullable, Parsed, Unsupported, boolean
from wharfinger.api.validation.schema import Field, given_or
from wharfinger.api.versions import since, until
from wharfinger.apidb.records.server import Server
from wharfinger.apidb.servers import commands
from wharfinger.apidb.servers.request_spec import RequestSpec
from wharfinger.apidb.servers.requests import LockedServer
from wharfinger.common.http.errors import HttpError
from wharfinger.common.model import Image
from wharfinger.common.protocol.messages import Purpose


def _not_preserved(preserve: bool) -> bool:
    if preserve:
        raise Invalid("asks for a disk to be kept through a rebuild, which this cloud does not support")
    return preserve


class RebuildBody(Description):
    image_id = Field(field_types.UUID, name="imageRef", required=True)
    name = Field(field_types.NAME)
    admin_password = Field(field_types.TEXT, name="adminPass")
    metadata = Field(field_types.SERVER_METADATA)
    preserve_ephemeral = Field(Parsed(boolean, _not_preserved))
    personality = Field(injected_files.PERSONALITY, until("2.56"))
    key_name = Field(Nullable(field_types.NAME), since("2.54"), default=UNSET)
    user_data = Field(Nullable(field_types.USER_DATA), since("2.57"), default=UNSET)
    trusted_image_certificates = Field(Unsupported("trusted certificates"), since("2.63"))


def rebuild(call: Call, body: RebuildBody) -> Document:
    keypair = UNSET if body.key_name is UNSET else callers_keypair(call, body.key_name)
    image = call.backend.images.get(call.token, body.image_id)
    if is_volume_snapshot(image) or call.server.image.on_volume:
        image = _same_root_volume(call, image)
    check_disk_config(image, body.disk_config)
    files = injected_files.checked(call, body.personality, quotas.of_owner)
    password = choose_password(body.admin_password)
    quota = quotas.of_owner(call) if body.metadata else None
    spec = RequestSpec(purpose=Purpose.REBUILD, zone=None, image=image)
    host_check = None if image.is_same_as(call.server.image) else HostCheck(call, spec)

    def work(locked: LockedServer, connection: sa.Connection) -> Server:
        server = locked.server
        server.metadata = server.metadata if body.metadata is None else body.metadata
        server.name = body.name or server.name
        body.apply_to(server)
        set_disk_config(server, "AUTO" if has_auto_disk_config(image, body.disk_config) else "MANUAL")
        dns_names.set_hostname(call, connection, server, body.hostname)
        old = server.boot
        boot = msgspec.structs.replace(
            old, keypair=given_or(keypair, old.keypair), user_data=given_or(body.user_data, old.user_data)
        )
        changes_boot = keypair is not UNSET or body.user_data is not UNSET
        command = commands.Rebuild(
            image=image, admin_password=password, files=files, boot=boot if changes_boot else None
        )
        locked.accept(command, new_id())
        authorize_root_disk(call, image, server.flavor)
        if quota:
            quotas.check_metadata(quota(connection), server.metadata)
        if host_check:
            host_check.enforce(server)
        return msgspec.structs.replace(
            server, image=image, boot=boot, key_name=given_or(body.key_name, server.key_name)
        )

    rebuilt = with_locked_server(call, work)
    dns_names.rename_ports(call, rebuilt)
    call.response.location = call.url(f"servers/{call.server.id}")
    return {"server": {**server_view.REBUILT.one(call, rebuilt), **shown_password(call, password)}}


def _same_root_volume(call: Call, image: Image) -> Image:
    """Check the rebuild of a volume-backed server. It recreates the guest, and the root volume keeps its data."""
    server = call.server
    if not server.image.on_volume:
        raise HttpError(400, "A server cannot be rebuilt from an image that is made of volumes' snapshots.")
    volume = volume_reservation.client(call).volume(server.volumes[0].id) if server.volumes else None
    if since("2.93").covers(call.version) or volume is None or volume.image_metadata.get("image_id") != image.id:
        raise HttpError(
            400,
            "This cloud does not support reimaging a server's root volume. "
            "Before microversion 2.93, such a server can be rebuilt with the image that its volume came from.",
        )
    return server.image


ROUTES = [server_action("rebuild", rebuild, "os_compute_api:servers:rebuild", RebuildBody)]
