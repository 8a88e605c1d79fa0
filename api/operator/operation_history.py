"""Listing and showing operations, with their history. The `state` column is never shown: it may hold a password."""

from collections import Counter

import sqlalchemy as sa

from wharfinger.api.call import Call
from wharfinger.api.errors import not_found
from wharfinger.api.routing import Document, Route
from wharfinger.api.validation import field_types
from wharfinger.api.validation.checks import Choice, Integer
from wharfinger.api.validation.schema import Field, Query
from wharfinger.api.views import to_second
from wharfinger.apidb.paging import Condition, equals
from wharfinger.apidb.records.operation import Operation, Result
from wharfinger.apidb.schema.tables import operations
from wharfinger.apidb.servers.operation_status import (
    OperationStatus,
    load_claimed_hosts,
    load_operation_statuses,
    on_host,
)
from wharfinger.apidb.servers.queries import latest_operation

STATES = {
    "active": operations.c.active_for.is_not(None),
    "failed": operations.c.result == Result.FAILED,
    "all": sa.true(),
}


class ListQuery(Query):
    state = Field(Choice(STATES), default="active")
    server = Field(field_types.UUID)
    host = Field(field_types.TEXT)
    older_than = Field(Integer())
    limit = Field(Integer(1))


def index(call: Call, query: ListQuery) -> Document:
    """Active operations are listed oldest first, since stuck ones are old. Other lists are newest first."""
    conditions: list[Condition] = [STATES[query.state]]
    if query.server is not None:
        conditions.append(operations.c.server_id == query.server)
    if query.host is not None:
        conditions.append(on_host(query.host))
    if query.older_than is not None:
        conditions.append(operations.c.started_at <= call.now - query.older_than)
    limit = min(query.limit or call.settings.page_limit, call.settings.page_limit)
    found = _load(call, conditions, limit + 1, newest_first=query.state != "active")
    return {"operations": [_summary(call, progress) for progress in found[:limit]], "more": len(found) > limit}


def show(call: Call) -> Document:
    """Show an operation by its ID, or a server's latest operation by the server's ID."""
    name = call.path["operation"]
    latest = call.read(latest_operation, name)
    for progress in _load(call, [equals(operations.c.id, latest.id if latest else name)], 1, newest_first=True):
        return {"operation": {**_summary(call, progress), **_details(call, progress.operation)}}
    raise not_found("Operation", name)


def _load(call: Call, conditions: list[Condition], limit: int, *, newest_first: bool) -> list[OperationStatus]:
    return call.backend.database.snapshot(
        lambda db: load_operation_statuses(db, conditions, limit, newest_first=newest_first)
    )


def _summary(call: Call, progress: OperationStatus) -> Document:
    operation = progress.operation
    steps = [stage.step for stage in operation.history]
    return {
        "id": operation.id,
        "kind": operation.kind,
        "server_id": operation.server_id,
        "server_name": progress.server.name,
        "state": operation.result or "active",
        "step": steps[-1] if steps else None,
        "started_at": to_second(operation.started_at),
        "age": round(max(call.now - operation.started_at, 0), 1),
        "attempts": max(Counter(steps).values(), default=1),
        "waits_for": progress.waits_for(call.now),
        "fault": operation.fault.message if operation.fault else None,
    }


def _details(call: Call, operation: Operation) -> Document:
    return {
        "request_id": operation.request_id,
        "user_id": operation.user_id,
        "project_id": operation.project_id,
        "finished_at": operation.finished_at and to_second(operation.finished_at),
        "deadline": operation.deadline and to_second(operation.deadline),
        "hosts": call.read(load_claimed_hosts, operation.active_for) if operation.active_for else [],
        "fault_details": operation.fault.details if operation.fault else None,
        "history": [
            {"step": stage.step, "after": round(stage.at - operation.started_at, 2), "cause": stage.cause or None}
            for stage in operation.history
        ],
    }


ROUTES = [
    Route("GET", "/operations", index, rule="wharfinger:operations:list", query=ListQuery),
    Route("GET", "/operations/{operation}", show, rule="wharfinger:operations:show"),
]
