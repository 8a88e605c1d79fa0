"""Routes to drain or evacuate a host. The API records the request, and conductors carry it out."""

import sqlalchemy as sa

from wharfinger.api.call import Call
from wharfinger.api.errors import not_found
from wharfinger.api.operator.drain_dry_run import dry_run
from wharfinger.api.routing import Document, Route
from wharfinger.api.server_changes import new_id
from wharfinger.api.validation import field_types
from wharfinger.api.validation.checks import Integer, boolean
from wharfinger.api.validation.schema import Field, Object, Query
from wharfinger.api.views import to_second
from wharfinger.apidb.drain import drains
from wharfinger.apidb.drain.drains import DRAIN_ITEMS, Drain, DrainItem, Progress
from wharfinger.apidb.drain.planning import count_awaiting_release, unlisted_items
from wharfinger.apidb.hosts.services import find_service, load_services
from wharfinger.apidb.hosts.sites import Reach
from wharfinger.apidb.notifications.resources import changing_services
from wharfinger.common.http.errors import HttpError

DEFAULT_PARALLEL = 2
MAX_PARALLEL = 100


class _Emptying(Object):
    host = Field(field_types.NAME, required=True)
    parallel = Field(Integer(1, MAX_PARALLEL), default=DEFAULT_PARALLEL)
    reason = Field(field_types.NAME)
    cross_cell = Field(boolean, default=False)
    dry_run = Field(boolean, default=False)


class NewDrain(_Emptying):
    live_only = Field(boolean, default=True)


class NewEvacuation(_Emptying):
    discard_disks = Field(boolean, default=False)


class ListQuery(Query):
    host = Field(field_types.NAME)


def begin(call: Call, body: NewDrain | NewEvacuation) -> Document:
    evacuates = isinstance(body, NewEvacuation)
    host_id = _suitable_host(call, body.host, evacuates=evacuates)
    drain = Drain(
        id=new_id(),
        host_id=host_id,
        host=body.host,
        active_for=host_id,
        evacuates=evacuates,
        parallel=body.parallel,
        live_only=isinstance(body, NewDrain) and body.live_only,
        discards_disks=isinstance(body, NewEvacuation) and body.discard_disks,
        crosses_cells=body.cross_cell,
        request=call.as_request(),
    )
    if body.dry_run:
        return {"rehearsal": {"host": drain.host, "servers": _servers(dry_run(call, drain))}}

    def work(connection: sa.Connection) -> None:
        with changing_services(connection, call.notifier(connection), [host_id]):
            drains.begin_drain(connection, drain, body.reason)

    try:
        call.write(work)
    except drains.AlreadyDraining as running:
        advice = f"See `openstack wharfinger drain show {running}`."
        raise HttpError(409, f"Host {drain.host} is already being drained or evacuated. {advice}") from None
    return _detail(call, drain.id)


def index(call: Call, query: ListQuery) -> Document:
    def load(connection: sa.Connection) -> list[Document]:
        latest = drains.load_latest(connection, query.host, call.settings.page_limit)
        counts = drains.count_progress(connection, [drain.id for drain in latest])
        return [_summary(drain, counts[drain.id]) for drain in latest]

    return {"drains": call.backend.database.snapshot(load)}


def show(call: Call) -> Document:
    return _detail(call, call.path["drain"])


def cancel(call: Call) -> Document:
    drain = call.read(_find, call.path["drain"])
    if not call.write(lambda connection: drains.cancel_drain(connection, drain.id)):
        raise HttpError(409, f"The drain {drain.id} of host {drain.host} has ended already.")
    return _detail(call, drain.id)


def _suitable_host(call: Call, name: str, *, evacuates: bool) -> str:
    service = next(iter(call.read(load_services, [name])), None)
    if service is None:
        raise not_found("Compute host", name, 400)
    reach = service.reach(call.now, call.settings.service_down_time)
    if reach is Reach.DOWN and not evacuates:
        raise HttpError(409, f"Host {name} is down. Bring it back, or fence it and evacuate it.")
    if reach is Reach.UP and evacuates:
        raise HttpError(409, f"Host {name} is up. Drain it, or fence it and set its service to forced-down.")
    if reach is Reach.UNKNOWN and evacuates:
        advice = "Fence it and set its service to forced-down first."
        raise HttpError(409, f"The cell of {name} is silent, so that host may still be running. {advice}")
    return service.id


def _find(connection: sa.Connection, name: str) -> Drain:
    if drain := drains.find_drain(connection, name):
        return drain
    raise HttpError(404, f"No drain has the ID or the host {name[:255]}.")


def _detail(call: Call, name: str) -> Document:
    def load(connection: sa.Connection) -> Document:
        drain = _find(connection, name)
        departures = DRAIN_ITEMS.having(connection, "drain_id", [drain.id])
        departures += unlisted_items(connection, drain, departures)
        counts = {progress: sum(item.progress is progress for item in departures) for progress in Progress}
        awaiting_release = count_awaiting_release(connection, drain.host_id)
        service = find_service(connection, drain.host_id)
        host = {"awaiting_release": awaiting_release, "forced_down": bool(service and service.forced_down)}
        return {**_summary(drain, counts), **host, "servers": _servers(departures)}

    return {"drain": call.backend.database.snapshot(load)}


def _summary(drain: Drain, counts: dict[Progress, int]) -> Document:
    return {
        "id": drain.id,
        "host": drain.host,
        "kind": "evacuation" if drain.evacuates else "drain",
        "status": drain.status,
        "parallel": drain.parallel,
        "live_only": drain.live_only,
        "discard_disks": drain.discards_disks,
        "cross_cell": drain.crosses_cells,
        "user_id": drain.request.user_id,
        "started_at": to_second(drain.request.now),
        "finished_at": drain.finished_at and to_second(drain.finished_at),
        "counts": counts,
    }


def _servers(departures: list[DrainItem]) -> list[Document]:
    shown = ("name", "progress", "way", "destination", "reason", "request_id")
    ordered = sorted(departures, key=lambda item: (item.name, item.server_id))
    return [{"id": item.server_id, **{name: getattr(item, name) for name in shown}} for item in ordered]


ROUTES = [
    Route("POST", "/drains", begin, rule="wharfinger:hosts:drain", body=NewDrain),
    Route("POST", "/evacuations", begin, rule="wharfinger:hosts:evacuate", body=NewEvacuation),
    Route("GET", "/drains", index, rule="wharfinger:drains:list", query=ListQuery),
    Route("GET", "/drains/{drain}", show, rule="wharfinger:drains:show"),
    Route("POST", "/drains/{drain}/cancel", cancel, rule="wharfinger:drains:cancel"),
]
