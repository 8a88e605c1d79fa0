"""Validators for field types that several requests use."""

import base64
import datetime
import ipaddress
import re
import uuid
from typing import Any, TypeVar

from oslo_utils import timeutils

from wharfinger.api.validation.checks import Choice, Invalid, ListOf, MapOf, Nullable, Parsed, Text
from wharfinger.api.versions import LEGACY
from wharfinger.common import availability
from wharfinger.common.http.microversion import Version

T = TypeVar("T")


def _address(text: str) -> str:
    if "%" in text:
        raise ValueError("An address with a zone means nothing on another machine.")
    return str(ipaddress.ip_address(text))


def _seconds(text: str) -> float:
    # An offset's unescaped plus sign arrives as a space.
    date, separator, time = text.partition("T")
    text = date + separator + time.replace(" ", "+")
    try:
        moment = datetime.datetime.fromisoformat(text)
    except ValueError:
        # Nova also takes a year or a month alone, and numbers without their leading zero.
        moment = timeutils.parse_isotime(re.sub(r"(?<![\d.,])(?=\d(?!\d))", "0", text))
    return moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()


def decode_base64(text: str) -> bytes:
    """Decode base64, ignoring whitespace. Other stray characters are refused: dropping them would corrupt the data."""
    return base64.b64decode("".join(text.removeprefix("\ufeff").split()), validate=True)


_ONE_LINE = r"[^\x00-\x1f\x7f-\x9f\u2028\u2029]*"


def description(max_length: int) -> Nullable[str]:
    """A one-line description. It may end with a newline, as a YAML block or a heredoc does."""
    return Nullable(Text(0, max_length, rf"{_ONE_LINE}\n?", must="be one line, with no control character"))


class _Name(Text):
    def __call__(self, value: Any, version: Version) -> str:
        return super().__call__(value.strip() if version == LEGACY and isinstance(value, str) else value, version)


TEXT = Text()
NAME = _Name(1, 255, rf"(?!\s){_ONE_LINE}(?<!\s)", must="have no control character, and no space at either end")
DESCRIPTION = description(255)
KEY = Text(1, 255, r"[A-Za-z0-9_:. -]+", must="have only letters, digits, spaces and _:.-")
METADATA = MapOf(KEY, TEXT, maximum=1024)


def check_availability(items: dict[str, T], holder: availability.Holder = availability.Holder.SERVER) -> dict[str, T]:
    for key, problem in availability.mistakes(items, holder):
        raise Invalid(problem, key)
    return items


SERVER_METADATA = Parsed(METADATA, check_availability)
TAG = Text(1, 60, r"[^,/]*", must="have no comma or slash")
TAGS = ListOf(TAG, 50)
UUID = Parsed(TEXT, lambda text: str(uuid.UUID(text)), must="be a UUID")
HOSTNAME = Text(2, 63, r"(?!-)[A-Za-z0-9-]+(?<!-)", must="have only letters, digits and inner hyphens")
FQDN = Text(1, 255, r"[A-Za-z0-9._-]+", must="have only letters, digits and ._-")
IP_ADDRESS = Parsed(TEXT, _address, must="be an IP address")
IPV4_ADDRESS = Parsed(IP_ADDRESS, lambda text: str(ipaddress.IPv4Address(text)), must="be an IPv4 address")
IPV6_ADDRESS = Parsed(IP_ADDRESS, lambda text: str(ipaddress.IPv6Address(text)), must="be an IPv6 address")
TIMESTAMP = Parsed(TEXT, _seconds, must="be an ISO 8601 time, such as 2026-01-31T12:00:00Z")
USER_DATA = Parsed(Text(0, 65535), decode_base64, must="be encoded in base64")
DISK_CONFIG = Choice(("AUTO", "MANUAL"))

_FLAVOR_ID = Text(
    1, 255, r"(?! |\.\.?$|detail$)[A-Za-z0-9. _-]+(?<! )", must="be letters, digits, inner spaces and ._-"
)


def trimmed_name(value: Any, version: Version) -> str:
    """A name without the spaces around it, as the legacy root reads every name."""
    return NAME(value, LEGACY)


def flavor_id(value: Any, version: Version) -> str:
    return _FLAVOR_ID(str(value) if type(value) is int else value, version)


def flavor_reference(value: Any, version: Version) -> str:
    """Old clients give a flavor by its URL."""
    return flavor_id(value.rpartition("/")[2] if isinstance(value, str) else value, version)
