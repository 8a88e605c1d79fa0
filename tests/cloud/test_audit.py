from harness import until
from tests.cloud import consistency
from tests.cloud.steps import device, other_hosts


def audit(cloud):
    done = cloud.openstack("wharfinger", "audit", "-f", "value", "-c", "Finding", "-c", "Detail", check=False)
    assert bool(done.returncode) == bool(done.stdout), done.stderr
    return done.stdout.splitlines()


def test_the_audit_finds_what_the_services_hold_against_the_records(cloud, user):
    server_id, stray = user.boot(block_device_mapping_v2=[device("blank", volume_size=1)])["id"], user.add_volume()
    consistency.assert_agree(cloud, user)
    assert audit(cloud) == []

    asked = {"attachment": {"volume_uuid": stray, "instance_uuid": server_id}}
    link_id = user.volume.post("/attachments", asked, expect=200).json()["attachment"]["id"]
    elsewhere = {"project_id": user.project_id, "binding:host_id": other_hosts(cloud, server_id)[0].name}
    port_id = cloud.admin.add("port", network_id=user.network_id, device_id=server_id, **elsewhere)["id"]
    found = until(lambda: audit(cloud))
    assert sorted((link_id in line, port_id in line) for line in found) == [(False, True), (True, False)]
    user.volume.delete(f"/attachments/{link_id}", expect=200)
    cloud.admin.network.delete(f"/v2.0/ports/{port_id}", expect=204)
