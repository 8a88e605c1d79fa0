"""An image's choice of hardware against the traits of hosts."""

import pytest
from msgspec.structs import replace

from tests.scheduler.world import World, request
from wharfinger.apidb.schema import tables
from wharfinger.common.guest.host_needs import cpu_traits
from wharfinger.common.model import Image
from wharfinger.common.protocol.messages import Purpose
from wharfinger.drivers.hyperv import machine as hyperv

PLAIN = (
    "CUSTOM_MACHINE_PC",
    "COMPUTE_FIRMWARE_BIOS",
    "COMPUTE_STORAGE_BUS_IDE",
    "COMPUTE_NET_VIF_MODEL_VIRTIO",
    "COMPUTE_GRAPHICS_MODEL_VGA",
)
MORE = (
    "CUSTOM_MACHINE_Q35",
    "COMPUTE_FIRMWARE_UEFI",
    "COMPUTE_STORAGE_BUS_SATA",
    "COMPUTE_NET_VIF_MODEL_NE2K_PCI",
    "COMPUTE_GRAPHICS_MODEL_QXL",
)


@pytest.fixture
def world(tmp_path):
    world = World(tmp_path)
    world.add("plain", traits=PLAIN)
    world.add("rich", traits=PLAIN + MORE)
    return world


def test_only_hosts_that_build_it_pass_and_those_that_name_no_choice(world):
    world.add("metal")
    for key, value, hosts in [
        ("hw_machine_type", "pc-i440fx-7.2", "plain rich"),
        ("hw_machine_type", "q35", "rich"),
        ("hw_machine_type", "pc-q35-7.2", "rich"),
        ("hw_machine_type", "hyperv-gen2", ""),
        ("hw_firmware_type", "bios", "plain rich"),
        ("hw_firmware_type", " UEFI", "rich"),
        ("hw_firmware_type", "", "plain rich"),
        ("hw_disk_bus", "sata", "rich"),
        ("hw_disk_bus", "xen", ""),
        ("hw_cdrom_bus", "sata", "rich"),
        ("hw_vif_model", "ne2k_pci", "rich"),
        ("hw_video_model", "qxl", "rich"),
    ]:
        assert world.passing(request(properties={key: value})) == {"metal", *hosts.split()}, (key, value)


def test_a_refusal_names_the_property(world):
    refusal = world.refusal(request(properties={"hw_vif_model": "pcnet"}))
    assert refusal.reason.endswith("2 unable to build the image's hw_vif_model=pcnet.")


def test_what_only_some_drivers_or_hosts_build_goes_to_them(tmp_path):
    world = World(tmp_path)
    listed = ("CUSTOM_UEFI_MACHINE_Q35", "CUSTOM_SCSI_MODEL_VIRTIO_SCSI", "CUSTOM_QEMU_MACHINE_PC_Q35_7_2")
    world.add("new", traits=(*PLAIN, *MORE, *listed, "COMPUTE_SOUND_MODEL_AC97"))
    world.add("released", traits=PLAIN + MORE)
    world.add("hyperv", traits=hyperv.TRAITS)
    for asked, hosts in [
        ({"extra_specs": {"hw:watchdog_action": "reset"}}, "new released"),
        ({"extra_specs": {"hw:watchdog_action": "disabled", "hw:pmu": "no"}}, "new released hyperv"),
        ({"extra_specs": {"hw:sound_model": "ac97"}}, "new"),
        ({"memory_mb": 511}, "new released"),
        ({"properties": {"hw_vif_model": "virtio"}}, "new released"),
        ({"properties": {"hw_scsi_model": "lsilogic"}}, "released"),
        ({"properties": {"hw_machine_type": "pc-q35-7.2"}}, "new released"),
        ({"properties": {"hw_machine_type": "pc-q35-9.0"}}, "released"),
        ({"properties": {"hw_firmware_type": "uefi"}}, "new released hyperv"),
        ({"properties": {"hw_firmware_type": "uefi", "hw_disk_bus": "ide"}}, "released"),
        ({"properties": {"hw_disk_bus": "scsi"}}, ""),
        ({"properties": {"hw_disk_bus": "scsi", "hw_firmware_type": "uefi"}}, "hyperv"),
        ({"properties": {"hw_disk_bus": "virtio-scsi", "architecture": "64-bit"}}, "new released hyperv"),
    ]:
        assert world.passing(request(**asked)) == set(hosts.split()), asked


def test_one_cpu_model_must_have_all_the_required_traits(tmp_path):
    aes, avx, sha, vmx = (f"HW_CPU_X86_{name}" for name in ("AESNI", "AVX", "SHA", "VMX"))
    world = World(tmp_path)
    world.add("growing", traits=tuple(cpu_traits([{aes}, {aes, avx, sha}])))
    # The operator has added the last trait.
    world.add("two", traits=(*cpu_traits([{aes, avx}, {aes, sha}]), vmx))
    world.add("three", traits=tuple(cpu_traits([{aes}, {avx}, {avx, sha}])))

    def required(*traits):
        return {f"trait:{trait}": "required" for trait in traits}

    for traits, hosts in [
        ([sha], "growing two three"),
        ([aes, avx], "growing two"),
        ([avx, sha], "growing three"),
        ([aes, avx, sha], "growing"),
        ([sha, vmx], "two"),
    ]:
        assert world.passing(request(extra_specs=required(*traits))) == set(hosts.split()), traits
    rebuild = world.move("two", purpose=Purpose.REBUILD, extra_specs=required(avx), properties=required(sha))
    assert f"without one CPU model that has all of {avx}, {sha}" in world.refusal(rebuild).reason


def test_an_image_can_require_versions_of_the_hypervisor(world):
    nodes = tables.nodes
    world.execute(nodes.update().where(nodes.c.name == "rich").values(hypervisor_version=7_002_001))
    world.update("rich")
    for versions, hosts in [(">=7.2, <8", {"rich"}), ("<7.2.1", {"plain"}), ("new", {"plain", "rich"})]:
        assert world.passing(request(properties={"hypervisor_version_requires": versions})) == hosts


def test_it_holds_for_moves_forced_hosts_and_rebuilds(world):
    uefi = {"properties": {"hw_firmware_type": "uefi"}}
    assert world.passing(world.move("rich", **uefi)) == set()
    assert world.passing(request(host="plain", forced=True, **uefi)) == set()
    assert world.passing(world.move("plain", purpose=Purpose.REBUILD, **uefi)) == set()
    assert world.passing(world.move("rich", purpose=Purpose.REBUILD, **uefi)) == {"rich"}


def test_an_image_goes_only_to_hosts_that_boot_its_format_or_name_none(tmp_path):
    world = World(tmp_path)
    world.add("qemu", traits=("COMPUTE_IMAGE_TYPE_QCOW2",))
    world.add("windows", traits=("COMPUTE_IMAGE_TYPE_QCOW2", "COMPUTE_IMAGE_TYPE_VHDX"))

    def of(disk_format, asked=None, image_id="i"):
        return replace(asked or request(), image=Image(id=image_id, disk_format=disk_format))

    assert world.passing(of("qcow2")) == {"qemu", "windows"}
    assert world.passing(of("vhdx")) == {"windows"}
    assert world.passing(of("vhdx", world.move("qemu", purpose=Purpose.REBUILD))) == set()
    assert world.refusal(of("iso")).reason.endswith("2 unable to boot an image in iso format.")
    # A server that boots from a volume.
    assert world.passing(of("iso", image_id="")) == {"qemu", "windows"}
    world.add("metal")
    assert world.passing(of("iso")) == {"metal"}
