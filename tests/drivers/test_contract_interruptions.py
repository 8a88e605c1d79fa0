"""A daemon may die anywhere in a call. The next one finishes the call, or removes the guest without a trace."""

import pytest

from harness.drivers.hosts import listed, listing, successor
from harness.drivers.sandbox import new_guest, new_id
from tests.drivers.contract import LARGER, interrupt, no_urge
from wharfinger.common.abilities import Ability
from wharfinger.common.model import Power

MARK = b"interrupted"


def life(hosts):
    """Yields each call of one server's life, with the sandbox that it is made on, and checks what each has done."""
    sandbox, guest, abilities = hosts.first, new_guest(), hosts.first.driver.abilities()
    yield "spawn", sandbox, lambda: sandbox.spawn(guest=guest)
    assert listed(sandbox) == [listing(guest, Power.RUNNING)]
    if Ability.REBUILD in abilities:
        node_id = sandbox.node_for(guest)
        yield (
            "rebuild",
            sandbox,
            lambda: sandbox.driver.rebuild(guest, node_id, sandbox.spec(), keep_disks=False, start=True),
        )
    yield "stop", sandbox, lambda: sandbox.driver.power_off(guest, 0)
    assert listed(sandbox) == [listing(guest, Power.STOPPED)]
    if hasattr(sandbox, "write"):
        sandbox.write(guest, MARK)
    yield "start", sandbox, lambda: sandbox.driver.power_on(guest)
    if Ability.SNAPSHOT in abilities:
        image_id = new_id()
        yield "snapshot", sandbox, lambda: sandbox.driver.snapshot(guest, image_id)
        assert sandbox.images.data[image_id]
    if Ability.SUSPEND in abilities:
        yield "suspend", sandbox, lambda: sandbox.driver.suspend(guest)
        assert listed(sandbox) == [listing(guest, Power.SUSPENDED)]
        yield "resume", sandbox, lambda: sandbox.driver.power_on(guest)
    if Ability.RESCUE in abilities:
        yield "rescue", sandbox, lambda: sandbox.driver.rescue(guest, sandbox.blank_image, sandbox.spec(), 0)
        assert listed(sandbox) == [listing(guest, Power.RESCUED)]
        yield "unrescue", sandbox, lambda: sandbox.driver.reboot(guest, 0)
    assert listed(sandbox) == [listing(guest, Power.RUNNING)]
    if abilities >= {Ability.MIGRATE, Ability.LIVE_MIGRATE}:
        yield from moves(hosts, guest, last := successor(guest, shared=False))
        guest = last
    if hasattr(sandbox, "write"):
        sandbox.driver.power_off(guest, 0)
        assert sandbox.read(guest) == MARK
    yield "destroy", sandbox, lambda: sandbox.driver.destroy(guest, shared_disks=True)
    assert (listed(sandbox), sandbox.traces(guest)) == ([], [])


def moves(hosts, first, last):
    """Away by a resize, and back live."""
    sandbox, (other, _) = hosts.first, hosts.other("apart")
    away, spec, offers = successor(first, shared=False), sandbox.spec(flavor=LARGER), []
    yield "send", sandbox, lambda: offers.append(sandbox.driver.send(first, 0))
    yield "receive", other, lambda: other.driver.receive(away, other.node_id, spec, offers[-1], copy_disks=True)
    other.driver.power_on(away)
    yield "confirm", sandbox, lambda: sandbox.driver.destroy(first, shared_disks=True)
    yield "listen", sandbox, lambda: offers.append(sandbox.driver.listen(last, sandbox.node_id, spec, copy_disks=True))
    yield "send live", other, lambda: other.driver.send_live(away, offers[-1], copy_disks=True, urge=no_urge)
    yield "stop listening", sandbox, lambda: sandbox.driver.stop_listening(last)
    other.driver.destroy(away, shared_disks=True)
    assert (listed(sandbox), other.traces(away)) == ([listing(last, Power.RUNNING)], [])


def finish_each(hosts, shares):
    lengths = {name: interrupt(call) for name, _, call in life(hosts)}
    assert all(lengths.values())
    for share in shares:
        for name, sandbox, call in life(hosts):
            interrupt(call, at=int(lengths[name] * share))
            sandbox.restart_daemon()
            assert all(guest.claim_id for guest in listed(sandbox)), (
                f"It has lost track of a guest in {name} at {share}."
            )
            call()


def test_an_interrupted_call_is_finished_by_its_repeat(hosts, sandbox):
    finish_each(hosts, sandbox.interruptions)


@pytest.mark.slow
def test_so_it_is_early_and_late_in_the_call(hosts, sandbox):
    if not sandbox.further_interruptions:
        pytest.skip("Its driver gets these on a cheaper sandbox.")
    finish_each(hosts, sandbox.further_interruptions)


def test_an_interrupted_spawn_is_listed_if_it_has_left_anything_and_can_be_destroyed(sandbox):
    length = interrupt(sandbox.spawn)
    for share in (0.3, 0.6, 0.9):
        guest = new_guest()
        interrupt(lambda guest=guest: sandbox.spawn(guest=guest), at=int(length * share))
        sandbox.restart_daemon()
        assert sandbox.listed(guest) or not sandbox.traces(guest)
        sandbox.driver.destroy(guest, shared_disks=True)
        assert (sandbox.listed(guest), sandbox.traces(guest)) == (None, [])
