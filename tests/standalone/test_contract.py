"""What a cloud in one process offers once it is ready."""

import re
import stat

import psutil
import pytest

from harness import until
from tests.support.watching import listening, secrets_of

TINY = {"VCPU": 1, "MEMORY_MB": 512, "DISK_GB": 1}


@pytest.fixture(scope="module")
def cloud(start_module_cloud):
    return start_module_cloud(
        "--cells", 2, "--hosts", 3, config="[DEFAULT]\ndebug = true\n[conductor]\nrelease_timeout = 1\n"
    )


def inventories(cloud, host):
    return cloud.admin.placement.read(f"/resource_providers/{cloud.providers()[host]}/inventories")["inventories"]


def test_every_host_takes_a_server_as_soon_as_it_says_ready(start_cloud):
    cloud = start_cloud("--cells", 2, "--hosts", 4)
    assert cloud.host_states() == dict.fromkeys(("host1", "host2", "host3", "host4"), "up")
    assert all((host.folder / name).is_dir() for host in cloud.hosts.values() for name in ("guests", "fail", "hold"))
    asked = {host: cloud.admin.create(host=host) for host in cloud.hosts}
    for host, server_id in asked.items():
        assert cloud.admin.wait_for(server_id, "ACTIVE")["OS-EXT-SRV-ATTR:host"] == host


def test_it_is_one_process_on_sqlite_files(cloud):
    assert cloud.children() == []
    assert {path.stem for path in (cloud.dir / "data").glob("*.sqlite")} == {"api", "cell1", "cell2"}


def test_it_binds_only_loopback_and_lists_each_port(cloud):
    assert listening([psutil.Process(cloud.process.pid)]) == {("127.0.0.1", port) for port in cloud.ports.values()}
    assert all(0 <= port - cloud.port < 20 for name, port in cloud.ports.items() if "-" not in name)


def test_clouds_yaml_has_an_admin_and_a_member_of_another_project(cloud):
    assert stat.S_IMODE((cloud.dir / "clouds.yaml").stat().st_mode) == 0o600
    assert set(cloud.clouds) == {"wharfinger", "wharfinger-demo"}
    admin, demo = ({role["name"] for role in user.token_body["roles"]} for user in (cloud.admin, cloud.demo))
    assert "admin" in admin
    assert "member" in demo
    assert "admin" not in demo
    assert cloud.admin.project_id != cloud.demo.project_id


def test_no_other_user_can_read_a_password(cloud):
    def is_open(path):
        return all(part.stat().st_mode & 0o044 for part in (path, *path.parents) if cloud.dir in part.parents)

    files = [path for path in cloud.dir.rglob("*") if is_open(path) and path.is_file()]
    assert cloud.dir / "ports.json" in files
    assert not [path for path in files for secret in secrets_of(cloud) if secret.encode() in path.read_bytes()]


def test_a_member_is_offered_two_flavors_a_network_and_an_image(cloud):
    demo = cloud.demo
    assert [flavor["name"] for flavor in demo.compute.read("/flavors")["flavors"]] == ["m1.tiny", "m1.small"]
    (network,) = demo.network.read("/v2.0/networks")["networks"]
    assert (network["name"], network["shared"]) == ("private", True)
    (image,) = demo.image.read("/v2/images")["images"]
    wanted = {"name": "demo", "visibility": "public", "status": "active", "min_ram": 0, "min_disk": 0}
    assert wanted.items() <= image.items()


def test_hosts_nodes_and_providers_share_names_and_are_dealt_to_cells_in_turn(cloud):
    names = {"host1", "host2", "host3"}
    nodes = cloud.admin.compute.read("/os-hypervisors")["hypervisors"]
    assert {node["hypervisor_hostname"] for node in nodes} == set(cloud.providers()) == set(cloud.hosts) == names
    assert cloud.cell_of_host() == {"host1": "cell1", "host2": "cell2", "host3": "cell1"}


def test_a_guest_is_a_file_for_as_long_as_it_exists(cloud):
    server = cloud.demo.boot(flavorRef="2")
    ((name, _),) = cloud.allocations(server["id"]).items()
    host = cloud.hosts[name]
    assert {"vcpus": 1, "memory_mb": 2048, "running": True}.items() <= host.guests()[server["id"]].items()
    cloud.demo.act(server["id"], "os-stop")
    cloud.demo.wait_for(server["id"], "SHUTOFF")
    assert host.guests()[server["id"]]["running"] is False
    cloud.demo.delete(server["id"])
    cloud.assert_consistent()
    assert server["id"] not in host.guests()


def test_a_host_fits_a_thousand_tiny_servers_until_inventory_json_says_otherwise(cloud):
    def room():
        rows = inventories(cloud, "host3")
        assert {(row["allocation_ratio"], row["reserved"]) for row in rows.values()} == {(1.0, 0)}
        return min(rows[name]["total"] // amount for name, amount in TINY.items())

    assert room() == 1000
    cloud.hosts["host3"].set_inventory(VCPU=8, MEMORY_MB=2048, DISK_GB=100)
    until(lambda: room() == 4)
    cloud.hosts["host3"].clear("inventory.json")
    until(lambda: room() == 1000)


def test_a_held_step_waits_and_a_failed_one_has_done_part_of_its_work(cloud):
    host = cloud.hosts["host1"]
    with host.switched("hold/destroy"), host.switched("fail/spawn"):
        with host.switched("hold/spawn"):
            server_id = cloud.admin.create(host="host1")
            until(lambda: server_id in host.guests())
            assert cloud.admin.server(server_id)["status"] == "BUILD"
        cloud.admin.wait_for(server_id, "ERROR")
        assert host.guests()[server_id]["running"] is False
        assert cloud.allocations(server_id) == {"host1": TINY}
    cloud.assert_consistent()
    assert server_id not in host.guests()
    cloud.admin.delete(server_id)


def test_a_host_that_is_off_is_down_and_boots_again(cloud):
    host, server_id = cloud.hosts["host2"], cloud.admin.boot(host="host2")["id"]
    with host.switched("off"):
        until(lambda: cloud.host_states() == {"host1": "up", "host2": "down", "host3": "up"})
        assert host.guests()[server_id]["running"] is False
    until(lambda: cloud.host_states()["host2"] == "up" and host.guests()[server_id]["running"])
    cloud.admin.delete(server_id)
    cloud.assert_consistent()


def test_the_debug_log_has_no_secret_and_no_traceback(cloud):
    reply = cloud.admin.compute.post("/servers", cloud.admin.server_body(adminPass="open-sesame"), expect=202)
    cloud.admin.delete(cloud.admin.wait_for(reply.json()["server"]["id"], "ACTIVE")["id"])
    text = cloud.logs() + cloud.output()
    assert "has joined the cell" in text
    assert not [secret for secret in {*secrets_of(cloud), "open-sesame"} if secret in text]
    assert not re.search("Traceback| ERROR ", text)


def test_shared_storage_gives_all_hosts_one_folder_for_disks(cloud, start_cloud):
    shared = start_cloud("--shared-storage")
    assert {shared.config(host)["DEFAULT"]["instances_path"] for host in shared.hosts} == {str(shared.dir / "shared")}
    assert "instances_path" not in cloud.config("host1")["DEFAULT"]
    assert shared.admin.boot()["status"] == "ACTIVE"
