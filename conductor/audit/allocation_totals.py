"""Summing each provider's allocations in SQL, so that rows are read only where the sums differ from the claims."""

import zlib
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import NamedTuple

import sqlalchemy as sa

from wharfinger.apidb.records.claim import Claim
from wharfinger.common.db.rows import chunks
from wharfinger.placement.tables import allocations


class Total(NamedTuple):
    """The allocations of one resource class on one provider."""

    rows: int
    used: int
    # Covers each consumer and its amount.
    checksum: int


_USED, _CLAIMED = (sa.cast(column, sa.String) for column in allocations.c["used", "claimed"])
_CHECKSUM = sa.func.crc32(allocations.c.consumer_id + ":" + _USED + ":" + _CLAIMED)
_SLOT = allocations.c.provider_id, allocations.c.resource_class
_TOTALS = (
    sa.select(*_SLOT, sa.func.count(), sa.func.sum(allocations.c.used), sa.func.sum(_CHECKSUM))
    .where(allocations.c.provider_id.in_(sa.bindparam("ids", expanding=True)))
    .group_by(*_SLOT)
)


def load_totals(connection: sa.Connection, provider_ids: Collection[str]) -> dict[str, dict[str, Total]]:
    totals: dict[str, dict[str, Total]] = {provider_id: {} for provider_id in provider_ids}
    for ids in chunks(provider_ids):
        for provider_id, name, rows, used, checksum in connection.execute(_TOTALS, {"ids": ids}):
            totals[provider_id][name] = Total(rows, int(used), int(checksum))
    return totals


def irregular_providers(totals: dict[str, dict[str, Total]], claims: Iterable[Claim]) -> set[str]:
    """The providers that do not have exactly one allocation for each resource class of each claim."""
    by_provider: dict[str, list[Claim]] = {provider_id: [] for provider_id in totals}
    for claim in claims:
        for provider_id in claim.resources:
            by_provider.setdefault(provider_id, []).append(claim)
    return {key for key, held in by_provider.items() if totals.get(key, {}) != _expected_totals(key, held)}


def _expected_totals(provider_id: str, claims: Collection[Claim]) -> dict[str, Total] | None:
    """None if a server has two of the claims, because those share allocations."""
    if len({claim.server_id for claim in claims}) < len(claims):
        return None
    amounts, marks = defaultdict(list), defaultdict[str, int](int)
    for claim in claims:
        for name, amount in claim.resources[provider_id].items():
            amounts[name].append(amount)
            marks[name] += zlib.crc32(f"{claim.holder_id}:{amount}:{amount}".encode())
    return {name: Total(len(held), sum(held), marks[name]) for name, held in amounts.items()}
