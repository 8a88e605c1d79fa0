"""Assumed claims: recent proposals that the conductor has not yet committed as claims.

Counting them spreads a burst of requests over the hosts. They never cause a final refusal.
"""

from collections import OrderedDict
from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np
import sqlalchemy as sa

from wharfinger.common.db.rows import chunks
from wharfinger.placement.index import grown
from wharfinger.placement.model import Provider
from wharfinger.placement.tables import allocations, providers
from wharfinger.scheduler.plugins import Weights

# A proposal that has not become a claim after this time was lost or not used.
LIFETIME_SECONDS = 5.0
# Counted beside the resource classes, whose names are in capitals.
_SERVERS = "servers"

_HELD = (
    sa.select(allocations.c.consumer_id, allocations.c.provider_id, providers.c.root_id, providers.c.tick)
    .join_from(allocations, providers)
    .where(allocations.c.consumer_id.in_(sa.bindparam("ids", expanding=True)))
    .distinct()
)


class AssumedClaim(NamedTuple):
    made_at: float
    node_ids: tuple[str, ...]
    # The row and the host of the first node in `node_ids`.
    row: int
    host_id: str
    # Each amount with the row of its provider and its resource class.
    amounts: Sequence[tuple[int, str, int]]
    group_id: str | None


class AssumedClaims:
    def __init__(self) -> None:
        self.by_server: OrderedDict[str, AssumedClaim] = OrderedDict()
        self.by_group: dict[str, dict[str, AssumedClaim]] = {}
        self._amounts: dict[str, Weights] = {}

    def amounts(self, resource_class: str, size: int) -> Weights:
        """The assumed usage of a resource class, by the row of the provider."""
        known = self._amounts.get(resource_class)
        column = self._amounts[resource_class] = np.zeros(size) if known is None else grown(known, size)
        return column

    def servers(self, size: int) -> Weights:
        return self.amounts(_SERVERS, size)

    def add(self, server_id: str, claim: AssumedClaim, size: int) -> None:
        self.forget(server_id)
        self.by_server[server_id] = claim
        if claim.group_id:
            self.by_group.setdefault(claim.group_id, {})[server_id] = claim
        for row, resource_class, amount in (claim.row, _SERVERS, 1), *claim.amounts:
            self.amounts(resource_class, size)[row] += amount

    def forget(self, server_id: str) -> None:
        claim = self.by_server.pop(server_id, None)
        if claim is None:
            return
        for row, resource_class, amount in (claim.row, _SERVERS, 1), *claim.amounts:
            self._amounts[resource_class][row] -= amount
        if claim.group_id:
            del self.by_group[claim.group_id][server_id]
            if not self.by_group[claim.group_id]:
                del self.by_group[claim.group_id]

    def expire(self, now: float) -> None:
        while self.by_server:
            server_id, oldest = next(iter(self.by_server.items()))
            if 0 <= now - oldest.made_at < LIFETIME_SECONDS:
                return
            self.forget(server_id)
        self._amounts.clear()

    def find_committed(self, connection: sa.Connection, changed: Collection[Provider]) -> dict[str, str]:
        """The node of each server whose assumed claim is now committed, and so is counted in the index.

        A provider that has changed again since it was read is left for the next call: that change may be the claim.
        """
        assumed, ticks = self.by_server, {provider.id: provider.tick for provider in changed}
        roots = {provider.root_id for provider in changed}
        likely = [key for key, claim in assumed.items() if not roots.isdisjoint(claim.node_ids)]
        return {
            server_id: node_id
            for ids in chunks(likely)
            for server_id, provider_id, node_id, tick in connection.execute(_HELD, {"ids": ids}).all()
            if node_id in assumed[server_id].node_ids and tick == ticks.get(provider_id)
        }
