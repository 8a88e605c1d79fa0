"""The two views of the host cache that plugins see during one call.

Hosts are chosen from the ExpectedSnapshot, which assumes that every recent proposal becomes a claim. If no host is
found, the CommittedSnapshot, which has only real claims, shows whether waiting could help.
"""

import functools
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence, Set
from typing import Any

import msgspec
import numpy as np
import sqlalchemy as sa

from wharfinger.apidb.catalog.group_policy import GroupPlacement
from wharfinger.apidb.hosts.aggregates import Aggregate
from wharfinger.apidb.schema.tables import claims
from wharfinger.common.db.rows import chunks
from wharfinger.common.protocol.messages import HostRequest
from wharfinger.placement.index import Integers, Mask
from wharfinger.placement.model import Provider
from wharfinger.scheduler.cache.assumed_claims import AssumedClaim, AssumedClaims
from wharfinger.scheduler.cache.host_cache import HostCache
from wharfinger.scheduler.plugins import Request, Weights

_HOSTS = sa.select(claims.c.host_id).where(
    claims.c.server_id.in_(sa.bindparam("ids", expanding=True)), claims.c.releasing == sa.false()
)


class Snapshot:
    def __init__(self, cache: HostCache, assumed: AssumedClaims, placements: Mapping[str, GroupPlacement]) -> None:
        self.cache = cache
        self.assumed = assumed
        self._placements = placements
        self._claimed_hosts: dict[tuple[str, ...], frozenset[str]] = {}
        self._free: dict[str, Weights] = {}
        self._io_ops: Weights | None = None
        self._used_assumed_hosts = False

    def io_ops(self) -> Weights:
        if self._io_ops is None:
            self._io_ops = self.cache.facts.io_ops() + self.assumed.servers(self.cache.index.size)
        return self._io_ops

    def free(self, resource_class: str) -> Weights:
        """By row. A node's row includes the children that supply the class, and their rows keep their own values."""
        if resource_class not in self._free:
            index = self.cache.index
            assumed_here = self.assumed.amounts(resource_class, index.size)
            self._free[resource_class] = self.cache.by_node(
                resource_class, index.column(resource_class).free - assumed_here
            )
        return self._free[resource_class]

    def tree_with_assumed(self, tree: Sequence[Provider]) -> list[Provider]:
        """A node's tree, with its children as they will be once the assumed claims are committed."""
        return [tree[0], *map(self._with_assumed, tree[1:])]

    def _with_assumed(self, provider: Provider) -> Provider:
        index, used = self.cache.index, Counter(provider.used)
        for name in provider.inventories:
            used[name] += int(self.assumed.amounts(name, index.size)[index.row_of[provider.id]])
        return msgspec.structs.replace(provider, used=used)

    def request(self, host_request: HostRequest) -> Request:
        group = self._placements.get(host_request.group_id or "")
        return Request(**msgspec.structs.asdict(host_request), group=group, hosts_of=self._hosts_of)

    def _hosts_of(self, server_ids: Collection[str]) -> Set[str]:
        key = tuple(server_ids)
        if key not in self._claimed_hosts:
            self._claimed_hosts[key] = self.cache.database.read(functools.partial(_load_hosts, server_ids=key))
        assumed_here = [self.assumed.by_server[one].host_id for one in key if one in self.assumed.by_server]
        self._used_assumed_hosts |= bool(assumed_here)
        return self._claimed_hosts[key].union(assumed_here)


class ExpectedSnapshot(Snapshot):
    def __init__(self, cache: HostCache, assumed: AssumedClaims, placements: Mapping[str, GroupPlacement]) -> None:
        copies = {}
        for group_id, placement in placements.items():
            members = {host_id: set(here) for host_id, here in placement.members.items()}
            copies[group_id] = GroupPlacement(placement.policy, placement.max_per_host, members)
            for server_id, claim in assumed.by_group.get(group_id, {}).items():
                copies[group_id].seat(server_id, claim.host_id)
        super().__init__(cache, assumed, copies)

    def assume(self, server_id: str, claim: AssumedClaim) -> None:
        self.assumed.add(server_id, claim, self.cache.index.size)
        for row, resource_class, amount in claim.amounts:
            if (free := self._free.get(resource_class)) is not None:
                free[row] -= amount
                if row != claim.row:
                    free[claim.row] -= amount
        if self._io_ops is not None:
            self._io_ops[claim.row] += 1
        if placement := self._placements.get(claim.group_id or ""):
            placement.seat(server_id, claim.host_id)

    def unaffected_rows(self, request: HostRequest) -> Mask:
        """The rows on which no assumed claim can have changed a filter's result."""
        all_affected = self._used_assumed_hosts or request.group_id in self.assumed.by_group
        unassumed: Mask = self.assumed.servers(self.cache.index.size) == 0
        return unassumed & (not all_affected)


class CommittedSnapshot(Snapshot):
    def __init__(self, cache: HostCache, placements: Mapping[str, GroupPlacement]) -> None:
        super().__init__(cache, AssumedClaims(), placements)


def _load_hosts(connection: sa.Connection, server_ids: Collection[str]) -> frozenset[str]:
    return frozenset(host_id for ids in chunks(server_ids) for host_id in connection.scalars(_HOSTS, {"ids": ids}))


class Candidate:
    """One row of the host cache, as filters see it."""

    __slots__ = ("_row", "_snapshot", "provider", "site")

    def __init__(self, snapshot: Snapshot, row: int) -> None:
        self._snapshot = snapshot
        self._row = row
        self.site = snapshot.cache.sites[row]
        self.provider = snapshot.cache.index.providers[row]

    @property
    def metadata(self) -> Mapping[str, Set[str]]:
        return self._snapshot.cache.metadata.by_row.get(self._row, {})

    @property
    def aggregates(self) -> Sequence[Aggregate]:
        return self._snapshot.cache.metadata.aggregates[self._row]

    @property
    def cpu_info(self) -> Mapping[str, Any]:
        return self._snapshot.cache.facts.cpu_info(self._row)

    @property
    def servers(self) -> int:
        counts = self._snapshot.cache.facts.servers()
        return int(counts[self._row] + self._snapshot.assumed.servers(len(counts))[self._row])

    @property
    def io_ops(self) -> int:
        return int(self._snapshot.io_ops()[self._row])


class Selection:
    """Several rows of the host cache, as weighers see them."""

    def __init__(self, snapshot: Snapshot, rows: Integers) -> None:
        self._snapshot = snapshot
        self._cache = snapshot.cache
        self._size = snapshot.cache.index.size
        self._rows = rows
        self._free: dict[str, Weights] = {}

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[Candidate]:
        return (Candidate(self._snapshot, row) for row in self._rows.tolist())

    def free(self, resource_class: str) -> Weights:
        if resource_class not in self._free:
            self._free[resource_class] = self._pick(self._snapshot.free(resource_class))
            self._free[resource_class].flags.writeable = False
        return self._free[resource_class]

    def has_trait(self, trait: str) -> Mask:
        return self._cache.index.traits.any_of([trait], self._size)[self._rows]

    def in_cell(self, cell: str) -> Mask:
        return self._cache.having("cell", cell)[self._rows]

    def servers(self) -> Weights:
        return self._pick(self._cache.facts.servers() + self._snapshot.assumed.servers(self._size))

    def io_ops(self) -> Weights:
        return self._pick(self._snapshot.io_ops())

    def recent_failures(self) -> Weights | None:
        failures = self._cache.recent_failures
        return None if failures is None else self._pick(failures)

    def hypervisor_versions(self) -> Weights | None:
        versions = self._cache.labels["hypervisor_version"].rows
        if len(versions) < 2:
            return None
        column = np.zeros(self._size)
        for version in versions:
            column[self._cache.having("hypervisor_version", version)] = float(version or 0)
        return self._pick(column)

    def image_properties(self, weights: Mapping[tuple[str, str], float]) -> Weights:
        return self._pick(self._cache.facts.image_properties(weights))

    def by_host(self, values: Mapping[str, float]) -> Weights:
        column = np.zeros(self._size)
        for host_id, value in values.items():
            for row in self._cache.rows_of(host_id):
                column[row] = value
        return self._pick(column)

    def multipliers(self, key: str, default: float) -> Weights | None:
        """Returns None unless some aggregate sets its own multiplier."""
        column = self._cache.metadata.numbers(key, default, self._size)
        return None if column is None else self._pick(column)

    def _pick(self, column: Weights) -> Weights:
        # The rows are known to be in range, and any mode except the default skips the bounds check.
        return column.take(self._rows, mode="clip")
