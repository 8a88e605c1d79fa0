"""Changing a server in one transaction under its row lock, with Nova's error messages, and waking a conductor."""

import time
import uuid
from collections.abc import Callable, Collection
from typing import TypeVar

import sqlalchemy as sa

from wharfinger.api.call import Call
from wharfinger.api.errors import not_found
from wharfinger.apidb.schema.records import Server
from wharfinger.apidb.servers.devices import Devices, NoSuchDevice, is_being_freed
from wharfinger.apidb.servers.kinds import Kind
from wharfinger.apidb.servers.requests import LockedServer, NoSuchServer, Unsupported, WrongState, edit_server
from wharfinger.apidb.servers.server_records import Options
from wharfinger.common.bus import interface
from wharfinger.common.http.errors import HttpError
from wharfinger.common.protocol.messages import Wake

T = TypeVar("T")

# The name of an action in error messages, where it differs from its key in the body.
VERBS = {"os-start": "start", "os-stop": "stop"}
POLL_SECONDS = 0.05
MAX_POLL_SECONDS = 1.0
RELEASE_WAIT_SECONDS = 5


def new_id() -> str:
    return str(uuid.uuid4())


def with_locked_server(call: Call, work: Callable[[LockedServer, sa.Connection], T], verb: str | None = None) -> T:
    """Run `work` in a transaction with the server locked. It may be retried. If it raises, all is rolled back."""
    server_id, request = call.server.id, call.as_request()

    def transaction(connection: sa.Connection) -> T:
        locked = LockedServer(connection, server_id, request)
        call.check_lock(locked.server)
        return work(locked, connection)

    try:
        result = call.write(transaction)
    except NoSuchServer:
        raise not_found("Instance", server_id) from None
    except Unsupported as unsupported:
        raise HttpError(400, str(unsupported)) from None
    except WrongState as wrong:
        verb = verb or VERBS.get(call.action, call.action)
        raise HttpError(409, f"Cannot '{verb}' instance {server_id} while it is in {wrong}") from None
    call.backend.bus.cast(interface.CONDUCTOR, [Wake(server_id)])
    return result


def edit(call: Call, work: Callable[[Server, sa.Connection], None]) -> Server:
    """Change the server's descriptive fields. No conductor needs to be woken."""

    def transaction(connection: sa.Connection) -> Server:
        def change(server: Server) -> None:
            call.check_lock(server)
            work(server, connection)

        return edit_server(connection, call.server.id, call.now, change)

    try:
        return call.write(transaction)
    except NoSuchServer:
        raise not_found("Instance", call.server.id) from None


def with_devices(call: Call, work: Callable[[Devices], T], verb: str) -> T:
    try:
        return with_locked_server(
            call, lambda locked, connection: work(Devices(connection, locked, call.as_request())), verb
        )
    except NoSuchDevice as missing:
        raise HttpError(404, str(missing)) from None


def begin_operation(call: Call, kind: Kind, options: Options | None = None) -> None:
    with_locked_server(call, lambda locked, _: locked.accept(kind, new_id(), options))


def wait_until(condition: Callable[[], bool], seconds: float) -> None:
    """Poll, for the few replies that depend on a conductor's work. A timeout does not cancel the request."""
    began = time.monotonic()
    while not condition() and (waited := time.monotonic() - began) < seconds:
        time.sleep(min(max(waited / 10, POLL_SECONDS), MAX_POLL_SECONDS))


def wait_until_released(call: Call, resource_ids: Collection[str]) -> None:
    """Neutron or Cinder may show a port or volume as free shortly before the API database does."""
    if resource_ids:
        wait_until(lambda: not call.read(is_being_freed, resource_ids), RELEASE_WAIT_SECONDS)
