"""Many disks on one guest, and how each is cached. Most of its guests run no system."""

import xml.etree.ElementTree as ET

import pytest

from harness import until
from harness.drivers.libvirt_sandbox import LibvirtSandbox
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
    guest = sandbox.spawn(sandbox.spec(image=image, vifs=(port := vif(),), volumes=(first := store.add(),)))
    limit = sandbox.driver.hardware_record(guest).max_virtio_disks
    volumes = [first, *(store.add() for _ in range(limit - 2))]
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
    guest = sandbox.spawn(sandbox.spec(image=image, volumes=tuple(volumes), user_data=script))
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
