"""Ports and volumes. Where each must be usable follows from the claims, as allocations do.

A claim lists the devices that its guest may have. A volume is exported to just the hosts of those claims, and a device
that is leaving is freed once no claim lists it. So no operation needs to undo what it has attached.
"""

import contextlib
from collections.abc import Iterator

import msgspec

from wharfinger.apidb.schema.records import Attachment, Claim, Goal, ImageRequest, Phase, VmState, VolumeRequest
from wharfinger.apidb.servers.devices import is_detaching, shown_volume
from wharfinger.common import actions
from wharfinger.common.abilities import Ability
from wharfinger.common.model import Power, Vif, Volume
from wharfinger.common.protocol.messages import Outcome
from wharfinger.conductor.engine import claims
from wharfinger.conductor.engine.attachments import aim
from wharfinger.conductor.engine.server_state import MissingRecord, ServerState

UNPLUG_AGAIN_SECONDS = 10
# A guest's devices cannot be changed while it is like this.
FROZEN = (Power.SUSPENDED, Power.RESCUED)


def kept(state: ServerState) -> list[Attachment]:
    return [item for item in state.attachments if item.is_device and item.phase is Phase.KEPT]


def hold(claim: Claim, *devices: Attachment) -> None:
    claim.devices += tuple(item.id for item in devices if item.id not in claim.devices)


def let_go(claim: Claim, *devices: Attachment) -> None:
    gone = {item.id for item in devices}
    claim.devices = tuple(held for held in claim.devices if held not in gone)


def leave(device: Attachment) -> None:
    device.phase, device.asked = Phase.LEAVING, None


def give_up_all(state: ServerState) -> None:
    """A server that never ran takes with it only the volumes that were made for it."""
    ran = state.server.first_launched_at is not None
    for item in state.attachments:
        if isinstance(item.request, VolumeRequest) and item.phase is Phase.KEPT and not is_detaching(item):
            doomed = item.request.delete_on_termination
            # Books that are in doubt may have forgotten that it ran.
            item.discard = doomed if ran else not item.brought and (doomed or not state.in_doubt)
        if item.is_device:
            leave(item)
        else:
            aim(item, Goal.FREED)


def bind_ports(state: ServerState, *sites: Claim) -> None:
    hosts = tuple(state.site(claim).host for claim in sites)
    for item in kept(state):
        if item.is_port:
            aim(item, Goal.BOUND, hosts)


def reread_ports(state: ServerState, claim: Claim) -> None:
    """After a spawn on bare metal, each has the MAC address of a real NIC."""
    if state.site(claim).is_bare_metal:
        for item in kept(state):
            item.refresh()


def follow_claims(state: ServerState) -> None:
    for claim in state.claims:
        site = state.site(claim)
        if Ability.INTERFACES not in site.abilities:
            let_go(claim, *(item for item in leftovers(state, claim) if item.is_port))
        if claim.releasing and not claim.may_run and (site.forced_down or not site.up):
            # Its guest can write no more, and the volumes need not wait for its host's return.
            claim.devices = ()
    for item in state.attachments:
        if item.is_volume or item.phase is Phase.LEAVING:
            holders = list(_holders(state, item))
            if item.phase is not Phase.LEAVING:
                aim(item, Goal.BOUND, tuple(sorted({state.site(claim).host for claim in holders})))
            elif not holders:
                aim(item, Goal.FREED)


def follow_server(state: ServerState) -> None:
    """Between operations, the ports are where the server is, and whatever it no longer wants is let go."""
    home, vm_state = state.home, state.server.vm_state
    shelved = vm_state in (VmState.SHELVED, VmState.SHELVED_OFFLOADED)
    for item in state.attachments:
        if isinstance(item.request, ImageRequest):
            if not (item.request.shelf and shelved):
                aim(item, Goal.FREED)
        elif not (home or shelved) or (item.phase is Phase.JOINING and item.asked is None):
            leave(item)
    bind_ports(state, *filter(None, [home]))
    if home:
        hold(home, *(item for item in kept(state) if item.is_volume))
    if home and is_ready(home) and leftovers(state, home):
        _unplug(state, home)


def forget_refusals(state: ServerState) -> None:
    """An operation that waited for the device has heard of the refusal by now. What is still wanted is tried again."""
    for item in state.attachments:
        if item.is_device:
            item.fault = None


def is_ready(claim: Claim) -> bool:
    """Whether its guest can take a change of devices, and no order would be superseded by one."""
    return claim.action is None and claim.power not in FROZEN


def leftovers(state: ServerState, claim: Claim) -> list[Attachment]:
    """What the claim's guest may still have, and should not."""
    return [item for item in state.attachments if item.phase is Phase.LEAVING and item.id in claim.devices]


def setting(state: ServerState, claim: Claim, *joining: Attachment) -> actions.SetDevices:
    """The devices that the claim's guest should have, as its host needs them described."""
    host, devices = state.site(claim).host, [*kept(state), *joining]
    return actions.SetDevices(
        vifs=tuple(vif for item in devices if (vif := _vif(item, host))),
        volumes=tuple(_volume(item, host) for item in devices if item.is_volume),
    )


def without_volumes(state: ServerState, claim: Claim) -> actions.SetDevices | None:
    """For a stopped end of a move. None if it has no volume, or if the other end shares its host and its exports."""
    others = (other for other in state.claims if other is not claim and not other.releasing)
    in_place = any(other.host_id == claim.host_id for other in others)
    if in_place or not any(item.is_volume and item.id in claim.devices for item in state.attachments):
        return None
    host = state.site(claim).host
    return actions.SetDevices(vifs=tuple(vif for item in kept(state) if (vif := _vif(item, host))), volumes=())


def volume_tags(state: ServerState) -> dict[str, str]:
    return {item.resource_id: item.tag for item in kept(state) if item.is_volume and item.resource_id and item.tag}


def show(state: ServerState) -> None:
    server, home = state.server, state.home
    had = [item for item in state.attachments if item.phase is not Phase.LEAVING or (home and item.id in home.devices)]
    server.vifs = tuple(_tagged(item.vif, item) for item in had if item.vif and item.phase is not Phase.JOINING)
    # Cinder lets an owner delete any attachment but the one that is shown, so that is the one about to be used.
    starting = next((claim for claim in state.claims if claim.action and actions.starts_guest(claim.action)), None)
    running = next((claim for claim in state.claims if claim.may_run and claim.power.live), None)
    user = starting or (home if home and home.may_run else running)
    host = state.site(user).host if user else server.host
    server.volumes = tuple(shown_volume(item, host) for item in had if item.is_volume and item.resource_id)


def _holders(state: ServerState, item: Attachment) -> Iterator[Claim]:
    """A port can be taken from a guest that is to be destroyed. A volume cannot: that guest may still write to it."""
    return (claim for claim in state.claims if item.id in claim.devices and (item.is_volume or not claim.releasing))


def _unplug(state: ServerState, home: Claim) -> None:
    if home.outcome is Outcome.DONE or state.now >= home.send_at + UNPLUG_AGAIN_SECONDS:
        # A restored database may have lost an export. The operator then settles the doubt first.
        with contextlib.suppress(MissingRecord):
            claims.order(state, home, setting(state, home))
    else:
        state.look_again_at(home.send_at + UNPLUG_AGAIN_SECONDS)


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
