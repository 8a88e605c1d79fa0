"""What an operation can wait for. A wait is stored with its operation, and names the steps that may follow.

`check` reads only the account, never an event, so it does not matter which message, or none, led to the look.
"""

from typing import Any, NamedTuple, NewType, Self

import msgspec

from wharfinger.apidb.hosts import Reach
from wharfinger.apidb.records import Attachment, Claim, Fault, Goal, Signal
from wharfinger.common.actions import PowerOn
from wharfinger.common.messages import Outcome, Proposal
from wharfinger.common.model import Power
from wharfinger.conductor import claims, devices
from wharfinger.conductor.account import Account
from wharfinger.conductor.events import HostWanted
from wharfinger.conductor.wishes import Wish

ASK_AGAIN_SECONDS = 5.0
WAIT_FOR_HOST_SECONDS = 1.0
PAUSE_PER_LOST_RACE_SECONDS = 0.05
CALLED_OFF = Fault(code=409, message="The move was called off, since not all of the server's affinity group could go.")


# What a step is stored as. Only `Workflow.step` makes one.
StepName = NewType("StepName", str)


class Next(NamedTuple):
    step: str
    fault: Fault | None = None


class Wait(msgspec.Struct, kw_only=True, tag_field="for"):
    """Each kind names its own tag, which is stored, so that renaming the class changes no format."""

    then: str
    otherwise: str
    overdue: str
    deadline: float
    on_signal: dict[Signal, str] = {}

    def unless(self, signal: Signal, step: StepName) -> Self:
        """Go to that step as soon as the user gives the signal."""
        self.on_signal[signal] = step
        return self

    def check(self, account: Account) -> Next | None:
        raise NotImplementedError

    def excuse(self, seconds: float) -> None:
        """No conductor was at work for this long, which must not count against the operation."""
        self.deadline += seconds

    def set_back(self, seconds: float) -> None:
        """The clock has been set back by this much."""
        self.excuse(-seconds)

    def _until(self, account: Account, deadline: float, fault: Fault | None) -> Next | None:
        if account.now >= deadline:
            return Next(self.overdue, fault)
        account.look_again_at(deadline)
        return None


class Placed(Wait, kw_only=True, tag="Placed"):
    """A claim on a node that the scheduler proposes. A member of a party then waits until all the others have one."""

    ticket: str
    wish: Wish
    ask_at: float = 0.0
    lost_races: int = 0
    granted: bool = False
    refusal: Proposal | None = None

    def check(self, account: Account) -> Next | None:
        if self.wish.party is not None and account.operation:
            signal = account.operation.signal
            if signal is Signal.ABORT:
                return Next(self.otherwise, CALLED_OFF)
            if self.granted and signal is not Signal.PROCEED:
                return self._until(account, self.deadline, CALLED_OFF)
        if self.granted:
            return Next(self.then)
        fault = Fault(message="The scheduler found no host in time.")
        if self.refusal:
            fault = Fault(message=self.refusal.reason, details=self.refusal.details)
            if not self.refusal.worth_waiting:
                return Next(self.otherwise, fault)
        if self.ask_at <= account.now < self.deadline:
            account.turn.outbox.hosts_wanted.append(HostWanted(self.ticket, self.wish.request(account)))
            self.ask_at = account.now + ASK_AGAIN_SECONDS
        account.look_again_at(self.ask_at)
        return self._until(account, self.deadline, fault)

    def set_back(self, seconds: float) -> None:
        super().set_back(seconds)
        self.ask_at = 0.0

    def take_answer(self, proposal: Proposal, now: float, *, granted: bool) -> None:
        self.granted = granted
        if proposal.node_ids:
            pause = min(self.lost_races * PAUSE_PER_LOST_RACE_SECONDS, ASK_AGAIN_SECONDS)
            self.refusal, self.ask_at = None, now + pause
            self.lost_races += 1
        else:
            self.refusal, self.ask_at = proposal, now + WAIT_FOR_HOST_SECONDS


class Reserved(Wait, kw_only=True, tag="Reserved"):
    """A claim for each other server of its request."""

    def check(self, account: Account) -> Next | None:
        reservation = account.reservation
        if reservation and reservation.fault:
            return Next(self.otherwise, reservation.fault)
        if not (reservation and reservation.unplaced):
            return Next(self.then)
        # The last of them wakes the others, unless its conductor dies first.
        account.look_again_at(account.now + ASK_AGAIN_SECONDS)
        return self._until(account, self.deadline, Fault(message="The scheduler found no host in time."))


class Attached(Wait, kw_only=True, tag="Attached"):
    """These attachments at their goals. One that has been taken away is not waited for."""

    attachment_ids: list[str]

    def check(self, account: Account) -> Next | None:
        wanted = [item for item in account.attachments if item.id in self.attachment_ids and item.is_wanted]
        if fault := next((attachment.fault for attachment in wanted if attachment.fault), None):
            return Next(self.otherwise, fault)
        late = next((attachment for attachment in wanted if not attachment.reached), None)
        if late is None:
            return Next(self.then)
        return self._until(account, self.deadline, _unfinished(late))


class Answered(Wait, kw_only=True, tag="Answered"):
    """The host's answer to a claim's last order."""

    claim_id: str
    # How long the order may go unheard, because a host or its cell is silent.
    patience: float
    unheard_since: float | None = None
    # Since when the order has been held back for the volume service.
    unconfirmed_since: float | None = None

    def check(self, account: Account) -> Next | None:
        claim = account.claim(self.claim_id)
        if claim is None:
            return Next(self.otherwise, Fault(message="The guest is no longer on its host."))
        if claim.action is None:
            if claim.outcome is Outcome.DONE:
                return Next(self.then)
            return Next(self.otherwise, Fault(message=claim.error, details=f"{_where(account, claim)}: {claim.error}"))
        if obstacle := _obstacle(account, claim):
            self.unheard_since = self.unheard_since or account.now
            patience = 0 if claims.is_fenced_off(account, claim) else self.patience
            return self._until(account, self.unheard_since + patience, obstacle)
        self.unheard_since = None
        if claim.sends == 0 and (device := claims.awaited_device(account, claim)):
            self.unconfirmed_since = self.unconfirmed_since or account.now
            deadline = account.now if device.fault else self.unconfirmed_since + account.settings.volume_outage_timeout
            return self._until(account, deadline, device.fault or _unfinished(device))
        if self.unconfirmed_since is not None:
            self.deadline, self.unconfirmed_since = self.deadline + account.now - self.unconfirmed_since, None
        late = Fault(code=504, message="The host did not finish in time.", details=f"{_where(account, claim)} is up.")
        return self._until(account, self.deadline, late)

    def excuse(self, seconds: float) -> None:
        super().excuse(seconds)
        if self.unheard_since is not None:
            self.unheard_since += seconds
        if self.unconfirmed_since is not None:
            self.unconfirmed_since += seconds


class Started(Answered, kw_only=True, tag="Started"):
    """A guest that is made paused, and let go once the network service says that its ports work.

    Neutron's events only prompt a look at the ports, so one that is lost costs a few seconds.
    """

    # Set once the host has made the guest.
    ports_deadline: float | None = None
    look_at: float = 0.0
    resumed: bool = False
    # The guest has data to lose. If its driver could not hold it, it is not given up for the sake of its ports.
    only_if_paused: bool = False

    def check(self, account: Account) -> Next | None:
        answer, claim, settings = super().check(account), account.claim(self.claim_id), account.settings
        if self.resumed or claim is None or answer != Next(self.then):
            return answer
        self.ports_deadline = self.ports_deadline or account.now + settings.plugging_timeout
        # A guest that has lost its power has no port plugged, and can only be started.
        waiting = claim.power is Power.PAUSED if self.only_if_paused else claim.power.live
        down = [port for port in devices.kept(account) if port.down and waiting]
        if down and account.now < self.ports_deadline:
            if self.look_at <= account.now:
                self.look_at = account.now + ASK_AGAIN_SECONDS
                for port in down:
                    port.refresh()
            account.look_again_at(min(self.look_at, self.ports_deadline))
            return None
        if down:
            message = f"The network service did not get port {down[0].resource_id} working in time."
            if settings.plugging_is_fatal:
                return Next(self.otherwise, Fault(code=504, message=message, details=_where(account, claim)))
            account.note(message)
        claims.order(account, claim, PowerOn())
        self.resumed, self.deadline = True, max(self.deadline, account.now + settings.outage_timeout)
        return super().check(account)

    def excuse(self, seconds: float) -> None:
        super().excuse(seconds)
        if self.ports_deadline is not None:
            self.ports_deadline += seconds

    def set_back(self, seconds: float) -> None:
        super().set_back(seconds)
        self.look_at = 0.0


class Plugged(Wait, kw_only=True, tag="Plugged"):
    """The network service's event for each port of a live migration. A port's status tells only of the source."""

    def check(self, account: Account) -> Next | None:
        late = next((port for port in devices.kept(account) if port.standby_vif and not port.plugged), None)
        if late is None:
            return Next(self.then)
        message = f"The network service did not get port {late.resource_id} ready on the destination in time."
        if account.now >= self.deadline and not account.settings.plugging_is_fatal:
            account.note(message)
            return Next(self.then)
        return self._until(account, self.deadline, Fault(code=504, message=message))


class Switched(Answered, kw_only=True, tag="Switched"):
    """The end of a live migration's copy, from whichever of its hosts tells of it first."""

    def check(self, account: Account) -> Next | None:
        source, destination = account.claim(self.claim_id), account.destination
        if destination and destination.power.arrived:
            return Next(self.then)
        if source and source.action and account.reach(account.site(source)) is Reach.DOWN:
            return Next(self.overdue, _obstacle(account, source))
        return super().check(account)


class Located(Wait, kw_only=True, tag="Located"):
    """Proof of where the guest is, after a live migration that did not end well: `then` if it switched."""

    def check(self, account: Account) -> Next | None:
        source, destination = account.home, account.destination
        if source is None or destination is None:
            return Next(self.otherwise)
        if destination.power.arrived or source.is_done:
            return Next(self.then)
        if destination.is_done and destination.power is Power.ABSENT:
            return Next(self.otherwise)
        if source.action is None:
            # The source has not given the guest up, so a copy that is held has never run.
            if destination.is_done:
                return Next(self.then if source.power is Power.ABSENT else self.otherwise)
            if account.site(destination).forced_down:
                return Next(self.otherwise)
            # A guest that runs is not kept waiting for a destination that cannot tell. That one stays a rival.
            mute = destination.action is None or _obstacle(account, destination) or account.now >= self.deadline
            if source.power.live and mute:
                return Next(self.otherwise)
        unknown = Fault(
            code=504,
            message="It is not known yet whether the live migration reached its destination.",
            details=f"{_where(account, source)} and {_where(account, destination)} have been asked.",
        )
        return self._until(account, self.deadline, unknown)


class Told(Wait, kw_only=True, tag="Told"):
    """Only a signal."""

    def check(self, account: Account) -> Next | None:
        return self._until(account, self.deadline, None)


class Judged(Wait, kw_only=True, tag="Judged"):
    """The user's word on a resize. Deleting the server softly confirms it, and so does the loss of its source."""

    for_ever: bool

    def check(self, account: Account) -> Next | None:
        if account.server.planned or account.source is None:
            return Next(self.overdue)
        return None if self.for_ever else self._until(account, self.deadline, None)


class Tidied(Wait, kw_only=True, tag="Tidied"):
    """Clean-up, for as long as it is going well. It never fails: what is left goes on after the operation."""

    # Wait through failed destroys too.
    persistent: bool = False

    def check(self, account: Account) -> Next | None:
        destroying = any(
            claim.releasing and (claim.action or self.persistent) and not _obstacle(account, claim)
            for claim in account.claims
        )
        attaching = any(
            not item.reached and not item.retry_at and (item.is_wanted or item.goal is Goal.FREED)
            for item in account.attachments
        )
        return self._until(account, self.deadline, None) if destroying or attaching else Next(self.then)


def _unfinished(item: Attachment) -> Fault:
    service = "network" if item.is_port else "volume" if item.is_volume else "image"
    return Fault(code=503, message=f"The {service} service did not finish in time.")


def _where(account: Account, claim: Claim) -> str:
    site = account.site(claim)
    return f"Host {site.host} in cell {site.cell}"


def _obstacle(account: Account, claim: Claim) -> Fault | None:
    """Why the claim's order cannot be heard now."""
    if (reach := account.reach(account.site(claim))) is not Reach.UP:
        return Fault(code=504, message="The host cannot be reached.", details=f"{_where(account, claim)} is {reach}.")
    if problem := account.site(claim).problem:
        return Fault(code=503, message="The host cannot work.", details=f"{_where(account, claim)} says: {problem}")
    if account.in_doubt:
        details = "A host contradicts the database: see `openstack wharfinger audit`."
        return Fault(code=503, message="The server is on hold until an operator has looked at it.", details=details)
    for rival in claims.rivals(account, claim):
        if account.reach(account.site(rival)) is not Reach.UP or rival.action is None:
            details = f"{_where(account, rival)} has not stopped it. Once that host is fenced, force it down."
            return Fault(code=504, message="An earlier guest of the server may still be running.", details=details)
    return None


def load(stored: dict[str, Any]) -> Wait:
    kinds = Placed | Reserved | Attached | Answered | Started | Plugged | Switched | Located | Told | Judged | Tidied
    wait: Wait = msgspec.convert(stored, kinds)
    return wait


def dump(wait: Wait) -> dict[str, Any]:
    stored: dict[str, Any] = msgspec.to_builtins(wait)
    return stored
