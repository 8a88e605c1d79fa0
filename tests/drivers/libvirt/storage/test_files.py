"""Disks in qcow2 files: what a move copies, what it refuses, and which images stay cached."""

import contextlib
import json
import os
import shutil
import stat
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness.drivers.hosts import successor
from harness.drivers.libvirt_sandbox import qemu_img
from harness.drivers.sandbox import FLAVOR, new_guest, new_id, replace
from harness.machine import missing
from tests.drivers.contract import interrupt
from tests.drivers.libvirt.storage.stores import GIB, IMAGE_DATA, MIB, ROOMY, Site, begun_mark, rename_disks
from wharfinger.common.model import Image
from wharfinger.drivers.base import DriverError, HypervisorUnavailable
from wharfinger.drivers.libvirt.parts import CONFIG, EPHEMERAL, RESCUE, ROOT, default_files
from wharfinger.drivers.libvirt.storage.guest_folder import GuestFolder
from wharfinger.drivers.storage_id import storage_id

pytestmark = pytest.mark.real

QEMU_USER = 64055


@pytest.fixture
def site(tmp_path):
    with Site(tmp_path) as site:
        yield site


@pytest.fixture
def host(site):
    return site.host(remove_unused_images_after=0)


@pytest.fixture
def other(site):
    return site.host(remove_unused_images_after=0)


def receive(host, other, old, terms=None, **spec):
    new = successor(old, shared=False)
    other.disks.receive(new, host.spec(**spec), terms or host.disks.offer(old), copy_disks=True)
    return new


def with_parts(terms, **parts):
    manifest = json.loads(terms["disks_manifest"])
    manifest["parts"] = {name: part for name, part in (manifest["parts"] | parts).items() if part}
    return terms | {"disks_manifest": json.dumps(manifest)}


def test_hosts_that_probe_one_folder_at_once_and_by_different_paths_agree(tmp_path):
    (tmp_path / "exported").mkdir()
    (tmp_path / "mounted").symlink_to("exported")
    with ThreadPoolExecutor(8) as pool:
        found = set(pool.map(storage_id, [tmp_path / "exported", tmp_path / "mounted"] * 8))
    assert len(found) == 1
    assert storage_id(tmp_path / "apart") not in found


def test_disks_work_wherever_their_folder_is_mounted(site, host, tmp_path):
    guest = host.make(mark=b"moved")
    elsewhere = site.host(instances=host.instances.rename(tmp_path / "a, b: c"))
    assert (elsewhere.read(guest, at=0), elsewhere.read(guest)) == (b"image", b"moved")


def test_a_copied_disk_rests_on_the_new_hosts_own_cache(host, other):
    new = receive(host, other, host.make(mark=b"copied"))
    shutil.rmtree(host.instances)
    other.disks.maintain()
    assert (other.read(new, at=0), other.read(new)) == (b"image", b"copied")
    assert [path.read_bytes() for path in other.cached()] == [IMAGE_DATA]


@pytest.mark.parametrize("why", ["deleted", "not the one in the order"])
def test_an_image_that_cannot_be_downloaded_travels_with_the_disk_and_stays_out_of_the_cache(site, host, other, why):
    old, third = host.make(mark=b"copied"), site.host()
    image = host.image if why == "deleted" else other.image
    del host.images.data[host.image.id]
    new = receive(host, other, old, image=image)
    last = receive(other, third, new, image=image)
    host.disks.remove(old, shared_disks=True)
    other.disks.remove(new, shared_disks=True)
    assert (third.read(last, at=0), third.read(last)) == (b"image", b"copied")
    assert other.cached() == third.cached() == []
    assert other.holdings(new) == set()


def test_a_copy_that_is_interrupted_anywhere_is_finished_by_its_repeat_after_both_daemons_restarted(host, other):
    old = host.make(mark=b"carried")
    terms = host.disks.offer(old)
    # The first call also downloads the image.
    receive(host, other, old)
    new = successor(old, shared=False)

    def attempt():
        other.disks.receive(new, host.spec(), terms, copy_disks=True)

    length = interrupt(attempt)
    for at in range(0, length, length // 8):
        other.disks.remove(new, shared_disks=True)
        interrupt(attempt, at)
        host.restart()
        other.restart()
        attempt()
        assert (other.read(new), len(other.root_disks(new))) == (b"carried", 2)


def test_a_repeated_receive_keeps_what_the_guest_has_written_since(host, other):
    old = host.make(mark=b"before")
    terms = host.disks.offer(old)
    new = receive(host, other, old, terms)
    other.write(new, b"since")
    other.disks.receive(new, host.spec(), terms, copy_disks=True)
    assert other.read(new) == b"since"


def test_an_offer_ends_when_it_is_withdrawn_or_its_guest_goes(host, other):
    old = host.make()
    for end in (lambda: host.disks.withdraw(old), lambda: host.disks.remove(old, shared_disks=False)):
        terms = host.disks.offer(old)
        end()
        with pytest.raises(DriverError, match="no longer offers this transfer"):
            receive(host, other, old, terms)


def test_a_receive_gives_way_to_a_later_order_and_to_a_daemon_that_stops(host, other):
    old = host.make()
    new, terms = successor(old, shared=False), host.disks.offer(old)
    other.superseded.add(new)
    with pytest.raises(DriverError, match="newer request interrupted"):
        other.disks.receive(new, host.spec(), terms, copy_disks=True)
    other.close()
    with pytest.raises(HypervisorUnavailable):
        receive(host, other, old, terms)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-f", "qcow2", "-F", "raw", "-b", "{}"], "backing file"),
        (["-f", "qcow2", "-o", "data_file={}"], "data_file"),
        (["-f", "vmdk"], "its content is vmdk"),
    ],
)
def test_what_another_host_sends_is_inspected_like_an_image(host, other, tmp_path, options, message):
    (tmp_path / "hosts-file").write_bytes(bytes(MIB))
    qemu_img("create", "-f", "qcow2", tmp_path / "honest", "1M")
    old = host.make(image=host.images.add((tmp_path / "honest").read_bytes(), "qcow2"))
    (base,) = host.cached()
    qemu_img("create", *(each.format(tmp_path / "hosts-file") for each in options), base, "1M")
    with pytest.raises(DriverError, match=message):
        receive(host, other, old)
    assert other.root_disks(old) == []


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda terms: {"disks_port": "1"}, "cannot be understood"),
        (lambda terms: terms | {"disks_manifest": "{"}, "cannot be understood"),
        (lambda terms: with_parts(terms, root={"format": "vmdk"}), "cannot be understood"),
        (lambda terms: with_parts(terms, root={"format": "raw"}), "cannot be understood"),
        (lambda terms: with_parts(terms, root=None), "does not offer the guest's root disk"),
        (lambda terms: with_parts(terms, tpm={"format": "raw"}), "a file that this host does not know"),
        (lambda terms: terms | {"disks_manifest": '{"set_name": "../x", "parts": {}}'}, "named in a way"),
    ],
)
def test_an_offer_that_makes_no_sense_is_refused(host, other, spoil, message):
    old = host.make()
    with pytest.raises(DriverError, match=message):
        receive(host, other, old, spoil(host.disks.offer(old)))
    assert other.root_disks(old) == []


def test_a_live_migration_finds_blank_disks_of_the_right_size_and_the_guests_own_config_drive(host, other):
    flavor = replace(FLAVOR, root_gb=0, ephemeral_gb=1)
    old = host.make(flavor)
    new = successor(old, shared=False)
    host.disks.send_files(old, other.disks.expect(new, host.spec(flavor), copy_disks=True))
    assert other.sizes(new) == host.sizes(old) == {ROOT: MIB, EPHEMERAL: GIB}
    assert other.disk(new, CONFIG).source.read_bytes() == host.disk(old, CONFIG).source.read_bytes()
    with pytest.raises(DriverError, match="not on the shared storage"):
        other.disks.expect(successor(old, shared=True), host.spec(flavor), copy_disks=False)


def test_a_live_migration_needs_no_image_whose_virtual_size_is_known(other):
    deleted, new = Image(id="deleted", disk_format="qcow2", virtual_size=3 * MIB), new_guest()
    other.disks.expect(new, other.spec(replace(FLAVOR, root_gb=0), deleted), copy_disks=True)
    assert other.sizes(new) == {ROOT: 3 * MIB}


def test_a_guest_without_a_config_drive_gets_none_by_a_rescue_or_a_move_and_no_password_is_written(host, other):
    spec, old = host.spec(no_config_drive=True, admin_password="secret"), new_guest()
    host.disks.create(old, spec)
    host.disks.create_rescue(old, host.image, spec)
    assert host.drives(old, rescue=True).keys() == {RESCUE, ROOT}
    live, cold = successor(old, shared=False), successor(old, shared=False)
    host.disks.send_files(old, other.disks.expect(live, spec, copy_disks=True))
    other.disks.receive(cold, spec, host.disks.offer(old), copy_disks=True)
    for store, guest in ((host, old), (other, live), (other, cold)):
        assert store.drives(guest).keys() == {ROOT}
        assert not list(store.instances.rglob("*.iso"))


def test_an_image_stays_cached_while_any_hosts_disk_or_rescue_rests_on_it(site, host):
    twin = site.host(shares_with=host)
    guest = twin.make()
    twin.disks.create_rescue(guest, host.image, twin.spec())
    for remove, left in [
        (lambda: None, 2),
        (lambda: twin.disks.remove_rescue(guest), 1),
        (lambda: twin.disks.remove(guest, shared_disks=False), 1),
        (lambda: twin.disks.remove(guest, shared_disks=True), 0),
    ]:
        remove()
        host.disks.maintain()
        assert len(host.cached()) == left


@pytest.mark.parametrize("seconds", [-1, 3600])
def test_an_unused_image_stays_as_long_as_the_operator_says(host, seconds):
    host.disks.remove(host.make(), shared_disks=True)
    host.restart(remove_unused_images_after=seconds)
    host.disks.maintain()
    assert len(host.cached()) == 1


def test_the_daemon_can_open_a_guests_files_after_libvirtd_has_given_them_to_qemus_user(host, other):
    if os.geteuid() or not shutil.which("setpriv"):
        missing("This needs root and setpriv, to change files' owners and then to do without privilege.")
    made = host.make()
    host.disks.create_rescue(made, host.image, host.spec())
    # Its base travels too.
    host.images.data.clear()
    receive(host, other, made)
    awaited = successor(made, shared=False)
    host.disks.send_files(made, other.disks.expect(awaited, host.spec(), copy_disks=True))

    everything = (path for store in (host, other) for path in store.instances.glob(f"{made.server_id}*/*"))
    files = [path for path in everything if not path.is_symlink() and path.suffix != ".mark"]
    assert {path.suffix for path in files} == {".qcow2", ".base", ".iso", ".log"}
    for path in files:
        os.chown(path, QEMU_USER, QEMU_USER)
        assert not path.stat().st_mode & stat.S_IRWXO
    subprocess.run(["setpriv", "--bounding-set=-all", "--inh-caps=-all", "head", "-qc0", *files], check=True)


def test_qemus_user_can_reach_the_file_into_which_it_copies_a_running_guests_disk(host):
    guest = host.make()
    files = default_files(guest.server_id, guest.claim_id)
    with GuestFolder(host.instances, guest.server_id, files).scratch() as scratch:
        assert all(folder.stat().st_mode & stat.S_IXOTH for folder in (scratch, scratch.parent, host.instances))


def test_folders_inherit_their_group_without_the_chmod_that_the_systemd_unit_forbids(host, monkeypatch):
    def restricted(path, mode, *, chmod=os.chmod, **options):
        assert not mode & stat.S_ISGID
        chmod(path, mode, **options)

    host.instances.chmod(0o2751)
    monkeypatch.setattr(os, "chmod", restricted)
    umask = os.umask(0o022)
    try:
        root = host.disk(host.make()).source
    finally:
        os.umask(umask)
    assert root.parent.stat().st_mode & stat.S_ISGID


def test_raw_disks_with_other_names_are_used_where_they_are_by_every_host_of_the_storage(site, host, other):
    old, twin = host.make(ROOMY, mark=b"kept"), site.host(shares_with=host)
    rename_disks(host.instances, old)
    evacuated, image_id = successor(old, shared=True), new_id()
    twin.disks.adopt(evacuated, host.spec(ROOMY))
    host.disks.remove(old, shared_disks=False)
    assert (twin.disk(evacuated).source, twin.read(evacuated)) == (host.instances / old.server_id / "disk", b"kept")

    twin.disks.snapshot(evacuated, image_id, None, contextlib.nullcontext())
    assert other.read(other.make(image=host.images.uploaded(image_id))) == b"kept"
    moved = receive(twin, other, evacuated, flavor=ROOMY)
    assert (other.read(moved, at=0), other.read(moved), other.sizes(moved)) == (
        b"image",
        b"kept",
        twin.sizes(evacuated),
    )

    resized = successor(old, shared=True)
    host.disks.receive(resized, host.spec(replace(ROOMY, root_gb=2)), twin.disks.offer(evacuated), copy_disks=False)
    twin.disks.remove(evacuated, shared_disks=False)
    assert (host.read(resized), host.sizes(resized)[ROOT]) == (b"kept", 2 * GIB)
    assert not (host.instances / old.server_id).exists()


@pytest.mark.parametrize("location", ["{victim}", "/{victim}", "{own}/../{victim}"])
def test_a_list_of_disks_cannot_lead_to_the_disk_of_another_server(host, location):
    guest, victim = host.make(), host.make(mark=b"private")
    mark, own = begun_mark(host.instances, guest), host.disk(guest).location
    forged = location.format(victim=host.disk(victim).location, own=own.partition("/")[0])
    mark.write_text(mark.read_text().replace(own, forged))
    for call in (lambda: host.disks.parts(guest), lambda: host.disks.remove(guest, shared_disks=True)):
        with pytest.raises(DriverError, match="named in a way"):
            call()
    assert host.read(victim) == b"private"


def test_a_disk_is_not_offered_without_its_backing_file(host):
    guest = host.make()
    (link,) = host.disk(guest).source.parent.glob("*.base")
    link.unlink()
    with pytest.raises(DriverError, match="backing file that the host does not manage"):
        host.disks.offer(guest)
