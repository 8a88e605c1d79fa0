"""A full disk fails the operation and loses nothing. Each call is tried with more and more room, until it fits."""

import contextlib
import itertools
import os
import shutil

import pytest

from harness.drivers.hosts import successor
from harness.drivers.libvirt_sandbox import LibvirtSandbox
from harness.drivers.mount_namespaces import MountNamespace
from harness.drivers.sandbox import FLAVOR, new_guest, new_id, replace
from harness.machine import missing
from tests.drivers.contract import LARGER
from tests.drivers.libvirt.storage.stores import MIB, Site
from wharfinger.common.errors import Unreachable
from wharfinger.common.model import Power
from wharfinger.compute.journal import DiskReserve, Entry, Journal
from wharfinger.drivers import programs
from wharfinger.drivers.base import DriverError

pytestmark = pytest.mark.real

STEP = 192 * 1024
NO_ROOM = "No space left on device"
MARK = b"precious"


@contextlib.contextmanager
def leaving(folder, free_bytes):
    ballast = folder / "ballast"
    with ballast.open("wb") as file:
        os.posix_fallocate(file.fileno(), 0, shutil.disk_usage(folder).free - free_bytes)
    try:
        yield
    finally:
        ballast.unlink()


def squeeze(folder, call, check):
    """`check` is called after each failure."""
    for free_bytes in itertools.count(0, STEP):
        with leaving(folder, free_bytes):
            try:
                call()
                break
            except (DriverError, OSError) as error:
                assert NO_ROOM in str(error)  # noqa: PT017 - the last try raises nothing
        check()
    assert free_bytes > STEP


@pytest.fixture
def on_small_disk(tmp_path):
    """Runs a test in a room where a host's disks and its state are on a file system of their own."""

    def run(test):
        with Site(small) as site, Site(tmp_path) as elsewhere:
            elsewhere.images = site.images
            test(site.host(), elsewhere.host())

    small = tmp_path / "small"
    small.mkdir()
    with contextlib.closing(MountNamespace()) as room:
        if not room.is_isolated:
            missing("This needs root, for a mount namespace.")
        room.shrink(small, 16 * 1024)
        yield lambda test: room.run(run, test)


def files_of(host, guest):
    return {name for name in host.holdings(guest) if (host.instances / name).stat().st_blocks}


def test_a_rebase_that_cannot_write_its_header_names_the_full_disk():
    said = "qemu-img: Could not change the backing file to 'base': No space left in the file header"
    assert NO_ROOM in str(programs.failure("set a disk's backing file", said))


def test_a_spawn(on_small_disk):
    def test(host, _):
        guest = new_guest()

        def check():
            assert files_of(host, guest) == set()
            assert not list(host.instances.rglob("*.partial"))

        squeeze(host.folder, lambda: host.disks.create(guest, host.spec(replace(FLAVOR, swap_mb=8))), check)
        assert host.read(guest, at=0) == b"image"

    on_small_disk(test)


@pytest.mark.parametrize("operation", ["rebuild", "resize", "snapshot", "rescue"])
def test_a_call_on_a_guest_that_has_data(on_small_disk, operation):
    def test(host, _):
        guest, image_id = host.make(mark=MARK), new_id()
        before, terms, resized = files_of(host, guest), host.disks.offer(guest), successor(guest, shared=True)
        calls = {
            "rebuild": lambda: host.disks.create(guest, host.spec()),
            "resize": lambda: host.disks.receive(resized, host.spec(LARGER), terms, copy_disks=False),
            "snapshot": lambda: host.disks.snapshot(guest, image_id, None, contextlib.nullcontext()),
            "rescue": lambda: host.disks.create_rescue(guest, host.image, host.spec()),
        }

        def check():
            host.disks.remove(resized, shared_disks=False)
            assert (host.read(guest), files_of(host, guest)) == (MARK, before)
            assert image_id not in host.images.data

        squeeze(host.folder, calls[operation], check)
        if operation == "snapshot":
            guest = host.make(image=host.images.uploaded(image_id))
        assert host.read(resized if operation == "resize" else guest) == (b"" if operation == "rebuild" else MARK)

    on_small_disk(test)


def test_a_receive(on_small_disk):
    def test(host, source):
        old = source.make(mark=MARK)
        new, terms = successor(old, shared=False), source.disks.offer(old)

        def check():
            assert (source.read(old), host.root_disks(new)) == (MARK, [])

        squeeze(host.folder, lambda: host.disks.receive(new, source.spec(LARGER), terms, copy_disks=True), check)
        assert (host.read(new, at=0), host.read(new)) == (b"image", MARK)

    on_small_disk(test)


def test_disks_can_be_removed_with_no_room_at_all(on_small_disk):
    def test(host, _):
        old = host.make()
        new = successor(old, shared=True)
        host.disks.receive(new, host.spec(LARGER), host.disks.offer(old), copy_disks=False)
        for guest, last in ((old, False), (new, True)):
            with leaving(host.folder, 0):
                host.disks.remove(guest, shared_disks=last)
        assert host.holdings(old) == set()

    on_small_disk(test)


def test_the_journal_takes_orders_with_no_room_at_all_and_its_reserve_comes_back(on_small_disk):
    def test(host, _):
        entries, reserve = [Entry(claim_id=new_id(), epoch=1) for _ in range(50)], host.folder / "reserve"
        with (
            contextlib.closing(Journal(host.folder / "without")) as without,
            contextlib.closing(Journal(host.folder / "with", DiskReserve(reserve))) as journal,
        ):
            whole = reserve.stat().st_size
            with leaving(host.folder, 0):
                with pytest.raises(Unreachable, match="full"):
                    without.record(entries)
                for entry in entries:
                    journal.record([entry])
                assert (len(journal.live), reserve.stat().st_size < whole) == (len(entries), True)
            journal.record(entries)
            assert reserve.stat().st_size == whole

    on_small_disk(test)


@pytest.mark.real
def test_a_running_guest_runs_on_when_its_snapshot_does_not_fit(tmp_path):
    with LibvirtSandbox(tmp_path) as sandbox:
        if not sandbox.mounts.is_isolated:
            missing("This needs root, for a mount namespace.")
        owner = sandbox.instances.stat()
        sandbox.mounts.shrink(sandbox.instances, 32 * 1024)
        sandbox.mounts.run(os.chown, sandbox.instances, owner.st_uid, owner.st_gid)
        sandbox.mounts.run(os.chmod, sandbox.instances, owner.st_mode)
        (sandbox.folder / "state" / "known-storage").write_text("")
        sandbox.restart_daemon()
        guest, image_id = sandbox.spawn(sandbox.spec(image=sandbox.images.add(b"x" * 8 * MIB))), new_id()
        another = sandbox.spec(image=sandbox.images.add(b"y" * MIB))

        def fail():
            with leaving(sandbox.instances, MIB):
                for call in (lambda: sandbox.driver.snapshot(guest, image_id), lambda: sandbox.spawn(another)):
                    with pytest.raises(DriverError, match=rf"^[^/]*{NO_ROOM}\.$"):
                        call()

        sandbox.mounts.run(fail)
        assert (sandbox.driver.power(guest), image_id in sandbox.images.data) == (Power.RUNNING, False)
        sandbox.driver.snapshot(guest, image_id)
        assert sandbox.images.data[image_id].count(b"x") >= 8 * MIB
        assert len(sandbox.images.data[image_id]) < 10 * MIB
