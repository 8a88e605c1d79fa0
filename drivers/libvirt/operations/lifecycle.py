"""Creating, rebuilding and destroying guests.

A guest's record is created first and removed last, so whatever an interrupted call leaves is listed. Its domain is
created last and removed first.
"""

import contextlib

import libvirt

from wharfinger.common.model import GuestSpec
from wharfinger.drivers.libvirt import blockers
from wharfinger.drivers.libvirt.connection import ignoring, undefine
from wharfinger.drivers.libvirt.description import Description
from wharfinger.drivers.libvirt.guest_context import GuestContext
from wharfinger.drivers.libvirt.operations import host_connections, metadata, power
from wharfinger.drivers.libvirt.records import Stage


def spawn(call: GuestContext, spec: GuestSpec) -> None:
    """Create the guest's record and disks, and boot it. A repeat keeps the disks of a guest that was completed.

    Raises UnfitRequest before creating anything if the host cannot build the hardware, and DriverError if the host has
    another guest of the server. After any other failure the guest stays listed, until a repeat or `destroy`.
    """
    machine, devices = call.plan(spec)
    if call.find_or_register().stage is Stage.PARTIAL:
        call.disks.create(call.guest, spec)
        call.update_record(stage=Stage.COMPLETE, machine=machine, devices=devices, description=Description.of(spec))
    power.start(call, paused=spec.start_paused)


def prepare_rebuild(call: GuestContext, spec: GuestSpec) -> None:
    call.plan(spec)
    call.disks.prepare(spec)


def rebuild(call: GuestContext, spec: GuestSpec, *, keep_disks: bool, start: bool) -> None:
    machine, devices = call.plan(spec)
    found = call.find_or_register()
    unchanged = found.record and found.record.machine and found.record.machine.has_same_hardware(machine)
    # A guest that has already started on the disks that it kept may be writing to them.
    if not (keep_disks and start and found.power.live and unchanged):
        if found.power.live and not keep_disks:
            call.disks.prepare(spec)
        # The conductor has stopped the guest. But this may be a repeat, whose first call started the new one.
        power.stop(call, spec.image.shutdown_timeout(call.context.conf.shutdown_timeout) if found.held.drives else 0)
        (call.disks.adopt if keep_disks else call.disks.create)(call.guest, spec)
        host_connections.record_desired(call, devices)
        call.update_record(stage=Stage.COMPLETE, machine=machine, description=Description.of(spec))
        metadata.write_to_domain(call)
        host_connections.disconnect_leaving(call)
    if start:
        power.start(call, paused=spec.start_paused)
    else:
        host_connections.connect_all(call, call.require().devices)


def destroy(call: GuestContext, *, shared_disks: bool) -> None:
    """Remove whatever this claim has on the host, in any stage. Works on a full disk, and without a record.

    With `shared_disks`, all disks of the claim's `disks_id` are deleted. Otherwise the claim only releases its set.
    """
    if found := call.find():
        power.force_off(found)
        # A partly removed guest must not look complete, or look as if it had lost power.
        # On a full disk, removing the guest matters more than the record.
        with contextlib.suppress(OSError):
            call.update_record(stage=Stage.PARTIAL, running=False)
    _remove_domain(call)
    call.disks.remove(call.guest, shared_disks=shared_disks)
    # A live migration could still have delivered the domain until the files were removed.
    _remove_domain(call)
    blockers.remove(call.hypervisor, call.guest)
    host_connections.disconnect_all(call)
    call.registry.forget(call.guest)


def _remove_domain(call: GuestContext) -> None:
    if (found := call.find()) and found.domain:
        power.force_off(found)
        with ignoring(libvirt.VIR_ERR_OPERATION_INVALID):
            undefine(found.domain)
