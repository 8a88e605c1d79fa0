"""What a driver promises of ports and volumes. These guests run no system, so only a SCSI disk leaves a running one."""

import contextlib

import pytest

from harness.drivers.hosts import Hosts, listed, listing, successor
from harness.drivers.libvirt_sandbox import LibvirtSandbox
from harness.drivers.sandbox import FakeSandbox, new_guest, vif
from tests.drivers.all_sandboxes import as_params
from tests.drivers.contract import interrupt, no_urge, repeated
from tests.drivers.volumes import ON_VOLUME, described
from wharfinger.common.model import Power

# Where a guest's own disks are makes no difference to these.
SANDBOXES = [FakeSandbox, LibvirtSandbox]


@pytest.fixture(scope="module", params=as_params(SANDBOXES))
def shared_hosts(request, tmp_path_factory):
    with request.param(tmp_path_factory.mktemp(request.param.name)) as sandbox, contextlib.ExitStack() as stack:
        yield Hosts(sandbox, stack)


def test_a_guest_has_just_the_devices_that_it_was_last_given_now_and_after_a_boot(sandbox, store):
    first, second = vif(), vif("fa:16:3e:00:00:02")
    small, other = store.add("b"), store.add("c", bus="scsi")
    guest = sandbox.spawn(sandbox.spec(vifs=(first,), volumes=(small,)))
    assert sandbox.devices(guest) == described([first], [small])
    repeated(sandbox, lambda: sandbox.driver.set_devices(guest, [first, second], [small, other]))
    assert sandbox.devices(guest) == described([first, second], [small, other])
    grown = store.grow(small, 2)
    repeated(sandbox, lambda: sandbox.driver.set_devices(guest, [first, second], [grown]))
    assert sandbox.devices(guest) == described([first, second], [grown])
    sandbox.driver.reboot(guest, 0)
    assert sandbox.devices(guest) == described([first, second], [grown])

    sandbox.driver.power_off(guest, 0)
    repeated(sandbox, lambda: sandbox.driver.set_devices(guest, [second], [other]))
    assert listed(sandbox) == [listing(guest, Power.STOPPED)]
    sandbox.cut_power()
    sandbox.driver.power_on(guest)
    assert sandbox.devices(guest) == described([second], [other])


def test_it_changes_nothing_for_another_claim_or_a_guest_that_is_gone(sandbox, store):
    volume = store.add()
    guest = sandbox.spawn(sandbox.spec(volumes=(volume,)))
    for stranger in (successor(guest, shared=False), new_guest()):
        sandbox.driver.set_devices(stranger, [], [])
    assert listed(sandbox) == [listing(guest, Power.RUNNING)]
    assert sandbox.devices(guest) == described([], [volume])


def test_an_interrupted_change_is_finished_by_its_repeat_or_undone_by_the_next(sandbox, store):
    guest, old, new = sandbox.spawn(), store.add("b", bus="scsi"), store.add("c", bus="scsi")

    def give(volume):
        sandbox.driver.set_devices(guest, [], [volume])

    give(old)
    length = interrupt(lambda: give(new))
    give(old)
    for number in range(1, 12):
        interrupt(lambda: give(new), at=length * number // 12)
        sandbox.restart_daemon()
        if number % 2:
            give(new)
            assert sandbox.devices(guest) == described([], [new])
        give(old)
        assert sandbox.devices(guest) == described([], [old])


@pytest.mark.parametrize("where", ["apart", pytest.param("shared", marks=pytest.mark.slow)])
def test_a_guest_that_boots_from_a_volume_keeps_its_devices_through_everything(hosts, sandbox, store, where):
    (other, copies), driver = hosts.other(where), sandbox.driver
    ports, volumes = (vif(), vif("fa:16:3e:00:00:02")), (store.add("a", boot_index=0), store.add("b", bus="scsi"))
    spec, whole = sandbox.spec(image=ON_VOLUME, vifs=ports, volumes=volumes), described(ports, volumes)
    guest = sandbox.spawn(sandbox.spec(image=ON_VOLUME, vifs=ports[1:], volumes=volumes[:1]))
    driver.set_devices(guest, ports, volumes)
    driver.suspend(guest)
    driver.power_on(guest)
    assert sandbox.devices(guest) == whole

    live = successor(guest, shared=not copies)
    offer = other.driver.listen(live, other.node_id, spec, copy_disks=copies)
    driver.send_live(guest, offer, copy_disks=copies, urge=no_urge)
    other.driver.stop_listening(live)
    driver.destroy(guest, shared_disks=copies)
    other.driver.suspend(live)
    other.driver.power_on(live)
    assert other.devices(live) == whole

    cold = successor(guest, shared=not copies)
    driver.receive(cold, sandbox.node_id, spec, other.driver.send(live, 0), copy_disks=copies)
    driver.power_on(cold)
    other.driver.destroy(live, shared_disks=copies)
    assert sandbox.devices(cold) == whole
    driver.rescue(cold, sandbox.blank_image, spec, 0)
    assert sandbox.devices(cold) == whole
    driver.rebuild(
        cold, sandbox.node_id, sandbox.spec(vifs=ports[:1], volumes=volumes[1:]), keep_disks=False, start=True
    )
    assert sandbox.devices(cold) == described(ports[:1], volumes[1:])
    driver.destroy(cold, shared_disks=True)
    assert sandbox.traces(cold) == other.traces(cold) == []
