"""What users do, through the API."""

import contextlib
import statistics
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import msgspec
import urllib3
import yaml

from bench.scale.cloud import wait_until

PAGE_REPEATS = 11


class User:
    def __init__(self, folder: Path, cloud: str) -> None:
        self._pool = urllib3.PoolManager(maxsize=256, retries=False)
        auth = yaml.safe_load((folder / "clouds.yaml").read_text())["clouds"][cloud]["auth"]
        user = {"name": auth["username"], "password": auth["password"], "domain": {"id": "default"}}
        login = {
            "identity": {"methods": ["password"], "password": {"user": user}},
            "scope": {"project": {"name": auth["project_name"], "domain": {"id": "default"}}},
        }
        reply = self._pool.request("POST", f"{auth['auth_url']}/auth/tokens", json={"auth": login})
        token = reply.json()["token"]
        self.project_id: str = token["project"]["id"]
        self._urls = {service["type"]: service["endpoints"][0]["url"] for service in token["catalog"]}
        self._headers = {"X-Auth-Token": reply.headers["X-Subject-Token"], "OpenStack-API-Version": "compute 2.100"}
        self._image_id = self.ask("GET", "/v2/images?name=demo", service="image")["images"][0]["id"]

    def send(self, method: str, path: str, body: object = None, service: str = "compute") -> bytes:
        reply = self._pool.request(method, self._urls[service] + path, json=body, headers=self._headers)
        if reply.status >= 300:
            raise SystemExit(f"{method} {path}: {reply.status} {reply.data[:300]!r}")
        return reply.data

    def ask(self, method: str, path: str, body: object = None, service: str = "compute") -> Any:
        return msgspec.json.decode(self.send(method, path, body, service))

    def disable_hosts(self) -> None:
        for service in self.ask("GET", "/os-services")["services"]:
            self.send("PUT", f"/os-services/{service['id']}", {"status": "disabled"})

    def create(self, count: int = 1) -> str:
        spec = {"name": "vm", "imageRef": self._image_id, "flavorRef": "1", "networks": "none", "min_count": count}
        return str(self.ask("POST", "/servers", {"server": spec})["server"]["id"])

    def boot(self, poll: float) -> str:
        server_id = self.create()

        def is_active() -> bool:
            server = self.ask("GET", f"/servers/{server_id}")["server"]
            if server["status"] == "ERROR":
                raise SystemExit(f"A boot failed: {server['fault']}")
            return bool(server["status"] == "ACTIVE")

        time.sleep(poll)
        wait_until(is_active, "a boot", poll)
        return server_id

    def boot_many(self, count: int, at_once: int) -> None:
        with ThreadPoolExecutor(at_once) as pool:
            list(pool.map(self.boot, [1.0] * count))

    @contextlib.contextmanager
    def booting_meanwhile(self) -> Iterator[list[float]]:
        """One server at a time. The list fills with the seconds that each took."""
        seconds: list[float] = []
        enough = threading.Event()

        def keep_booting() -> None:
            while not (seconds and enough.is_set()):
                began = time.monotonic()
                self.boot(0.1)
                seconds.append(time.monotonic() - began)
                enough.wait(0.5)

        with ThreadPoolExecutor(1) as pool:
            booting = pool.submit(keep_booting)
            try:
                yield seconds
            finally:
                enough.set()
            booting.result()

    def page_seconds(self, query: str) -> float:
        """The median."""
        seconds = []
        for _ in range(PAGE_REPEATS):
            began = time.monotonic()
            self.send("GET", f"/servers/detail?{query}")
            seconds.append(time.monotonic() - began)
        return statistics.median(seconds)

    def audit(self, path: str) -> Counter[str]:
        """What was compared. Any finding ends the run."""
        compared: Counter[str] = Counter()
        marker = 0
        while marker is not None:
            page = self.ask("GET", f"/wharfinger{path}?marker={marker}")
            if page["findings"]:
                raise SystemExit(f"The books do not balance: {page['findings'][:3]}")
            compared.update(page["compared"])
            marker = page["next_marker"]
        return compared
