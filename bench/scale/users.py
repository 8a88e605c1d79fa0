"""What users do, through the API."""

import contextlib
import json
import statistics
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.load import Client, Failed

FLAVOR_ID = "1"
PAGE_REPEATS = 11


class User:
    def __init__(self, folder: Path, cloud: str) -> None:
        self._client = Client(folder / "clouds.yaml", cloud)
        self._image_id = self._client.any_image()

    def disable_hosts(self) -> None:
        for service in self._client.read("GET", "/os-services")["services"]:
            self._client.read("PUT", f"/os-services/{service['id']}", {"status": "disabled"})

    def create(self, count: int) -> None:
        spec = {"name": "vm", "imageRef": self._image_id, "flavorRef": FLAVOR_ID, "networks": "none"}
        self._client.read("POST", "/servers", {"server": spec | {"min_count": count}})

    def boot(self, poll: float) -> str:
        return self._client.boot(self._image_id, FLAVOR_ID, poll)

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

    def page_seconds(self, query: str, length: int) -> float:
        """The median, for a page that must have so many servers."""
        seconds = []
        for _ in range(PAGE_REPEATS):
            began = time.monotonic()
            page = self._client.fetch("GET", f"/servers/detail?{query}")
            seconds.append(time.monotonic() - began)
        if (listed := len(json.loads(page)["servers"])) != length:
            raise Failed(f"The page has {listed} servers, not {length}.")
        return statistics.median(seconds)

    def audit(self, path: str) -> Counter[str]:
        """What was compared. Any finding ends the run."""
        compared: Counter[str] = Counter()
        marker = 0
        while marker is not None:
            page = self._client.read("GET", f"/wharfinger{path}?marker={marker}")
            if page["findings"]:
                raise Failed(f"The books do not balance: {page['findings'][:3]}")
            compared.update(page["compared"])
            marker = page["next_marker"]
        return compared
