"""Derives from a server's claims where its ports and volumes must be usable.

A claim lists the devices that its guest may have. A volume is exported to exactly the hosts of the claims that list it,
and a device in the phase LEAVING is freed once no claim lists it. An operation therefore never has to undo what it has
attached.
"""

import contextlib
from collections.abc import Iterator

import msgspec

from wharfinger.apidb.schema.records import Attachment, Claim, Goal, ImageRequest, Phase, VmState, VolumeRequest
from wharfinger.apidb.servers.attachments import is_detaching, shown_volume
from wharfinger.common import actions
from wharfinger.common.abilities import Ability
from wharfinger.common.model import Power, Vif, Volume
from wharfinger.common.protocol.messages import Outcome
from wharfinger.conductor.engine import claims
from wharfinger.conductor.engine.attachments import set_goal
from wharfinger.conductor.engine.server_state import MissingRecord, ServerState

UNPLUG_AGAIN_SECONDS = 10
# A guest's devices cannot be changed in these power states.
NO_HOTPLUG_STATES = (Power.SUSPENDED, Power.RESCUED)


def kept(state: ServerState) -> list[Attachment]:
    """Return the ports and volumes that are attached, without those still being attached or detached."""
    return [item for item in state.attachments if item.is_device and item.phase is Phase.KEPT]


def add_to_claim(claim: Claim, *devices: Attachment) -> None:
    claim.devices += tuple(item.id for item in devices if item.id not in claim.devices)


def remove_from_claim(claim: Claim, *devices: Attachment) -> None:
    gone = {item.id for item in devices}
    claim.devices = tuple(held for held in claim.devices if held not in gone)


def mark_leaving(device: Attachment) -> None:
    device.phase, device.asked = Phase.LEAVING, None


def release_all(state: ServerState) -> None:
    """Free every attachment. If the server never ran, only the volumes that were created for it are deleted."""
    ran = state.server.first_launched_at is not None
    for item in state.attachments:
        if isinstance(item.request, VolumeRequest) and item.phase is Phase.KEPT and not is_detaching(item):
            delete_with_server = item.request.delete_on_termination
            # The records of a quarantined server may not show that it ran.
            item.discard = (
                delete_with_server if ran else not item.brought and (delete_with_server or not state.quarantined)
            )
        if item.is_device:
            mark_leaving(item)
        else:
            set_goal(item, Goal.FREED)


def bind_ports(state: ServerState, *sites: Claim) -> None:
    hosts = tuple(state.site(claim).host for claim in sites)
    for item in kept(state):
        if item.is_port:
            set_goal(item, Goal.BOUND, hosts)


def refresh_ports_bound_by_driver(state: ServerState, claim: Claim) -> None:
    """A driver that binds the ports may change them too. On bare metal, each gets the MAC address of a real NIC."""
    if state.site(claim).binds_ports:
        for item in kept(state):
            item.refresh()


def sync_with_claims(state: ServerState) -> None:
    """Set the goal of each volume, and of each device being detached, from the claims that list it."""
    for claim in state.claims:
        site = state.site(claim)
        if Ability.INTERFACES not in site.abilities:
            remove_from_claim(claim, *(item for item in pending_unplug(state, claim) if item.is_port))
        if claim.releasing and not claim.may_run and (site.forced_down or not site.up):
            # The guest can no longer write, so the volumes need not wait for its host to return.
            claim.devices = ()
    for item in state.attachments:
        if item.is_volume or item.phase is Phase.LEAVING:
            holders = list(_holders(state, item))
            if item.phase is not Phase.LEAVING:
                set_goal(item, Goal.BOUND, tuple(sorted({state.site(claim).host for claim in holders})))
            elif not holders:
                set_goal(item, Goal.FREED)


def sync_with_server(state: ServerState) -> None:
    """Between operations, bind the ports to the server's host, and free what the server no longer needs."""
    home, vm_state = state.home, state.server.vm_state
    shelved = vm_state in (VmState.SHELVED, VmState.SHELVED_OFFLOADED)
    for item in state.attachments:
        if isinstance(item.request, ImageRequest):
            if not (item.request.shelf and shelved):
                set_goal(item, Goal.FREED)
        elif not (home or shelved) or (item.phase is Phase.JOINING and item.asked is None):
            mark_leaving(item)
    bind_ports(state, *filter(None, [home]))
    if home:
        add_to_claim(home, *(item for item in kept(state) if item.is_volume))
    if home and can_change_devices(home) and pending_unplug(state, home):
        _unplug(state, home)


def clear_faults(state: ServerState) -> None:
    """Any operation that waited for a device has seen its fault by now. A device that is still needed is retried."""
    for item in state.attachments:
        if item.is_device:
            item.fault = None


def can_change_devices(claim: Claim) -> bool:
    """Whether the guest can accept a device change, and the change would supersede no pending order."""
    return claim.order.action is None and claim.report.power not in NO_HOTPLUG_STATES


def pending_unplug(state: ServerState, claim: Claim) -> list[Attachment]:
    """Return the devices that the claim's guest may still have, but should not."""
    return [item for item in state.attachments if item.phase is Phase.LEAVING and item.id in claim.devices]


def desired_devices(state: ServerState, claim: Claim, *joining: Attachment) -> actions.SetDevices:
    """Describe, for the host, the devices that the claim's guest should have."""
    host, devices = state.site(claim).host, [*kept(state), *joining]
    return actions.SetDevices(
        vifs=tuple(vif for item in devices if (vif := _vif(item, host))),
        volumes=tuple(_volume(item, host) for item in devices if item.is_volume),
    )


def without_volumes(state: ServerState, claim: Claim) -> actions.SetDevices | None:
    """Describe the devices for the stopped side of a move: its ports, and no volumes.

    Returns None if that side has no volumes, or if the other side is on the same host and so shares its exports.
    """
    others = (other for other in state.claims if other is not claim and not other.releasing)
    in_place = any(other.host_id == claim.host_id for other in others)
    if in_place or not any(item.is_volume and item.id in claim.devices for item in state.attachments):
        return None
    host = state.site(claim).host
    return actions.SetDevices(vifs=tuple(vif for item in kept(state) if (vif := _vif(item, host))), volumes=())


def volume_tags(state: ServerState) -> dict[str, str]:
    return {item.resource_id: item.tag for item in kept(state) if item.is_volume and item.resource_id and item.tag}


def update_shown_devices(state: ServerState) -> None:
    """Update the ports and volumes that the API shows for the server."""
    server, home = state.server, state.home
    had = [item for item in state.attachments if item.phase is not Phase.LEAVING or (home and item.id in home.devices)]
    server.vifs = tuple(_tagged(item.vif, item) for item in had if item.vif and item.phase is not Phase.JOINING)
    # Cinder lets a volume's owner delete any attachment except the one that we show. So show the one that is about to
    # be used.
    starting = next((claim for claim in state.claims if claim.order.starts_guest), None)
    running = next((claim for claim in state.claims if claim.may_run and claim.report.power.live), None)
    user = starting or (home if home and home.may_run else running)
    host = state.site(user).host if user else server.host
    server.volumes = tuple(shown_volume(item, host) for item in had if item.is_volume and item.resource_id)


def _holders(state: ServerState, item: Attachment) -> Iterator[Claim]:
    """A port can be taken from a guest that is about to be destroyed. A volume cannot: the guest may still write."""
    return (claim for claim in state.claims if item.id in claim.devices and (item.is_volume or not claim.releasing))


def _unplug(state: ServerState, home: Claim) -> None:
    if home.report.outcome is Outcome.DONE or state.now >= home.order.send_at + UNPLUG_AGAIN_SECONDS:
        # A restored database may lack an export. The operator must then resolve the inconsistency first.
        with contextlib.suppress(MissingRecord):
            claims.order(state, home, desired_devices(state, home))
    else:
        state.schedule_check(home.order.send_at + UNPLUG_AGAIN_SECONDS)


def _vif(port: Attachment, host: str) -> Vif | None:
    vif = (port.standby_vif or port.vif) if port.hosts[1:] == (host,) else port.vif
    return vif and _tagged(vif, port)


def _tagged(vif: Vif, port: Attachment) -> Vif:
    return msgspec.structs.replace(vif, tag=port.tag) if port.tag else vif


def _volume(item: Attachment, host: str) -> Volume:
    request, volume = item.request, item.volume
    if not (isinstance(request, VolumeRequest) and item.resource_id and volume and host in volume.exports):
        raise MissingRecord
    return Volume(
        id=item.resource_id,
        device=request.device,
        size_gb=volume.size_gb,
        boot_index=request.boot_index,
        bus=request.bus,
        export_id=volume.exports[host].id,
        connection=volume.exports[host].connection,
    )
