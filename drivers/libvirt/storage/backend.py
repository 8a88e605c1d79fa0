"""The interface of a storage backend. It stores disks and marks, and disk_sets.py gives them their meaning."""

import abc
import math
from collections.abc import Iterator
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path

from wharfinger.common.model import Image
from wharfinger.drivers.base import UnfitRequest
from wharfinger.drivers.libvirt.parts import Format, LocatedPart, Part

MIB, GIB = 2**20, 2**30
# The prefix of a locator that is the path of a file to send unchanged, not one of the backend's locators.
PLAIN = "plain:"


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
    """A call that creates a disk may leave part of it behind. The caller calls `delete` before it tries again."""

    # Whether `export` can make a point-in-time copy of a running guest's disk.
    exports_in_use = False
    # The format of the disks that the backend creates.
    new_format: Format

    @abc.abstractmethod
    def storage_id(self) -> str: ...

    @abc.abstractmethod
    def total_gb(self) -> int: ...

    @abc.abstractmethod
    def marks(self, group: str) -> set[str]:
        """The group's marks: short strings that every host of this storage sees."""

    @abc.abstractmethod
    def mark(self, group: str, mark_name: str, text: str = "") -> None: ...

    @abc.abstractmethod
    def read_mark(self, group: str, mark_name: str) -> str:
        """The mark's text, which is empty if there is no such mark."""

    @abc.abstractmethod
    def unmark(self, group: str, mark_name: str) -> None: ...

    @abc.abstractmethod
    def forget(self, group: str) -> None:
        """Remove the marks of a group whose disks are gone."""

    @abc.abstractmethod
    def new_location(self, group: str, set_name: str, name: str) -> str:
        """Where a new disk goes. Release 0.1.0 stored no locations, and its disks are at these."""

    @abc.abstractmethod
    def locate(self, disk: Part) -> LocatedPart: ...

    @abc.abstractmethod
    def size(self, disk: Part) -> int: ...

    @abc.abstractmethod
    def create(self, disk: Part, size: int) -> None:
        """Create a blank disk."""

    @abc.abstractmethod
    def prepare(self, image: Image, size: int) -> None:
        """Fetch the image, unless `clone` needs no download, and refuse it if it does not fit a disk of this size."""

    @abc.abstractmethod
    def clone(self, disk: Part, image: Image, size: int) -> None:
        """Create a disk that is backed by an image and has the image's size. It will be grown to `size`."""

    @abc.abstractmethod
    def copy(self, disk: Part, original: Part) -> None:
        """Create an independent copy of another disk."""

    @abc.abstractmethod
    def import_file(self, disk: Part, top: StandaloneFile, base: StandaloneFile | Image | None = None) -> None:
        """Create a disk from a file, or from a qcow2 file on top of a base. The files may be moved or changed."""

    @abc.abstractmethod
    def grow(self, disk: Part, size: int) -> None: ...

    @abc.abstractmethod
    def delete(self, disk: Part) -> None:
        """Also succeeds if the disk is missing or partly created."""

    @abc.abstractmethod
    def export(self, disk: Part, path: Path, moment: AbstractContextManager[None], image_id: str) -> bool:
        """Write the disk to a standalone qcow2 file. The point-in-time copy is taken inside the context `moment`.

        Returns False if no file is needed, because the backend has given the data to the image directly.
        """

    @abc.abstractmethod
    def transfer_sources(self, disk: Part) -> tuple[TransferSource, TransferSource | None]:
        """The data that another host needs for `import_file`: the top and the base."""

    @abc.abstractmethod
    def read(self, locator: str) -> Iterator[bytes]: ...

    def maintain(self, unused_seconds: int | None) -> None:  # noqa: B027 - optional
        """Called periodically. Remove the backend's own images, if it has any, that have been unused for this long."""
