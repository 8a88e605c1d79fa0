"""Calls that a conductor makes to a host outside any operation, most of them for the API."""

from wharfinger.common.model import GuestSpec, Id, Image
from wharfinger.common.protocol.image_tickets import ImageAccess
from wharfinger.common.protocol.versioning import Versioned

# How long to wait for a host's answer. A host answers CacheImage sooner, even if the download is not finished.
CALL_SECONDS = 2.0


class GetUptime(Versioned, frozen=True, tag="AskUptime"):
    """Answered by Uptime or Failure."""

    node_id: Id


class Uptime(Versioned, frozen=True, tag="Uptime"):
    # As the `uptime` command prints it, or None if the host's driver cannot tell.
    text: str | None


class CheckLife(Versioned, frozen=True, tag="CheckLife"):
    """Conductor to host, before an automatic fence. Answered by Life, even while the hypervisor is unavailable."""


class Life(Versioned, frozen=True, tag="Life"):
    # False if the hypervisor's machine shows no sign of life to the daemon.
    alive: bool


class Precache(Versioned, frozen=True, tag="Precache"):
    """API to conductor. Answered by CacheStatus, before any host has been asked."""

    aggregate_uuid: Id
    images: tuple[Image, ...]
    request_id: str = ""


class CacheImage(Versioned, frozen=True, tag="CacheImage"):
    """Conductor to host. Repeated until the answer is a CacheStatus with `done`, or a Failure."""

    image: Image
    # True if the host has already started the download, so that this call asks for its result.
    waiting: bool = False
    access: ImageAccess | None = None


class CacheStatus(Versioned, frozen=True, tag="Cached"):
    done: bool


class DescribeGuest(Versioned, frozen=True, tag="DescribeGuest"):
    """Conductor to host. Answered by GuestDescribed or Failure."""

    server_id: Id
    claim_id: Id
    disks_id: Id
    node_id: Id
    spec: GuestSpec


class GuestDescribed(Versioned, frozen=True, tag="GuestDescribed"):
    pass
