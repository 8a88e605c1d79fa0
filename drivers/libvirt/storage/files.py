"""Disks in files, which hosts share if they share `instances_path`. New ones are qcow2."""

import contextlib
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from wharfinger.common.model import Image
from wharfinger.drivers import programs, qemu_img
from wharfinger.drivers.base import DriverError
from wharfinger.drivers.disk_transfer.wire import chunks_of
from wharfinger.drivers.durable_files import sync
from wharfinger.drivers.images import ImageCache
from wharfinger.drivers.libvirt.parts import LocatedPart, Part
from wharfinger.drivers.libvirt.storage import local
from wharfinger.drivers.libvirt.storage.backend import GIB, PLAIN, Backend, StandaloneFile, TransferSource, require_fit
from wharfinger.drivers.libvirt.storage.local import create_file
from wharfinger.drivers.storage_id import storage_id

# Fields of a qcow2 header.
BACKING_FILE = slice(8, 20)
VIRTUAL_SIZE = slice(24, 32)


class Files(Backend):
    new_format = "qcow2"

    def __init__(self, instances: Path, cache: ImageCache) -> None:
        self._instances, self._cache = instances, cache

    def storage_id(self) -> str:
        return storage_id(self._instances)

    def total_gb(self) -> int:
        return shutil.disk_usage(self._instances).total // GIB

    def marks(self, group: str) -> set[str]:
        try:
            return {path.stem for path in self._folder(group).iterdir() if path.suffix == ".mark"}
        except FileNotFoundError:
            return set()

    def mark(self, group: str, mark_name: str, text: str = "") -> None:
        path = local.create_guest_folder(self._folder(group)) / f"{mark_name}.mark"
        path.touch()
        if text:
            path.write_text(text)
            sync(path)
        sync(path.parent)

    def read_mark(self, group: str, mark_name: str) -> str:
        try:
            return (self._folder(group) / f"{mark_name}.mark").read_text(errors="replace")
        except FileNotFoundError:
            return ""

    def unmark(self, group: str, mark_name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            (self._folder(group) / f"{mark_name}.mark").unlink()
            sync(self._folder(group))

    def forget(self, group: str) -> None:
        local.remove_folder(self._folder(group))

    def new_location(self, group: str, set_name: str, name: str) -> str:
        return f"{self._folder(group).name}/{set_name}.{name}.qcow2"

    def locate(self, disk: Part) -> LocatedPart:
        return disk.at(self._path(disk))

    def size(self, disk: Part) -> int:
        path = self._path(disk)
        return _header_field(path, VIRTUAL_SIZE) if disk.format == "qcow2" else path.stat().st_size

    def create(self, disk: Part, size: int) -> None:
        with self._writing(disk) as path:
            qemu_img.run("create", "-f", "qcow2", create_file(path), str(size), purpose="create a disk")

    def prepare(self, image: Image, size: int) -> None:
        require_fit("image", self._cache.fetch(image).virtual_size, size)

    def clone(self, disk: Part, image: Image, size: int) -> None:
        with self._writing(disk) as path:
            local.create_overlay(path, self._link(path, image), image.disk_format)

    def copy(self, disk: Part, original: Part) -> None:
        with self._writing(disk) as path:
            if original.format != disk.format:
                _convert(StandaloneFile(self._path(original), original.format), path)
                return
            _copy(self._path(original), create_file(path))
            if found := self._base(original):
                base = local.base_of(path, found.format)
                _copy(found.path, base)
                sync(base)
                _rebase(path, base, found.format)

    def import_file(self, disk: Part, top: StandaloneFile, base: StandaloneFile | Image | None = None) -> None:
        with self._writing(disk) as path:
            if top.format == "qcow2":
                _move(top.path, path)
            else:
                _convert(top, path)
            if isinstance(base, Image):
                _rebase(path, self._link(path, base), base.disk_format)
            elif base:
                _rebase(path, _move(base.path, local.base_of(path, base.format)), base.format)

    def grow(self, disk: Part, size: int) -> None:
        with self._writing(disk) as path:
            qemu_img.run("resize", "-f", "qcow2", path, str(size), purpose="grow a disk")

    def delete(self, disk: Part) -> None:
        local.remove_file(path := self._path(disk))
        local.remove_if_empty(path.parent, self._instances)

    def export(self, disk: Part, path: Path, moment: AbstractContextManager[None], image_id: str) -> bool:
        with moment:
            qemu_img.run("convert", "-f", disk.format, "-O", "qcow2", self._path(disk), path, purpose="copy the disk")
        return True

    def transfer_sources(self, disk: Part) -> tuple[TransferSource, TransferSource | None]:
        path = self._path(disk)
        if disk.format == "raw":
            return TransferSource("raw", f"{PLAIN}{path}"), None
        top, base = TransferSource("qcow2", str(path)), self._base(disk)
        if base is None:
            return top, None
        return top, TransferSource(
            base.format, str(base.path), base.path.readlink().name if base.path.is_symlink() else None
        )

    def read(self, locator: str) -> Iterator[bytes]:
        path = Path(locator)
        chunks = chunks_of(path)
        if path.suffix != local.BASE_SUFFIX:
            # The other host rejects a disk with a backing file. It gets the base separately, and links the two itself.
            first = bytearray(next(chunks, b""))
            first[BACKING_FILE] = bytes(BACKING_FILE.stop - BACKING_FILE.start)
            yield bytes(first)
        yield from chunks

    def _folder(self, group: str) -> Path:
        return self._instances / f"{group}.disks"

    def _path(self, disk: Part) -> Path:
        return self._instances / disk.location

    def _base(self, disk: Part) -> StandaloneFile | None:
        bases = (StandaloneFile(local.base_of(self._path(disk), each), each) for each in local.BASE_FORMATS)
        found = next((base for base in bases if base.path.is_symlink() or base.path.exists()), None)
        if not found and _header_field(self._path(disk), BACKING_FILE):
            # A copy without its base would silently lose data.
            raise DriverError(f"The guest's {disk.name} disk has a backing file that the host does not manage.")
        return found

    def _link(self, path: Path, image: Image) -> Path:
        with self._cache.holding(image) as base:
            return local.link_base(path, base)

    @contextlib.contextmanager
    def _writing(self, disk: Part) -> Iterator[Path]:
        yield self._path(disk)
        sync(self._path(disk))


def _header_field(path: Path, field: slice) -> int:
    with path.open("rb") as file:
        return int.from_bytes(file.read(field.stop)[field])


def _convert(original: StandaloneFile, path: Path) -> None:
    qemu_img.run(
        "convert", "-f", original.format, "-O", "qcow2", original.path, create_file(path), purpose="create a disk"
    )


def _copy(original: Path, path: Path) -> None:
    command: list[str | Path] = ["cp", "--reflink=auto", "--no-dereference", "--", original, path]
    programs.run(command, folder=path.parent, purpose="copy a disk", timeout=None)
    if not path.is_symlink():
        path.chmod(local.QEMU_FILE_MODE)


def _move(original: Path, path: Path) -> Path:
    original.chmod(local.QEMU_FILE_MODE)
    sync(original)
    return original.rename(path)


def _rebase(path: Path, base: Path, base_format: str) -> None:
    qemu_img.run(
        "rebase", "-u", "-f", "qcow2", "-F", base_format, "-b", base.name, path, purpose="set a disk's backing file"
    )
