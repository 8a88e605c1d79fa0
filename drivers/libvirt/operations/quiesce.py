"""Freezing a guest's file systems through its agent. The host thaws them by itself if nobody asks it to in time."""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator

import libvirt

from wharfinger.common.model import Power
from wharfinger.drivers.base import DriverError, GuestRef, HypervisorUnavailable
from wharfinger.drivers.libvirt.guest_context import GuestContext
from wharfinger.drivers.libvirt.operations import agent

LOG = logging.getLogger(__name__)

# The tenant controls the agent, and by default libvirt waits for its reply forever.
AGENT_SECONDS = 45


class Freezer:
    def __init__(
        self, max_seconds: float, open_call: Callable[[GuestRef], contextlib.AbstractContextManager[GuestContext]]
    ) -> None:
        self.max_seconds = max_seconds
        self._open_call = open_call
        self._lock = threading.Lock()
        self._timers: dict[tuple[str, str | None], threading.Timer] = {}

    def freeze(self, call: GuestContext) -> None:
        """The agent may still freeze the guest after this fails, so the caller must always thaw."""
        # An agent that is frozen refuses to freeze.
        self.thaw(call)
        found = call.wait_until_idle()
        if not (found.active and found.power is Power.RUNNING and agent.is_connected(found.active)):
            raise DriverError("The guest's file systems cannot be frozen, since it runs no QEMU guest agent.")
        call.update_record(frozen=True)
        self.watch(call.guest)
        with _asking_agent(found.active, "freeze"):
            found.active.fsFreeze()

    def thaw(self, call: GuestContext) -> bool:
        """Returns whether the file systems were still frozen."""
        found, thawed = call.find(), 0
        if found and found.frozen:
            if found.active and agent.is_connected(found.active):
                with _asking_agent(found.active, "thaw"):
                    thawed = found.active.fsThaw()
            call.registry.record_thawed(call.guest)
        self._stop_timer(call.guest)
        return thawed > 0

    @contextlib.contextmanager
    def quiesced(self, call: GuestContext) -> Iterator[None]:
        """Freeze the guest while a snapshot is started. A failure is an error only if the image requires quiescing."""
        found = call.require()
        machine = found.record and found.record.machine
        if not (machine and found.power is Power.RUNNING and (machine.guest_agent or machine.requires_quiesce)):
            yield
            return
        try:
            with _log_errors(call.guest, unless=machine.requires_quiesce):
                self.freeze(call)
            yield
        finally:
            with _log_errors(call.guest):
                self.thaw(call)

    def watch(self, guest: GuestRef) -> None:
        """Start the timer of a frozen guest, unless it is running. So it starts again after a restart or a failure."""
        with self._lock:
            if (key := (guest.server_id, guest.claim_id)) not in self._timers:
                self._timers[key] = timer = threading.Timer(self.max_seconds, self._thaw_on_timeout, [guest])
                timer.daemon = True
                timer.start()

    def close(self) -> None:
        with self._lock:
            for timer in self._timers.values():
                timer.cancel()

    def _thaw_on_timeout(self, guest: GuestRef) -> None:
        LOG.warning("Server %s has been frozen for too long, and is thawed.", guest.server_id)
        try:
            with self._open_call(guest) as call:
                self.thaw(call)
        except (DriverError, HypervisorUnavailable) as error:
            LOG.warning("Server %s: %s", guest.server_id, error)
            self._stop_timer(guest)

    def _stop_timer(self, guest: GuestRef) -> None:
        with self._lock:
            if timer := self._timers.pop((guest.server_id, guest.claim_id), None):
                timer.cancel()


@contextlib.contextmanager
def _asking_agent(domain: libvirt.virDomain, verb: str) -> Iterator[None]:
    domain.agentSetResponseTimeout(AGENT_SECONDS)
    try:
        yield
    except libvirt.libvirtError as error:
        LOG.warning("Server %s: its agent could not %s: %r", domain.UUIDString(), verb, str(error)[:200])
        raise DriverError(f"The guest's agent did not {verb} its file systems.") from error


@contextlib.contextmanager
def _log_errors(guest: GuestRef, *, unless: bool = False) -> Iterator[None]:
    try:
        yield
    except DriverError as error:
        if unless:
            raise
        LOG.info("Server %s: the snapshot goes on: %s", guest.server_id, error)
