"""Facts about nodes that only some plugins use. Each is read from the database on first use."""

from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import sqlalchemy as sa

from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.schema.tables import claims, nodes, operations, servers
from wharfinger.apidb.servers import commands
from wharfinger.common.db.database import Database
from wharfinger.common.db.rows import chunks
from wharfinger.placement.index import Index, grown
from wharfinger.scheduler.cache.image_properties import ImageProperties, Property
from wharfinger.scheduler.plugins import Weights

_IO_KINDS = [command.kind for command in commands.ALL if command.is_io_heavy]
# Counting takes longer when there are more operations. Above this number, the count is cached for a short time.
FEW_OPERATIONS = 200
SECONDS_KEPT_PER_OPERATION = 1e-4

_IDS = sa.bindparam("ids", expanding=True, type_=nodes.c.id.type)
_CPU_INFO = sa.select(nodes.c.id, nodes.c.cpu_info).where(nodes.c.id.in_(_IDS))
_SERVERS = (
    sa.select(claims.c.node_id, sa.func.count(claims.c.server_id.distinct()))
    .where(claims.c.node_id.in_(_IDS))
    .group_by(claims.c.node_id)
)
# A resize that awaits confirm or revert. A join would make SQLite scan all servers. The kind is tested first, so that
# most operations need no subquery.
_IDLE = operations.c.kind.in_([commands.Resize.kind, commands.Migrate.kind]) & sa.exists().where(
    servers.c.id == operations.c.server_id, servers.c.vm_state == VmState.RESIZED, servers.c.task_state.is_(None)
)
_IO_OPS = (
    sa.select(claims.c.node_id, sa.func.count(operations.c.id.distinct()))
    .select_from(operations)
    .outerjoin(claims, (claims.c.server_id == operations.c.server_id) & (claims.c.releasing == sa.false()))
    # Unlike IS NOT NULL, a range makes SQLite use the index.
    .where(operations.c.active_for > "", operations.c.kind.in_(_IO_KINDS), ~_IDLE)
    .group_by(claims.c.node_id)
)


class Facts:
    def __init__(self, database: Database, index: Index) -> None:
        self._database = database
        self._index = index
        self._cpu_info: dict[int, Mapping[str, Any]] = {}
        self._stale_cpu_info: set[int] = set()
        self._servers: Weights = np.zeros(0)
        self._stale_servers: set[int] = set()
        self._images = ImageProperties(database, index)
        self._io_ops: Weights | None = None
        self._io_ops_counted_at = self._io_ops_good_for = self._now = 0.0

    def expire(self, now: float) -> None:
        """Operations do not appear in the change feed, so their count expires by age."""
        self._now = now
        if not 0 <= now - self._io_ops_counted_at < self._io_ops_good_for:
            self._io_ops = None

    def invalidate(self, rows: Collection[int]) -> None:
        self._stale_cpu_info.update(rows)

    def claimed(self, rows: Collection[int], newly_claimed: Collection[str]) -> None:
        self._stale_servers.update(rows)
        self._images.invalidate(rows)
        self._servers = grown(self._servers, self._index.size)
        if self._io_ops is not None:
            self._io_ops = grown(self._io_ops, self._index.size)
            for node_id in newly_claimed:
                self._io_ops[self._index.row_of[node_id]] += 1

    def cpu_info(self, row: int) -> Mapping[str, Any]:
        if row in self._stale_cpu_info:
            self._cpu_info |= self._refresh(_CPU_INFO, self._stale_cpu_info, {})
        return self._cpu_info[row]

    def servers(self) -> Weights:
        if self._stale_servers:
            counts = self._refresh(_SERVERS, self._stale_servers, 0)
            self._servers[list(counts)] = list(counts.values())
        return self._servers

    def image_properties(self, weights: Mapping[Property, float]) -> Weights:
        return self._images.weigh(weights, self._now)

    def io_ops(self) -> Weights:
        if self._io_ops is None:
            counts = self._database.read(lambda connection: connection.execute(_IO_OPS).all())
            self._io_ops = np.zeros(self._index.size)
            for node_id, count in counts:
                if node_id in self._index.row_of:
                    self._io_ops[self._index.row_of[node_id]] = count
            excess = sum(count for _, count in counts) - FEW_OPERATIONS
            self._io_ops_counted_at, self._io_ops_good_for = self._now, excess * SECONDS_KEPT_PER_OPERATION
        return self._io_ops

    def _refresh(self, query: sa.Select[*tuple[Any, ...]], stale: set[int], default: Any) -> dict[int, Any]:
        providers = self._index.providers
        rows = {providers[row].id: row for row in stale if row in providers}
        found = self._database.read(
            lambda connection: [pair for ids in chunks(rows) for pair in connection.execute(query, {"ids": ids})]
        )
        values = dict.fromkeys(stale, default) | {rows[node_id]: value for node_id, value in found}
        stale.clear()
        return values
