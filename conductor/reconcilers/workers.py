"""Running errands. Each neighbour has its own threads, so that one that is slow delays only those who need it."""

import threading
from collections.abc import Callable, Iterable

from wharfinger.common.concurrency.actor import Runtime
from wharfinger.common.concurrency.fair_queue import FairQueue
from wharfinger.conductor.engine.events import ReconcileResult, ReconcileTask
from wharfinger.conductor.reconcilers.base import Reconciler
from wharfinger.conductor.reconcilers.images import ImageReconciler, Images
from wharfinger.conductor.reconcilers.ports import Network, PortReconciler
from wharfinger.conductor.reconcilers.volumes import VolumeReconciler, Volumes

ERRANDS_AT_ONCE = 8
# An errand's lease and its operation's deadline run while it waits here, so a project with this many begins no more.
MANY = 50
# A neighbour that frees no thread for this long is away, and not just busy. Work that does not need it must go on.
STUCK_SECONDS = 10.0


class ReconcileWorkers:
    def __init__(self, runtime: Runtime, network: Network, images: Images, volumes: Volumes) -> None:
        now = runtime.now
        self._ports = _Lane(runtime, "ports", lambda task: PortReconciler(network, now, task))
        self._images = _Lane(runtime, "images", lambda task: ImageReconciler(images, volumes, now, task))
        self._volumes = _Lane(runtime, "volumes", lambda task: VolumeReconciler(volumes, now, task))

    @property
    def crowded(self) -> set[str]:
        return self._ports.crowded | self._images.crowded | self._volumes.crowded

    def send(self, tasks: Iterable[ReconcileTask]) -> None:
        for task in tasks:
            attachment = task.attachment
            (self._ports if attachment.is_port else self._volumes if attachment.is_volume else self._images).add(task)


class _Lane:
    """Projects take turns. A thread picks its errand only once it is free, and without waiting for the conductor's."""

    def __init__(self, runtime: Runtime, name: str, prepare: Callable[[ReconcileTask], Reconciler]) -> None:
        self._workers = runtime.workers(name, ERRANDS_AT_ONCE)
        self._now = runtime.now
        self._prepare = prepare
        self._lock = threading.Lock()
        self._waiting: FairQueue[ReconcileTask] = FairQueue()
        self._moved_at = 0.0

    @property
    def crowded(self) -> set[str]:
        with self._lock:
            return self._waiting.owners(at_least=MANY) if self._now() - self._moved_at < STUCK_SECONDS else set()

    def add(self, task: ReconcileTask) -> None:
        """It takes the place of an earlier one for the attachment, whose lease has run out."""
        with self._lock:
            replaced = self._waiting.get(task.project_id, task.attachment.id)
            self._waiting.add(task.project_id, task.attachment.id, task)
        if not replaced:
            self._workers.submit(self._run_next)

    def _run_next(self) -> ReconcileResult:
        with self._lock:
            (task,) = self._waiting.take(1)
            self._moved_at = self._now()
        return self._prepare(task).run()
