"""Snapshots that stay in Ceph: a disk is copied into Glance's pool, and Glance is told the copy's location.

Glance deletes a copy only once it has that location. Until then a mark in the hosts' pool names the copy, so that what
a crash leaves behind is found. A copy gets the image's ID as its name only when it is complete.
"""

import json
import logging
import time
import urllib.parse

from wharfinger.common.errors import Unreachable
from wharfinger.drivers.base import DriverError, ImageSource
from wharfinger.drivers.libvirt.storage.backend import Backend
from wharfinger.drivers.libvirt.storage.ceph import Ceph, CephError
from wharfinger.drivers.libvirt.storage.rbd_base_images import SNAPSHOT, BaseImages

LOG = logging.getLogger(__name__)

# The group of the marks. Each is named after an image's ID, and holds the host's ID, the time and a receipt.
GROUP = "snapshots"
DRAFT_PREFIX = "wharfinger-draft-"
# Tells a copy from data that Glance itself has stored under the same name.
COPY_OF = "wharfinger_copy_for"
# Until then, the host that wrote a mark may be about to create its copy.
ABANDONED_SECONDS = 24 * 3600
PURPOSE = "copy the disk to the image service's pool"


class GlanceCopies:
    def __init__(
        self, ceph: Ceph, marks: Backend, bases: BaseImages, images: ImageSource, host_id: str, glance_pool: str
    ) -> None:
        self._ceph, self._marks, self._bases, self._images = ceph, marks, bases, images
        self._host_id, self._pool = host_id, glance_pool
        self._in_progress: set[str] = set()

    def publish(self, source: str, image_id: str, fsid: str) -> bool:
        """Give an image the data of the RBD snapshot `source`.

        Returns False, and leaves nothing behind, if Ceph or Glance does not allow that.
        """
        self._in_progress.add(image_id)
        try:
            if self._images.size_of(image_id) is None:
                self._marks.mark(GROUP, image_id, f"{self._host_id} {time.time()} {self._images.receipt(image_id)}")
                self._offer(source, image_id, fsid)
            size = self._images.size_of(image_id)
        except LookupError as error:
            self._settle(image_id, None)
            raise DriverError(str(error)) from error
        else:
            self._settle(image_id, size)
            return size is not None
        finally:
            self._in_progress.discard(image_id)

    def clean_up(self) -> None:
        """Settle the copies of interrupted calls. One whose image still waits for data is kept for the next call."""
        for image_id in self._marks.marks(GROUP) - self._in_progress:
            host_id, since, receipt, *_ = *self._marks.read_mark(GROUP, image_id).split(), "", "", ""
            if host_id == self._host_id or (since and time.time() - float(since) > ABANDONED_SECONDS):
                try:
                    if (size := self._images.size_of(image_id, receipt)) is not None:
                        self._settle(image_id, size)
                except LookupError:
                    self._settle(image_id, None)
                except Unreachable as error:
                    LOG.warning("Cannot tell whether Glance uses the copy %s/%s: %s", self._pool, image_id, error)

    def _offer(self, source: str, image_id: str, fsid: str) -> None:
        try:
            if not self._is_ours(image_id):
                self._copy(source, image_id)
        except CephError:
            LOG.info("Image %s is uploaded, because this host could not write it to pool %s.", image_id, self._pool)
            return
        path = "/".join(urllib.parse.quote(part, safe="") for part in (fsid, self._pool, image_id, SNAPSHOT))
        self._images.offer_location(image_id, f"rbd://{path}", "raw")

    def _copy(self, source: str, image_id: str) -> None:
        # This moves the same data as a clone that is then flattened, and never ties the disk to the image.
        draft = self._draft(image_id)
        self._remove(draft)
        self._ceph.run("rbd", "cp", "--no-progress", source, draft, purpose=PURPOSE)
        self._ceph.run("rbd", "image-meta", "set", draft, COPY_OF, image_id, purpose=PURPOSE)
        for verb in ("create", "protect"):
            self._ceph.run("rbd", "snap", verb, f"{draft}@{SNAPSHOT}", purpose=PURPOSE)
        self._ceph.run("rbd", "rename", draft, f"{self._pool}/{image_id}", purpose=PURPOSE)

    def _settle(self, image_id: str, size: int | None) -> None:
        """Remove what Glance does not use. `size` is that of the image's data, if it has any."""
        name = f"{self._pool}/{image_id}"
        self._remove(self._draft(image_id))
        # With another size, the image's owner has uploaded other data to another of Glance's stores.
        if self._is_ours(image_id) and (size is None or size not in (0, self._size(name))):
            self._remove(name)
        self._marks.unmark(GROUP, image_id)

    def _is_ours(self, image_id: str) -> bool:
        command = "rbd", "image-meta", "list", f"{self._pool}/{image_id}", "--format=json"
        return bool(json.loads(self._ceph.run_if_exists(*command, purpose=PURPOSE) or "{}").get(COPY_OF) == image_id)

    def _size(self, name: str) -> int:
        return int(self._ceph.query("rbd", "info", name, purpose=PURPOSE)["size"])

    def _remove(self, name: str) -> None:
        # A host that may only read the pool is refused even the removal of an image that does not exist.
        if self._ceph.run_if_exists("rbd", "snap", "ls", name, purpose=PURPOSE) is not None:
            self._bases.remove(name)

    def _draft(self, image_id: str) -> str:
        return f"{self._pool}/{DRAFT_PREFIX}{image_id}"
