"""Locking a server against changes. This does not involve its host."""

import sqlalchemy as sa

from wharfinger.api.call import Call
from wharfinger.api.routing import server_action
from wharfinger.api.server_changes import new_id, with_locked_server
from wharfinger.api.validation.checks import IgnoredOutside, Nullable, Text
from wharfinger.api.validation.schema import Field, Object
from wharfinger.api.versions import since
from wharfinger.apidb.notifications import servers as server_events
from wharfinger.apidb.servers.requests import LockedServer

RULE = "os_compute_api:os-lock-server"


class LockBody(Object):
    locked_reason = Field(Text(1, 255))


LOCK = IgnoredOutside(since("2.73"), Nullable(LockBody))


def _lock_holder(call: Call) -> str:
    return "owner" if call.server.project_id == call.project_id else "admin"


def _record(call: Call, connection: sa.Connection, locked: LockedServer, action: str) -> None:
    locked.record_action(action, new_id())
    notifier = call.notifier(connection)
    server_events.edited(notifier, locked.server, locked.server)
    server_events.action(notifier, locked.server, action)


def lock(call: Call, body: LockBody | None) -> None:
    def work(locked: LockedServer, connection: sa.Connection) -> None:
        server = locked.server
        # An admin takes over the owner's lock, but not the other way round.
        if server.locked_by is None or _lock_holder(call) == "admin":
            server.locked_by = _lock_holder(call)
            server.locked_reason = (body and body.locked_reason) or server.locked_reason
            _record(call, connection, locked, "lock")

    with_locked_server(call, work)


def unlock(call: Call) -> None:
    def work(locked: LockedServer, connection: sa.Connection) -> None:
        if locked.server.locked_by not in (None, _lock_holder(call)):
            call.authorize(f"{RULE}:unlock:unlock_override")
        locked.server.locked_by = locked.server.locked_reason = None
        _record(call, connection, locked, "unlock")

    with_locked_server(call, work)


ROUTES = [
    server_action("lock", lock, f"{RULE}:lock", LOCK, lockable=False),
    server_action("unlock", unlock, f"{RULE}:unlock", lockable=False),
]
