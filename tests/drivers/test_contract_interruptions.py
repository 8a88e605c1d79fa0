"""A daemon may die anywhere in a call. The next one finishes the call, or removes the guest without a trace."""

import pytest

from harness.drivers.beds import new_guest, new_id
from harness.drivers.hosts import listed, listing, successor
from tests.drivers.contract import LARGER, interrupt, no_urge
from wharfinger.common.abilities import Ability
from wharfinger.common.model import Power

MARK = b"interrupted"


def life(hosts):
    """Yields each call of one server's life, with the bed that it is made on, and checks what each has done."""
    bed, guest, abilities = hosts.first, new_guest(), hosts.first.driver.abilities()
    yield "spawn", bed, lambda: bed.spawn(guest=guest)
    assert listed(bed) == [listing(guest, Power.RUNNING)]
    if Ability.REBUILD in abilities:
        node_id = bed.node_for(guest)
        yield "rebuild", bed, lambda: bed.driver.rebuild(guest, node_id, bed.spec(), keep_disks=False, start=True)
    yield "stop", bed, lambda: bed.driver.power_off(guest, 0)
    assert listed(bed) == [listing(guest, Power.STOPPED)]
    if hasattr(bed, "write"):
        bed.write(guest, MARK)
    yield "start", bed, lambda: bed.driver.power_on(guest)
    if Ability.SNAPSHOT in abilities:
        image_id = new_id()
        yield "snapshot", bed, lambda: bed.driver.snapshot(guest, image_id)
        assert bed.images.data[image_id]
    if Ability.SUSPEND in abilities:
        yield "suspend", bed, lambda: bed.driver.suspend(guest)
        assert listed(bed) == [listing(guest, Power.SUSPENDED)]
        yield "resume", bed, lambda: bed.driver.power_on(guest)
    if Ability.RESCUE in abilities:
        yield "rescue", bed, lambda: bed.driver.rescue(guest, bed.blank_image, bed.spec(), 0)
        assert listed(bed) == [listing(guest, Power.RESCUED)]
        yield "unrescue", bed, lambda: bed.driver.reboot(guest, 0)
    assert listed(bed) == [listing(guest, Power.RUNNING)]
    if abilities >= {Ability.MIGRATE, Ability.LIVE_MIGRATE}:
        yield from moves(hosts, guest, last := successor(guest, shared=False))
        guest = last
    if hasattr(bed, "write"):
        bed.driver.power_off(guest, 0)
        assert bed.read(guest) == MARK
    yield "destroy", bed, lambda: bed.driver.destroy(guest, shared_disks=True)
    assert (listed(bed), bed.traces(guest)) == ([], [])


def moves(hosts, first, last):
    """Away by a resize, and back live."""
    bed, (other, _) = hosts.first, hosts.other("apart")
    away, spec, offers = successor(first, shared=False), bed.spec(flavor=LARGER), []
    yield "send", bed, lambda: offers.append(bed.driver.send(first, 0))
    yield "receive", other, lambda: other.driver.receive(away, other.node_id, spec, offers[-1], copy_disks=True)
    other.driver.power_on(away)
    yield "confirm", bed, lambda: bed.driver.destroy(first, shared_disks=True)
    yield "listen", bed, lambda: offers.append(bed.driver.listen(last, bed.node_id, spec, copy_disks=True))
    yield "send live", other, lambda: other.driver.send_live(away, offers[-1], copy_disks=True, urge=no_urge)
    yield "stop listening", bed, lambda: bed.driver.stop_listening(last)
    other.driver.destroy(away, shared_disks=True)
    assert (listed(bed), other.traces(away)) == ([listing(last, Power.RUNNING)], [])


def finish_each(hosts, shares):
    lengths = {name: interrupt(call) for name, _, call in life(hosts)}
    assert all(lengths.values())
    for share in shares:
        for name, bed, call in life(hosts):
            interrupt(call, at=int(lengths[name] * share))
            bed.restart_daemon()
            assert all(guest.claim_id for guest in listed(bed)), f"It has lost track of a guest in {name} at {share}."
            call()


def test_an_interrupted_call_is_finished_by_its_repeat(hosts, bed):
    finish_each(hosts, bed.interruptions)


@pytest.mark.slow
def test_so_it_is_early_and_late_in_the_call(hosts, bed):
    if not bed.further_interruptions:
        pytest.skip("Its driver gets these on a cheaper bed.")
    finish_each(hosts, bed.further_interruptions)


def test_an_interrupted_spawn_is_listed_if_it_has_left_anything_and_can_be_destroyed(bed):
    length = interrupt(bed.spawn)
    for share in (0.3, 0.6, 0.9):
        guest = new_guest()
        interrupt(lambda guest=guest: bed.spawn(guest=guest), at=int(length * share))
        bed.restart_daemon()
        assert bed.listed(guest) or not bed.traces(guest)
        bed.driver.destroy(guest, shared_disks=True)
        assert (bed.listed(guest), bed.traces(guest)) == (None, [])
