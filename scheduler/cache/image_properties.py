"""How many servers with each image property each node has. Nothing is read until a plugin asks."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping

import numpy as np
import sqlalchemy as sa

from wharfinger.apidb.schema.tables import claims, servers
from wharfinger.common.db.database import Database
from wharfinger.common.db.rows import chunks
from wharfinger.common.properties import IMAGE_PROPERTIES, table_name
from wharfinger.placement.index import Index
from wharfinger.scheduler.plugins import Weights

# A rebuild changes a server's image but not its claim, so the change feed does not show it.
SECONDS_KEPT = 600.0
# Standard properties that only describe the guest, besides those that the drivers read.
DESCRIPTIVE = frozenset({"os_admin_user", "os_distro"})

_IMAGES = (
    sa.select(claims.c.node_id, servers.c.id, servers.c.image)
    .join_from(claims, servers, servers.c.id == claims.c.server_id)
    .where(claims.c.node_id.in_(sa.bindparam("ids", expanding=True)), claims.c.releasing == sa.false())
)

Property = tuple[str, str]


class ImageProperties:
    def __init__(self, database: Database, index: Index) -> None:
        self._database, self._index = database, index
        self._counts: dict[Property, Counter[int]] = defaultdict(Counter)
        self._on_row: dict[int, set[Property]] = {}
        self._read_at: float | None = None
        self._stale: set[int] = set()

    def invalidate(self, rows: Collection[int]) -> None:
        if self._read_at is not None:
            self._stale.update(rows)

    def weigh(self, weights: Mapping[Property, float], now: float) -> Weights:
        """By row, the sum of each property's weight for each server that has it."""
        if self._read_at is None or not 0 <= now - self._read_at < SECONDS_KEPT:
            self._read_at = now
            self._stale.update(self._index.providers, self._on_row)
        if self._stale:
            self._refresh()
        column = np.zeros(self._index.size)
        for key, weight in weights.items():
            if counts := self._counts.get(key):
                column[list(counts)] += weight * np.fromiter(counts.values(), np.float64)
        return column

    def _refresh(self) -> None:
        providers = self._index.providers
        rows = {providers[row].id: row for row in self._stale if row in providers}
        found = self._database.read(
            lambda connection: [item for ids in chunks(rows) for item in connection.execute(_IMAGES, {"ids": ids})]
        )
        for row in self._stale:
            for key in self._on_row.pop(row, ()):
                del self._counts[key][row]
                if not self._counts[key]:
                    del self._counts[key]
        self._stale.clear()
        # A server has two claims on its node during a resize in place.
        for (node_id, _), image in {(node_id, server_id): image for node_id, server_id, image in found}.items():
            for name, value in image.properties.items():
                if name in DESCRIPTIVE or table_name(name) in IMAGE_PROPERTIES:
                    self._counts[name, value][rows[node_id]] += 1
                    self._on_row.setdefault(rows[node_id], set()).add((name, value))
