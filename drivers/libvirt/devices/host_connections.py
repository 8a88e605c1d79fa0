"""What the host has plugged and connected for a claim.

A device is in the claim's record before the host touches it, and stays there, as *leaving*, until the host has let go
of it. So whatever an interrupted call leaves is found by the next.
"""

import contextlib
import itertools

import libvirt
from msgspec.structs import replace

from wharfinger.drivers.base import DriverError
from wharfinger.drivers.libvirt.connection import ignoring
from wharfinger.drivers.libvirt.devices.connectors import place_of
from wharfinger.drivers.libvirt.devices.model import Device, Devices, Drive, Nic
from wharfinger.drivers.libvirt.guest_context import GuestContext


def want(call: GuestContext, planned: Devices) -> None:
    """Note that the guest is to have just these. Those that it has keep their slots and connections."""
    held = call.require().held
    pairs = [(new, next((old for old in held.all if _is_same(old, new)), None)) for new in planned.all]
    free_slots = (slot for slot in itertools.count(1) if all(nic.slot != slot for nic in held.nics))
    wanted: list[Device] = []
    for new, old in pairs:
        if isinstance(new, Drive):
            wanted.append(replace(new, connected=old.connected) if isinstance(old, Drive) else new)
        elif new.wiring:
            wanted.append(new)
        else:
            wanted.append(replace(new, slot=old.slot if isinstance(old, Nic) else next(free_slots)))
    kept = [old for _, old in pairs]
    call.note(devices=Devices.of(*wanted), leaving=Devices.of(*(old for old in held.all if old not in kept)))


def make_all_ready(call: GuestContext, devices: Devices) -> Devices:
    return Devices.of(*(make_ready(call, device) for device in devices.all))


def make_ready(call: GuestContext, device: Device) -> Device:
    """Plug or connect it, and return it as it is then. The host may have booted since it last did."""
    with call.plumbing.turn_at(device):
        if isinstance(device, Nic):
            call.plumbing.ports.plug(call.guest.server_id, device, multiqueue=call.require().machine.queues > 1)
        elif device.rbd:
            _require_secret(call, device, device.rbd.secret_uuid)
        else:
            connected = replace(device, connected=call.plumbing.volumes.connect(device))
            _amend(call, device, connected)
            return connected
    return device


def measure(call: GuestContext, drive: Drive) -> None:
    """Have the host see the size of a volume that is connected."""
    if drive.connected:
        _amend(call, drive, replace(drive, connected=call.plumbing.volumes.measure(drive, drive.connected)))


def let_go(call: GuestContext, device: Device, *, force: bool = False) -> None:
    """Of one that this claim's guest does not have. The last claim on the host to hold it does the work."""
    # A volume's old LUN no longer answers.
    force |= isinstance(device, Drive) and any(_replaces(new, device) for new in call.require().devices.drives)
    with call.plumbing.turn_at(device):
        others = call.census.devices_of_others(call.guest)
        if place_of(device) not in map(place_of, others):
            if isinstance(device, Nic):
                call.plumbing.ports.unplug(call.guest.server_id, device)
            elif not device.rbd:
                call.plumbing.volumes.disconnect(device, force=force)
        # On a full disk, removing a guest matters more. To let go of a device twice does no harm.
        with contextlib.suppress(OSError) if force else contextlib.nullcontext():
            _amend(call, device, None)


def let_go_of_all(call: GuestContext) -> None:
    """For a guest that has been destroyed. After an evacuation, its volumes no longer answer."""
    for device in found.held.all if (found := call.find()) else ():
        let_go(call, device, force=True)


def let_go_of_leaving(call: GuestContext) -> None:
    """For a guest that has no QEMU, and no saved memory."""
    for device in call.require().leaving.all:
        let_go(call, device)


def _require_secret(call: GuestContext, drive: Drive, secret_uuid: str | None) -> None:
    with ignoring(libvirt.VIR_ERR_NO_SECRET):
        if secret_uuid:
            call.hypervisor.api.secretLookupByUUIDString(secret_uuid)
        return
    raise DriverError(f"The host lacks the libvirt secret with the Ceph key for volume {drive.id}.")


def _amend(call: GuestContext, before: Device, after: Device | None) -> None:
    def amended(devices: Devices) -> Devices:
        return Devices.of(*filter(None, (after if _is_same(each, before) else each for each in devices.all)))

    found = call.require()
    call.note(devices=amended(found.devices), leaving=amended(found.leaving))


def _replaces(new: Drive, old: Drive) -> bool:
    return new.id == old.id and not _is_same(new, old)


def _is_same(one: Device, other: Device) -> bool:
    """A port that is wired in another way is pulled out and plugged again. So is a volume that has another LUN."""
    if isinstance(one, Nic) and isinstance(other, Nic):
        return (one.id, one.mac, one.wiring) == (other.id, other.mac, other.wiring)
    return (one.id, place_of(one)) == (other.id, place_of(other))
