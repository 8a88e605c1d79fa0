"""Cells and their health. A cell's transport URL holds a password, and is never shown."""

from collections import Counter
from typing import Any

import sqlalchemy as sa

from wharfinger.api.call import Call
from wharfinger.api.routing import Document, Route
from wharfinger.apidb.hosts.cells import Cell, load_cells
from wharfinger.apidb.hosts.sites import is_silent, reach
from wharfinger.apidb.schema.tables import claims, hosts

HOST_COUNTS = ("total", "up", "down", "unknown", "disabled", "in_doubt", "impaired")

_HOST_STATE_COLUMNS = hosts.c["cell", "up", "forced_down", "disabled", "in_doubt", "problem"]
_HOSTS: sa.Select[*tuple[Any, ...]] = (
    sa.select(*_HOST_STATE_COLUMNS, sa.func.count()).where(~hosts.c.removed).group_by(*_HOST_STATE_COLUMNS)
)
_CLAIMS = (
    sa.select(hosts.c.cell, claims.c.releasing, sa.func.count())
    .join_from(claims, hosts, hosts.c.id == claims.c.host_id)
    .group_by(hosts.c.cell, claims.c.releasing)
)


def index(call: Call) -> Document:
    cells, host_rows, claim_rows = call.backend.database.snapshot(
        lambda db: (load_cells(db), db.execute(_HOSTS).all(), db.execute(_CLAIMS).all())
    )
    silent = {cell.name: is_silent(cell.heard_at, call.now, call.settings.service_down_time) for cell in cells}
    counts: Counter[tuple[str, str]] = Counter()
    for name, up, forced_down, disabled, in_doubt, problem, count in host_rows:
        state = reach(up=up, forced_down=forced_down, cell_silent=silent[name])
        for key in ("total", state, *["disabled"] * disabled, *["in_doubt"] * in_doubt, *["impaired"] * bool(problem)):
            counts[name, key] += count
    held = {(name, releasing): count for name, releasing, count in claim_rows}

    def shown(cell: Cell) -> Document:
        its_hosts = {key: counts[cell.name, key] for key in HOST_COUNTS}
        return {
            "name": cell.name,
            "health": _health(cell, its_hosts, silent=silent[cell.name]),
            "heard_ago": round(max(call.now - cell.heard_at, 0), 1) if cell.heard_at else None,
            "peer_group": cell.peer_group,
            "hosts": its_hosts,
            "claims": held.get((cell.name, False), 0),
            "releasing": held.get((cell.name, True), 0),
        }

    return {"cells": [shown(cell) for cell in cells]}


def _health(cell: Cell, its_hosts: dict[str, int], *, silent: bool) -> str:
    if silent:
        return "silent" if cell.heard_at else "never heard"
    return "degraded" if its_hosts["down"] or its_hosts["in_doubt"] or its_hosts["impaired"] else "healthy"


ROUTES = [Route("GET", "/cells", index, rule="wharfinger:cells:list")]
