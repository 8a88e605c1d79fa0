"""The worst that one member can do to the API of a private cloud within the default quota, for a test and a benchmark.

Each kind of greed is a context manager, which goes on until it is left.
"""

import collections
import contextlib
import functools
import json
import resource
import socket
import threading
from concurrent.futures import ThreadPoolExecutor

from requests.exceptions import ChunkedEncodingError
from requests.exceptions import ConnectionError as ConnectionLost

from harness.keypairs import add_keypair, public_key
from harness.waiting import TIMEOUT
from wharfinger.api.routes.servers.create.destination import MAX_HINT_VALUES

CLIENTS = 48
SLOW_CONNECTIONS = 1000
# Four bytes in UTF-8, and for each character of a Python string that has one.
WIDE = "\N{SHIP}"
BULK = {
    "metadata": {f"{number:0255}": WIDE * 255 for number in range(128)},
    "user_data": "A" * 65532,
    "tags": ["tag"],
    "networks": "none",
}


@contextlib.contextmanager
def _repeating(*requests):
    """Yields a count of the replies' statuses."""
    statuses, lock, done = collections.Counter(), threading.Lock(), threading.Event()

    def repeat(request):
        while not done.is_set():
            try:
                status = request().status_code
            except (ChunkedEncodingError, ConnectionLost):
                # The member's unread replies were past the API's limit of memory.
                status = "cut off"
            with lock:
                statuses[status] += 1

    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(repeat, requests[number % len(requests)]) for number in range(CLIENTS)]
        try:
            yield statuses
        finally:
            done.set()
    for client in clients:
        client.result()


@contextlib.contextmanager
def slow_connections(cloud, user):
    """Silent ones, half-sent headers, half-sent bodies of the largest size, and replies that are never read."""
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    server_id = user.boot(**BULK)["id"]
    headers = f"HTTP/1.1\r\nHost: x\r\nX-Auth-Token: {user.token}\r\n"
    openings = [
        "",
        "GET /v2.1/servers HTTP/1.1\r\nHo",
        f"POST /v2.1/servers {headers}Content-Length: {1 << 20}\r\n\r\n{' ' * 900_000}",
        f"GET /v2.1/servers/{server_id} {headers}\r\n",
    ]
    with contextlib.ExitStack() as stack:
        for number in range(SLOW_CONNECTIONS):
            client = stack.enter_context(socket.create_connection(("127.0.0.1", cloud.ports["api"]), TIMEOUT))
            # The API may have dropped it already.
            with contextlib.suppress(ConnectionError):
                client.sendall(openings[number % len(openings)].encode())
        yield collections.Counter(opened=SLOW_CONNECTIONS)


def large_servers(cloud, user):
    """Creates and deletes the largest servers, and lists them with the deleted ones."""
    create = _posting(user, user.server_body(**BULK))

    def churn():
        reply = create()
        return user.compute.delete(f"/servers/{reply.json()['server']['id']}") if reply.ok else reply

    user.create(min_count=5, **BULK)
    return _repeating(churn, lambda: user.compute.get("/servers/detail?changes-since=2020-01-01T00:00:00Z"))


def large_replies(cloud, user):
    """Shows the server that takes the longest to show."""
    hints = {"os:scheduler_hints": {"any": [[{}] * 20] * MAX_HINT_VALUES}}
    server_id = user.compute.post("/servers", user.server_body(**BULK) | hints, expect=202).json()["server"]["id"]
    return _repeating(lambda: user.compute.get(f"/servers/{server_id}"))


def large_pages(cloud, user):
    for number in range(40):
        add_keypair(user, f"key-{number}", f"{public_key()} {WIDE * 65000}")
    return _repeating(lambda: user.compute.get("/os-keypairs"))


def large_bodies(cloud, user):
    """The JSON that takes the most memory and time for its size."""
    return _repeating(_posting(user, user.server_body() | {"os:scheduler_hints": {"any": [{}] * 250_000}}))


def new_keys(cloud, user):
    """Each is generated, and then refused for its name."""
    return _repeating(lambda: user.compute.post("/os-keypairs", {"keypair": {"name": "key"}}, version="2.1"))


def actions(cloud, user):
    server_id = user.boot()["id"]
    return _repeating(lambda: user.act(server_id, "unlock", expect=None))


def console_logs(cloud, user):
    server_id = user.boot()["id"]
    return _repeating(lambda: user.act(server_id, "os-getConsoleOutput", {}, expect=None))


def _posting(user, body):
    data, headers = json.dumps(body).encode(), {"Content-Type": "application/json"}
    return functools.partial(user.compute.post, "/servers", data=data, headers=headers)


KINDS = {
    kind.__name__: kind
    for kind in (
        slow_connections, large_servers, large_replies, large_pages, large_bodies, new_keys, actions, console_logs
    )
}  # fmt: skip
