"""The interface of a storage backend. It stores volumes and marks, and disk_sets.py gives them their meaning."""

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
    """One of a guest's own disks in a backend. Not a Cinder volume."""

    # Names all disks of the guests that have the same `disks_id`.
    group: str
    set_name: str
    role: Role


@dataclass(frozen=True)
class StandaloneFile:
    """A disk file that refers to no other file, and is safe to open in this format."""

    path: Path
    format: str


@dataclass(frozen=True)
class TransferSource:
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
    """A call that creates a volume may leave part of it behind. The caller calls `delete` before it tries again."""

    # Whether `export` can make a point-in-time copy of a running guest's volume.
    exports_in_use = False

    @abc.abstractmethod
    def storage_id(self) -> str: ...

    @abc.abstractmethod
    def total_gb(self) -> int: ...

    @abc.abstractmethod
    def marks(self, group: str) -> set[str]:
        """The group's marks: short strings that every host of this storage sees."""

    @abc.abstractmethod
    def mark(self, group: str, mark_name: str) -> None: ...

    @abc.abstractmethod
    def unmark(self, group: str, mark_name: str) -> None: ...

    @abc.abstractmethod
    def forget(self, group: str) -> None:
        """Remove the marks of a group whose volumes are gone."""

    @abc.abstractmethod
    def disk(self, volume: Volume) -> Disk: ...

    @abc.abstractmethod
    def size(self, volume: Volume) -> int: ...

    @abc.abstractmethod
    def create(self, volume: Volume, size: int) -> None:
        """Create a blank volume."""

    @abc.abstractmethod
    def prepare(self, image: Image, size: int) -> None:
        """Fetch the image, unless `clone` needs no download, and refuse it if it does not fit a disk of this size."""

    @abc.abstractmethod
    def clone(self, volume: Volume, image: Image) -> None:
        """Create a volume that is backed by an image and has the image's size."""

    @abc.abstractmethod
    def copy(self, volume: Volume, original: Volume) -> None:
        """Create an independent copy of another volume."""

    @abc.abstractmethod
    def import_file(self, volume: Volume, top: StandaloneFile, base: StandaloneFile | Image | None = None) -> None:
        """Create a volume from a file, or from a qcow2 file on top of a base. The files may be moved or changed."""

    @abc.abstractmethod
    def grow(self, volume: Volume, size: int) -> None: ...

    @abc.abstractmethod
    def delete(self, volume: Volume) -> None:
        """Also succeeds if the volume is missing or partly created."""

    @abc.abstractmethod
    def export(self, volume: Volume, path: Path, moment: AbstractContextManager[None]) -> None:
        """Write the volume to a standalone qcow2 file. The point-in-time copy is taken inside the context `moment`."""

    @abc.abstractmethod
    def transfer_sources(self, volume: Volume) -> tuple[TransferSource, TransferSource | None]:
        """The data that another host needs for `import_file`: the top and the base."""

    @abc.abstractmethod
    def read(self, locator: str) -> Iterator[bytes]: ...

    def maintain(self, unused_seconds: int | None) -> None:  # noqa: B027 - optional
        """Called periodically. Remove the backend's own images, if it has any, that have been unused for this long."""
