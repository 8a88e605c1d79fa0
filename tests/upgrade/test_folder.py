"""A `wharfinger up` folder that the release made and left in mid-work, run by today's code."""

import base64
import contextlib

import pytest

from harness import until
from harness.drivers.disk_notes import KEEPER, read_note, write_note
from harness.drivers.guest_http import loopback_address
from harness.drivers.libvirt_sandbox import require_demo_image, require_libvirt
from tests.guests.helpers import headers_for, metadata_service
from tests.scenarios import steps
from tests.standalone.services import volume_steps
from tests.upgrade import release
from wharfinger.apidb.schema.tables import undescribed_guests
from wharfinger.common.protocol import versioning

CONFIG = """
[DEFAULT]
reclaim_instance_interval = 3600
shelved_offload_time = -1
allow_resize_to_same_host = false
"""
REAL = [pytest.mark.real, pytest.mark.slow]
# What leads to each status.
AT_REST = {
    "ACTIVE": [],
    "SHUTOFF": [("os-stop", None)],
    "PAUSED": [("pause", None)],
    "SUSPENDED": [("suspend", None)],
    "RESCUE": [("rescue", {})],
    "VERIFY_RESIZE": [("resize", {"flavorRef": "2"})],
    "SHELVED": [("shelve", None)],
    "SHELVED_OFFLOADED": [("shelve", None), ("shelveOffload", None)],
}
LISTS = ("/flavors/detail?is_public=none", "/os-keypairs", "/os-server-groups", "/os-aggregates")


def upgrade(cloud):
    assert release.of_hosts(cloud) == {release.VERSION}
    assert cloud.stop() == 0
    cloud.start()
    assert release.of_hosts(cloud) == {versioning.release()}


@pytest.fixture
def released_cloud(request, tmp_path, starts_real_services):
    if "libvirt" in request.param:
        require_libvirt()
        require_demo_image()
    with release.cloud(tmp_path / "cloud", *request.param, config=CONFIG) as cloud:
        yield cloud


def bring_to(user, server_id, actions):
    for action, body in actions:
        assert user.act(server_id, action, body, expect=None).ok
        until(lambda: user.server(server_id)["OS-EXT-STS:task_state"] is None)


def fill_catalog(admin):
    """Returns what a server needs to refer to it."""
    compute = admin.compute
    flavor = {"id": "odd", "name": "ödd", "vcpus": 1, "ram": 512, "disk": 1, "os-flavor-access:is_public": False}
    compute.post("/flavors", {"flavor": flavor}, expect=200)
    compute.post("/flavors/odd/os-extra_specs", {"extra_specs": {"note": "a'b"}}, expect=200)
    compute.post("/os-keypairs", {"keypair": {"name": "key"}}, version="2.10", expect=201)
    group = compute.post("/os-server-groups", {"server_group": {"name": "g", "policy": "soft-affinity"}}, expect=200)
    zone = compute.post("/os-aggregates", {"aggregate": {"name": "rack"}}, expect=200).json()["aggregate"]
    compute.post(f"/os-aggregates/{zone['id']}/action", {"add_host": {"host": "host1"}}, expect=200)
    return group.json()["server_group"]["id"]


def shown(cloud, server_ids):
    admin = cloud.admin
    servers = {key: admin.server(key) | {"held": cloud.allocations(key)} for key in server_ids}
    actions = {key: admin.compute.read(f"/servers/{key}/os-instance-actions") for key in server_ids}
    return {"servers": servers, "actions": actions}


def told_to_guest(cloud, server_id):
    """What cloud-init names the guest after, and a field that Nova has only in later versions."""
    service, headers = metadata_service(cloud), headers_for(cloud, cloud.admin.server(server_id))
    names = "hostname", "local-hostname", "public-hostname", "instance-id", "instance-type"
    told = {name: service.get(f"/1.0/meta-data/{name}", headers=headers, expect=200).text for name in names}
    for version in ("2012-08-10", "latest"):
        found = service.get(f"/openstack/{version}/meta_data.json", headers=headers, expect=200).json()
        told[version] = found["uuid"], found["hostname"], found["project_id"]
        service.get(f"/openstack/{version}/password", headers=headers, expect=200)
    return told


def assert_kept(before, after, path=""):
    """A later release may show more."""
    if isinstance(before, dict):
        for key, value in before.items():
            assert_kept(value, after[key], f"{path}/{key}")
    elif isinstance(before, list):
        for old, new in zip(before, after, strict=True):
            assert_kept(old, new, path)
    else:
        assert before == after, path


def begin_held_work(cloud):
    """Operations that wait on host3 or host4. Returns the status and host in which each server must end."""
    admin, expected = cloud.admin, {}
    sending, receiving, moving, doomed = (steps.boot_on(cloud, host) for host in ("host3", "host1", "host3", "host3"))
    for switch in ("send", "live", "destroy", "spawn"):
        cloud.hosts["host3"].set(f"hold/{switch}")
    cloud.hosts["host4"].set("hold/receive")
    for server_id, action, body, task, end in (
        (sending, "migrate", {"host": "host1"}, "resize_migrating", ("VERIFY_RESIZE", "host1")),
        (receiving, "migrate", {"host": "host4"}, "resize_migrated", ("VERIFY_RESIZE", "host4")),
        (moving, "os-migrateLive", {"host": "host2", "block_migration": "auto"}, "migrating", None),
        (doomed, "forceDelete", None, "deleting", None),
    ):
        admin.act(server_id, action, body)
        until(lambda key=server_id, task=task: admin.server(key)["OS-EXT-STS:task_state"] == task)
        expected |= {server_id: end} if end else {}
    building = admin.create(host="host3", adminPass="told-to-the-release")
    until(lambda: building in cloud.hosts["host3"].guests())
    return expected | {building: ("ACTIVE", "host3")}, moving, doomed


def finish_held_work(cloud, expected, moving, doomed):
    admin = cloud.admin
    for host in cloud.hosts.values():
        for switch in host.folder.glob("hold/*"):
            switch.unlink()
    for server_id, (status, host) in expected.items():
        assert admin.wait_for(server_id, status)["OS-EXT-SRV-ATTR:host"] == host
    # It may go on or turn back, but it runs in one place.
    steps.wait_until_on(cloud, moving, admin.wait_for(moving, "ACTIVE")["OS-EXT-SRV-ATTR:host"])
    steps.wait_until_nowhere(cloud, doomed)
    cloud.assert_consistent()


@pytest.mark.parametrize(
    "released_cloud",
    [
        pytest.param(("--hosts", 4), id="sqlite"),
        pytest.param(("--hosts", 4, "--distributed"), id="mariadb", marks=REAL),
    ],
    indirect=True,
)
def test_servers_in_every_state_are_kept_and_work_under_way_is_finished(released_cloud):
    cloud, admin = released_cloud, released_cloud.admin
    group_id = fill_catalog(admin)
    details = {"key_name": "key", "metadata": {"k": "välue"}, "tags": ["t"], "user_data": "aGk="}
    with steps.only_enabled(cloud, "host1", "host2"):
        resting = {status: admin.boot(name=status, **details)["id"] for status in [*AT_REST, "SOFT_DELETED"]}
        data = {key: steps.write_data(cloud, key) for key in resting.values()}
        for status, actions in AT_REST.items():
            bring_to(admin, resting[status], actions)
        admin.compute.delete(f"/servers/{resting['SOFT_DELETED']}", expect=204)
        body = admin.server_body() | {"os:scheduler_hints": {"group": group_id}}
        member = admin.compute.post("/servers", body, expect=202).json()["server"]["id"]
        resting["ERROR"] = admin.wait_for(member, "ACTIVE")["id"]
        admin.act(member, "os-resetState", {"state": "error"})
    until(lambda: {status: admin.server(key)["status"] for status, key in resting.items()} == {s: s for s in resting})
    catalog = {path: admin.compute.read(path) for path in LISTS}
    before = shown(cloud, resting.values())
    told = told_to_guest(cloud, resting["SHELVED_OFFLOADED"])
    expected, moving, doomed = begin_held_work(cloud)

    upgrade(cloud)

    assert told_to_guest(cloud, resting["SHELVED_OFFLOADED"]) == told
    # The release showed no power state here. Nova shows the server as shut down.
    before["servers"][resting["SHELVED_OFFLOADED"]]["OS-EXT-STS:power_state"] = 4
    assert_kept(before, shown(cloud, resting.values()))
    assert_kept(catalog, {path: admin.compute.read(path) for path in catalog})
    finish_held_work(cloud, expected, moving, doomed)

    ways_back = {"SHUTOFF": "os-start", "PAUSED": "unpause", "SUSPENDED": "resume", "RESCUE": "unrescue"}
    ways_back |= {"VERIFY_RESIZE": "revertResize", "SOFT_DELETED": "restore"}
    ways_back |= dict.fromkeys(["SHELVED", "SHELVED_OFFLOADED"], "unshelve")
    for status, action in ways_back.items():
        admin.act(resting[status], action)
    for server_id, written in data.items():
        admin.wait_for(server_id, "ACTIVE")
        assert written in steps.disk(cloud, server_id).read_text()
    cloud.assert_consistent()
    # The release had no volume service.
    user = cloud.login("wharfinger")
    volume_steps.attach(user, resting["ACTIVE"], volume_steps.create(user))
    assert "The books balance" in cloud.openstack("wharfinger", "audit")


@pytest.mark.parametrize("released_cloud", [pytest.param(("--driver", "libvirt"), marks=REAL)], indirect=True)
def test_real_guests_keep_their_disks(released_cloud):
    cloud, admin = released_cloud, released_cloud.admin
    server_id = steps.boot_on(cloud, "host1", user_data=base64.b64encode(KEEPER).decode())
    note = write_note(loopback_address(admin.server(server_id)))
    bring_to(admin, server_id, [("migrate", None)])

    upgrade(cloud)

    admin.act(server_id, "revertResize")
    assert read_note(loopback_address(admin.wait_for(server_id, "ACTIVE"))) == note
    cloud.assert_consistent()


@pytest.mark.parametrize(
    "released_cloud", [pytest.param(("--driver", "libvirt", "--hosts", 1), marks=REAL)], indirect=True
)
def test_the_api_names_the_domains_of_old_and_new_guests_and_both_get_novas_metadata(released_cloud):
    import libvirt

    cloud = released_cloud
    old = cloud.admin.boot()
    upgrade(cloud)
    new, hypervisor = cloud.admin.boot(), libvirt.open(cloud.config("host1")["libvirt"]["connection_uri"])
    names = [cloud.admin.server(server["id"])["OS-EXT-SRV-ATTR:instance_name"] for server in (old, new)]
    assert names == [f"wharfinger-{old['id']}", "instance-00000002"]
    # The guest ended with the release's `up`, and is being started again.
    until(lambda: {domain.name() for domain in hypervisor.listAllDomains()} == set(names))
    domains = [hypervisor.lookupByName(name) for name in names]
    assert [domain.UUIDString() for domain in domains] == [old["id"], new["id"]]
    until(lambda: all(f'<nova:user uuid="{old["user_id"]}"' in domain.XMLDesc() for domain in domains))
    with contextlib.closing(cloud.api_database()) as database:
        until(lambda: not database.read(lambda db: db.execute(undescribed_guests.select()).all()))
    hypervisor.close()
    cloud.assert_consistent()
