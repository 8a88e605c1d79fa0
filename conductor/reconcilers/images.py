"""Errands to the image service, about snapshots, backups and the images of shelved servers."""

import logging
from collections.abc import Callable
from typing import Protocol

import msgspec

from wharfinger.apidb.schema.records import ImageRequest
from wharfinger.clients.image import MAPPING, Found, storable
from wharfinger.clients.neighbour import Refused
from wharfinger.clients.volume import TAG
from wharfinger.conductor.engine.events import ReconcileResult, ReconcileTask
from wharfinger.conductor.reconcilers.base import InProgress, Reconciler
from wharfinger.conductor.reconcilers.volumes import Volumes

LOG = logging.getLogger(__name__)

RESTORABLE = ("available", "backing-up")


class _Part(msgspec.Struct):
    snapshot_id: str


class Images(Protocol):
    def find(self, image_id: str) -> Found | None: ...
    def backups(self, server_id: str, owner: str) -> list[Found]: ...
    def fill_with_nothing(self, image_id: str) -> None: ...
    def delete(self, image_id: str) -> None: ...


class ImageReconciler(Reconciler):
    refusal = "The server's image cannot be used"

    def __init__(self, images: Images, volumes: Volumes, now: Callable[[], float], task: ReconcileTask) -> None:
        super().__init__(now, task)
        self._images = images
        self._volumes = volumes
        assert isinstance(task.attachment.request, ImageRequest)
        self._request = task.attachment.request
        if self._request.of_volumes:
            self.refusal = "The snapshot could not be made"

    def _bind(self) -> ReconcileResult:
        found = self._find()
        if found and self._request.of_volumes:
            self._require_snapshots(found)
            if self._request.publish and not found.has_data:
                self._publish(found)
            return self._done()
        if found is None or found.status != "active":
            raise Refused(400, f"image {self._resource_id} is {found.status if found else 'gone'}.")
        return self._done(image=storable(found.image))

    def _free(self) -> None:
        found, request = self._find(), self._request
        # The user may have seen a snapshot whole before its host's answer was committed.
        if found and found.has_data and not request.shelf:
            if request.rotation is not None:
                self._rotate(found, request.rotation)
            return
        # The image goes first, since a late call may yet make it active.
        if found:
            self._require_lease()
            self._images.delete(found.image.id)
        if request.of_volumes:
            self._require_lease()
            if not self._volumes.delete_snapshots(self._resource_id or ""):
                raise InProgress

    def _require_snapshots(self, found: Found) -> None:
        """The image's owner can edit the list, so a snapshot counts only if it was made for this image."""
        try:
            parts = msgspec.json.decode(found.image.properties.get(MAPPING, ""), type=list[_Part])
        except msgspec.DecodeError:
            raise Refused(400, f"the image's {MAPPING} has been changed.") from None
        for snapshot_id in dict.fromkeys(part.snapshot_id for part in parts):
            snapshot = self._volumes.snapshot(snapshot_id)
            status = snapshot.status if snapshot and snapshot.metadata.get(TAG) == found.image.id else "gone"
            if status == "creating":
                raise InProgress
            if status not in RESTORABLE:
                raise Refused(400, f"volume snapshot {snapshot_id} is in the state {status}.")

    def _publish(self, found: Found) -> None:
        self._require_lease()
        try:
            self._images.fill_with_nothing(found.image.id)
        except Refused as refusal:
            # An earlier call is doing it.
            raise InProgress if refusal.status == 409 else refusal from None

    def _rotate(self, newest: Found, rotation: int) -> None:
        """Only whole backups count, and none that came after this one, so a late or repeated errand deletes no more.

        Those of another owner are left, since anyone can give an image these properties.
        """
        kind = newest.image.properties.get("backup_type")
        older = [
            backup
            for backup in self._images.backups(self._server_id, newest.owner)
            if backup.has_data
            and backup.image.properties.get("backup_type") == kind
            and backup.taken_at < newest.taken_at
        ]
        # The newest goes last, if at all: a retry needs it.
        for backup in reversed([newest, *sorted(older, key=lambda backup: backup.taken_at, reverse=True)][rotation:]):
            self._require_lease()
            try:
                self._images.delete(backup.image.id)
            except Refused as refusal:
                LOG.warning("Server %s: the backup %s stays: %s", self._server_id, backup.image.id, refusal.message)

    def _find(self) -> Found | None:
        """Only the image that was made for this server: a user could have made another with its ID."""
        found = self._images.find(self._resource_id or "")
        return found if found and found.image.properties.get("instance_uuid") == self._server_id else None
