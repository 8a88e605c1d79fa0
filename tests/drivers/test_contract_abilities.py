"""What a driver promises with each ability that needs no other host, and what it does without."""

import re

import pytest

from harness.drivers.hosts import listed, listing, successor
from harness.drivers.sandbox import new_id
from tests.drivers.contract import marked, need, no_urge, repeated, seen
from wharfinger.common.abilities import Ability
from wharfinger.common.consoles import Console
from wharfinger.common.model import Offer, Power
from wharfinger.drivers.base import DriverError

HALTS = [(Ability.PAUSE, "pause", Power.PAUSED), (Ability.SUSPEND, "suspend", Power.SUSPENDED)]


def optional_calls(sandbox, guest):
    driver, spec = sandbox.driver, sandbox.spec()
    return {
        Ability.PAUSE: lambda: driver.pause(guest),
        Ability.SUSPEND: lambda: driver.suspend(guest),
        Ability.RESCUE: lambda: driver.rescue(guest, spec.image, spec, 0),
        Ability.SNAPSHOT: lambda: driver.snapshot(guest, new_id()),
        Ability.CRASH_DUMP: lambda: driver.inject_nmi(guest, new_id()),
        Ability.PASSWORD: lambda: driver.set_password(guest, "root", "new"),
        Ability.CONSOLE: lambda: driver.open_console(guest, Console.VNC),
        Ability.MIGRATE: lambda: driver.send(guest, 0),
        Ability.LIVE_MIGRATE: lambda: driver.send_live(guest, Offer(), copy_disks=True, urge=no_urge),
    }


def test_a_call_that_it_lacks_or_that_names_another_claim_fails_and_changes_nothing(sandbox):
    guest = sandbox.spawn()
    abilities, late = sandbox.driver.abilities(), optional_calls(sandbox, successor(guest, shared=False))
    for ability, call in optional_calls(sandbox, guest).items():
        if ability not in abilities or ability is not Ability.LIVE_MIGRATE:
            with pytest.raises(DriverError):
                (late[ability] if ability in abilities else call)()
    assert listed(sandbox) == [listing(guest, Power.RUNNING)]


@pytest.mark.parametrize(("ability", "name", "power"), HALTS, ids=["pause", "suspend"])
def test_a_halted_guest_can_go_on_be_stopped_or_be_destroyed(sandbox, ability, name, power):
    need(sandbox, ability)
    guest = sandbox.spawn()
    repeated(sandbox, lambda: getattr(sandbox.driver, name)(guest))
    assert listed(sandbox) == [listing(guest, power)]
    sandbox.driver.power_on(guest)
    assert sandbox.driver.power(guest) is Power.RUNNING
    getattr(sandbox.driver, name)(guest)
    sandbox.driver.power_off(guest, 0)
    assert sandbox.driver.power(guest) is Power.STOPPED
    with pytest.raises(DriverError):
        getattr(sandbox.driver, name)(guest)
    sandbox.driver.power_on(guest)
    getattr(sandbox.driver, name)(guest)
    sandbox.driver.destroy(guest, shared_disks=True)
    assert not sandbox.traces(guest)


def test_consoles_open_only_while_the_guest_runs(sandbox):
    need(sandbox, Ability.CONSOLE)
    guest = sandbox.spawn()
    with (
        sandbox.driver.open_console(guest, Console.VNC) as screen,
        sandbox.driver.open_console(guest, Console.SERIAL) as port,
    ):
        screen.settimeout(120)
        assert screen.recv(12) == b"RFB 003.008\n"
        port.sendall(b"\r")
    sandbox.driver.power_off(guest, 0)
    for console in Console:
        with pytest.raises(DriverError, match="not running"):
            sandbox.driver.open_console(guest, console)


def test_a_rescue_lasts_until_the_next_boot_and_keeps_the_disk(sandbox):
    need(sandbox, Ability.RESCUE)
    guest = marked(sandbox, b"rescued")
    repeated(sandbox, lambda: sandbox.driver.rescue(guest, sandbox.blank_image, sandbox.spec(), 0))
    assert listed(sandbox) == [listing(guest, Power.RESCUED)]
    sandbox.driver.reboot(guest, 0)
    assert sandbox.driver.power(guest) is Power.RUNNING
    sandbox.driver.power_off(guest, 0)
    assert sandbox.read(guest) == b"rescued"


@pytest.mark.parametrize("power", [Power.STOPPED, Power.RUNNING])
def test_a_snapshot_leaves_the_guest_as_it_is_and_boots_with_its_data(sandbox, power):
    need(sandbox, Ability.SNAPSHOT)
    guest, image_id = marked(sandbox, b"in the snapshot"), new_id()
    if power is Power.RUNNING:
        sandbox.driver.power_on(guest)
    repeated(sandbox, lambda: sandbox.driver.snapshot(guest, image_id))
    assert listed(sandbox) == [listing(guest, power)]
    sandbox.driver.power_off(guest, 0)
    assert sandbox.read(guest) == b"in the snapshot"
    sandbox.driver.destroy(guest, shared_disks=True)
    copy = sandbox.spawn(sandbox.spec(image=sandbox.images.uploaded(image_id)))
    sandbox.driver.power_off(copy, 0)
    assert sandbox.read(copy) == b"in the snapshot"


def test_a_rebuild_gives_a_new_disk_in_the_power_that_is_asked_for(sandbox):
    need(sandbox, Ability.REBUILD)
    has_disks = hasattr(sandbox, "write")
    guest = marked(sandbox, b"old") if has_disks else sandbox.spawn()

    def rebuild(start):
        sandbox.driver.rebuild(guest, sandbox.node_for(guest), sandbox.spec(), keep_disks=False, start=start)

    repeated(sandbox, lambda: rebuild(start=True))
    assert seen(sandbox, guest) == listing(guest, Power.RUNNING)
    rebuild(start=False)
    assert seen(sandbox, guest) == listing(guest, Power.STOPPED)
    assert not has_disks or sandbox.read(guest) == b""


def test_an_image_that_was_cached_is_not_fetched_for_a_guest(sandbox):
    image = sandbox.spec().image
    if not sandbox.caches_images:
        with pytest.raises(DriverError, match="cannot cache"):
            sandbox.driver.cache_image(image)
        return
    new = sandbox.images.add(sandbox.images.data[image.id], image.disk_format)
    repeated(sandbox, lambda: sandbox.driver.cache_image(new))
    assert (sandbox.images.downloads.count(new.id), listed(sandbox)) == (1, [])
    sandbox.spawn(sandbox.spec(image=new))
    assert sandbox.images.downloads.count(new.id) == 1
    del sandbox.images.data[(gone := sandbox.images.add(b"gone")).id]
    with pytest.raises(DriverError):
        sandbox.driver.cache_image(gone)


@pytest.mark.process
def test_uptime_is_unknown_or_in_the_form_that_clients_read(sandbox):
    text = sandbox.driver.uptime()
    assert text is None or re.fullmatch(r".+ up .+ users?, +load average: .+", text)
