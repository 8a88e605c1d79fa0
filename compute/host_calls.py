"""What the host is asked about itself: its uptime, and to fetch an image before any guest needs it."""

import concurrent.futures
import threading

from wharfinger.common.concurrency.actor import Runtime
from wharfinger.common.errors import Unreachable
from wharfinger.common.model import Image
from wharfinger.common.protocol.host_calls import CALL_SECONDS, AskUptime, Cached, CacheImage, Uptime
from wharfinger.common.protocol.messages import Failure
from wharfinger.drivers.base import Driver, DriverError, HypervisorUnavailable

Chore = AskUptime | CacheImage


class Chores:
    """It is called on the bus's threads."""

    def __init__(self, driver: Driver, runtime: Runtime) -> None:
        self._driver = driver
        self._fetcher = runtime.workers("precache", 1)
        self._lock = threading.Lock()
        # By the image's ID, until the outcome has been told.
        self._fetches: dict[str, concurrent.futures.Future[None]] = {}

    def answer(self, chore: Chore) -> Uptime | Cached | Failure:
        try:
            return Uptime(self._driver.uptime()) if isinstance(chore, AskUptime) else self._cache(chore)
        except (DriverError, HypervisorUnavailable, Unreachable) as error:
            return Failure(str(error))

    def _cache(self, asked: CacheImage) -> Cached:
        image = asked.image
        with self._lock:
            fetch = self._fetches.get(image.id)
            # An outcome that nobody came back for may be days old, so a new request does not get it.
            if fetch is None or (fetch.done() and not asked.waiting):
                fetch = self._fetches[image.id] = concurrent.futures.Future()
                self._fetcher.submit(lambda: self._fetch(image, fetch))
        if not concurrent.futures.wait([fetch], CALL_SECONDS / 2).done:
            return Cached(done=False)
        with self._lock:
            self._fetches.pop(image.id, None)
        fetch.result()
        return Cached(done=True)

    def _fetch(self, image: Image, fetch: concurrent.futures.Future[None]) -> None:
        try:
            self._driver.cache_image(image)
        except Exception as error:  # noqa: BLE001 - it is raised again to whoever asks
            fetch.set_exception(error)
        else:
            fetch.set_result(None)
