"""Answering calls about the host itself: reading its uptime, and precaching an image."""

import concurrent.futures
import threading

from wharfinger.clients.image_gateway import HeldTickets
from wharfinger.common.concurrency.actor import Runtime
from wharfinger.common.errors import Unreachable
from wharfinger.common.model import Image
from wharfinger.common.protocol.host_calls import CALL_SECONDS, CacheImage, CacheStatus, GetUptime, Uptime
from wharfinger.common.protocol.messages import Failure
from wharfinger.drivers.base import Driver, DriverError, HypervisorUnavailable

HostCall = GetUptime | CacheImage


class HostCallHandler:
    """Answers host calls, on the bus's threads."""

    def __init__(self, driver: Driver, runtime: Runtime, tickets: HeldTickets) -> None:
        self._driver = driver
        self._tickets = tickets
        self._fetcher = runtime.workers("precache", 1)
        self._lock = threading.Lock()
        # Downloads by image ID, kept until their result has been returned.
        self._fetches: dict[str, concurrent.futures.Future[None]] = {}

    def answer(self, call: HostCall) -> Uptime | CacheStatus | Failure:
        try:
            return Uptime(self._driver.uptime()) if isinstance(call, GetUptime) else self._cache(call)
        except (DriverError, HypervisorUnavailable, Unreachable) as error:
            return Failure(str(error))

    def _cache(self, request: CacheImage) -> CacheStatus:
        image = request.image
        self._tickets.add(request.access)
        with self._lock:
            fetch = self._fetches.get(image.id)
            # A result that was never collected may be days old, so a new request starts a new download.
            if fetch is None or (fetch.done() and not request.waiting):
                fetch = self._fetches[image.id] = concurrent.futures.Future()
                self._fetcher.submit(lambda: self._fetch(image, fetch))
        if not concurrent.futures.wait([fetch], CALL_SECONDS / 2).done:
            return CacheStatus(done=False)
        with self._lock:
            self._fetches.pop(image.id, None)
        fetch.result()
        return CacheStatus(done=True)

    def _fetch(self, image: Image, fetch: concurrent.futures.Future[None]) -> None:
        try:
            self._driver.cache_image(image)
        except Exception as error:  # noqa: BLE001 - it is raised again to whoever asks
            fetch.set_exception(error)
        else:
            fetch.set_result(None)
