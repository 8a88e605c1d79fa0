"""What libvirt's storage does alike in files and in Ceph."""

import contextlib
import subprocess

import pytest

from harness.drivers.hosts import successor
from harness.drivers.libvirt_sandbox import qemu_img
from harness.drivers.sandbox import FLAVOR, new_guest, new_id, replace
from tests.drivers.contract import interrupt
from tests.drivers.libvirt.ceph_sandbox import OTHER_POOL, POOL, cluster, rbd_settings
from tests.drivers.libvirt.storage.stores import GIB, MIB, ROOMY, Site
from wharfinger.common.model import LocalDisk
from wharfinger.drivers.base import DriverError
from wharfinger.drivers.libvirt.parts import CONFIG, EPHEMERAL, NVRAM, RESCUE, ROOT, SWAP
from wharfinger.drivers.libvirt.storage import contents

pytestmark = pytest.mark.real

ROOMIER = replace(FLAVOR, root_gb=2, ephemeral_gb=3, swap_mb=16)
IN_CEPH = pytest.mark.real, pytest.mark.slow
# For what no backend has a say in, or the contract suite shows in Ceph.
in_files_only = pytest.mark.parametrize("new_host", ["qcow2"], indirect=True)
# Where ext4 and swap keep their labels.
LABEL_AT = {EPHEMERAL: 1024 + 120, SWAP: 1024 + 28}


@pytest.fixture(scope="module")
def ceph():
    with cluster() as ceph:
        yield ceph


@pytest.fixture
def site(tmp_path):
    with Site(tmp_path) as site:
        yield site


@pytest.fixture(params=["qcow2", pytest.param("rbd", marks=IN_CEPH)])
def new_host(request, site):
    def new_host(pool=POOL):
        ceph = request.getfixturevalue("ceph") if request.param == "rbd" else None
        return site.host(ceph=ceph, **rbd_settings(ceph, pool)) if ceph else site.host()

    return new_host


@pytest.fixture
def host(new_host):
    return new_host()


@pytest.fixture
def twin(site, host):
    return site.host(shares_with=host)


@pytest.fixture
def stranger(new_host):
    return new_host(OTHER_POOL)


def move(source, old, destination, flavor):
    copies = source.disks.storage_id() != destination.disks.storage_id()
    new, terms = successor(old, shared=not copies), source.disks.offer(old)
    destination.disks.receive(new, source.spec(flavor), terms, copy_disks=copies)
    return new


def label(host, guest, name):
    return host.read(guest, name, LABEL_AT[name]).partition(b"\0")[0]


def test_a_guest_gets_the_disks_of_its_flavor_ready_for_use(host):
    guest = host.make(ROOMY)
    assert host.sizes(guest) == {ROOT: GIB, EPHEMERAL: GIB, SWAP: 8 * MIB}
    assert host.read(guest, at=0) == b"image"
    assert (label(host, guest, EPHEMERAL), label(host, guest, SWAP)) == (b"ephemeral0", b"swap")
    assert b"config-2" in host.disk(guest, CONFIG).source.read_bytes()
    assert not [name for name in host.holdings(guest) if _is_open_to_all(host.instances / name)]
    host.disks.remove(guest, shared_disks=True)
    assert host.holdings(guest) == set()


def file_system(host, guest, name):
    """Its type and label, as blkid finds them."""
    qemu_img("convert", "-O", "raw", *host.opening(host.disk(guest, name)), raw := host.folder / "probed")
    command = [contents.find_program("blkid"), "--probe", "--output=export", raw]
    found = dict(line.split("=", 1) for line in subprocess.run(command, capture_output=True, text=True).stdout.split())
    raw.unlink()
    return found.get("TYPE"), found.get("LABEL")


def test_mapped_disks_have_their_sizes_and_file_systems_and_keep_their_data_in_a_resize(host, stranger):
    formats = {EPHEMERAL: "xfs", "ephemeral1": "vfat", "ephemeral2": None}
    ephemeral = (LocalDisk(name=name, size_mb=1024, file_system=kind) for name, kind in formats.items())
    mapped = (*ephemeral, LocalDisk(name=SWAP, size_mb=4, out_of_mb=ROOMIER.swap_mb))
    old = new_guest()
    host.disks.create(old, host.spec(ROOMIER, local_disks=mapped))
    assert host.sizes(old) == {ROOT: 2 * GIB, **dict.fromkeys(formats, GIB), SWAP: 4 * MIB}
    found = [file_system(host, old, name) for name in formats]
    assert found == [("xfs", "ephemeral0"), ("vfat", "ephemeral1"), ("ext4", "ephemeral2")]
    host.write(old, b"etcd", "ephemeral1")
    new, larger = successor(old, shared=False), replace(ROOMIER, ephemeral_gb=9, swap_mb=32)
    stranger.disks.receive(new, host.spec(larger, local_disks=mapped), host.disks.offer(old), copy_disks=True)
    assert stranger.sizes(new) == {ROOT: 2 * GIB, **dict.fromkeys(formats, GIB), SWAP: 32 * MIB}
    assert stranger.read(new, "ephemeral1") == b"etcd"
    stranger.disks.remove(new, shared_disks=True)
    assert stranger.holdings(new) == set()


@in_files_only
def test_the_default_file_system_follows_the_image_unless_the_operator_sets_one(host, monkeypatch):
    windows, flavor = replace(host.image, properties={"os_type": "windows"}), replace(FLAVOR, ephemeral_gb=1)
    assert file_system(host, host.make(flavor, windows), EPHEMERAL) == ("ntfs", "ephemeral0")
    host.defaults = ["default_ephemeral_format = ext3"]
    host.restart()
    assert file_system(host, host.make(flavor, windows), EPHEMERAL) == ("ext3", "ephemeral0")

    monkeypatch.setitem(contents.FORMATTERS, "ntfs", ("not-installed",))
    host.defaults = []
    host.restart()
    assert file_system(host, host.make(flavor, windows), EPHEMERAL) == (None, None)
    assert "ext4" in contents.file_systems()
    assert "ntfs" not in contents.file_systems()
    with pytest.raises(DriverError, match="not-installed is not installed"):
        host.disks.prepare(host.spec(flavor, local_disks=(LocalDisk(name=EPHEMERAL, file_system="ntfs"),)))


def _is_open_to_all(path):
    return path.exists() and not path.is_symlink() and path.suffix != ".mark" and path.stat().st_mode & 0o006


def test_guests_of_one_image_do_not_see_each_others_writes(host):
    first, second = host.make(mark=b"first"), host.make()
    assert (host.read(first), host.read(second), host.images.downloads) == (b"first", b"", [host.image.id])


def test_a_disk_is_never_smaller_than_its_image_and_a_failed_rebuild_keeps_the_old_one(host, tmp_path):
    qemu_img("create", "-f", "qcow2", tmp_path / "big", "3G")
    image = host.images.add((tmp_path / "big").read_bytes(), "qcow2")
    guest = host.make(mark=b"kept")
    before = host.holdings(guest), host.disk(guest, CONFIG).source.read_bytes()
    with pytest.raises(DriverError, match="needs a disk of 3 GB, and the flavor has 1 GB"):
        host.disks.create(guest, host.spec(image=image))
    assert (host.holdings(guest), host.disk(guest, CONFIG).source.read_bytes()) == before
    assert host.read(guest) == b"kept"
    host.disks.create(guest, host.spec(replace(FLAVOR, root_gb=0), image))
    assert (host.sizes(guest), host.read(guest), len(host.root_disks(guest))) == ({ROOT: 3 * GIB}, b"", 1)


def test_a_damaged_image_fails_without_naming_a_path(host, tmp_path):
    qemu_img("create", "-f", "qcow2", tmp_path / "image", "1M")
    data = bytearray((tmp_path / "image").read_bytes())
    data[23] = 99  # the cluster size
    with pytest.raises(DriverError, match=r"^The image cannot be opened[^/]*$"):
        host.make(image=host.images.add(bytes(data), "qcow2"))


@in_files_only
def test_an_image_that_names_a_file_reaches_no_program(host, tmp_path, monkeypatch):
    (tmp_path / "hosts-file").write_bytes(bytes(MIB))
    qemu_img("create", "-f", "qcow2", "-F", "raw", "-b", tmp_path / "hosts-file", tmp_path / "image")
    guest, programs, run = host.make(), set(), subprocess.run
    monkeypatch.setattr(subprocess, "run", lambda line, **options: programs.add(line[0]) or run(line, **options))
    for declared, message in [("qcow2", "backing file"), ("raw", "its content is qcow2")]:
        image = host.images.add((tmp_path / "image").read_bytes(), declared)
        with pytest.raises(DriverError, match=message):
            host.make(image=image)
        with pytest.raises(DriverError, match=message):
            host.disks.create_rescue(guest, image, host.spec())
    assert "xorriso" in programs
    assert "qemu-img" not in programs


@in_files_only
def test_a_rescue_disk_comes_with_a_config_drive_of_its_own_and_leaves_no_trace(host):
    guest = host.make(mark=b"own")
    before = host.holdings(guest)
    image = host.images.add(b"rescuer".ljust(MIB, b"\0"))
    for _ in range(2):
        host.disks.create_rescue(guest, image, host.spec(admin_password="for the rescue"))
    disks = host.drives(guest, rescue=True)
    assert disks.keys() == {RESCUE, ROOT, CONFIG}
    assert (host.read(guest, RESCUE, at=0), host.read(guest)) == (b"rescuer", b"own")
    assert b"for the rescue" in disks[CONFIG].source.read_bytes()
    assert b"for the rescue" not in host.disk(guest, CONFIG).source.read_bytes()
    host.disks.remove_rescue(guest)
    assert host.holdings(guest) == before


@in_files_only
def test_a_snapshot_needs_neither_its_image_nor_its_host(host, stranger):
    guest, image_id = host.make(mark=b"snapped"), new_id()
    before = host.holdings(guest)
    host.disks.snapshot(guest, image_id, None, contextlib.nullcontext())
    assert host.holdings(guest) == before
    assert len(host.images.data[image_id]) < 8 * MIB
    del host.images.data[host.image.id]
    copy = stranger.make(image=host.images.uploaded(image_id))
    assert (stranger.read(copy, at=0), stranger.read(copy)) == (b"image", b"snapped")


@in_files_only
def test_hosts_find_out_whether_they_share_storage(host, twin, stranger):
    found = host.disks.storage_id()
    host.restart()
    assert found == host.disks.storage_id() == twin.disks.storage_id() != stranger.disks.storage_id()


@pytest.mark.parametrize("where", ["twin", "stranger"])
def test_a_resize_grows_the_disks_and_a_revert_finds_the_old_ones_untouched(request, host, where):
    other, old = request.getfixturevalue(where), host.make(ROOMY, mark=b"root")
    host.write(old, b"ephemeral", EPHEMERAL)
    host.disks.create_nvram(old, host.folder / "compute.conf")
    before = host.holdings(old)
    new = move(host, old, other, ROOMIER)
    assert other.sizes(new) == {ROOT: 2 * GIB, EPHEMERAL: 3 * GIB, SWAP: 16 * MIB}
    assert (other.read(new, at=0), other.read(new), other.read(new, EPHEMERAL)) == (
        b"image",
        b"root",
        b"ephemeral",
    )
    assert label(other, new, SWAP) == b"swap"
    for name in (NVRAM, CONFIG):
        assert host.disk(old, name).source.read_bytes() == other.disk(new, name).source.read_bytes()
    other.write(new, b"regretted")
    other.disks.remove(new, shared_disks=where == "stranger")
    assert (host.holdings(old), host.read(old), host.sizes(old)[ROOT]) == (before, b"root", GIB)


@in_files_only
def test_a_confirmed_resize_on_shared_storage_frees_the_old_disks(host, twin):
    old = host.make(mark=b"root")
    new = move(host, old, twin, replace(FLAVOR, root_gb=2))
    assert len(twin.root_disks(new)) == 2
    host.disks.remove(old, shared_disks=False)
    assert (len(twin.root_disks(new)), twin.read(new, at=0), twin.read(new)) == (1, b"image", b"root")


@in_files_only
def test_a_move_on_shared_storage_that_changes_no_size_copies_nothing(host, twin):
    old = host.make()
    new = move(host, old, twin, replace(FLAVOR, vcpus=2))
    assert twin.disk(new) == host.disk(old)


@pytest.mark.parametrize("where", ["twin", "stranger"])
@in_files_only
def test_no_disk_is_made_smaller(request, host, where):
    other, old = request.getfixturevalue(where), host.make(replace(ROOMY, root_gb=2))
    with pytest.raises(DriverError, match="ephemeral disk has 1 GB, and cannot be made smaller"):
        move(host, old, other, replace(FLAVOR, root_gb=2))
    with pytest.raises(DriverError, match=r"needs a disk of 2 GB|larger than"):
        move(host, old, other, ROOMY)
    assert len({*host.root_disks(old), *other.root_disks(old)}) == 1


def test_an_evacuation_takes_the_disks_last_used_whatever_dead_hosts_still_hold(site, host, twin):
    first, third_host = host.make(mark=b"before the rebuild"), site.host(shares_with=host)
    second, third = successor(first, shared=True), successor(first, shared=True)
    twin.disks.adopt(second, host.spec())
    assert twin.read(second) == b"before the rebuild"
    twin.disks.create(second, host.spec())
    twin.write(second, b"after it")
    third_host.disks.adopt(third, host.spec())
    twin.disks.remove(second, shared_disks=False)
    host.disks.remove(first, shared_disks=False)
    assert (third_host.read(third), len(third_host.root_disks(third))) == (b"after it", 1)


@in_files_only
def test_an_evacuation_never_replaces_disks_that_do_not_suit_it_and_makes_them_if_there_are_none(host, twin):
    old = host.make(mark=b"kept")
    with pytest.raises(DriverError, match="not of this flavor's sizes"):
        twin.disks.adopt(successor(old, shared=True), host.spec(ROOMY))
    assert host.read(old) == b"kept"
    twin.disks.adopt(unborn := new_guest(), host.spec())
    assert twin.read(unborn, at=0) == b"image"


@in_files_only
def test_a_receive_that_is_interrupted_anywhere_is_finished_by_its_repeat(host, twin):
    old, spec = host.make(mark=b"carried"), host.spec(replace(FLAVOR, root_gb=2))
    terms, before = host.disks.offer(old), host.holdings(old)

    def receive():
        twin.disks.receive(new, spec, terms, copy_disks=False)

    new = successor(old, shared=True)
    length = interrupt(receive)
    for at in range(0, length, length // 12):
        twin.disks.remove(new, shared_disks=False)
        assert host.holdings(old) == before
        interrupt(receive, at)
        receive()
        assert (twin.read(new), len(twin.root_disks(new))) == (b"carried", 2)


@pytest.mark.parametrize("lost", ["its text", "the mark"])
def test_disks_that_no_mark_lists_are_found_by_the_names_of_the_release(host, lost):
    guest = host.make(mark=b"released")
    backend, maker = host.disks._backend, guest.claim_id[-12:]
    group, begun = f"{guest.server_id}_{maker}", f"begun.1_1g0g0m_{maker}"
    assert host.disk(guest).location in backend.read_mark(group, begun)
    backend.unmark(group, begun)
    if lost == "its text":
        backend.mark(group, begun)
    released = f"{group}_1_1g0g0m_{maker}_root" if host.ceph else f"{group}.disks/1_1g0g0m_{maker}.root.qcow2"
    assert (host.disk(guest).location, host.read(guest)) == (released, b"released")
    host.disks.remove(guest, shared_disks=True)
    assert host.holdings(guest) == set()
