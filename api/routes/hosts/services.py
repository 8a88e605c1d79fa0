"""Nova's services: listing and removing them, and disabling a compute host or forcing it down."""

from typing import Any

import sqlalchemy as sa

from wharfinger.api.call import Call
from wharfinger.api.errors import not_found
from wharfinger.api.routes.hosts import control_services
from wharfinger.api.routing import Document, Route, path_uuid
from wharfinger.api.server_changes import wait_until
from wharfinger.api.validation import field_types
from wharfinger.api.validation.checks import Choice, Text, boolean
from wharfinger.api.validation.schema import Field, Object, Query
from wharfinger.api.versions import between, since, until
from wharfinger.api.views import View, ViewField, always, to_microsecond
from wharfinger.apidb.hosts import inconsistencies, removal
from wharfinger.apidb.hosts.control_services import ControlService, load_control_services, remove_control_service
from wharfinger.apidb.hosts.nodes import update_host
from wharfinger.apidb.hosts.services import Service, find_service, load_servers_with_claims, load_services
from wharfinger.apidb.hosts.sites import Reach, Site
from wharfinger.apidb.notifications.resources import changing_services
from wharfinger.common.bus import interface
from wharfinger.common.http.errors import HttpError
from wharfinger.common.protocol.messages import Wake

# Tools filter on Nova's name.
BINARY = "nova-compute"
REMOVAL_SECONDS = 10
QUARANTINED = (
    "cannot be enabled while it contradicts the API database. List its guests with `openstack wharfinger audit`, "
    "and resolve each with `openstack wharfinger guest keep` or `guest remove`."
)


def state(host: Service | Site, call: Call) -> str:
    """A host in a silent cell is shown as up: it may be running, and tools fence and evacuate a host that is down."""
    return "down" if host.reach(call.now, call.settings.service_down_time) is Reach.DOWN else "up"


def status(host: Service | Site, call: Call) -> str:
    return "enabled" if host.enabled else "disabled"


def disabled_reason(host: Service | Site, call: Call) -> str | None:
    if not host.in_doubt:
        return host.disabled_reason or host.problem
    host_id = host.id if isinstance(host, Service) else host.host_id
    found = sorted(
        item for item in call.read(inconsistencies.load_inconsistencies, "host_id", [host_id]) if not item.settled
    )
    first = "".join(f": {item.kind} (server {item.server_id[:36]})" for item in found[:1])
    more = f" and {len(found) - 1} more" if len(found) > 1 else ""
    return f"The host contradicts the API database{first}{more}. See `openstack wharfinger audit`."


def _status_or_unknown(service: Service, call: Call) -> str:
    unknown = service.reach(call.now, call.settings.service_down_time) is Reach.UNKNOWN
    return "UNKNOWN" if unknown and service.enabled else status(service, call)


SERVICE = View[Service](
    ViewField("id", lambda service, _: service.number, until("2.52")),
    ViewField("id", lambda service, _: service.id, since("2.53")),
    ViewField("binary", always(BINARY)),
    ViewField("host", lambda service, _: service.name),
    ViewField("zone", lambda service, call: service.zone or call.settings.default_zone),
    ViewField("state", state),
    ViewField("status", status, until("2.68")),
    ViewField("status", _status_or_unknown, since("2.69")),
    ViewField("disabled_reason", disabled_reason),
    ViewField("forced_down", lambda service, _: service.forced_down, since("2.11")),
    ViewField("updated_at", lambda service, _: to_microsecond(service.heard_at())),
)

REASON = Text(1, 255)


class ListQuery(Query, strict=since("2.75")):
    host = Field(field_types.TEXT)
    binary = Field(field_types.TEXT, default="")


class Update(Object):
    status = Field(Choice(("enabled", "disabled")))
    disabled_reason = Field(REASON)
    forced_down = Field(boolean)


class UpdateByName(Object):
    host = Field(field_types.NAME, required=True)
    binary = Field(field_types.NAME, required=True)
    disabled_reason = Field(REASON)
    forced_down = Field(boolean, since("2.11"))


def index(call: Call, query: ListQuery) -> Document:
    def is_wanted(service: ControlService) -> bool:
        return query.binary in ("", control_services.binary(service)) and query.host in (None, "", service.host)

    hosts = call.read(load_services, [query.host] if query.host else None) if query.binary in ("", BINARY) else []
    others = [] if query.binary == BINARY else control_services.with_states(call, is_wanted)
    return {"services": [*SERVICE.all(call, hosts), *control_services.VIEW.all(call, others)]}


def update(call: Call, body: Update) -> Document:
    host_id = path_uuid(call, "service_id")
    if control := _control_service(call):
        _require_compute(control_services.binary(control))
    values: dict[str, Any] = {}
    if body.disabled_reason and body.status == "enabled":
        raise HttpError(400, "A disabled_reason can be given only with the status disabled.")
    if body.status:
        values |= {"disabled": body.status == "disabled", "disabled_reason": body.disabled_reason}
    if body.forced_down is not None:
        values["forced_down"] = body.forced_down
    if not values:
        raise HttpError(400, "The request changes nothing: give status or forced_down.")
    return {"service": SERVICE.one(call, change(call, host_id, values))}


def change(call: Call, host_id: str, values: dict[str, Any]) -> Service:
    def work(connection: sa.Connection) -> Service:
        with changing_services(connection, call.notifier(connection), [host_id]):
            update_host(connection, host_id, call.now, **values)
        if not (service := find_service(connection, host_id)):
            raise not_found("Service", host_id)
        if service.in_doubt and values.get("disabled") is False:
            raise HttpError(409, f"{service.name} {QUARANTINED}")
        return service

    return call.write(work)


def _require_compute(binary: str) -> None:
    if binary != BINARY:
        raise HttpError(400, f"Updating a {binary} service is not supported. Only {BINARY} services can be updated.")


def _change_named(call: Call, named: UpdateByName, shown: Document, **values: Any) -> Document:
    _require_compute(named.binary)
    host = named.host
    if not (found := call.read(load_services, [host])):
        raise not_found("Compute host", host)
    change(call, found[0].id, values)
    return {"service": {"host": host, "binary": BINARY, **shown}}


def _missing(field: str) -> HttpError:
    return HttpError(400, f"Invalid input for field/attribute {field}: it is required.")


def enable(call: Call, body: UpdateByName) -> Document:
    return _change_named(call, body, {"status": "enabled"}, disabled=False, disabled_reason=None)


def disable(call: Call, body: UpdateByName) -> Document:
    reason = body.disabled_reason
    shown = {"status": "disabled", **({"disabled_reason": reason} if reason else {})}
    return _change_named(call, body, shown, disabled=True, disabled_reason=reason)


def disable_with_reason(call: Call, body: UpdateByName) -> Document:
    if body.disabled_reason is None:
        raise _missing("disabled_reason")
    return disable(call, body)


def force_down(call: Call, body: UpdateByName) -> Document:
    if (forced_down := body.forced_down) is None:
        raise _missing("forced_down")
    return _change_named(call, body, {"forced_down": forced_down}, forced_down=forced_down)


def delete(call: Call) -> None:
    if control := _control_service(call):
        call.write(lambda connection: remove_control_service(connection, control.id))
        return
    service = _from_path(call)

    def begin(connection: sa.Connection) -> set[str]:
        with changing_services(connection, call.notifier(connection), [service.id]):
            removal.begin_removal(connection, service.id, call.now)
        return load_servers_with_claims(connection, service.id)

    def finish(connection: sa.Connection) -> bool:
        emptied = not load_servers_with_claims(connection, service.id)
        removal.finish_removal(connection, service.id)
        return emptied

    try:
        claimants = call.write(begin)
    except removal.HostInUse as server_id:
        reason = (
            f"Unable to delete compute service that is hosting instances or has migrations in progress: {server_id}"
        )
        raise HttpError(409, f"{reason} is one. Move or delete them, and confirm or revert their resizes.") from None
    if claimants:
        call.backend.bus.cast(interface.CONDUCTOR, [Wake(server_id) for server_id in claimants])
        # An operator's next step may be to add a host of the same name, which needs the provider gone.
        wait_until(lambda: call.write(finish), REMOVAL_SECONDS)


def _control_service(call: Call) -> ControlService | None:
    """The scheduler or conductor that the path names, if it names one."""
    services = call.read(load_control_services)
    if since("2.53").covers(call.version):
        service_id = path_uuid(call, "service_id")
        return next((each for each in services if each.id == service_id), None)
    return next((each for each in services if str(control_services.number(each)) == call.path["service_id"]), None)


def _from_path(call: Call) -> Service:
    named = call.path["service_id"]
    if since("2.53").covers(call.version):
        service = call.read(find_service, path_uuid(call, "service_id"))
    elif named.isascii() and named.isdigit():
        service = next((service for service in call.read(load_services) if str(service.number) == named), None)
    else:
        raise HttpError(400, "A service's id must be an integer before microversion 2.53.")
    if service is None:
        raise not_found("Service", named)
    return service


RULE = "os_compute_api:os-services"
ROUTES = [
    Route("GET", "/os-services", index, rule=f"{RULE}:list", query=ListQuery),
    Route("PUT", "/os-services/{service_id}", update, since("2.53"), rule=f"{RULE}:update", body=Update),
    Route("DELETE", "/os-services/{service_id}", delete, rule=f"{RULE}:delete", status=204),
    *(
        Route("PUT", f"/os-services/{verb}", handler, versions, rule=f"{RULE}:update", body=UpdateByName)
        for verb, handler, versions in (
            ("enable", enable, until("2.52")),
            ("disable", disable, until("2.52")),
            ("disable-log-reason", disable_with_reason, until("2.52")),
            ("force-down", force_down, between("2.11", "2.52")),
        )
    ),
]
