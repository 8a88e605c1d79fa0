"""Server groups. A server joins one when it is created, and the claim enforces the policy."""

import uuid
from collections.abc import Collection, Sequence

import sqlalchemy as sa

from wharfinger.api import field_types, quotas
from wharfinger.api.call import Call
from wharfinger.api.errors import not_found
from wharfinger.api.routing import Document, Route, Target
from wharfinger.api.validation import Choice, Field, Integer, ListOf, Object, Parsed, Query, wrapped
from wharfinger.api.versions import between, since, until
from wharfinger.api.views import Batch, View, ViewField, always
from wharfinger.apidb.catalog import server_groups as store
from wharfinger.apidb.catalog.group_policy import Policy
from wharfinger.apidb.catalog.server_groups import Group
from wharfinger.apidb.schema.records import Server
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


def _only(policies: list[str]) -> str:
    (policy,) = policies
    return policy


def _one_of(*policies: Policy) -> Parsed:
    return Parsed(ListOf(Choice(policies), 1), _only, must="name one policy")


CREATE = wrapped(
    "server_group",
    Field("name", field_types.NAME, required=True),
    Field("policies", _one_of(Policy.AFFINITY, Policy.ANTI_AFFINITY), until("2.14"), required=True),
    Field("policies", _one_of(*Policy), between("2.15", "2.63"), required=True),
    Field("policy", Choice(tuple(Policy)), since("2.64"), required=True),
    Field("rules", Object(Field("max_server_per_host", Integer(1))), since("2.64")),
)
LIST = Query(
    Field("all_projects", field_types.TEXT),
    *(Field(name, Integer(0, 2**62)) for name in ("limit", "offset")),
    strict=since("2.75"),
)


def groups_of(servers: Sequence[Server], call: Call) -> list[list[str]]:
    """For a server's view: its group, unless that has been deleted."""
    named = {server.group_id for server in servers if server.group_id}
    existing = {group.id for group in call.read(store.GROUPS.having, "id", named)} if named else set()
    return [[server.group_id] if server.group_id in existing else [] for server in servers]


def _group(call: Call) -> Group:
    """Whatever the policy says, only an admin can tell that another project's group exists."""
    group = call.read(store.find_group, call.path["group_id"])
    if group is None or not (group.project_id == call.project_id or call.is_admin):
        raise not_found("Instance group", call.path["group_id"])
    return group


def _owner(call: Call) -> Target:
    return {"project_id": _group(call).project_id}


def index(call: Call) -> Document:
    all_projects = "all_projects" in call.query and call.may(f"{RULE}:index:all_projects")
    maximum = call.settings.page_limit
    page = call.query.get("offset", 0), min(call.query.get("limit") or maximum, maximum)
    groups = call.read(store.list_groups, None if all_projects else call.project_id, *page)
    return {"server_groups": GROUP.all(call, groups)}


def show(call: Call) -> Document:
    return {"server_group": GROUP.one(call, _group(call))}


def create(call: Call) -> Document:
    body = call.body["server_group"]
    group = Group(
        id=str(uuid.uuid4()),
        project_id=call.project_id,
        user_id=call.caller.user_id,
        name=body["name"],
        policy=body.get("policy") or body["policies"],
        max_per_host=body.get("rules", {}).get("max_server_per_host"),
    )
    if group.max_per_host and group.policy != Policy.ANTI_AFFINITY:
        raise HttpError(400, "Only anti-affinity policy supports rules.")

    def add(connection: sa.Connection) -> None:
        with quotas.over_quota_as_403():
            quotas.callers_quota(call, connection).take(connection, {"server_groups": 1})
        store.GROUPS.insert(connection, [group])

    call.write(add)
    return {"server_group": GROUP.one(call, group)}


def delete(call: Call) -> None:
    if not call.write(lambda connection: store.delete_group(connection, call.path["group_id"])):
        raise not_found("Instance group", call.path["group_id"])


ALL, ONE = "/os-server-groups", "/os-server-groups/{group_id}"
RULE = "os_compute_api:os-server-groups"
ROUTES = [
    Route("GET", ALL, index, rule=f"{RULE}:index", query=LIST),
    Route("POST", ALL, create, rule=f"{RULE}:create", body=CREATE),
    Route("GET", ONE, show, rule=f"{RULE}:show", target=_owner),
    Route("DELETE", ONE, delete, rule=f"{RULE}:delete", target=_owner, status=204),
]
