"""Running errands. Each neighbour has its own threads, so that one that is slow delays only those who need it."""

import threading
from collections.abc import Callable, Iterable

from wharfinger.common.actor import Runtime
from wharfinger.conductor.errands import LeasedErrand
from wharfinger.conductor.events import Errand, ErrandDone
from wharfinger.conductor.images import ImageErrand, Images
from wharfinger.conductor.ports import Network, PortErrand
from wharfinger.conductor.turns import Turns
from wharfinger.conductor.volumes import VolumeErrand, Volumes

ERRANDS_AT_ONCE = 8
# An errand's lease and its operation's deadline run while it waits here, so a project with this many begins no more.
MANY = 50
# A neighbour that frees no thread for this long is away, and not just busy. Work that does not need it must go on.
STUCK_SECONDS = 10.0


class Runners:
    def __init__(self, runtime: Runtime, network: Network, images: Images, volumes: Volumes) -> None:
        now = runtime.now
        self._ports = _Lane(runtime, "ports", lambda errand: PortErrand(network, now, errand))
        self._images = _Lane(runtime, "images", lambda errand: ImageErrand(images, volumes, now, errand))
        self._volumes = _Lane(runtime, "volumes", lambda errand: VolumeErrand(volumes, now, errand))

    @property
    def crowded(self) -> set[str]:
        return self._ports.crowded | self._images.crowded | self._volumes.crowded

    def send(self, errands: Iterable[Errand]) -> None:
        for errand in errands:
            attachment = errand.attachment
            (self._ports if attachment.is_port else self._volumes if attachment.is_volume else self._images).add(errand)


class _Lane:
    """Projects take turns. A thread picks its errand only once it is free, and without waiting for the conductor's."""

    def __init__(self, runtime: Runtime, name: str, prepare: Callable[[Errand], LeasedErrand]) -> None:
        self._workers = runtime.workers(name, ERRANDS_AT_ONCE)
        self._now = runtime.now
        self._prepare = prepare
        self._lock = threading.Lock()
        self._waiting: Turns[Errand] = Turns()
        self._moved_at = 0.0

    @property
    def crowded(self) -> set[str]:
        with self._lock:
            return self._waiting.owners(at_least=MANY) if self._now() - self._moved_at < STUCK_SECONDS else set()

    def add(self, errand: Errand) -> None:
        """It takes the place of an earlier one for the attachment, whose lease has run out."""
        with self._lock:
            replaced = self._waiting.get(errand.project_id, errand.attachment.id)
            self._waiting.add(errand.project_id, errand.attachment.id, errand)
        if not replaced:
            self._workers.submit(self._run_next)

    def _run_next(self) -> ErrandDone:
        with self._lock:
            (errand,) = self._waiting.take(1)
            self._moved_at = self._now()
        return self._prepare(errand).run()
