"""Serving a WSGI application on a socket that is already listening, which forked workers can share."""

import contextlib
import http
import io
import logging
import socket
import ssl
import threading
import time
from collections.abc import Iterator
from typing import Any
from wsgiref.types import WSGIApplication

import cheroot.server
import cheroot.wsgi
from prometheus_client import Counter

from wharfinger.common.http import tls
from wharfinger.common.monitoring.vitals import Vitals

LOG = logging.getLogger(__name__)

THREADS = 32
HEADER_BYTES = 64 * 1024
IDLE_SECONDS = 60
LINGER_SECONDS = 2.0
SKIPPED_BODY_BYTES = 128 * 1024
METHODS: dict[object, str] = {name.encode(): name for name in http.HTTPMethod.__members__}


@contextlib.contextmanager
def serving(
    application: WSGIApplication,
    listener: socket.socket,
    threads: int = THREADS,
    vitals: Vitals | None = None,
    https: ssl.SSLContext | None = None,
) -> Iterator[None]:
    server = _Server(listener, application, threads, vitals or Vitals())
    if https:
        server.ssl_adapter = tls.Adapter(https)
    server.prepare()
    thread = threading.Thread(target=server.serve, name="http", daemon=True)
    thread.start()
    try:
        yield
    finally:
        server.stop()


class _Request(cheroot.server.HTTPRequest):
    server: "_Server"

    def send_headers(self) -> None:
        self.server.loop.turned()
        method = METHODS.get(self.method, "other")
        self.server.answered.labels(method, int(self.status[:3])).inc()
        # To keep the connection, cheroot would first read the rest of a refused body into memory, however large.
        unread = getattr(self.rfile, "remaining", 0) > SKIPPED_BODY_BYTES
        if unread or (self.chunked_read and not getattr(self.rfile, "closed", True)):
            self.close_connection = self.conn.still_sending = True
        super().send_headers()


class _Gateway(cheroot.wsgi.Gateway_10):
    def write(self, chunk: bytes) -> None:
        """The headers leave with the start of the body, so that a small answer wakes its client once."""
        connection, gathered = self.req.conn, io.BytesIO()
        wire, connection.wfile = connection.wfile, gathered
        try:
            super().write(chunk)
        finally:
            connection.wfile = wire
            wire.write(gathered.getvalue())


class _Connection(cheroot.server.HTTPConnection):
    RequestHandlerClass = _Request
    still_sending = False

    def communicate(self) -> bool:
        return tls.shake_hands(self.socket) and bool(super().communicate())  # type: ignore[no-untyped-call]

    def close(self) -> None:
        # Closing on a client that is still sending resets the connection, and it never sees the answer.
        if self.still_sending:
            deadline = time.monotonic() + LINGER_SECONDS
            with contextlib.suppress(OSError):
                self.socket.shutdown(socket.SHUT_WR)
                self.socket.settimeout(LINGER_SECONDS)
                while time.monotonic() < deadline and self.socket.recv(1 << 20):
                    pass
        super().close()


class _Probe(cheroot.server.HTTPConnection):
    """Takes a client's way through this worker's selector and threads. A real one might reach another worker."""

    server: "_Server"

    def communicate(self) -> bool:
        self.server.loop.turned()
        return False

    def close(self) -> None:
        super().close()
        self.server.probing = False


class _Server(cheroot.wsgi.Server):
    ConnectionClass = _Connection
    max_request_header_size = HEADER_BYTES
    keep_alive_conn_limit = 1000
    expiration_interval = 0.1

    def __init__(self, listener: socket.socket, application: WSGIApplication, threads: int, vitals: Vitals) -> None:
        address = listener.getsockname()[:2]
        super().__init__(address, application, threads, "wharfinger", request_queue_size=1024, timeout=IDLE_SECONDS)
        self.gateway = _Gateway
        self.shutdown_timeout = 2
        self._listener = listener
        self.probing = False
        self.loop = vitals.loop("HTTP")
        self.loop.nudge = self._probe
        self.loop.threads = lambda: list(self.requests._threads)
        self.answered = Counter(
            "wharfinger_http_requests", "Requests answered.", ["method", "status"], registry=vitals.registry
        )

    def _probe(self) -> None:
        if not self.probing:
            ours, theirs = socket.socketpair()
            # Closed, it is ready to be read.
            theirs.close()
            self.probing = True
            self.put_conn(_Probe(self, ours))

    def bind(self, family: int, type: int, proto: int = 0) -> socket.socket:
        self._listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.socket = self._listener
        return self._listener

    def error_log(self, msg: str = "", level: int = logging.INFO, traceback: Any = False) -> None:
        LOG.log(level, "%s", msg, exc_info=bool(traceback))
