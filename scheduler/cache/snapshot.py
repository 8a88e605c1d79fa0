"""The fleet as plugins see it during one call, in two ways.

Hosts are chosen by the Expected outlook, in which every recent proposal becomes a claim. If that leaves none, the
Committed one, which has only the claims, tells whether waiting could help.
"""

import functools
from collections.abc import Collection, Iterator, Mapping, Set
from typing import Any

import msgspec
import numpy as np
import sqlalchemy as sa

from wharfinger.apidb.catalog.group_policy import GroupPlacement
from wharfinger.apidb.schema.tables import claims
from wharfinger.common.db.rows import chunks
from wharfinger.common.protocol.messages import HostRequest
from wharfinger.placement.index import Integers, Mask
from wharfinger.scheduler.cache.assumed_claims import AssumedClaim, AssumedClaims
from wharfinger.scheduler.cache.host_cache import HostCache
from wharfinger.scheduler.plugins import Request, Weights

_HOSTS = sa.select(claims.c.host_id).where(
    claims.c.server_id.in_(sa.bindparam("ids", expanding=True)), claims.c.releasing == sa.false()
)


class Snapshot:
    def __init__(self, fleet: HostCache, promises: AssumedClaims, seatings: Mapping[str, GroupPlacement]) -> None:
        self.fleet = fleet
        self.promises = promises
        self._seatings = seatings
        self._claimed_hosts: dict[tuple[str, ...], frozenset[str]] = {}
        self._free: dict[str, Weights] = {}
        self._io_ops: Weights | None = None
        self._told_of_promises = False

    def io_ops(self) -> Weights:
        if self._io_ops is None:
            self._io_ops = self.fleet.facts.io_ops() + self.promises.servers(self.fleet.index.size)
        return self._io_ops

    def free(self, resource_class: str) -> Weights:
        if resource_class not in self._free:
            index = self.fleet.index
            promised = self.promises.amounts(resource_class, index.size)
            self._free[resource_class] = index.column(resource_class).free - promised
        return self._free[resource_class]

    def request(self, wanted: HostRequest) -> Request:
        group = self._seatings.get(wanted.group_id or "")
        return Request(**msgspec.structs.asdict(wanted), group=group, hosts_of=self._hosts_of)

    def _hosts_of(self, server_ids: Collection[str]) -> Set[str]:
        key = tuple(server_ids)
        if key not in self._claimed_hosts:
            self._claimed_hosts[key] = self.fleet.database.read(functools.partial(_load_hosts, server_ids=key))
        promised = [self.promises.by_server[one].host_id for one in key if one in self.promises.by_server]
        self._told_of_promises |= bool(promised)
        return self._claimed_hosts[key].union(promised)


class Expected(Snapshot):
    def __init__(self, fleet: HostCache, promises: AssumedClaims, seatings: Mapping[str, GroupPlacement]) -> None:
        copies = {}
        for group_id, seating in seatings.items():
            members = {host_id: set(here) for host_id, here in seating.members.items()}
            copies[group_id] = GroupPlacement(seating.policy, seating.max_per_host, members)
            for server_id, promise in promises.by_group.get(group_id, {}).items():
                copies[group_id].seat(server_id, promise.host_id)
        super().__init__(fleet, promises, copies)

    def promise(self, server_id: str, promise: AssumedClaim) -> None:
        self.promises.make(server_id, promise, self.fleet.index.size)
        for resource_class in promise.resources.keys() & self._free.keys():
            self._free[resource_class][promise.row] -= promise.resources[resource_class]
        if self._io_ops is not None:
            self._io_ops[promise.row] += 1
        if seating := self._seatings.get(promise.group_id or ""):
            seating.seat(server_id, promise.host_id)

    def untouched(self, request: HostRequest) -> Mask:
        """The rows on which no promise can have swayed a filter."""
        swayed_anywhere = self._told_of_promises or request.group_id in self.promises.by_group
        unpromised: Mask = self.promises.servers(self.fleet.index.size) == 0
        return unpromised & (not swayed_anywhere)


class Committed(Snapshot):
    def __init__(self, fleet: HostCache, seatings: Mapping[str, GroupPlacement]) -> None:
        super().__init__(fleet, AssumedClaims(), seatings)


def _load_hosts(connection: sa.Connection, server_ids: Collection[str]) -> frozenset[str]:
    return frozenset(host_id for ids in chunks(server_ids) for host_id in connection.scalars(_HOSTS, {"ids": ids}))


class Candidate:
    """One of the fleet's rows, as filters see it."""

    __slots__ = ("_outlook", "_row", "provider", "site")

    def __init__(self, outlook: Snapshot, row: int) -> None:
        self._outlook = outlook
        self._row = row
        self.site = outlook.fleet.sites[row]
        self.provider = outlook.fleet.index.providers[row]

    @property
    def metadata(self) -> Mapping[str, Set[str]]:
        return self._outlook.fleet.metadata.by_row.get(self._row, {})

    @property
    def cpu_info(self) -> Mapping[str, Any]:
        return self._outlook.fleet.facts.cpu_info(self._row)

    @property
    def servers(self) -> int:
        counts = self._outlook.fleet.facts.servers()
        return int(counts[self._row] + self._outlook.promises.servers(len(counts))[self._row])

    @property
    def io_ops(self) -> int:
        return int(self._outlook.io_ops()[self._row])


class Selection:
    """Some of the fleet's rows, as weighers see them."""

    def __init__(self, outlook: Snapshot, rows: Integers) -> None:
        self._outlook = outlook
        self._fleet = outlook.fleet
        self._size = outlook.fleet.index.size
        self._rows = rows
        self._free: dict[str, Weights] = {}

    def __len__(self) -> int:
        return len(self._rows)

    def __iter__(self) -> Iterator[Candidate]:
        return (Candidate(self._outlook, row) for row in self._rows.tolist())

    def free(self, resource_class: str) -> Weights:
        if resource_class not in self._free:
            self._free[resource_class] = self._pick(self._outlook.free(resource_class))
            self._free[resource_class].flags.writeable = False
        return self._free[resource_class]

    def has_trait(self, trait: str) -> Mask:
        return self._fleet.index.traits.any_of([trait], self._size)[self._rows]

    def servers(self) -> Weights:
        return self._pick(self._fleet.facts.servers() + self._outlook.promises.servers(self._size))

    def io_ops(self) -> Weights:
        return self._pick(self._outlook.io_ops())

    def recent_failures(self) -> Weights | None:
        failures = self._fleet.recent_failures
        return None if failures is None else self._pick(failures)

    def by_host(self, values: Mapping[str, float]) -> Weights:
        column = np.zeros(self._size)
        for host_id, value in values.items():
            for row in self._fleet.rows_of(host_id):
                column[row] = value
        return self._pick(column)

    def multipliers(self, key: str, default: float) -> Weights | None:
        """None unless some aggregate sets its own."""
        column = self._fleet.metadata.numbers(key, default, self._size)
        return None if column is None else self._pick(column)

    def _pick(self, column: Weights) -> Weights:
        # The rows are in range, and any mode but the default spares checking them.
        return column.take(self._rows, mode="clip")
