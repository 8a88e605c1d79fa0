"""The locks on providers, which are also their change feed.

Each provider belongs to one of a few stripes, and each stripe has a counter. A writer raises the counter first, which
locks the stripe until it commits, and stamps the providers that it changes with the new value. So within a stripe
ticks commit in order, as auto-increment ids do not, and "ticks above the last that I saw" misses nothing. Writers of
different stripes do not wait for each other, and the feed needs no log that would have to be pruned.
"""

import functools
import zlib
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec
import sqlalchemy as sa

from wharfinger.placement.model import Provider, Resources
from wharfinger.placement.tables import PROVIDERS, providers, stripes

# Stored rows depend on this number.
STRIPES = 64

# The fields of a provider that allocations change.
USE = frozenset({"generation", "used"})

# The tick of each stripe that has ever been written.
Position = Mapping[int, int]

_UPSERTS = {
    "mysql": ("UNIX_TIMESTAMP()", "ON DUPLICATE KEY UPDATE"),
    "sqlite": ("CAST(strftime('%s', 'now') AS REAL)", "ON CONFLICT (id) DO UPDATE SET"),
}
_TOTAL = "SELECT SUM(tick) FROM provider_stripes"
_TICKS = "SELECT id, tick, removal_tick FROM provider_stripes"
_USES = "SELECT id, altered_tick, generation, used, tick, updated_at FROM resource_providers WHERE "
_decode_used = msgspec.json.Decoder(Resources).decode


@dataclass(frozen=True)
class Changes:
    position: Position
    providers: list[Provider]
    # Stripes of which `providers` has every member, so that any other has been deleted.
    whole_stripes: frozenset[int]


def stripe_of(provider_id: str) -> int:
    return zlib.crc32(provider_id.encode()) % STRIPES


def advance(connection: sa.Connection, numbers: Collection[int]) -> None:
    """Lock the stripes, in order, and raise their ticks."""
    now, otherwise = _UPSERTS[connection.dialect.name]
    rows = ", ".join(f"({number:d}, 1, {now}, 0)" for number in sorted(numbers))
    connection.exec_driver_sql(
        f"INSERT INTO provider_stripes (id, tick, ticked_at, removal_tick) VALUES {rows} "
        f"{otherwise} tick = tick + 1, ticked_at = {now}"
    )


def note_removal(connection: sa.Connection, numbers: Collection[int]) -> None:
    connection.execute(stripes.update().where(stripes.c.id.in_(numbers)).values(removal_tick=stripes.c.tick))


def has_moved(connection: sa.Connection, position: Position) -> bool:
    return bool((connection.exec_driver_sql(_TOTAL).scalar() or 0) != sum(position.values()))


def changes_since(connection: sa.Connection, position: Position) -> Changes:
    """Run this in a snapshot, or it may show half of a transaction."""
    ticks, moved, whole = _compare(connection, position)
    if len(whole) == STRIPES:
        return Changes(ticks, PROVIDERS.read(connection, PROVIDERS.select), whole)
    bounds = {}
    for slot, (number, seen) in enumerate(moved.items()):
        bounds[f"stripe{slot}"] = number
        bounds[f"tick{slot}"] = 0 if number in whole else seen
    return Changes(ticks, PROVIDERS.read(connection, _later_than(len(moved)), bounds) if moved else [], whole)


def uses_since(
    connection: sa.Connection, position: Position, known: Callable[[str], Provider | None]
) -> Changes | None:
    """The changes, at a fraction of the cost, if only allocations have made them. Otherwise None.

    Outside a snapshot it may show part of a transaction that commits meanwhile, and the next call shows all of it.
    """
    ticks, moved, whole = _compare(connection, position)
    if whole:
        return None
    later = " OR ".join(f"(stripe = {number:d} AND tick > {seen:d})" for number, seen in moved.items())
    rows = connection.exec_driver_sql(_USES + later).all() if moved else []
    changed = []
    for provider_id, altered_tick, generation, used, tick, updated_at in rows:
        provider = known(provider_id)
        if provider is None or altered_tick > provider.tick:
            return None
        use = {"generation": generation, "used": _decode_used(used), "tick": tick, "updated_at": updated_at}
        changed.append(msgspec.structs.replace(provider, **use))
    return Changes(ticks, changed, whole)


def _compare(connection: sa.Connection, position: Position) -> tuple[Position, Position, frozenset[int]]:
    """The present position, the old one of each stripe that has moved, and the stripes that must be read whole."""
    rows = connection.exec_driver_sql(_TICKS).all()
    ticks = {number: tick for number, tick, _ in rows}
    restored = any(ticks.get(number, 0) < tick for number, tick in position.items())
    if restored or not position:
        return ticks, {}, frozenset(range(STRIPES))
    moved = {number: seen for number, tick in ticks.items() if tick > (seen := position.get(number, 0))}
    return ticks, moved, frozenset(number for number, _, removal in rows if removal > position.get(number, 0))


@functools.cache
def _later_than(count: int) -> sa.Select[Any]:
    ranges = (
        (providers.c.stripe == sa.bindparam(f"stripe{slot}")) & (providers.c.tick > sa.bindparam(f"tick{slot}"))
        for slot in range(count)
    )
    return PROVIDERS.select.where(sa.or_(*ranges))
