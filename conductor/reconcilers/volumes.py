"""Reconciling a server's volumes in Cinder.

A volume has one Cinder attachment for each host that may use it, or else one that only reserves it. New attachments are
created before the last old one is deleted, so the volume is never available in between. Two behaviours of Cinder
explain the rest:
- Deleting any attachment of a host ends that host's connection. So a host gets no new export while an older one may
  still be deleted, and a duplicate from a delayed call is kept until the host has disconnected the volume.
- An export in progress looks like a reservation, and deleting it leaves the volume mapped. So an unexplained
  reservation is given time to finish, and is then used.

Each server of a multiattach volume has its own attachments. See shared_volumes.py for how they keep out of each other's
way.
"""

import contextlib
import logging
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from wharfinger.apidb.records.attachment import Export, PendingDelete, Phase, VolumeAttachment, VolumeState
from wharfinger.clients.neighbour import Refused
from wharfinger.clients.volume import CinderAttachment, SnapshotRecord, VolumeRecord
from wharfinger.common.errors import Unreachable
from wharfinger.conductor.engine.events import ReconcileResult, ReconcileTask
from wharfinger.conductor.reconcilers import shared_volumes
from wharfinger.conductor.reconcilers.base import InProgress, Reconciler

LOG = logging.getLogger(__name__)

BEING_CREATED = ("creating", "downloading", "restoring-backup")
POSTPONED_DELETE_SECONDS = 5


class Volumes(Protocol):
    def volume(self, volume_id: str) -> VolumeRecord | None: ...
    def volumes_with_tag(self, tag: str) -> list[VolumeRecord]: ...
    def delete_volume(self, volume_id: str) -> None: ...
    def list_attachments(self, volume_id: str, server_id: str) -> list[CinderAttachment]: ...
    def find_attachment(self, attachment_id: str) -> CinderAttachment | None: ...
    def list_all_attachments(self, offset: int, limit: int) -> list[CinderAttachment]: ...
    def create_attachment(
        self, volume_id: str, server_id: str, connector: Mapping[str, object] | None = None
    ) -> CinderAttachment: ...
    def complete(self, attachment_id: str) -> None: ...
    def delete_attachment(self, attachment_id: str) -> None: ...
    def snapshot(self, snapshot_id: str) -> SnapshotRecord | None: ...
    def delete_snapshots(self, tag: str) -> bool: ...


class VolumeReconciler(Reconciler[VolumeAttachment]):
    fault_prefix = "A volume could not be attached"

    def __init__(self, volumes: Volumes, now: Callable[[], float], task: ReconcileTask) -> None:
        super().__init__(now, task)
        self._volumes = volumes
        self._attaching = self._attachment.phase is Phase.ATTACHING
        # The state known so far. It is committed however the task ends, so that the next task continues from it.
        before = self._attachment.volume or VolumeState(size_gb=0)
        self._size_gb, self._reservation = before.size_gb, before.reservation_id
        self._without_host = before.attached_without_host
        self._exports, self._pending_exports = dict(before.exports), before.pending_exports
        self._pending_deletes = dict(before.pending_deletes)
        self._listed: dict[str, CinderAttachment] | None = None
        self._delete_refusal: Refused | None = None
        self._multiattach = self._attachment.multiattach
        self._others_deleting = shared_volumes.being_deleted(task.others, now())
        self._others_busy = self._others_deleting | shared_volumes.being_exported(task.others, now())
        self._delete_postponed = False

    def _bind(self) -> ReconcileResult:
        volume, before = self._find(), self._attachment.volume
        if volume is None and before and self._can_go_without():
            return self._done(taken_away=True)
        if volume is None:
            raise Refused(404, f"Volume {self._resource_id} is gone." if self._resource_id else "It was never created.")
        if before is None and volume.status in BEING_CREATED:
            raise InProgress
        if before is None and volume.status == "error":
            raise Refused(400, f"The volume service failed to create volume {volume.id}.")
        # The API cannot check this for a volume that does not exist yet.
        if before is None and volume.encrypted:
            raise Refused(400, f"Volume {volume.id} is encrypted, which this cloud does not support.")

        self._resource_id, self._size_gb = volume.id, volume.size
        # Only before the first export: a guest that has opened the volume for itself alone cannot share it.
        self._multiattach |= before is None and volume.multiattach
        self._identify_exports(self._list(volume.id))
        if not (self._exports or self._reservation):
            self._reserve(volume.id)
        if self._delete_pending():
            # An export that a delayed call just created has also lost its connection, and must not be used.
            self._identify_exports(self._list(volume.id))
        self._forget_deleted()
        for host in [host for host in self._attachment.hosts if host not in self._exports]:
            self._export(volume.id, host)
        if self._exports:
            self._end_reservation()
        elif self._reservation:
            self._without_host |= self._attaching
            if self._without_host and not self._attaching:
                self._complete(self._reservation)
        return self._done()

    def _release(self) -> None:
        volume = self._find()
        # Delete the server's attachments, whichever project appears to own the volume.
        volume_id = volume.id if volume else self._resource_id
        for cinder_attachment in self._list(volume_id) if volume_id else ():
            self._wait_if_restoring()
            # The host does not matter, because this record never exports the volume again.
            self._pending_deletes.setdefault(cinder_attachment.id, PendingDelete())
        self._end_reservation()
        self._delete_pending()
        self._forget_deleted()
        if self._delete_refusal:
            raise self._delete_refusal
        if self._pending_exports or self._delete_postponed:
            raise InProgress
        if volume is None or not self._attachment.delete_on_release or volume.status == "deleting":
            return
        if volume.status in BEING_CREATED:
            raise InProgress
        self._require_lease()
        try:
            self._volumes.delete_volume(volume.id)
        except Refused as refusal:
            # For example, the volume has snapshots or has been attached elsewhere.
            LOG.warning("Server %s: volume %s was not deleted: %s", self._server_id, volume.id, refusal.message)

    def _done(self, **outcome: Any) -> ReconcileResult:
        if self._listed is None:
            return super()._done(**outcome)
        state = VolumeState(
            size_gb=self._size_gb,
            exports=self._exports,
            pending_deletes=self._pending_deletes,
            pending_exports=self._pending_exports,
            reservation_id=self._reservation,
            attached_without_host=self._without_host,
        )
        later = self._now() + (POSTPONED_DELETE_SECONDS if self._delete_postponed else self._task.export_timeout)
        due = [*self._pending_exports.values()]
        due += [later if key in self._listed else item.deleting_until for key, item in self._deletable().items()]
        return super()._done(volume=state, multiattach=self._multiattach, recheck_at=min(due, default=None), **outcome)

    def _can_go_without(self) -> bool:
        """False for the root volume, and for a volume that Cinder still has attached to the server."""
        is_root = self._attachment.request.boot_index == 0
        return not (is_root or self._volumes.list_attachments(self._resource_id or "", self._server_id))

    def _list(self, volume_id: str) -> list[CinderAttachment]:
        """Update the known state from Cinder's list of attachments. Returns the exports that were not known."""
        is_first = self._listed is None and self._attachment.volume is None
        self._listed = listed = {
            cinder_attachment.id: cinder_attachment
            for cinder_attachment in self._volumes.list_attachments(volume_id, self._server_id)
        }
        reserved = sorted(key for key, cinder_attachment in listed.items() if cinder_attachment.status == "reserved")
        self._exports = {host: export for host, export in self._exports.items() if export.id in listed}
        if is_first:
            # The API created this reservation.
            self._reservation = next(iter(reserved), None)
        elif self._reservation not in (listed if self._without_host else reserved):
            self._reservation = None
        # An export that timed out may have finished after all.
        finished = {key for key, cinder_attachment in listed.items() if cinder_attachment.status == "attaching"}
        deleting = {key for key, item in self._pending_deletes.items() if item.host or key not in finished}
        known = {self._reservation, *(export.id for export in self._exports.values()), *deleting}
        now = self._now()
        deadlines = {
            key: self._pending_exports.get(key, now + self._task.export_timeout)
            for key in reserved
            if key not in known or key in self._pending_exports
        }
        self._pending_exports = {key: deadline for key, deadline in deadlines.items() if deadline > now}
        self._pending_deletes |= {
            key: PendingDelete() for key in deadlines.keys() - self._pending_exports.keys() - known
        }
        return [
            cinder_attachment
            for cinder_attachment in listed.values()
            if cinder_attachment.id not in known and cinder_attachment.status != "reserved"
        ]

    def _identify_exports(self, unknown: list[CinderAttachment]) -> None:
        """Adopt each usable export that a host needs. The others are committed as pending deletes first."""
        found_unneeded = False
        for cinder_attachment in unknown:
            self._pending_deletes.pop(cinder_attachment.id, None)
            host, connection = self._describe(cinder_attachment)
            older = any(item.host == host for item in self._pending_deletes.values())
            if host and host in self._attachment.hosts and host not in self._exports and connection and not older:
                self._exports[host] = Export(id=cinder_attachment.id, connection=connection)
            else:
                self._wait_if_restoring()
                self._pending_deletes[cinder_attachment.id] = PendingDelete(host=host)
                found_unneeded |= host is not None and host not in self._exports
        # Cinder accepts no new attachment while another is incomplete.
        completed_later = {export.id for export in self._exports.values()} if self._attaching else ()
        for cinder_attachment in list((self._listed or {}).values()):
            if cinder_attachment.status == "attaching" and cinder_attachment.id not in completed_later:
                self._complete(cinder_attachment.id)
        if found_unneeded:
            raise InProgress

    def _wait_if_restoring(self) -> None:
        """After a restore, an unknown export may belong to a guest whose host has not reported yet."""
        if self._task.restoring:
            raise InProgress

    def _describe(self, cinder_attachment: CinderAttachment) -> tuple[str | None, dict[str, object]]:
        """The attachment's host and connection. The connection is empty if Cinder's API timed out on the backend."""
        connection = (self._volumes.find_attachment(cinder_attachment.id) or cinder_attachment).connection
        if self._attaching and self._attachment.hosts and connection:
            # The volume has had only this host, and must not show as in-use before the guest has it.
            return self._attachment.hosts[0], connection
        self._complete(cinder_attachment.id)
        volume = self._find()
        completed = (
            next(
                (completed for completed in volume.attachments if completed.attachment_id == cinder_attachment.id), None
            )
            if volume
            else None
        )
        if completed is None or (connection and not completed.host):
            raise Unreachable(f"The volume service does not say which host has attachment {cinder_attachment.id}.")
        return completed.host or None, connection

    def _complete(self, attachment_id: str) -> None:
        listed = self._listed or {}
        if attachment_id not in listed or listed[attachment_id].status != "attached":
            self._require_lease()
            try:
                self._volumes.complete(attachment_id)
            except Refused as refusal:
                # The attachment was deleted after it was listed.
                raise InProgress if refusal.status == 404 else refusal from None
            listed[attachment_id] = CinderAttachment(id=attachment_id, status="attached")

    def _reserve(self, volume_id: str) -> None:
        """An unfinished export can serve as the reservation. It is still not deleted before its deadline."""
        self._reservation = next(iter(self._pending_exports), None)
        if self._reservation is None:
            self._require_lease()
            self._reservation = self._create(volume_id).id

    def _create(self, volume_id: str, connector: Mapping[str, object] | None = None) -> CinderAttachment:
        try:
            return self._volumes.create_attachment(volume_id, self._server_id, connector)
        except Refused as refusal:
            volume = self._find() if self._multiattach and refusal.status == 400 else None
            # Another server's reservation keeps out only a server that has no attachment yet.
            if not (volume and volume.status in (("attaching",) if connector else ("attaching", "reserved"))):
                raise
        # Another server's incomplete attachment is in the way, and stays incomplete for as long as its host is silent.
        for other in self._task.others:
            for cinder_attachment in self._volumes.list_attachments(volume_id, other.server_id):
                if cinder_attachment.status == "attaching":
                    self._require_lease()
                    with contextlib.suppress(Refused):
                        self._volumes.complete(cinder_attachment.id)
        raise InProgress

    def _end_reservation(self) -> None:
        """Delete the reservation, unless an export is unfinished: after a crash, the two would look the same."""
        if self._reservation and not self._pending_exports:
            attachment_id, self._reservation, self._without_host = self._reservation, None, False
            self._pending_deletes[attachment_id] = PendingDelete()
            self._delete(attachment_id)

    def _export(self, volume_id: str, host: str) -> None:
        if any(item.host == host for item in self._pending_deletes.values()):
            raise self._delete_refusal or InProgress
        if self._pending_exports.keys() - {self._reservation}:
            raise InProgress
        if shared_volumes.may_include(self._others_deleting, host):
            raise InProgress
        connector = {**self._task.connectors[host], "host": host, "mountpoint": self._attachment.request.device}
        self._require_lease()
        try:
            cinder_attachment = self._create(volume_id, connector)
        except Refused:
            self._drop_failed_export(volume_id)
            raise
        self._exports[host] = Export(id=cinder_attachment.id, connection=cinder_attachment.connection)
        if not self._attaching:
            self._complete(cinder_attachment.id)

    def _drop_failed_export(self, volume_id: str) -> None:
        """Mark the reservation left by a failed export for deletion.

        It can be identified only if it is the only new one.
        """
        before = self._pending_exports
        self._list(volume_id)
        if len(left := self._pending_exports.keys() - before.keys()) == 1:
            self._pending_exports = {
                key: deadline for key, deadline in self._pending_exports.items() if key not in left
            }
            self._pending_deletes[left.pop()] = PendingDelete()

    def _deletable(self) -> dict[str, PendingDelete]:
        return {key: item for key, item in self._pending_deletes.items() if item.host not in self._exports}

    def _delete_pending(self) -> bool:
        """Returns whether a host lost its connection."""
        present = sorted(key for key in self._deletable() if key in (self._listed or {}))
        cut_off = any(self._pending_deletes[key].host for key in present)
        for attachment_id in present:
            self._delete(attachment_id)
        return cut_off

    def _delete(self, attachment_id: str) -> None:
        """A refusal is saved, not raised, so that the server can still use the volume on its other hosts."""
        self._require_lease()
        listed, item = self._listed or {}, self._pending_deletes[attachment_id]
        if attachment_id in listed and listed[attachment_id].status != "reserved":
            if shared_volumes.may_include(self._others_busy, item.host):
                self._delete_postponed = True
                return
            self._pending_deletes[attachment_id] = PendingDelete(
                host=item.host, deleting_until=self._now() + self._task.export_timeout
            )
        try:
            self._volumes.delete_attachment(attachment_id)
        except Refused as refusal:
            LOG.warning(
                "Server %s: attachment %s is not deleted yet: %s", self._server_id, attachment_id, refusal.message
            )
            self._delete_refusal = refusal
            listed.setdefault(attachment_id, CinderAttachment(id=attachment_id, status="reserved"))
            return
        self._pending_deletes[attachment_id] = item
        listed.pop(attachment_id, None)
        if item.host is None:
            self._forget_deleted(attachment_id)

    def _forget_deleted(self, *attachment_ids: str) -> None:
        """Drop the deleted attachments (by default, all) once no earlier delete call can still take effect."""
        for attachment_id in attachment_ids or list(self._pending_deletes):
            if (
                attachment_id not in (self._listed or {})
                and self._pending_deletes[attachment_id].deleting_until <= self._now()
            ):
                del self._pending_deletes[attachment_id]

    def _find(self) -> VolumeRecord | None:
        if self._resource_id:
            found = [volume] if (volume := self._volumes.volume(self._resource_id)) else []
        else:
            found = self._volumes.volumes_with_tag(self._attachment.id)
        return next((volume for volume in found if volume.project_id == self._task.project_id), None)
