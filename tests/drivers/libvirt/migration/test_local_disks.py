"""Every local disk keeps its own data through each kind of move, in files and in Ceph. The guests run no system."""

import contextlib
import itertools
import xml.etree.ElementTree as ET
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import until
from harness.drivers.hosts import Hosts, successor
from harness.drivers.libvirt_sandbox import MARK_AT, MARK_BYTES, LibvirtSandbox
from harness.drivers.live_migration import Move
from harness.drivers.sandbox import FLAVOR, replace
from tests.drivers.libvirt.ceph_sandbox import CephSandbox
from wharfinger.common.actions import Urge
from wharfinger.common.model import LocalDisk

pytestmark = [pytest.mark.real, pytest.mark.slow]

ROOMY = replace(FLAVOR, memory_mb=64, ephemeral_gb=3, swap_mb=16)
# The two ephemeral disks have one size, so only their data tells them apart.
MAPPED = (
    LocalDisk(name="ephemeral", size_mb=1024, bus="scsi"),
    LocalDisk(name="ephemeral1", size_mb=1024, file_system="vfat"),
    LocalDisk(name="swap", size_mb=8, out_of_mb=ROOMY.swap_mb),
)
TARGETS = {"root": "vda", "ephemeral": "sda", "ephemeral1": "vdb", "swap": "vdc"}
PATTERNS = itertools.cycle(range(1, 256))


@pytest.fixture(scope="module", params=[LibvirtSandbox, CephSandbox])
def shared_hosts(request, tmp_path_factory):
    with request.param(tmp_path_factory.mktemp("disks")) as sandbox, contextlib.ExitStack() as stack:
        yield Hosts(sandbox, stack)


def attached(sandbox, guest):
    disks = ET.fromstring(sandbox.domain(guest).XMLDesc()).iterfind("devices/disk[@device='disk']")
    return {disk.findtext("serial"): disk for disk in disks}


def write(sandbox, guest, disk, arguments):
    """Write through the running guest's own device, as its system would."""
    is_virtio = disk.find("target").get("bus") == "virtio"
    device = disk.find("alias").get("name") + ("/virtio-backend" if is_virtio else "")
    assert sandbox.ask_qemu_by_hand(guest, f'qemu-io -d {device} "write {arguments}"') == ""


def write_marks(sandbox, guest):
    marks = {name: bytes([next(PATTERNS)]) * MARK_BYTES for name in TARGETS}
    for name, disk in attached(sandbox, guest).items():
        write(sandbox, guest, disk, f"-P {marks[name][0]} {MARK_AT} {MARK_BYTES}")
    return marks


def marks_after_a_boot(sandbox, guest):
    sandbox.driver.power_off(guest, 0)
    sandbox.driver.power_on(guest)
    assert {name: disk.find("target").get("dev") for name, disk in attached(sandbox, guest).items()} == TARGETS
    sandbox.driver.power_off(guest, 0)
    return {name: sandbox.read(guest, name) for name in TARGETS}


def spawn(sandbox):
    spec = sandbox.spec(flavor=ROOMY, local_disks=MAPPED)
    guest = sandbox.spawn(spec)
    return guest, replace(spec, hardware=sandbox.driver.hardware_record(guest))


@pytest.mark.parametrize("where", ["apart", "shared"])
def test_a_live_migration_keeps_the_data(hosts, sandbox, where):
    there, copies = hosts.other(where)
    guest, spec = spawn(sandbox)
    marks = write_marks(sandbox, guest)
    with ThreadPoolExecutor(1) as pool:
        move = Move(sandbox, guest, there, spec, pool)
        move.send()
    sandbox.driver.destroy(guest, shared_disks=copies)
    assert marks_after_a_boot(there, move.new) == marks
    there.driver.destroy(move.new, shared_disks=True)
    assert (sandbox.traces(guest), there.traces(guest)) == ([], [])


def test_a_live_migration_keeps_what_is_written_where_the_copy_has_already_been(hosts, sandbox):
    there, _ = hosts.other("apart")
    guest, spec = spawn(sandbox)
    # At 1 MiB/s, this keeps the copy from ending before it is forced to.
    write(sandbox, guest, attached(sandbox, guest)["root"], "512M 128M")

    def has_passed_the_marks():
        jobs = sandbox.ask_qemu(guest, "query-block-jobs")
        return len(jobs) == len(TARGETS) and all(job["ready"] or job["offset"] > 2 * MARK_AT for job in jobs)

    with sandbox.configured(live_migration_bandwidth=1), ThreadPoolExecutor(1) as pool:
        move = Move(sandbox, guest, there, spec, pool)
        call = pool.submit(move.send)
        try:
            until(lambda: call.done() or has_passed_the_marks())
            assert not call.done(), call.exception()
            marks = write_marks(sandbox, guest)
        finally:
            move.urge = Urge.COMPLETE
        call.result()
    sandbox.driver.destroy(guest, shared_disks=True)
    assert marks_after_a_boot(there, move.new) == marks


@pytest.mark.parametrize("where", ["apart", "shared"])
def test_a_resize_keeps_the_data_at_both_ends(hosts, sandbox, where):
    there, copies = hosts.other(where)
    old, spec = spawn(sandbox)
    marks, new = write_marks(sandbox, old), successor(old, shared=not copies)
    larger = replace(spec, flavor=replace(ROOMY, root_gb=2, ephemeral_gb=4))
    there.driver.receive(new, there.node_id, larger, sandbox.driver.send(old, 0), copy_disks=copies)
    assert marks_after_a_boot(there, new) == marks
    there.driver.power_on(new)
    write_marks(there, new)
    there.driver.destroy(new, shared_disks=copies)
    assert marks_after_a_boot(sandbox, old) == marks


def test_an_evacuation_on_shared_storage_keeps_the_data(hosts, sandbox):
    there, _ = hosts.other("shared")
    old, spec = spawn(sandbox)
    marks, new = write_marks(sandbox, old), successor(old, shared=True)
    sandbox.driver.power_off(old, 0)
    there.driver.rebuild(new, there.node_id, spec, keep_disks=True, start=False)
    sandbox.driver.destroy(old, shared_disks=False)
    assert marks_after_a_boot(there, new) == marks
