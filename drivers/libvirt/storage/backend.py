"""What a kind of storage must do. It keeps volumes and marks; what they mean is the same for every kind (sets.py)."""

import abc
import math
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from wharfinger.common.model import Image
from wharfinger.drivers.base import UnfitRequest
from wharfinger.drivers.libvirt.storage.layout import Disk, Role

MIB, GIB = 2**20, 2**30


@dataclass(frozen=True)
class Volume:
    # All that guests with one `disks_id` have.
    group: str
    set_name: str
    role: Role


@dataclass(frozen=True)
class Loose:
    """A file that names no other, and is safe to open in this format."""

    path: Path
    format: str


@dataclass(frozen=True)
class Piece:
    """Data to send to another host."""

    format: str
    # What `Backend.read` is to be asked for.
    locator: str
    # If it is a cached image, which the other host may have too.
    image_key: str | None = None


def require_fit(origin: str, needed: int, size: int) -> None:
    """A disk of size 0 is as large as it needs to be."""
    if 0 < size < needed:
        gb = math.ceil(needed / GIB)
        raise UnfitRequest(f"The {origin} needs a disk of {gb} GB, and the flavor has {size // GIB} GB.")


class Backend(abc.ABC):
    """A call that makes a volume may leave part of it behind, and is not repeated before `delete`."""

    # Whether `export` can take the volume of a running guest, as it was at one moment.
    exports_in_use = False

    @abc.abstractmethod
    def storage_id(self) -> str: ...

    @abc.abstractmethod
    def total_gb(self) -> int: ...

    @abc.abstractmethod
    def marks(self, group: str) -> set[str]:
        """Words that every host of this storage sees."""

    @abc.abstractmethod
    def mark(self, group: str, word: str) -> None: ...

    @abc.abstractmethod
    def unmark(self, group: str, word: str) -> None: ...

    @abc.abstractmethod
    def forget(self, group: str) -> None:
        """Remove the marks of a group whose volumes are gone."""

    @abc.abstractmethod
    def disk(self, volume: Volume) -> Disk: ...

    @abc.abstractmethod
    def size(self, volume: Volume) -> int: ...

    @abc.abstractmethod
    def create(self, volume: Volume, size: int) -> None:
        """Make it blank."""

    @abc.abstractmethod
    def prepare(self, image: Image, size: int) -> None:
        """Fetch the image, unless `clone` needs no download, and refuse it if it does not fit a disk of this size."""

    @abc.abstractmethod
    def clone(self, volume: Volume, image: Image) -> None:
        """Make it rest on an image, at the image's size."""

    @abc.abstractmethod
    def copy(self, volume: Volume, original: Volume) -> None:
        """Make it like another, of which it is then independent."""

    @abc.abstractmethod
    def take(self, volume: Volume, top: Loose, base: Loose | Image | None = None) -> None:
        """Make it from a file, or from a qcow2 file on top of a base. The files may be used up."""

    @abc.abstractmethod
    def grow(self, volume: Volume, size: int) -> None: ...

    @abc.abstractmethod
    def delete(self, volume: Volume) -> None:
        """Also one that is gone or half made."""

    @abc.abstractmethod
    def export(self, volume: Volume, path: Path, moment: AbstractContextManager[None]) -> None:
        """Write it, as it is within `moment`, to a qcow2 file that names no other."""

    @abc.abstractmethod
    def pieces(self, volume: Volume) -> tuple[Piece, Piece | None]:
        """What another host needs for `take`: the top and the base."""

    @abc.abstractmethod
    def read(self, locator: str) -> Iterator[bytes]: ...

    def tend(self, unused_seconds: int | None) -> None:  # noqa: B027 - optional
        """Called now and then. Remove the images that have been unused for so long, if it keeps any of its own."""
