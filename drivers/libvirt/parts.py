"""A guest's parts: its disks and the other files that it has on a host. `storage.disks.Disks.parts` lists them.

Locations are stored, never recomputed, so a guest may have any names. Each is stored by the part's owner: see `Owner`.
"""

import enum
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from wharfinger.common.guest import disks
from wharfinger.common.model import Value

# The names of the usual parts.
ROOT, EPHEMERAL, SWAP = disks.ROOT, disks.EPHEMERAL, disks.SWAP
RESCUE, CONFIG, NVRAM, CONSOLE = "rescue", "config", "nvram", "console"

Format = Literal["qcow2", "raw"]


class Kind(enum.StrEnum):
    """What a part is to the guest, which decides the module of `domain` that renders it."""

    DISK = "disk"
    # Read-only. The guest has no such drive while the file does not exist.
    CDROM = "cdrom"
    # UEFI variables. The file is created when the guest first needs it.
    NVRAM = "nvram"
    CONSOLE_LOG = "console-log"


class Owner(enum.StrEnum):
    # A file of one claim. It is listed in the guest's record, and removed with the guest.
    CLAIM = "claim"
    # A disk in the storage backend, which several claims and hosts may use. It is listed in its disk set's marks.
    DISK_SET = "disk-set"


class Move(enum.StrEnum):
    """What a migration does with a part."""

    # Unless both hosts share it, the backend copies it in a cold migration, and QEMU in a live migration.
    COPY_DISK = "copy-disk"
    # The file is sent through the channel.
    SEND = "send"
    # The same, but only in a cold migration. In a live migration, QEMU sends the contents with the guest's memory.
    SEND_IF_COLD = "send-if-cold"
    # The destination starts without it.
    STAY = "stay"


@dataclass(frozen=True, kw_only=True)
class RbdImage:
    # POOL/IMAGE
    name: str
    # The address and port of each monitor.
    monitors: tuple[tuple[str, int], ...]
    # With cephx: the user, and the libvirt secret that holds its key.
    user: str | None = None
    secret_uuid: str | None = None


class Part(Value, frozen=True, kw_only=True):
    # Unique within a guest, and the same on every host. The guest sees it as a disk's serial number.
    name: str
    kind: Kind
    # A path relative to `instances_path`, or the name of an image in the Ceph pool.
    location: str
    # QEMU must never guess it.
    format: Format
    owner: Owner
    move: Move

    def at(self, source: Path | RbdImage) -> "LocatedPart":
        return LocatedPart(**msgspec.structs.asdict(self), source=source)


class LocatedPart(Part, frozen=True, kw_only=True):
    # The location as this host's QEMU opens it.
    source: Path | RbdImage


class ClaimFiles(Value, frozen=True, kw_only=True):
    """The parts that a claim owns."""

    # A folder of this claim alone, relative to `instances_path`. It is removed whole. Parts may also be outside it.
    folder: str
    parts: tuple[Part, ...]
    # Added during a rescue. Each hides the usual part of the same name.
    rescue_parts: tuple[Part, ...]


def default_files(server_id: str, claim_id: str) -> ClaimFiles:
    """The files of a new guest. A guest of release 0.1.0 has the same ones, although its record does not list them."""
    folder = f"{server_id}_{claim_id}"

    def part(name: str, kind: Kind, file: str, move: Move, file_format: Format = "raw") -> Part:
        return Part(name=name, kind=kind, location=f"{folder}/{file}", format=file_format, owner=Owner.CLAIM, move=move)

    return ClaimFiles(
        folder=folder,
        parts=(
            part(CONFIG, Kind.CDROM, "config.iso", Move.SEND),
            part(NVRAM, Kind.NVRAM, "nvram", Move.SEND_IF_COLD),
            part(CONSOLE, Kind.CONSOLE_LOG, "console.log", Move.STAY),
        ),
        rescue_parts=(
            part(RESCUE, Kind.DISK, "rescue.qcow2", Move.STAY, "qcow2"),
            part(CONFIG, Kind.CDROM, "rescue.iso", Move.STAY),
        ),
    )
