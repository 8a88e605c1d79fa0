"""A claim's own folder, with what is never shared: console log, config drive, UEFI variables and rescue disk."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

from wharfinger.common.model import GuestSpec, Image
from wharfinger.drivers import configdrive
from wharfinger.drivers.base import GuestRef
from wharfinger.drivers.durable_files import atomic_write, sync
from wharfinger.drivers.images import ImageCache
from wharfinger.drivers.libvirt.storage import local


class GuestFolder:
    def __init__(self, instances: Path, guest: GuestRef) -> None:
        self._server_id = guest.server_id
        self.folder = instances / f"{guest.server_id}_{guest.claim_id}"
        self.console = self.folder / "console.log"
        self.config_drive = self.folder / "config.iso"
        self.nvram = self.folder / "nvram"
        self.rescue_disk = self.folder / "rescue.qcow2"
        self.rescue_config_drive = self.folder / "rescue.iso"

    def create(self) -> None:
        local.create_guest_folder(self.folder)
        local.create_file(self.console)

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        """A temporary folder for one call. Calls for a claim never overlap, so old contents are from a crashed call."""
        folder = self.folder / "scratch"
        local.remove_folder(folder)
        try:
            yield local.create_folder(folder)
        finally:
            local.remove_folder(folder)

    @contextlib.contextmanager
    def new_config_drive(self, spec: GuestSpec, path: Path | None = None) -> Iterator[None]:
        """Write a config drive, which replaces the old one if the block succeeds."""
        path = path or self.config_drive
        if spec.no_config_drive:
            yield
            path.unlink(missing_ok=True)
            return
        with atomic_write(path, local.QEMU_FILE_MODE) as draft:
            configdrive.write(draft, self._server_id, spec)
            yield

    def create_nvram(self, template: Path) -> None:
        if not self.nvram.exists():
            with atomic_write(self.nvram, local.QEMU_FILE_MODE) as draft:
                shutil.copyfile(template, draft)

    def create_rescue(self, cache: ImageCache, image: Image, spec: GuestSpec) -> None:
        self.remove_rescue()
        with contextlib.ExitStack() as undo, self.new_config_drive(spec, self.rescue_config_drive):
            undo.callback(self.remove_rescue)
            with cache.holding(image) as base:
                link = local.link_base(self.rescue_disk, base)
            local.create_overlay(self.rescue_disk, link, base.format)
            sync(self.rescue_disk)
            undo.pop_all()

    def remove_rescue(self) -> None:
        for path in self.folder.glob("rescue.*"):
            path.unlink()
