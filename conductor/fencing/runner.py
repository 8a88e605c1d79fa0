"""Running the open fences, and watching the confirmed ones. With neither, it only reads.

The state of a fence is in the database, so any conductor resumes it. Devices are called on worker threads.
"""

import copy
import functools
import logging
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from wharfinger.apidb.hosts import fences
from wharfinger.apidb.hosts.fences import FENCES, FencedHost, FenceStatus, HostFence
from wharfinger.apidb.hosts.nodes import update_host
from wharfinger.apidb.hosts.sites import Reach
from wharfinger.apidb.notifications import outbox
from wharfinger.apidb.notifications.notifier import no_request
from wharfinger.apidb.notifications.resources import changing_services
from wharfinger.common.concurrency.actor import Every, Runtime, isolated, of_type
from wharfinger.common.db.database import Database
from wharfinger.common.errors import Unreachable
from wharfinger.common.fence_agent import Deadline, DeviceError
from wharfinger.conductor.engine.settings import Settings
from wharfinger.conductor.fencing.advance import WRONG_DEVICE, Answer, Command, FenceStep, contradiction_seconds
from wharfinger.conductor.fencing.devices import Device, DeviceFolder, Devices

LOG = logging.getLogger(__name__)

CHECK_SECONDS = 1.0
# So that a mistake in the devices' files is logged before a fence needs them.
CHECK_FILES_SECONDS = 60.0
# After a start or a stall, the conductor first reads the cells' queued messages. They may say that a host is back.
STALL_SECONDS = 5.0
CATCH_UP_SECONDS = 2.0
# Threads start on demand. A device that hangs for ever can keep only a few of them.
THREADS = 1024
CALLS_PER_DEVICE = 3


class _Nudge:
    """A fence was requested."""


@dataclass(frozen=True)
class _Call:
    fence: HostFence
    command: Command
    deadline: Deadline

    def answer(self, *, is_off: bool = False, error: str = "") -> Answer:
        return Answer(self.fence.id, self.fence.host_id, self.fence.calls, self.command, is_off, error)


class FenceRunner:
    def __init__(
        self, database: Database, settings: Settings, runtime: Runtime, devices: Callable[[], Devices] | None = None
    ) -> None:
        self._database = database
        self._settings = settings
        self._runtime = runtime
        self._devices = devices or DeviceFolder(settings.fence_devices_path, runtime.now)
        self._workers = runtime.workers("fence", THREADS)
        self._checks = Every(CHECK_SECONDS)
        self._file_checks = Every(CHECK_FILES_SECONDS)
        self._has_open = False
        # The unbroken period in which this conductor has been reading the fences.
        self._since = self._until = float("-inf")
        # By fence ID and status: what the host's heartbeats say, and since when.
        self._heard: dict[tuple[str, FenceStatus], tuple[Reach, float]] = {}
        # The calls that have not timed out, by fence ID and number.
        self._awaited: dict[tuple[str, int], _Call] = {}
        # The calls that have not returned, by host ID.
        self._running: Counter[str] = Counter()
        # These run in a fence's transaction, with its host locked. An objection is asked for before each step of an
        # automatic fence. It withdraws the fence, or, once a power-off has been sent, prevents another.
        self.on_confirmed: Callable[[sa.Connection, HostFence], None] = lambda connection, fence: None
        self.objection: Callable[[sa.Connection, HostFence], str | None] = lambda connection, fence: None

    def has_device(self, host_name: str) -> bool:
        return host_name in self._devices().by_host

    def nudge(self) -> None:
        """Start a fence that was just committed, without waiting for the next check."""
        self._runtime.post([_Nudge()])

    def tick(self, now: float) -> None:
        if self._file_checks.due(now):
            self._devices()
        for key, call in list(self._awaited.items()):
            try:
                call.deadline.remaining()
            except DeviceError as missed:
                del self._awaited[key]
                self._step(call.fence, call.answer(error=str(missed)))
        if self._checks.due(now) or self._has_open:
            self._check()

    def handle(self, items: Sequence[object]) -> None:
        answers = of_type(Answer, items)
        self._running -= Counter(answer.host_id for answer in answers)
        for answer in answers:
            if call := self._awaited.pop((answer.fence_id, answer.number), None):
                self._step(call.fence, answer)
        if of_type(_Nudge, items):
            self._check()

    def _check(self) -> None:
        def load(connection: sa.Connection) -> tuple[list[HostFence], dict[str, FencedHost]]:
            watched = fences.load_open(connection) + fences.load_heard_again(connection)
            return watched, fences.load_hosts(connection, {fence.host_id for fence in watched})

        watched, hosts = self._database.read(load)
        now = self._runtime.now()
        self._has_open = any(fence.active_for for fence in watched)
        if not 0 <= now - self._until <= STALL_SECONDS:
            self._since, self._heard = now, {}
        self._until = now
        self._heard = {
            (fence.id, fence.status): self._heard_since(fence, hosts[fence.host_id], now)
            for fence in watched
            if fence.host_id in hosts
        }
        if not self._is_caught_up(now):
            return
        for fence in watched:
            host = hosts.get(fence.host_id)
            if not fence.active_for:
                if self._is_contradicted(fence, host, now):
                    self._contradict(fence)
                continue
            trial = self._new_step(fence, host, now)
            trial.advance()
            if trial.fence != fence:
                self._step(fence)

    def _is_caught_up(self, now: float) -> bool:
        return now - self._since >= CATCH_UP_SECONDS and now - self._until <= STALL_SECONDS

    def _heard_since(self, fence: HostFence, host: FencedHost, now: float) -> tuple[Reach, float]:
        heard = host.heard(now, self._settings.service_down_time)
        before = self._heard.get((fence.id, fence.status))
        return before if before and before[0] is heard else (heard, now)

    def _new_step(self, fence: HostFence, host: FencedHost | None, now: float) -> FenceStep:
        no_device = None
        if not self.has_device(fence.host):
            no_device = self._devices().why_none(fence.host)
        elif self._running[fence.host_id] >= CALLS_PER_DEVICE:
            no_device = "The device has not answered its earlier calls."
        unchanged_for = now - self._heard_since(fence, host, now)[1] if host else 0
        return FenceStep(
            fence=copy.copy(fence),
            host=host,
            settings=self._settings,
            now=now,
            unchanged_for=unchanged_for,
            no_device=no_device,
        )

    def _step(self, seen: HostFence, answer: Answer | None = None) -> None:
        def transaction(connection: sa.Connection) -> tuple[HostFence, FenceStep, Command | None] | None:
            host = fences.lock_host(connection, seen.host_id)
            fence = next(iter(FENCES.having(connection, "active_for", [seen.host_id])), None)
            now = self._runtime.now()
            if fence is None or fence.id != seen.id or not self._is_caught_up(now):
                return None
            step = self._new_step(fence, host, now)
            step.objection = self.objection(connection, fence) if fence.automatic and host else None
            command = step.advance(answer)
            FENCES.save(connection, [fence], [step.fence])
            if step.fence.status is FenceStatus.CONFIRMED:
                self._update_host(connection, fence.host_id, now, forced_down=True, fence_id=fence.id)
                self.on_confirmed(connection, step.fence)
            return fence, step, command

        with isolated(f"The fence {seen.id} of host {seen.host}"):
            device = self._devices().by_host.get(seen.host)
            if committed := self._database.write(transaction):
                before, step, command = committed
                _log_change(before, step.fence)
                if command and device:
                    deadline = Deadline(self._runtime.now, step.now, self._settings.fence_device_timeout)
                    self._start(device, _Call(step.fence, command, deadline))

    def _start(self, device: Device, call: _Call) -> None:
        def job() -> Answer:
            try:
                if call.command is Command.READ:
                    return call.answer(is_off=device.is_off(call.deadline))
                # This machine's own clock stands still while the machine is suspended.
                self._runtime.set_clock()
                device.power_off(call.deadline)
            except (DeviceError, Unreachable) as error:
                return call.answer(error=str(error))
            return call.answer()

        self._awaited[call.fence.id, call.fence.calls] = call
        self._running[call.fence.host_id] += 1
        self._workers.submit(job)

    def _is_contradicted(self, fence: HostFence, host: FencedHost | None, now: float) -> bool:
        if host is None or host.fence_id != fence.id or host.boot_id != fence.boot_id:
            return False
        heard, since = self._heard_since(fence, host, now)
        return heard is Reach.UP and now - since >= contradiction_seconds(self._settings)

    def _contradict(self, fence: HostFence) -> None:
        """The host was only cut off. It must not stay forced down, which states that it is off."""

        def transaction(connection: sa.Connection) -> HostFence:
            host, now, after = fences.lock_host(connection, fence.host_id), self._runtime.now(), copy.copy(fence)
            if self._is_contradicted(fence, host, now):
                after.end(FenceStatus.CONTRADICTED, now, WRONG_DEVICE)
                FENCES.save(connection, [fence], [after])
                self._update_host(connection, fence.host_id, now, forced_down=False)
            return after

        _log_change(fence, self._database.write(transaction))

    def _update_host(self, connection: sa.Connection, host_id: str, now: float, **values: object) -> None:
        notifier = outbox.notifier(connection, self._settings.notifications, no_request(now))
        with changing_services(connection, notifier, [host_id]):
            update_host(connection, host_id, now, **values)


def _log_change(before: HostFence, fence: HostFence) -> None:
    log = functools.partial(LOG.warning, "%s: The fence %s of host %s is %s. %s", fence.request.id, fence.id)
    if fence.status is not before.status or fence.cause not in ("", before.cause):
        log(fence.host, fence.status, fence.cause)
