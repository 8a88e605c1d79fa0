"""What a driver promises with each ability that needs no other host, and what it does without."""

import re

import pytest

from harness.drivers.beds import new_id
from harness.drivers.hosts import listed, listing, successor
from tests.drivers.contract import marked, need, no_urge, repeated, seen
from wharfinger.common.abilities import Ability
from wharfinger.common.consoles import Console
from wharfinger.common.model import Offer, Power
from wharfinger.drivers.base import DriverError

HALTS = [(Ability.PAUSE, "pause", Power.PAUSED), (Ability.SUSPEND, "suspend", Power.SUSPENDED)]


def optional_calls(bed, guest):
    driver, spec = bed.driver, bed.spec()
    return {
        Ability.PAUSE: lambda: driver.pause(guest),
        Ability.SUSPEND: lambda: driver.suspend(guest),
        Ability.RESCUE: lambda: driver.rescue(guest, spec.image, spec, 0),
        Ability.SNAPSHOT: lambda: driver.snapshot(guest, new_id()),
        Ability.CONSOLE: lambda: driver.open_console(guest, Console.VNC),
        Ability.MIGRATE: lambda: driver.send(guest, 0),
        Ability.LIVE_MIGRATE: lambda: driver.send_live(guest, Offer(), copy_disks=True, urge=no_urge),
    }


def test_a_call_that_it_lacks_or_that_names_another_claim_fails_and_changes_nothing(bed):
    guest = bed.spawn()
    abilities, late = bed.driver.abilities(), optional_calls(bed, successor(guest, shared=False))
    for ability, call in optional_calls(bed, guest).items():
        if ability not in abilities or ability is not Ability.LIVE_MIGRATE:
            with pytest.raises(DriverError):
                (late[ability] if ability in abilities else call)()
    assert listed(bed) == [listing(guest, Power.RUNNING)]


@pytest.mark.parametrize(("ability", "name", "power"), HALTS, ids=["pause", "suspend"])
def test_a_halted_guest_can_go_on_be_stopped_or_be_destroyed(bed, ability, name, power):
    need(bed, ability)
    guest = bed.spawn()
    repeated(bed, lambda: getattr(bed.driver, name)(guest))
    assert listed(bed) == [listing(guest, power)]
    bed.driver.power_on(guest)
    assert bed.driver.power(guest) is Power.RUNNING
    getattr(bed.driver, name)(guest)
    bed.driver.power_off(guest, 0)
    assert bed.driver.power(guest) is Power.STOPPED
    with pytest.raises(DriverError):
        getattr(bed.driver, name)(guest)
    bed.driver.power_on(guest)
    getattr(bed.driver, name)(guest)
    bed.driver.destroy(guest, shared_disks=True)
    assert not bed.traces(guest)


def test_consoles_open_only_while_the_guest_runs(bed):
    need(bed, Ability.CONSOLE)
    guest = bed.spawn()
    with bed.driver.open_console(guest, Console.VNC) as screen, bed.driver.open_console(guest, Console.SERIAL) as port:
        screen.settimeout(120)
        assert screen.recv(12) == b"RFB 003.008\n"
        port.sendall(b"\r")
    bed.driver.power_off(guest, 0)
    for console in Console:
        with pytest.raises(DriverError, match="not running"):
            bed.driver.open_console(guest, console)


def test_a_rescue_lasts_until_the_next_boot_and_keeps_the_disk(bed):
    need(bed, Ability.RESCUE)
    guest = marked(bed, b"rescued")
    repeated(bed, lambda: bed.driver.rescue(guest, bed.blank_image, bed.spec(), 0))
    assert listed(bed) == [listing(guest, Power.RESCUED)]
    bed.driver.reboot(guest, 0)
    assert bed.driver.power(guest) is Power.RUNNING
    bed.driver.power_off(guest, 0)
    assert bed.read(guest) == b"rescued"


@pytest.mark.parametrize("power", [Power.STOPPED, Power.RUNNING])
def test_a_snapshot_leaves_the_guest_as_it_is_and_boots_with_its_data(bed, power):
    need(bed, Ability.SNAPSHOT)
    guest, image_id = marked(bed, b"in the snapshot"), new_id()
    if power is Power.RUNNING:
        bed.driver.power_on(guest)
    repeated(bed, lambda: bed.driver.snapshot(guest, image_id))
    assert listed(bed) == [listing(guest, power)]
    bed.driver.power_off(guest, 0)
    assert bed.read(guest) == b"in the snapshot"
    bed.driver.destroy(guest, shared_disks=True)
    copy = bed.spawn(bed.spec(image=bed.images.uploaded(image_id)))
    bed.driver.power_off(copy, 0)
    assert bed.read(copy) == b"in the snapshot"


def test_a_rebuild_gives_a_new_disk_in_the_power_that_is_asked_for(bed):
    need(bed, Ability.REBUILD)
    has_disks = hasattr(bed, "write")
    guest = marked(bed, b"old") if has_disks else bed.spawn()

    def rebuild(start):
        bed.driver.rebuild(guest, bed.node_for(guest), bed.spec(), keep_disks=False, start=start)

    repeated(bed, lambda: rebuild(start=True))
    assert seen(bed, guest) == listing(guest, Power.RUNNING)
    rebuild(start=False)
    assert seen(bed, guest) == listing(guest, Power.STOPPED)
    assert not has_disks or bed.read(guest) == b""


def test_an_image_that_was_cached_is_not_fetched_for_a_guest(bed):
    image = bed.spec().image
    if not bed.caches_images:
        with pytest.raises(DriverError, match="cannot cache"):
            bed.driver.cache_image(image)
        return
    new = bed.images.add(bed.images.data[image.id], image.disk_format)
    repeated(bed, lambda: bed.driver.cache_image(new))
    assert (bed.images.downloads.count(new.id), listed(bed)) == (1, [])
    bed.spawn(bed.spec(image=new))
    assert bed.images.downloads.count(new.id) == 1
    del bed.images.data[(gone := bed.images.add(b"gone")).id]
    with pytest.raises(DriverError):
        bed.driver.cache_image(gone)


@pytest.mark.process
def test_uptime_is_unknown_or_in_the_form_that_clients_read(bed):
    text = bed.driver.uptime()
    assert text is None or re.fullmatch(r".+ up .+ users?, +load average: .+", text)
