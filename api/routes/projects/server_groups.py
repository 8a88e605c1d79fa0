"""Server groups. A server joins one when it is created, and the claim enforces the policy."""

import uuid
from collections.abc import Collection, Sequence

import sqlalchemy as sa

from wharfinger.api import quotas
from wharfinger.api.call import Call
from wharfinger.api.errors import not_found
from wharfinger.api.routing import Document, Route, Target
from wharfinger.api.validation import field_types
from wharfinger.api.validation.checks import Check, Choice, Integer, ListOf, Parsed
from wharfinger.api.validation.schema import Field, Object, Query, wrapped
from wharfinger.api.versions import since, until
from wharfinger.api.views import Batch, View, ViewField, always
from wharfinger.apidb.catalog import server_groups as store
from wharfinger.apidb.catalog.group_policy import Policy
from wharfinger.apidb.catalog.server_groups import Group
from wharfinger.apidb.notifications import resources
from wharfinger.common.http.errors import HttpError


def _members(groups: Sequence[Group], call: Call) -> Collection[list[str]]:
    return call.read(store.load_members, [group.id for group in groups]).values()


def _rules(group: Group, call: Call) -> dict[str, int]:
    return {"max_server_per_host": group.max_per_host} if group.max_per_host else {}


GROUP = View[Group](
    ViewField("id", lambda group, _: group.id),
    ViewField("name", lambda group, _: group.name),
    ViewField("members", Batch(_members)),
    ViewField("project_id", lambda group, _: group.project_id, since("2.13")),
    ViewField("user_id", lambda group, _: group.user_id, since("2.13")),
    ViewField("policies", lambda group, _: [group.policy], until("2.63")),
    ViewField("metadata", always({}), until("2.63")),
    ViewField("policy", lambda group, _: group.policy, since("2.64")),
    ViewField("rules", _rules, since("2.64")),
)


def _only(policies: list[Policy]) -> Policy:
    (policy,) = policies
    return policy


def _one_of(*policies: Policy) -> Check[Policy]:
    return Parsed(ListOf(Choice(policies), 1), _only, must="name one policy")


class Rules(Object):
    max_server_per_host = Field(Integer(1))


class NewGroup(Object):
    name = Field(field_types.NAME, required=True)
    policies = Field(_one_of(Policy.AFFINITY, Policy.ANTI_AFFINITY), until("2.63"), required=True).changed(
        "2.15", _one_of(*Policy)
    )
    policy = Field(Choice(tuple(Policy)), since("2.64"), required=True)
    rules = Field(Rules, since("2.64"))


class ListQuery(Query, strict=since("2.75")):
    all_projects = Field(field_types.TEXT)
    limit = Field(Integer(0, 2**62))
    offset = Field(Integer(0, 2**62), default=0)


def _group(call: Call) -> Group:
    """Whatever the policy says, only an admin can tell that another project's group exists."""
    group = call.read(store.find_group, call.path["group_id"])
    if group is None or not (group.project_id == call.project_id or call.is_admin):
        raise not_found("Instance group", call.path["group_id"])
    return group


def _owner(call: Call) -> Target:
    return {"project_id": _group(call).project_id}


def index(call: Call, query: ListQuery) -> Document:
    all_projects = query.all_projects is not None and call.may(f"{RULE}:index:all_projects")
    maximum = call.settings.page_limit
    page = query.offset, min(query.limit or maximum, maximum)
    groups = call.read(store.list_groups, None if all_projects else call.project_id, *page)
    return {"server_groups": GROUP.all(call, groups)}


def show(call: Call) -> Document:
    return {"server_group": GROUP.one(call, _group(call))}


def create(call: Call, body: NewGroup) -> Document:
    policy = body.policy or body.policies
    assert policy
    group = Group(
        id=str(uuid.uuid4()),
        project_id=call.project_id,
        user_id=call.caller.user_id,
        name=body.name,
        policy=policy,
        max_per_host=body.rules.max_server_per_host if body.rules else None,
    )
    if group.max_per_host and group.policy != Policy.ANTI_AFFINITY:
        raise HttpError(400, "Only anti-affinity policy supports rules.")

    quota = quotas.of_caller(call)

    def add(connection: sa.Connection) -> None:
        with quotas.over_quota_as_403():
            quota(connection).take(connection, {"server_groups": 1})
        store.GROUPS.insert(connection, [group])
        resources.server_group(connection, call.notifier(connection), "create", group.id)

    call.write(add)
    return {"server_group": GROUP.one(call, group)}


def delete(call: Call) -> None:
    group_id = call.path["group_id"]

    def work(connection: sa.Connection) -> None:
        resources.server_group(connection, call.notifier(connection), "delete", group_id)
        if not store.delete_group(connection, group_id):
            raise not_found("Instance group", group_id)

    call.write(work)


ALL, ONE = "/os-server-groups", "/os-server-groups/{group_id}"
RULE = "os_compute_api:os-server-groups"
ROUTES = [
    Route("GET", ALL, index, rule=f"{RULE}:index", query=ListQuery),
    Route("POST", ALL, create, rule=f"{RULE}:create", body=wrapped("server_group", NewGroup)),
    Route("GET", ONE, show, rule=f"{RULE}:show", target=_owner),
    Route("DELETE", ONE, delete, rule=f"{RULE}:delete", target=_owner, status=204),
]
