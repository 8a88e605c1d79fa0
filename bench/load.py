"""A load driver for checkouts without the peer's loadgen.py. It works as that does, and reports in the same form."""

import statistics
import time
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import msgspec
import urllib3
import yaml

T = TypeVar("T")
Phase = dict[str, Any]

PATIENCE_SECONDS = 600


class Failed(Exception):
    pass


class Client:
    """Logs in to one cloud of a clouds.yaml. It keeps its connections, retries nothing, and is safe for threads."""

    def __init__(self, clouds: Path, cloud: str) -> None:
        self._pool = urllib3.PoolManager(maxsize=1024, retries=False, timeout=PATIENCE_SECONDS)
        auth = yaml.safe_load(clouds.read_text())["clouds"][cloud]["auth"]
        domain = {"id": "default"}
        user = {"name": auth["username"], "password": auth["password"], "domain": domain}
        identity = {"methods": ["password"], "password": {"user": user}}
        scope = {"project": {"name": auth["project_name"], "domain": domain}}
        login = {"auth": {"identity": identity, "scope": scope}}
        reply = self._pool.request("POST", f"{auth['auth_url']}/auth/tokens", json=login)
        self._headers = {"X-Auth-Token": reply.headers["X-Subject-Token"], "OpenStack-API-Version": "compute 2.100"}
        self._urls = {
            service["type"]: endpoint["url"].rstrip("/")
            for service in reply.json()["token"]["catalog"]
            for endpoint in service["endpoints"]
            if endpoint["interface"] == "public"
        }

    def send(self, method: str, path: str, body: object = None, service: str = "compute") -> urllib3.BaseHTTPResponse:
        return self._pool.request(method, self._urls[service] + path, json=body, headers=self._headers)

    def fetch(self, method: str, path: str, body: object = None, service: str = "compute") -> bytes:
        reply = self.send(method, path, body, service)
        if reply.status >= 300:
            raise Failed(f"{method} {reply.status}")
        return reply.data

    def read(self, method: str, path: str, body: object = None, service: str = "compute") -> Any:
        data = self.fetch(method, path, body, service)
        return msgspec.json.decode(data) if data else None

    def any_image(self) -> str:
        return str(self.read("GET", "/v2/images", service="image")["images"][0]["id"])

    def status(self, server_id: str) -> str:
        reply = self.send("GET", f"/servers/{server_id}")
        return str(reply.json()["server"]["status"]) if reply.status == 200 else f"GET {reply.status}"

    def await_status(self, server_id: str, wanted: str, poll: float) -> None:
        deadline = time.monotonic() + PATIENCE_SECONDS
        while time.monotonic() < deadline:
            time.sleep(poll)
            if (status := self.status(server_id)) == wanted:
                return
            if status == "ERROR" or status.startswith("GET"):
                raise Failed(status)
        raise Failed("timed out")

    def boot(self, image_id: str, flavor_id: str, poll: float) -> str:
        server = {"name": "bench", "imageRef": image_id, "flavorRef": flavor_id, "networks": "none"}
        server_id: str = self.read("POST", "/servers", {"server": server})["server"]["id"]
        self.await_status(server_id, "ACTIVE", poll)
        return server_id

    def delete(self, server_id: str, poll: float) -> None:
        self.read("DELETE", f"/servers/{server_id}")
        self.await_status(server_id, "GET 404", poll)


def measure(task: Callable[[T], object], items: Iterable[T], concurrency: int = 1) -> Phase:
    errors: list[str] = []

    def timed(item: T) -> float | None:
        began = time.monotonic()
        try:
            task(item)
        except (Failed, urllib3.exceptions.HTTPError) as error:
            errors.append(str(error))
            return None
        return time.monotonic() - began

    began = time.monotonic()
    with ThreadPoolExecutor(concurrency) as pool:
        seconds = [taken for taken in pool.map(timed, items) if taken is not None]
    return {
        "done": len(seconds),
        "errors": dict(Counter(errors)),
        "per_s": len(seconds) / (time.monotonic() - began),
        "p50_ms": 1000 * statistics.median(seconds or [0]),
    }


def life_cycle(
    client: Client, flavor_id: str, count: int, concurrency: int, poll: float, lists: int = 0
) -> dict[str, Phase]:
    """Boot the servers, show some, list them, and delete them."""
    image_id, made = client.any_image(), list[str]()
    phases = {"boot": measure(lambda _: made.append(client.boot(image_id, flavor_id, poll)), range(count), concurrency)}
    shown = (made * 100)[:100]
    phases["show"] = measure(lambda server_id: client.read("GET", f"/servers/{server_id}"), shown, concurrency)
    if lists:
        path = "/servers/detail?limit=1000"
        phases["detail"] = measure(lambda _: client.fetch("GET", path), range(lists))
        phases["detail"]["items"] = len(client.read("GET", path)["servers"])
    phases["delete"] = measure(lambda server_id: client.delete(server_id, poll), made, concurrency)
    return phases
