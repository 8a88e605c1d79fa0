"""An HTTP proxy on loopback that records requests, and can answer in its upstream's place."""

import contextlib
import http.server
import json
import threading
from typing import NamedTuple

import requests

from harness.waiting import TIMEOUT

NOT_PASSED_ON = {"connection", "content-length", "transfer-encoding", "content-encoding", "date", "server"}


class Request(NamedTuple):
    method: str
    path: str
    headers: dict
    body: object


class Proxy(http.server.ThreadingHTTPServer):
    def __init__(self, upstream=None):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.upstream, self.added_headers = upstream, {}
        self.requests = []
        self.rule = None

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.1], daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()

    @contextlib.contextmanager
    def intercepting(self, rule):
        """`rule(request, forward)` returns (status, body), or `forward()`, or None to hang up."""
        self.rule = rule
        try:
            yield
        finally:
            self.rule = None

    def away(self):
        return self.intercepting(lambda request, forward: None)

    def writes(self, since=0):
        return [request for request in self.requests[since:] if request.method != "GET"]


class _Handler(http.server.BaseHTTPRequestHandler):
    def _serve(self):
        proxy, data = self.server, self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = Request(self.command, self.path, dict(self.headers), json.loads(data) if data else None)
        proxy.requests.append(request)
        headers = {"Content-Type": "application/json"}

        def forward():
            with requests.Session() as session:
                session.trust_env = False
                url, sent = proxy.upstream + self.path, request.headers | proxy.added_headers
                response = session.request(self.command, url, data=data, headers=sent, timeout=TIMEOUT)
            headers.update((k, v) for k, v in response.headers.items() if k.lower() not in NOT_PASSED_ON)
            # Links must lead back here.
            return response.status_code, response.content.replace(proxy.upstream.encode(), proxy.url.encode())

        rule = proxy.rule
        if answer := rule(request, forward) if rule else forward():
            with contextlib.suppress(ConnectionError):
                self.send_response(answer[0])
                for name, value in (headers | {"Content-Length": len(answer[1])}).items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(answer[1])

    do_GET = do_PUT = do_POST = do_PATCH = do_DELETE = _serve

    def log_message(self, *arguments):
        pass
