"""A guest's disks, and the images that they come from and go to.

The host keeps each image as a VHDX, the parent of its guests' root disks. That file is always written by qemu-img on
the daemon's machine, so Windows never parses a container that a user made.
"""

import contextlib
import logging
import shutil
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

from wharfinger.common.model import GuestSpec, Image
from wharfinger.drivers import configdrive, programs, qemu_img
from wharfinger.drivers.base import DriverError, HypervisorUnavailable, ImageSource, UnfitRequest
from wharfinger.drivers.hyperv import files
from wharfinger.drivers.hyperv.host import LONG_SECONDS, Host
from wharfinger.drivers.hyperv.machine import Disk
from wharfinger.drivers.images import BaseImage, ImageCache, key_of

LOG = logging.getLogger(__name__)

FORMATS = ("vhdx", "vhd", "qcow2", "raw")
VHD_TYPE_OFFSET, VHD_DIFFERENCING = 60, b"\0\0\0\4"
UNUSED_SECONDS = 24 * 3600
PRUNE_SECONDS = 3600


class Disks:
    def __init__(self, host: Host, scratch: Path, images: ImageSource) -> None:
        self._host = host
        self._images = images
        self._scratch = scratch
        # What a daemon left when it died may hold a config drive's secrets.
        shutil.rmtree(scratch, ignore_errors=True)
        scratch.mkdir(mode=0o700, parents=True)
        self._image_locks: dict[str, threading.Lock] = {}
        self._next_prune = 0.0

    def base(self, image: Image, root: Disk, check: files.Check) -> files.HostPath:
        """Return the image's path on the host, and upload the image if needed. It is not pruned for the next day."""
        key = key_of(image)
        path = (self._host.root, "images", f"{key}.vhdx")
        with self._image_locks.setdefault(key, threading.Lock()):
            if size := self._host.run("find-image", "store the image", file=path):
                _check_fit(size, root)
            else:
                self._send(image, root, path, check)
        return path

    def make(self, guest: str, disk: Disk, parent: files.HostPath | None = None) -> None:
        file = files.in_guest(self._host, guest, f"{disk.name}.vhdx")
        self._host.run("make-disk", "create a disk", guest=guest, file=file, bytes=disk.bytes, parent=parent)

    def write_config_drive(self, guest: str, server_id: str, spec: GuestSpec) -> None:
        if spec.no_config_drive:
            return
        with self._scratch_folder("write the config drive") as folder:
            configdrive.write(iso := folder / "config.iso", server_id, spec)
            files.send(self._host, files.in_guest(self._host, guest, iso.name), files.read_local(iso))

    def upload(self, guest: str, image_id: str, check: files.Check) -> None:
        file = files.in_guest(self._host, guest, "snapshot.vhdx")
        try:
            self._host.run("export-disk", "take a snapshot", timeout=LONG_SECONDS, guest=guest, file=file)
            self._images.upload(image_id, files.checked(files.fetch(self._host, file), check), "vhdx")
        except LookupError as error:
            raise DriverError(f"The image service no longer has image {image_id}.") from error
        finally:
            # If this fails, the file is removed with the next snapshot or with the guest.
            with contextlib.suppress(DriverError, HypervisorUnavailable):
                self._host.run("remove-file", "remove a snapshot's file", file=file)

    def prune_if_due(self) -> None:
        if (now := time.monotonic()) >= self._next_prune:
            self._next_prune = now + PRUNE_SECONDS
            with contextlib.suppress(DriverError, HypervisorUnavailable):
                for name in self._host.run("prune-images", "prune its images", seconds=UNUSED_SECONDS)["removed"]:
                    LOG.info("Removed the unused image %s from the host.", name)

    def _send(self, image: Image, root: Disk, path: files.HostPath, check: files.Check) -> None:
        with self._scratch_folder("prepare the image") as folder:
            source = ImageCache(folder, self._images, FORMATS).fetch(image)
            _check_fit(source.virtual_size, root)
            _check_standalone(source)
            _convert(source, folder / "base")
            source.path.unlink()
            files.send(self._host, path, files.checked(files.read_local(folder / "base"), check))

    @contextlib.contextmanager
    def _scratch_folder(self, purpose: str) -> Iterator[Path]:
        try:
            with tempfile.TemporaryDirectory(dir=self._scratch) as folder:
                yield Path(folder)
        except OSError as error:
            LOG.error("Cannot %s in %s: %s", purpose, self._scratch, error)
            raise programs.failure(purpose, str(error)) from error


def _convert(source: BaseImage, path: Path) -> None:
    arguments = ["-f", qemu_img.format_name(source.format), "-O", "vhdx", "-o", "block_size=1M"]
    purpose = "convert the image, which may be damaged or depend on another file"
    with programs.blaming_image():
        qemu_img.run("convert", *arguments, source.path, path, purpose=purpose, size=source.virtual_size)


def _check_fit(size: int, root: Disk) -> None:
    if 0 < root.bytes < size:
        raise UnfitRequest("The flavor's disk is too small for the image.")


def _check_standalone(image: BaseImage) -> None:
    """oslo.utils passes any VHD, and qemu-img would read zeros where a differencing one has its parent's data."""
    with image.path.open("rb") as file:
        file.seek(VHD_TYPE_OFFSET)
        if image.format == "vhd" and file.read(len(VHD_DIFFERENCING)) == VHD_DIFFERENCING:
            raise UnfitRequest("The image is not safe to use: it is a differencing disk, and names another file.")
