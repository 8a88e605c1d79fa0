"""The context that a handler gets for one API request."""

import re
import urllib.parse
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeVar

import falcon
import sqlalchemy as sa

from wharfinger.api.backend import Backend
from wharfinger.api.errors import not_found
from wharfinger.apidb.hosts.services import Service
from wharfinger.apidb.notifications import outbox
from wharfinger.apidb.notifications.notifier import Notifier
from wharfinger.apidb.records.server import Request, Server
from wharfinger.apidb.servers.queries import find_servers, find_servers_with_services
from wharfinger.common.db.database import Database
from wharfinger.common.http.app import request_id
from wharfinger.common.http.auth import Caller
from wharfinger.common.http.errors import HttpError
from wharfinger.common.http.microversion import Version

T = TypeVar("T")
K = TypeVar("K")

ROOT = "/v2.1"
# The same routes, for clients from before microversions. They get 2.1.
LEGACY_ROOT = "/v2"
_PLAIN = re.compile(r"[\w-]+", re.ASCII)


class Call:
    # Set for a route whose path names a server.
    server: Server

    def __init__(
        self, backend: Backend, request: falcon.Request, response: falcon.Response, path: Mapping[str, str]
    ) -> None:
        self.backend = backend
        self.settings = backend.settings
        self.request = request
        self.response = response
        self.path = path
        self.version: Version = request.context.version
        self.is_legacy = "is_legacy" in request.context
        self.now = backend.now()
        self.caller = Caller.of(request.env)
        if not self.caller.project_id:
            raise HttpError(403, "The Compute API needs a token that is scoped to a project.")
        self.project_id = self.caller.project_id

        # The router fills these in from the route's row, before the handler runs.
        self.target: Mapping[str, str] = {}
        self.action = ""
        self.lockable = False
        self.status = 200
        self.has_written = False
        # By host name, if they were loaded together with the server.
        self.services: Mapping[str, Service] | None = None

        project = f"/{path['project_id']}" if "project_id" in path else ""
        self._base_url = self.settings.base_url(request)
        self._root = self._base_url + (LEGACY_ROOT if self.is_legacy else ROOT) + project
        self._bookmarks = self._base_url + project

    @property
    def token(self) -> str:
        return self.request.get_header("X-Auth-Token") or self.request.get_header("X-Storage-Token", default="")

    @property
    def is_admin(self) -> bool:
        return self.backend.policy.is_admin(self.caller)

    def may(self, rule: str) -> bool:
        return self.backend.policy.allows(self.caller, rule, self.target)

    def authorize(self, rule: str) -> None:
        if not self.may(rule):
            raise HttpError(403, f"Policy doesn't allow {rule} to be performed.")

    def check_project(self, project_id: str) -> None:
        """Refuse a mistyped ID, or a project's name in place of its ID. Anything stored for it would have no effect."""
        if project_id != self.project_id and self.backend.identity.lacks_project(self.token, project_id):
            raise HttpError(400, f"Project ID {project_id} is not a valid project.")

    def check_lock(self, server: Server) -> None:
        if self.lockable and server.locked_by and not self.is_admin:
            raise HttpError(409, f"Instance {server.id} is locked")

    def read(self, query: Callable[..., T], *arguments: Any) -> T:
        return _read(self.backend.database, query, *arguments)

    def read_shared(self, query: Callable[..., T], *arguments: Hashable) -> T:
        """Concurrent requests for the same query share one result, so callers must not modify it."""
        answer: T = self.backend.batcher.share(_read, self.backend.database, query, *arguments)
        return answer

    def read_batched(self, query: Callable[[sa.Connection, Sequence[K]], Sequence[T]], key: K) -> T:
        """Run one query for the keys of all waiting requests. It must return its results in the order of the keys."""
        return self.backend.batcher.submit(_read_all, (self, query, key), query)

    def call_shared(self, function: Callable[..., T], *arguments: Hashable) -> T:
        """Like `read_shared`, for another service. The token is the first argument, so only equal tokens share."""
        return self.backend.batcher.share(function, self.token, *arguments)

    def write(self, work: Callable[[sa.Connection], T]) -> T:
        result = self.backend.database.write(work)
        self.has_written = True
        return result

    def as_request(self) -> Request:
        return Request(
            id=request_id(self.request), user_id=self.caller.user_id, project_id=self.project_id, now=self.now
        )

    def notifier(self, connection: sa.Connection) -> Notifier:
        """Its notifications are committed with this connection's transaction."""
        return outbox.notifier(connection, self.settings.notifications, self.as_request())

    def load_server(self, *, with_service: bool = False) -> Server:
        """Load the server in the path. Whatever the policy, only an admin learns that another project has it."""
        if with_service:
            server, self.services = self.read_batched(find_servers_with_services, self.path["server_id"])
        else:
            server = self.read_batched(find_servers, self.path["server_id"])
        if server is None or not (server.project_id == self.project_id or self.is_admin):
            raise not_found("Instance", self.path["server_id"])
        self.server = server
        return server

    def url(self, path: str) -> str:
        return f"{self._root}/{path}"

    def links(self, collection: str, item_id: str) -> list[dict[str, str]]:
        path = f"{collection}/{_quote(item_id)}"
        return [{"rel": "self", "href": self.url(path)}, {"rel": "bookmark", "href": f"{self._bookmarks}/{path}"}]

    def bookmark(self, collection: str, item_id: str) -> list[dict[str, str]]:
        return [{"rel": "bookmark", "href": f"{self._bookmarks}/{collection}/{_quote(item_id)}"}]

    def next_page_url(self, marker: object) -> str:
        """This request's URL, for the page after the marker."""
        query = urllib.parse.urlencode({**self.request.params, "marker": marker}, doseq=True)
        path = self.request.path.replace(ROOT, LEGACY_ROOT, 1) if self.is_legacy else self.request.path
        return f"{self._base_url}{urllib.parse.quote(path)}?{query}"


def _read(database: Database, query: Callable[..., T], *arguments: Any) -> T:
    return database.read(lambda connection: query(connection, *arguments))


def _read_all(batch: Sequence[tuple[Call, Callable[..., Sequence[T]], object]]) -> Sequence[T]:
    call, query, _ = batch[0]
    return call.read(query, [key for _, _, key in batch])


def _quote(segment: str) -> str:
    return segment if _PLAIN.fullmatch(segment) else urllib.parse.quote(segment, safe="")
