"""Many disks on one guest, and how each is cached. Most of its guests run no system."""

import subprocess
import xml.etree.ElementTree as ET

import pytest

from harness import until
from harness.drivers.libvirt_sandbox import LibvirtSandbox, qemu_img
from harness.drivers.sandbox import BOOT_TIMEOUT, FLAVOR, replace, vif
from tests.drivers.volumes import described
from wharfinger.common.guest.disks import BUS_LIMITS, MAX_VOLUMES, SCSI_LIMITS
from wharfinger.common.model import LocalDisk
from wharfinger.drivers.base import DriverError, UnfitRequest

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def shared_sandbox(tmp_path_factory):
    with LibvirtSandbox(tmp_path_factory.mktemp("disks")) as sandbox:
        yield sandbox


@pytest.fixture
def sandbox(shared_sandbox):
    yield shared_sandbox
    shared_sandbox.destroy_all()


def attributes(sandbox, guest, tag, *names):
    disks = ET.fromstring(sandbox.domain(guest).XMLDesc()).iterfind("devices/disk[@device='disk']")
    return {disk.findtext("serial"): tuple(map(disk.find(tag).get, names)) for disk in disks}


def test_mapped_disks_have_their_own_names_and_buses_also_in_a_rescue(sandbox):
    mapped = LocalDisk(name="ephemeral", size_mb=1024, bus="scsi"), LocalDisk(name="ephemeral1", size_mb=1024)
    spec = sandbox.spec(flavor=replace(FLAVOR, ephemeral_gb=3), local_disks=mapped)
    guest = sandbox.spawn(spec)
    assert attributes(sandbox, guest, "target", "dev") == {
        "root": ("vda",),
        "ephemeral": ("sda",),
        "ephemeral1": ("vdb",),
    }
    sandbox.driver.rescue(guest, spec.image, spec, 0)
    buses = {"rescue": ("virtio",), "root": ("virtio",), "ephemeral": ("scsi",), "ephemeral1": ("virtio",)}
    assert attributes(sandbox, guest, "target", "bus") == buses


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


def rescuer(sandbox, folder, device):
    """An image whose boot code writes RESCUED to the serial port."""
    # mov dx, 0x3f8. For each letter: mov al, LETTER; out dx, al. Then hlt for ever.
    code = b"\xba\xf8\x03" + b"".join(b"\xb0%c\xee" % letter for letter in b"RESCUED\n") + b"\xf4\xeb\xfd"
    sector = code.ljust(510, b"\0") + b"\x55\xaa"
    (tree := folder / "tree").mkdir()
    (source := tree / "boot").write_bytes(sector.ljust(2**20 if device == "disk" else 2048, b"\0"))
    if device == "cdrom":
        command = ["xorriso", "-as", "mkisofs", "-b", "boot", "-no-emul-boot", "-o", source := folder / "cd.iso", tree]
        subprocess.run(command, check=True, capture_output=True)
    qemu_img("convert", "-O", "qcow2", source, folder / "image")
    return sandbox.images.add((folder / "image").read_bytes(), "qcow2")


@pytest.mark.parametrize(
    ("machine_type", "properties", "expected"),
    [
        slow("pc", {"hw_rescue_bus": "virtio"}, {"rescue": "disk vda virtio", "root": "disk vdb virtio"}),
        slow("pc", {"hw_rescue_device": "disk"}, {"rescue": "disk vdb virtio"}),
        ("pc", {"hw_rescue_device": "cdrom", "hw_disk_bus": "virtio"}, {"rescue": "cdrom hdb ide"}),
        slow("q35", {"hw_rescue_device": "cdrom"}, {"rescue": "cdrom sdb scsi"}),
        slow("q35", {"hw_rescue_device": "cdrom", "hw_rescue_bus": "ide"}, {"rescue": "cdrom sdb sata"}),
    ],
)
def test_a_rescue_device_that_the_image_names_comes_last_and_is_booted_from(
    sandbox, tmp_path, machine_type, properties, expected
):
    spec = sandbox.spec(image=replace(sandbox.blank_image, properties={"hw_machine_type": machine_type}))
    guest = sandbox.spawn(spec)
    image = rescuer(sandbox, tmp_path, properties.get("hw_rescue_device", "disk"))
    sandbox.driver.rescue(guest, replace(image, properties=properties), spec, 0)
    domain = ET.fromstring(sandbox.domain(guest).XMLDesc())
    found = {
        disk.findtext("serial"): "{device} {dev} {bus}".format(**disk.attrib, **disk.find("target").attrib)
        for disk in domain.iterfind("devices/disk")
    }
    assert found.items() >= ({"root": "disk vda virtio"} | expected).items()
    until(lambda: "RESCUED" in sandbox.driver.console_log(guest, 2**20), BOOT_TIMEOUT)


def test_the_options_set_the_cache_of_every_disk_and_the_discard_of_local_ones(sandbox, store):
    plain, thin = store.add(), store.add("c", discard=True)
    guest = sandbox.spawn(sandbox.spec(volumes=(plain,)))
    assert attributes(sandbox, guest, "driver", "discard") == {"root": ("unmap",), plain.id: (None,)}
    with sandbox.configured(disk_cachemodes='"network=none,file=writethrough"', hw_disk_discard="ignore"):
        sandbox.driver.reboot(guest, 0)
        sandbox.driver.set_devices(guest, [], [plain, thin])
        assert attributes(sandbox, guest, "driver", "cache", "discard") == {
            "root": ("writethrough", "ignore"),
            plain.id: ("writethrough", None),
            thin.id: ("writethrough", "unmap"),
        }


@pytest.mark.parametrize("machine_type", [pytest.param("pc", marks=pytest.mark.slow), "q35"])
def test_a_running_guest_takes_exactly_as_many_virtio_volumes_as_its_host_reports(sandbox, store, machine_type):
    image = replace(sandbox.blank_image, properties={"hw_machine_type": machine_type})
    guest = sandbox.spawn(sandbox.spec(image=image, vifs=(port := vif(),)))
    limit = sandbox.driver.hardware_record(guest).max_virtio_disks
    volumes = [store.add() for _ in range(limit - 1)]
    sandbox.driver.set_devices(guest, [port], volumes)
    assert sandbox.devices(guest) == described([port], volumes)
    assert sandbox.driver.hardware_record(guest).max_virtio_disks == limit
    with pytest.raises(DriverError, match="no free slot"):
        sandbox.driver.set_devices(guest, [port], [*volumes, store.add()])
    sandbox.driver.power_off(guest, 0)
    assert sandbox.driver.hardware_record(guest).max_virtio_disks is None


@pytest.mark.slow
@pytest.mark.parametrize(
    ("properties", "count"),
    [
        ({}, BUS_LIMITS["virtio"]),
        ({"hw_machine_type": "q35"}, BUS_LIMITS["virtio"]),
        ({"hw_disk_bus": "scsi"}, 1 + MAX_VOLUMES),
    ],
)
def test_a_real_system_sees_every_disk_of_a_full_bus(sandbox, store, properties, count):
    script = b'until [ $(ls /sys/block | grep -c "^[sv]d") -ge %d ]; do sleep 1; done; echo "ALL" "SEEN"\n' % count
    image, volumes = replace(sandbox.demo_image, properties=properties), [store.add() for _ in range(count - 1)]
    # One CPU has too few interrupt vectors for 64 disks and their PCIe ports.
    flavor = replace(FLAVOR, vcpus=2)
    guest = sandbox.spawn(sandbox.spec(image=image, flavor=flavor, volumes=tuple(volumes), user_data=script))
    until(lambda: "ALL SEEN" in sandbox.driver.console_log(guest, 2**20), BOOT_TIMEOUT, interval=1)


@pytest.mark.slow
@pytest.mark.parametrize(("model", "limit"), SCSI_LIMITS.items())
def test_a_guest_starts_with_a_full_scsi_bus_and_no_more(sandbox, store, model, limit):
    image = replace(sandbox.blank_image, properties={"hw_disk_bus": "scsi", "hw_scsi_model": model})
    volumes = [store.add() for _ in range(limit - 1)]
    guest = sandbox.spawn(sandbox.spec(image=image, volumes=tuple(volumes)))
    assert sandbox.devices(guest) == described([], volumes)
    with pytest.raises(UnfitRequest, match=f"room for {limit} disks"):
        sandbox.spawn(sandbox.spec(image=image, volumes=(*volumes, store.add())))
