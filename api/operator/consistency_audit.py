"""Routes for the audit (one page of hosts at a time), and for the operator's decisions on the guests that it finds."""

from wharfinger.api.call import Call
from wharfinger.api.operator.rpc import call_daemon
from wharfinger.api.routing import Document, Route
from wharfinger.api.server_changes import new_id
from wharfinger.api.validation import field_types
from wharfinger.api.validation.checks import Integer, Text, boolean
from wharfinger.api.validation.schema import Field, Object, Query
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


class HostsQuery(Query):
    marker = Field(Integer(), default=0)


class NeighboursQuery(Query):
    marker = Field(_MARKER, default="")


class Guest(Object):
    host = Field(_NAME, required=True)
    server_id = Field(_NAME, required=True)
    claim_id = Field(field_types.TEXT)


class KeptGuest(Guest):
    replace = Field(boolean, default=False)
    owner_id = Field(field_types.NAME)


def audit(call: Call, query: HostsQuery) -> Document:
    return _show(call_daemon(call, CONDUCTOR, Audit(query.marker), AuditPage))


def audit_neighbours(call: Call, query: NeighboursQuery) -> Document:
    return _show(call_daemon(call, CONDUCTOR, AuditNeighbours(query.marker), AuditPage))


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


def keep(call: Call, body: KeptGuest) -> Document:
    return _resolve(call, body, keep=True, replace=body.replace, owner_id=body.owner_id)


def remove(call: Call, body: Guest) -> Document:
    return _resolve(call, body, keep=False)


def _resolve(call: Call, guest: Guest, *, keep: bool, replace: bool = False, owner_id: str | None = None) -> Document:
    decision = ResolveGuest(
        host=guest.host,
        server_id=guest.server_id,
        claim_id=guest.claim_id,
        keep=keep,
        replace=replace,
        owner_id=owner_id,
        request_id=call.as_request().id,
        user_id=call.caller.user_id,
        project_id=call.project_id,
    )
    settled = call_daemon(call, CONDUCTOR, decision, GuestResolved)
    if settled.status != 200:
        raise HttpError(settled.status, settled.message)
    return {"message": settled.message}


def begin_restore(call: Call) -> Document:
    call.write(lambda connection: inconsistencies.begin_restore(connection, new_id(), call.now))
    return {"message": "A server is now quarantined if any host has a guest of it with no claim."}


def end_restore(call: Call) -> Document:
    if not call.write(inconsistencies.end_restore):
        raise HttpError(409, "No restore has been declared.")
    return {"message": "A host's report now quarantines only servers that have had a claim on that host."}


ROUTES = [
    Route("GET", "/audit", audit, rule="wharfinger:audit", query=HostsQuery),
    Route("GET", "/audit/neighbours", audit_neighbours, rule="wharfinger:audit", query=NeighboursQuery),
    Route("POST", "/guests/keep", keep, rule="wharfinger:guests:keep", body=KeptGuest),
    Route("POST", "/guests/remove", remove, rule="wharfinger:guests:remove", body=Guest),
    Route("POST", "/restore/begin", begin_restore, rule="wharfinger:restore"),
    Route("POST", "/restore/end", end_restore, rule="wharfinger:restore"),
]
