"""What the API, the console proxy and a host agree on about remote consoles. Only its holder ever keeps a token."""

import enum
import hashlib
import re
import secrets
from typing import Annotated

import msgspec

from wharfinger.common.model import Name, Value

# With its prefix a token can be masked in a log, however it got there.
TOKEN = re.compile(r"wfc-[0-9a-f]{48}")
# A gate's answer to a token. After it the connection is the console.
ADMITTED = b"+"

Sha256 = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{64}\Z")]


class Console(enum.StrEnum):
    VNC = "vnc"
    SERIAL = "serial"


class Pass(Value, frozen=True, kw_only=True):
    """Asks a host to admit whoever shows the token."""

    console: Console
    token_hash: Sha256
    seconds: int


class Gate(Value, frozen=True, kw_only=True):
    """Where a host takes tokens. Nobody signs its certificate, so the fingerprint stands for the host."""

    address: Name
    port: Annotated[int, msgspec.Meta(ge=1, le=65535)]
    fingerprint: Sha256


def new_token() -> str:
    return f"wfc-{secrets.token_hex(24)}"


def hash_of(token: str) -> str:
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
