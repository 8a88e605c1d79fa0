"""Server group policies. The scheduler and the transaction that claims both check them with this code."""

import enum
from collections.abc import Collection
from dataclasses import dataclass, field

import sqlalchemy as sa

from wharfinger.apidb.schema.tables import claims, server_groups, servers
from wharfinger.common.db.rows import chunks

_IDS: sa.BindParameter[list[str]] = sa.bindparam("ids", expanding=True)
_POLICIES = sa.select(*server_groups.c["id", "policy", "max_per_host"]).where(server_groups.c.id.in_(_IDS))
_MEMBER_HOSTS = (
    sa.select(servers.c.group_id, claims.c.server_id, claims.c.host_id)
    .join_from(servers, claims)
    .where(servers.c.group_id.in_(_IDS), claims.c.releasing == sa.false())
)


class Policy(enum.StrEnum):
    AFFINITY = "affinity"
    ANTI_AFFINITY = "anti-affinity"
    SOFT_AFFINITY = "soft-affinity"
    SOFT_ANTI_AFFINITY = "soft-anti-affinity"


@dataclass
class GroupPlacement:
    """The hosts on which a group's members have claims. Both ends of a move count; claims that await release do not."""

    policy: Policy
    max_per_host: int
    # The IDs of servers, by the ID of their host.
    members: dict[str, set[str]] = field(default_factory=dict)

    def seat(self, server_id: str, host_id: str) -> None:
        self.members.setdefault(host_id, set()).add(server_id)

    def others(self, server_id: str, host_id: str) -> int:
        here = self.members.get(host_id, ())
        return len(here) - (server_id in here)

    def admits(self, server_id: str, host_id: str, vacated_host_id: str | None = None) -> bool:
        if self.policy is Policy.ANTI_AFFINITY:
            return self.others(server_id, host_id) < self.max_per_host
        if self.policy is Policy.AFFINITY:
            # A member that is moving rules out both its source and its destination, since it may end on either.
            elsewhere = (other for other in self.members if other not in (host_id, vacated_host_id))
            return not any(self.others(server_id, other) for other in elsewhere)
        return True


def lock_groups(connection: sa.Connection, group_ids: Collection[str]) -> None:
    """Until the transaction ends, no other transaction can add a member to these groups or claim a host for one."""
    for ids in chunks(sorted(group_ids)):
        raised = server_groups.update().where(server_groups.c.id.in_(ids)).values(revision=server_groups.c.revision + 1)
        connection.execute(raised)


def load_group_placements(connection: sa.Connection, group_ids: Collection[str]) -> dict[str, GroupPlacement]:
    """By group ID. Groups that no longer exist are left out."""
    placements = {}
    for ids in chunks(group_ids):
        for group_id, policy, max_per_host in connection.execute(_POLICIES, {"ids": ids}).all():
            placements[group_id] = GroupPlacement(Policy(policy), max_per_host or 1)
        for group_id, server_id, host_id in connection.execute(_MEMBER_HOSTS, {"ids": ids}).all():
            if group_id in placements:
                placements[group_id].seat(server_id, host_id)
    return placements
