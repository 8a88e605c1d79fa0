"""Routes as table rows."""

import uuid
from collections.abc import Callable, Mapping
from dataclasses import KW_ONLY, dataclass
from typing import TYPE_CHECKING, Any, TypedDict, TypeVar, Unpack, overload

from wharfinger.api.call import Call
from wharfinger.api.errors import not_found
from wharfinger.api.server_changes import submit
from wharfinger.api.validation.checks import Check
from wharfinger.api.validation.schema import Query
from wharfinger.apidb.records.server import Server
from wharfinger.apidb.servers.commands import Command
from wharfinger.common.http.errors import HttpError
from wharfinger.common.http.microversion import ALWAYS, Span

Document = Mapping[str, Any]
Target = Mapping[str, str]

Reply = Document | None
B = TypeVar("B")
Q = TypeVar("Q", bound=Query)


def default_target(call: Call, *_: object) -> Target:
    """The policy target: the server in the path, which must not be deleted, or else the caller's own project."""
    if "server_id" not in call.path:
        return {"project_id": call.project_id, "user_id": call.caller.user_id}
    return existing_server(call.load_server())


def existing_server(server: Server) -> Target:
    if server.deleted_at is not None:
        raise not_found("Instance", server.id)
    return _owner(server)


def server_even_if_deleted(call: Call, *_: object) -> Target:
    return _owner(call.load_server())


def _owner(server: Server) -> Target:
    return {"project_id": server.project_id, "user_id": server.user_id}


def path_uuid(call: Call, name: str) -> str:
    try:
        return str(uuid.UUID(call.path[name]))
    except ValueError:
        raise HttpError(400, f"Invalid uuid {call.path[name][:255]}") from None


class _Options(TypedDict, total=False):
    """The fields of a Route that do not depend on its handler's type."""

    action: str | None
    status: int
    lockable: bool
    rate_limited: bool


@dataclass(frozen=True)
class Route:
    """A route whose status or handler changed has a row for each span of microversions.

    `handler` and `target` get the call, then the validated body and the validated query, if the route has them.
    """

    method: str
    path: str
    handler: Callable[..., Reply]
    versions: Span = ALWAYS
    _: KW_ONLY
    # The policy rule. None allows any valid token.
    rule: str | None
    # What the policy's rules are checked against.
    target: Callable[..., Target] = default_target
    # The body's only key, on a path that serves several actions. `body` then checks what is under it.
    action: str | None = None
    body: Check[object] | None = None
    query: type[Query] = Query
    status: int = 200
    # False lets a request that is not a GET through to a locked server.
    lockable: bool = True
    # False exempts a request that is not a GET from the project's rate limit on changes.
    rate_limited: bool = True

    if TYPE_CHECKING:
        # These make mypy check the handler against the route's body and query.
        # fmt: off
        @overload
        def __init__(self, method: str, path: str, handler: Callable[[Call], Reply], versions: Span = ..., *,
                     rule: str | None, target: Callable[[Call], Target] = ...,
                     **options: Unpack[_Options]) -> None: ...
        @overload
        def __init__(self, method: str, path: str, handler: Callable[[Call, B], Reply], versions: Span = ..., *,
                     rule: str | None, target: Callable[[Call, B], Target] = ..., body: Check[B],
                     **options: Unpack[_Options]) -> None: ...
        @overload
        def __init__(self, method: str, path: str, handler: Callable[[Call, Q], Reply], versions: Span = ..., *,
                     rule: str | None, target: Callable[[Call, Q], Target] = ..., query: type[Q],
                     **options: Unpack[_Options]) -> None: ...
        @overload
        def __init__(self, method: str, path: str, handler: Callable[[Call, B, Q], Reply], versions: Span = ..., *,
                     rule: str | None, target: Callable[[Call, B, Q], Target] = ..., body: Check[B], query: type[Q],
                     **options: Unpack[_Options]) -> None: ...
        def __init__(self, *arguments: Any, **options: Any) -> None: ...
        # fmt: on

    @property
    def is_paged(self) -> bool:
        return "limit" in self.query.fields

    @property
    def is_served(self) -> bool:
        return self.status < 400


@overload
def server_action(name: str, handler: Callable[[Call], Reply], rule: str, **options: Unpack[_Options]) -> Route: ...
@overload
def server_action(
    name: str, handler: Callable[[Call, B], Reply], rule: str, body: Check[B], **options: Unpack[_Options]
) -> Route: ...
def server_action(name: str, handler: Callable[..., Reply], rule: str, body: Any = None, **options: Any) -> Route:
    """A row for POST /servers/{server_id}/action. Its status is 202, unless the options give another."""
    options.setdefault("status", 202)
    return Route("POST", "/servers/{server_id}/action", handler, action=name, rule=rule, body=body, **options)


def command_action(name: str, command: Command, rule: str) -> Route:
    """A row for a server action that has no body, and only submits a command."""

    def handle(call: Call) -> None:
        submit(call, command)

    return server_action(name, handle, rule)
