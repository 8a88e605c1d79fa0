"""What an open fence does next. It changes only the fence that it is given, and the runner commits that.

A fence reads the power, sends a power-off if it is on, and reads again until it is off. Each call is committed, with a
lease, before it is made. So `sent_at` is set before any power-off leaves, and a device that cannot even be read is
never sent one. The fence is confirmed when the device has read "off" and the host is no longer heard.
"""

import enum
from dataclasses import dataclass

from wharfinger.apidb.hosts.fences import FencedHost, FenceStatus, HostFence
from wharfinger.apidb.hosts.sites import Reach
from wharfinger.conductor.engine.settings import Settings

# The conductor that made a call records its timeout before the lease ends.
LEASE_MARGIN_SECONDS = 2.0
READ_AGAIN_SECONDS = 0.5
# Some devices lock an account after a few quick failures.
AFTER_ERROR_SECONDS = 3.0
# Some devices begin again at each power-off, so it is not sent with each reading.
RESEND_SECONDS = 15.0
# The time for another conductor, which may have the device, to take the fence.
NO_DEVICE_SECONDS = 3.0
# Nobody has repaired a host this soon after asking to fence it.
FRESH_SECONDS = 10.0

WRONG_DEVICE = (
    'The host went on sending heartbeats after its device read "off". The device is another machine\'s, and that '
    "machine may have lost its power."
)


class Command(enum.Enum):
    READ = enum.auto()
    POWER_OFF = enum.auto()


@dataclass(frozen=True)
class Answer:
    """The result of one call to a device."""

    fence_id: str
    host_id: str
    # The fence's `calls`, when this one was made.
    number: int
    command: Command
    is_off: bool = False
    error: str = ""


@dataclass(kw_only=True)
class FenceStep:
    fence: HostFence
    # None if the host's service has been deleted.
    host: FencedHost | None
    settings: Settings
    now: float
    # For how long this conductor has seen the host's heartbeats in their present state, with no break.
    unchanged_for: float
    # Why this conductor cannot call the device.
    no_device: str | None
    # Why automatic recovery no longer wants the fence.
    objection: str | None = None

    def advance(self, answer: Answer | None = None) -> Command | None:
        """Returns the call to make once the fence is committed."""
        fence, host = self.fence, self.host
        if host is None:
            self._give_up("The host's service was deleted.")
            return None
        # An answer counts only while its call holds the lease.
        if answer and (answer.number != fence.calls or fence.off_at is not None or self.now > fence.next_call_at):
            answer = None
        if host.boot_id != fence.boot_id:
            if not self._follows_restarts:
                self._give_up("The host or its daemon has restarted since the fence was requested.")
                return None
            if answer is None and self._must_wait:
                return None
            fence.boot_id = host.boot_id
            if answer and answer.is_off:
                # That may have been read before this boot.
                answer, fence.next_call_at = None, self.now
        heard = host.heard(self.now, self.settings.service_down_time)
        objection = self._objection(host) if fence.automatic else None
        if objection and fence.status is FenceStatus.PENDING:
            self._give_up(objection)
            return None
        is_on = answer is not None and self._record(answer)
        if fence.status is FenceStatus.VERIFYING:
            self._verify(heard)
            return None
        if is_on and not (objection or self.no_device or self._is_overdue) and self._power_off_is_due:
            fence.status, fence.sent_at = FenceStatus.POWERING_OFF, self.now
            return self._lease(Command.POWER_OFF)
        if self._must_wait:
            return None
        if self._is_overdue:
            limit = f"The power was not read as off within {self.settings.fence_timeout:g} s."
            self._give_up(" ".join(filter(None, [limit, objection or self.no_device or fence.cause])), failed=True)
        elif not self.no_device:
            return self._lease(Command.READ)
        elif not fence.calls and self.now - fence.request.now >= NO_DEVICE_SECONDS:
            self._give_up(self.no_device, failed=True)
        return None

    @property
    def _lease_seconds(self) -> float:
        return self.settings.fence_device_timeout + LEASE_MARGIN_SECONDS

    @property
    def _must_wait(self) -> bool:
        """A time that is further ahead was stored before the clock was set back."""
        return 0 < self.fence.next_call_at - self.now <= 2 * self._lease_seconds

    @property
    def _follows_restarts(self) -> bool:
        """Otherwise a daemon that keeps restarting, or claims to, would keep an operator from cutting its power."""
        fence = self.fence
        is_fresh = abs(self.now - fence.request.now) <= FRESH_SECONDS
        return is_fresh and not fence.automatic and fence.status is FenceStatus.PENDING

    @property
    def _is_overdue(self) -> bool:
        """An outage of ours does not extend the limit, because an old request may be for a host that was repaired."""
        return abs(self.now - self.fence.request.now) > self.settings.fence_timeout

    @property
    def _power_off_is_due(self) -> bool:
        sent_at = self.fence.sent_at
        return sent_at is None or bool(self.fence.cause) or abs(self.now - sent_at) >= RESEND_SECONDS

    def _objection(self, host: FencedHost) -> str | None:
        if host.up:
            return "The host is up again."
        if host.cell_is_silent(self.now, self.settings.service_down_time):
            return "The host's cell is silent, so the host may be up again."
        return self.objection

    def _record(self, answer: Answer) -> bool:
        """Returns whether the device has just read "on"."""
        fence = self.fence
        if answer.error:
            fence.cause, fence.next_call_at = answer.error, self.now + AFTER_ERROR_SECONDS
        elif answer.command is Command.POWER_OFF:
            fence.cause, fence.next_call_at = "", self.now
        elif answer.is_off:
            fence.status, fence.cause, fence.off_at = FenceStatus.VERIFYING, "", self.now
        else:
            fence.next_call_at = self.now + READ_AGAIN_SECONDS
            return True
        return False

    def _verify(self, heard: Reach) -> None:
        if heard is Reach.DOWN or (heard is Reach.UNKNOWN and self.unchanged_for >= self.settings.service_down_time):
            # While the cell stays silent, the device's reading is all that can be known.
            self.fence.end(FenceStatus.CONFIRMED, self.now)
        elif heard is Reach.UP and self.unchanged_for >= contradiction_seconds(self.settings):
            self.fence.end(FenceStatus.CONTRADICTED, self.now, WRONG_DEVICE)
        elif abs(self.now - (self.fence.off_at or 0)) > 3 * contradiction_seconds(self.settings):
            self._give_up('The device read "off", but the host\'s cell did not report it down.', failed=True)

    def _lease(self, command: Command) -> Command:
        self.fence.calls += 1
        self.fence.next_call_at = self.now + self._lease_seconds
        return command

    def _give_up(self, cause: str, *, failed: bool = False) -> None:
        fence = self.fence
        if fence.sent_at is not None:
            fence.end(FenceStatus.FAILED, self.now, f"{cause} A power-off was sent.")
        else:
            fence.end(FenceStatus.FAILED if failed else FenceStatus.WITHDRAWN, self.now, cause)


def contradiction_seconds(settings: Settings) -> float:
    """How long heartbeats may follow an "off".

    The cell takes `service_down_time` to report a host down, and longer after an outage of its own. The daemon of a
    Hyper-V host runs on another machine, and falls silent only when its call to the hypervisor has timed out.
    """
    return settings.fence_timeout + 2 * settings.service_down_time
