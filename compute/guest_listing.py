"""Answering ListGuests: the hypervisor's current guests, each with its data from the journal."""

import msgspec

from wharfinger.common import actions
from wharfinger.common.errors import Unreachable
from wharfinger.common.protocol.messages import Failure, Order
from wharfinger.common.protocol.operator_calls import Guests, ListedGuest, ListGuests, Origin
from wharfinger.compute.journal import Journal
from wharfinger.drivers.base import Driver, DriverError, Guest, HypervisorUnavailable


def answer(driver: Driver, journal: Journal, query: ListGuests) -> Guests | Failure:
    try:
        listed = driver.guests()
    except (HypervisorUnavailable, Unreachable, DriverError):
        return Failure("The host's hypervisor is unavailable.")
    wanted = (guest for guest in listed if query.server_id in (None, guest.server_id))
    return Guests(tuple(_listed_guest(guest, journal, with_origin=bool(query.server_id)) for guest in wanted))


def _listed_guest(guest: Guest, journal: Journal, *, with_origin: bool) -> ListedGuest:
    claim_id, entry = guest.claim_id, journal.live.get(guest.claim_id or "")
    if entry and not entry.may_be_about(guest.server_id):
        claim_id = entry = None
    return ListedGuest(
        server_id=guest.server_id,
        claim_id=claim_id,
        node_id=guest.node_id,
        power=guest.power,
        epoch=entry.epoch if entry else 0,
        origin=entry.origin if entry and with_origin else None,
    )


def origin_of(order: Order, last: Origin | None) -> Origin | None:
    """The guest's origin after this order.

    Only an order that creates the guest or changes its devices alters the origin. A rescue has a spec, but does not
    create the guest.
    """
    action = actions.inspect(order.action)
    if isinstance(action, actions.Spawn | actions.Rebuild | actions.Receive | actions.Listen):
        place = {"node_id": order.node_id, "disks_id": order.disks_id}
        origin = msgspec.convert(msgspec.structs.asdict(action.spec) | place, Origin)
    elif last and not isinstance(action, actions.UnknownAction) and (devices := actions.devices_set_by(action)):
        origin = msgspec.structs.replace(last, volumes=devices.volumes)
    else:
        return last
    volumes = tuple(msgspec.structs.replace(volume, connection={}) for volume in origin.volumes)
    return msgspec.structs.replace(origin, volumes=volumes)
