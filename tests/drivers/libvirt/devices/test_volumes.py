"""What a libvirt host asks of os-brick, and what it refuses. Its guests run no system."""

import logging
import xml.etree.ElementTree as ET

import libvirt
import pytest
from os_brick.initiator import linuxfc
from os_brick.initiator.connectors import gpfs, iscsi, local

from harness.drivers.hosts import successor
from harness.drivers.libvirt_sandbox import LibvirtSandbox
from harness.drivers.sandbox import FLAVOR, new_guest, new_id, replace, vif
from tests.drivers.contract import LARGER, no_urge
from tests.drivers.volumes import ON_VOLUME, described
from wharfinger.common.guest import built_in_volumes
from wharfinger.common.model import Power
from wharfinger.drivers.base import DriverError

pytestmark = pytest.mark.real

PASSWORD = "hunter2-of-the-target"
RBD = {"driver_volume_type": "rbd", "name": "volumes/a", "hosts": ["127.0.0.1"], "ports": ["1"], "auth_enabled": True}


@pytest.fixture(scope="module")
def shared_sandbox(tmp_path_factory):
    sandbox = LibvirtSandbox(tmp_path_factory.mktemp("volumes"))
    sandbox.settings = {"device_detach_timeout": 1}
    with sandbox:
        yield sandbox


@pytest.fixture
def sandbox(shared_sandbox):
    yield shared_sandbox
    shared_sandbox.destroy_all()


class Fabric:
    """Stands behind os-brick's connector for files, to keep the list of sessions that a block protocol would have."""

    def __init__(self, monkeypatch):
        self.connected, self.renamed, self.failure = set(), {}, None
        connect = gpfs.GPFSConnector.connect_volume

        def connect_volume(connector, connection):
            self.connected.add(connection["device_path"])
            self._fail(connection)
            device = connect(connector, connection)
            return device | {"path": self.renamed.get(device["path"], device["path"])}

        def disconnect_volume(connector, connection, device, force, ignore_errors):
            if not force:
                self._fail(connection)
            self.connected.discard(connection["device_path"])

        monkeypatch.setattr(gpfs.GPFSConnector, "connect_volume", connect_volume)
        monkeypatch.setattr(gpfs.GPFSConnector, "disconnect_volume", disconnect_volume)

    def has(self, volume):
        return volume.connection["device_path"] in self.connected

    def _fail(self, connection):
        if self.failure:
            raise self.failure(f"Cannot log in with {' '.join(connection.values())}")


@pytest.fixture
def fabric(monkeypatch):
    return Fabric(monkeypatch)


def disks(sandbox, guest):
    return {disk.findtext("serial"): disk for disk in ET.fromstring(sandbox.domain(guest).XMLDesc()).iter("disk")}


def test_a_volume_that_the_guest_does_not_give_up_stays_connected(sandbox, store, fabric):
    volume = store.add()
    guest = sandbox.spawn(sandbox.spec(volumes=(volume,)))
    with pytest.raises(DriverError, match=f"did not release volume {volume.id}"):
        sandbox.driver.set_devices(guest, [], [])
    sandbox.driver.pause(guest)
    with pytest.raises(DriverError, match="paused guest"):
        sandbox.driver.set_devices(guest, [], [])
    sandbox.driver.suspend(guest)
    with pytest.raises(DriverError, match="suspended guest"):
        sandbox.driver.set_devices(guest, [], [])
    sandbox.driver.power_on(guest)
    assert fabric.has(volume)
    assert sandbox.devices(guest) == described([], [volume])
    sandbox.driver.power_off(guest, 0)
    sandbox.driver.set_devices(guest, [], [])
    assert not fabric.has(volume)
    assert volume.id not in sandbox.domain(guest).XMLDesc()


@pytest.mark.parametrize("verdict", ["confirm", "revert"])
def test_in_a_resize_in_place_the_last_claim_disconnects(sandbox, store, fabric, verdict):
    volume = store.add()
    old = sandbox.spawn(sandbox.spec(volumes=(volume,)))
    new, spec = successor(old, shared=True), sandbox.spec(flavor=LARGER, volumes=(volume,))
    sandbox.driver.receive(new, sandbox.node_id, spec, sandbox.driver.send(old, 0), copy_disks=False)
    sandbox.driver.power_on(new)
    loser, winner = (old, new) if verdict == "confirm" else (new, old)
    sandbox.driver.destroy(loser, shared_disks=False)
    assert fabric.has(volume)
    sandbox.driver.destroy(winner, shared_disks=True)
    assert not fabric.has(volume)


def test_the_last_guest_of_a_multiattach_volume_disconnects_it(sandbox, store, fabric):
    names = ["iqn.2026-01.invalid:a", "iqn.2026-01.invalid:b"]
    volume = replace(store.add(bus="scsi", target_iqns=names, target_luns=[1, 2]), multiattach=True)
    reordered = replace(volume, connection=volume.connection | {"target_iqns": names[::-1], "target_luns": [2, 1]})
    first, second = (sandbox.spawn(sandbox.spec(volumes=(each,))) for each in (volume, reordered))
    sandbox.restart_daemon()
    sandbox.driver.set_devices(first, [], [])
    assert fabric.has(volume)
    sandbox.driver.set_devices(second, [], [])
    assert not fabric.has(volume)


def test_a_stale_claim_does_not_disconnect_a_lun_that_is_another_volumes_now(sandbox, store, fabric):
    stale, fresh = (store.add(target_iqn="iqn.2026-01.invalid:a", target_lun=3) for _ in range(2))
    evacuated = sandbox.spawn(sandbox.spec(volumes=(stale,)))
    sandbox.spawn(sandbox.spec(volumes=(fresh,)))
    sandbox.driver.destroy(evacuated, shared_disks=True)
    assert fabric.has(stale), "os-brick was asked to remove LUN 3."


@pytest.mark.parametrize("halt", ["power_off", "suspend"])
def test_a_guest_goes_on_with_the_path_that_its_volume_has_now(sandbox, store, fabric, halt):
    volume = store.add()
    guest = sandbox.spawn(sandbox.spec(volumes=(volume,)))
    getattr(sandbox.driver, halt)(guest, *[0] * (halt == "power_off"))
    fabric.connected.clear()
    moved = store.path(volume).rename(store.folder / "moved")
    fabric.renamed[str(store.path(volume))] = str(moved)
    sandbox.restart_daemon()
    sandbox.driver.power_on(guest)
    assert fabric.has(volume)
    assert disks(sandbox, guest)[volume.id].find("source").get("file") == str(moved)


def test_a_failed_connection_is_undone_and_gives_no_password_away(sandbox, store, fabric, caplog):
    caplog.set_level(logging.INFO)
    guest, volume = sandbox.spawn(), store.add(auth_password=PASSWORD)
    fabric.failure = RuntimeError
    with pytest.raises(DriverError, match=f"could not connect volume {volume.id}") as failure:
        sandbox.driver.set_devices(guest, [], [volume])
    assert (failure.value.__cause__, failure.value.__suppress_context__) == (None, True)
    with pytest.raises(DriverError, match="could not disconnect"):
        sandbox.driver.set_devices(guest, [], [])
    assert "Cannot log in with" in caplog.text
    assert PASSWORD not in caplog.text + sandbox.domain(guest).XMLDesc()
    (record,) = (path for path in sandbox.folder.glob("state/*/*.json") if PASSWORD in path.read_text())
    assert record.stat().st_mode & 0o077 == 0
    assert fabric.has(volume)
    sandbox.driver.destroy(guest, shared_disks=True)
    assert not fabric.has(volume)


def test_what_cinder_asks_for_reaches_qemu(sandbox, store):
    terms = {"access_mode": "ro", "discard": True, "logical_block_size": "4096", "physical_block_size": 4096}
    volume = store.add(**terms, qos_specs={"read_iops_sec": "50", "vendor_thing": "x"})
    # As Cinder's older calls have it.
    volume = replace(volume, connection={"driver_volume_type": "gpfs", "data": volume.connection})
    # Its owner may write anything to it.
    store.path(volume).write_bytes(b"QFI\xfb".ljust(2**20, b"\0"))
    guest = sandbox.spawn()
    sandbox.driver.set_devices(guest, [], [store.grow(volume, 1)])
    (seen,) = (disk["inserted"] for disk in sandbox.ask_qemu(guest, "query-block") if volume.id in disk["qdev"])
    assert (seen["ro"], seen["iops_rd"], seen["drv"]) == (True, 50, "raw")
    disk = disks(sandbox, guest)[volume.id]
    assert (disk.find("driver").get("discard"), disk.find("blockio").get("logical_block_size")) == ("unmap", "4096")


def test_a_block_device_is_described_as_one_and_the_host_looks_once_at_its_new_size(sandbox, store, monkeypatch):
    """QEMU has no right to any here, so the guest stays stopped."""
    looks = []
    monkeypatch.setattr(local.LocalConnector, "extend_volume", lambda _, given: looks.append(given["device_path"]))
    volume, path = store.add(driver_volume_type="local"), str(store.folder / "no-device")
    volume = replace(volume, connection=volume.connection | {"device_path": path})
    with sandbox.configured(volume_protocols="local"):
        guest = sandbox.spawn()
        sandbox.driver.power_off(guest, 0)
        for size_gb in (1, 2, 2):
            sandbox.driver.set_devices(guest, [], [replace(volume, size_gb=size_gb)])
        assert looks == [path]
        with pytest.raises(DriverError, match="could not start"):
            sandbox.driver.power_on(guest)
        disk = disks(sandbox, guest)[volume.id]
        assert (disk.get("type"), disk.find("source").get("dev")) == ("block", path)
        assert disk.find("driver").attrib == {"name": "qemu", "type": "raw", "cache": "none"}


def test_a_late_order_never_makes_a_volume_smaller(sandbox, store):
    volume = store.add()
    store.grow(volume, 3)
    guest = sandbox.spawn(sandbox.spec(volumes=(volume,)))
    sandbox.driver.set_devices(guest, [], [replace(volume, size_gb=2)])
    assert store.path(volume).stat().st_size == 3 * 2**30


@pytest.mark.parametrize("ephemeral_gb", [0, pytest.param(1, marks=pytest.mark.slow)])
def test_a_live_migration_that_copies_disks_copies_no_volume(sandbox, store, monkeypatch, ephemeral_gb):
    calls, migrate = [], libvirt.virDomain.migrateToURI3
    monkeypatch.setattr(libvirt.virDomain, "migrateToURI3", lambda *given: calls.append(given) or migrate(*given))
    volume, flavor = store.add("a", boot_index=0), replace(FLAVOR, ephemeral_gb=ephemeral_gb)
    spec = sandbox.spec(image=ON_VOLUME, flavor=flavor, volumes=(volume,))
    old = sandbox.spawn(spec)
    assert [*disks(sandbox, old)] == [volume.id, *["ephemeral"] * ephemeral_gb, "config"]
    assert disks(sandbox, old)[volume.id].find("boot") is not None
    with pytest.raises(DriverError, match="no root disk"):
        sandbox.driver.snapshot(old, new_id())
    # The destination knows it by another path.
    (link := store.folder / "there").symlink_to(store.path(volume))
    there = replace(volume, connection=volume.connection | {"device_path": str(link)})
    with sandbox.neighbour(shared=False) as other:
        new = successor(old, shared=False)
        offer = other.driver.listen(new, other.node_id, replace(spec, volumes=(there,)), copy_disks=True)
        sandbox.driver.send_live(old, offer, copy_disks=True, urge=no_urge)
        assert disks(other, new)[volume.id].find("source").get("file") == str(link)
    ((_, _, parameters, flags),) = calls
    assert parameters.get("migrate_disks") == (["vdb"] if ephemeral_gb else None)
    assert bool(flags & libvirt.VIR_MIGRATE_NON_SHARED_DISK) == bool(ephemeral_gb)


def test_a_q35_guest_says_when_it_has_no_slot_left_and_takes_many_scsi_volumes(sandbox, store):
    image = replace(sandbox.blank_image, properties={"hw_machine_type": "q35"})
    guest, scsi = sandbox.spawn(sandbox.spec(image=image)), [store.add(bus="scsi") for _ in range(17)]
    sandbox.driver.set_devices(guest, [port := vif()], scsi)
    assert sandbox.devices(guest) == described([port], scsi)
    with pytest.raises(DriverError, match="no free slot"):
        sandbox.driver.set_devices(guest, [port], [*scsi, *(store.add() for _ in range(12))])
    sandbox.driver.reboot(guest, 0)
    assert len(sandbox.devices(guest)[1]) == 29


@pytest.mark.parametrize(
    ("connection", "words"),
    [
        ({"driver_volume_type": "vmdk"}, "driver cannot attach .* of type vmdk"),
        ({"driver_volume_type": "iscsi"}, "not set up to attach .* of type iscsi"),
        ({"driver_volume_type": built_in_volumes.PROTOCOL}, "driver cannot attach .* of type wharfinger_built_in"),
        ({"encrypted": True}, "which is encrypted"),
        ({"qos_specs": {"read_iops_sec": PASSWORD}}, "cannot be understood"),
        ({"driver_volume_type": "rbd"}, "cannot be understood"),
        (RBD, "Neither the volume service nor the host names a Ceph key"),
    ],
)
def test_what_it_cannot_attach_is_refused_before_anything_is_made(sandbox, store, connection, words):
    guest = new_guest()
    with pytest.raises(DriverError, match=words) as refusal:
        sandbox.spawn(sandbox.spec(volumes=(store.add(**connection),)), guest)
    assert PASSWORD not in str(refusal.value)
    assert not sandbox.traces(guest)


def test_a_built_in_volume_is_found_by_its_id_whatever_path_its_connection_has(sandbox, store):
    volume = store.add(driver_volume_type=built_in_volumes.PROTOCOL, device_path=str(store.path(store.add())))
    with sandbox.configured(built_in_volumes_path=str(store.folder)):
        guest = sandbox.spawn(sandbox.spec(volumes=(volume,)))
        assert disks(sandbox, guest)[volume.id].find("source").get("file") == str(store.path(volume))


def test_a_ceph_volume_whose_secret_the_host_lacks_is_refused(sandbox, store):
    guest, volume = sandbox.spawn(), store.add(**RBD, auth_username="cinder", secret_uuid=new_id())
    with pytest.raises(DriverError, match="lacks the libvirt secret"):
        sandbox.driver.set_devices(guest, [], [volume])
    sandbox.driver.set_devices(guest, [], [])
    assert sandbox.driver.power(guest) is Power.RUNNING


def test_the_connector_has_the_hosts_names_and_a_failure_does_not_silence_the_host(sandbox, monkeypatch, caplog):
    """What os-brick would read as root is stood in for."""
    assert {"ip": "127.0.0.1", "host": "host1", "multipath": False}.items() <= sandbox.driver.nodes()[
        0
    ].connector.items()
    monkeypatch.setattr(iscsi.ISCSIConnector, "get_initiator", lambda _: "iqn.2026-01.invalid:host1")
    monkeypatch.setattr(linuxfc.LinuxFibreChannel, "get_fc_wwpns", lambda _: 1 / 0)
    with sandbox.configured(volume_protocols="fibre_channel, iscsi"):
        assert sandbox.driver.nodes()[0].connector["initiator"] == "iqn.2026-01.invalid:host1"
    assert "fibre_channel: division by zero" in caplog.text
