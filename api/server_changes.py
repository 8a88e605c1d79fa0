"""Changing a server: one transaction under the server's lock, Nova's words for a refusal, and a hint to a conductor."""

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
from wharfinger.apidb.servers.queries import edit_server
from wharfinger.apidb.servers.requests import LockedServer, NoSuchServer, Options, Unsupported, WrongState
from wharfinger.common.bus import interface
from wharfinger.common.http.errors import HttpError
from wharfinger.common.protocol.messages import Wake

T = TypeVar("T")

# What a refusal calls an action, where that is not its key in the body.
VERBS = {"os-start": "start", "os-stop": "stop"}
POLL_SECONDS = 0.05
LONGEST_POLL_SECONDS = 1.0
HANDING_BACK_SECONDS = 5


def new_id() -> str:
    return str(uuid.uuid4())


def at_desk(call: Call, work: Callable[[LockedServer, sa.Connection], T], verb: str | None = None) -> T:
    """`work` may run more than once. If it raises, nothing that it did is kept."""
    server_id, request = call.server.id, call.as_request()

    def transaction(connection: sa.Connection) -> T:
        locked = LockedServer(connection, server_id, request)
        call.heed_lock(locked.server)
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
    """Change what describes the server, which no conductor need hear of."""

    def transaction(connection: sa.Connection) -> Server:
        def change(server: Server) -> None:
            call.heed_lock(server)
            work(server, connection)

        return edit_server(connection, call.server.id, call.now, change)

    try:
        return call.write(transaction)
    except NoSuchServer:
        raise not_found("Instance", call.server.id) from None


def at_devices(call: Call, work: Callable[[Devices], T], verb: str) -> T:
    try:
        return at_desk(call, lambda locked, connection: work(Devices(connection, locked, call.as_request())), verb)
    except NoSuchDevice as missing:
        raise HttpError(404, str(missing)) from None


def begin(call: Call, kind: Kind, options: Options | None = None) -> None:
    at_desk(call, lambda locked, _: locked.accept(kind, new_id(), options))


def wait_until(condition: Callable[[], bool], seconds: float) -> None:
    """For the few replies that depend on a conductor's work. The request stands whether or not that comes in time."""
    began = time.monotonic()
    while not condition() and (waited := time.monotonic() - began) < seconds:
        time.sleep(min(max(waited / 10, POLL_SECONDS), LONGEST_POLL_SECONDS))


def wait_until_handed_back(call: Call, resource_ids: Collection[str]) -> None:
    """A user may see a port or a volume free a moment before our books do."""
    if resource_ids:
        wait_until(lambda: not call.read(is_being_freed, resource_ids), HANDING_BACK_SECONDS)
