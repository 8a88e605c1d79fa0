"""Live migration between private libvirtds whose hosts cannot read each other's folders."""

import contextlib
import os
import shutil

import pytest

from harness import until
from harness.certificates import CertificateAuthority
from harness.drivers.hosts import Hosts, listed, listing
from harness.drivers.libvirt_sandbox import LibvirtSandbox
from harness.drivers.live_migration import MigratingGuest, Move
from harness.drivers.sandbox import FLAVOR, replace
from harness.machine import missing
from tests.drivers.libvirt.ceph_sandbox import CephSandbox
from tests.drivers.libvirt.migration.links import relays_of
from wharfinger.common.actions import Urge
from wharfinger.common.model import Power
from wharfinger.drivers.base import DriverError, HypervisorUnavailable

pytestmark = pytest.mark.real

# At this many MiB/s the guest's memory takes about a minute.
CRAWL = {"live_migration_bandwidth": 1}
QEMU_TLS = 'default_tls_x509_cert_dir = "{}"\ndefault_tls_x509_verify = 1\nmigrate_tls_force = 1\n'

STAYED, SWITCHED = (Power.RUNNING, Power.ABSENT), (Power.STOPPED, Power.RUNNING)


@pytest.fixture(scope="module")
def traveller(tmp_path_factory):
    with LibvirtSandbox(tmp_path_factory.mktemp("migration")) as sandbox, contextlib.ExitStack() as stack:
        yield MigratingGuest(Hosts(sandbox, stack))


def test_the_hosts_cannot_read_each_others_folders(traveller):
    first, (other, _) = traveller.hosts.first, traveller.hosts.other("apart")
    if not first.mounts.is_isolated:
        pytest.skip("This user cannot make mount namespaces.")
    for folder in first.own_folders():
        assert first.mounts.run(lambda folder=folder: list(folder.iterdir()))
        assert not other.mounts.run(lambda folder=folder: list(folder.iterdir()))


@pytest.mark.parametrize("where", ["apart", "shared"])
def test_a_guest_counts_on_and_answers_after_a_move_there_and_back(traveller, where):
    for _ in range(2):
        with traveller.moving(where) as move:
            assert move.copies == (where == "apart")
            move.send()
            assert move.powers() == SWITCHED
            assert sum(path.lstat().st_blocks * 512 for path in move.there.instances.glob("*.disks/*")) < 2**28
            with pytest.raises(DriverError, match="has migrated"):
                move.here.driver.power_on(move.old)


@pytest.mark.slow
def test_a_guest_on_ceph_counts_on_after_a_move_within_its_pool_and_to_another(tmp_path):
    with CephSandbox(tmp_path) as sandbox, contextlib.ExitStack() as stack:
        traveller = MigratingGuest(Hosts(sandbox, stack))
        for where in ("shared", "apart"):
            with traveller.moving(where) as move:
                assert move.copies == (where == "apart")
                move.send()
                assert move.powers() == SWITCHED


@pytest.mark.slow
@pytest.mark.parametrize("urge", [Urge.ABORT, Urge.COMPLETE])
def test_a_copy_can_be_ended_either_way_while_its_disks_crawl(traveller, urge):
    with traveller.moving("apart", **CRAWL) as move:
        call = move.send_half("disk_processed")
        assert not move.copied()
        move.urge = urge
        failure = call.exception(timeout=120)
        assert (move.powers(), bool(failure)) == ((STAYED, True) if urge is Urge.ABORT else (SWITCHED, False))


def test_a_copy_shows_its_progress_and_can_be_aborted(traveller):
    with traveller.moving(**CRAWL) as move:
        call = move.send_half()
        progress = move.here.driver.migration_progress(move.old)
        assert 0 < progress.memory_remaining < progress.memory_total
        until(lambda: move.copied() > progress.memory_processed)
        assert move.powers() == STAYED
        move.urge = Urge.ABORT
        with pytest.raises(DriverError, match=r"was aborted\.$"):
            call.result()
        assert move.powers() == STAYED
        assert move.here.driver.migration_progress(move.old) is None


@pytest.mark.slow
def test_a_copy_outlasts_both_daemons_and_can_then_be_forced_to_complete(traveller, caplog):
    caplog.set_level("INFO")
    with traveller.moving(**CRAWL) as move:
        call = move.send_half()
        copied = move.copied()
        for sandbox in (move.here, move.there):
            sandbox.restart_daemon()
        with pytest.raises(HypervisorUnavailable):
            call.result()
        assert move.copied() >= copied
        move.urge = Urge.COMPLETE
        move.send()
        assert move.powers() == SWITCHED
        assert "Pausing" in caplog.text


@pytest.mark.parametrize("action", ["abort", pytest.param("force_complete", marks=pytest.mark.slow)])
def test_a_copy_that_takes_too_long_is_ended(traveller, action):
    settings = {"live_migration_completion_timeout": 1, "live_migration_timeout_action": action}
    with traveller.moving(**CRAWL, **settings) as move:
        if action == "abort":
            with pytest.raises(DriverError, match="did not finish in time"):
                move.send()
        else:
            move.send()
        assert move.powers() == (STAYED if action == "abort" else SWITCHED)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"cpu_features": lambda features: features - {"sse2"}}, "CPU lacks features that the guest has: sse2.$"),
        ({"virt_type": lambda _: "kvm"}, "from qemu to kvm"),
        ({"scope": lambda _: "system?command=/bin/sh"}, "cannot be understood"),
    ],
    ids=["CPU", "virt_type", "URI"],
)
def test_a_destination_that_does_not_suit_is_refused_before_anything_is_copied(traveller, changes, message):
    with traveller.moving() as move:
        move.alter_invitation(**changes)
        with pytest.raises(DriverError, match=message):
            move.send()
        assert move.powers() == STAYED


@pytest.mark.slow
def test_a_cpu_feature_that_the_guest_lacks_does_not_matter_and_a_paused_guest_arrives_paused(traveller):
    with traveller.moving() as move:
        move.alter_invitation(cpu_features=lambda features: features - {"aes"})
        move.here.driver.pause(move.old)
        move.send()
        assert move.powers() == (Power.STOPPED, Power.PAUSED)
        move.there.driver.power_on(move.new)


@pytest.mark.slow
def test_with_native_tls_a_guest_goes_only_to_a_host_of_the_same_authority(tmp_path, caplog):
    def certify(sandbox, authority):
        tls, owner = sandbox.libvirtd_files / "tls", sandbox.libvirtd_files.stat()
        shutil.rmtree(tls, ignore_errors=True)
        authority.write_host_files(tls)
        for path in (tls, *tls.iterdir()):
            os.chown(path, owner.st_uid, owner.st_gid)
        return tls

    with LibvirtSandbox(tmp_path) as here, here.neighbour(shared=False) as there:
        ours = CertificateAuthority()
        for sandbox, authority in ((here, ours), (there, CertificateAuthority())):
            with sandbox.hypervisor_away(), (sandbox.libvirtd_files / "libvirt" / "qemu.conf").open("a") as conf:
                conf.write(QEMU_TLS.format(certify(sandbox, authority)))
        guest = here.spawn()
        move = Move(here, guest, there, here.spec(), None)
        with pytest.raises(DriverError, match="has migrate_tls_force"):
            move.send()
        there.driver.destroy(move.new, shared_disks=True)
        with there.configured(live_migration_with_native_tls=True):
            move = Move(here, guest, there, here.spec(), None)
            with pytest.raises(DriverError, match="could not migrate"):
                move.send()
            assert move.powers() == STAYED
            assert "certificate" in caplog.text
            there.driver.destroy(move.new, shared_disks=True)
            certify(there, ours)
            move = Move(here, guest, there, here.spec(), None)
            move.send()
            assert move.powers() == SWITCHED


@pytest.mark.slow
@pytest.mark.parametrize("step", ["send_files", "open_relay"])
def test_a_destination_that_has_stopped_listening_keeps_out_a_migration_that_was_about_to_begin(traveller, step):
    with traveller.moving() as move:
        disks = move.here.driver.disks
        take_step = getattr(disks, step)

        def just_in_time(*arguments):
            result = take_step(*arguments)
            move.there.driver.stop_listening(move.new)
            return result

        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(disks, step, just_in_time)
            with pytest.raises(DriverError, match=r"no longer offers|could not migrate"):
                move.send()
        assert listed(move.there) == [listing(move.new, Power.ABSENT)]
    assert move.there.connect().listAllDomains() == []


@pytest.mark.slow
def test_a_destination_that_stops_listening_in_mid_copy_ends_the_migration(traveller):
    with traveller.moving(**CRAWL) as move:
        call = move.send_half()
        move.there.driver.stop_listening(move.new)
        assert "could not migrate" in str(call.exception())
        assert move.powers() == STAYED


@pytest.mark.slow
def test_a_copy_without_a_relay_as_of_the_last_release_is_followed_to_its_end(traveller):
    import libvirt

    from wharfinger.drivers.libvirt.migration.outgoing import OutgoingMigration

    def send_directly(self, domain, destination, parameters, *_):
        parameters |= {
            libvirt.VIR_MIGRATE_PARAM_URI: "tcp://127.0.0.2",
            libvirt.VIR_MIGRATE_PARAM_LISTEN_ADDRESS: "127.0.0.2",
        }
        domain.migrateToURI3(move.there.libvirtd.uri, parameters, self._flags(destination, parameters))

    with traveller.moving(**CRAWL) as move:
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(move.here.driver.disks, "open_relay", lambda *_: ())
            patch.setattr(OutgoingMigration, "_send", send_directly)
            call = move.send_half()
        assert relays_of(move) == []
        for sandbox in (move.here, move.there):
            sandbox.restart_daemon()
        assert isinstance(call.exception(), HypervisorUnavailable)
        # The destination cannot cut it off, so it gives no verdict.
        with pytest.raises(HypervisorUnavailable, match="still migrating"):
            move.there.driver.stop_listening(move.new)
        move.urge = Urge.COMPLETE
        move.send()
        assert move.powers() == SWITCHED


@pytest.mark.slow
def test_auto_converge_and_downtime_reach_qemu(traveller):
    settings = {"live_migration_permit_auto_converge": True, "live_migration_downtime": 1234}
    with traveller.moving(**CRAWL, **settings) as move:
        move.send_half()
        capabilities = move.here.ask_qemu(move.old, "query-migrate-capabilities")
        assert {"capability": "auto-converge", "state": True} in capabilities
        parameters = move.here.ask_qemu(move.old, "query-migrate-parameters")
        assert parameters["downtime-limit"] == 1234


@pytest.mark.slow
@pytest.mark.parametrize(
    "loss",
    ["the destination's power", "the destination's libvirtd", "the source's libvirtd", "one relay", "the other relay"],
)
def test_a_guest_stays_and_can_move_later_after_a_loss_in_mid_copy(traveller, loss):
    with traveller.moving(**CRAWL) as move:
        call = move.send_half()
        if "power" in loss:
            move.there.cut_power()
        elif "relay" in loss:
            relays_of(move)["other" in loss].kill()
        else:
            with (move.here if "source" in loss else move.there).hypervisor_away():
                pass
        with pytest.raises((DriverError, HypervisorUnavailable)):
            call.result()
        move.urge = Urge.ABORT
        with pytest.raises(DriverError):
            move.send()
        assert move.powers() == STAYED
    with traveller.moving() as move:
        move.send()
        assert move.powers() == SWITCHED


@pytest.mark.slow
def test_a_guest_that_switched_while_no_daemon_watched_is_known_to_have_left(traveller):
    with traveller.moving(**CRAWL) as move:
        move.send_half()
        for sandbox in (move.here, move.there):
            sandbox.driver.close()
        move.here.domain(move.old).migrateSetMaxSpeed(10_000)
        until(lambda: not move.here.domain(move.old).isActive())
        for sandbox in (move.here, move.there):
            sandbox.restart_daemon()
        move.send()
        with move.here.hypervisor_away():
            pass
        move.send()
        assert listed(move.here) == [listing(move.old, Power.STOPPED)]


@pytest.mark.slow
@pytest.mark.parametrize("where", ["apart", "shared"])
def test_a_uefi_guest_with_three_disks_moves_live_and_then_boots_on_its_new_host(traveller, where):
    here, (there, copies) = traveller.hosts.first, traveller.hosts.other(where)
    if "COMPUTE_FIRMWARE_UEFI" not in here.driver.nodes()[0].traits:
        missing("QEMU has no UEFI firmware (package ovmf)")
    extras = {"os_type": "windows", "hw_serial_port_count": "2", "hw_sound_model": "ich9", "hw_cdrom_bus": "scsi"}
    image = replace(here.blank_image, properties={"hw_machine_type": "q35", "hw_firmware_type": "uefi"} | extras)
    spec = here.spec(image=image, flavor=replace(FLAVOR, ephemeral_gb=1, swap_mb=64))
    move = Move(here, here.spawn(spec), there, spec, None)
    move.send()
    assert move.powers() == SWITCHED
    here.driver.destroy(move.old, shared_disks=copies)
    there.driver.suspend(move.new)
    there.driver.power_on(move.new)
    there.driver.reboot(move.new, 0)
    assert there.driver.power(move.new) is Power.RUNNING
    there.driver.destroy(move.new, shared_disks=True)
    assert (here.traces(move.old), there.traces(move.new)) == ([], [])
