"""What a driver promises of ports and volumes. These guests run no system, so only a SCSI disk leaves a running one."""

import contextlib

import pytest

from harness.drivers.beds import FakeBed, new_guest, vif
from harness.drivers.hosts import Hosts, listed, listing, successor
from harness.drivers.libvirt_bed import LibvirtBed
from tests.drivers.all_beds import as_params
from tests.drivers.contract import interrupt, no_urge, repeated
from tests.drivers.volumes import ON_VOLUME, described
from wharfinger.common.model import Power

# Where a guest's own disks are makes no difference to these.
BEDS = [FakeBed, LibvirtBed]


@pytest.fixture(scope="module", params=as_params(BEDS))
def shared_hosts(request, tmp_path_factory):
    with request.param(tmp_path_factory.mktemp(request.param.name)) as bed, contextlib.ExitStack() as stack:
        yield Hosts(bed, stack)


def test_a_guest_has_just_the_devices_that_it_was_last_given_now_and_after_a_boot(bed, store):
    first, second = vif(), vif("fa:16:3e:00:00:02")
    small, other = store.add("b"), store.add("c", bus="scsi")
    guest = bed.spawn(bed.spec(vifs=(first,), volumes=(small,)))
    assert bed.devices(guest) == described([first], [small])
    repeated(bed, lambda: bed.driver.set_devices(guest, [first, second], [small, other]))
    assert bed.devices(guest) == described([first, second], [small, other])
    grown = store.grow(small, 2)
    repeated(bed, lambda: bed.driver.set_devices(guest, [first, second], [grown]))
    assert bed.devices(guest) == described([first, second], [grown])
    bed.driver.reboot(guest, 0)
    assert bed.devices(guest) == described([first, second], [grown])

    bed.driver.power_off(guest, 0)
    repeated(bed, lambda: bed.driver.set_devices(guest, [second], [other]))
    assert listed(bed) == [listing(guest, Power.STOPPED)]
    bed.cut_power()
    bed.driver.power_on(guest)
    assert bed.devices(guest) == described([second], [other])


def test_it_changes_nothing_for_another_claim_or_a_guest_that_is_gone(bed, store):
    volume = store.add()
    guest = bed.spawn(bed.spec(volumes=(volume,)))
    for stranger in (successor(guest, shared=False), new_guest()):
        bed.driver.set_devices(stranger, [], [])
    assert listed(bed) == [listing(guest, Power.RUNNING)]
    assert bed.devices(guest) == described([], [volume])


def test_an_interrupted_change_is_finished_by_its_repeat_or_undone_by_the_next(bed, store):
    guest, old, new = bed.spawn(), store.add("b", bus="scsi"), store.add("c", bus="scsi")

    def give(volume):
        bed.driver.set_devices(guest, [], [volume])

    give(old)
    length = interrupt(lambda: give(new))
    give(old)
    for number in range(1, 12):
        interrupt(lambda: give(new), at=length * number // 12)
        bed.restart_daemon()
        if number % 2:
            give(new)
            assert bed.devices(guest) == described([], [new])
        give(old)
        assert bed.devices(guest) == described([], [old])


@pytest.mark.parametrize("where", ["apart", pytest.param("shared", marks=pytest.mark.slow)])
def test_a_guest_that_boots_from_a_volume_keeps_its_devices_through_everything(hosts, bed, store, where):
    (other, copies), driver = hosts.other(where), bed.driver
    ports, volumes = (vif(), vif("fa:16:3e:00:00:02")), (store.add("a", boot_index=0), store.add("b", bus="scsi"))
    spec, whole = bed.spec(image=ON_VOLUME, vifs=ports, volumes=volumes), described(ports, volumes)
    guest = bed.spawn(bed.spec(image=ON_VOLUME, vifs=ports[1:], volumes=volumes[:1]))
    driver.set_devices(guest, ports, volumes)
    driver.suspend(guest)
    driver.power_on(guest)
    assert bed.devices(guest) == whole

    live = successor(guest, shared=not copies)
    offer = other.driver.listen(live, other.node_id, spec, copy_disks=copies)
    driver.send_live(guest, offer, copy_disks=copies, urge=no_urge)
    other.driver.stop_listening(live)
    driver.destroy(guest, shared_disks=copies)
    other.driver.suspend(live)
    other.driver.power_on(live)
    assert other.devices(live) == whole

    cold = successor(guest, shared=not copies)
    driver.receive(cold, bed.node_id, spec, other.driver.send(live, 0), copy_disks=copies)
    driver.power_on(cold)
    other.driver.destroy(live, shared_disks=copies)
    assert bed.devices(cold) == whole
    driver.rescue(cold, bed.blank_image, spec, 0)
    assert bed.devices(cold) == whole
    driver.rebuild(cold, bed.node_id, bed.spec(vifs=ports[:1], volumes=volumes[1:]), keep_disks=False, start=True)
    assert bed.devices(cold) == described(ports[:1], volumes[1:])
    driver.destroy(cold, shared_disks=True)
    assert bed.traces(cold) == other.traces(cold) == []
