"""Remote console types shared by the API, the console proxy and hosts. Only a token's hash is ever stored."""

import enum
import hashlib
import re
import secrets
from typing import Annotated

import msgspec

from wharfinger.common.model import Name, Value

# With its prefix a token can be masked in a log, however it got there.
TOKEN = re.compile(r"wfc-[0-9a-f]{48}")
# A console gateway's reply to a valid token. After this byte, the connection carries the console.
ADMITTED = b"+"

Sha256 = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]


class Console(enum.StrEnum):
    VNC = "vnc"
    SERIAL = "serial"


class ConsoleGrant(Value, frozen=True, kw_only=True):
    """Asks a host to admit any client that presents the token."""

    console: Console
    token_hash: Sha256
    seconds: int


class GatewayAddress(Value, frozen=True, kw_only=True):
    """The address of a host's console gateway.

    Its certificate is self-signed, so the fingerprint identifies the host.
    """

    address: Name
    port: Annotated[int, msgspec.Meta(ge=1, le=65535)]
    fingerprint: Sha256


def new_token() -> str:
    return f"wfc-{secrets.token_hex(24)}"


def hash_of(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
