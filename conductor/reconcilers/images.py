"""Reconciling images in Glance: snapshots, backups, and the images of servers that are shelved or change cells."""

import logging
from collections.abc import Callable
from typing import Protocol

import msgspec

from wharfinger.apidb.records.attachment import ImageAttachment
from wharfinger.clients.image import MAPPING, ImageRecord, trim_properties
from wharfinger.clients.neighbour import Refused
from wharfinger.clients.volume import TAG
from wharfinger.conductor.engine.events import ReconcileResult, ReconcileTask
from wharfinger.conductor.reconcilers.base import InProgress, Reconciler
from wharfinger.conductor.reconcilers.volumes import Volumes

LOG = logging.getLogger(__name__)

RESTORABLE = ("available", "backing-up")


class _MappingEntry(msgspec.Struct):
    # None for a local disk.
    snapshot_id: str | None = None


class Images(Protocol):
    def find(self, image_id: str) -> ImageRecord | None: ...
    def backups(self, server_id: str, owner: str) -> list[ImageRecord]: ...
    def create_private(self, image_id: str, server_id: str, disk_format: str) -> None: ...
    def upload_empty(self, image_id: str) -> None: ...
    def delete(self, image_id: str) -> None: ...


class ImageReconciler(Reconciler[ImageAttachment]):
    fault_prefix = "The server's image cannot be used"

    def __init__(self, images: Images, volumes: Volumes, now: Callable[[], float], task: ReconcileTask) -> None:
        super().__init__(now, task)
        self._images = images
        self._volumes = volumes
        self._request = self._attachment.request
        if self._request.of_volumes:
            self.fault_prefix = "The snapshot could not be created"

    def _bind(self) -> ReconcileResult:
        found = self._find()
        if self._request.create_as:
            if found is None:
                self._create(self._request.create_as)
            return self._done()
        if found and self._request.of_volumes:
            self._require_snapshots(found)
            if self._request.publish and not found.has_data:
                self._publish(found)
            return self._done()
        if found is None or found.status != "active":
            raise Refused(400, f"image {self._resource_id} is {found.status if found else 'gone'}.")
        return self._done(image=trim_properties(found.image))

    def _release(self) -> None:
        found, request = self._find(), self._request
        # Keep a complete snapshot: the user may have seen it before the host's report was committed.
        if found and found.has_data and not (request.shelf or request.in_transit):
            if request.rotation is not None:
                self._rotate(found, request.rotation)
            return
        # Delete the image first, because a delayed call could still make it active.
        if found:
            self._require_lease()
            self._images.delete(found.image.id)
        if request.of_volumes:
            self._require_lease()
            if not self._volumes.delete_snapshots(self._resource_id or ""):
                raise InProgress

    def _create(self, disk_format: str) -> None:
        self._require_lease()
        try:
            self._images.create_private(self._resource_id or "", self._server_id, disk_format)
        except Refused as refusal:
            # An earlier call has just created it.
            raise InProgress if refusal.status == 409 else refusal from None

    def _require_snapshots(self, found: ImageRecord) -> None:
        """The image's owner can edit the list, so accept a snapshot only if it was created for this image."""
        try:
            parts = msgspec.json.decode(found.image.properties.get(MAPPING, ""), type=list[_MappingEntry])
        except msgspec.DecodeError:
            raise Refused(400, f"the image's {MAPPING} has been changed.") from None
        for snapshot_id in dict.fromkeys(part.snapshot_id for part in parts if part.snapshot_id):
            snapshot = self._volumes.snapshot(snapshot_id)
            status = snapshot.status if snapshot and snapshot.metadata.get(TAG) == found.image.id else "gone"
            if status == "creating":
                raise InProgress
            if status not in RESTORABLE:
                raise Refused(400, f"volume snapshot {snapshot_id} is in the state {status}.")

    def _publish(self, found: ImageRecord) -> None:
        self._require_lease()
        try:
            self._images.upload_empty(found.image.id)
        except Refused as refusal:
            # An earlier call is still uploading.
            raise InProgress if refusal.status == 409 else refusal from None

    def _rotate(self, newest: ImageRecord, rotation: int) -> None:
        """Delete old backups. Only complete backups older than `newest` count, so a repeated task deletes no more.

        Backups of another owner are kept, because anyone can give an image these properties.
        """
        kind = newest.image.properties.get("backup_type")
        older = [
            backup
            for backup in self._images.backups(self._server_id, newest.owner)
            if backup.has_data
            and backup.image.properties.get("backup_type") == kind
            and backup.taken_at < newest.taken_at
        ]
        # If the newest is deleted at all, delete it last: a retry needs it.
        for backup in reversed([newest, *sorted(older, key=lambda backup: backup.taken_at, reverse=True)][rotation:]):
            self._require_lease()
            try:
                self._images.delete(backup.image.id)
            except Refused as refusal:
                LOG.warning(
                    "Server %s: backup %s was not deleted: %s", self._server_id, backup.image.id, refusal.message
                )

    def _find(self) -> ImageRecord | None:
        """Find the image only if it was created for this server. A user could have created another with its ID."""
        found = self._images.find(self._resource_id or "")
        return found if found and found.image.properties.get("instance_uuid") == self._server_id else None
