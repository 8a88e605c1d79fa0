"""Which projects may use a private flavor."""

from collections.abc import Callable, Sequence

import sqlalchemy as sa

from wharfinger.api.call import Call
from wharfinger.api.errors import not_found
from wharfinger.api.routing import Document, Route
from wharfinger.api.server_inputs import visible_flavor
from wharfinger.api.validation.checks import Text
from wharfinger.api.validation.schema import wrapped
from wharfinger.api.versions import since
from wharfinger.apidb.catalog import flavors as store
from wharfinger.apidb.notifications import resources
from wharfinger.common.http.errors import HttpError

PROJECT = wrapped("tenant", Text(1))


def _document(flavor_id: str, project_ids: Sequence[str]) -> Document:
    return {"flavor_access": [{"flavor_id": flavor_id, "tenant_id": project_id} for project_id in project_ids]}


def _change(call: Call, project_id: str, change: Callable[[sa.Connection, str, str, bool], None]) -> Document:
    flavor_id = visible_flavor(call, call.path["flavor_id"]).id

    def work(connection: sa.Connection) -> list[str]:
        if not store.lock_flavor(connection, flavor_id, call.now):
            raise not_found("Flavor", flavor_id)
        change(connection, flavor_id, project_id, project_id in store.granted_projects(connection, flavor_id))
        resources.flavor(connection, call.notifier(connection), "update", flavor_id)
        return store.granted_projects(connection, flavor_id)

    return _document(flavor_id, call.write(work))


def _grant(connection: sa.Connection, flavor_id: str, project_id: str, granted: bool) -> None:
    if granted:
        raise HttpError(409, f"Project {project_id} already has access to flavor {flavor_id}.")
    store.grant(connection, flavor_id, project_id)


def _revoke(connection: sa.Connection, flavor_id: str, project_id: str, granted: bool) -> None:
    if not granted:
        raise HttpError(404, f"Project {project_id} has no access to flavor {flavor_id}.")
    store.revoke(connection, flavor_id, project_id)


def index(call: Call) -> Document:
    flavor = visible_flavor(call, call.path["flavor_id"])
    if flavor.is_public:
        raise HttpError(404, "A public flavor has no access list.")
    return _document(flavor.id, call.read(store.granted_projects, flavor.id))


def add(call: Call, project_id: str) -> Document:
    call.check_project(project_id)
    if since("2.7").covers(call.version) and visible_flavor(call, call.path["flavor_id"]).is_public:
        raise HttpError(409, "A public flavor needs no access to be added.")
    return _change(call, project_id, _grant)


def remove(call: Call, project_id: str) -> Document:
    return _change(call, project_id, _revoke)


ACTION = "/flavors/{flavor_id}/action"
RULE = "os_compute_api:os-flavor-access"
ADD, REMOVE = f"{RULE}:add_tenant_access", f"{RULE}:remove_tenant_access"
ROUTES = [
    Route("GET", "/flavors/{flavor_id}/os-flavor-access", index, rule=RULE),
    Route("POST", ACTION, add, action="addTenantAccess", rule=ADD, body=PROJECT),
    Route("POST", ACTION, remove, action="removeTenantAccess", rule=REMOVE, body=PROJECT),
]
