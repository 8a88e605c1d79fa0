"""A claim's own folder, with what is never shared: console log, config drive, UEFI variables and rescue disk."""

import contextlib
import shutil
from collections.abc import Iterator
from pathlib import Path

from wharfinger.common.model import GuestSpec, Image
from wharfinger.drivers import configdrive
from wharfinger.drivers.base import GuestRef
from wharfinger.drivers.durable_files import drafting, sync
from wharfinger.drivers.images import ImageCache
from wharfinger.drivers.libvirt.storage import local


class Home:
    def __init__(self, instances: Path, guest: GuestRef) -> None:
        self._server_id = guest.server_id
        self.folder = instances / f"{guest.server_id}_{guest.claim_id}"
        self.console = self.folder / "console.log"
        self.config_drive = self.folder / "config.iso"
        self.nvram = self.folder / "nvram"
        self.rescue_disk = self.folder / "rescue.qcow2"
        self.rescue_config_drive = self.folder / "rescue.iso"

    def make(self) -> None:
        local.make_guests_folder(self.folder)
        local.make_file(self.console)

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        """A folder for one call. Calls for a claim never overlap, so what is in it was left by one that died."""
        folder = self.folder / "scratch"
        local.remove_folder(folder)
        try:
            yield local.make_folder(folder)
        finally:
            local.remove_folder(folder)

    @contextlib.contextmanager
    def configured(self, spec: GuestSpec, path: Path | None = None) -> Iterator[None]:
        """Write a config drive, which takes the old one's place if all goes well."""
        path = path or self.config_drive
        if spec.no_config_drive:
            yield
            path.unlink(missing_ok=True)
            return
        with drafting(path, local.FOR_QEMU) as draft:
            configdrive.write(draft, self._server_id, spec)
            yield

    def make_nvram(self, template: Path) -> None:
        if not self.nvram.exists():
            with drafting(self.nvram, local.FOR_QEMU) as draft:
                shutil.copyfile(template, draft)

    def make_rescue(self, cache: ImageCache, image: Image, spec: GuestSpec) -> None:
        self.remove_rescue()
        with contextlib.ExitStack() as undo, self.configured(spec, self.rescue_config_drive):
            undo.callback(self.remove_rescue)
            with cache.holding(image) as base:
                link = local.link_base(self.rescue_disk, base)
            local.make_overlay(self.rescue_disk, link, base.format)
            sync(self.rescue_disk)
            undo.pop_all()

    def remove_rescue(self) -> None:
        for path in self.folder.glob("rescue.*"):
            path.unlink()
