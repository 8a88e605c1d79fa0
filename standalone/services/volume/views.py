"""Volumes, snapshots and attachments as the API shows them."""

from typing import Any

from wharfinger.common.guest.built_in_volumes import PROTOCOL
from wharfinger.common.http.auth import Caller
from wharfinger.standalone.services.records import Attachment, Snapshot, Volume
from wharfinger.standalone.services.volume.volumes import DEFAULT_TYPE, MULTIATTACH_TYPE, is_privileged

Document = dict[str, Any]

HOST = "built-in"


def volume(item: Volume, caller: Caller, root_url: str) -> Document:
    privileged = is_privileged(caller)
    attached = [each for each in item.attachments if each.status == "attached"]
    kind = MULTIATTACH_TYPE if item.multiattach else DEFAULT_TYPE
    view = _common(item) | {
        "links": [{"rel": "self", "href": f"{root_url}/v3/volumes/{item.id}"}],
        "metadata": item.metadata | ({"readonly": "True"} if item.read_only else {}),
        "availability_zone": item.availability_zone,
        "snapshot_id": item.snapshot_id,
        "source_volid": item.source_volid,
        "bootable": str(item.bootable and item.status not in ("creating", "downloading", "error")).lower(),
        "volume_type": kind.name,
        "volume_type_id": kind.id,
        "multiattach": item.multiattach,
        "attachments": [_use(each, privileged) for each in attached],
        **dict.fromkeys(("encrypted", "shared_targets"), False),
        **dict.fromkeys(("replication_status", "consistencygroup_id", "group_id")),
        "os-vol-tenant-attr:tenant_id": item.project_id,
    }
    if item.image_metadata:
        view["volume_image_metadata"] = item.image_metadata
    if privileged:
        view |= {"os-vol-host-attr:host": HOST, "migration_status": None}
    return view


def snapshot(item: Snapshot) -> Document:
    return _common(item) | {
        "metadata": item.metadata,
        "volume_id": item.volume_id,
        "group_snapshot_id": None,
        "os-extended-snapshot-attributes:project_id": item.project_id,
        "os-extended-snapshot-attributes:progress": "0%" if item.status == "creating" else "100%",
    }


def attachment(item: Attachment, *, detail: bool = True) -> Document:
    view = {"id": item.id, "status": item.status, "instance": item.instance, "volume_id": item.volume_id}
    if not detail:
        return view
    # It names no file. A host finds the volume by its ID, in the folder that the host's own configuration names.
    connection = {
        "driver_volume_type": PROTOCOL,
        "attachment_id": item.id,
        "access_mode": item.attach_mode,
        "discard": True,
    }
    return view | {
        "attach_mode": item.attach_mode,
        "attached_at": item.attached_at or "",
        "detached_at": "",
        "connection_info": {} if item.host is None else connection,
    }


def _common(item: Volume | Snapshot) -> Document:
    names = ("id", "name", "description", "status", "size", "user_id", "created_at", "updated_at")
    return {name: getattr(item, name) for name in names}


def _use(item: Attachment, privileged: bool) -> Document:
    return {
        "id": item.volume_id,
        "attachment_id": item.id,
        "volume_id": item.volume_id,
        "server_id": item.instance,
        "host_name": item.host if privileged else None,
        "device": item.mountpoint,
        "attached_at": item.attached_at,
    }
