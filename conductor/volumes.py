"""Errands to the volume service.

A server's volume has one attachment there for each host that may use it, or else one that only reserves it. The new
ones are made before the last of the old is deleted, so the volume is never free in between.
"""

import logging
from collections.abc import Callable, Mapping
from typing import Any, Protocol

from wharfinger.apidb.records import Export, Phase, VolumeState
from wharfinger.clients.neighbour import Refused
from wharfinger.clients.volume import Link, VolumeRecord
from wharfinger.conductor.errands import InProgress, LeasedErrand
from wharfinger.conductor.events import Errand, ErrandDone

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
    def delete_snapshots(self, tag: str, project_id: str) -> bool: ...


class VolumeErrand(LeasedErrand):
    refusal = "A volume could not be attached"

    def __init__(self, volumes: Volumes, now: Callable[[], float], errand: Errand) -> None:
        super().__init__(now, errand)
        self._volumes = volumes
        self._untidy = False
        # What is reached so far. A slow service would never finish if each errand had to make its export anew.
        self._state: VolumeState | None = None

    def _bind(self) -> ErrandDone:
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

        links = {link.id: link for link in self._volumes.links(volume.id, self._server_id)}
        exports = {host: export for host, export in (before.exports if before else {}).items() if export.id in links}
        in_use = {export.id for export in exports.values()}
        # While one is half made, the volume service takes no other.
        for link in links.values():
            if link.status == "attaching" and not (link.id in in_use and self._attachment.phase is Phase.JOINING):
                self._require_lease()
                self._volumes.complete(link.id)
        reservation = None if exports else self._reserve(volume, links)
        self._resource_id = volume.id
        # Before any new export: deleting one may cut off its host, which may be the same.
        for link_id in sorted(links.keys() - in_use - {reservation}):
            self._unlink(link_id)
        for host in [host for host in self._attachment.hosts if host not in exports]:
            exports[host] = self._export(volume, host)
            self._state = VolumeState(size_gb=volume.size, exports=dict(exports))
            if self._attachment.phase is not Phase.JOINING:
                self._require_lease()
                self._volumes.complete(exports[host].id)
        if exports and reservation:
            self._unlink(reservation)
        if exports:
            self._state = VolumeState(size_gb=volume.size, exports=exports)
        elif reservation:
            self._rest_on(reservation, volume)
        return self._done(untidy=self._untidy)

    def _rest_on(self, reservation: str, volume: VolumeRecord) -> None:
        before, joining = self._attachment.volume, self._attachment.phase is Phase.JOINING
        unplaced = joining or bool(before and before.attached_unplaced)
        self._state = VolumeState(size_gb=volume.size, reservation_id=reservation, attached_unplaced=unplaced)
        if unplaced and not joining:
            self._require_lease()
            self._volumes.complete(reservation)

    def _done(self, **outcome: Any) -> ErrandDone:
        return super()._done(volume=self._state, **outcome)

    def _can_go_without(self) -> bool:
        """Not without the root volume, nor without one that the service still has attached to the server."""
        is_root = getattr(self._attachment.request, "boot_index", None) == 0
        return not (is_root or self._volumes.links(self._resource_id or "", self._server_id))

    def _reserve(self, volume: VolumeRecord, links: Mapping[str, Link]) -> str:
        before = self._attachment.volume
        if before and before.reservation_id and before.reservation_id in links:
            return before.reservation_id
        if reserved := sorted(link.id for link in links.values() if link.status == "reserved"):
            return reserved[0]
        self._require_lease()
        return self._volumes.link(volume.id, self._server_id).id

    def _export(self, volume: VolumeRecord, host: str) -> Export:
        self._require_lease()
        device = getattr(self._attachment.request, "device", None)
        connector = {**self._errand.connectors[host], "host": host, "mountpoint": device}
        link = self._volumes.link(volume.id, self._server_id, connector)
        return Export(id=link.id, connection=link.connection)

    def _unlink(self, link_id: str) -> None:
        """One that cannot be deleted now must not keep the server from its other hosts."""
        self._require_lease()
        try:
            self._volumes.unlink(link_id)
        except Refused as refusal:
            LOG.warning("Server %s: attachment %s is not deleted yet: %s", self._server_id, link_id, refusal.message)
            self._untidy = True

    def _free(self) -> None:
        volume = self._find()
        # The server's attachments are ours to delete, whoever's the volume seems to be.
        volume_id = volume.id if volume else self._resource_id
        for link in self._volumes.links(volume_id, self._server_id) if volume_id else ():
            self._require_lease()
            self._volumes.unlink(link.id)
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

    def _find(self) -> VolumeRecord | None:
        if self._resource_id:
            found = [volume] if (volume := self._volumes.volume(self._resource_id)) else []
        else:
            found = self._volumes.made_for(self._attachment.id)
        return next((volume for volume in found if volume.project_id == self._errand.project_id), None)
