"""Disks in qcow2 files, which hosts share if they share `instances_path`."""

import contextlib
import shutil
from collections.abc import Iterator
from contextlib import AbstractContextManager
from pathlib import Path

from wharfinger.common.model import Image
from wharfinger.drivers import programs, qemu_img
from wharfinger.drivers.channel.wire import chunks_of
from wharfinger.drivers.durable_files import storage_id, sync
from wharfinger.drivers.images import ImageCache
from wharfinger.drivers.libvirt.storage import local
from wharfinger.drivers.libvirt.storage.backend import GIB, Backend, StandaloneFile, TransferSource, Volume, require_fit
from wharfinger.drivers.libvirt.storage.layout import Disk
from wharfinger.drivers.libvirt.storage.local import create_file

# Fields of a qcow2 header.
BACKING_FILE = slice(8, 20)
VIRTUAL_SIZE = slice(24, 32)


class Files(Backend):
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

    def mark(self, group: str, mark_name: str) -> None:
        folder = local.create_guest_folder(self._folder(group))
        (folder / f"{mark_name}.mark").touch()
        sync(folder)

    def unmark(self, group: str, mark_name: str) -> None:
        with contextlib.suppress(FileNotFoundError):
            (self._folder(group) / f"{mark_name}.mark").unlink()
            sync(self._folder(group))

    def forget(self, group: str) -> None:
        local.remove_folder(self._folder(group))

    def disk(self, volume: Volume) -> Disk:
        return Disk(volume.role, self._path(volume), "qcow2")

    def size(self, volume: Volume) -> int:
        with self._path(volume).open("rb") as file:
            return int.from_bytes(file.read(VIRTUAL_SIZE.stop)[VIRTUAL_SIZE])

    def create(self, volume: Volume, size: int) -> None:
        with self._writing(volume) as path:
            qemu_img.run("create", "-f", "qcow2", create_file(path), str(size), purpose="make a disk")

    def prepare(self, image: Image, size: int) -> None:
        require_fit("image", self._cache.fetch(image).virtual_size, size)

    def clone(self, volume: Volume, image: Image) -> None:
        with self._writing(volume) as path:
            local.create_overlay(path, self._link(path, image), image.disk_format)

    def copy(self, volume: Volume, original: Volume) -> None:
        with self._writing(volume) as path:
            _copy(self._path(original), create_file(path))
            if found := self._base(original):
                base = local.base_of(path, found.format)
                _copy(found.path, base)
                sync(base)
                _rebase(path, base, found.format)

    def import_file(self, volume: Volume, top: StandaloneFile, base: StandaloneFile | Image | None = None) -> None:
        with self._writing(volume) as path:
            if top.format == "qcow2":
                _move(top.path, path)
            else:
                qemu_img.run(
                    "convert", "-f", top.format, "-O", "qcow2", top.path, create_file(path), purpose="make a disk"
                )
            if isinstance(base, Image):
                _rebase(path, self._link(path, base), base.disk_format)
            elif base:
                _rebase(path, _move(base.path, local.base_of(path, base.format)), base.format)

    def grow(self, volume: Volume, size: int) -> None:
        with self._writing(volume) as path:
            qemu_img.run("resize", "-f", "qcow2", path, str(size), purpose="grow a disk")

    def delete(self, volume: Volume) -> None:
        self._path(volume).unlink(missing_ok=True)
        if base := self._base(volume):
            base.path.unlink(missing_ok=True)

    def export(self, volume: Volume, path: Path, moment: AbstractContextManager[None]) -> None:
        with moment:
            qemu_img.run("convert", "-f", "qcow2", "-O", "qcow2", self._path(volume), path, purpose="copy the disk")

    def transfer_sources(self, volume: Volume) -> tuple[TransferSource, TransferSource | None]:
        top, base = TransferSource("qcow2", str(self._path(volume))), self._base(volume)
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

    def _path(self, volume: Volume) -> Path:
        return self._folder(volume.group) / f"{volume.set_name}.{volume.role}.qcow2"

    def _base(self, volume: Volume) -> StandaloneFile | None:
        bases = (StandaloneFile(local.base_of(self._path(volume), each), each) for each in ("qcow2", "raw"))
        return next((base for base in bases if base.path.is_symlink() or base.path.exists()), None)

    def _link(self, path: Path, image: Image) -> Path:
        with self._cache.holding(image) as base:
            return local.link_base(path, base)

    @contextlib.contextmanager
    def _writing(self, volume: Volume) -> Iterator[Path]:
        yield self._path(volume)
        sync(self._path(volume))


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
        "rebase", "-u", "-f", "qcow2", "-F", base_format, "-b", base.name, path, purpose="join a disk to its base"
    )
