"""The heaviest loads that one project member can put on a test cloud's API within the default quota.

Each kind of load is a context manager, and continues until the context is left.
"""

import collections
import contextlib
import functools
import json
import resource
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from requests import Response
from requests.exceptions import ChunkedEncodingError
from requests.exceptions import ConnectionError as ConnectionLost

from harness import Cloud, User
from harness.keypairs import add_keypair, public_key
from harness.waiting import TIMEOUT
from wharfinger.api.routes.servers.create.destination import MAX_HINT_VALUES

Request = Callable[[], Response]
# How often each HTTP status, or other outcome, occurred.
Statuses = collections.Counter[int | str]
Load = contextlib.AbstractContextManager[Statuses]

CLIENTS = 48
SLOW_CONNECTIONS = 1000
# It takes four bytes in UTF-8, and makes Python use four bytes for every character of its string.
WIDE = "\N{SHIP}"
BULK = {
    "metadata": {f"{number:0255}": WIDE * 255 for number in range(128)},
    "user_data": "A" * 65532,
    "tags": ["tag"],
    "networks": "none",
}


@contextlib.contextmanager
def _repeating(*requests: Request) -> Iterator[Statuses]:
    """Yields a count of the replies' statuses."""
    statuses, lock, done = Statuses(), threading.Lock(), threading.Event()

    def repeat(request: Request) -> None:
        while not done.is_set():
            try:
                status: int | str = request().status_code
            except (ChunkedEncodingError, ConnectionLost):
                # The member's unread replies exceeded the API's memory limit.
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
def slow_connections(cloud: Cloud, user: User) -> Iterator[Statuses]:
    """Idle connections, half-sent headers, half-sent bodies of the largest size, and replies that are never read."""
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
        yield Statuses({"opened": SLOW_CONNECTIONS})


def large_servers(cloud: Cloud, user: User) -> Load:
    """Creates and deletes the largest servers, and lists them with the deleted ones."""
    create = _posting(user, user.server_body(**BULK))

    def churn() -> Response:
        reply = create()
        return user.compute.delete(f"/servers/{reply.json()['server']['id']}") if reply.ok else reply

    user.create(min_count=5, **BULK)
    return _repeating(churn, lambda: user.compute.get("/servers/detail?changes-since=2020-01-01T00:00:00Z"))


def large_replies(cloud: Cloud, user: User) -> Load:
    """Shows the server that takes the longest to show."""
    hints: dict[str, object] = {"os:scheduler_hints": {"any": [[{}] * 20] * MAX_HINT_VALUES}}
    server_id = user.compute.post("/servers", user.server_body(**BULK) | hints, expect=202).json()["server"]["id"]
    return _repeating(lambda: user.compute.get(f"/servers/{server_id}"))


def large_pages(cloud: Cloud, user: User) -> Load:
    for number in range(40):
        add_keypair(user, f"key-{number}", f"{public_key()} {WIDE * 65000}")
    return _repeating(lambda: user.compute.get("/os-keypairs"))


def large_bodies(cloud: Cloud, user: User) -> Load:
    """The JSON that takes the most memory and time for its size."""
    return _repeating(_posting(user, user.server_body() | {"os:scheduler_hints": {"any": [{}] * 250_000}}))


def new_keys(cloud: Cloud, user: User) -> Load:
    """Asks the API to generate key pairs, each of which is then rejected because its name is taken."""
    return _repeating(lambda: user.compute.post("/os-keypairs", {"keypair": {"name": "key"}}, version="2.1"))


def actions(cloud: Cloud, user: User) -> Load:
    server_id = user.boot()["id"]
    return _repeating(lambda: user.act(server_id, "unlock", expect=None))


def console_logs(cloud: Cloud, user: User) -> Load:
    server_id = user.boot()["id"]
    return _repeating(lambda: user.act(server_id, "os-getConsoleOutput", {}, expect=None))


def _posting(user: User, body: object) -> Request:
    data, headers = json.dumps(body).encode(), {"Content-Type": "application/json"}
    return functools.partial(user.compute.post, "/servers", data=data, headers=headers)


KINDS: dict[str, Callable[[Cloud, User], Load]] = {
    kind.__name__: kind
    for kind in (
        slow_connections, large_servers, large_replies, large_pages, large_bodies, new_keys, actions, console_logs
    )
}  # fmt: skip
