"""Derives from a server's claims where its ports and volumes must be usable.

A claim lists the devices that its guest may have. A volume is exported to exactly the hosts of the claims that list it,
and a device in the phase DETACHING is released once no claim lists it. An operation therefore never has to undo what it
has attached.
"""

import contextlib
from collections.abc import Iterable, Iterator
from typing import TypeVar

import msgspec

from wharfinger.apidb.records.attachment import DeviceAttachment, Pending, Phase, PortAttachment, VolumeAttachment
from wharfinger.apidb.records.claim import Claim
from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.servers.attachments import has_queued_detach, shown_volume
from wharfinger.common import actions
from wharfinger.common.abilities import Ability
from wharfinger.common.model import Power, Vif, Volume
from wharfinger.common.protocol.messages import Outcome
from wharfinger.conductor.engine import attachments, claims
from wharfinger.conductor.engine.server_state import MissingRecord, ServerState

D = TypeVar("D", bound=DeviceAttachment)

UNPLUG_AGAIN_SECONDS = 10
# A guest's devices cannot be changed in these power states.
NO_HOTPLUG_STATES = (Power.SUSPENDED, Power.RESCUED)


def attached(items: Iterable[D]) -> list[D]:
    """Leave out the devices that are still being attached or detached."""
    return [item for item in items if item.phase is Phase.ATTACHED]


def add_to_claim(claim: Claim, *devices: DeviceAttachment) -> None:
    claim.devices += tuple(item.id for item in devices if item.id not in claim.devices)


def remove_from_claim(claim: Claim, *devices: DeviceAttachment) -> None:
    gone = {item.id for item in devices}
    claim.devices = tuple(held for held in claim.devices if held not in gone)


def release_all(state: ServerState) -> None:
    """Release every attachment. If the server never ran, only the volumes that were created for it are deleted."""
    ran = state.server.first_launched_at is not None
    for item in attached(state.volumes):
        if not has_queued_detach(item):
            item.mark_detaching()
            delete_with_server = item.request.delete_on_termination
            # The records of a quarantined server may not show that it ran.
            item.delete_on_release = (
                delete_with_server if ran else not item.preexisting and (delete_with_server or not state.quarantined)
            )
    for device in state.devices:
        device.mark_detaching()
    for image in state.images:
        attachments.release(image)


def bind_ports(state: ServerState, *sites: Claim) -> None:
    hosts = tuple(state.site(claim).host for claim in sites)
    for item in attached(state.ports):
        attachments.bind(item, hosts)


def refresh_ports_bound_by_driver(state: ServerState, claim: Claim) -> None:
    """A driver that binds the ports may change them too. On bare metal, each gets the MAC address of a real NIC."""
    if state.site(claim).binds_ports:
        for item in attached(state.devices):
            item.refresh()


def sync_with_claims(state: ServerState) -> None:
    """Set the goal of each volume, and of each device being detached, from the claims that list it."""
    for claim in state.claims:
        site = state.site(claim)
        if Ability.INTERFACES not in site.abilities:
            remove_from_claim(
                claim, *(item for item in pending_unplug(state, claim) if isinstance(item, PortAttachment))
            )
        if claim.releasing and not claim.may_run and (site.forced_down or not site.up):
            # The guest can no longer write, so the volumes need not wait for its host to return.
            claim.devices = ()
    for item in state.devices:
        if item.phase is Phase.DETACHING:
            if not any(_holders(state, item)):
                attachments.release(item)
        elif isinstance(item, VolumeAttachment):
            attachments.bind(item, tuple(sorted({state.site(claim).host for claim in _holders(state, item)})))


def sync_with_server(state: ServerState) -> None:
    """Between operations, bind the ports to the server's host, and release what the server no longer needs."""
    current_claim, vm_state = state.current_claim, state.server.state_before_reset
    shelved = vm_state in (VmState.SHELVED, VmState.SHELVED_OFFLOADED)
    for image in state.images:
        # If a shelved server is reset to ERROR and evacuated, its image has the only copy of its disk.
        may_be_evacuated = vm_state is VmState.ERROR and current_claim and image.image
        if not (image.request.shelf and (shelved or may_be_evacuated)):
            attachments.release(image)
    for item in state.devices:
        if not (current_claim or shelved) or (item.phase is Phase.ATTACHING and item.queued_change is None):
            item.mark_detaching()
    bind_ports(state, *filter(None, [current_claim]))
    if current_claim:
        add_to_claim(current_claim, *attached(state.volumes))
    if current_claim and can_change_devices(current_claim) and pending_unplug(state, current_claim):
        _unplug(state, current_claim)


def clear_faults(state: ServerState) -> None:
    """Any operation that waited for a device has seen its fault by now. A device that is still needed is retried."""
    for item in state.devices:
        if item.fault:
            item.progress = Pending()


def can_change_devices(claim: Claim) -> bool:
    """Whether the guest can accept a device change, and the change would supersede no pending order."""
    return claim.order.action is None and claim.report.power not in NO_HOTPLUG_STATES


def pending_unplug(state: ServerState, claim: Claim) -> list[DeviceAttachment]:
    """Return the devices that the claim's guest may still have, but should not."""
    return [item for item in state.devices if item.phase is Phase.DETACHING and item.id in claim.devices]


def desired_devices(state: ServerState, claim: Claim, *attaching: DeviceAttachment) -> actions.SetDevices:
    """Describe, for the host, the devices that the claim's guest should have.

    The volumes have no connections yet: see order_secrets.py. Raises MissingRecord if one has no export to the host.
    """
    host, devices = state.site(claim).host, [*attached(state.devices), *attaching]
    return actions.SetDevices(
        vifs=_vifs(devices, host),
        volumes=tuple(_volume(item, host) for item in devices if isinstance(item, VolumeAttachment)),
    )


def without_volumes(state: ServerState, claim: Claim) -> actions.SetDevices | None:
    """Describe the devices for the stopped side of a move: its ports, and no volumes.

    Returns None if that side has no volumes, or if the other side is on the same host and so shares its exports.
    """
    others = (other for other in state.claims if other is not claim and not other.releasing)
    in_place = any(other.host_id == claim.host_id for other in others)
    if in_place or not any(item.id in claim.devices for item in state.volumes):
        return None
    return actions.SetDevices(vifs=_vifs(attached(state.ports), state.site(claim).host), volumes=())


def volume_tags(state: ServerState) -> dict[str, str]:
    return {item.resource_id: tag for item in attached(state.volumes) if item.resource_id and (tag := item.request.tag)}


def update_shown_devices(state: ServerState) -> None:
    """Update the ports and volumes that the API shows for the server."""
    server, current_claim = state.server, state.current_claim
    had = [
        item
        for item in state.devices
        if item.phase is not Phase.DETACHING or (current_claim and item.id in current_claim.devices)
    ]
    ports = (item for item in had if isinstance(item, PortAttachment) and item.phase is not Phase.ATTACHING)
    server.vifs = tuple(_tagged(item.port.vif, item) for item in ports if item.port)
    # Cinder lets a volume's owner delete any attachment except the one that we show. So show the one that is about to
    # be used.
    starting = next((claim for claim in state.claims if claim.order.starts_guest), None)
    running = next((claim for claim in state.claims if claim.may_run and claim.report.power.live), None)
    user = starting or (current_claim if current_claim and current_claim.may_run else running)
    host = state.site(user).host if user else server.host
    volumes = (item for item in had if isinstance(item, VolumeAttachment))
    server.volumes = tuple(shown_volume(item, host) for item in volumes if item.resource_id)


def _holders(state: ServerState, item: DeviceAttachment) -> Iterator[Claim]:
    """A port can be taken from a guest that is about to be destroyed. A volume cannot: the guest may still write."""
    is_volume = isinstance(item, VolumeAttachment)
    return (claim for claim in state.claims if item.id in claim.devices and (is_volume or not claim.releasing))


def _unplug(state: ServerState, current_claim: Claim) -> None:
    if current_claim.report.outcome is Outcome.DONE or state.now >= current_claim.order.send_at + UNPLUG_AGAIN_SECONDS:
        # A restored database may lack an export. The operator must then resolve the inconsistency first.
        with contextlib.suppress(MissingRecord):
            claims.order(state, current_claim, desired_devices(state, current_claim))
    else:
        state.schedule_check(current_claim.order.send_at + UNPLUG_AGAIN_SECONDS)


def _vifs(items: Iterable[DeviceAttachment], host: str) -> tuple[Vif, ...]:
    return tuple(
        _tagged((item.port.standby_vif or item.port.vif) if item.hosts[1:] == (host,) else item.port.vif, item)
        for item in items
        if isinstance(item, PortAttachment) and item.port
    )


def _tagged(vif: Vif, port: PortAttachment) -> Vif:
    return msgspec.structs.replace(vif, tag=port.request.tag) if port.request.tag else vif


def _volume(item: VolumeAttachment, host: str) -> Volume:
    if not (item.resource_id and item.volume and host in item.exports):
        raise MissingRecord
    return Volume(
        id=item.resource_id,
        device=item.request.device,
        size_gb=item.volume.size_gb,
        boot_index=item.request.boot_index,
        bus=item.request.bus,
        device_type=item.request.device_type,
        multiattach=item.multiattach,
        export_id=item.exports[host].id,
    )
