"""Gives a host tickets for the image that its order names, each time that the order is sent."""

import msgspec

from wharfinger.clients.neighbour import is_id
from wharfinger.common import actions
from wharfinger.common.protocol import image_tickets
from wharfinger.common.protocol.image_tickets import ImageAccess, Right
from wharfinger.common.protocol.messages import Order
from wharfinger.common.protocol.versioning import tag_of
from wharfinger.conductor.engine.settings import Settings

_SNAPSHOT = tag_of(actions.Snapshot)


def with_tickets(settings: Settings, order: Order, host_id: str, now: float) -> Order:
    """This reads the stored form of the action, as order_secrets.py does. A rescue needs only the rescue image."""
    action = order.action
    if action.get("kind") == _SNAPSHOT:
        access = grant(settings, action["image_id"], host_id, now, Right.FILL, Right.WATCH)
    elif image := action.get("image") or (action.get("spec") or action.get("wanted") or {}).get("image"):
        access = grant(settings, image["id"], host_id, now, Right.READ)
    else:
        return order
    return msgspec.structs.replace(order, images=access)


def grant(settings: Settings, image_id: str, host_id: str, now: float, *rights: Right) -> ImageAccess | None:
    """None for a server that boots from a volume, whose image has no ID."""
    if not is_id(image_id):
        return None
    tickets = (image_tickets.issue(settings.image_ticket_key, right, image_id, host_id, now) for right in rights)
    return ImageAccess(url=settings.image_gateway_url, tickets=tuple(tickets))
