"""Delivers HTTP requests to WSGI applications in this process, without a socket.

It replaces the lowest layer of `requests`, so the tests' client, keystoneauth and keystonemiddleware run unchanged.
"""

import contextlib
import io
import sys
from urllib.parse import unquote, urlsplit

import requests.adapters
import urllib3

_applications = {}
_send_over_socket = requests.adapters.HTTPAdapter.send


@contextlib.contextmanager
def mounted(port, application):
    """Requests to any other port still use a socket."""
    _applications[port] = application
    requests.adapters.HTTPAdapter.send = _send
    try:
        yield
    finally:
        del _applications[port]
        if not _applications:
            requests.adapters.HTTPAdapter.send = _send_over_socket


def _send(adapter, request, *arguments, **options):
    url = urlsplit(request.url)
    if url.port not in _applications:
        return _send_over_socket(adapter, request, *arguments, **options)
    head = {}

    def start_response(status, headers, error=None):
        code, _, reason = status.partition(" ")
        head.update(status=int(code), reason=reason, headers=headers)

    chunks = _applications[url.port](_environ(request, url), start_response)
    body = io.BytesIO(b"".join(chunks))
    if hasattr(chunks, "close"):
        chunks.close()
    reply = urllib3.HTTPResponse(body, preload_content=False, request_method=request.method, **head)
    return adapter.build_response(request, reply)


def _environ(request, url):
    body = request.body or b""
    if isinstance(body, str):
        body = body.encode()
    elif not isinstance(body, bytes):
        body = body.read() if hasattr(body, "read") else b"".join(body)
    headers = {
        f"HTTP_{name.upper().replace('-', '_')}": value.decode("latin-1") if isinstance(value, bytes) else value
        for name, value in request.headers.items()
        if name.lower() not in ("content-length", "content-type", "transfer-encoding")
    }
    if "Content-Type" in request.headers:
        headers["CONTENT_TYPE"] = request.headers["Content-Type"]
    return {
        "REQUEST_METHOD": request.method,
        "SCRIPT_NAME": "",
        "PATH_INFO": unquote(url.path, "latin-1"),
        "QUERY_STRING": url.query,
        "CONTENT_LENGTH": str(len(body)),
        "SERVER_NAME": url.hostname,
        "SERVER_PORT": str(url.port),
        "SERVER_PROTOCOL": "HTTP/1.1",
        "REMOTE_ADDR": url.hostname,
        "HTTP_HOST": url.netloc,
        "wsgi.version": (1, 0),
        "wsgi.url_scheme": url.scheme,
        "wsgi.input": io.BytesIO(body),
        "wsgi.errors": sys.stderr,
        "wsgi.multithread": False,
        "wsgi.multiprocess": False,
        "wsgi.run_once": False,
        **headers,
    }
