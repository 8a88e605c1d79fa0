"""The description of a guest's storage from which its domain XML is built."""

import enum
from dataclasses import dataclass
from pathlib import Path


class Role(enum.StrEnum):
    RESCUE = "rescue"
    ROOT = "root"
    EPHEMERAL = "ephemeral"
    SWAP = "swap"
    # A read-only CD.
    CONFIG = "config"


@dataclass(frozen=True, kw_only=True)
class RbdImage:
    # POOL/IMAGE
    name: str
    # The address and port of each monitor.
    monitors: tuple[tuple[str, int], ...]
    # With cephx: the user, and the libvirt secret that holds its key.
    user: str | None = None
    secret_uuid: str | None = None


@dataclass(frozen=True)
class Disk:
    role: Role
    source: Path | RbdImage
    # "qcow2" or "raw". QEMU must never guess it.
    format: str


@dataclass(frozen=True, kw_only=True)
class Layout:
    # In the order of `Role`. The guest boots from the first.
    disks: tuple[Disk, ...]
    console: Path
    # For UEFI variables. It exists only once something has made it, and travels with a cold move.
    nvram: Path
