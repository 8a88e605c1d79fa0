import http.client
import json
import socket

import pytest

from wharfinger.common.errors import SetupError, Unreachable
from wharfinger.common.http.app import make_app, read_json, write_json
from wharfinger.common.http.server import serving
from wharfinger.common.service.daemon import listen_on

LIMIT = 10_000


class Echo:
    def on_post(self, request, response):
        write_json(response, read_json(request, LIMIT))

    def on_get(self, request, response):
        raise Unreachable("hunter2") if request.params else KeyError("hunter2")


@pytest.fixture(scope="module")
def port():
    app = make_app(lambda request, response, error: write_json(response, error.message))
    app.add_route("/", Echo())
    listener = listen_on("127.0.0.1", 0)
    with serving(app, listener, threads=4):
        yield listener.getsockname()[1]


def send(port, body=None, method="POST", path="/", headers=None):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=30)
    connection.request(method, path, body, headers or {})
    response = connection.getresponse()
    assert response.headers["X-OpenStack-Request-ID"].startswith("req-")
    answer = response.status, json.loads(response.read())
    connection.close()
    return answer


@pytest.mark.parametrize("body", [b'{"a": 1}', b'\xef\xbb\xbf{"a": 1}\r\n', [b'{"a"', b": 1}"]])
def test_json_is_read_whole_chunked_or_with_a_byte_order_mark(port, body):
    assert send(port, body) == (200, {"a": 1})


@pytest.mark.parametrize("body", [b"", b"{", b'"\xff"', b'"\\ud800"', b"[" * 40 + b"]" * 40, b"[" * 9000, b"9" * 9000])
def test_malformed_json_is_a_400(port, body):
    status, message = send(port, body)
    assert status == 400
    assert message.startswith("Malformed JSON")


@pytest.mark.parametrize("body", [b" " * (LIMIT + 1), b" " * 30_000_000, [b" " * 100_000] * 100], ids=range(3))
def test_a_client_that_sends_too_much_sees_the_refusal(port, body):
    assert send(port, body) == (413, f"The request body is larger than the limit of {LIMIT} bytes.")


def test_a_huge_declared_length_is_refused_without_waiting_for_it(port):
    assert send(port, headers={"Content-Length": str(10**12)})[0] == 413


@pytest.mark.parametrize(("path", "status"), [("/", 500), ("/?outage=1", 503), ("/absent", 404)])
def test_an_error_gives_nothing_away(port, path, status):
    answer = send(port, method="GET", path=path)
    assert answer[0] == status
    assert "hunter2" not in answer[1]


def test_a_small_answer_arrives_in_one_piece(port):
    with socket.create_connection(("127.0.0.1", port), timeout=30) as client:
        for _ in range(50):
            client.sendall(b"POST / HTTP/1.1\r\nHost: x\r\nContent-Length: 2\r\n\r\n42")
            assert client.recv(4096).endswith(b"\r\n\r\n42")


def test_a_taken_port_is_named(port):
    with pytest.raises(SetupError, match=f"port {port}: Address already in use"):
        listen_on("127.0.0.1", port)
