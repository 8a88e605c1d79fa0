"""Two real libvirtds, with a link cut at each moment around a live migration's switch.

Two guests never run. `MigratingGuest.moving` checks that the one that is kept has noticed nothing.
"""

import contextlib
import errno
import os
import signal
from urllib.parse import parse_qs, urlsplit

import pytest

from harness import until
from harness.drivers.hosts import Hosts
from harness.drivers.libvirt_sandbox import LibvirtSandbox
from harness.drivers.live_migration import MigratingGuest, cpu_log
from harness.drivers.sandbox import replace
from tests.drivers.libvirt.migration.links import Relay, RpcRelay, channel_terms, in_order, rpc_name
from tests.drivers.libvirt.migration.test_migration import CRAWL, STAYED, SWITCHED
from wharfinger.common.actions import Urge
from wharfinger.common.model import Offer, Power
from wharfinger.drivers.base import DriverError, HypervisorUnavailable
from wharfinger.drivers.disk_transfer.client import Peer

pytestmark = pytest.mark.real

HANDED_OVER, RAN_ON = ["source STOP", "destination RESUME"], ["source STOP", "source RESUME"]


def slow(*values):
    return pytest.param(*values, marks=pytest.mark.slow)


@pytest.fixture(scope="module")
def traveller(tmp_path_factory):
    with LibvirtSandbox(tmp_path_factory.mktemp("switch")) as sandbox, contextlib.ExitStack() as stack:
        yield MigratingGuest(Hosts(sandbox, stack))


@contextlib.contextmanager
def libvirtds_linked(move, breaks, **how):
    """`breaks` is given the name of each message between the two."""
    (direct,) = parse_qs(urlsplit(move.there.libvirtd.uri).query)["socket"]
    with RpcRelay(path := f"{direct}-r", direct, lambda message: breaks(rpc_name(message)), **how) as relay:
        os.chmod(path, 0o777)
        grant = move.there.folder / "state" / "channel" / f"{move.new.claim_id}.grant"
        grant.write_text(grant.read_text().replace(direct, path))
        try:
            yield relay
        finally:
            os.unlink(path)


@contextlib.contextmanager
def daemons_linked(move, breaks):
    terms = move.offer.terms
    with Relay(("127.0.0.1", 0), (terms["disks_address"], int(terms["disks_port"])), lambda _: breaks()) as relay:
        address, port = relay.server_address
        move.offer = Offer(terms | {"disks_address": address, "disks_port": str(port)})
        yield relay


def has_left(move):
    return not move.here.domain(move.old).isActive()


@pytest.mark.parametrize("where", ["apart", slow("shared")])
@pytest.mark.parametrize(
    ("lost", "at_destination"),
    [
        slow("prepare call", "absent"),
        slow("prepare reply", "absent"),
        slow("finish call", "absent"),
        ("finish reply", "held"),
    ],
)
def test_the_guest_stays_if_the_libvirtds_lose_a_message(traveller, where, lost, at_destination):
    with traveller.moving(where) as move, cpu_log(move) as log:
        with libvirtds_linked(move, lambda name: name == lost) as link, pytest.raises(DriverError):
            move.send()
        assert link.broken
        move.there.driver.stop_listening(move.new)
        assert move.powers() == (Power.RUNNING, at_destination)
        with pytest.raises(DriverError):
            move.send()
    assert in_order(log) == (RAN_ON if "finish" in lost else [])


@pytest.mark.slow
@pytest.mark.parametrize(("lost", "at_destination"), [("finish call", "absent"), ("finish reply", "held")])
def test_the_guest_stays_if_the_link_falls_silent_at_the_switch(traveller, lost, at_destination):
    with (
        traveller.moving() as move,
        cpu_log(move) as log,
        libvirtds_linked(move, lambda name: name == lost, silent=True) as link,
    ):
        with pytest.raises(DriverError):
            move.send()
        assert link.broken
        assert move.powers() == (Power.RUNNING, at_destination)
    assert in_order(log) == RAN_ON


@pytest.mark.slow
def test_a_source_that_could_not_forget_a_held_copy_begins_no_migration_whose_proof_would_start_it(
    traveller, monkeypatch
):
    from wharfinger.drivers.libvirt.records import Records

    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    def fills_up(name):
        if name == "finish reply":
            monkeypatch.setattr(Records, "put", full)
        return name == "finish reply"

    with traveller.moving() as move:
        with libvirtds_linked(move, fills_up), pytest.raises(DriverError):
            move.send()
        move.offer = Offer(move.offer.terms | {"disks_of": "another move"})
        with pytest.raises(DriverError, match="earlier live migration"):
            move.send()
        monkeypatch.undo()


@pytest.mark.slow
def test_a_destination_whose_record_is_damaged_does_not_say_that_the_guest_has_arrived(traveller):
    with traveller.moving(**CRAWL) as move:
        (record,) = (move.there.folder / "state").rglob(f"{move.new.server_id}*.json")
        kept = record.read_bytes()
        record.write_bytes(b"")
        before = move.powers()
        record.write_bytes(kept)
        move.send_half()
        record.write_bytes(b"")
        during = move.powers()
        record.write_bytes(kept)
    assert before == during == STAYED


@pytest.mark.slow
def test_the_guest_switches_if_the_link_breaks_just_after_the_last_answer(traveller):
    passed = []

    def breaks(name):
        passed.append(name)
        return "finish reply" in passed[:-1]

    with traveller.moving() as move, cpu_log(move) as log, libvirtds_linked(move, breaks) as link:
        move.send()
        until(lambda: link.broken and len(log) >= 2)
        assert move.powers() == SWITCHED
    assert in_order(log) == HANDED_OVER


@pytest.mark.slow
def test_the_guest_stays_if_the_hosts_lose_their_link_once_it_has_stopped(traveller, monkeypatch):
    from wharfinger.drivers.libvirt.guest_registry import IN_TRANSIT

    with traveller.moving() as move, cpu_log(move) as log:
        source = move.here.domain(move.old)
        opening, terms = Peer(channel_terms(move.offer)).open_relay()

        def breaks(data):
            # The source's libvirtd locks the domain during some of its small calls.
            return len(data) > 2**13 and source.state() == list(IN_TRANSIT)

        with Relay(("127.0.0.1", 0), (terms.address, terms.port), breaks) as link:
            monkeypatch.setattr(Peer, "open_relay", lambda _: (opening, replace(terms, port=link.server_address[1])))
            with pytest.raises(DriverError):
                move.send()
        assert link.broken
    assert in_order(log) == RAN_ON


@pytest.mark.slow
@pytest.mark.parametrize(("late", "at_destination"), [("finish call", "absent"), ("finish reply", "held")])
def test_the_guest_stays_if_the_destination_stops_listening_at_the_switch(traveller, late, at_destination):
    def gives_up(name):
        if name == late:
            move.there.driver.disks.close_relay(move.new)
        return name == late

    with traveller.moving() as move, cpu_log(move) as log:
        with libvirtds_linked(move, gives_up), pytest.raises(DriverError):
            move.send()
        move.there.driver.stop_listening(move.new)
        assert move.powers() == (Power.RUNNING, at_destination)
    assert in_order(log) == RAN_ON


def test_a_guest_whose_proof_is_lost_waits_paused_for_the_conductor(traveller):
    with traveller.moving() as move, cpu_log(move) as log, daemons_linked(move, lambda: has_left(move)):
        move.send()
        assert move.powers() == (Power.STOPPED, Power.HELD)
        move.there.driver.stop_listening(move.new)
        assert move.powers() == (Power.STOPPED, Power.HELD)
        move.there.driver.take_over(move.new, run=True, keep_memory=True)
        assert move.powers() == SWITCHED
    assert in_order(log) == HANDED_OVER


@pytest.mark.slow
@pytest.mark.parametrize("away", ["here", "there"])
def test_a_daemon_that_was_away_at_the_switch_needs_no_conductor_to_let_the_guest_run(traveller, away):
    with traveller.moving(**CRAWL) as move, cpu_log(move) as log:
        call = move.send_half()
        getattr(move, away).driver.close()
        move.here.domain(move.old).migrateSetMaxSpeed(10_000)
        call.exception()
        until(lambda: has_left(move))
        getattr(move, away).restart_daemon()
        until(lambda: move.here.driver.guests() and move.powers() == SWITCHED)
    assert in_order(log) == HANDED_OVER


@pytest.mark.slow
@pytest.mark.parametrize("where", ["apart", "shared"])
def test_a_source_whose_libvirtd_died_at_the_switch_needs_no_conductor_to_run_on(traveller, where):
    with traveller.moving(where) as move, cpu_log(move) as log:
        daemon = move.here.libvirtd_process()

        def dies(name):
            if name == "finish reply":
                daemon.send_signal(signal.SIGKILL)
            return name == "finish reply"

        with libvirtds_linked(move, dies), pytest.raises(HypervisorUnavailable):
            move.send()
        until(move.here.answers)
        until(lambda: move.here.driver.guests() and move.powers() == (Power.RUNNING, Power.HELD))
        move.urge = Urge.ABORT
        with pytest.raises(DriverError):
            move.send()
    # The source's own events ended with its libvirtd.
    assert in_order(log) == ["source STOP"]


@pytest.mark.slow
def test_a_late_proof_does_not_resume_a_guest_that_its_owner_has_paused_since(traveller):
    with traveller.moving() as move:
        move.send()
        move.there.driver.pause(move.new)
        move.send()
        move.there.driver.take_over(move.new, run=True, keep_memory=True)
        assert move.powers() == (Power.STOPPED, Power.PAUSED)
        move.there.driver.power_on(move.new)
