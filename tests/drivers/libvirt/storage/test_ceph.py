"""What is particular to disks in Ceph. The contract suite and test_storage.py run on it too."""

import contextlib
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import until
from harness.drivers.hosts import successor
from harness.drivers.libvirt_sandbox import emulators, qemu_img
from harness.drivers.sandbox import FLAVOR, new_guest, new_id, replace
from tests.drivers.contract import LARGER, no_urge
from tests.drivers.libvirt.ceph_sandbox import (
    GLANCE_POOL,
    OTHER_POOL,
    POOL,
    SECRET_UUID,
    USER,
    CephSandbox,
    cluster,
    rbd_settings,
)
from tests.drivers.libvirt.storage.stores import GIB, IMAGE_DATA, MIB, Site
from wharfinger.common.errors import SetupError
from wharfinger.common.model import Power
from wharfinger.drivers.base import DriverError, HypervisorUnavailable
from wharfinger.drivers.libvirt.storage.rbd import EXPORTED

pytestmark = pytest.mark.real
slow = pytest.mark.slow

# It counts its boots on the disk, well past the file system.
COUNT_BOOTS = b"""
marks=$(dd if=/dev/vda bs=512 skip=1000000 count=1 2>/dev/null | tr -d '\\0')x
printf $marks | dd of=/dev/vda bs=512 seek=1000000 conv=fsync 2>/dev/null
echo "BOOTS $marks"
"""


@pytest.fixture(scope="module")
def ceph():
    with cluster() as ceph:
        yield ceph


@pytest.fixture
def site(tmp_path):
    with Site(tmp_path) as site:
        yield site


@pytest.fixture
def new_host(site, ceph):
    return lambda pool=POOL, **settings: site.host(ceph=ceph, **rbd_settings(ceph, pool) | settings)


@pytest.fixture
def sandbox(ceph, tmp_path):
    with CephSandbox(tmp_path, ceph) as sandbox:
        yield sandbox


def parent_of(host, guest):
    parent = host.ceph.ask("rbd", "info", host.disk(guest).source.name)["parent"]
    return parent["pool"], parent["image"]


def put_in_glance(host, data, tmp_path):
    """As Glance's rbd store keeps an image."""
    image = host.images.add(data)
    (tmp_path / "upload").write_bytes(data)
    host.ceph.run("rbd", "import", tmp_path / "upload", f"{GLANCE_POOL}/{image.id}")
    for verb in ("create", "protect"):
        host.ceph.run("rbd", "snap", verb, f"{GLANCE_POOL}/{image.id}@snap")
    return image


def test_a_guest_runs_on_a_clone_and_keeps_its_data_through_a_resize_and_a_snapshot(sandbox, ceph):
    old, image_id = sandbox.spawn(), new_id()
    (emulator,) = emulators(old.server_id)
    assert '"driver":"rbd"' in " ".join(emulator.cmdline())
    assert ceph.key(USER) not in " ".join(emulator.cmdline())
    offer, new = sandbox.driver.send(old, 0), successor(old, shared=True)
    sandbox.write(old, b"in Ceph")
    sandbox.driver.receive(new, sandbox.node_id, sandbox.spec(flavor=LARGER), offer, copy_disks=False)
    sandbox.driver.power_on(new)
    sandbox.driver.destroy(old, shared_disks=False)
    (root,) = (name for name in ceph.images(POOL) if old.server_id in name)
    found = ceph.ask("rbd", "info", f"{POOL}/{root}")
    assert (found["size"], found["parent"]["pool"]) == (2 * GIB, POOL)
    sandbox.driver.snapshot(new, image_id)
    assert len(sandbox.images.data[image_id]) < 8 * MIB
    assert b"in Ceph" in sandbox.images.data[image_id]
    sandbox.driver.destroy(new, shared_disks=True)
    assert sandbox.traces(new) == []


@slow
def test_what_a_guest_writes_outlasts_a_live_migration_and_the_crash_of_its_new_host(sandbox):
    def boots(host, guest):
        return re.findall(r"^BOOTS (x+)", host.wait_for_boot(guest), re.MULTILINE)

    spec = sandbox.bootable_spec(user_data=COUNT_BOOTS)
    first = sandbox.spawn(spec)
    assert boots(sandbox, first) == ["x"]
    second, third = successor(first, shared=True), successor(first, shared=True)
    with sandbox.neighbour(shared=True) as other:
        offer = other.driver.listen(second, other.node_id, spec, copy_disks=False)
        sandbox.driver.send_live(first, offer, copy_disks=False, urge=no_urge)
        other.driver.stop_listening(second)
        sandbox.driver.destroy(first, shared_disks=False)
        assert other.driver.power(second) is Power.RUNNING
        # It has no time to give up its lock on the disk.
        emulators(first.server_id)[0].kill()
        sandbox.driver.rebuild(third, sandbox.node_id, spec, keep_disks=True, start=True)
        assert boots(sandbox, third) == ["xx"]
        other.driver.destroy(second, shared_disks=False)
    assert sandbox.driver.power(third) is Power.RUNNING


@slow
def test_hosts_that_want_an_image_at_once_share_one_copy_which_goes_with_its_last_clone(new_host, ceph):
    hosts = [new_host(OTHER_POOL, remove_unused_images_after=0) for _ in range(2)]
    image = hosts[0].image
    with ThreadPoolExecutor(4) as pool:
        guests = list(pool.map(lambda host: host.make(image=image), hosts * 2))
    (base,) = {parent_of(hosts[0], guest)[1] for guest in guests}
    assert [name for name in ceph.images(OTHER_POOL) if name.startswith(base)] == [base]
    hosts[0].disks.maintain()
    hosts[0].images.downloads.clear()
    guests.append(hosts[0].make(image=image))
    assert (hosts[0].cached(), hosts[0].images.downloads, hosts[0].read(guests[-1], at=0)) == ([], [], b"image")
    for guest in guests:
        hosts[0].disks.remove(guest, shared_disks=True)
    hosts[1].disks.maintain()
    assert base not in ceph.images(OTHER_POOL)


@slow
def test_an_image_that_is_too_large_for_the_flavor_never_enters_the_pool(new_host, ceph, tmp_path):
    host = new_host()
    qemu_img("create", "-f", "qcow2", tmp_path / "big", "3G")
    before = set(ceph.images(POOL))
    with pytest.raises(DriverError, match="needs a disk of 3 GB"):
        host.make(image=host.images.add((tmp_path / "big").read_bytes(), "qcow2"))
    assert set(ceph.images(POOL)) == before


@slow
def test_a_raw_image_in_glances_pool_is_cloned_without_a_download_unless_it_lies(new_host, tmp_path):
    host = new_host(images_rbd_glance_pool=GLANCE_POOL)
    image = put_in_glance(host, IMAGE_DATA, tmp_path)
    guest = host.make(image=image)
    assert (parent_of(host, guest), host.read(guest, at=0)) == ((GLANCE_POOL, image.id), b"image")
    assert host.images.downloads == []
    assert parent_of(host, host.make())[0] == POOL
    qemu_img("create", "-f", "qcow2", tmp_path / "liar", "1M")
    with pytest.raises(DriverError, match="declared as raw, but its content is qcow2"):
        host.make(image=put_in_glance(host, (tmp_path / "liar").read_bytes(), tmp_path))


@slow
def test_a_snapshot_that_a_killed_daemon_left_hinders_neither_the_next_nor_a_delete(new_host, ceph):
    host, image_id = new_host(), new_id()
    guest = host.make()
    name = host.disk(guest).source.name
    ceph.run("rbd", "snap", "create", f"{name}@{EXPORTED}")
    host.write(guest, b"written since")
    host.disks.snapshot(guest, image_id, None, contextlib.nullcontext())
    assert b"written since" in host.images.data[image_id]
    assert ceph.ask("rbd", "snap", "ls", name) == []
    ceph.run("rbd", "snap", "create", f"{name}@{EXPORTED}")
    host.disks.remove(guest, shared_disks=True)
    assert host.holdings(guest) == set()


@slow
def test_a_guest_moves_from_files_to_ceph_and_back(site, new_host):
    in_files, in_ceph = site.host(), new_host()
    guest = in_files.make(replace(FLAVOR, root_gb=0), mark=b"travelled")
    for source, destination in ((in_files, in_ceph), (in_ceph, in_files)):
        terms, guest = source.disks.offer(guest), successor(guest, shared=False)
        destination.disks.receive(guest, in_files.spec(replace(FLAVOR, root_gb=0)), terms, copy_disks=True)
        assert (destination.read(guest, at=0), destination.read(guest)) == (b"image", b"travelled")


@slow
def test_while_ceph_is_silent_the_host_still_reports_and_no_disk_is_taken_for_gone(new_host, ceph):
    host = new_host()
    guest = host.make(mark=b"kept")
    host.restart(rbd_connect_timeout=2)
    reported = until(lambda: _report(host))
    with ceph.silent():
        assert _report(host) == reported
        with pytest.raises(HypervisorUnavailable):
            host.disks.adopt(successor(guest, shared=True), host.spec())
        with pytest.raises(HypervisorUnavailable):
            host.disks.remove(guest, shared_disks=True)
    host.restart()
    assert host.read(guest) == b"kept"


def _report(host):
    try:
        return host.disks.storage_id(), host.disks.total_gb()
    except HypervisorUnavailable:
        return None


@slow
def test_a_full_pool_fails_spawns_and_resizes_and_neither_loses_nor_leaks_a_disk(new_host, ceph):
    ceph.add_pools("small")
    ceph.add_user(USER + "-small", "small")
    host = new_host("small", rbd_user=USER + "-small")
    old, doomed = host.make(mark=b"kept"), host.make()
    new = successor(old, shared=True)
    ceph.set_quota("small", MIB // 4)
    until(lambda: ceph.is_full("small"), interval=1)
    host.restart(rbd_connect_timeout=8)
    for call in (
        host.make,
        lambda: host.disks.receive(new, host.spec(LARGER), host.disks.offer(old), copy_disks=False),
    ):
        with pytest.raises(DriverError, match=r"No space left|quota exceeded"):
            call()
    host.disks.remove(new, shared_disks=False)
    # Some releases of Ceph need room to remove an image.
    with contextlib.suppress(DriverError):
        host.disks.remove(doomed, shared_disks=True)
        assert host.holdings(doomed) == set()
    ceph.set_quota("small", 5 * GIB)
    until(lambda: not ceph.is_full("small"), interval=1)
    host.restart()
    host.disks.remove(doomed, shared_disks=True)
    assert (host.holdings(doomed), len(host.root_disks(old))) == (set(), 1)
    assert (host.disks.total_gb(), host.read(old)) == (5, b"kept")


@slow
@pytest.mark.parametrize("settings", [{"rbd_user": "nobody"}, {"images_rbd_pool": "misspelt"}], ids=["user", "pool"])
def test_a_host_that_ceph_does_not_know_offers_no_storage_and_claims_to_have_removed_nothing(new_host, settings):
    host = new_host(**settings)
    with pytest.raises(HypervisorUnavailable):
        host.disks.total_gb()
    with pytest.raises((HypervisorUnavailable, DriverError)):
        host.disks.remove(new_guest(), shared_disks=True)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rbd_user": USER}, "both"),
        ({"rbd_secret_uuid": SECRET_UUID}, "both"),
        ({"rbd_user": USER, "rbd_secret_uuid": "the key itself"}, "must be the UUID"),
        ({"images_rbd_ceph_conf": "/no/such/ceph.conf"}, "there is no file"),
        ({"images_rbd_pool": "vms:conf=x"}, "images_rbd_pool"),
    ],
)
def test_a_configuration_that_can_never_work_is_refused(site, settings, message):
    with pytest.raises(SetupError, match=message):
        site.host(images_type="rbd", **settings)
