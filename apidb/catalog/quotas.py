"""Quotas: the limits of a project and of each user in it, and checking requests against both.

Usage is never stored. It is counted from the resources, under the project's lock, in the transaction that adds more. So
usage cannot drift, and concurrent requests cannot exceed a limit.
"""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import sqlalchemy as sa

from wharfinger.apidb.catalog.class_usage import count_classes
from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.schema.catalog_tables import keypairs, quota_classes, quotas
from wharfinger.apidb.schema.named_locks import take_named_lock
from wharfinger.apidb.schema.tables import server_groups, servers
from wharfinger.common.model import CLASS

Amounts = Mapping[str, int]

UNLIMITED = -1
# The only quota class that has an effect: it overrides the configured defaults.
DEFAULT_CLASS = "default"
WHOLE_PROJECT = ""


class Excess(NamedTuple):
    resource: str
    requested: int
    used: int
    limit: int


class OverQuota(Exception):
    def __init__(self, excesses: list[Excess]) -> None:
        super().__init__(excesses)
        self.excesses = excesses


@dataclass(frozen=True)
class Quota:
    """The limits of a project, and the limits of one user in that project."""

    project_id: str
    user_id: str
    project: Amounts
    user: Amounts
    # The project's limit for any resource that `project` lacks.
    unlisted: int = UNLIMITED

    def limit(self, resource: str) -> int:
        """The lower of the project's limit and the user's."""
        both = (self.project.get(resource, self.unlisted), self.user.get(resource, UNLIMITED))
        return min((limit for limit in both if limit != UNLIMITED), default=UNLIMITED)

    def take(
        self,
        connection: sa.Connection,
        each: Amounts,
        min_count: int = 1,
        max_count: int = 1,
        *,
        group_id: str | None = None,
    ) -> int:
        """Return how many items of size `each` fit, up to `max_count`.

        The caller must add the items in the same transaction. Raises OverQuota if fewer than `min_count` fit. Resources
        with no limit are neither locked nor counted.
        """
        limited = [name for name, amount in each.items() if amount > 0 and self.limit(name) != UNLIMITED]
        if limited:
            take_named_lock(connection, "project", self.project_id)
        project = {name: self.project.get(name, self.unlisted) for name in limited}
        for user_id, limits in ((WHOLE_PROJECT, project), (self.user_id, self.user)):
            names = [name for name in limited if limits.get(name, UNLIMITED) != UNLIMITED]
            used = count_usage(connection, names, self.project_id, user_id, group_id)
            room = {name: (limits[name] - used[name]) // each[name] for name in names}
            if short := [name for name in names if room[name] < min_count]:
                raise OverQuota([Excess(name, each[name] * min_count, used[name], limits[name]) for name in short])
            max_count = min([max_count, *room.values()])
        return max_count

    def take_keypair(self, connection: sa.Connection) -> None:
        """Keypairs belong to no project, so they are locked and counted by user."""
        if (limit := self.limit("key_pairs")) != UNLIMITED:
            take_named_lock(connection, "user", self.user_id)
            used = count_usage(connection, ["key_pairs"], self.project_id, self.user_id)["key_pairs"]
            if used >= limit:
                raise OverQuota([Excess("key_pairs", 1, used, limit)])


# Gives the limits inside a transaction. Whatever had to come from another service was fetched before that began.
QuotaLoader = Callable[[sa.Connection], Quota]

_CLASS = sa.select(*quota_classes.c["resource", "hard_limit"]).where(quota_classes.c.name == sa.bindparam("name"))
_LIMITS = sa.union_all(
    _CLASS.add_columns(sa.null()),
    sa.select(*quotas.c["resource", "hard_limit", "user_id"]).where(
        quotas.c.project_id == sa.bindparam("project_id"),
        quotas.c.user_id.in_([WHOLE_PROJECT, sa.bindparam("user_id")]),
    ),
)


def load_quota(connection: sa.Connection, defaults: Amounts, project_id: str, user_id: str = WHOLE_PROJECT) -> Quota:
    by_class: dict[str, int] = {}
    by_project: dict[str, int] = {}
    by_user: dict[str, int] = {}
    parameters = {"name": DEFAULT_CLASS, "project_id": project_id, "user_id": user_id}
    for resource, limit, holder in connection.execute(_LIMITS, parameters):
        (by_class if holder is None else by_user if holder else by_project)[resource] = limit
    return Quota(project_id, user_id, {**defaults, **by_class, **by_project}, by_user)


def load_class(connection: sa.Connection, defaults: Amounts, name: str = DEFAULT_CLASS) -> dict[str, int]:
    return {**defaults, **dict(connection.execute(_CLASS, {"name": name}).all())}


def set_limits(connection: sa.Connection, project_id: str, user_id: str, limits: Amounts) -> None:
    take_named_lock(connection, "project", project_id)
    _replace(connection, quotas, {"project_id": project_id, "user_id": user_id}, limits)


def set_class(connection: sa.Connection, name: str, limits: Amounts) -> None:
    take_named_lock(connection, "quota class", name)
    _replace(connection, quota_classes, {"name": name}, limits)


def clear_limits(connection: sa.Connection, project_id: str, user_id: str) -> None:
    """Clearing a project's limits clears its users' too."""
    take_named_lock(connection, "project", project_id)
    cleared = quotas.delete().where(quotas.c.project_id == project_id)
    connection.execute(cleared.where(quotas.c.user_id == user_id) if user_id else cleared)


def _replace(connection: sa.Connection, table: sa.Table, key: Mapping[str, str], limits: Amounts) -> None:
    if limits:
        connection.execute(table.delete().filter_by(**key).where(table.c.resource.in_(limits)))
        connection.execute(table.insert(), [{**key, "resource": name, "hard_limit": limits[name]} for name in limits])


_CHARGES = sa.select(
    sa.func.count().label("instances"),
    sa.func.sum(servers.c.charged_vcpus).label("cores"),
    sa.func.sum(servers.c.charged_memory_mb).label("ram"),
).where(servers.c.deleted_at.is_(None), servers.c.vm_state != VmState.SOFT_DELETED)


def count_usage(
    connection: sa.Connection, resources: Collection[str], project_id: str, user_id: str, group_id: str | None = None
) -> dict[str, int]:
    """What a project uses, or a user within it. A resource that is not counted at this scope is 0."""
    owner = {"project_id": project_id, "user_id": user_id} if user_id else {"project_id": project_id}
    queries = [_CHARGES, sa.select(sa.func.count().label("server_groups")).select_from(server_groups)]
    if group_id:
        # A soft-deleted member still counts, so that restoring it needs no member quota.
        members = sa.select(sa.func.count().label("server_group_members")).select_from(servers)
        queries.append(members.where(servers.c.group_id == group_id, servers.c.deleted_at.is_(None)))
    counts = dict.fromkeys(resources, 0)
    for query in queries:
        if names := counts.keys() & query.selected_columns.keys():
            row = connection.execute(query.filter_by(**owner)).mappings().one()
            counts.update({name: int(row[name] or 0) for name in names})
    if classes := [name for name in counts if name.startswith(CLASS)]:
        used = count_classes(connection, project_id)
        counts.update({name: used[name.removeprefix(CLASS)] for name in classes})
    if user_id and "key_pairs" in counts:
        counts["key_pairs"] = connection.scalar(sa.select(sa.func.count()).where(keypairs.c.user_id == user_id)) or 0
    return counts
