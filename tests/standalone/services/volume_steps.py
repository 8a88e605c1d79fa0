"""What tests do with volumes, as a user."""

from harness import until


def show(user, item_id, kind="volume"):
    return user.volume.read(f"/{kind}s/{item_id}")[kind]


def wait_for(user, item_id, status, kind="volume"):
    until(lambda: show(user, item_id, kind)["status"] == status)
    return item_id


def wait_until_gone(user, item_id, kind="volume"):
    until(lambda: user.volume.get(f"/{kind}s/{item_id}").status_code == 404)


def request(user, expect=202, **fields):
    return user.volume.post("/volumes", {"volume": {"size": 1, **fields}}, expect=expect).json()


def create(user, **fields):
    """The ID of a new volume, once it is available."""
    return wait_for(user, request(user, **fields)["volume"]["id"], "available")


def snapshot(user, volume_id):
    body = {"snapshot": {"volume_id": volume_id, "force": True}}
    made = user.volume.post("/snapshots", body, expect=202).json()["snapshot"]
    return wait_for(user, made["id"], "available", "snapshot")


def act(user, volume_id, action, expect=202, **arguments):
    return user.volume.post(f"/volumes/{volume_id}/action", {action: arguments}, expect=expect)


def attachments(user):
    return user.volume.read("/attachments")["attachments"]


def root(source_type, source_id, **fields):
    """The fields of a server that boots from a volume."""
    device = {"source_type": source_type, "uuid": source_id, "destination_type": "volume", "boot_index": 0}
    return {"imageRef": None, "block_device_mapping_v2": [device | fields]}


def attach(user, server_id, volume_id):
    body = {"volumeAttachment": {"volumeId": volume_id}}
    user.compute.post(f"/servers/{server_id}/os-volume_attachments", body, expect=200)
    wait_for(user, volume_id, "in-use")


def detach(user, server_id, volume_id):
    user.compute.delete(f"/servers/{server_id}/os-volume_attachments/{volume_id}", expect=202)
    wait_for(user, volume_id, "available")
