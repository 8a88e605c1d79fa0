"""Both ends of a resize or a cold migration. To confirm or revert one is to destroy one of its two guests."""

from wharfinger.common.model import GuestSpec, Offer
from wharfinger.drivers.libvirt.description import Description
from wharfinger.drivers.libvirt.guest_context import GuestContext
from wharfinger.drivers.libvirt.operations import host_connections, power
from wharfinger.drivers.libvirt.records import Stage


def send(call: GuestContext, grace_seconds: int) -> Offer:
    machine = call.require_complete().machine
    power.stop(call, grace_seconds)
    return Offer(call.disks.offer(call.guest) | {"machine_type": machine.machine_type})


def receive(call: GuestContext, spec: GuestSpec, offer: Offer, *, copy_disks: bool) -> None:
    machine, devices = call.plan(spec, offer.terms.get("machine_type"))
    if call.find_or_register(beside_source=True).stage is Stage.PARTIAL:
        call.disks.receive(call.guest, spec, offer.terms, copy_disks=copy_disks)
        call.update_record(stage=Stage.COMPLETE, machine=machine, devices=devices, description=Description.of(spec))
    host_connections.connect_all(call, call.require().devices)
