"""Downloads a stopped guest's disks from another host, and validates everything that the host sends."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import msgspec

from wharfinger.common.errors import Unreachable
from wharfinger.common.model import Image
from wharfinger.drivers import images
from wharfinger.drivers.base import DriverError
from wharfinger.drivers.disk_transfer.client import Peer
from wharfinger.drivers.libvirt.parts import Format, Part
from wharfinger.drivers.libvirt.storage.backend import GIB, MIB, Backend, StandaloneFile
from wharfinger.drivers.libvirt.storage.local import create_file

# The size limit for a config drive or UEFI variables.
SMALL_PART_BYTES = 64 * MIB
BASE = ".base"


class OfferedFile(msgspec.Struct, frozen=True):
    format: Format
    image_key: str | None = None


class Manifest(msgspec.Struct, frozen=True):
    set_name: str
    # By the part's name. A disk's base has that name and BASE.
    parts: dict[str, OfferedFile]


def read_manifest(terms: Mapping[str, str]) -> Manifest:
    try:
        return msgspec.json.decode(terms.get("manifest", ""), type=Manifest)
    except msgspec.DecodeError:
        raise DriverError("The other host's transfer details cannot be understood.") from None


@dataclass(frozen=True)
class DiskDownload:
    peer: Peer
    manifest: Manifest
    scratch: Path
    cache: images.ImageCache
    # The image that the server was built from. Its root disk may have another backing image by now.
    image: Image

    def unpack(self, backend: Backend, disk: Part, size: int) -> None:
        """`size` is the most that the disk may have, or 0."""
        size = size or backend.total_gb() * GIB
        top, base_name = self._fetch(disk.name, size), disk.name + BASE
        if base_name not in self.manifest.parts:
            backend.import_file(disk, top)
        elif top.format != "qcow2":
            raise DriverError("The other host's transfer details cannot be understood.")
        else:
            backend.import_file(disk, top, self._cached(base_name) or self._fetch(base_name, size))

    def _cached(self, name: str) -> Image | None:
        if self.manifest.parts[name].image_key != images.key_of(self.image):
            return None
        try:
            self.cache.fetch(self.image)
        except (DriverError, Unreachable):
            # It may have been deleted since. The other host has it still.
            return None
        return self.image

    def _fetch(self, name: str, size: int) -> StandaloneFile:
        if name not in self.manifest.parts:
            raise DriverError(f"The other host does not offer the guest's {name} disk.")
        loose = StandaloneFile(create_file(self.scratch / name), self.manifest.parts[name].format)
        if loose.format == "raw":
            # A guest may have written anything to it, and nothing ever guesses its format.
            self.peer.get(name, loose.path, size)
        else:
            # With room for qcow2's own tables.
            self.peer.get(name, loose.path, size + size // 8 + SMALL_PART_BYTES)
            if images.inspect(loose.path, loose.format, "other host's disk") > size:
                raise DriverError("The guest's disk is larger than the flavor allows.")
        return loose
