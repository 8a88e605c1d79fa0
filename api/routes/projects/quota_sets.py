"""Reading and setting quotas: of a project, of a user within it, and of a class.

With unified limits these routes show Keystone's limits, and as in Nova they accept a change and store nothing.
With the driver that enforces no limits, they store a change and show -1.
"""

from collections.abc import Collection

import sqlalchemy as sa

from wharfinger.api.call import Call
from wharfinger.api.quotas import MAX_LIMIT, NOT_ENFORCED, keystone_limits
from wharfinger.api.routing import Document, Route, Target
from wharfinger.api.validation import field_types
from wharfinger.api.validation.checks import Integer, Invalid, WordOr, boolean
from wharfinger.api.validation.schema import Field, Object, Query, wrapped
from wharfinger.api.versions import since, until
from wharfinger.apidb.catalog import quotas as store
from wharfinger.apidb.catalog import unified_limits
from wharfinger.apidb.catalog.quotas import UNLIMITED, WHOLE_PROJECT, Amounts
from wharfinger.common.http.errors import HttpError
from wharfinger.common.http.microversion import ALWAYS, Span

_USUAL = ("instances", "cores", "ram", "metadata_items", "key_pairs")
_GROUPS = ("server_groups", "server_group_members")
_NETWORK = ("fixed_ips", "floating_ips", "security_groups", "security_group_rules")
_INJECTION = ("injected_files", "injected_file_content_bytes", "injected_file_path_bytes")

# Old microversions have these. They are stored and shown, and limit nothing here.
RETIRED = dict.fromkeys(_NETWORK, UNLIMITED)

# The microversions that have each resource.
IN_SETS = (
    dict.fromkeys(_USUAL + _GROUPS, ALWAYS)
    | dict.fromkeys(_NETWORK, until("2.35"))
    | dict.fromkeys(_INJECTION, until("2.56"))
)
SET_IN_CLASSES = IN_SETS | dict.fromkeys(_NETWORK, until("2.49"))
SHOWN_IN_CLASSES = SET_IN_CLASSES | dict.fromkeys(_GROUPS, since("2.50"))


def _limit_fields(resources: dict[str, Span]) -> list[Field[int | None]]:
    return [Field(Integer(UNLIMITED, MAX_LIMIT), versions, name=name) for name, versions in resources.items()]


class Limits(Object, extra=_limit_fields(IN_SETS)):
    force = Field(boolean, default=False)


class ClassLimits(Object, extra=_limit_fields(SET_IN_CLASSES)):
    pass


class UserQuery(Query, strict=since("2.75")):
    user_id = Field(WordOr([""], field_types.NAME), default=WHOLE_PROJECT)


def defaults_of(call: Call) -> Amounts:
    return {**RETIRED, **call.settings.quotas}


def _instead_of_stored(call: Call, project_id: str | None) -> Amounts | None:
    """The limits to show if the driver does not read the database."""
    if call.settings.quota_driver == NOT_ENFORCED:
        return dict.fromkeys(IN_SETS, UNLIMITED)
    limits = keystone_limits(call, project_id)
    return None if limits is None else RETIRED | unified_limits.shown(limits)


def limits_of(call: Call, project_id: str, user_id: str) -> Amounts:
    if limits := _instead_of_stored(call, project_id):
        return limits
    quota = call.read(store.load_quota, defaults_of(call), project_id, user_id)
    return {**quota.project, **quota.user}


def usage_of(call: Call, resources: Collection[str], project_id: str, user_id: str) -> Amounts:
    if not call.backend.limits:
        return call.read(store.count_usage, resources, project_id, user_id)
    counted_as = {name: unified_limits.SHOWN_AS.get(name, name) for name in resources}
    used = call.read(store.count_usage, counted_as.values(), project_id, WHOLE_PROJECT)
    return {name: used[counted] for name, counted in counted_as.items()}


def _of_class(call: Call, name: str) -> Amounts:
    return _instead_of_stored(call, None) or call.read(store.load_class, defaults_of(call), name)


def _path_name(call: Call, parameter: str) -> str:
    try:
        return field_types.NAME(call.path[parameter], call.version)
    except Invalid as invalid:
        raise HttpError(400, f"Invalid input for the ID in the URL: it {invalid.problem}.") from None


def _project(call: Call, *_: object) -> Target:
    return {"project_id": _path_name(call, "tenant_id")}


def _project_and_user(call: Call, query: UserQuery) -> tuple[str, str]:
    return call.target["project_id"], query.user_id


def _shown(call: Call, limits: Amounts, resources: dict[str, Span] = IN_SETS) -> dict[str, int]:
    return {name: limits[name] for name, versions in resources.items() if versions.covers(call.version)}


def _limits(call: Call, query: UserQuery) -> dict[str, int]:
    return _shown(call, limits_of(call, *_project_and_user(call, query)))


def show(call: Call, query: UserQuery) -> Document:
    call.check_project(call.target["project_id"])
    return {"quota_set": {"id": call.target["project_id"], **_limits(call, query)}}


def detail(call: Call, query: UserQuery) -> Document:
    call.check_project(call.target["project_id"])
    limits = _limits(call, query)
    used = usage_of(call, limits, *_project_and_user(call, query))
    rows = {name: {"limit": limit, "in_use": used[name], "reserved": 0} for name, limit in limits.items()}
    return {"quota_set": {"id": call.target["project_id"], **rows}}


def defaults(call: Call) -> Document:
    call.check_project(call.target["project_id"])
    limits = _of_class(call, store.DEFAULT_CLASS)
    return {"quota_set": {"id": call.target["project_id"], **_shown(call, limits)}}


def update(call: Call, body: Limits, query: UserQuery) -> Document:
    call.check_project(call.target["project_id"])
    limits = {name: limit for name, limit in body.as_dict().items() if name in IN_SETS}

    def work(connection: sa.Connection) -> None:
        # Write first, because that takes the project's quota lock.
        store.set_limits(connection, *_project_and_user(call, query), limits)
        if not (body.force or call.settings.quota_driver == NOT_ENFORCED):
            _check_limits(call, query, connection, limits)

    if not call.backend.limits:
        call.write(work)
    return {"quota_set": _limits(call, query)}


def _check_limits(call: Call, query: UserQuery, connection: sa.Connection, limits: Amounts) -> None:
    """Refuse a limit below the current usage, or a user's limit above the project's."""
    project = store.load_quota(connection, defaults_of(call), *_project_and_user(call, query)).project
    used = store.count_usage(connection, limits, *_project_and_user(call, query))
    for name, limit in limits.items():
        subject = f"Quota limit {limit} for {name}"
        if UNLIMITED < limit < used[name]:
            raise HttpError(400, f"{subject} must be greater than or equal to already used and reserved {used[name]}.")
        if project[name] != UNLIMITED and not 0 <= limit <= project[name]:
            raise HttpError(400, f"{subject} must be less than or equal to {project[name]}.")


def delete(call: Call, query: UserQuery) -> None:
    if not call.backend.limits:
        call.write(lambda connection: store.clear_limits(connection, *_project_and_user(call, query)))


def _class_limits(call: Call, name: str) -> dict[str, int]:
    return _shown(call, _of_class(call, name), SHOWN_IN_CLASSES)


def show_class(call: Call) -> Document:
    name = _path_name(call, "name")
    return {"quota_class_set": {"id": name, **_class_limits(call, name)}}


def update_class(call: Call, body: ClassLimits) -> Document:
    name = _path_name(call, "name")
    if not call.backend.limits:
        call.write(lambda connection: store.set_class(connection, name, body.as_dict()))
    return {"quota_class_set": _class_limits(call, name)}


SET, CLASS = "/os-quota-sets/{tenant_id}", "/os-quota-class-sets/{name}"
RULE, CLASS_RULE = "os_compute_api:os-quota-sets", "os_compute_api:os-quota-class-sets"
ROUTES = [
    Route("GET", SET, show, rule=f"{RULE}:show", target=_project, query=UserQuery),
    Route("GET", f"{SET}/detail", detail, rule=f"{RULE}:detail", target=_project, query=UserQuery),
    Route("GET", f"{SET}/defaults", defaults, rule=f"{RULE}:defaults", target=_project),
    Route(
        "PUT", SET, update, rule=f"{RULE}:update", target=_project, query=UserQuery, body=wrapped("quota_set", Limits)
    ),
    Route("DELETE", SET, delete, rule=f"{RULE}:delete", target=_project, query=UserQuery, status=202),
    Route("GET", CLASS, show_class, rule=f"{CLASS_RULE}:show"),
    Route("PUT", CLASS, update_class, rule=f"{CLASS_RULE}:update", body=wrapped("quota_class_set", ClassLimits)),
]
