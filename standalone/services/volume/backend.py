"""Finishing the creation and deletion of volumes and snapshots, after their requests have been answered.

Work is done one item at a time, in the order of the requests. So a source is never deleted while it is being copied.
"""

import logging
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from msgspec.structs import replace

from wharfinger.common.http.errors import HttpError
from wharfinger.drivers.base import DriverError
from wharfinger.standalone.services.images import Images
from wharfinger.standalone.services.records import Snapshot, Volume, precise_timestamp
from wharfinger.standalone.services.store import Store
from wharfinger.standalone.services.volume.files import Files

LOG = logging.getLogger(__name__)

BEING_CREATED = ("creating", "downloading")


class Backend:
    """Without `files`, volumes hold no data, and all work is done at once."""

    def __init__(self, store: Store, images: Images, files: Files | None) -> None:
        self.files = files
        self._store = store
        self._images = images
        self._worker = ThreadPoolExecutor(1, "volumes") if files else None

    def resume(self) -> None:
        """Continue after a restart. An unfinished snapshot fails, as in Cinder, because its moment has passed."""
        records: list[Volume | Snapshot] = [*self._store.all(Snapshot), *self._store.all(Volume)]
        unfinished = [record for record in records if record.status in BEING_CREATED]
        if self.files:
            self.files.remove_drafts({record.id for record in unfinished})
        for record in unfinished:
            if isinstance(record, Snapshot):
                self._set_status(record, "error")
            else:
                self.create(record)
        for record in records:
            if record.status == "deleting":
                self.delete(record)

    def close(self) -> None:
        if self._worker:
            self._worker.shutdown(cancel_futures=True)

    def create(self, record: Volume | Snapshot) -> None:
        self._submit(self._create, record, "error")

    def delete(self, record: Volume | Snapshot) -> None:
        self._submit(self._delete, record, "error_deleting")

    def _submit(self, work: Callable[[Volume | Snapshot], None], record: Volume | Snapshot, on_failure: str) -> None:
        def run() -> None:
            try:
                work(record)
            except Exception as error:
                is_expected = isinstance(error, DriverError | OSError | HttpError)
                kind = type(record).__name__
                LOG.warning("%s %s is in status %s: %s", kind, record.id, on_failure, error, exc_info=not is_expected)
                self._set_status(record, on_failure)

        if self._worker:
            self._worker.submit(run)
        else:
            run()

    def _create(self, record: Volume | Snapshot) -> None:
        if self.files and isinstance(record, Snapshot):
            self.files.create_snapshot(record.id, record.volume_id)
        elif self.files and isinstance(record, Volume):
            self._fill(self.files, record)
        self._set_status(record, "available")

    def _fill(self, files: Files, volume: Volume) -> None:
        if not volume.image_id:
            files.create(volume.id, volume.size, volume.snapshot_id or volume.source_volid)
            return
        self._set_status(volume, "downloading")
        image = self._images.require(volume.image_id)
        with self._images.open(image) as data:
            files.create_from_image(volume.id, volume.size, Path(data.name), image.disk_format or "raw")

    def _delete(self, record: Volume | Snapshot) -> None:
        if self.files:
            self.files.delete(record.id)
        with self._store.change() as change:
            change.drop(record)
            if isinstance(record, Snapshot) and (volume := self._store.get(Volume, record.volume_id)):
                change.put(replace(volume, snapshots=tuple(key for key in volume.snapshots if key != record.id)))

    def _set_status(self, record: Volume | Snapshot, status: str) -> None:
        with self._store.change() as change:
            current = self._store.get(Volume, record.id) or self._store.get(Snapshot, record.id)
            # A forced delete may have come in meanwhile.
            if current and (current.status != "deleting" or status == "error_deleting"):
                change.put(replace(current, status=status, updated_at=precise_timestamp()))
