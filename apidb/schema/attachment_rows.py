"""Stores the three kinds of attachment in one table, and each export of a volume in a row of its own."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import msgspec
import sqlalchemy as sa

from wharfinger.apidb.records.attachment import Attachment, Export, ImageAttachment, PortAttachment, VolumeAttachment
from wharfinger.common.db.documents import Document
from wharfinger.common.db.rows import Records, chunks
from wharfinger.common.protocol.versioning import tag_of

_PROGRESS_COLUMNS = ("status", "leased_until", "fault")
_decode = msgspec.json.Decoder(PortAttachment | VolumeAttachment | ImageAttachment).decode


class AttachmentRecords(Records[Attachment]):
    """The table of exports is read only if there is a volume, and written only if a volume's exports have changed."""

    def __init__(self, table: sa.Table, exports: sa.Table) -> None:
        super().__init__(table, Attachment)
        self._nulls = dict.fromkeys(table.c.keys())
        self._exports = exports
        owned = exports.c.attachment_id.in_(sa.bindparam("ids", expanding=True))
        self._select_exports = exports.select().where(owned).order_by(exports.c.number)
        self._delete_exports = exports.delete().where(owned)

    def _select(self) -> sa.Select[Any]:
        table = self.table
        names = tuple(column.name for column in table.c if column.name not in (*_PROGRESS_COLUMNS, "shared_by"))
        document = Document(table, (*names, "progress"), progress=Document(table, _PROGRESS_COLUMNS))
        return sa.select(document).select_from(table)

    def from_row(self, row: Sequence[Any]) -> Attachment:
        record: Attachment = _decode(row[0])
        return record

    def to_row(self, record: Attachment) -> dict[str, Any]:
        row = self._nulls | msgspec.structs.asdict(record) | msgspec.structs.asdict(record.progress)
        row["kind"], row["status"] = record.kind, tag_of(type(record.progress))
        row["shared_by"] = record.server_id if record.multiattach else ""
        del row["progress"]
        if row["volume"]:
            row["volume"] = msgspec.structs.replace(row["volume"], exports={})
        return row

    def from_rows(self, connection: sa.Connection, rows: Sequence[Sequence[Any]]) -> list[Attachment]:
        found = super().from_rows(connection, rows)
        volumes = [(item, item.volume) for item in found if isinstance(item, VolumeAttachment) and item.volume]
        exports: dict[str, dict[str, Export]] = defaultdict(dict)
        for ids in chunks(item.id for item, _ in volumes):
            for row in connection.execute(self._select_exports, {"ids": ids}):
                exports[row.attachment_id][row.host] = Export(id=row.cinder_attachment_id, connection=row.connection)
        for item, volume in volumes:
            item.volume = msgspec.structs.replace(volume, exports=exports[item.id])
        return found

    def insert(self, connection: sa.Connection, records: Iterable[Attachment]) -> None:
        new = list(records)
        super().insert(connection, new)
        self._insert_exports(connection, [item for item in new if isinstance(item, VolumeAttachment)])

    def save(self, connection: sa.Connection, before: Sequence[Attachment], after: Sequence[Attachment]) -> None:
        super().save(connection, before, after)
        old = {item.id: item.exports for item in before if isinstance(item, VolumeAttachment)}
        volumes = (item for item in after if isinstance(item, VolumeAttachment) and item.id in old)
        changed = [item for item in volumes if item.exports != old[item.id]]
        for ids in chunks(item.id for item in changed if old[item.id]):
            connection.execute(self._delete_exports, {"ids": ids})
        self._insert_exports(connection, changed)

    def _insert_exports(self, connection: sa.Connection, volumes: Sequence[VolumeAttachment]) -> None:
        rows = [
            {
                "attachment_id": item.id,
                "volume_id": item.resource_id,
                "host": host,
                "cinder_attachment_id": export.id,
                "connection": export.connection,
            }
            for item in volumes
            for host, export in item.exports.items()
        ]
        if rows:
            connection.execute(self._exports.insert(), rows)
