"""The data of volumes and snapshots: one sparse raw file each, named by its ID.

A file gets its name only when it is complete. Guests can write to a volume's file, so it is never probed for a format.
"""

import os
import stat
import time
from collections.abc import Collection
from pathlib import Path

from wharfinger.drivers import images, programs, qemu_img
from wharfinger.drivers.base import DriverError
from wharfinger.drivers.durable_files import atomic_write, sync

GIB = 2**30
# QEMU may run as another user, and has access through the group that the folder inherits.
FOLDER_MODE, VOLUME_MODE, SNAPSHOT_MODE = 0o750, 0o660, 0o600
IMAGE_FORMATS = ("raw", "qcow2")
COPY_ATTEMPTS = 5
# Longer than a tick of the clock that dates files. Two writes within one tick leave the same date.
TICK_SECONDS = 0.02


class Files:
    """A call that fails raises DriverError or OSError, and leaves no new file."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        folder.mkdir(exist_ok=True)
        folder.chmod(folder.stat().st_mode & stat.S_ISGID | FOLDER_MODE)

    def remove_drafts(self, unfinished: Collection[str]) -> None:
        """Remove what a killed process was writing."""
        for path in self._folder.iterdir():
            if path.name.startswith(".") or path.name in unfinished:
                path.unlink()

    def create(self, volume_id: str, size_gb: int, source_id: str | None) -> None:
        """Create a blank volume, or a copy of a volume or snapshot."""
        with atomic_write(self._folder / volume_id, VOLUME_MODE) as draft:
            if source_id:
                self._copy(source_id, draft)
            _grow(draft, size_gb)

    def create_from_image(self, volume_id: str, size_gb: int, image: Path, disk_format: str) -> None:
        if (size := images.inspect(image, disk_format)) > size_gb * GIB:
            raise DriverError(f"The image's disk has {size} bytes, and does not fit.")
        with atomic_write(self._folder / volume_id, VOLUME_MODE) as draft:
            qemu_img.run("convert", "-f", disk_format, "-O", "raw", image, draft, purpose="copy the image", size=size)
            _grow(draft, size_gb)

    def create_snapshot(self, snapshot_id: str, volume_id: str) -> None:
        with atomic_write(self._folder / snapshot_id, SNAPSHOT_MODE) as draft:
            self._copy(volume_id, draft)

    def extend(self, volume_id: str, size_gb: int) -> None:
        _grow(self._folder / volume_id, size_gb)
        sync(self._folder / volume_id)

    def delete(self, record_id: str) -> None:
        (self._folder / record_id).unlink(missing_ok=True)

    def _copy(self, source_id: str, draft: Path) -> None:
        """A copy made while a guest writes would mix old and new blocks, so it is made again."""
        source = self._folder / source_id
        for _ in range(COPY_ATTEMPTS):
            written_at = source.stat().st_mtime_ns
            time.sleep(TICK_SECONDS)
            command: list[str | Path] = ["cp", "--reflink=auto", "--", source, draft]
            programs.run(command, folder=self._folder, purpose="copy the volume", timeout=None)
            if source.stat().st_mtime_ns == written_at:
                return
        raise DriverError("A guest kept writing to the volume while it was copied.")


def _grow(path: Path, size_gb: int) -> None:
    """A file is larger than its record if its source was extended before the copy, or after a crash in an extend."""
    os.truncate(path, max(size_gb * GIB, path.stat().st_size))
