"""Rebuilding a server. Descriptive fields change at once; image, key and user data only once the host suits them."""

import msgspec
import sqlalchemy as sa

from wharfinger.api import field_types, quotas
from wharfinger.api.call import Call
from wharfinger.api.routes.servers import server_view, volume_reservation
from wharfinger.api.routes.servers.lookups import callers_keypair, check_fit, choose_password, shown_password
from wharfinger.api.routes.servers.servers import DESCRIPTIVE_FIELDS, apply_descriptive_fields
from wharfinger.api.routing import Document, server_action
from wharfinger.api.server_changes import new_id, with_locked_server
from wharfinger.api.validation import Field, Invalid, Nullable, Object, Parsed, Unsupported, boolean
from wharfinger.api.versions import since, until
from wharfinger.apidb.schema.records import Server
from wharfinger.apidb.servers.kinds import REBUILD
from wharfinger.apidb.servers.requests import LockedServer
from wharfinger.clients.image import MAPPING
from wharfinger.common.http.errors import HttpError
from wharfinger.common.model import Image, resources_of


def _not_preserved(preserve: bool) -> None:
    if preserve:
        raise Invalid("asks for a disk to be kept through a rebuild, which this cloud does not support")


BODY = Object(
    Field("imageRef", field_types.UUID, required=True),
    Field("name", field_types.NAME),
    *DESCRIPTIVE_FIELDS,
    Field("adminPass", field_types.TEXT),
    Field("metadata", field_types.METADATA),
    Field("preserve_ephemeral", Parsed(boolean, _not_preserved)),
    Field("personality", Unsupported("file injection"), until("2.56")),
    Field("key_name", Nullable(field_types.NAME), since("2.54")),
    Field("user_data", Nullable(field_types.USER_DATA), since("2.57")),
    Field("trusted_image_certificates", Unsupported("trusted certificates"), since("2.63")),
)


def rebuild(call: Call) -> Document:
    body = call.body
    boot_changes = {"user_data": body["user_data"]} if "user_data" in body else {}
    if "key_name" in body:
        boot_changes["keypair"] = callers_keypair(call, body["key_name"])
    image = call.backend.images.get(call.token, body["imageRef"])
    if MAPPING in image.properties or call.server.image.on_volume:
        image = _same_root_volume(call, image)
    password = choose_password(body.get("adminPass"))

    def work(locked: LockedServer, connection: sa.Connection) -> Server:
        server = locked.server
        locked.check(REBUILD)
        check_fit(call, image, server.flavor)
        if resources_of(server.flavor, image) != resources_of(server.flavor, server.image):
            raise HttpError(400, "A rebuild cannot change the server's resources, as this image's resources: would.")
        if "metadata" in body:
            quotas.check_metadata(quotas.owners_quota(call, connection, server), body["metadata"])
        apply_descriptive_fields(server, body)
        boot = msgspec.structs.replace(server.boot, **boot_changes)
        options = {"image": image, "admin_password": password, "boot": boot if boot_changes else None}
        locked.accept(REBUILD, new_id(), options)
        return msgspec.structs.replace(server, image=image, boot=boot, key_name=body.get("key_name", server.key_name))

    rebuilt = with_locked_server(call, work)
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


ROUTES = [server_action("rebuild", rebuild, "os_compute_api:servers:rebuild", BODY)]
