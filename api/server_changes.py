"""Changing a server in one transaction under its row lock, with Nova's error messages, and waking a conductor."""

import contextlib
import copy
import functools
import time
import uuid
from collections.abc import Callable, Collection
from typing import TypeVar

import sqlalchemy as sa

from wharfinger.api import quotas
from wharfinger.api.call import Call
from wharfinger.api.errors import not_found
from wharfinger.api.refusals import http_error
from wharfinger.apidb.catalog.quotas import QuotaLoader
from wharfinger.apidb.notifications import servers as server_events
from wharfinger.apidb.records.operation import Result
from wharfinger.apidb.records.server import Fault, Server
from wharfinger.apidb.schema.tables import ATTACHMENTS
from wharfinger.apidb.servers.commands import Command
from wharfinger.apidb.servers.devices import Devices, is_being_released
from wharfinger.apidb.servers.queries import find_operation, find_servers
from wharfinger.apidb.servers.refusals import NoSuchServer, Refusal
from wharfinger.apidb.servers.requests import LockedServer, edit_server
from wharfinger.common.bus import interface
from wharfinger.common.http.errors import HttpError
from wharfinger.common.protocol.messages import Wake

T = TypeVar("T")

# The name of an action in error messages, where it differs from its key in the body.
VERBS = {"os-start": "start", "os-stop": "stop"}
POLL_SECONDS = 0.05
MAX_POLL_SECONDS = 1.0
RELEASE_WAIT_SECONDS = 5
REREAD_SECONDS = 2
OPERATION_SECONDS = 60


def new_id() -> str:
    return str(uuid.uuid4())


def lock_server(
    call: Call, connection: sa.Connection, server_id: str, quota: QuotaLoader | None = None
) -> LockedServer:
    return LockedServer(connection, server_id, call.as_request(), call.settings.for_commands(quota))


def with_locked_server(
    call: Call,
    work: Callable[[LockedServer, sa.Connection], T],
    verb: str | None = None,
    quota: QuotaLoader | None = None,
) -> T:
    """Run `work` in a transaction with the server locked. It may be retried. If it raises, all is rolled back.

    `quota` is needed if it accepts a command that takes some.
    """
    server_id = call.server.id

    def transaction(connection: sa.Connection) -> T:
        locked = lock_server(call, connection, server_id, quota)
        call.check_lock(locked.server)
        return work(locked, connection)

    try:
        with quotas.over_quota_as_403():
            result = call.write(transaction)
    except Refusal as refusal:
        raise http_error(refusal, server_id, verb or VERBS.get(call.action, call.action)) from None
    call.backend.bus.cast(interface.CONDUCTOR, [Wake(server_id)])
    return result


def edit(call: Call, work: Callable[[Server, sa.Connection], None]) -> Server:
    """Change the server's descriptive fields. No conductor needs to be woken."""

    def transaction(connection: sa.Connection) -> Server:
        def change(server: Server) -> None:
            call.check_lock(server)
            before = copy.copy(server)
            work(server, connection)
            server.updated_at = call.now
            server_events.edited(call.notifier(connection), before, server)

        return edit_server(connection, call.server.id, call.now, change)

    try:
        return call.write(transaction)
    except NoSuchServer:
        raise not_found("Instance", call.server.id) from None


def with_devices(call: Call, work: Callable[[Devices], T], verb: str) -> T:
    return with_locked_server(
        call, lambda locked, connection: work(Devices(connection, locked, call.as_request())), verb
    )


def reread_ports(call: Call, device_ids: Collection[str]) -> None:
    """After a change in Neutron: have these servers' ports read again, and wait briefly until the servers show them.

    A port's device ID is any text that its owner chose, so all but the caller's own servers are skipped.
    """

    def ask(server_id: str, connection: sa.Connection) -> None:
        Devices(connection, lock_server(call, connection, server_id), call.as_request()).refresh_ports()

    def is_shown() -> bool:
        return all(item.is_reconciled for item in call.read(ATTACHMENTS.having, "server_id", server_ids))

    found = filter(None, call.read(find_servers, sorted(set(device_ids))))
    server_ids = [server.id for server in found if server.project_id == call.project_id or call.is_admin]
    for server_id in server_ids:
        with contextlib.suppress(Refusal):
            call.write(functools.partial(ask, server_id))
            call.backend.bus.cast(interface.CONDUCTOR, [Wake(server_id)])
    wait_until(is_shown, REREAD_SECONDS)


def submit(call: Call, command: Command) -> str:
    """Accept a command for the server in the path, and return its operation's ID. A refusal becomes an HttpError."""
    operation_id, quota = new_id(), quotas.of_owner(call) if command.added_usage(call.server) else None
    with_locked_server(call, lambda locked, _: locked.accept(command, operation_id), quota=quota)
    return operation_id


def wait_until(condition: Callable[[], bool], seconds: float) -> None:
    """Poll, for the few replies that depend on a conductor's work. A timeout does not cancel the request."""
    began = time.monotonic()
    while not condition() and (waited := time.monotonic() - began) < seconds:
        time.sleep(min(max(waited / 10, POLL_SECONDS), MAX_POLL_SECONDS))


def await_operation(call: Call, done: str) -> Fault | None:
    """Wait for the operation that this request began, and return its fault. `done` completes "... before"."""
    key = call.server.id, call.as_request().id

    def is_over() -> bool:
        """A request queued behind another has no operation yet, and never gets one if the server is deleted."""
        found = call.read(find_operation, *key)
        return bool(found.result if found else call.load_server().deleted_at)

    wait_until(is_over, OPERATION_SECONDS)
    if not is_over():
        raise HttpError(504, f"The wait ended before {done}. The work goes on: see the server's events.")
    operation = call.read(find_operation, *key)
    if operation is None or operation.result is Result.PREEMPTED:
        raise HttpError(409, f"A delete or an evacuation of the server came before {done}.")
    return operation.fault


def wait_until_released(call: Call, resource_ids: Collection[str]) -> None:
    """Neutron or Cinder may show a port or volume as free shortly before the API database does."""
    if resource_ids:
        wait_until(lambda: not call.read(is_being_released, resource_ids), RELEASE_WAIT_SECONDS)
