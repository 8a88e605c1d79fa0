"""Making and removing guests.

A guest's record is made first and removed last, so whatever an interrupted call leaves is listed. Its domain is made
last and removed first.
"""

import contextlib

import libvirt

from wharfinger.common.model import GuestSpec
from wharfinger.drivers.libvirt import power
from wharfinger.drivers.libvirt.connection import ignoring, undefine
from wharfinger.drivers.libvirt.devices import host_connections
from wharfinger.drivers.libvirt.guest_context import GuestContext
from wharfinger.drivers.libvirt.migration import incoming
from wharfinger.drivers.libvirt.records import Stage


def spawn(call: GuestContext, spec: GuestSpec) -> None:
    machine, devices = call.plan(spec)
    if call.admit().stage is Stage.PARTIAL:
        call.disks.make(call.guest, spec)
        call.note(stage=Stage.WHOLE, machine=machine, devices=devices)
    power.start(call, paused=spec.start_paused)


def prepare_rebuild(call: GuestContext, spec: GuestSpec) -> None:
    call.plan(spec)
    call.disks.prepare(spec)


def rebuild(call: GuestContext, spec: GuestSpec, *, keep_disks: bool, start: bool) -> None:
    machine, devices = call.plan(spec)
    found = call.admit()
    # A guest that has already started on the disks that it kept may be writing to them.
    if not (keep_disks and start and found.power.live and found.record and found.record.machine == machine):
        if found.power.live and not keep_disks:
            call.disks.prepare(spec)
        # The conductor has stopped the guest. But this may be a repeat, whose first call started the new one.
        power.stop(call, spec.image.shutdown_timeout(call.context.conf.shutdown_timeout) if found.held.drives else 0)
        (call.disks.adopt if keep_disks else call.disks.make)(call.guest, spec)
        host_connections.want(call, devices)
        call.note(stage=Stage.WHOLE, machine=machine)
        host_connections.let_go_of_leaving(call)
    if start:
        power.start(call, paused=spec.start_paused)
    else:
        host_connections.make_all_ready(call, call.require().devices)


def destroy(call: GuestContext, *, shared_disks: bool) -> None:
    if found := call.find():
        power.cut(found)
        # A guest that is half removed must pass neither for whole nor for one that lost power.
        # On a full disk, removing it matters more.
        with contextlib.suppress(OSError):
            call.note(stage=Stage.PARTIAL, running=False)
    _remove_domain(call)
    call.disks.remove(call.guest, shared_disks=shared_disks)
    # Until its files were gone, a live migration could still bring it.
    _remove_domain(call)
    incoming.unbar(call)
    host_connections.let_go_of_all(call)
    call.census.forget(call.guest)


def _remove_domain(call: GuestContext) -> None:
    if (found := call.find()) and found.domain:
        power.cut(found)
        with ignoring(libvirt.VIR_ERR_OPERATION_INVALID):
            undefine(found.domain)
