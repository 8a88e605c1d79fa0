"""Calls about a host itself and no guest of it. They go from the API to a conductor, and from there to the host."""

from wharfinger.common.model import Id, Image
from wharfinger.common.protocol.versioning import Versioned

# For which a host is waited for. It answers sooner about an image, whether or not it has it yet.
CALL_SECONDS = 2.0


class AskUptime(Versioned, frozen=True, tag="AskUptime"):
    """Answered by Uptime or Failure."""

    node_id: Id


class Uptime(Versioned, frozen=True, tag="Uptime"):
    # As the `uptime` command prints it, or None if the host's driver cannot tell.
    text: str | None


class Precache(Versioned, frozen=True, tag="Precache"):
    """API to conductor. Answered by Cached, before any host has been asked."""

    aggregate_uuid: Id
    images: tuple[Image, ...]
    request_id: str = ""


class CacheImage(Versioned, frozen=True, tag="CacheImage"):
    """Conductor to host, repeated until the answer is Cached and done, or Failure."""

    image: Image
    # The host has said that it is fetching, so this asks how that went.
    waiting: bool = False


class Cached(Versioned, frozen=True, tag="Cached"):
    done: bool
