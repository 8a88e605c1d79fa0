"""The scenario for the Compute API: boot servers, show them, list them and delete them."""

import itertools
import time
import uuid
from collections.abc import Callable, Iterable
from typing import TypeVar

from bench.load.client import Endpoint, RequestFailed
from bench.load.phases import Recorder

T = TypeVar("T")

SHOWS = 100


class Servers:
    """Creates servers of one image and flavor, without a network, and polls their status every `poll` seconds."""

    def __init__(self, compute: Endpoint, image_id: str, flavor_id: str, poll: float) -> None:
        self.compute = compute
        self._spec = {"imageRef": image_id, "flavorRef": flavor_id, "networks": "none"}
        self._poll = poll
        # A list, because appending is safe for threads.
        self.polled: list[str] = []

    def create(self, name: str, **fields: object) -> str:
        response = self.compute.expect(202, "POST", "/servers", {"server": {"name": name, **self._spec, **fields}})
        return str(response.json()["server"]["id"])

    def boot(self, name: str, timeout: float = 600) -> str:
        server_id = self.create(name)
        self.wait_for(server_id, "ACTIVE", time.monotonic() + timeout)
        return server_id

    def delete(self, server_id: str, deadline: float) -> None:
        self.compute.expect(204, "DELETE", f"/servers/{server_id}")
        self.wait_for(server_id, "GET 404", deadline)

    def wait_for(self, server_id: str, expected: str, deadline: float) -> None:
        while time.monotonic() < deadline:
            time.sleep(self._poll)
            response = self.compute.send("GET", f"/servers/{server_id}")
            self.polled.append(server_id)
            status = response.json()["server"]["status"] if response.status == 200 else f"GET {response.status}"
            if status == expected:
                return
            if response.status != 200 or (status == "ERROR" and expected == "ACTIVE"):
                raise RequestFailed(status)
        raise RequestFailed("timed out")


def life_cycle(recorder: Recorder, servers: Servers, count: int, lists: int = 0) -> None:
    """Record the phases `boot`, `show` and `delete`. With `lists`, also list the servers so many times in each form."""
    prefix, created = f"loadgen-{uuid.uuid4().hex[:8]}", list[str]()

    def run_polling(name: str, task: Callable[[T], None], items: Iterable[T]) -> None:
        servers.polled.clear()
        phase = recorder.run_tasks(name, task, items)
        phase.polls = len(servers.polled)

    def boot(number: int) -> None:
        created.append(server_id := servers.create(f"{prefix}-{number}"))
        servers.wait_for(server_id, "ACTIVE", recorder.deadline)

    def show(server_id: str) -> None:
        servers.compute.expect(200, "GET", f"/servers/{server_id}")

    try:
        run_polling("boot", boot, range(count))
        recorder.run_tasks("show", show, itertools.islice(itertools.cycle(created), SHOWS))
        if lists:
            recorder.repeat_get("detail", servers.compute, "/servers/detail?limit=1000", "servers", lists)
            recorder.repeat_get("index", servers.compute, "/servers?limit=1000", "servers", lists)
    finally:
        run_polling("delete", lambda server_id: servers.delete(server_id, recorder.deadline), created)
