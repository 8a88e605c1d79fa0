"""The hardware of libvirt's guests. QEMU starts each, with nothing to boot, which proves that it takes the domain."""

import contextlib
import json
import re
import xml.etree.ElementTree as ET

import libvirt
import libvirt_qemu
import os_traits
import pytest

from harness.drivers.libvirt_sandbox import LibvirtSandbox, emulators
from harness.drivers.sandbox import FLAVOR, new_guest, replace, vif
from harness.machine import missing
from wharfinger.common.errors import SetupError
from wharfinger.common.model import Power
from wharfinger.drivers.base import DriverError, HypervisorUnavailable

pytestmark = pytest.mark.real

ODD_NAME = "</name><x a='1'/>&amp; \"$(touch here)\" `id`,file=disk ]]> \x01\n Zürich 🚢"


@pytest.fixture(scope="module")
def shared_sandbox(tmp_path_factory):
    with LibvirtSandbox(tmp_path_factory.mktemp("hardware")) as sandbox:
        yield sandbox


@pytest.fixture
def sandbox(shared_sandbox):
    yield shared_sandbox
    shared_sandbox.destroy_all()


def spec_of(sandbox, properties=None, specs=None, vcpus=1, **fields):
    flavor = replace(FLAVOR, vcpus=vcpus, memory_mb=64, extra_specs=specs or {})
    image = replace(sandbox.blank_image, properties=properties or {})
    return sandbox.spec(flavor=flavor, image=image, **{"vifs": (vif(),)} | fields)


class Built:
    """A guest that was started and paused, as libvirt and QEMU describe it."""

    def __init__(self, sandbox, *arguments, **fields):
        self.guest = sandbox.spawn(spec_of(sandbox, *arguments, **fields))
        self.domain = sandbox.domain(self.guest)
        self.domain.suspend()
        self.xml = ET.fromstring(self.domain.XMLDesc())

    def values(self, path, attribute):
        return [element.get(attribute) for element in self.xml.iterfind(path)]

    def nics(self):
        """The model and MAC address of each."""
        command = json.dumps({"execute": "human-monitor-command", "arguments": {"command-line": "info network"}})
        listed = json.loads(libvirt_qemu.qemuMonitorCommand(self.domain, command, 0))["return"]
        return re.findall(r"type=nic,model=([\w-]+),macaddr=([\w:]+)", listed)


def traits(sandbox):
    return set(sandbox.driver.nodes()[0].traits)


def test_a_node_has_libvirts_name_for_the_host_unless_it_is_given_one(sandbox):
    with contextlib.closing(libvirt.openReadOnly(sandbox.libvirtd.uri)) as connection:
        (node,) = sandbox.driver.nodes()
        assert (node.name, node.name_may_vary) == (connection.getHostname(), True)
    with sandbox.configured(node_name="chosen"):
        (node,) = sandbox.driver.nodes()
        assert (node.name, node.name_may_vary) == ("chosen", False)


def require_uefi(sandbox):
    if "COMPUTE_FIRMWARE_UEFI" not in traits(sandbox):
        missing("ovmf is not installed")


def test_by_default_it_is_a_pc_with_bios_and_virtio_and_no_way_out(sandbox):
    built = Built(sandbox, {"os_distro": "debian", "hw_cpu_policy": "shared", "hw_disk_bus": ""}, vcpus=2)
    assert re.fullmatch(r"pc-i440fx-.+", built.values("os/type", "machine")[0])
    assert built.xml.find("os/loader") is None
    assert built.values("devices/disk/target", "bus") == ["virtio", "ide"]
    assert built.values("cpu/topology", "sockets") == ["2"]
    assert built.nics() == [("virtio-net-pci", vif().mac)]
    (emulator,) = emulators(built.guest.server_id)
    assert ["restrict=on" in word for word in emulator.cmdline() if word.startswith("user,")] == [True]


def test_users_text_stays_text(sandbox):
    built = Built(sandbox, name=ODD_NAME, project_id="<x/>")
    assert built.xml.findtext("metadata/{*}guest/{*}name") == ODD_NAME.replace("\x01", "\N{REPLACEMENT CHARACTER}")
    assert built.xml.findtext("metadata/{*}guest/{*}project") == "<x/>"
    assert built.xml.find(".//x") is None


def test_q35_with_uefi_a_topology_and_every_extra_device(sandbox):
    require_uefi(sandbox)
    properties = {
        "hw_machine_type": "q35",
        "hw_firmware_type": "UEFI",
        "hw_cpu_threads": "2",
        "hw_video_model": "vga",
        "hw_video_ram": "32",
        "hw_input_bus": "virtio",
        "hw_qemu_guest_agent": "yes",
        "hw_time_hpet": "false",
        "hw_vif_multiqueue_enabled": "true",
    }
    specs = {
        "hw:cpu_max_sockets": "1",
        "hw:boot_menu": "true",
        "hw:watchdog_action": "poweroff",
        "hw_video:ram_max_mb": "64",
        "hw_rng:rate_bytes": "1024",
    }
    built = Built(sandbox, properties, specs, vcpus=4)
    assert built.values("os/type", "machine")[0].startswith("pc-q35-")
    assert built.values("os/loader", "type") == ["pflash"]
    assert built.xml.findtext("os/nvram").startswith(str(sandbox.instances))
    assert {"sockets": "1", "cores": "2", "threads": "2"}.items() <= built.xml.find("cpu/topology").attrib.items()
    for path, attribute, expected in [
        ("devices/disk/target", "bus", ["virtio", "scsi"]),
        ("devices/video/model", "vram", ["32768"]),
        ("devices/input[@bus='virtio']", "type", ["tablet", "keyboard"]),
        ("devices/watchdog[@model='i6300esb']", "action", ["poweroff"]),
        ("devices/rng/rate", "bytes", ["1024"]),
        ("devices/channel/target", "name", ["org.qemu.guest_agent.0"]),
        ("clock/timer[@name='hpet']", "present", ["no"]),
        ("os/bootmenu", "enable", ["yes"]),
    ]:
        assert built.values(path, attribute) == expected, path
    sandbox.driver.destroy(built.guest, shared_disks=True)
    assert not sandbox.traces(built.guest)


@pytest.mark.parametrize(
    ("machine_type", "bus", "nic"),
    [("pc", "scsi", "e1000"), ("pc", "ide", "rtl8139"), ("q35", "sata", "e1000e"), ("q35", "usb", "vmxnet3")],
)
def test_disk_buses_and_nic_models(sandbox, machine_type, bus, nic):
    asked = {"hw_machine_type": machine_type, "hw_disk_bus": bus, "hw_cdrom_bus": bus, "hw_vif_model": nic}
    built = Built(sandbox, asked)
    assert built.values("devices/disk/target", "bus") == [bus, bus]
    assert built.nics() == [(nic, vif().mac)]


@pytest.mark.parametrize("model", ["lsilogic", "lsisas1068", "vmpvscsi"])
def test_each_scsi_controller_takes_several_disks(sandbox, model):
    built = Built(sandbox, {"hw_disk_bus": "scsi", "hw_cdrom_bus": "scsi", "hw_scsi_model": model})
    assert built.values("devices/controller[@type='scsi']", "model") == [model]


def test_what_is_unknown_or_invalid_counts_as_unset(sandbox):
    odd = {"hw_vif_model": "e1000,romfile=x", "hw_firmware_type": "efi", "hw_video_ram": "32", "hw_typo": "1"}
    built = Built(sandbox, odd, {"hw:typo": "1", "hw:watchdog_action": "bark"})
    assert built.nics() == [("virtio-net-pci", vif().mac)]
    assert (built.values("os/loader", "type"), built.values("devices/watchdog", "action")) == ([], [])


def test_the_flavor_turns_off_the_pmu_and_hides_the_hypervisor(sandbox):
    built = Built(sandbox, {"vmware_adaptertype": "lsiLogicsas"}, {"hw:pmu": "false", "hw:hide_hypervisor_id": "true"})
    (emulator,) = emulators(built.guest.server_id)
    words = emulator.cmdline()
    assert {"pmu=off", "kvm=off"} <= set(words[words.index("-cpu") + 1].split(","))
    assert built.values("devices/controller[@type='scsi']", "model") == ["lsisas1068"]


def test_a_windows_guest_has_a_tablet_and_local_time(sandbox):
    windows, linux = Built(sandbox, {"os_type": "Windows"}), Built(sandbox, {"os_type": "linux"})
    for built, tablets, offset in (windows, ["usb"], "localtime"), (linux, [], "utc"):
        assert built.values("devices/input[@type='tablet']", "bus") == tablets
        assert built.values("clock", "offset") == [offset]


@pytest.mark.parametrize("machine_type", ["pc", "q35"])
def test_a_guest_takes_sixteen_ports_in_order(sandbox, machine_type):
    macs = [f"fa:16:3e:00:01:{number:02x}" for number in range(16)]
    built = Built(sandbox, {"hw_machine_type": machine_type}, vifs=tuple(map(vif, macs)))
    assert [mac for _, mac in built.nics()] == macs


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"specs": {"hw:cpu_policy": "dedicated"}}, "pinned CPUs"),
        ({"specs": {"hw:maxphysaddr_mode": "passthrough"}}, "flavor's hw:maxphysaddr_mode=passthrough"),
        ({"properties": {"hw_machine_type": "pc,accel=other"}}, "hw_machine_type=pc,accel"),
        ({"properties": {"hw_machine_type": "q35", "hw_disk_bus": "ide"}}, "q35 with the image's hw_disk_bus=ide"),
        ({"properties": {"hw_architecture": "aarch64"}}, "hw_architecture=aarch64"),
        ({"properties": {"kernel_id": "some-image"}}, "kernel_id"),
        ({"vcpus": 100_000}, "vcpus=100000"),
        ({"vifs": (vif(),) * 17}, "at most 16 ports"),
        ({"vifs": (vif("fa:16:3e:00:00:01,romfile=x"),)}, "no valid MAC address"),
    ],
)
def test_what_it_cannot_build_is_refused_before_anything_is_made(sandbox, fields, words):
    guest = new_guest()
    with pytest.raises(DriverError, match=words):
        sandbox.spawn(spec_of(sandbox, **fields), guest)
    assert not sandbox.traces(guest)


def test_a_rebuild_that_is_refused_leaves_the_guest_running(sandbox):
    guest = sandbox.spawn(spec_of(sandbox))
    with pytest.raises(DriverError, match="cannot build the image's hw_machine_type"):
        sandbox.driver.rebuild(
            guest, sandbox.node_id, spec_of(sandbox, {"hw_machine_type": "pc-0.1"}), keep_disks=False, start=True
        )
    assert sandbox.driver.power(guest) is Power.RUNNING


def test_the_hosts_traits_say_what_it_builds(sandbox):
    have = traits(sandbox)
    assert have >= {"CUSTOM_MACHINE_PC", "CUSTOM_MACHINE_Q35", "COMPUTE_FIRMWARE_BIOS", "COMPUTE_STORAGE_BUS_SATA"}
    assert {"HW_CPU_X86_SSE2", "HW_CPU_X86_AVX", "COMPUTE_NET_VIF_MODEL_E1000", "COMPUTE_STORAGE_BUS_XEN"} & have == {
        "HW_CPU_X86_SSE2",
        "COMPUTE_NET_VIF_MODEL_E1000",
    }
    assert {trait for trait in have if not trait.startswith("CUSTOM_")} <= set(os_traits.get_traits())


def test_without_firmware_a_host_neither_offers_nor_builds_uefi(sandbox, monkeypatch, tmp_path):
    (tmp_path / "10-broken.json").write_text("{")
    monkeypatch.setattr("wharfinger.drivers.libvirt.hardware.capabilities.FIRMWARE_FOLDERS", (tmp_path,))
    with contextlib.closing(sandbox.make_driver()) as driver:
        assert "COMPUTE_FIRMWARE_UEFI" not in driver.nodes()[0].traits
        with pytest.raises(DriverError, match="hw_firmware_type=uefi"):
            driver.spawn(new_guest(), sandbox.node_id, spec_of(sandbox, {"hw_firmware_type": "uefi"}))


def test_a_guest_gets_the_first_cpu_model_with_the_traits_that_it_requires(sandbox):
    with sandbox.configured(
        cpu_mode="custom", cpu_models="core2duo, westmere", cpu_model_extra_flags="-ssse3, +popcnt"
    ):
        assert {"HW_CPU_X86_AESNI", "HW_CPU_X86_SSE42", "HW_CPU_X86_SSSE3"} - traits(sandbox) == {"HW_CPU_X86_SSSE3"}
        plain, demanding = Built(sandbox), Built(sandbox, specs={"trait:HW_CPU_X86_AESNI": "required"})
        assert [built.xml.findtext("cpu/model") for built in (plain, demanding)] == ["core2duo", "Westmere"]
        assert "ssse3" in plain.values("cpu/feature[@policy='disable']", "name")
        assert "popcnt" in plain.values("cpu/feature[@policy='require']", "name")


def test_the_hosts_cpu_and_machine_type_apply_to_new_guests_only(sandbox):
    old = Built(sandbox)
    with sandbox.configured(cpu_mode="host-model", hw_machine_type="aarch64=virt, x86_64=q35"):
        assert "HW_CPU_X86_SSE42" in traits(sandbox)
        sandbox.driver.reboot(old.guest, 0)
        for guest, mode, family in ((old.guest, "custom", "i440fx"), (Built(sandbox).guest, "host-model", "q35")):
            defined = ET.fromstring(sandbox.domain(guest).XMLDesc(libvirt.VIR_DOMAIN_XML_INACTIVE))
            assert defined.find("cpu").get("mode") == mode
            assert family in defined.find("os/type").get("machine")


@pytest.mark.parametrize(
    ("settings", "error", "words"),
    [
        ({"cpu_mode": "custom"}, SetupError, "cpu_models must be set"),
        ({"cpu_mode": "none", "cpu_model_extra_flags": "aes"}, SetupError, "needs a cpu_mode"),
        ({"hw_machine_type": "q35"}, SetupError, "x86_64=TYPE"),
        ({"hw_machine_type": "x86_64=q99"}, HypervisorUnavailable, "lacks the machine type q99"),
        ({"cpu_mode": "host-passthrough"}, HypervisorUnavailable, "does not work with virt_type qemu"),
        ({"cpu_mode": "custom", "cpu_models": "Z80"}, HypervisorUnavailable, "Z80, which this host cannot run"),
        ({"cpu_model_extra_flags": "no-such-flag"}, HypervisorUnavailable, "no-such-flag"),
    ],
)
def test_a_host_that_cannot_give_what_is_configured_says_so_and_offers_no_node(sandbox, settings, error, words):
    with pytest.raises(error, match=words), contextlib.closing(sandbox.make_driver(libvirt=settings)) as driver:
        driver.nodes()
