"""Clients that are slow, greedy or odd, and what they cost the others."""

import contextlib
import http.client
import json
import select
import socket
import ssl
import struct
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import until
from harness.certificates import CertificateAuthority
from harness.waiting import TIMEOUT
from wharfinger.common.http import connections, owners, server
from wharfinger.common.monitoring.telemetry import Telemetry
from wharfinger.common.service.daemon import listen_on

LARGE = bytes(8 << 20)
SLOW = {
    "silent": b"",
    "headers": b"GET / HTTP/1.1\r\nHo",
    "body": b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 9\r\n\r\n1",
    "chunks": b"POST / HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n1\r\n1\r\n",
    "unread": b"GET /large HTTP/1.1\r\nHost: x\r\n\r\n",
}


class Site:
    """A token is its project's name, and perhaps a dot and more. /hold keeps its thread until `released` is set."""

    def __init__(self, stack, https=None):
        self.stack, self.telemetry = stack, Telemetry()
        self.held, self.released = [], threading.Event()
        listener = listen_on("127.0.0.1", 0)
        self.address = listener.getsockname()
        stack.enter_context(server.serving(self.application, listener, telemetry=self.telemetry, https=https))
        stack.callback(self.released.set)

    def application(self, environ, start_response):
        if token := environ.get("HTTP_X_AUTH_TOKEN"):
            owners.belongs_to(environ, token.partition(".")[0])
        if environ["PATH_INFO"] == "/hold":
            self.held.append(token)
            self.released.wait(TIMEOUT)
        seen = {name: value for name, value in environ.items() if name.isupper()}
        seen["body"] = environ["wsgi.input"].read(server.BODY_BYTES).decode()
        body = LARGE if environ["PATH_INFO"] == "/large" else json.dumps(seen).encode()
        start_response("200 OK", [("Content-Length", str(len(body)))])
        return [body]

    def open(self, data):
        client = self.stack.enter_context(socket.create_connection(self.address, TIMEOUT))
        # A client that the server has no room for may be gone already.
        with contextlib.suppress(ConnectionError):
            client.sendall(data)
        return client

    def get(self, path="/", token=None):
        with contextlib.closing(http.client.HTTPConnection(*self.address, timeout=TIMEOUT)) as client:
            client.request("GET", path, headers={"X-Auth-Token": token} if token else {})
            response = client.getresponse()
            response.data = response.read()
            return response


@pytest.fixture
def site(caplog):
    with contextlib.ExitStack() as stack:
        yield Site(stack)
    assert not caplog.get_records("call")


def answer(client):
    response = http.client.HTTPResponse(client)
    response.begin()
    return response


def is_dropped(client):
    """Without reading, which would be progress. A byte that is sent to a closed socket brings a reset."""
    with contextlib.suppress(OSError):
        client.send(b"\r" if select_for(client, select.POLLIN) else b"")
    return select_for(client, select.POLLRDHUP)


def select_for(client, events):
    watch = select.poll()
    watch.register(client, events)
    return bool(watch.poll(0))


@pytest.mark.parametrize("kind", SLOW)
def test_slow_clients_hold_no_thread(site, kind):
    clients = [site.open(SLOW[kind]) for _ in range(server.THREADS + 20)]
    assert site.get().status == 200
    if kind != "unread":
        assert not any(map(is_dropped, clients))


def test_every_wait_for_a_client_has_a_deadline(site, monkeypatch):
    monkeypatch.setattr(connections, "CLIENT_SECONDS", 0.5)
    clients = [site.open(data) for data in SLOW.values()]
    trickling = site.open(b"GET /")

    def trickle():
        with contextlib.suppress(OSError):
            trickling.send(b"a")
        return is_dropped(trickling)

    until(trickle)
    until(lambda: all(map(is_dropped, clients)))


def test_tls_changes_none_of_that(tmp_path, monkeypatch, caplog):
    CertificateAuthority().write_host_files(folder := tmp_path / "tls")
    https = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    https.load_cert_chain(folder / "server-cert.pem", folder / "server-key.pem")
    trusting = ssl.create_default_context(cafile=folder / "ca-cert.pem")
    with contextlib.ExitStack() as stack:
        site = Site(stack, https)

        def securely(data):
            client = stack.enter_context(trusting.wrap_socket(site.open(b""), server_hostname="127.0.0.1"))
            client.sendall(data)
            return client

        clients = [site.open(b""), site.open(b"\x16\x03\x01"), *map(securely, SLOW.values())]
        assert answer(securely(SLOW["unread"])).read() == LARGE
        assert not any(map(is_dropped, clients[:-1]))
        monkeypatch.setattr(connections, "CLIENT_SECONDS", 0.5)
        until(lambda: all(map(is_dropped, clients)))
    assert not caplog.records


def test_a_request_under_way_is_answered_before_the_server_stops():
    with contextlib.ExitStack() as stack:
        site = Site(stack)
        client = socket.create_connection(site.address, TIMEOUT)
        client.sendall(b"GET /hold HTTP/1.1\r\n\r\n")
        until(lambda: site.held)
    with client:
        assert answer(client).status == 200


def test_a_request_that_is_worked_on_has_no_deadline(site, monkeypatch):
    monkeypatch.setattr(connections, "CLIENT_SECONDS", 0.5)
    patient = site.open(b"GET /hold HTTP/1.1\r\nHost: x\r\n\r\n")
    until(lambda: site.held)
    silent = site.open(b"")
    until(lambda: is_dropped(silent))
    site.released.set()
    assert answer(patient).status == 200


@pytest.mark.parametrize(
    "greedy",
    [
        b"GET /large HTTP/1.1\r\nX-Auth-Token: greedy\r\n\r\n",
        b"POST / HTTP/1.1\r\nContent-Length: 1000000\r\n\r\n" + bytes(999_999),
    ],
    ids=["replies", "bodies"],
)
def test_past_the_limit_of_memory_the_greediest_loses_connections(site, greedy):
    site.get(token="modest")
    modest = site.open(b"POST / HTTP/1.1\r\nX-Auth-Token: modest\r\nContent-Length: 2\r\n\r\n4")
    size = max(len(greedy), len(LARGE) * (b"large" in greedy))
    fit = connections.BUFFERED_BYTES // size
    clients = [site.open(greedy) for _ in range(fit + 10)]
    until(lambda: sum(map(is_dropped, clients)) >= 10)
    assert not all(map(is_dropped, clients))
    modest.sendall(b"2")
    assert json.load(answer(modest))["body"] == "42"


def test_past_the_limit_of_connections_the_oldest_go(monkeypatch):
    monkeypatch.setattr(connections, "MAX_CONNECTIONS", 20)
    with contextlib.ExitStack() as stack:
        site = Site(stack)
        clients = [site.open(b"") for _ in range(50)]
        assert site.get().status == 200
        until(lambda: all(map(is_dropped, clients[:30])))


def test_a_project_takes_only_its_share_of_threads_however_many_tokens_it_has(site):
    with ThreadPoolExecutor(50) as pool:
        greedy = [pool.submit(site.get, "/hold", f"greedy.{number}") for number in range(50)]
        until(lambda: len(site.held) >= server.THREADS_PER_OWNER)
        assert site.get(token="modest").status == site.get().status == 200
        assert len(site.held) == server.THREADS_PER_OWNER
        site.released.set()
        assert {each.result().status for each in greedy} == {200}
    assert len(site.held) == 50


def test_a_request_that_finds_no_turn_gets_429_and_is_not_carried_out(site, monkeypatch):
    for _ in range(server.THREADS_PER_OWNER):
        site.open(b"GET /hold HTTP/1.1\r\nX-Auth-Token: greedy\r\n\r\n")
    until(lambda: len(site.held) == server.THREADS_PER_OWNER)
    monkeypatch.setattr(server, "QUEUE_SECONDS", 0.1)
    refused = site.get("/hold", "greedy")
    assert (refused.status, refused.headers["Retry-After"], json.loads(refused.data)["error"]["code"]) == (
        429,
        "5",
        429,
    )
    assert site.telemetry.registry.get_sample_value(
        "wharfinger_http_requests_total", {"method": "GET", "status": "429"}
    )
    site.released.set()
    assert site.get(token="greedy").status == 200
    assert len(site.held) == server.THREADS_PER_OWNER


@pytest.mark.parametrize(
    "data",
    [
        b"GET / HTTP/1.1\r\nA: " + b"a" * connections.HEADER_BYTES,
        b"GET / HTTP/1.1\r\n" + b"A: a\r\n" * (connections.MAX_HEADERS + 1) + b"\r\n",
        b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n" + b"1\r\na\r\n" * (connections.MAX_CHUNKS + 1),
        b"POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\nContent-Length: 5\r\n\r\n0\r\n\r\n",
        b"POST / HTTP/1.1\r\nContent-Length: -1\r\n\r\n",
        b"GET http://elsewhere HTTP/1.1\r\n\r\n",
        b"\x00\xff\r\n\r\n",
    ],
    ids=range(7),
)
def test_what_is_malformed_or_endless_gets_400(site, data):
    assert answer(site.open(data)).status == 400


@pytest.mark.parametrize(
    ("head", "expected"),
    [
        ("POST /a%2fb%20c?d=%26 HTTP/1.1", {"PATH_INFO": "/a%2Fb c", "QUERY_STRING": "d=%26"}),
        ("POST /?name=é HTTP/1.1", {"QUERY_STRING": "name=%C3%A9"}),
        ("\r\nPOST / HTTP/1.0", {"SERVER_PROTOCOL": "HTTP/1.0"}),
        ("POST / HTTP/1.1\r\nConnection: Upgrade\r\nUpgrade: h2c", {}),
        ("POST / HTTP/1.1\r\nX-A: 1\r\nX_A: 2\r\nx-a: 3", {"HTTP_X_A": "1,3"}),
    ],
)
def test_the_application_sees_what_the_client_meant(site, head, expected):
    client = site.open(f"{head}\r\nContent-Length: 2\r\n\r\n42".encode())
    assert json.load(answer(client)).items() >= {**expected, "body": "42"}.items()


def test_a_client_may_await_100_continue(site):
    client = site.open(b"POST / HTTP/1.1\r\nExpect: 100-continue\r\nContent-Length: 2\r\n\r\n")
    assert client.recv(4096).startswith(b"HTTP/1.1 100 ")
    client.sendall(b"42")
    assert json.load(answer(client))["body"] == "42"


def test_a_client_may_close_its_own_half(site):
    client = site.open(b"GET /large HTTP/1.1\r\n\r\n")
    client.shutdown(socket.SHUT_WR)
    assert answer(client).read() == LARGE
    assert client.recv(1) == b""


def test_of_requests_that_do_not_await_their_answers_only_the_first_is_carried_out(site):
    site.released.set()
    client = site.open(b"GET /hold HTTP/1.1\r\n\r\n" * 1000)
    response = answer(client)
    assert (response.status, response.headers["Connection"]) == (200, "close")
    until(lambda: is_dropped(client))
    assert len(site.held) == 1


def test_a_small_reply_is_one_packet(site):
    client = site.open(b"GET / HTTP/1.1\r\nHost: x\r\n\r\n")
    assert answer(client).read()
    # The field tcpi_data_segs_in of Linux's struct tcp_info.
    assert struct.unpack_from("I", client.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, 160), 152) == (1,)
