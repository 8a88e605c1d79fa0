"""A host whose storage is not the one that it has used."""

import contextlib
import shutil

import pytest

from harness.drivers.libvirt_sandbox import LibvirtSandbox
from harness.drivers.sandbox import FakeSandbox, new_guest, new_id
from tests.drivers.libvirt.storage.stores import Site
from wharfinger.common.actions import Urge
from wharfinger.common.model import Offer, Power
from wharfinger.drivers.base import HostImpaired


@pytest.fixture(scope="module", params=[FakeSandbox, pytest.param(LibvirtSandbox, marks=pytest.mark.real)])
def sandbox(request, tmp_path_factory):
    with request.param(tmp_path_factory.mktemp("host")) as sandbox:
        yield sandbox


@pytest.fixture
def guest(sandbox):
    guest = sandbox.spawn()
    sandbox.driver.power_off(guest, 0)
    yield guest
    sandbox.destroy_all()


@contextlib.contextmanager
def unmounted(folder):
    away = folder.rename(folder.with_name("away"))
    folder.mkdir()
    try:
        yield
    finally:
        shutil.rmtree(folder)
        away.rename(folder)


def restart(sandbox):
    sandbox.driver.close()
    sandbox.driver = sandbox.make_driver()


@pytest.mark.parametrize("at_start", [True, False])
def test_a_host_serves_nothing_from_a_bare_mount_point_and_goes_on_once_it_is_mounted(sandbox, guest, at_start):
    before = sandbox.driver.nodes()[0].storage_id
    with unmounted(sandbox.instances):
        if at_start:
            restart(sandbox)
        for call in (
            sandbox.driver.nodes,
            sandbox.spawn,
            lambda: sandbox.driver.power_on(guest),
            lambda: sandbox.driver.destroy(guest, shared_disks=True),
        ):
            with pytest.raises(HostImpaired, match=r"instances_path.* is missing or not mounted"):
                call()
        assert list(sandbox.instances.iterdir()) == []
    assert sandbox.driver.nodes()[0].storage_id == before
    sandbox.driver.power_on(guest)
    assert sandbox.driver.power(guest) is Power.RUNNING


@pytest.mark.real
def test_storage_that_gives_errors_fails_no_order_since_a_live_migration_may_be_under_way(tmp_path):
    with LibvirtSandbox(tmp_path) as sandbox:
        marker = sandbox.instances / ".storage-id"
        kept = marker.rename(tmp_path / "kept")
        marker.mkdir()
        try:
            with pytest.raises(HostImpaired, match="storage cannot be used"):
                sandbox.driver.send_live(new_guest(), Offer(), copy_disks=False, urge=lambda: Urge.NONE)
        finally:
            marker.rmdir()
            kept.rename(marker)


def test_other_storage_is_refused_until_the_operator_accepts_it(sandbox):
    (sandbox.instances / ".storage-id").write_text(other := new_id())
    with pytest.raises(HostImpaired, match="is not the storage that this host has used") as refusal:
        sandbox.driver.nodes()
    (memory,) = (sandbox.folder / "state").rglob("known-storage")
    assert f"make {memory} empty" in str(refusal.value)
    memory.write_text("")
    assert sandbox.driver.nodes()[0].storage_id == other


@pytest.mark.real
def test_a_host_with_guests_from_before_it_remembered_its_storage_waits_for_its_mount_too(tmp_path):
    with LibvirtSandbox(tmp_path) as sandbox:
        before = sandbox.driver.nodes()[0].storage_id
        sandbox.driver.power_off(sandbox.spawn(), 0)
        for memory in (sandbox.folder / "state").glob("known-*"):
            memory.unlink()
        with unmounted(sandbox.instances):
            restart(sandbox)
            with pytest.raises(HostImpaired, match="not mounted"):
                sandbox.driver.nodes()
        assert sandbox.driver.nodes()[0].storage_id == before


@pytest.mark.real
def test_no_image_is_pruned_while_the_disks_on_it_cannot_be_seen(tmp_path):
    with Site(tmp_path) as site:
        host = site.host(remove_unused_images_after=0)
        guest, cache = host.make(), tmp_path / "cache"
        (host.instances / "_base").rename(cache)
        (host.instances / "_base").symlink_to(cache)
        with unmounted(host.instances):
            (host.instances / "_base").symlink_to(cache)
            with pytest.raises(HostImpaired):
                host.disks.maintain()
        (tmp_path / "apart").mkdir()
        (tmp_path / "apart" / "_base").symlink_to(cache)
        site.host(instances=tmp_path / "apart", remove_unused_images_after=0).disks.maintain()
        assert host.read(guest, at=0) == b"image"
