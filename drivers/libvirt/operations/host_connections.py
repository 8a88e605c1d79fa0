"""Connecting and disconnecting a claim's ports and volumes on the host.

A device is written to the claim's record before the host touches it, and stays there, under `leaving`, until the host
has disconnected it. So the next call finds whatever an interrupted call left behind.
"""

import contextlib
import itertools

import libvirt
from msgspec.structs import replace

from wharfinger.drivers.base import DriverError
from wharfinger.drivers.libvirt.connection import ignoring
from wharfinger.drivers.libvirt.devices.connectors import host_resource_of
from wharfinger.drivers.libvirt.devices.model import Device, Devices, Drive, Nic
from wharfinger.drivers.libvirt.guest_context import GuestContext


def record_desired(call: GuestContext, planned: Devices) -> None:
    """Record that the guest should have exactly these devices. Existing ones keep their slots and connections."""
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
    call.update_record(devices=Devices.of(*wanted), leaving=Devices.of(*(old for old in held.all if old not in kept)))


def connect_all(call: GuestContext, devices: Devices) -> Devices:
    return Devices.of(*(connect(call, device) for device in devices.all))


def connect(call: GuestContext, device: Device) -> Device:
    """Plug or connect the device, and return its new state. The host may have rebooted since the last time."""
    with call.connectors.lock_device(device):
        if isinstance(device, Nic):
            call.connectors.ports.plug(call.guest.server_id, device, multiqueue=call.require().machine.queues > 1)
        elif device.rbd:
            _require_secret(call, device, device.rbd.secret_uuid)
        else:
            connected = replace(device, connected=call.connectors.volumes.connect(device))
            _update_device(call, device, connected)
            return connected
    return device


def refresh_size(call: GuestContext, drive: Drive) -> None:
    """Make the host see the current size of a connected volume."""
    if drive.connected:
        _update_device(call, drive, replace(drive, connected=call.connectors.volumes.measure(drive, drive.connected)))


def disconnect(call: GuestContext, device: Device, *, force: bool = False) -> None:
    """Disconnect a device that this claim's guest does not use. Only its last user on the host does the work."""
    # A volume's old LUN no longer answers.
    force |= isinstance(device, Drive) and any(_replaces(new, device) for new in call.require().devices.drives)
    with call.connectors.lock_device(device):
        # The claim's other volumes may be on the same share.
        others: list[Device] = [
            each for each in call.require().held.drives if each.share and not _is_same(each, device)
        ]
        others += call.registry.devices_of_others(call.guest)
        if host_resource_of(device) not in map(host_resource_of, others):
            if isinstance(device, Nic):
                call.connectors.ports.unplug(call.guest.server_id, device)
            elif not device.rbd:
                call.connectors.volumes.disconnect(device, force=force)
        # On a full disk, removing the guest matters more than the record. Disconnecting a device twice is harmless.
        with contextlib.suppress(OSError) if force else contextlib.nullcontext():
            _update_device(call, device, None)


def disconnect_all(call: GuestContext) -> None:
    """For a destroyed guest. Uses force, because its volumes no longer respond after an evacuation."""
    for device in found.held.all if (found := call.find()) else ():
        disconnect(call, device, force=True)


def disconnect_leaving(call: GuestContext) -> None:
    """For a guest that has no QEMU, and no saved memory."""
    for device in call.require().leaving.all:
        disconnect(call, device)


def _require_secret(call: GuestContext, drive: Drive, secret_uuid: str | None) -> None:
    with ignoring(libvirt.VIR_ERR_NO_SECRET):
        if secret_uuid:
            call.hypervisor.api.secretLookupByUUIDString(secret_uuid)
        return
    raise DriverError(f"The host lacks the libvirt secret with the Ceph key for volume {drive.id}.")


def _update_device(call: GuestContext, before: Device, after: Device | None) -> None:
    def amended(devices: Devices) -> Devices:
        return Devices.of(*filter(None, (after if _is_same(each, before) else each for each in devices.all)))

    found = call.require()
    call.update_record(devices=amended(found.devices), leaving=amended(found.leaving))


def _replaces(new: Drive, old: Drive) -> bool:
    return new.id == old.id and not _is_same(new, old)


def _is_same(one: Device, other: Device) -> bool:
    """A port with different wiring, or a volume with a different LUN, counts as new and is attached again."""
    if isinstance(one, Nic) and isinstance(other, Nic):
        return (one.id, one.mac, one.wiring) == (other.id, other.mac, other.wiring)
    return (one.id, host_resource_of(one)) == (other.id, host_resource_of(other))
