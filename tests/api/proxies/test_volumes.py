from tests.api.helpers import NO_SUCH_ID, refusal
from tests.standalone.services import volume_steps as volumes


def test_a_volume_shows_its_server_and_is_deleted_only_when_it_is_free(user, old):
    asked = {"size": "2", "display_name": "data", "display_description": "About", "metadata": {"a": "b"}}
    reply = old("POST", "/os-volumes", {"volume": asked}, expect=200)
    url, volume_id = reply.headers["Location"], volumes.wait_for(user, reply.json()["volume"]["id"], "available")
    in_cinder = volumes.show(user, volume_id)
    assert [in_cinder[name] for name in ("size", "name", "description", "metadata")] == [2, "data", "About", {"a": "b"}]
    shown = old("GET", url).json()["volume"]
    assert (shown["displayName"], shown["attachments"], shown["createdAt"]) == ("data", [{}], in_cinder["created_at"])

    server_id = user.boot()["id"]
    volumes.attach(user, server_id, volume_id)
    (listed,) = old("GET", "/os-volumes/detail").json()["volumes"]
    assert listed["attachments"] == [
        {"id": volume_id, "volumeId": volume_id, "serverId": server_id, "device": "/dev/vdb"}
    ]
    refusal(old("DELETE", url), 400)
    refusal(old("POST", "/os-snapshots", {"snapshot": {"volume_id": volume_id}}), 400)
    volumes.detach(user, server_id, volume_id)
    old("DELETE", url, expect=202)
    volumes.wait_until_gone(user, volume_id)
    for path in (url, "/os-volumes/summary"):
        refusal(old("GET", path), 404)


def test_a_volume_is_made_from_a_snapshot(user, old):
    volume_id = volumes.create(user)
    asked = {"snapshot": {"volume_id": volume_id, "display_name": "before", "force": "True"}}
    snapshot_id = old("POST", "/os-snapshots", asked, expect=200).json()["snapshot"]["id"]
    volumes.wait_for(user, snapshot_id, "available", "snapshot")
    (snapshot,) = old("GET", "/os-snapshots").json()["snapshots"]
    assert (snapshot["volumeId"], snapshot["displayName"], snapshot["size"]) == (volume_id, "before", 1)
    copy = old("POST", "/os-volumes", {"volume": {"size": 1, "snapshot_id": snapshot_id}}).json()["volume"]
    assert copy["snapshotId"] == snapshot_id

    def listed(query):
        return [volume["id"] for volume in old("GET", f"/os-volumes?{query}").json()["volumes"]]

    assert listed("limit=1") + listed("offset=1") == listed("limit=0") == [copy["id"], volume_id]
    volumes.wait_for(user, copy["id"], "available")
    old("DELETE", f"/os-snapshots/{snapshot_id}", expect=202)
    volumes.wait_until_gone(user, snapshot_id, "snapshot")
    for missing in (snapshot_id, "a b"):
        refusal(old("POST", "/os-volumes", {"volume": {"size": 1, "snapshot_id": missing}}), 404)
    refusal(old("POST", "/os-snapshots", {"snapshot": {"volume_id": NO_SUCH_ID}}), 404)
