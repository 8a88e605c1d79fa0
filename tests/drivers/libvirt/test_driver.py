"""What the libvirt driver does on one host beyond the contract, on a private libvirtd."""

import contextlib
import errno
import os
import shutil
import threading
import xml.etree.ElementTree as ET

import psutil
import pytest

from harness import until
from harness.drivers.disk_notes import KEEPER, read_note, write_note
from harness.drivers.guest_http import ask, forwarded_vif
from harness.drivers.hosts import successor
from harness.drivers.libvirt_sandbox import LibvirtSandbox, emulators, qemu_img
from harness.drivers.mount_namespaces import without_roots_access
from harness.drivers.sandbox import FLAVOR, new_guest, new_id, replace
from tests.drivers.contract import LARGER
from wharfinger.common.errors import Unreachable
from wharfinger.common.model import Power
from wharfinger.common.properties import VIDEO_MB
from wharfinger.drivers.base import DriverError, HostImpaired, HypervisorUnavailable, UnfitRequest

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    with LibvirtSandbox(tmp_path_factory.mktemp("libvirt")) as sandbox:
        yield sandbox


@pytest.fixture(scope="module")
def booted(sandbox):
    """A guest, its address and its spec. It is shared, since it takes long to boot. Tests leave it running."""
    port, address = forwarded_vif()
    spec = sandbox.bootable_spec(user_data=KEEPER, vifs=(port,))
    guest = sandbox.spawn(spec)
    ask(address)
    return guest, address, spec


@pytest.fixture
def spare(sandbox):
    guest = new_guest()
    yield guest
    sandbox.driver.destroy(guest, shared_disks=True)
    assert not sandbox.traces(guest)


def test_a_restarted_daemon_or_libvirtd_and_a_repeated_spawn_disturb_no_guest(sandbox, booted):
    guest, address, spec = booted
    before = emulators(guest.server_id), ask(address)["boot_id"]
    sandbox.restart_daemon()
    with sandbox.hypervisor_away():
        assert ask(address)
    sandbox.spawn(spec, guest)
    assert (sandbox.listed(guest).power, sandbox.listed(guest).lost_power) == (Power.RUNNING, False)
    assert (emulators(guest.server_id), ask(address)["boot_id"]) == before


@pytest.mark.parametrize("halt", ["pause", "suspend"])
def test_a_halted_guest_goes_on_where_it_was(sandbox, booted, halt):
    guest, address, _ = booted
    boot_id = ask(address)["boot_id"]
    getattr(sandbox.driver, halt)(guest)
    assert bool(emulators(guest.server_id)) == (halt == "pause")
    sandbox.driver.power_on(guest)
    assert ask(address)["boot_id"] == boot_id


def test_a_rescue_with_an_unusable_image_leaves_the_guest_running(sandbox, booted):
    guest, _, spec = booted
    before = emulators(guest.server_id)
    with pytest.raises(DriverError):
        sandbox.driver.rescue(guest, sandbox.images.add(b"not an image" * 1000, "qcow2"), spec, 60)
    assert (sandbox.driver.power(guest), emulators(guest.server_id)) == (Power.RUNNING, before)


@pytest.mark.parametrize("flaw", ["data", "size", "property"])
def test_a_rebuild_from_an_unfit_image_is_refused_while_the_guest_runs_on(sandbox, booted, tmp_path, flaw):
    guest, _, spec = booted
    before = emulators(guest.server_id)
    qemu_img("create", "-f", "qcow2", tmp_path / "large", "9G")
    image = {
        "data": sandbox.images.add(b"not an image" * 1000, "qcow2"),
        "size": sandbox.images.add((tmp_path / "large").read_bytes(), "qcow2"),
        "property": replace(sandbox.blank_image, properties={"hw_disk_bus": "xen"}),
    }[flaw]
    with pytest.raises(UnfitRequest):
        sandbox.driver.prepare_rebuild(guest, replace(spec, image=image))
    with pytest.raises(UnfitRequest):
        sandbox.driver.rebuild(guest, sandbox.node_id, replace(spec, image=image), keep_disks=False, start=True)
    assert (sandbox.driver.power(guest), emulators(guest.server_id)) == (Power.RUNNING, before)


def test_devices_that_libvirt_refuses_together_are_not_the_hosts_fault(sandbox, spare, monkeypatch):
    # As if the table let through more than libvirt takes.
    monkeypatch.setattr(VIDEO_MB.type, "maximum", 9999999)
    image = replace(sandbox.blank_image, properties={"hw_video_model": "qxl", "hw_video_ram": "9999999"})
    flavor = replace(FLAVOR, extra_specs={"hw_video:ram_max_mb": "9999999"})
    with pytest.raises(UnfitRequest, match="hypervisor could not"):
        sandbox.spawn(sandbox.spec(image=image, flavor=flavor), spare)


def test_a_rebuild_from_an_unusable_image_keeps_the_old_disk(sandbox, spare):
    sandbox.driver.power_off(sandbox.spawn(guest=spare), 0)
    sandbox.write(spare, b"kept")
    spec = sandbox.spec(image=sandbox.images.add(b"not an image" * 1000, "qcow2"))
    with pytest.raises(DriverError):
        sandbox.driver.rebuild(spare, sandbox.node_id, spec, keep_disks=False, start=True)
    assert sandbox.read(spare) == b"kept"
    sandbox.driver.power_on(spare)


@pytest.mark.slow
def test_a_reboot_that_is_asked_for_during_boot_is_still_graceful_and_keeps_the_disk(sandbox, booted):
    guest, address, _ = booted
    note = write_note(address)
    sandbox.driver.reboot(guest, 0)
    # With a timeout of a day, this returns only if the guest shuts itself down.
    sandbox.driver.reboot(guest, 24 * 3600)
    assert sandbox.driver.console_log(guest, 2**20).count("GUEST-STOPPING") == 1
    assert read_note(address) == note


def test_a_guest_whose_network_is_not_ready_is_made_paused_and_stays_so_until_it_is_started(sandbox, spare):
    spec = sandbox.spec(start_paused=True)
    for make in (
        lambda: sandbox.spawn(spec, spare),
        lambda: sandbox.driver.rebuild(spare, sandbox.node_id, spec, keep_disks=False, start=True),
    ):
        for _ in range(2):
            make()
            assert sandbox.driver.power(spare) is Power.PAUSED
        sandbox.driver.power_on(spare)
        assert sandbox.driver.power(spare) is Power.RUNNING


def test_a_graceful_stop_gives_way_to_a_newer_order(sandbox, spare):
    sandbox.spawn(guest=spare)
    with sandbox.hearing(superseded=lambda guest: guest == spare), pytest.raises(DriverError, match="newer request"):
        sandbox.driver.power_off(spare, 3600)
    assert sandbox.driver.power(spare) is Power.RUNNING


def test_the_daemon_hears_at_once_of_a_crash_also_after_libvirtd_has_restarted(sandbox, spare):
    heard = threading.Event()
    sandbox.spawn(guest=spare)
    with sandbox.hearing(changed=heard.set):
        with sandbox.hypervisor_away():
            assert heard.wait(60)
        heard.clear()
        emulators(spare.server_id)[0].kill()
        assert heard.wait(60)
    until(lambda: sandbox.listed(spare).power is Power.CRASHED)
    with sandbox.hypervisor_away():
        pass
    assert (sandbox.listed(spare).power, sandbox.listed(spare).lost_power) == (Power.CRASHED, False)
    sandbox.driver.power_off(spare, 0)
    assert sandbox.listed(spare).power is Power.STOPPED


def test_a_guest_that_was_seen_to_stop_or_was_suspended_has_not_lost_power_with_its_host(tmp_path):
    with LibvirtSandbox(tmp_path) as sandbox:
        stopped, suspended = sandbox.spawn(), sandbox.spawn()
        sandbox.domain(stopped).destroy()
        sandbox.driver.suspend(suspended)
        sandbox.driver.guests()
        sandbox.cut_power()
        seen = [(each.power, each.lost_power) for each in map(sandbox.listed, (stopped, suspended))]
        assert seen == [(Power.STOPPED, False), (Power.SUSPENDED, False)]
        sandbox.driver.power_on(suspended)


def test_the_two_guests_of_a_resize_in_place_never_run_at_once(sandbox, spare):
    sandbox.spawn(guest=spare)
    new = successor(spare, shared=True)
    sandbox.driver.receive(
        new, sandbox.node_id, sandbox.spec(flavor=LARGER), sandbox.driver.send(spare, 0), copy_disks=False
    )
    sandbox.driver.power_on(new)
    assert sandbox.domain(new).maxVcpus() == LARGER.vcpus
    with pytest.raises(DriverError, match="another guest"):
        sandbox.driver.power_on(spare)
    sandbox.driver.power_off(spare, 0)
    assert sandbox.driver.power(new) is Power.RUNNING
    sandbox.driver.destroy(new, shared_disks=False)


def test_a_repeated_evacuation_does_not_cut_the_power_of_the_guest_that_it_started(sandbox, spare):
    sandbox.driver.rebuild(spare, sandbox.node_id, sandbox.spec(), keep_disks=True, start=True)
    before = emulators(spare.server_id)
    sandbox.driver.rebuild(spare, sandbox.node_id, sandbox.spec(), keep_disks=True, start=True)
    assert emulators(spare.server_id) == before


def test_a_guest_whose_record_was_lost_is_still_listed_switched_and_destroyed(sandbox, spare):
    sandbox.spawn(guest=spare)
    (record,) = (sandbox.folder / "state").rglob(f"{spare.server_id}*.json")
    record.unlink()
    assert (sandbox.listed(spare).claim_id, sandbox.listed(spare).power) == (spare.claim_id, Power.RUNNING)
    sandbox.driver.reboot(spare, 0)
    assert sandbox.driver.power(spare) is Power.RUNNING


@pytest.mark.parametrize("damage", [b"", pytest.param(b'{"stage": "\xff"}', marks=pytest.mark.slow)])
def test_a_damaged_record_troubles_only_its_own_guest_which_a_rebuild_mends(sandbox, booted, spare, damage):
    sandbox.spawn(guest=spare)
    (record,) = (sandbox.folder / "state").rglob(f"{spare.server_id}*.json")
    record.write_bytes(damage)
    record.with_name("notes.json").touch()
    assert [sandbox.listed(each).power for each in (booted[0], spare)] == [Power.RUNNING] * 2
    sandbox.driver.power_off(spare, 0)
    sandbox.domain(spare).undefine()
    assert sandbox.listed(spare).power is Power.ABSENT
    with pytest.raises(DriverError, match="Rebuild the server"):
        sandbox.driver.power_on(spare)
    sandbox.driver.rebuild(spare, sandbox.node_id, sandbox.spec(), keep_disks=False, start=True)
    assert sandbox.driver.power(spare) is Power.RUNNING


def test_a_guest_whose_record_cannot_be_read_hides_no_other_and_is_not_called_stopped(sandbox, booted, spare):
    sandbox.spawn(guest=spare)
    (record,) = (sandbox.folder / "state").rglob(f"{spare.server_id}*.json")
    kept = record.rename(record.with_suffix(".kept"))
    record.mkdir()
    try:
        sandbox.restart_daemon()
        assert [sandbox.listed(each).power for each in (booted[0], spare)] == [Power.RUNNING] * 2
        assert [sandbox.listed(each).unreadable for each in (booted[0], spare)] == [False, True]
    finally:
        record.rmdir()
        kept.rename(record)


@pytest.mark.skipif(os.geteuid() != 0, reason="The log must belong to another user.")
def test_a_console_log_that_has_rotated_into_files_of_another_user_is_read_whole(sandbox, spare):
    sandbox.spawn(guest=spare)
    sandbox.driver.power_off(spare, 0)
    log = sandbox.driver.disks.console(spare)
    log.write_bytes(b"first\r\n")
    log.rename(f"{log}.1")
    # As virtlogd leaves them: for libvirtd's user alone. A guest can print a disk's header.
    for path, text in ((log.with_suffix(".log.0"), b"QFI\xfb" + b"x" * 300_000), (log, b"last")):
        path.write_bytes(text)
        path.chmod(0o600)
        os.chown(path, sandbox.libvirtd_process().uids().real, -1)

    def read(max_bytes):
        with without_roots_access():
            with pytest.raises(PermissionError):
                log.read_bytes()
            return sandbox.driver.console_log(spare, max_bytes)

    assert read(2**20) == "first\nQFI\ufffd" + "x" * 300_000 + "last"
    assert (read(6), read(2)) == ("xxlast", "st")
    assert (sandbox.connect().listAllStoragePools(), list(log.parent.glob("reading-*"))) == ([], [])


def test_a_guest_has_a_config_drive_unless_it_is_to_have_none(sandbox, booted, spare):
    sandbox.spawn(sandbox.spec(no_config_drive=True), spare)
    assert "cdrom" not in sandbox.domain(spare).XMLDesc()
    assert [sandbox.driver.diagnostics(each).config_drive for each in (booted[0], spare)] == [True, False]


def test_a_host_whose_libvirtd_is_away_is_known_to_be_alive(sandbox):
    with sandbox.hypervisor_away(), pytest.raises(HostImpaired, match="libvirtd does not answer"):
        sandbox.driver.guests()


def test_a_host_without_kvm_refuses_to_serve_unless_it_is_told_to_emulate(sandbox, monkeypatch):
    if "<domain type='kvm'" in sandbox.connect().getCapabilities():
        pytest.skip("This libvirtd has KVM.")
    options = sandbox.options()
    del options["libvirt"]["virt_type"]
    monkeypatch.setattr(sandbox, "options", lambda: options)
    with contextlib.closing(sandbox.make_driver()) as driver, pytest.raises(HostImpaired, match="set virt_type = qemu"):
        driver.nodes()
    with contextlib.closing(sandbox.make_driver(libvirt={"virt_type": "qemu"})) as driver:
        assert driver.nodes()


def test_a_spawn_waits_out_an_outage_of_the_image_service(sandbox, spare):
    def away():
        raise Unreachable("The image service did not answer.")

    data = new_id().encode().ljust(4096)
    image = sandbox.images.add(data)
    sandbox.images.data[image.id] = away
    with pytest.raises(Unreachable):
        sandbox.spawn(sandbox.spec(image=image), spare)
    sandbox.images.data[image.id] = data
    sandbox.spawn(sandbox.spec(image=image), spare)
    assert sandbox.driver.power(spare) is Power.RUNNING


def test_a_host_that_cannot_write_its_records_fails_spawns_and_still_reports_and_removes(sandbox, spare, monkeypatch):
    def fsync(descriptor):
        if os.path.isfile(f"/proc/self/fd/{descriptor}"):
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    sandbox.spawn(guest=spare)
    monkeypatch.setattr(os, "fsync", fsync)
    with pytest.raises(DriverError, match="No space left on device"):
        sandbox.spawn()
    sandbox.driver.power_off(spare, 0)
    assert sandbox.listed(spare).power is Power.STOPPED
    sandbox.driver.destroy(spare, shared_disks=True)
    assert not sandbox.traces(spare)


def test_inventory_is_the_machines_with_the_configured_ratios(sandbox):
    driver = sandbox.make_driver(DEFAULT={"cpu_allocation_ratio": 2.5, "reserved_host_memory_mb": 100})
    (node,) = driver.nodes()
    driver.close()
    cpus, memory, disk = (node.inventory[name] for name in ("VCPU", "MEMORY_MB", "DISK_GB"))
    assert (cpus.total, cpus.allocation_ratio) == (psutil.cpu_count(), 2.5)
    assert (memory.total, memory.reserved) == (pytest.approx(psutil.virtual_memory().total / 2**20, rel=0.01), 100)
    assert disk.total == shutil.disk_usage(sandbox.instances).total // 2**30


@pytest.mark.parametrize(
    ("offered", "wanted", "chosen"),
    [("qemu kvm", "auto", "kvm"), ("qemu", "auto", "qemu"), ("qemu kvm", "qemu", "qemu"), ("qemu", "kvm", None)],
)
def test_kvm_is_used_where_libvirtd_offers_it(sandbox, offered, wanted, chosen):
    from wharfinger.drivers.libvirt.connection import choose_virt_type

    domains = "".join(f"<domain type='{each}'/>" for each in offered.split())
    guests = f"<guest><arch name='i686'><domain type='kvm'/></arch></guest><guest><arch name='x86_64'>{domains}</arch>"
    capabilities = ET.fromstring(f"<capabilities>{guests}</guest></capabilities>")
    if chosen:
        assert choose_virt_type(capabilities, wanted) == chosen
    else:
        with pytest.raises(HypervisorUnavailable, match="virt_type kvm"):
            choose_virt_type(capabilities, wanted)
