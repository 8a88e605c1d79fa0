"""Answering a roll call: the hypervisor's guests as they are now, with what the journal says of each."""

import msgspec

from wharfinger.common.errors import Unreachable
from wharfinger.common.inquiries import Guests, ListGuests, Origin, Sighting
from wharfinger.common.messages import Failure, Order
from wharfinger.common.model import Volume
from wharfinger.compute.journal import Journal
from wharfinger.drivers.base import Driver, DriverError, HypervisorUnavailable


def take(driver: Driver, journal: Journal, query: ListGuests) -> Guests | Failure:
    try:
        listed = driver.guests()
    except (HypervisorUnavailable, Unreachable, DriverError):
        return Failure("The host's hypervisor is unavailable.")
    sightings = (
        Sighting(
            server_id=guest.server_id,
            claim_id=guest.claim_id,
            node_id=guest.node_id,
            power=guest.power,
            epoch=entry.epoch if entry else 0,
            origin=entry.origin if entry and query.server_id else None,
        )
        for guest in listed
        if query.server_id in (None, guest.server_id)
        for entry in [journal.live.get(guest.claim_id or "")]
    )
    return Guests(tuple(sightings))


def origin_of(order: Order, last: Origin | None) -> Origin | None:
    """Only an order that makes the guest or changes its devices alters it. A rescue does neither."""
    action, kind = order.action, order.action.get("kind")
    try:
        if kind == "SetDevices" and last:
            origin = msgspec.structs.replace(last, volumes=msgspec.convert(action.get("volumes"), tuple[Volume, ...]))
        elif kind != "Rescue" and isinstance(spec := action.get("spec"), dict):
            origin = msgspec.convert({**spec, "node_id": order.node_id, "disks_id": order.disks_id}, Origin)
        else:
            return last
    except msgspec.ValidationError:
        return last
    volumes = tuple(msgspec.structs.replace(volume, connection={}) for volume in origin.volumes)
    return msgspec.structs.replace(origin, volumes=volumes)
