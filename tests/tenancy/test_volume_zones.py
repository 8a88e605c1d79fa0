"""With `cross_az_attach = false`, a server stays in the availability zone of its volumes."""

import pytest

from tests.standalone.services import volume_steps as volumes

CONFIG = "[cinder]\ncross_az_attach = false\n[services]\nvolume_zones = nova, east, far\n"


@pytest.fixture
def cloud(share_cloud):
    """host1 is in the zone `nova` and host2 in `east`. The zone `far` has only volumes."""
    cloud = share_cloud(config=CONFIG)
    compute = cloud.admin.compute
    if not compute.read("/os-aggregates")["aggregates"]:
        made = compute.post("/os-aggregates", {"aggregate": {"name": "east", "availability_zone": "east"}}, expect=200)
        path = f"/os-aggregates/{made.json()['aggregate']['id']}/action"
        compute.post(path, {"add_host": {"host": "host2"}}, expect=200)
    return cloud


def having(*sources):
    blank = {"source_type": "blank", "destination_type": "volume", "volume_size": 1}
    return {"block_device_mapping_v2": [blank, *({"source_type": kind, "uuid": key} for kind, key in sources)]}


def zones(user, server):
    """Those of the server and of all its volumes."""
    attached = server["os-extended-volumes:volumes_attached"]
    assert attached
    own = {server["OS-EXT-AZ:availability_zone"], server["pinned_availability_zone"]}
    return own | {volumes.show(user, each["id"])["availability_zone"] for each in attached}


def refusal(user, **fields):
    return user.compute.post("/servers", user.server_body(**fields), expect=400).text


@pytest.mark.parametrize("zone", ["nova", "east"])
def test_a_server_without_a_zone_goes_to_that_of_its_volume_or_snapshot(cloud, zone):
    user = cloud.demo
    volume_id = volumes.create(user, availability_zone=zone)
    for source in (("snapshot", volumes.snapshot(user, volume_id)), ("volume", volume_id)):
        assert zones(user, user.boot(**having(source))) == {zone}


def test_new_volumes_are_created_in_the_named_zone_or_else_where_a_host_has_room(cloud):
    user = cloud.admin
    assert zones(user, user.boot(availability_zone="east", **having())) == {"east"}
    assert zones(user, user.boot(host="host1", **having())) == {"nova"}
    for name, ram in (("fits-host2", 10**8), ("fits-none", 10**9)):
        user.compute.post("/flavors", {"flavor": {"id": name, "name": name, "vcpus": 1, "ram": ram, "disk": 1}})
    cloud.resize_host("host2", VCPU=100, MEMORY_MB=2 * 10**8, DISK_GB=100)
    assert zones(user, user.boot(flavorRef="fits-host2", **having())) == {"east"}
    assert "No valid host" in refusal(user, flavorRef="fits-none", **having())


def test_a_volume_of_another_zone_is_refused(cloud):
    user = cloud.new_user()
    east, far = (("volume", volumes.create(user, availability_zone=zone)) for zone in ("east", "far"))
    assert "in zone east, and the server in nova" in refusal(user, availability_zone="nova", **having(east))
    assert "different availability zones" in refusal(user, **having(east, far))
    assert "far, which has no available host" in refusal(user, **having(far))

    server_id = user.boot(**having(east))["id"]
    path, body = f"/servers/{server_id}/os-volume_attachments", {"volumeAttachment": {"volumeId": far[1]}}
    assert "in zone far" in user.compute.post(path, body, expect=400).text
    user.act(server_id, "shelve")
    user.wait_for(server_id, "SHELVED_OFFLOADED")
    assert "in zone east" in user.act(server_id, "unshelve", {"availability_zone": "nova"}, expect=400).text
    user.act(server_id, "unshelve", {"availability_zone": "east"})
    assert zones(user, user.wait_for(server_id, "ACTIVE")) == {"east"}
