"""Running reconcile tasks. Each service has its own threads, so a slow service delays only the tasks that need it."""

import threading
from collections.abc import Callable, Iterable
from typing import Any

from wharfinger.common import request_ids
from wharfinger.common.concurrency.actor import Runtime
from wharfinger.common.concurrency.fair_queue import FairQueue
from wharfinger.conductor.engine.events import ReconcileResult, ReconcileTask
from wharfinger.conductor.reconcilers.base import Reconciler
from wharfinger.conductor.reconcilers.images import ImageReconciler, Images
from wharfinger.conductor.reconcilers.ports import Network, PortReconciler
from wharfinger.conductor.reconcilers.volumes import VolumeReconciler, Volumes

TASKS_AT_ONCE = 8
# A task's lease and its operation's deadline run while it is queued, so a project with this many starts no more.
MAX_BACKLOG = 50
# A service that frees no thread for this long is down, not busy. Work that does not need it must continue.
STUCK_SECONDS = 10.0


class ReconcileWorkers:
    def __init__(self, runtime: Runtime, network: Network, images: Images, volumes: Volumes) -> None:
        now = runtime.now
        # By the kind of attachment.
        self._pools = {
            "port": _ServicePool(runtime, "ports", lambda task: PortReconciler(network, now, task)),
            "image": _ServicePool(runtime, "images", lambda task: ImageReconciler(images, volumes, now, task)),
            "volume": _ServicePool(runtime, "volumes", lambda task: VolumeReconciler(volumes, now, task)),
        }

    @property
    def backlogged(self) -> set[str]:
        return {project_id for pool in self._pools.values() for project_id in pool.backlogged}

    def send(self, tasks: Iterable[ReconcileTask]) -> None:
        for task in tasks:
            self._pools[task.attachment.kind].add(task)


class _ServicePool:
    """The threads for one service. Projects are served round-robin.

    A thread picks its task only when it is free, and does not wait for the conductor's main thread.
    """

    def __init__(self, runtime: Runtime, name: str, prepare: Callable[[ReconcileTask], Reconciler[Any]]) -> None:
        self._workers = runtime.workers(name, TASKS_AT_ONCE)
        self._now = runtime.now
        self._prepare = prepare
        self._lock = threading.Lock()
        self._waiting: FairQueue[ReconcileTask] = FairQueue()
        self._last_started_at = 0.0

    @property
    def backlogged(self) -> set[str]:
        with self._lock:
            return (
                self._waiting.owners(at_least=MAX_BACKLOG)
                if self._now() - self._last_started_at < STUCK_SECONDS
                else set()
            )

    def add(self, task: ReconcileTask) -> None:
        """The task replaces a queued task for the same attachment, whose lease has expired."""
        with self._lock:
            replaced = self._waiting.get(task.project_id, task.attachment.id)
            self._waiting.add(task.project_id, task.attachment.id, task)
        if not replaced:
            self._workers.submit(self._run_next)

    def _run_next(self) -> ReconcileResult:
        with self._lock:
            (task,) = self._waiting.take(1)
            self._last_started_at = self._now()
        with request_ids.serving(task.request_id):
            return self._prepare(task).run()
