"""Serving a WSGI application on a socket that is already listening, which forked workers can share.

uvicorn reads and writes all connections on one thread. A request gets an application thread only when it is complete
and its owner's share has room, and releases the thread before the reply is sent. So a slow client holds no thread.
"""

import asyncio
import contextlib
import functools
import http
import socket
import ssl
import threading
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

import msgspec
import uvicorn
import uvloop
from cachetools import TTLCache
from prometheus_client import Counter

from wharfinger.common.concurrency import background_loop
from wharfinger.common.concurrency.fair_pool import Busy, FairPool
from wharfinger.common.http import owners, tls
from wharfinger.common.http.app import new_request_id
from wharfinger.common.http.connections import CLIENT_SECONDS, Connection, Connections
from wharfinger.common.http.errors import too_many_requests
from wharfinger.common.http.exchange import Exchange, Message, Reply
from wharfinger.common.monitoring.telemetry import Telemetry
from wharfinger.common.service.daemon import Process

THREADS = 128
THREADS_PER_OWNER = 32
QUEUE_SECONDS = 30.0
BODY_BYTES = 1 << 20
TOKEN_HEADER = "HTTP_X_AUTH_TOKEN"
# How many credentials' owners are remembered, and for how long.
MAX_KNOWN_OWNERS = 10_000
OWNER_SECONDS = 3600
METHODS = frozenset(http.HTTPMethod.__members__)


def serve(
    process: Process, application: WSGIApplication, *, body_limit: int = BODY_BYTES, credential: str = TOKEN_HEADER
) -> None:
    """Serve a daemon's application on its own port until it stops."""
    assert process.listener
    https = tls.server_context(process.conf)
    process.stack.enter_context(
        serving(
            application,
            process.listener,
            THREADS,
            process.telemetry,
            https,
            body_limit=body_limit,
            credential=credential,
        )
    )


@contextlib.contextmanager
def serving(
    application: WSGIApplication,
    listener: socket.socket,
    threads: int = THREADS,
    telemetry: Telemetry | None = None,
    https: ssl.SSLContext | None = None,
    *,
    body_limit: int = BODY_BYTES,
    credential: str = TOKEN_HEADER,
) -> Iterator[None]:
    """A body of up to `body_limit` is received in advance. To read more, the application waits on its own thread."""
    gateway = _Gateway(application, threads, telemetry or Telemetry(), body_limit, credential)
    config = uvicorn.Config(
        gateway,
        interface="asgi3",
        http="httptools",
        ws="none",
        lifespan="off",
        proxy_headers=False,
        timeout_keep_alive=CLIENT_SECONDS,
        log_config=None,
        # At a lower level, any client could fill the log.
        log_level="error",
        access_log=False,
    )
    config.load()
    connections = Connections(config, https)

    async def watch() -> None:
        while True:
            connections.each_second()
            gateway.probe()
            await asyncio.sleep(1)

    async def run() -> None:
        try:
            with listener:
                await background_loop.until_one_ends(watch(), connections.accept(listener))
        finally:
            await connections.close()

    with contextlib.ExitStack() as stack:
        stack.callback(gateway.pool.shutdown, wait=False)
        gateway.threads.append(stack.enter_context(background_loop.running("http", run, uvloop.new_event_loop)))
        yield


class _Gateway:
    """The ASGI application. Everything except `Reply` runs on the event loop."""

    def __init__(
        self, application: WSGIApplication, threads: int, telemetry: Telemetry, body_limit: int, credential: str
    ) -> None:
        self._application = application
        self._body_limit = body_limit
        self._credential = credential
        self._owners: TTLCache[str, str] = TTLCache(MAX_KNOWN_OWNERS, OWNER_SECONDS)
        self._shares = FairPool(threads, THREADS_PER_OWNER)
        self.threads: list[threading.Thread] = []
        self.pool = ThreadPoolExecutor(threads, "request", lambda: self.threads.append(threading.current_thread()))
        self._progress = telemetry.loop("HTTP")
        self._progress.threads = self.threads.copy
        self._answered = Counter(
            "wharfinger_http_requests", "Requests answered.", ["method", "status"], registry=telemetry.registry
        )

    def probe(self) -> None:
        """The server makes progress if a new client would get a thread."""
        if self._shares.take(self):
            self._shares.give_back(self)
            self._progress.record_progress()

    async def __call__(
        self, scope: Message, receive: Callable[[], Awaitable[Any]], send: Callable[[Any], Awaitable[None]]
    ) -> None:
        exchange = Exchange(scope, receive, send)
        try:
            with contextlib.closing(await self._reply_to(exchange)) as reply:
                self._progress.record_progress()
                self._answered.labels(scope["method"] if scope["method"] in METHODS else "other", reply.status).inc()
                await exchange.answer(reply)
        except (ConnectionResetError, asyncio.CancelledError):  # The server is stopping if it is cancelled.
            await exchange.abandon()

    async def _reply_to(self, exchange: Exchange) -> Reply:
        connection, credential = exchange.connection, exchange.environ.get(self._credential, "")
        known = self._owners.get(credential)
        connection.owner = known or owners.unauthenticated(exchange.environ, has_credential=bool(credential))
        await exchange.receive_body(self._body_limit)
        while True:
            try:
                return await self._run(exchange, connection.owner)
            except owners.Reassigned as found:
                connection.owner = found.share
                if credential:
                    self._owners[credential] = found.owner
            except Busy:
                return Reply(_too_many_requests, exchange.environ)

    async def _run(self, exchange: Exchange, owner: Hashable) -> Reply:
        connection = exchange.connection
        if not self._shares.take(owner):
            await self._wait_for_share(connection, owner)
        try:
            with connection.being_served():
                environ = exchange.environ_for(owner)
                return await asyncio.get_running_loop().run_in_executor(self.pool, Reply, self._application, environ)
        finally:
            self._shares.give_back(owner)

    async def _wait_for_share(self, connection: Connection, owner: Hashable) -> None:
        slot: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        granted = functools.partial(slot.set_result, None)
        if not self._shares.take(owner, granted):
            connection.restart_timeout()
            await asyncio.wait([slot, connection.closed], timeout=QUEUE_SECONDS, return_when=asyncio.FIRST_COMPLETED)
            if self._shares.withdraw(owner, granted):
                raise ConnectionResetError if connection.closed.done() else Busy


def _too_many_requests(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
    error = too_many_requests()
    body = msgspec.json.encode({"error": {"code": 429, "title": "Too Many Requests", "message": error.message}})
    headers = {
        "Content-Type": "application/json",
        "Content-Length": str(len(body)),
        **error.headers,
        "X-OpenStack-Request-ID": new_request_id(),
    }
    start_response("429 Too Many Requests", list(headers.items()))
    return [body]
