"""Volumes as disks, CD-ROMs and LUNs, on each bus. The guests run no system."""

import xml.etree.ElementTree as ET

import libvirt
import pytest

from harness.drivers.hosts import successor
from harness.drivers.sandbox import replace
from tests.drivers.contract import no_urge
from tests.drivers.libvirt.devices.test_volumes import disks, sandbox, shared_sandbox  # noqa: F401
from wharfinger.drivers.base import DriverError, UnfitRequest
from wharfinger.drivers.libvirt.domain import disk_xml

pytestmark = [pytest.mark.real, pytest.mark.slow]


@pytest.mark.parametrize("machine_type", ["pc", "q35"])
def test_a_guest_starts_with_disks_and_cd_roms_on_each_bus(sandbox, store, machine_type):  # noqa: F811
    kinds = [(None, bus) for bus in ("sata", "ide", "usb")] + [("cdrom", bus) for bus in ("scsi", "sata", "ide", "usb")]
    volumes = [replace(store.add(bus=bus, discard=True), device_type=kind) for kind, bus in kinds]
    volumes[-2:] = replace(volumes[-2], boot_index=5), replace(volumes[-1], boot_index=2)
    image = replace(sandbox.blank_image, properties={"hw_machine_type": machine_type})
    guest = sandbox.spawn(sandbox.spec(image=image, volumes=tuple(volumes)))

    found = disks(sandbox, guest)
    for volume in volumes:
        disk, bus = found[volume.id], "sata" if (volume.bus, machine_type) == ("ide", "q35") else volume.bus
        assert (disk.get("device"), disk.find("target").get("bus")) == (volume.device_type or "disk", bus)
        assert (disk.find("readonly") is not None) == (volume.device_type == "cdrom")
    orders = {name: boot.get("order") for name, disk in found.items() for boot in disk.iter("boot")}
    assert orders == {"root": "1", volumes[-1].id: "2", volumes[-2].id: "3"}

    usb_disk = volumes.pop(2)
    sandbox.driver.set_devices(guest, [], volumes)
    assert usb_disk.id not in disks(sandbox, guest)
    with pytest.raises(DriverError, match="only while it is stopped"):
        sandbox.driver.set_devices(guest, [], volumes[:-1])
    sandbox.driver.power_off(guest, 0)
    sandbox.driver.set_devices(guest, [], [])
    sandbox.driver.power_on(guest)
    assert [*disks(sandbox, guest)] == ["root", "config"]


def test_a_cd_rom_follows_a_live_migration(sandbox, store):  # noqa: F811
    volume = replace(store.add(), device_type="cdrom")
    spec = sandbox.spec(volumes=(volume,))
    old = sandbox.spawn(spec)
    with sandbox.neighbour(shared=False) as other:
        new = successor(old, shared=False)
        offer = other.driver.listen(new, other.node_id, spec, copy_disks=True)
        sandbox.driver.send_live(old, offer, copy_disks=True, urge=no_urge)
        assert disks(other, new)[volume.id].get("device") == "cdrom"


def test_a_lun_has_a_valid_definition_and_must_be_a_block_device(sandbox, store):  # noqa: F811
    """QEMU has no right to any block device here, so the guest cannot start."""
    on_file = replace(store.add(logical_block_size=4096), device_type="lun")
    with pytest.raises(UnfitRequest, match="only a SCSI device"):
        sandbox.spawn(sandbox.spec(volumes=(on_file,)))
    path = str(store.folder / "no-device")
    lun = replace(on_file, connection=on_file.connection | {"driver_volume_type": "local", "device_path": path})
    with sandbox.configured(volume_protocols="local"):
        guest = sandbox.spawn()
        sandbox.driver.power_off(guest, 0)
        sandbox.driver.set_devices(guest, [], [lun])
        with pytest.raises(DriverError, match="could not start"):
            sandbox.driver.power_on(guest)
        xml = sandbox.domain(guest).XMLDesc()
        sandbox.connect().defineXMLFlags(xml, libvirt.VIR_DOMAIN_DEFINE_VALIDATE)
    source, destination = ET.fromstring(xml), ET.fromstring(xml.replace(path, "/dev/there"))
    disk_xml.relocate(source, destination, None)
    (disk,) = source.iterfind("devices/disk[@device='lun']")
    assert (disk.find("target").get("bus"), disk.find("source").get("dev")) == ("scsi", "/dev/there")
    assert (disk.find("serial"), disk.find("blockio")) == (None, None)
