"""The image cache. A file gets its final name only when it is complete, verified and inspected.

Hosts may share the folder. A process holds an image's lock to create, use or remove the image. It is a file lock, so it
also excludes other hosts, and is released when its holder exits.
"""

import contextlib
import fcntl
import hashlib
import logging
import os
import re
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from oslo_utils.imageutils import format_inspector

from wharfinger.common.model import Image
from wharfinger.drivers import qemu_img
from wharfinger.drivers.base import DriverError, ImageSource, UnfitRequest
from wharfinger.drivers.durable_files import sync, write_sparsely

LOG = logging.getLogger(__name__)

# A partitioned raw disk looks like "gpt".
RAW_CONTENTS = ("raw", "gpt")
# The folder may hold others' files too. Nova's are named by a SHA-1, or in words.
OWN_FILE = re.compile(r"[0-9a-f]{64}(\.lock|\.partial)?")


@dataclass(frozen=True)
class BaseImage:
    path: Path
    format: str
    virtual_size: int


def key_of(image: Image) -> str:
    """The cache key of an image's data, which is the same on every host."""
    return hashlib.sha256(repr((image.id, image.disk_format, image.hash_value)).encode()).hexdigest()


class ImageCache:
    def __init__(self, folder: Path, source: ImageSource, formats: Sequence[str] = ("qcow2", "raw")) -> None:
        self._folder = folder
        self._source = source
        self._formats = formats

    def fetch(self, image: Image) -> BaseImage:
        """Raises Unreachable while the image service is away: that is no fault of the image or of this host."""
        with self.holding(image) as base:
            return base

    @contextlib.contextmanager
    def holding(self, image: Image) -> Iterator[BaseImage]:
        """Fetch an image, and keep it from being pruned meanwhile. Others who want it wait."""
        if image.disk_format not in self._formats:
            formats = " and ".join(self._formats)
            raise UnfitRequest(f"The host boots {formats} images, and this one is {image.disk_format}.")
        path = self._folder / key_of(image)
        with _locked(path.with_suffix(".lock"), fcntl.LOCK_EX) as lock:
            if not path.exists():
                self._add(image, path)
            # The lock's date is that of the last use. libvirt may have given the image itself to another user.
            lock.touch()
            yield BaseImage(path, image.disk_format, inspect(path, image.disk_format))

    def prune(self, unused_seconds: float, in_use: Callable[[], Collection[str]] = tuple) -> None:
        """Remove what has not been used for so long. `in_use` gives the keys that any host's disks use."""
        used = in_use()
        for key in {path.stem for path in self._folder.iterdir() if OWN_FILE.fullmatch(path.name)}:
            path = self._folder / key
            with (
                contextlib.suppress(BlockingIOError),
                _locked(path.with_suffix(".lock"), fcntl.LOCK_EX | fcntl.LOCK_NB) as lock,
            ):
                path.with_suffix(".partial").unlink(missing_ok=True)
                if key in used:
                    lock.touch()
                # Check again, since only a result obtained under the lock is reliable.
                elif time.time() - lock.stat().st_mtime >= unused_seconds and key not in in_use():
                    LOG.info("Removing the unused image %s from the cache.", key)
                    path.unlink(missing_ok=True)
                    lock.unlink()

    def _add(self, image: Image, path: Path) -> None:
        partial = path.with_suffix(".partial")
        try:
            self._download(image, partial)
            inspect(partial, image.disk_format)
            _try_to_open(partial, image.disk_format)
            partial.chmod(0o644)
            partial.replace(path)
            sync(self._folder)
        except LookupError as error:
            raise UnfitRequest(f"The image service no longer has the data of image {image.id}.") from error
        finally:
            partial.unlink(missing_ok=True)

    def _download(self, image: Image, path: Path) -> None:
        try:
            digest = hashlib.new(image.hash_algorithm or "sha512")
        except ValueError:
            raise UnfitRequest(f"The image's checksum is of an unknown kind, {image.hash_algorithm}.") from None
        with path.open("wb") as file:
            for chunk in self._source.download(image.id):
                digest.update(chunk)
                write_sparsely(file, chunk)
                if 0 < image.size < file.tell():
                    break
            if not file.tell() or image.size not in (0, file.tell()):
                raise UnfitRequest("The image's data is empty, or not of the size that the image service gave.")
            if image.hash_value and digest.hexdigest() != image.hash_value.lower():
                raise UnfitRequest("The image's data does not match its checksum.")
            file.truncate()
            file.flush()
            os.fsync(file.fileno())


def inspect(path: Path, declared: str, what: str = "image") -> int:
    """Check that a file is safe, and return its virtual size.

    A hypervisor would open any host file that the image refers to.
    """
    try:
        content = format_inspector.detect_file_format(str(path))
        if content is None or str(content) not in (RAW_CONTENTS if declared == "raw" else [declared]):
            raise UnfitRequest(f"The {what} is declared as {declared}, but its content is {content}.")
        if declared == "raw":
            return path.stat().st_size
        content.safety_check()
    except format_inspector.SafetyCheckFailed as error:
        reasons = "; ".join(str(failure) for failure in error.failures.values())
        raise UnfitRequest(f"The {what} is not safe to use: {reasons}.") from error
    except format_inspector.ImageFormatError as error:
        raise UnfitRequest(f"The {what} is not a valid {declared} image: {error}.") from error
    return content.virtual_size


def _try_to_open(path: Path, disk_format: str) -> None:
    """A damaged or encrypted image passes `inspect`. It must fail here, under limits, and not later in QEMU."""
    if disk_format == "raw":
        return
    try:
        arguments = ["-f", qemu_img.format_name(disk_format), "--output=json", "--max-length=512"]
        qemu_img.run("map", *arguments, path, purpose="open the image")
    except DriverError as error:
        raise UnfitRequest("The image cannot be opened. It may be damaged, encrypted or need another file.") from error


@contextlib.contextmanager
def _locked(path: Path, how: int) -> Iterator[Path]:
    while True:
        with path.open("a") as file:
            fcntl.flock(file, how)
            try:
                # Its last holder may have removed it.
                current = os.path.samestat(os.fstat(file.fileno()), path.stat())
            except FileNotFoundError:
                continue
            if current:
                yield path
                return
