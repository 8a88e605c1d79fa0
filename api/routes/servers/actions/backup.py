"""Backups: snapshots of which only the newest of each type are kept. A conductor deletes the older ones."""

from wharfinger.api.call import Call
from wharfinger.api.field_types import NAME, TEXT
from wharfinger.api.routes.servers.actions.snapshot import (
    PROPERTIES,
    begin_with_image,
    image_reply,
    requested_properties,
)
from wharfinger.api.routing import Document, server_action
from wharfinger.api.validation import Field, Integer, Object
from wharfinger.api.views import to_microsecond
from wharfinger.apidb.servers import kinds
from wharfinger.clients.image import BACKUP_TIME
from wharfinger.common.http.errors import HttpError

BODY = Object(
    Field("name", NAME, required=True),
    Field("backup_type", TEXT, required=True),
    Field("rotation", Integer(), required=True),
    Field("metadata", PROPERTIES),
)


def create(call: Call) -> Document | None:
    body = call.body
    if call.server.image.on_volume:
        raise HttpError(400, "A server that boots from a volume has no backups here: back up its volumes.")
    backup_properties = {
        "image_type": "backup",
        "backup_type": body["backup_type"],
        BACKUP_TIME: str(to_microsecond(call.now)),
    }
    properties = {**requested_properties(call), **backup_properties}
    image_id = begin_with_image(call, kinds.BACKUP, body["name"], properties, rotation=body["rotation"])
    return image_reply(call, image_id, kept=body["rotation"] > 0)


ROUTES = [server_action("createBackup", create, "os_compute_api:os-create-backup", BODY, lockable=False)]
