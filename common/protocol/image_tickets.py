"""Tickets for the image gateway. Each lets one host do one thing with one image, for a limited time.

The conductor signs new tickets each time that it sends an order, and it repeats an order until it is answered. So a
host has a valid ticket however long its work waits or takes, and no ticket is stored.
"""

import enum
import hmac
import re
from collections.abc import Sequence
from typing import NamedTuple

from wharfinger.common.errors import SetupError
from wharfinger.common.model import Value

HEADER = "X-Image-Ticket"
# The key of the message in the gateway's errors. An error without it comes from a proxy.
ERROR = "image_gateway_error"
NOT_ENROLLED = "is not enrolled, or has been revoked"
PREFIX = "wfimg1"
PATTERN = re.compile(rf"{PREFIX}\.(read|fill|watch)\.([\w-]{{1,64}})\.([\w-]{{1,64}})\.(\d{{1,12}})\.[0-9a-f]{{64}}")
_KEY = re.compile(r"[0-9a-fA-F]{64}")


class Right(enum.StrEnum):
    # Download the image's data.
    READ = "read"
    # Give data to a snapshot that has none.
    FILL = "fill"
    # Learn whether a snapshot exists, and its size.
    WATCH = "watch"

    @property
    def seconds(self) -> int:
        """A host may watch for long, because it cleans up after an interrupted snapshot when no order names it."""
        return 30 * 24 * 3600 if self is Right.WATCH else 600


class ImageAccess(Value, frozen=True, kw_only=True):
    """The gateway's URL, and the tickets for the image that an order or a call names."""

    url: str
    tickets: tuple[str, ...]

    def __repr__(self) -> str:
        return f"ImageAccess(url={self.url!r}, ...)"


class TicketRefused(Exception):
    """The message gives the reason, and never the ticket."""


class Ticket(NamedTuple):
    right: Right
    image_id: str
    host_id: str
    # By the API database's clock.
    expires_at: int

    def signed(self, key: str) -> str:
        text = ".".join(map(str, (PREFIX, *self)))
        return f"{text}.{hmac.new(bytes.fromhex(key), text.encode(), 'sha256').hexdigest()}"


def issue(key: str, right: Right, image_id: str, host_id: str, now: float) -> str:
    return Ticket(right, image_id, host_id, int(now) + right.seconds).signed(key)


def parse(text: str) -> Ticket | None:
    """What the text says, whether or not its signature is right."""
    found = PATTERN.fullmatch(text) if text.isascii() else None
    return Ticket(Right(found[1]), found[2], found[3], int(found[4])) if found else None


def verify(text: str, keys: Sequence[str], right: Right, image_id: str, now: float) -> Ticket:
    if (ticket := parse(text)) is None:
        raise TicketRefused("The request has no ticket.")
    if not any(hmac.compare_digest(text, ticket.signed(key)) for key in keys):
        raise TicketRefused("The ticket is not signed with one of the gateway's [image_gateway] ticket_keys.")
    if (ticket.right, ticket.image_id) != (right, image_id):
        raise TicketRefused(f"The ticket lets host {ticket.host_id} only {ticket.right} image {ticket.image_id}.")
    if now > ticket.expires_at:
        raise TicketRefused(f"The ticket of host {ticket.host_id} has expired.")
    return ticket


def checked_keys(keys: Sequence[str]) -> Sequence[str]:
    if not all(map(_KEY.fullmatch, keys)):
        raise SetupError(
            "[image_gateway] ticket_keys: expected keys of 64 hex digits, with commas between. "
            "`openssl rand -hex 32` makes a key."
        )
    return keys
