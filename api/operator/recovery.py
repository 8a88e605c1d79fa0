"""Showing, pausing and resuming automatic recovery."""

import msgspec

from wharfinger.api.call import Call
from wharfinger.api.errors import not_found
from wharfinger.api.operator.rpc import call_daemon
from wharfinger.api.routing import Document, Route
from wharfinger.api.server_changes import new_id
from wharfinger.api.validation import field_types
from wharfinger.api.validation.schema import Field, Object, Query
from wharfinger.api.views import to_second
from wharfinger.apidb.hosts import recovery_pause
from wharfinger.common.bus.interface import CONDUCTOR
from wharfinger.common.protocol.operator_calls import RecoveryReport, ShowRecovery


class ShowQuery(Query):
    host = Field(field_types.NAME)


class NewPause(Object):
    reason = Field(field_types.NAME)


def show(call: Call, query: ShowQuery) -> Document:
    report = call_daemon(call, CONDUCTOR, ShowRecovery(query.host), RecoveryReport)
    if query.host and not report.hosts:
        raise not_found("Compute host", query.host)
    pause = report.paused_at and {
        "paused_at": to_second(report.paused_at),
        "user_id": report.paused_by,
        "reason": report.pause_reason,
    }
    hosts = [
        {name: getattr(host, name) for name in ("name", "cell", "state", "reason")}
        | ({"servers": list(map(msgspec.structs.asdict, host.servers))} if query.host else {})
        for host in report.hosts
    ]
    return {"recovery": {"enabled": report.enabled, "pause": pause, "hosts": hosts}}


def pause(call: Call, body: NewPause) -> Document:
    new = recovery_pause.Pause(new_id(), call.caller.user_id, body.reason, call.now)
    call.write(lambda connection: recovery_pause.pause(connection, new))
    return {"message": "Automatic recovery is paused. Evacuations that have begun continue."}


def resume(call: Call) -> Document:
    call.write(recovery_pause.resume)
    return {"message": "Automatic recovery is not paused."}


ROUTES = [
    Route("GET", "/recovery", show, rule="wharfinger:recovery:show", query=ShowQuery),
    Route("POST", "/recovery/pause", pause, rule="wharfinger:recovery:pause", body=NewPause),
    Route("POST", "/recovery/resume", resume, rule="wharfinger:recovery:pause"),
]
