"""The API requests that the scale benchmark's users send."""

import contextlib
import json
import statistics
import threading
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from bench.load.client import RequestFailed, first_image_id, login
from bench.load.servers import Servers
from bench.scale.cloud import TIMEOUT_SECONDS

FLAVOR_ID = "1"
PAGE_REPEATS = 11


class User:
    def __init__(self, folder: Path, cloud: str) -> None:
        services = login(folder / "clouds.yaml", cloud, TIMEOUT_SECONDS)
        self._compute = services["compute"]
        self._image_id = first_image_id(services["image"])

    def disable_hosts(self) -> None:
        for service in self._compute.call("GET", "/os-services?binary=nova-compute")["services"]:
            self._compute.call("PUT", f"/os-services/{service['id']}", {"status": "disabled"})

    def create(self, count: int) -> None:
        Servers(self._compute, self._image_id, FLAVOR_ID, poll=0).create("vm", min_count=count)

    def boot(self, poll: float) -> str:
        return Servers(self._compute, self._image_id, FLAVOR_ID, poll).boot("bench", TIMEOUT_SECONDS)

    def boot_many(self, count: int, at_once: int) -> None:
        with ThreadPoolExecutor(at_once) as pool:
            list(pool.map(self.boot, [1.0] * count))

    @contextlib.contextmanager
    def booting_meanwhile(self) -> Iterator[list[float]]:
        """Boot servers one at a time in the background. The yielded list collects the seconds that each took."""
        seconds: list[float] = []
        stop = threading.Event()

        def keep_booting() -> None:
            while not (seconds and stop.is_set()):
                began = time.monotonic()
                self.boot(0.1)
                seconds.append(time.monotonic() - began)
                stop.wait(0.5)

        with ThreadPoolExecutor(1) as pool:
            booting = pool.submit(keep_booting)
            try:
                yield seconds
            finally:
                stop.set()
            booting.result()

    def page_seconds(self, query: str, length: int) -> float:
        """The median time to fetch a page, which must have `length` servers."""
        seconds = []
        for _ in range(PAGE_REPEATS):
            began = time.monotonic()
            page = self._compute.expect(200, "GET", f"/servers/detail?{query}").data
            seconds.append(time.monotonic() - began)
        if (listed := len(json.loads(page)["servers"])) != length:
            raise RequestFailed(f"The page has {listed} servers, not {length}.")
        return statistics.median(seconds)

    def audit(self, path: str) -> Counter[str]:
        """Run an audit, and return its counts of what it compared. Any finding ends the benchmark."""
        compared: Counter[str] = Counter()
        marker: int | None = 0
        while marker is not None:
            page = self._compute.call("GET", f"/wharfinger{path}?marker={marker}")
            if page["findings"]:
                raise RequestFailed(f"The audit found inconsistencies: {page['findings'][:3]}")
            compared.update(page["compared"])
            marker = page["next_marker"]
        return compared
