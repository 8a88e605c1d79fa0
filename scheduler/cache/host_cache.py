"""The scheduler's cache of the cloud: Placement's index, and the state of each node's host."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

import numpy as np
import sqlalchemy as sa

from wharfinger.apidb.hosts import nodes
from wharfinger.apidb.hosts.aggregates import Aggregate, load_empty_aggregates, load_host_aggregates
from wharfinger.apidb.hosts.eligibility import STATE_RULES, value_of
from wharfinger.apidb.hosts.sites import Site, is_silent
from wharfinger.apidb.schema.tables import cells
from wharfinger.common.db.database import Database
from wharfinger.placement import feed
from wharfinger.placement.index import A, Index, Integers, Labels, Mask, grown
from wharfinger.placement.model import Provider
from wharfinger.scheduler.cache.aggregate_metadata import Metadata, listed_projects, merged
from wharfinger.scheduler.cache.assumed_claims import AssumedClaims
from wharfinger.scheduler.cache.lazy_facts import Facts
from wharfinger.scheduler.cache.prefilters import Prefilters
from wharfinger.scheduler.plugins import Weights

# Failures must expire: only a successful build clears them, and a host that is avoided would never get one.
FAILURES_FADE_SECONDS = 900.0

_CELL_HEARTBEATS = sa.select(cells.c.name, cells.c.heard_at)

_LABELS = (
    "host_id",
    "host",
    "node",
    "cell",
    "cell_group",
    "zone",
    "hypervisor_type",
    "hypervisor_version",
    "storage_id",
    "abilities",
    "binds_ports",
)


class _Update(NamedTuple):
    changes: feed.Changes
    committed_claims: dict[str, str]
    # None if only allocations have changed.
    sites: dict[str, Site] | None = None
    aggregates: Mapping[str, tuple[Aggregate, ...]] = {}


class HostCache:
    def __init__(self, database: Database, service_down_time: float, default_zone: str, prefilters: Prefilters) -> None:
        self.database = database
        self.prefilters = prefilters
        self._service_down_time = service_down_time
        self._default_zone = default_zone
        self.index = Index()
        self.assumed = AssumedClaims()
        self.metadata = Metadata()
        self.facts = Facts(database, self.index)
        self.sites: dict[int, Site] = {}
        self.is_node: Mask = np.zeros(0, np.bool_)
        self.passing = {rule: np.zeros(0, np.bool_) for rule in STATE_RULES}
        self.labels = {field: Labels() for field in _LABELS}
        self.in_silent_cell: Mask = np.zeros(0, np.bool_)
        self.recent_failures: Weights | None = None
        self._heard_at: dict[str, float] = {}
        self._failing: dict[int, Site] = {}
        self._fitting: dict[tuple[str, int], Mask] = {}
        self._children: dict[str, Integers] = {}
        self._hostless_projects: set[str] | None = None

    def catch_up(self, now: float) -> None:
        """Bring the cache up to date.

        This takes one small read if nothing changed, and three if only allocations did.
        """
        self.assumed.expire(now)
        self.facts.expire(now)
        self._fitting.clear()
        self._hostless_projects = None
        self._apply(self.database.read(self._read_usage) or self.database.snapshot(self._read_update))
        self.in_silent_cell = self.having("cell", *self._silent_cells(now))
        self._fade_failures(now)

    def having(self, field: str, *values: str) -> Mask:
        return self.among(values) if field == "node_id" else self.labels[field].any_of(values, self.index.size)

    def fitting(self, resource_class: str, amount: int) -> Mask:
        """The nodes with room for this amount. The requests of one call share the mask, so do not modify it."""
        if (resource_class, amount) not in self._fitting:
            self._fitting[resource_class, amount] = self.by_node(
                resource_class, self.index.column(resource_class).fits(amount)
            )
        return self._fitting[resource_class, amount]

    def by_node(self, resource_class: str, column: A) -> A:
        """Convert a column about each provider's inventory of a class to one about each node's.

        A node that has the class only on child providers gets the sum of their positive values, which for a mask means
        any of them. If there is no such node, the result is the column itself.
        """
        if len(children := self._children_with(resource_class)):
            column, values = column.copy(), column[children]
            np.add.at(column, self.index.root_row[children], np.maximum(values, np.zeros_like(values)))
        return column

    def free(self, resource_class: str) -> Integers:
        return self.by_node(resource_class, self.index.column(resource_class).free)

    def tree(self, node_id: str, resource_classes: Collection[str]) -> list[Provider]:
        """The node's provider, and then its descendants that may supply one of these classes."""
        providers, rows = self.index.providers, self.index.trees.get(node_id, {})
        node = providers[self.index.row_of[node_id]]
        if len(rows) <= 1 or not (lacking := set(resource_classes) - node.inventories.keys()):
            return [node]
        return [node, *(providers[row] for row in rows if not lacking.isdisjoint(providers[row].inventories))]

    def supplied_with(self, traits: Collection[str], resource_classes: Iterable[str]) -> Mask:
        """The nodes that may get one of these classes from a child that has one of these traits."""
        index, found = self.index, np.zeros(self.index.size, np.bool_)
        for name in resource_classes if traits else ():
            if len(children := self._children_with(name)):
                found[index.root_row[children[index.traits.any_of(traits, index.size)[children]]]] = True
        return found

    def _children_with(self, resource_class: str) -> Integers:
        """The rows of the providers that have this class while the root of their tree does not."""
        index = self.index
        if resource_class not in index.classes.rows:
            return np.zeros(0, np.int64)
        if resource_class not in self._children:
            having = index.classes.any_of([resource_class], index.size)
            self._children[resource_class] = np.flatnonzero(having & ~having[index.root_row])
        return self._children[resource_class]

    def among(self, node_ids: Iterable[str]) -> Mask:
        found = np.zeros(self.index.size, np.bool_)
        found[[self.index.row_of[node_id] for node_id in node_ids if node_id in self.index.row_of]] = True
        return found

    def has_aggregate(self, project_id: str) -> bool:
        """The change feed does not cover aggregates with no hosts, so those are read on demand."""
        if project_id in self.metadata.projects.rows:
            return True
        if self._hostless_projects is None:
            self._hostless_projects = listed_projects(merged(self.database.read(load_empty_aggregates)))
        return project_id in self._hostless_projects

    def rows_of(self, host_id: str) -> Iterable[int]:
        return self.labels["host_id"].rows.get(host_id, ())

    def _silent_cells(self, now: float) -> list[str]:
        """The cells' heartbeat times are read again only when a cached time is no longer recent."""
        heard = {cell: self._heard_at.get(cell, 0.0) for cell in self.labels["cell"].rows}
        if all(not is_silent(at, now, self._service_down_time) for at in heard.values()):
            return []
        self._heard_at = dict(self.database.read(lambda connection: connection.execute(_CELL_HEARTBEATS).all()))
        return [cell for cell, at in self._heard_at.items() if is_silent(at, now, self._service_down_time)]

    def _read_usage(self, connection: sa.Connection) -> _Update | None:
        changes = feed.uses_since(connection, self.index.position, self.index.get)
        return _Update(changes, self.assumed.find_committed(connection, changes.providers)) if changes else None

    def _read_update(self, connection: sa.Connection) -> _Update:
        changes = feed.changes_since(connection, self.index.position)
        sites = nodes.load_sites(
            connection, sorted(provider.id for provider in changes.providers if provider.published)
        )
        aggregates = load_host_aggregates(connection, sorted({site.host_id for site in sites.values()}))
        return _Update(changes, self.assumed.find_committed(connection, changes.providers), sites, aggregates)

    def _apply(self, update: _Update) -> None:
        rows = self.index.apply(update.changes)
        for server_id in update.committed_claims:
            self.assumed.forget(server_id)
        self.facts.claimed(self.index.root_row[rows].tolist(), update.committed_claims.values())
        if update.sites is None:
            return
        self.facts.invalidate(rows)
        self._heard_at.clear()
        self._children.clear()
        self.is_node = grown(self.is_node, self.index.size)
        self.passing = {rule: grown(column, self.index.size) for rule, column in self.passing.items()}
        for row in rows:
            provider = self.index.providers.get(row)
            site = update.sites.get(provider.id) if provider else None
            self._set(row, site)
            self.metadata.set(row, update.aggregates.get(site.host_id, ()) if site else ())

    def _set(self, row: int, site: Site | None) -> None:
        old = self.sites.pop(row, None)
        for field, labels in self.labels.items():
            labels.move(row, self._label(old, field), self._label(site, field))
        self.is_node[row] = site is not None
        for rule, column in self.passing.items():
            column[row] = site is not None and rule.passes(site)
        self._failing.pop(row, None)
        if site:
            self.sites[row] = site
            if site.failed_builds:
                self._failing[row] = site

    def _label(self, site: Site | None, field: str) -> list[str]:
        if site is None:
            return []
        return list(site.abilities) if field == "abilities" else [str(value_of(site, field, self._default_zone))]

    def _fade_failures(self, now: float) -> None:
        weights = np.zeros(self.index.size)
        for row, site in list(self._failing.items()):
            left = 1 - max(now - site.build_failed_at, 0) / FAILURES_FADE_SECONDS
            if left > 0:
                weights[row] = site.failed_builds * left
            else:
                del self._failing[row]
        self.recent_failures = weights if self._failing else None
