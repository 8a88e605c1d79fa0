"""The files that one claim owns, such as its console log, config drive, UEFI variables and rescue disk."""

import contextlib
import glob
import shutil
from collections.abc import Iterator
from pathlib import Path

from wharfinger.common.model import GuestSpec, Image
from wharfinger.drivers import configdrive
from wharfinger.drivers.durable_files import atomic_write, sync
from wharfinger.drivers.images import ImageCache
from wharfinger.drivers.libvirt.parts import CONFIG, CONSOLE, NVRAM, RESCUE, ClaimFiles, Kind, LocatedPart, Move, Part
from wharfinger.drivers.libvirt.storage import local


class GuestFolder:
    def __init__(self, instances: Path, server_id: str, files: ClaimFiles) -> None:
        self._instances, self._server_id, self._files = instances, server_id, files
        self._folder = instances / files.folder

    def parts(self, *, rescue: bool) -> list[LocatedPart]:
        paths = ((part, self._path(part)) for part in self._by_name(rescue=rescue).values())
        return [part.at(path) for part, path in paths if part.kind is not Kind.CDROM or path.exists()]

    def path_of(self, name: str, *, rescue: bool = False) -> Path:
        return self._path(self._by_name(rescue=rescue)[name])

    def moved_by(self, *moves: Move) -> dict[str, Path]:
        """The paths of the parts with these rules, by name. The files need not exist."""
        return {part.name: self._path(part) for part in self._files.parts if part.move in moves}

    def create(self) -> None:
        local.create_guest_folder(self._folder)
        local.create_file(self.path_of(CONSOLE))

    def remove(self) -> None:
        local.remove_folder(self._folder)
        for path in map(self._path, (*self._files.parts, *self._files.rescue_parts)):
            if self._folder not in path.parents:
                # With the older files of a rotated log. The folder may also hold disks that another claim uses.
                for each in (path, *path.parent.glob(f"{glob.escape(path.name)}.[0-9]*")):
                    local.remove_file(each)
                local.remove_if_empty(path.parent, self._instances)

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        """A temporary folder for one call. Calls for a claim never overlap, so old contents are from a crashed call."""
        folder = self._folder / "scratch"
        local.remove_folder(folder)
        try:
            yield local.create_folder(folder)
        finally:
            local.remove_folder(folder)

    @contextlib.contextmanager
    def new_config_drive(self, spec: GuestSpec, *, rescue: bool = False) -> Iterator[None]:
        """Write a config drive, which replaces the old one if the block succeeds."""
        path = self.path_of(CONFIG, rescue=rescue)
        if spec.no_config_drive:
            yield
            path.unlink(missing_ok=True)
            return
        with atomic_write(path, local.QEMU_FILE_MODE) as draft:
            configdrive.write(draft, self._server_id, spec)
            yield

    def create_nvram(self, template: Path) -> None:
        if not (path := self.path_of(NVRAM)).exists():
            with atomic_write(path, local.QEMU_FILE_MODE) as draft:
                shutil.copyfile(template, draft)

    def create_rescue(self, cache: ImageCache, image: Image, spec: GuestSpec) -> None:
        self.remove_rescue()
        disk = self.path_of(RESCUE, rescue=True)
        with contextlib.ExitStack() as undo, self.new_config_drive(spec, rescue=True):
            undo.callback(self.remove_rescue)
            with cache.holding(image) as base:
                link = local.link_base(disk, base)
            local.create_overlay(disk, link, base.format)
            sync(disk)
            undo.pop_all()

    def remove_rescue(self) -> None:
        for part in self._files.rescue_parts:
            local.remove_file(self._path(part))

    def _by_name(self, *, rescue: bool) -> dict[str, Part]:
        return {part.name: part for part in (*self._files.parts, *(self._files.rescue_parts if rescue else ()))}

    def _path(self, part: Part) -> Path:
        return self._instances / part.location
