"""The kinds of value that several requests take."""

import base64
import datetime
import ipaddress
import uuid

from wharfinger.api.validation import Choice, ListOf, MapOf, Nullable, Parsed, Text


def _address(text: str) -> str:
    if "%" in text:
        raise ValueError("An address with a zone means nothing on another machine.")
    return str(ipaddress.ip_address(text))


def _seconds(text: str) -> float:
    # An offset's unescaped plus sign arrives as a space.
    date, separator, time = text.partition("T")
    moment = datetime.datetime.fromisoformat(date + separator + time.replace(" ", "+"))
    return moment.replace(tzinfo=moment.tzinfo or datetime.UTC).timestamp()


def _decode(text: str) -> bytes:
    return base64.b64decode("".join(text.split()), validate=True)


_LABEL = r"[A-Za-z0-9](?:[A-Za-z0-9-]{0,61}[A-Za-z0-9])?"
_LABEL_RULE = "at most 63 letters, digits and inner hyphens"

TEXT = Text()
NAME = Text(
    1,
    255,
    r"(?!\s)[^\x00-\x1f\x7f-\x9f\u2028\u2029]*(?<!\s)",
    must="have no control character, and no space at either end",
)
DESCRIPTION = Nullable(TEXT)
KEY = Text(1, 255, r"[A-Za-z0-9_:. -]+", must="have only letters, digits, spaces and _:.-")
METADATA = MapOf(KEY, TEXT, most=1024)
TAG = Text(1, 60, r"[^,/]*", must="have no comma or slash")
TAGS = ListOf(TAG, 50)
UUID = Parsed(TEXT, lambda text: str(uuid.UUID(text)), must="be a UUID")
HOSTNAME = Text(1, 63, _LABEL, must=f"have {_LABEL_RULE}")
FQDN = Text(1, 255, rf"{_LABEL}(?:\.{_LABEL})*", must=f"be parts of {_LABEL_RULE}, joined by dots")
IP_ADDRESS = Parsed(TEXT, _address, must="be an IP address")
IPV4_ADDRESS = Parsed(IP_ADDRESS, lambda text: str(ipaddress.IPv4Address(text)), must="be an IPv4 address")
IPV6_ADDRESS = Parsed(IP_ADDRESS, lambda text: str(ipaddress.IPv6Address(text)), must="be an IPv6 address")
MOMENT = Parsed(TEXT, _seconds, must="be an ISO 8601 time, such as 2026-01-31T12:00:00Z")
USER_DATA = Parsed(Text(0, 65535), _decode, must="be encoded in base64")
DISK_CONFIG = Choice(("AUTO", "MANUAL"))
