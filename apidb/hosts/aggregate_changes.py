"""Changing aggregates, and updating what depends on them: hosts' zones and their providers' aggregates.

One named lock serializes all changes. Each host is then locked in the same way as a claim locks it, and only then
checked for servers. So a concurrent claim is either seen here, or sees the new zone. A foreign key removes a deleted
host from its aggregates.
"""

from collections.abc import Iterable, Mapping

import msgspec
import sqlalchemy as sa

from wharfinger.apidb.hosts.aggregates import AGGREGATES, Aggregate, load_host_aggregates
from wharfinger.apidb.hosts.nodes import update_host
from wharfinger.apidb.schema.catalog_tables import aggregate_hosts, aggregates
from wharfinger.apidb.schema.named_locks import take_named_lock
from wharfinger.apidb.schema.tables import claims, hosts, nodes
from wharfinger.common.db.locks import lock_rows
from wharfinger.placement import compute_nodes

MAX_METADATA_ITEMS = 1024


class NoSuchAggregate(Exception):
    pass


class NoSuchHost(Exception):
    """The host does not exist, or is not in the aggregate from which it was to be removed."""


class NameTaken(Exception):
    pass


class Refused(Exception):
    """The message gives the reason, for an operator."""


def add_aggregate(connection: sa.Connection, aggregate: Aggregate) -> Aggregate:
    take_named_lock(connection, "aggregates")
    _require_unused_name(connection, aggregate.name)
    AGGREGATES.insert(connection, [aggregate])
    return AGGREGATES.having(connection, "uuid", [aggregate.uuid])[0]


def sync_provider_aggregates(connection: sa.Connection, host_id: str, left: str | None = None) -> None:
    """Add a host's providers to its aggregates, and remove them from `left`. The caller must have locked the host."""
    joined = set(
        connection.scalars(sa.select(aggregate_hosts.c.aggregate_uuid).where(aggregate_hosts.c.host_id == host_id))
    )
    if joined or left:
        node_ids = list(connection.scalars(sa.select(nodes.c.id).where(nodes.c.host_id == host_id)))
        compute_nodes.change_aggregates(connection, node_ids, join=joined, leave=[left] if left else [])


def require_single_zone(host: str, its_aggregates: Iterable[Aggregate]) -> str | None:
    zones = sorted({aggregate.zone for aggregate in its_aggregates if aggregate.zone})
    if len(zones) > 1:
        raise Refused(f"Host {host} would be in more than one availability zone: {', '.join(zones)}")
    return zones[0] if zones else None


class AggregateEditor:
    """Changes one aggregate in the caller's transaction. After a refusal, the transaction must be rolled back."""

    def __init__(self, connection: sa.Connection, aggregate_id: int, default_zone: str, now: float) -> None:
        take_named_lock(connection, "aggregates")
        found = AGGREGATES.having(connection, "id", [aggregate_id])
        if not found:
            raise NoSuchAggregate
        self.aggregate = found[0]
        self._connection = connection
        self._default_zone = default_zone
        self._now = now

    def rename(self, name: str) -> None:
        if name != self.aggregate.name:
            _require_unused_name(self._connection, name)
            self._save(name=name)

    def change_metadata(self, changes: Mapping[str, str | None]) -> None:
        """A value of None removes its key."""
        metadata = {key: value for key, value in {**self.aggregate.metadata, **changes}.items() if value is not None}
        if len(metadata) > MAX_METADATA_ITEMS:
            raise Refused(f"An aggregate has at most {MAX_METADATA_ITEMS} metadata items")
        if metadata != self.aggregate.metadata:
            self._save(metadata=metadata)

    def add_host(self, name: str) -> None:
        host_id = self._lock_host(name, hosts.c.removed == sa.false())
        if host_id in self._members():
            raise Refused("The host is already in it")
        self._connection.execute(aggregate_hosts.insert().values(aggregate_uuid=self.aggregate.uuid, host_id=host_id))
        self._rezone(host_id)
        sync_provider_aggregates(self._connection, host_id)

    def remove_host(self, name: str) -> None:
        host_id = self._lock_host(name)
        leaving = aggregate_hosts.delete().filter_by(aggregate_uuid=self.aggregate.uuid, host_id=host_id)
        if not self._connection.execute(leaving).rowcount:
            raise NoSuchHost(name)
        self._rezone(host_id)
        sync_provider_aggregates(self._connection, host_id, left=self.aggregate.uuid)

    def delete(self) -> None:
        if self._members():
            raise Refused("Host aggregate is not empty")
        self._connection.execute(aggregates.delete().where(aggregates.c.id == self.aggregate.id))

    def _save(self, **values: object) -> None:
        before, self.aggregate = self.aggregate, msgspec.structs.replace(self.aggregate, updated_at=self._now, **values)
        AGGREGATES.save(self._connection, [before], [self.aggregate])
        for host_id in self._members():
            self._rezone(host_id)

    def _members(self) -> list[str]:
        members = sa.select(aggregate_hosts.c.host_id).where(aggregate_hosts.c.aggregate_uuid == self.aggregate.uuid)
        return sorted(self._connection.scalars(members))

    def _lock_host(self, name: str, *conditions: sa.ColumnElement[bool]) -> str:
        """Lock the host, so that it is not removed and gets no new node during the transaction."""
        lock_rows(self._connection, hosts, hosts.c.name == name)
        host_id: str | None = self._connection.scalar(sa.select(hosts.c.id).where(hosts.c.name == name, *conditions))
        if host_id is None:
            raise NoSuchHost(name)
        return host_id

    def _rezone(self, host_id: str) -> None:
        """Set a host's zone from its aggregates.

        The write is needed even if the zone is the same: it makes the scheduler reload the host's aggregates.
        """
        connection, default = self._connection, self._default_zone
        host = connection.execute(sa.select(hosts.c.name, hosts.c.zone).where(hosts.c.id == host_id)).first()
        if host is None:
            return
        zone = require_single_zone(host.name, load_host_aggregates(connection, [host_id]).get(host_id, ()))
        update_host(connection, host_id, self._now, zone=zone)
        old, new = host.zone or default, zone or default
        held = sa.select(claims.c.id).where(claims.c.host_id == host_id, claims.c.releasing == sa.false())
        if old != new and connection.scalar(held.limit(1)):
            raise Refused(f"Host {host.name} has servers, so it cannot move from availability zone {old} to {new}")


def _require_unused_name(connection: sa.Connection, name: str) -> None:
    if AGGREGATES.having(connection, "name", [name]):
        raise NameTaken(name)
