"""Errands to the volume service.

A server's volume has one attachment there for each host that may use it, or else one that only reserves it. The new
ones are made before the last of the old is deleted, so the volume is never free in between. Two habits of Cinder shape
the rest:

- It ends connections by host, whichever of that host's attachments is deleted. So a host gets no export while an older
  one may still be deleted, and a second one that a late call has made stays until the host has let go of the volume.
- An export that is under way looks like a reservation, and deleting that leaves the volume mapped. So a reservation
  that cannot be explained is given time to finish, and is then used.
"""

import logging
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from wharfinger.apidb.schema.records import Export, Phase, Surplus, VolumeState
from wharfinger.clients.neighbour import Refused
from wharfinger.clients.volume import Link, SnapshotRecord, VolumeRecord
from wharfinger.common.errors import Unreachable
from wharfinger.conductor.engine.events import ReconcileResult, ReconcileTask
from wharfinger.conductor.reconcilers.base import InProgress, Reconciler

LOG = logging.getLogger(__name__)

BEING_MADE = ("creating", "downloading", "restoring-backup")


class Volumes(Protocol):
    def volume(self, volume_id: str) -> VolumeRecord | None: ...
    def made_for(self, tag: str) -> list[VolumeRecord]: ...
    def delete_volume(self, volume_id: str) -> None: ...
    def links(self, volume_id: str, server_id: str) -> list[Link]: ...
    def find_link(self, link_id: str) -> Link | None: ...
    def links_after(self, offset: int, limit: int) -> list[Link]: ...
    def link(self, volume_id: str, server_id: str, connector: Mapping[str, object] | None = None) -> Link: ...
    def complete(self, link_id: str) -> None: ...
    def unlink(self, link_id: str) -> None: ...
    def snapshot(self, snapshot_id: str) -> SnapshotRecord | None: ...
    def delete_snapshots(self, tag: str) -> bool: ...


class VolumeReconciler(Reconciler):
    refusal = "A volume could not be attached"

    def __init__(self, volumes: Volumes, now: Callable[[], float], task: ReconcileTask) -> None:
        super().__init__(now, task)
        self._volumes = volumes
        self._joining = self._attachment.phase is Phase.JOINING
        # What is known so far. It is committed however the errand ends, so that the next one goes on from there.
        before = self._attachment.volume or VolumeState(size_gb=0)
        self._size_gb, self._reservation, self._unplaced = (
            before.size_gb,
            before.reservation_id,
            before.attached_unplaced,
        )
        self._exports, self._surplus, self._unfinished = dict(before.exports), dict(before.surplus), before.unfinished
        self._links: dict[str, Link] | None = None
        self._delete_refusal: Refused | None = None

    def _bind(self) -> ReconcileResult:
        volume, before = self._find(), self._attachment.volume
        if volume is None and before and self._can_go_without():
            return self._done(taken_away=True)
        if volume is None:
            raise Refused(404, f"Volume {self._resource_id} is gone." if self._resource_id else "It was never made.")
        if before is None and volume.status in BEING_MADE:
            raise InProgress
        if before is None and volume.status == "error":
            raise Refused(400, f"The volume service failed to make volume {volume.id}.")
        # The API cannot know this of a volume that is still to be made.
        if before is None and volume.encrypted:
            raise Refused(400, f"Volume {volume.id} is encrypted, which this cloud does not support.")

        self._resource_id, self._size_gb = volume.id, volume.size
        self._identify_exports(self._list(volume.id))
        if not (self._exports or self._reservation):
            self._reserve(volume.id)
        if self._delete_surplus():
            # An export that a late call made meanwhile has lost its connection too, and must not be used.
            self._identify_exports(self._list(volume.id))
        self._forget_deleted()
        for host in [host for host in self._attachment.hosts if host not in self._exports]:
            self._export(volume.id, host)
        if self._exports:
            self._end_reservation()
        elif self._reservation:
            self._unplaced |= self._joining
            if self._unplaced and not self._joining:
                self._complete(self._reservation)
        return self._done()

    def _free(self) -> None:
        volume = self._find()
        # The server's attachments are ours to delete, whoever's the volume seems to be.
        volume_id = volume.id if volume else self._resource_id
        for link in self._list(volume_id) if volume_id else ():
            self._spare_after_restore()
            # Whichever host it is for, the volume is never exported to it again under this record.
            self._surplus.setdefault(link.id, Surplus())
        self._end_reservation()
        self._delete_surplus()
        self._forget_deleted()
        if self._delete_refusal:
            raise self._delete_refusal
        if self._unfinished:
            raise InProgress
        if volume is None or not self._attachment.discard or volume.status == "deleting":
            return
        if volume.status in BEING_MADE:
            raise InProgress
        self._require_lease()
        try:
            self._volumes.delete_volume(volume.id)
        except Refused as refusal:
            # It has snapshots, say, or has been attached elsewhere.
            LOG.warning("Server %s: volume %s is left to its owner: %s", self._server_id, volume.id, refusal.message)

    def _done(self, **outcome: Any) -> ReconcileResult:
        if self._links is None:
            return super()._done(**outcome)
        state = VolumeState(
            size_gb=self._size_gb,
            exports=self._exports,
            surplus=self._surplus,
            unfinished=self._unfinished,
            reservation_id=self._reservation,
            attached_unplaced=self._unplaced,
        )
        later = self._now() + self._task.export_timeout
        due = [*self._unfinished.values()]
        due += [later if key in self._links else item.deleting_until for key, item in self._deletable().items()]
        return super()._done(volume=state, recheck_at=min(due, default=None), **outcome)

    def _can_go_without(self) -> bool:
        """Not without the root volume, nor without one that the service still has attached to the server."""
        is_root = getattr(self._attachment.request, "boot_index", None) == 0
        return not (is_root or self._volumes.links(self._resource_id or "", self._server_id))

    def _list(self, volume_id: str) -> list[Link]:
        """Bring what is known into line with the service's list. Returns the exports that are news."""
        is_first = self._links is None and self._attachment.volume is None
        self._links = links = {link.id: link for link in self._volumes.links(volume_id, self._server_id)}
        reserved = sorted(key for key, link in links.items() if link.status == "reserved")
        self._exports = {host: export for host, export in self._exports.items() if export.id in links}
        if is_first:
            # The API made it.
            self._reservation = next(iter(reserved), None)
        elif self._reservation not in (links if self._unplaced else reserved):
            self._reservation = None
        # One that was given up may have finished after all.
        finished = {key for key, link in links.items() if link.status == "attaching"}
        surplus = {key for key, item in self._surplus.items() if item.host or key not in finished}
        known = {self._reservation, *(export.id for export in self._exports.values()), *surplus}
        now = self._now()
        deadlines = {
            key: self._unfinished.get(key, now + self._task.export_timeout)
            for key in reserved
            if key not in known or key in self._unfinished
        }
        self._unfinished = {key: deadline for key, deadline in deadlines.items() if deadline > now}
        self._surplus |= {key: Surplus() for key in deadlines.keys() - self._unfinished.keys() - known}
        return [link for link in links.values() if link.id not in known and link.status != "reserved"]

    def _identify_exports(self, news: list[Link]) -> None:
        """Use each that a host needs, if it is sound. The others are committed as surplus before they are deleted."""
        found_surplus = False
        for link in news:
            self._surplus.pop(link.id, None)
            host, connection = self._describe(link)
            older = any(item.host == host for item in self._surplus.values())
            if host and host in self._attachment.hosts and host not in self._exports and connection and not older:
                self._exports[host] = Export(id=link.id, connection=connection)
            else:
                self._spare_after_restore()
                self._surplus[link.id] = Surplus(host=host)
                found_surplus |= host is not None and host not in self._exports
        # While one is half made, the volume service takes no other.
        shown_later = {export.id for export in self._exports.values()} if self._joining else ()
        for link in list((self._links or {}).values()):
            if link.status == "attaching" and link.id not in shown_later:
                self._complete(link.id)
        if found_surplus:
            raise InProgress

    def _spare_after_restore(self) -> None:
        """An unknown export may be that of a guest whose host has not been heard from yet."""
        if self._task.restoring:
            raise InProgress

    def _describe(self, link: Link) -> tuple[str | None, dict[str, object]]:
        """Its host and its connection. It has no connection if Cinder's API stopped waiting for the backend."""
        connection = (self._volumes.find_link(link.id) or link).connection
        if self._joining and self._attachment.hosts and connection:
            # It has only ever had this host, and must not show as in use before the guest has it.
            return self._attachment.hosts[0], connection
        self._complete(link.id)
        volume = self._find()
        use = next((use for use in volume.uses if use.link_id == link.id), None) if volume else None
        if use is None or (connection and not use.host):
            raise Unreachable(f"The volume service does not say which host has attachment {link.id}.")
        return use.host or None, connection

    def _complete(self, link_id: str) -> None:
        links = self._links or {}
        if link_id not in links or links[link_id].status != "attached":
            self._require_lease()
            try:
                self._volumes.complete(link_id)
            except Refused as refusal:
                # It has been deleted since it was listed.
                raise InProgress if refusal.status == 404 else refusal from None
            links[link_id] = Link(id=link_id, status="attached")

    def _reserve(self, volume_id: str) -> None:
        """An unfinished one will do. It is still not deleted before its time."""
        self._reservation = next(iter(self._unfinished), None)
        if self._reservation is None:
            self._require_lease()
            self._reservation = self._volumes.link(volume_id, self._server_id).id

    def _end_reservation(self) -> None:
        """Not while another is unfinished: after a crash, the two cannot be told apart."""
        if self._reservation and not self._unfinished:
            link_id, self._reservation, self._unplaced = self._reservation, None, False
            self._surplus[link_id] = Surplus()
            self._delete(link_id)

    def _export(self, volume_id: str, host: str) -> None:
        if any(item.host == host for item in self._surplus.values()):
            raise self._delete_refusal or InProgress
        if self._unfinished.keys() - {self._reservation}:
            raise InProgress
        device = getattr(self._attachment.request, "device", None)
        connector = {**self._task.connectors[host], "host": host, "mountpoint": device}
        self._require_lease()
        try:
            link = self._volumes.link(volume_id, self._server_id, connector)
        except Refused:
            self._drop_failed_export(volume_id)
            raise
        self._exports[host] = Export(id=link.id, connection=link.connection)
        if not self._joining:
            self._complete(link.id)

    def _drop_failed_export(self, volume_id: str) -> None:
        """The reservation that it leaves is known not to be under way, if no other has appeared with it."""
        before = self._unfinished
        self._list(volume_id)
        if len(left := self._unfinished.keys() - before.keys()) == 1:
            self._unfinished = {key: deadline for key, deadline in self._unfinished.items() if key not in left}
            self._surplus[left.pop()] = Surplus()

    def _deletable(self) -> dict[str, Surplus]:
        return {key: item for key, item in self._surplus.items() if item.host not in self._exports}

    def _delete_surplus(self) -> bool:
        """Returns whether a host was cut off."""
        present = sorted(key for key in self._deletable() if key in (self._links or {}))
        cut_off = any(self._surplus[key].host for key in present)
        for link_id in present:
            self._delete(link_id)
        return cut_off

    def _delete(self, link_id: str) -> None:
        """One that cannot be deleted now must not keep the server from its other hosts."""
        self._require_lease()
        links, item = self._links or {}, self._surplus[link_id]
        if link_id in links and links[link_id].status != "reserved":
            self._surplus[link_id] = Surplus(host=item.host, deleting_until=self._now() + self._task.export_timeout)
        try:
            self._volumes.unlink(link_id)
        except Refused as refusal:
            LOG.warning("Server %s: attachment %s is not deleted yet: %s", self._server_id, link_id, refusal.message)
            self._delete_refusal = refusal
            links.setdefault(link_id, Link(id=link_id, status="reserved"))
            return
        self._surplus[link_id] = item
        links.pop(link_id, None)
        if item.host is None:
            self._forget_deleted(link_id)

    def _forget_deleted(self, *link_ids: str) -> None:
        """Each that is gone, of these or else of all, once no earlier call to delete it can still take effect."""
        for link_id in link_ids or list(self._surplus):
            if link_id not in (self._links or {}) and self._surplus[link_id].deleting_until <= self._now():
                del self._surplus[link_id]

    def _find(self) -> VolumeRecord | None:
        if self._resource_id:
            found = [volume] if (volume := self._volumes.volume(self._resource_id)) else []
        else:
            found = self._volumes.made_for(self._attachment.id)
        return next((volume for volume in found if volume.project_id == self._task.project_id), None)
