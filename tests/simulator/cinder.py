"""Cinder in memory, on an array that behaves as its drivers do.

The array maps a volume to a host, and knows nothing of attachments. So two attachments of one host share a mapping,
deleting either ends it, and the next mapping gets another LUN. An attachment is `reserved` until its export has ended,
and Cinder deletes a reserved one without asking the array.

A multiattach volume's mapping stays while its host has another attachment. The driver checks that as a delete begins.
"""

import functools
import itertools

import msgspec

from tests.simulator.neighbours import Neighbour
from wharfinger.clients.neighbour import Refused
from wharfinger.clients.volume import TAG, CinderAttachment, CompletedAttachment, SnapshotRecord, VolumeRecord
from wharfinger.common.errors import Unreachable

# What the conductor is told to allow a slow array.
EXPORT_TIMEOUT = 20


class Attachment(msgspec.Struct):
    volume_id: str
    server_id: str
    host: str | None
    status: str


class Snapshot(msgspec.Struct):
    tag: str
    volume_id: str
    status: str = "creating"
    # A guest was free to write to the volume while it was made.
    torn: bool = False


class Cinder(Neighbour):
    section = "cinder"

    def __init__(self, world):
        super().__init__(world)
        self.sizes = {}
        self.tags = {}
        self.multiattach = set()
        self.ready_at = {}
        self.attachments = {}
        # The array's LUN for each volume and host, and the one that each attachment was given, deleted ones too.
        self.mappings = {}
        self.luns = {}
        self._new_luns = itertools.count(1)
        self.snapshots = {}
        self.kept_for_snapshots = set()
        # A snapshot is accepted at once. The array then takes this long, and may fail.
        self.snapshot_seconds, self.snapshots_fail = 1, False
        self.is_written_to = lambda volume_id: False
        # Hosts that nothing can be exported to.
        self.unreachable = set()
        # If set, the array takes this long to map or unmap, which is longer than a caller waits.
        self.slow_seconds = None

    def add(self, tag=None, seconds=0):
        volume_id = self.world.new_id()
        self.sizes[volume_id], self.tags[volume_id], self.ready_at[volume_id] = 1, tag, self.world.now + seconds
        return volume_id

    def status(self, volume_id):
        if self.world.now < self.ready_at[volume_id]:
            return "downloading"
        statuses = {link.status for link in self.attachments_of(volume_id)}
        first = "attaching" if "attaching" in statuses else min(statuses, default="available")
        return "in-use" if first == "attached" else first

    def attachments_of(self, volume_id):
        return [link for link in self.attachments.values() if link.volume_id == volume_id]

    def is_mapped(self, volume_id, host, link_id):
        """Whether the connection that this attachment gave still leads to the volume."""
        return self.mappings.get((volume_id, host)) == self.luns.get(link_id, "none")

    def create_volume(self, tag, seconds):
        return self._write(lambda: self.add(tag, seconds))

    def create_snapshot(self, tag, volume_id):
        snapshot_id, snapshot = self.world.new_id(), Snapshot(tag, volume_id)

        def finish():
            snapshot.status = "error" if self.snapshots_fail else "available"
            snapshot.torn = self.is_written_to(volume_id)

        def begin():
            self.snapshots[snapshot_id] = snapshot
            self.world.after(self.snapshot_seconds, finish)

        self._write(begin)
        return snapshot_id

    def snapshot(self, snapshot_id):
        found = self.snapshots.get(snapshot_id)
        facts = found and {"status": found.status, "volume_id": found.volume_id, "metadata": {TAG: found.tag}}
        return self._find(snapshot_id, facts and SnapshotRecord(id=snapshot_id, size=1, **facts))

    def delete_snapshots(self, tag):
        own = self._read({key: item.status for key, item in self.snapshots.items() if item.tag == tag})
        for key in (key for key, status in own.items() if status != "creating"):
            self._delete(key, functools.partial(self.snapshots.pop, key, None))
        return "creating" not in own.values()

    def volume(self, volume_id):
        return self._find(volume_id, self._shown(volume_id) if volume_id in self.sizes else None)

    def volumes_with_tag(self, tag):
        return self._read([self._shown(volume_id) for volume_id in self.sizes if self.tags[volume_id] == tag])

    def delete_volume(self, volume_id):
        def delete():
            if volume_id in self.sizes and self.status(volume_id) != "available":
                raise Refused(400, "It is not available.")
            if any(item.volume_id == volume_id for item in self.snapshots.values()):
                self.kept_for_snapshots.add(volume_id)
                raise Refused(400, "It has snapshots.")
            self.sizes.pop(volume_id, None)

        self._delete(volume_id, delete)

    def list_attachments(self, volume_id, server_id):
        own = {key: link for key, link in self.attachments.items() if link.server_id == server_id}
        return self._read(
            [CinderAttachment(id=key, status=link.status) for key, link in own.items() if link.volume_id == volume_id]
        )

    def find_attachment(self, link_id):
        return self._find(link_id, self._detail(link_id) if link_id in self.attachments else None)

    def list_all_attachments(self, offset, limit):
        listed = sorted(self.attachments.items())[offset : offset + limit]
        facts = ({"volume_id": link.volume_id, "server_id": link.server_id, "id": key} for key, link in listed)
        return self._read([CinderAttachment(status="attached", **each) for each in facts])

    def create_attachment(self, volume_id, server_id, connector=None):
        host, link_id = connector and connector["host"], self.world.new_id()

        def export():
            self.luns[link_id] = self.mappings.setdefault((volume_id, host), next(self._new_luns))
            if made := self.attachments.get(link_id):
                made.host, made.status = host, "attaching"

        def link():
            if volume_id not in self.sizes:
                raise Refused(404, "No such volume.")
            status = self.status(volume_id)
            own = any(other.server_id == server_id for other in self.attachments_of(volume_id))
            usual = ("available", "in-use") if volume_id in self.multiattach else ("available",)
            if not (status in usual or (own and status in ("in-use", "reserved"))):
                raise Refused(400, f"It is {status}.")
            self.attachments[link_id] = Attachment(volume_id, server_id, None, "reserved")
            if host in self.unreachable:
                raise Refused(500, "The backend has failed.")
            if host:
                self._on_the_array(export, began)
            return self._detail(link_id)

        began = self.world.now
        return self._write(link)

    def export_again(self, link):
        link_id = self.world.new_id()
        self.attachments[link_id] = msgspec.structs.replace(link, status="attaching")
        self.luns[link_id] = self.mappings.setdefault((link.volume_id, link.host), next(self._new_luns))

    def complete(self, link_id):
        def complete():
            if link_id not in self.attachments:
                raise Refused(404, "No such attachment.")
            self.attachments[link_id].status = "attached"

        self._write(complete)

    def delete_attachment(self, link_id):
        def unlink():
            link = self.attachments.get(link_id)
            if link and link.host:
                self._on_the_array(functools.partial(self.remove, link_id, link, self._is_shared(link)), began)
            elif link:
                self.remove(link_id, link, keep_mapping=False)

        began = self.world.now
        self._delete(link_id, unlink)

    def remove(self, link_id, link, keep_mapping):
        self.attachments.pop(link_id, None)
        if not keep_mapping:
            self.mappings.pop((link.volume_id, link.host), None)
        for each in (link, *self.attachments_of(link.volume_id)):
            self.world.touch(link.host, each.server_id)

    def _is_shared(self, link):
        on_host = [other for other in self.attachments_of(link.volume_id) if other.host == link.host]
        return link.volume_id in self.multiattach and len(on_host) > 1

    def remove_all(self, server_id, host=None):
        for link_id, link in list(self.attachments.items()):
            if link.server_id == server_id and host in (None, link.host):
                self.remove(link_id, link, self._is_shared(link))

    def _on_the_array(self, work, began):
        if self.slow_seconds is None:
            return work()
        self.world.after(max(began + self.slow_seconds - self.world.now, 0), work)
        raise Unreachable("The array is slow.")

    def _detail(self, link_id):
        link = self.attachments[link_id]
        return CinderAttachment(
            id=link_id, status=link.status, connection={"lun": self.luns[link_id]} if link.host else {}
        )

    def _shown(self, volume_id):
        attached = [(key, link) for key, link in self.attachments.items() if link.status == "attached"]
        uses = tuple(
            CompletedAttachment(attachment_id=key, host=link.host)
            for key, link in attached
            if link.volume_id == volume_id
        )
        facts = {"status": self.status(volume_id), "size": self.sizes[volume_id], "attachments": uses}
        return VolumeRecord(id=volume_id, project_id="x", multiattach=volume_id in self.multiattach, **facts)
