"""Real guests that move between the hosts of `wharfinger up`, and are asked over the network how they are."""

import base64
import shlex
import subprocess
from pathlib import Path

import pytest

from harness import until
from harness.drivers.disk_notes import KEEPER, read_note, write_note
from harness.drivers.guest_http import ask_guest, loopback_address
from harness.drivers.libvirt_sandbox import emulators, files_of, require_demo_image, require_libvirt
from tests.operator.client import Operator
from tests.scenarios import moves, steps
from tests.scenarios.migration.test_between_cells import allowing_cold_moves, images, separate
from tests.scenarios.migration.test_groups import running_openstack
from tests.scenarios.steps import SMALL, TINY

pytestmark = pytest.mark.real

LAYOUTS = {
    "shared": ("--shared-storage",),
    "distributed, copied": ("--distributed",),
    "distributed, shared": ("--distributed", "--shared-storage"),
}


@pytest.fixture(autouse=True)
def _libvirt():
    require_libvirt()
    require_demo_image()


class Keeper:
    """A server on host1 whose guest has written a note to its disk."""

    def __init__(self, cloud):
        self.cloud = cloud
        self.id = steps.boot_on(cloud, "host1", user_data=base64.b64encode(KEEPER).decode())
        self.write()

    def write(self):
        self.note = write_note(loopback_address(self.cloud.admin.server(self.id)))

    def assert_on(self, host, status="ACTIVE"):
        """Returns the guest's boot ID."""
        server = self.cloud.admin.wait_for(self.id, status)
        assert server["OS-EXT-SRV-ATTR:host"] == host
        assert read_note(loopback_address(server)) == self.note
        assert_runs_only_on(self.cloud, self.id, host)
        return ask_guest(server)["boot_id"]

    def delete(self):
        self.cloud.admin.delete(self.id)
        self.cloud.assert_consistent()
        moves.wait_until_only(self.cloud)
        assert (emulators(self.id), files_of(self.cloud, self.id)) == ([], [])
        assert "Traceback" not in self.cloud.logs()


def assert_runs_only_on(cloud, server_id, host):
    (emulator,) = emulators(server_id)
    assert str((cloud.dir / "hosts" / host / "libvirt" / "runtime").resolve()) in " ".join(emulator.cmdline())


def root_disk(cloud, server_id):
    (path,) = Path(cloud.config("host1")["DEFAULT"]["instances_path"]).glob(f"{server_id}*/*.root.qcow2")
    return path


def qemu_io(disk, command, *flags):
    return subprocess.run(["qemu-io", "-f", "qcow2", *flags, "-c", command, disk], capture_output=True).returncode


@pytest.mark.slow
def test_a_server_whose_group_was_deleted_is_evacuated_and_answers_on_its_new_host(start_cloud, tmp_path):
    cloud = start_cloud("--driver", "libvirt", "--shared-storage", "--hosts", 2)

    def openstack(command):
        return cloud.openstack(*shlex.split(command))

    openstack("keypair create k")
    group_id = openstack("server group create --policy affinity sg1 -f value -c id").strip()
    with steps.only_enabled(cloud, "host1"):
        openstack(
            f"server create --image demo --flavor m1.small --key-name k --nic net-id={cloud.admin.network_id} "
            f"--hint group={group_id} --wait vm1"
        )
    (server,) = cloud.admin.servers()
    before = ask_guest(server)
    openstack("server group delete sg1")
    steps.power_off(cloud, "host1")
    assert not emulators(server["id"])
    # This guest has no user data, so it cannot be asked to write.
    assert qemu_io(root_disk(cloud, server["id"]), "write -P 42 10G 4k") == 0

    with running_openstack(cloud, "--os-compute-api-version 2.94 server evacuate --host host2 --wait vm1", tmp_path):
        until(lambda: steps.host_of(cloud, server["id"]) == "host2")
    after = ask_guest(cloud.admin.wait_for(server["id"], "ACTIVE"))
    assert (after["uuid"], after["address"]) == (server["id"], before["address"])
    assert after["boot_id"] != before["boot_id"]

    steps.power_on(cloud, "host1")
    moves.wait_until_only(cloud, host2=SMALL)
    assert_runs_only_on(cloud, server["id"], "host2")
    assert str(root_disk(cloud, server["id"])) in " ".join(emulators(server["id"])[0].cmdline())
    assert qemu_io(root_disk(cloud, server["id"]), "read -P 42 10G 4k", "-r", "-U") == 0
    cloud.assert_consistent()


@pytest.mark.slow
@pytest.mark.parametrize("layout", ["shared", "distributed, copied"])
def test_what_a_guest_wrote_survives_every_move(start_cloud, layout):
    cloud = start_cloud("--driver", "libvirt", "--hosts", 2, *LAYOUTS[layout])
    keeper = Keeper(cloud)
    boot_id = keeper.assert_on("host1")
    moves.live_migrate(cloud, keeper.id, "host2")
    moves.wait_for_arrival(cloud, keeper.id)
    assert keeper.assert_on("host2") == boot_id

    with steps.only_enabled(cloud, "host1"):
        moves.resize(cloud, keeper.id)
        moves.wait_for_verdict(cloud, keeper.id, source="host2", resources=SMALL)
    keeper.assert_on("host1", "VERIFY_RESIZE")
    cloud.admin.act(keeper.id, "revertResize")
    until(lambda: moves.latest(cloud, keeper.id)["status"] == "reverted")
    keeper.assert_on("host2")
    moves.wait_until_only(cloud, host2=TINY)

    keeper.write()
    moves.shelve(cloud, keeper.id)
    assert (emulators(keeper.id), files_of(cloud, keeper.id)) == ([], [])
    moves.unshelve(cloud, keeper.id, "host1")
    keeper.assert_on("host1")

    keeper.write()
    if "shared" in layout:
        steps.power_off(cloud, "host1")
        moves.evacuate(cloud, keeper.id)
    else:
        moves.migrate(cloud, keeper.id)
    moves.wait_for_arrival(cloud, keeper.id)
    steps.power_on(cloud, "host1")
    moves.wait_until_only(cloud, host2=TINY)
    keeper.assert_on("host2")
    keeper.delete()


@pytest.mark.slow
def test_what_a_guest_wrote_survives_all_that_one_host_can_do_and_comes_back_from_a_snapshot(start_cloud):
    cloud = start_cloud("--driver", "libvirt", "--hosts", 1, config="[DEFAULT]\nallow_resize_to_same_host = true\n")
    keeper = Keeper(cloud)
    boot_id = keeper.assert_on("host1")
    for halt, status, go_on in (("pause", "PAUSED", "unpause"), ("suspend", "SUSPENDED", "resume")):
        cloud.admin.act(keeper.id, halt)
        cloud.admin.wait_for(keeper.id, status)
        cloud.admin.act(keeper.id, go_on)
        assert keeper.assert_on("host1") == boot_id

    image_id = cloud.openstack_json("server", "image", "create", "--wait", "--name", "kept", keeper.id)["id"]
    assert keeper.assert_on("host1") == boot_id
    in_snapshot = keeper.note
    keeper.write()

    cloud.admin.act(keeper.id, "rescue", {}, expect=200)
    assert read_note(loopback_address(cloud.admin.wait_for(keeper.id, "RESCUE"))) == ""
    cloud.admin.act(keeper.id, "unrescue")
    cloud.admin.wait_for(keeper.id, "ACTIVE")
    moves.resize(cloud, keeper.id)
    moves.wait_for_arrival(cloud, keeper.id)
    keeper.assert_on("host1")
    moves.wait_until_only(cloud, host1=SMALL)

    cloud.admin.act(keeper.id, "rebuild", {"imageRef": image_id})
    keeper.note = in_snapshot
    keeper.assert_on("host1")

    # What a private libvirtd has saved of a guest ends with the cloud.
    cloud.admin.act(keeper.id, "suspend")
    cloud.admin.wait_for(keeper.id, "SUSPENDED")
    cloud.restart()
    cloud.admin.wait_for(keeper.id, "SHUTOFF")
    keeper.delete()


@pytest.mark.slow
def test_a_resize_that_fails_on_either_host_leaves_the_server_as_it_was(start_cloud):
    import libvirt

    cloud = start_cloud("--driver", "libvirt", "--hosts", 2)
    flavor = {"name": "diskless", "vcpus": 1, "ram": 512, "disk": 0}
    smaller_id = cloud.admin.compute.post("/flavors", {"flavor": flavor}, expect=200).json()["flavor"]["id"]
    keeper = Keeper(cloud)
    moves.resize(cloud, keeper.id, smaller_id, expect=400)

    def assert_resize_fails(cause):
        with steps.only_enabled(cloud, "host2"):
            moves.resize(cloud, keeper.id)
            assert cause in moves.wait_for_failure(cloud, keeper.id)
        keeper.assert_on("host1")
        assert cloud.admin.server(keeper.id)["flavor"]["original_name"] == "m1.tiny"
        moves.wait_until_only(cloud, host1=TINY)
        assert cloud.allocations(keeper.id) == {"host1": TINY}

    # The destination copies the disks, and then cannot start the guest, since a domain has its name.
    system = "<memory>16384</memory><os><type arch='x86_64'>hvm</type></os>"
    host2 = libvirt.open(cloud.config("host2")["libvirt"]["connection_uri"])
    name = cloud.admin.server(keeper.id)["OS-EXT-SRV-ATTR:instance_name"]
    namesake = host2.defineXML(f"<domain type='qemu'><name>{name}</name>{system}</domain>")
    # No order made it, so its host is closed until the operator says that it may stay.
    until(lambda: steps.services(cloud)["host2"]["status"] == "disabled")
    Operator(cloud).settle("keep", "host2", namesake.UUIDString())
    assert_resize_fails("could not start the guest")
    namesake.undefine()

    # The source stops the guest, and then cannot offer its disks, since it cannot store the offer.
    channel = Path(cloud.config("host1")["DEFAULT"]["state_path"], "channel")
    channel.rename(channel.with_name("gone"))
    assert_resize_fails("could not offer the guest")
    keeper.delete()


@pytest.mark.slow
def test_a_live_migration_outlasts_its_daemons_and_is_steered_with_the_openstack_client(start_cloud):
    config = "[libvirt]\nlive_migration_bandwidth = 1\n"
    cloud = start_cloud("--driver", "libvirt", "--hosts", 2, *LAYOUTS["distributed, shared"], config=config)
    keeper = Keeper(cloud)
    boot_id = keeper.assert_on("host1")

    def begin():
        cloud.openstack("server", "migrate", "--live-migration", keeper.id)
        path = moves.path_of_latest(cloud, keeper.id)
        until(lambda: cloud.admin.compute.read(path)["migration"]["memory_processed_bytes"])
        return keeper.id, str(moves.latest(cloud, keeper.id)["id"])

    cloud.openstack("server", "migration", "abort", *begin())
    assert moves.wait_for_rest(cloud, keeper.id)["status"] == "cancelled"
    moves.wait_until_only(cloud, host1=TINY)
    assert keeper.assert_on("host1") == boot_id

    migration = begin()
    for host in cloud.hosts:
        cloud.kill(host)
    cloud.openstack("server", "migration", "force", "complete", *migration)
    moves.wait_for_arrival(cloud, keeper.id)
    assert keeper.assert_on("host2") == boot_id
    keeper.delete()


@pytest.mark.slow
def test_a_guest_moves_to_a_peer_cell_without_a_reboot_and_to_another_cell_through_an_image(start_cloud, tmp_path):
    cloud = start_cloud("--driver", "libvirt", "--cells", 2, "--hosts", 2, config=allowing_cold_moves(tmp_path))
    assert cloud.cell_of_host() == {"host1": "cell1", "host2": "cell2"}
    keeper = Keeper(cloud)
    boot_id = keeper.assert_on("host1")
    moves.live_migrate(cloud, keeper.id)
    assert moves.wait_for_arrival(cloud, keeper.id) == "host2"
    assert keeper.assert_on("host2") == boot_id

    keeper.write()
    separate(cloud)
    with steps.only_enabled(cloud, "host1"):
        moves.resize(cloud, keeper.id)
        until(lambda: images(cloud))
    assert moves.wait_for_arrival(cloud, keeper.id) == "host1"
    assert keeper.assert_on("host1") != boot_id
    until(lambda: not images(cloud))
    keeper.delete()
