"""Routes for the audit (one page of hosts at a time), and for the operator's decisions on the guests that it finds."""

from wharfinger.api import field_types
from wharfinger.api.call import Call
from wharfinger.api.operator.rpc import call_daemon
from wharfinger.api.routing import Document, Route
from wharfinger.api.server_changes import new_id
from wharfinger.api.validation import Field, Integer, Object, Query, Text, boolean
from wharfinger.apidb.hosts import inconsistencies
from wharfinger.common.bus.interface import CONDUCTOR
from wharfinger.common.http.errors import HttpError
from wharfinger.common.protocol.operator_calls import (
    Audit,
    AuditNeighbours,
    AuditPage,
    FindingKind,
    GuestResolved,
    ResolveGuest,
)

_NAME = Text(1, 200)
_MARKER = Text(1, 64, r"(links:)?[0-9]{1,9}", must="be the next_marker of a page")
_GUEST = (
    Field("host", _NAME, required=True),
    Field("server_id", _NAME, required=True),
    Field("claim_id", field_types.TEXT),
)


def audit(call: Call) -> Document:
    return _show(call_daemon(call, CONDUCTOR, Audit(call.query.get("marker", 0)), AuditPage))


def audit_neighbours(call: Call) -> Document:
    return _show(call_daemon(call, CONDUCTOR, AuditNeighbours(call.query.get("marker", "")), AuditPage))


def _show(page: AuditPage) -> Document:
    findings = [
        {
            "kind": finding.trouble,
            "rank": list(FindingKind).index(finding.trouble),
            "host": finding.host,
            "server_id": finding.server_id,
            "resource_id": finding.resource_id,
            "detail": finding.detail,
        }
        for finding in page.findings
    ]
    return {"findings": findings, "compared": page.counts, "next_marker": page.after}


def keep(call: Call) -> Document:
    return _resolve(call, keep=True)


def remove(call: Call) -> Document:
    return _resolve(call, keep=False)


def _resolve(call: Call, *, keep: bool) -> Document:
    request = call.as_request()
    decision = ResolveGuest(
        keep=keep, request_id=request.id, user_id=call.caller.user_id, project_id=call.project_id, **call.body
    )
    settled = call_daemon(call, CONDUCTOR, decision, GuestResolved)
    if settled.status != 200:
        raise HttpError(settled.status, settled.message)
    return {"message": settled.message}


def begin_restore(call: Call) -> Document:
    call.write(lambda connection: inconsistencies.begin_restore(connection, new_id(), call.now))
    return {"message": "A guest with no claim now puts its server on hold, whichever host has it."}


def end_restore(call: Call) -> Document:
    if not call.write(inconsistencies.end_restore):
        raise HttpError(409, "No restore has been declared.")
    return {"message": "A host can now put on hold only servers that have had a claim on it."}


ROUTES = [
    Route("GET", "/audit", audit, rule="wharfinger:audit", query=Query(Field("marker", Integer()))),
    Route("GET", "/audit/neighbours", audit_neighbours, rule="wharfinger:audit", query=Query(Field("marker", _MARKER))),
    Route(
        "POST",
        "/guests/keep",
        keep,
        rule="wharfinger:guests:keep",
        body=Object(*_GUEST, Field("replace", boolean), Field("owner_id", field_types.NAME)),
    ),
    Route("POST", "/guests/remove", remove, rule="wharfinger:guests:remove", body=Object(*_GUEST)),
    Route("POST", "/restore/begin", begin_restore, rule="wharfinger:restore"),
    Route("POST", "/restore/end", end_restore, rule="wharfinger:restore"),
]
