"""How the table of properties is read."""

import re
from pathlib import Path

import pytest

from wharfinger.common import properties as table
from wharfinger.common.guest.hardware import FLAVOR, IMAGE, Requested
from wharfinger.common.guest.topology import Topology
from wharfinger.common.model import Flavor, Image


def settings(text, prefix=""):
    return {prefix + key: value for key, _, value in (pair.partition("=") for pair in text.split(",") if pair)}


def read(specs="", properties="", vcpus=8, image_id="i", prefixes=("", "")):
    specs, properties = settings(specs, prefixes[0]), settings(properties, prefixes[1])
    flavor = Flavor(id="1", name="f", vcpus=vcpus, memory_mb=64, root_gb=1, extra_specs=specs)
    return Requested(flavor, Image(id=image_id, properties=properties))


def refusal(requested, new=(FLAVOR, IMAGE), hypervisors=("QEMU", "hyperv")):
    return requested.refusal(new, lambda: hypervisors)


@pytest.mark.parametrize(
    ("vcpus", "specs", "properties", "expected"),
    [
        (8, "", "", (8, 1, 1)),
        (8, "sockets=2", "", (2, 4, 1)),
        (8, "sockets=2", "threads= 2,cores=,sockets=0", (2, 2, 2)),
        (8, "cores=2", "cores=4", (2, 4, 1)),
        (8, "sockets=3,threads=2", "", (4, 1, 2)),
        (8, "max_sockets=4", "max_sockets=3", (2, 4, 1)),
        (12, "max_sockets=1,max_cores=4", "", (1, 4, 3)),
        (7, "max_sockets=2,sockets=7", "", (1, 7, 1)),
    ],
)
def test_the_topology_is_within_the_limits_and_nearest_to_the_counts(vcpus, specs, properties, expected):
    requested = read(specs, properties, vcpus, prefixes=("hw:cpu_", "hw_cpu_"))
    assert (requested.topology, refusal(requested)) == (Topology(*expected), None)


@pytest.mark.parametrize(
    ("specs", "properties", "words"),
    [
        ("hw:cpu_max_sockets=1,hw:cpu_max_cores=2", "hw_cpu_max_threads=2", "8 vCPUs cannot be laid out"),
        ("hw:cpu_max_cores=2", "hw_cpu_cores=4", "hw_cpu_cores=4 exceeds"),
        ("hw:cpu_max_cores=2", "hw_cpu_max_cores=4", "hw_cpu_max_cores=4 exceeds"),
        ("hw:cpu_threads=-1", "", "flavor's hw:cpu_threads=-1 is not valid. It must be a whole number"),
        ("", "hw_cpu_sockets=two", "image's hw_cpu_sockets=two is not valid"),
        ("", "hw_architecture=x86_64,architecture=64-bit", "architecture=64-bit is not valid"),
        ("", "os_type=ubuntu", "one of linux, windows"),
        ("hw:sound_model=ac97", "hw_sound_model=usb", "hw_sound_model=usb conflicts"),
        ("", "hw_video_ram=32", "exceeds the flavor's hw_video:ram_max_mb=0"),
        ("", "hw_maxphysaddr_mode=emulate", "needs maxphysaddr_bits"),
        ("", "hw_machine_type=q35,hw_disk_bus=ide", "q35 and the image's hw_disk_bus=ide together"),
        ("hw:pmu=yes", "hw_machine_type=hyperv-gen2", "hw:pmu=yes and the image's hw_machine_type"),
        ("hw:cpu_policy= Dedicated", "hw_cpu_policy=shared", "flavor's hw:cpu_policy asks for pinned CPUs"),
        ("resources:PCPU=2", "", "pinned CPUs"),
        ("", "hw_numa_cpus.0=0", "NUMA"),
        ("resources:VGPU=1", "", "passed-through"),
        ("trait_A:CUSTOM_B=required", "", "trait_A:CUSTOM_B asks for numbered or named request groups"),
        ("", "os_secure_boot=required", "secure boot"),
        ("", "hw_firmware_stateless=yes,hw_firmware_type=uefi", "stateless firmware"),
        ("quota:cpu_limit=1", "", "a limit or a reservation of VMware's"),
        ("quota:cpu_shares=10001", "", "quota:cpu_shares=10001 is not valid. It must be 0, or from 2 to 10000"),
        ("quota:cpu_quota=999", "", "from 1000 to"),
        (
            "quota:disk_read_iops_sec=1,quota:disk_total_iops_sec=2",
            "",
            "not be set together with quota:disk_total_iops",
        ),
        ("quota:vif_inbound_peak=1,quota:vif_outbound_average=1", "", "set together with quota:vif_inbound_average"),
        ("quota:disk_read_iops_sec=1", "hw_machine_type=hyperv-gen2", "together"),
    ],
)
def test_a_refusal_names_the_setting_and_spares_a_stored_server(specs, properties, words):
    assert words in refusal(read(specs, properties))
    assert refusal(read(specs, properties), new=()) is None


def test_what_asks_for_nothing_is_accepted():
    specs = "hw:cpu_policy=shared,hw:cpu_realtime=no,resources:PCPU=0,hw:numa_nodes=1,hw:mem_page_size=small,hw:typo=1"
    properties = "os_secure_boot=optional,hw_firmware_stateless=yes,kernel_id=nokernel,hw_cpu_realtime=yes,quota:a=1"
    assert refusal(read(specs, properties)) is None
    assert refusal(read("quota:cpu_quota=-1,quota:vif_inbound_peak=0", "hw_machine_type=hyperv-gen2")) is None
    assert refusal(read("", "cinder_encryption_key_id=1", image_id="")) is None


@pytest.mark.parametrize("setting", ["architecture=arm64", "kernel_id=1", "hw_machine_type=virt", "img_hv_type=own"])
def test_what_no_virtual_machine_has_is_left_to_a_cloud_with_another_driver(setting):
    assert setting in refusal(read("", setting))
    assert refusal(read("", setting), hypervisors=("QEMU", "ironic")) is None


@pytest.mark.parametrize(
    ("row", "specs", "properties", "value"),
    [
        (table.ARCHITECTURE, "", "architecture=i386,hw_architecture=AMD64", "x86_64"),
        (table.ARCHITECTURE, "", "hw_architecture=AMD64,architecture=i386", "x86_64"),
        (table.NIC_MODEL, "", "hw_vif_model=VirtualE1000", "e1000"),
        (table.BOOT_MENU, "hw:boot_menu=yes", "hw_boot_menu=no", False),
        (table.GUEST_AGENT, "", "hw_qemu_guest_agent=enabled", False),
        (table.HIDE_HYPERVISOR, "hide_hypervisor_id=yes,hw:hide_hypervisor_id=no", "img_hide_hypervisor_id=no", True),
        (table.HIDE_HYPERVISOR, "hw:hide_hypervisor_id=no", "img_hide_hypervisor_id=yes", True),
        (table.ADDRESS_BITS, "hw:maxphysaddr_bits=42", "hw_maxphysaddr_bits=46", 42),
        (table.SERIAL_PORTS, "hw:serial_port_count=3", "hw_serial_port_count=2", 2),
        (table.DISK_BUS, "", "hw_disk_bus=virtio-scsi", None),
    ],
)
def test_which_value_applies(row, specs, properties, value):
    assert read(specs, properties).get(row) == value


def test_the_manual_names_every_property_that_has_an_effect():
    manual = (Path(__file__).parents[2] / "docs/reference/image-properties.md").read_text()
    names = {name for name in table.IMAGE_PROPERTIES | table.EXTRA_SPECS if not name.startswith(("quota:", "vmware:"))}
    assert {name for name in names if not re.search(rf"`{re.escape(name)}[`=*]", manual)} == set()
