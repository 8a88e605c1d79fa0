"""Reading, locking and deleting server groups. Servers keep the ID of a deleted group, which has no effect."""

from collections.abc import Collection

import msgspec
import sqlalchemy as sa

from wharfinger.apidb.catalog.group_policy import GroupPlacement, Policy
from wharfinger.apidb.paging import equals
from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.schema.tables import claims, server_groups, servers
from wharfinger.common.db.rows import Records, chunks


class Group(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    project_id: str
    user_id: str
    name: str
    policy: str
    max_per_host: int | None = None


GROUPS = Records(server_groups, Group)


def find_group(connection: sa.Connection, group_id: str) -> Group | None:
    return next(iter(GROUPS.read(connection, GROUPS.select.where(equals(server_groups.c.id, group_id)))), None)


def match_groups(connection: sa.Connection, project_id: str, id_or_name: str) -> list[Group]:
    """The project's group with this ID, or else up to two of its groups with this name."""
    own = GROUPS.select.where(server_groups.c.project_id == project_id).limit(2)
    by_id = GROUPS.read(connection, own.where(equals(server_groups.c.id, id_or_name.lower())))
    return by_id or GROUPS.read(connection, own.where(equals(server_groups.c.name, id_or_name)))


def list_groups(connection: sa.Connection, project_id: str | None, offset: int, limit: int) -> list[Group]:
    listed = GROUPS.select.order_by(server_groups.c.number).offset(offset).limit(limit)
    return GROUPS.read(connection, listed.where(server_groups.c.project_id == project_id) if project_id else listed)


def load_members(connection: sa.Connection, group_ids: Collection[str]) -> dict[str, list[str]]:
    members: dict[str, list[str]] = {group_id: [] for group_id in group_ids}
    not_deleted = sa.select(servers.c.group_id, servers.c.id).where(
        servers.c.deleted_at.is_(None), servers.c.vm_state != VmState.SOFT_DELETED
    )
    for ids in chunks(members):
        for group_id, server_id in connection.execute(
            not_deleted.where(servers.c.group_id.in_(ids)).order_by(servers.c.number)
        ):
            members[group_id].append(server_id)
    return members


def delete_group(connection: sa.Connection, group_id: str) -> bool:
    return bool(connection.execute(server_groups.delete().where(server_groups.c.id == group_id)).rowcount)


_IDS: sa.BindParameter[list[str]] = sa.bindparam("ids", expanding=True)
_POLICIES = sa.select(*server_groups.c["id", "policy", "max_per_host"]).where(server_groups.c.id.in_(_IDS))
_MEMBER_HOSTS = (
    sa.select(servers.c.group_id, claims.c.server_id, claims.c.host_id)
    .join_from(servers, claims)
    .where(servers.c.group_id.in_(_IDS), claims.c.releasing == sa.false())
)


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
