"""A server's operations, as Nova's instance actions. Each has one event, which holds the cause of a failure."""

from wharfinger.api.call import Call
from wharfinger.api.errors import not_found
from wharfinger.api.list_filters import changed_within
from wharfinger.api.paging import Paged
from wharfinger.api.routes.servers.server_view import host_id
from wharfinger.api.routing import Document, Route, default_target, server_even_if_deleted
from wharfinger.api.validation import field_types
from wharfinger.api.validation.schema import Field
from wharfinger.api.versions import since, until
from wharfinger.api.views import ABSENT, View, ViewField, to_microsecond
from wharfinger.apidb.paging import Condition, SortKey, equals
from wharfinger.apidb.records.operation import Operation, Result
from wharfinger.apidb.schema.tables import OPERATIONS, operations
from wharfinger.apidb.servers import commands
from wharfinger.apidb.servers.queries import OPERATION_UPDATED_AT, find_operation

RULE = "os_compute_api:os-instance-actions"

# The operations that Nova knows by another name.
ACTION_NAMES = {
    "abort": "live_migration_cancel",
    "attach-interface": "attach_interface",
    "attach-volume": "attach_volume",
    "backup": "createBackup",
    "build": "create",
    "change-password": "changePassword",
    "confirm": "confirmResize",
    "detach-interface": "detach_interface",
    "detach-volume": "detach_volume",
    "extend-volume": "extend_volume",
    "force-complete": "live_migration_force_complete",
    "live-migrate": "live-migration",
    "offload": "shelveOffload",
    "reset-state": "resetState",
    "revert": "revertResize",
    "snapshot": "createImage",
    "soft-delete": "delete",
}
# Nova's event names. Any other is compute_KIND_instance.
EVENT_NAMES = {
    "abort": "compute_live_migration_abort",
    "build": "compute__do_build_and_run_instance",
    "change-password": "compute_set_admin_password",
    "confirm": "compute_confirm_resize",
    "delete": "compute_terminate_instance",
    "evacuate": "compute_rebuild_instance",
    "force-complete": "compute_live_migration_force_complete",
    "live-migrate": "compute_live_migration",
    "lock": "api_lock",
    "migrate": "compute_resize_instance",
    "offload": "compute_shelve_offload_instance",
    "revert": "compute_revert_resize",
    "soft-delete": "compute_soft_delete_instance",
    "trigger_crash_dump": "compute_trigger_crash_dump",
    "unlock": "api_unlock",
    **{kind: f"compute_{ACTION_NAMES[kind]}" for kind in commands.DEVICE_CHANGES},
}
RESULTS = {None: None, Result.DONE: "Success", Result.FAILED: "Error", Result.PREEMPTED: "Error"}


def _cause(operation: Operation, call: Call) -> str | None:
    if operation.result is Result.PREEMPTED:
        return "A later request took the place of this one before it had finished."
    return operation.fault.message if operation.fault else None


def _cause_for_operator(operation: Operation, call: Call) -> str | None:
    return (operation.fault and operation.fault.details) or _cause(operation, call)


def _host_id(operation: Operation, call: Call) -> str:
    return host_id(operation.project_id or call.server.project_id, operation.host)


def _events(operation: Operation, call: Call) -> list[dict[str, object]]:
    return [] if operation.kind == "reset-state" else EVENT.all(call, [operation])


EVENT = View[Operation](
    ViewField("event", lambda operation, _: EVENT_NAMES.get(operation.kind, f"compute_{operation.kind}_instance")),
    ViewField("start_time", lambda operation, _: to_microsecond(operation.started_at)),
    ViewField("finish_time", lambda operation, _: to_microsecond(operation.finished_at)),
    ViewField("result", lambda operation, _: RESULTS[operation.result]),
    ViewField("traceback", _cause_for_operator, rule=f"{RULE}:events"),
    ViewField("host", lambda operation, _: operation.host or ABSENT, since("2.62"), rule=f"{RULE}:events"),
    ViewField("hostId", _host_id, since("2.62")),
    ViewField("details", _cause, since("2.84"), rule=f"{RULE}:events:details"),
)
SUMMARY = View[Operation](
    ViewField("action", lambda operation, _: ACTION_NAMES.get(operation.kind, operation.kind)),
    ViewField("instance_uuid", lambda operation, _: operation.server_id),
    ViewField("request_id", lambda operation, _: operation.request_id),
    ViewField("user_id", lambda operation, _: operation.user_id),
    ViewField("project_id", lambda operation, _: operation.project_id),
    ViewField("message", lambda operation, _: "Error" if RESULTS[operation.result] == "Error" else None),
    ViewField("start_time", lambda operation, _: to_microsecond(operation.started_at)),
    ViewField("updated_at", lambda op, _: to_microsecond(op.finished_at or op.started_at), since("2.58")),
)
DETAIL = View[Operation](
    *SUMMARY.rows,
    ViewField("events", _events, until("2.50"), rule=f"{RULE}:events"),
    ViewField("events", _events, since("2.51")),
)


class ListQuery(
    Paged, paged=since("2.58"), strict=since("2.58"), once=("limit", "marker", "changes-since", "changes-before")
):
    changes_since = Field(field_types.TIMESTAMP, since("2.58"), name="changes-since")
    changes_before = Field(field_types.TIMESTAMP, since("2.66"), name="changes-before")


def index(call: Call, query: ListQuery) -> Document:
    of_server = operations.c.server_id == call.server.id

    def find_marker(request_id: str) -> Condition:
        return of_server & equals(operations.c.request_id, request_id)

    criteria = [of_server, *changed_within(query.changes_since, query.changes_before, OPERATION_UPDATED_AT)]
    page = query.read_page(call, OPERATIONS, criteria, [SortKey(operations.c.number, descending=True)], find_marker)
    links = query.links(call, "links", page, lambda operation: operation.request_id)
    return {"instanceActions": SUMMARY.all(call, page), **links}


def show(call: Call) -> Document:
    if operation := call.read(find_operation, call.server.id, call.path["request_id"]):
        return {"instanceAction": DETAIL.one(call, operation)}
    raise not_found("Action", call.path["request_id"])


PATH = "/servers/{server_id}/os-instance-actions"
ROUTES = [
    route
    for versions, target in ((until("2.20"), default_target), (since("2.21"), server_even_if_deleted))
    for route in (
        Route("GET", PATH, index, versions, rule=f"{RULE}:list", target=target, query=ListQuery),
        Route("GET", PATH + "/{request_id}", show, versions, rule=f"{RULE}:show", target=target),
    )
]
