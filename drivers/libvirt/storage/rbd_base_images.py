"""The images that disks in Ceph are cloned from: Glance's own, or one imported into the pool for all its hosts.

No lock spans hosts. An import gets its name only once it is whole, and Ceph itself refuses both to unprotect a snapshot
that has clones and to clone one that is not protected.
"""

import contextlib
import json
import logging
import tempfile
import time
from pathlib import Path
from typing import Any

from wharfinger.common.model import Image
from wharfinger.drivers import images, programs
from wharfinger.drivers.base import DriverError
from wharfinger.drivers.libvirt.storage.backend import require_fit
from wharfinger.drivers.libvirt.storage.ceph import Ceph, CephError

LOG = logging.getLogger(__name__)

PREFIX = "wharfinger-base-"
# Glance gives its snapshots this name too.
SNAPSHOT = "snap"
LAST_USE = "wharfinger_last_use"
# The newer format lets a snapshot be removed from under its clones, and leaves its image in the way.
CLONE_FORMAT = "--rbd_default_clone_format=1"
PURPOSE = "create the guest's disk from the image"
ATTEMPTS = 3


class BaseImages:
    def __init__(self, ceph: Ceph, cache: images.ImageCache, host_id: str, glance_pool: str | None) -> None:
        self._ceph, self._cache, self._glance_pool = ceph, cache, glance_pool
        self._draft_suffix = f".{host_id}"

    def prepare(self, image: Image, size: int) -> None:
        found = self._snapshot(self._in_glance(image) or self._imported(image))
        require_fit("image", int(found["size"]) if found else self._cache.fetch(image).virtual_size, size)

    def clone(self, image: Image, name: str, size: int, *, independent: bool) -> None:
        """Glance can delete the image of an `independent` disk."""
        base = self._in_glance(image)
        if base:
            self._clone(base, name)
            if independent:
                self._ceph.run("rbd", "flatten", "--no-progress", name, purpose=PURPOSE)
            return
        base = self._imported(image)
        # Another host may be importing or pruning it.
        for attempts_left in reversed(range(ATTEMPTS)):
            try:
                self._provide(image, base, size)
                self._record_use(base)
                self._clone(base, name)
                return
            except CephError:
                if not attempts_left:
                    raise

    def prune(self, unused_seconds: int) -> None:
        purpose = "prune images"
        for name in self._ceph.query("rbd", "ls", self._ceph.pool, purpose=purpose):
            if not name.startswith(PREFIX):
                continue
            base = f"{self._ceph.pool}/{name}"
            with contextlib.suppress(CephError):
                if self._ceph.run_if_exists("rbd", "children", f"{base}@{SNAPSHOT}", purpose=purpose):
                    self._record_use(base)
                elif time.time() - self._last_use(base) >= unused_seconds:
                    LOG.info("Removing the unused image %s.", base)
                    # An import that is under way has it open, so Ceph refuses.
                    self.remove(base)

    def _imported(self, image: Image) -> str:
        return f"{self._ceph.pool}/{PREFIX}{images.key_of(image)[:32]}"

    def _in_glance(self, image: Image) -> str | None:
        """Found by the image's ID, and never by a location, which a user may be able to set."""
        if not self._glance_pool or image.disk_format != "raw":
            return None
        base = f"{self._glance_pool}/{image.id}"
        snapshot = self._snapshot(base)
        if not snapshot or snapshot["protected"] != "true" or snapshot["size"] != image.size:
            return None
        with tempfile.NamedTemporaryFile() as start, contextlib.closing(self._ceph.read(f"{base}@{SNAPSHOT}")) as data:
            # Its first MiB shows whether it is of another format.
            start.write(next(data, b""))
            start.flush()
            images.inspect(Path(start.name), "raw")
        return base

    def _provide(self, image: Image, base: str, size: int) -> None:
        if self._is_ready(base):
            return
        # Holding the image keeps this host's other spawns out.
        with self._cache.holding(image) as cached:
            if self._is_ready(base):
                return
            # A small compressed image could fill the pool.
            require_fit("image", cached.virtual_size, size)
            draft = base + self._draft_suffix
            self.remove(draft)
            try:
                arguments = ["-f", cached.format, "-O", "raw", str(cached.path), self._ceph.for_qemu(draft)]
                with programs.blaming_image():
                    self._ceph.qemu_img("convert", *arguments, purpose=PURPOSE, size=cached.virtual_size)
                self._record_use(draft)
                for verb in ("create", "protect"):
                    self._ceph.run("rbd", "snap", verb, f"{draft}@{SNAPSHOT}", purpose=PURPOSE)
                # What a prune has left. This fails if it has a snapshot: then another host has been quicker.
                self._ceph.remove(base, purpose=PURPOSE)
                self._ceph.run("rbd", "rename", draft, base, purpose=PURPOSE)
            except DriverError:
                self.remove(draft)
                raise

    def _is_ready(self, base: str) -> bool:
        snapshot = self._snapshot(base)
        if snapshot and snapshot["protected"] != "true":
            # A prune has begun, and now cannot go on.
            self._ceph.run("rbd", "snap", "protect", f"{base}@{SNAPSHOT}", purpose=PURPOSE)
        return snapshot is not None

    def _snapshot(self, base: str) -> dict[str, Any] | None:
        listed = self._ceph.run_if_exists("rbd", "snap", "ls", base, "--format=json", purpose=PURPOSE)
        return next((each for each in json.loads(listed or "[]") if each["name"] == SNAPSHOT), None)

    def _clone(self, base: str, name: str) -> None:
        self._ceph.run("rbd", "clone", CLONE_FORMAT, f"{base}@{SNAPSHOT}", name, purpose=PURPOSE)

    def _record_use(self, base: str) -> None:
        self._ceph.run("rbd", "image-meta", "set", base, LAST_USE, str(time.time()), purpose=PURPOSE)

    def _last_use(self, base: str) -> float:
        return float(self._ceph.run_if_exists("rbd", "image-meta", "get", base, LAST_USE, purpose="prune images") or 0)

    def remove(self, base: str) -> None:
        purpose = "remove an image"
        if snapshot := self._snapshot(base):
            for verb in ("unprotect", "rm") if snapshot["protected"] == "true" else ("rm",):
                self._ceph.run("rbd", "snap", verb, f"{base}@{SNAPSHOT}", purpose=purpose)
        self._ceph.remove(base, purpose=purpose)
