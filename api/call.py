"""One request, as its handler sees it."""

import re
import urllib.parse
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeVar

import falcon
import sqlalchemy as sa
from oslo_config import cfg

from wharfinger.api.console.settings import ConsoleSettings
from wharfinger.api.errors import not_found
from wharfinger.api.fairness import Fairness
from wharfinger.api.policy.defaults import Decisions
from wharfinger.apidb.schema.records import Request, Server
from wharfinger.apidb.servers.queries import find_servers
from wharfinger.clients.image import ImageClient
from wharfinger.clients.network import NetworkClient
from wharfinger.clients.volume import VolumeClient, is_configured
from wharfinger.common.bus.interface import Bus
from wharfinger.common.concurrency.batching import Batcher
from wharfinger.common.db.database import Database
from wharfinger.common.http.app import request_id
from wharfinger.common.http.auth import Caller
from wharfinger.common.http.errors import HttpError
from wharfinger.common.http.microversion import Version

T = TypeVar("T")
K = TypeVar("K")

ROOT = "/v2.1"
_PLAIN = re.compile(r"[\w-]+", re.ASCII)


@dataclass(frozen=True)
class Settings:
    """Options are read once, since oslo.config is slow to give a value."""

    body_limit: int
    page_limit: int
    change_limit: int
    link_prefix: str | None
    default_zone: str
    schedule_zone: str | None
    service_down_time: int
    show_passwords: bool
    force_config_drive: bool
    soft_delete: bool
    quotas: Mapping[str, int]
    consoles: ConsoleSettings
    # 0 if there is no volume service.
    volume_timeout: float
    cross_zone_volumes: bool

    @classmethod
    def of(cls, conf: cfg.ConfigOpts) -> "Settings":
        return cls(
            body_limit=conf.oslo_middleware.max_request_body_size,
            page_limit=conf.api.max_limit,
            change_limit=conf.api.max_changes,
            link_prefix=conf.api.compute_link_prefix,
            default_zone=conf.default_availability_zone,
            schedule_zone=conf.default_schedule_zone or None,
            service_down_time=conf.service_down_time,
            show_passwords=conf.api.enable_instance_password,
            force_config_drive=conf.force_config_drive,
            soft_delete=conf.reclaim_instance_interval > 0,
            quotas=dict(conf.quota),
            consoles=ConsoleSettings.of(conf),
            volume_timeout=conf.cinder.timeout if is_configured(conf) else 0,
            cross_zone_volumes=conf.cinder.cross_az_attach,
        )

    def site(self, request: falcon.Request) -> str:
        """Where the user reaches this API."""
        return (self.link_prefix or request.prefix).rstrip("/")


@dataclass(frozen=True, kw_only=True)
class Backend:
    settings: Settings
    database: Database
    bus: Bus
    images: ImageClient
    networks: NetworkClient
    volumes: VolumeClient
    policy: Decisions
    batcher: Batcher = field(default_factory=Batcher)
    fairness: Fairness = field(default_factory=Fairness)

    def now(self) -> float:
        return self.database.now()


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
        self.now = backend.now()
        self.caller = Caller.of(request.env)
        if not self.caller.project_id:
            raise HttpError(403, "The Compute API needs a token that is scoped to a project.")
        self.project_id = self.caller.project_id

        # The router fills these in from the route's row, before the handler runs.
        self.query: dict[str, Any] = {}
        self.body: Any = None
        self.target: Mapping[str, str] = {}
        self.action = ""
        self.lockable = False
        self.status = 200
        self.has_written = False

        project = f"/{path['project_id']}" if "project_id" in path else ""
        self._site = self.settings.site(request)
        self._root = self._site + ROOT + project
        self._bookmarks = self._site + project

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

    def heed_lock(self, server: Server) -> None:
        if self.lockable and server.locked_by and not self.is_admin:
            raise HttpError(409, f"Instance {server.id} is locked")

    def read(self, query: Callable[..., T], *arguments: Any) -> T:
        return _read(self.backend.database, query, *arguments)

    def read_shared(self, query: Callable[..., T], *arguments: Hashable) -> T:
        """Requests that ask the same at the same time get one answer, which none may change."""
        answer: T = self.backend.batcher.share(_read, self.backend.database, query, *arguments)
        return answer

    def read_together(self, query: Callable[[sa.Connection, Sequence[K]], Sequence[T]], key: K) -> T:
        """One query answers all the requests that are waiting, each in the place of its key."""
        return self.backend.batcher.submit(_read_all, (self, query, key), query)

    def ask_shared(self, question: Callable[..., T], *arguments: Hashable) -> T:
        """Likewise for a neighbour service, which is given the token first: only requests with one token share."""
        return self.backend.batcher.share(question, self.token, *arguments)

    def write(self, work: Callable[[sa.Connection], T]) -> T:
        result = self.backend.database.write(work)
        self.has_written = True
        return result

    def as_request(self) -> Request:
        return Request(
            id=request_id(self.request), user_id=self.caller.user_id, project_id=self.project_id, now=self.now
        )

    def load_server(self) -> Server:
        """The server that the path names. Whatever the policy says, only an admin can tell that another's exists."""
        server = self.read_together(find_servers, self.path["server_id"])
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

    def url_from(self, marker: object) -> str:
        """This request's URL, for the page after the marker."""
        query = urllib.parse.urlencode({**self.request.params, "marker": marker}, doseq=True)
        return f"{self._site}{urllib.parse.quote(self.request.path)}?{query}"


def _read(database: Database, query: Callable[..., T], *arguments: Any) -> T:
    return database.read(lambda connection: query(connection, *arguments))


def _read_all(asked: Sequence[tuple[Call, Callable[..., Sequence[T]], object]]) -> Sequence[T]:
    call, query, _ = asked[0]
    return call.read(query, [key for _, _, key in asked])


def _quote(segment: str) -> str:
    return segment if _PLAIN.fullmatch(segment) else urllib.parse.quote(segment, safe="")
