"""What only some hosts can build is refused by the API or the scheduler, from what the drivers report."""

import pytest
from msgspec.structs import replace

from harness import until
from tests.api.helpers import LIVE, act, actions, add_image, refusal
from tests.scenarios import steps
from tests.scenarios.test_local_disks import blank, flavor
from wharfinger.common.model import HardwareRecord
from wharfinger.drivers.fake.driver import FakeDriver

pytestmark = pytest.mark.only_simulated

NEW, OLD = "CUSTOM_QEMU_MACHINE_PC_I440FX_7_2", "CUSTOM_QEMU_MACHINE_PC_I440FX_6_2"


@pytest.fixture
def cloud_with(start_cloud, monkeypatch):
    """Starts a cloud whose fake hosts report these traits, and this record for every guest."""

    def start(*traits, **record):
        usual, by_host = FakeDriver.nodes, {f"host{number}": each for number, each in enumerate(traits, 1)}

        def nodes(driver):
            return [replace(node, traits=by_host[node.name]) for node in usual(driver)]

        hardware = HardwareRecord(driver="libvirt", version=1, data=b"", **record)
        monkeypatch.setattr(FakeDriver, "nodes", nodes)
        monkeypatch.setattr(FakeDriver, "hardware_record", lambda driver, guest: hardware)
        return start_cloud("--hosts", len(traits))

    return start


def test_a_migration_needs_the_guests_machine_type_and_an_unshelve_does_not(cloud_with):
    cloud = cloud_with((NEW, OLD), (OLD,), (NEW,), machine_type="pc-i440fx-7.2")
    admin, server_id = cloud.admin, steps.boot_on(cloud, "host1")
    assert "machine type pc-i440fx-7.2" in refusal(act(admin, server_id, "migrate", {"host": "host2"}), 400)
    for host in "host3", "host1":
        admin.act(server_id, "os-migrateLive", LIVE)
        admin.wait_for(server_id, "ACTIVE")
        assert steps.host_of(cloud, server_id) == host
    admin.act(server_id, "shelve")
    admin.wait_for(server_id, "SHELVED_OFFLOADED")
    admin.act(server_id, "unshelve", {"host": "host2"})
    admin.wait_for(server_id, "ACTIVE")


def test_a_rescue_needs_its_firmware_for_the_guests_own_machine_type(cloud_with):
    both = NEW, "CUSTOM_MACHINE_PC", "CUSTOM_MACHINE_Q35", "COMPUTE_FIRMWARE_UEFI", "CUSTOM_UEFI_MACHINE_Q35"
    cloud = cloud_with(both, (*both, "CUSTOM_UEFI_MACHINE_PC"), machine_type="pc-i440fx-7.2")
    admin, uefi = cloud.admin, add_image(cloud.admin, hw_firmware_type="uefi")
    lacking, having = (steps.boot_on(cloud, host) for host in ("host1", "host2"))
    assert "with UEFI" in refusal(act(admin, lacking, "rescue", {"rescue_image_ref": uefi}), 400)
    assert actions(admin, lacking) == ["create"]
    assert act(admin, having, "rescue", {"rescue_image_ref": uefi}).ok
    # A rebuild may change the machine type.
    assert act(admin, lacking, "rebuild", {"imageRef": uefi}).ok


def test_the_image_of_a_server_needs_its_rescue_bus_too(cloud_with):
    admin = cloud_with(("COMPUTE_STORAGE_BUS_VIRTIO",)).admin
    server_id = admin.boot(imageRef=add_image(admin, hw_rescue_bus="usb"))["id"]
    assert "usb" in refusal(act(admin, server_id, "rescue", {}), 400)


def test_a_server_goes_only_to_hosts_that_can_format_its_disks_and_plug_its_ports(cloud_with):
    ext4 = "CUSTOM_CAN_FORMAT_EXT4"
    cloud = cloud_with((ext4, "CUSTOM_MAX_PORTS_3"), (ext4, "CUSTOM_CAN_FORMAT_XFS", "CUSTOM_MAX_PORTS_2"))
    admin, flavor_id = cloud.admin, flavor(cloud)

    def formatted(name):
        return {"flavorRef": flavor_id, "block_device_mapping_v2": [blank(guest_format=name)]}

    def with_ports(count):
        return {"networks": [{"uuid": admin.network_id}] * count}

    for fields, host, words in (formatted("xfs"), "host2", "file system xfs"), (with_ports(3), "host1", "3 ports"):
        server_id = admin.boot(**fields)["id"]
        assert steps.host_of(cloud, server_id) == host
        assert words in refusal(act(admin, server_id, "migrate", None), 400)
    for fields, words in (formatted("ntfs"), "the file system ntfs"), (with_ports(4), "a guest with 4 ports"):
        assert words in admin.wait_for(admin.create(**fields), "ERROR")["fault"]["message"]


def test_a_port_is_attached_only_if_the_guest_has_room(cloud_with):
    cloud = cloud_with((), max_ports=3, max_ports_running=2)
    admin, server_id = cloud.admin, steps.boot_on(cloud, "host1")
    path, body = f"/servers/{server_id}/os-interface", {"interfaceAttachment": {"net_id": admin.network_id}}
    admin.compute.post(path, body, expect=200)
    assert "no free PCI slot" in refusal(admin.compute.post(path, body), 403)
    until(lambda: not admin.server(server_id)["OS-EXT-STS:task_state"])
    steps.stop(cloud, server_id)
    admin.compute.post(path, body, expect=200)
    assert "at most 3 interfaces" in refusal(admin.compute.post(path, body), 403)
