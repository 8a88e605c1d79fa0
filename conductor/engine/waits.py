"""What an operation can wait for. A wait is stored with its operation, and names the steps that may follow.

`check` reads only the account, never an event, so it does not matter which message, or none, led to the look.
"""

from typing import Any, NamedTuple, NewType, Self

import msgspec

from wharfinger.apidb.hosts.nodes import Reach
from wharfinger.apidb.schema.records import Attachment, Claim, Fault, Goal, Signal
from wharfinger.common.actions import PowerOn
from wharfinger.common.model import Power
from wharfinger.common.protocol.messages import Outcome, Proposal
from wharfinger.conductor.engine import claims, devices
from wharfinger.conductor.engine.events import HostWanted
from wharfinger.conductor.engine.request_spec import RequestSpec
from wharfinger.conductor.engine.server_state import ServerState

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

    def check(self, state: ServerState) -> Next | None:
        raise NotImplementedError

    def excuse(self, seconds: float) -> None:
        """No conductor was at work for this long, which must not count against the operation."""
        self.deadline += seconds

    def set_back(self, seconds: float) -> None:
        """The clock has been set back by this much."""
        self.excuse(-seconds)

    def _until(self, state: ServerState, deadline: float, fault: Fault | None) -> Next | None:
        if state.now >= deadline:
            return Next(self.overdue, fault)
        state.look_again_at(deadline)
        return None


class AwaitHost(Wait, kw_only=True, tag="Placed"):
    """A claim on a node that the scheduler proposes. A member of a party then waits until all the others have one."""

    ticket: str
    wish: RequestSpec
    ask_at: float = 0.0
    lost_races: int = 0
    granted: bool = False
    refusal: Proposal | None = None

    def check(self, state: ServerState) -> Next | None:
        if self.wish.party is not None and state.operation:
            signal = state.operation.signal
            if signal is Signal.ABORT:
                return Next(self.otherwise, CALLED_OFF)
            if self.granted and signal is not Signal.PROCEED:
                return self._until(state, self.deadline, CALLED_OFF)
        if self.granted:
            return Next(self.then)
        fault = Fault(message="The scheduler found no host in time.")
        if self.refusal:
            fault = Fault(message=self.refusal.reason, details=self.refusal.details)
            if not self.refusal.worth_waiting:
                return Next(self.otherwise, fault)
        if self.ask_at <= state.now < self.deadline:
            state.txn.outbox.hosts_wanted.append(HostWanted(self.ticket, self.wish.request(state)))
            self.ask_at = state.now + ASK_AGAIN_SECONDS
        state.look_again_at(self.ask_at)
        return self._until(state, self.deadline, fault)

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


class AwaitReservation(Wait, kw_only=True, tag="Reserved"):
    """A claim for each other server of its request."""

    def check(self, state: ServerState) -> Next | None:
        reservation = state.reservation
        if reservation and reservation.fault:
            return Next(self.otherwise, reservation.fault)
        if not (reservation and reservation.unplaced):
            return Next(self.then)
        # The last of them wakes the others, unless its conductor dies first.
        state.look_again_at(state.now + ASK_AGAIN_SECONDS)
        return self._until(state, self.deadline, Fault(message="The scheduler found no host in time."))


class AwaitAttachments(Wait, kw_only=True, tag="Attached"):
    """These attachments at their goals. One that has been taken away is not waited for."""

    attachment_ids: list[str]

    def check(self, state: ServerState) -> Next | None:
        wanted = [item for item in state.attachments if item.id in self.attachment_ids and item.is_wanted]
        if fault := next((attachment.fault for attachment in wanted if attachment.fault), None):
            return Next(self.otherwise, fault)
        late = next((attachment for attachment in wanted if not attachment.reached), None)
        if late is None:
            return Next(self.then)
        return self._until(state, self.deadline, _unfinished(late))


class AwaitReport(Wait, kw_only=True, tag="Answered"):
    """The host's answer to a claim's last order."""

    claim_id: str
    # How long the order may go unheard, because a host or its cell is silent.
    patience: float
    unheard_since: float | None = None
    # Since when the order has been held back for the volume service.
    unconfirmed_since: float | None = None

    def check(self, state: ServerState) -> Next | None:
        claim = state.claim(self.claim_id)
        if claim is None:
            return Next(self.otherwise, Fault(message="The guest is no longer on its host."))
        if claim.action is None:
            if claim.outcome is Outcome.DONE:
                return Next(self.then)
            return Next(self.otherwise, Fault(message=claim.error, details=f"{_where(state, claim)}: {claim.error}"))
        if obstacle := _obstacle(state, claim):
            self.unheard_since = self.unheard_since or state.now
            patience = 0 if claims.is_fenced_off(state, claim) else self.patience
            return self._until(state, self.unheard_since + patience, obstacle)
        self.unheard_since = None
        if claim.sends == 0 and (device := claims.awaited_device(state, claim)):
            self.unconfirmed_since = self.unconfirmed_since or state.now
            deadline = state.now if device.fault else self.unconfirmed_since + state.settings.volume_outage_timeout
            return self._until(state, deadline, device.fault or _unfinished(device))
        if self.unconfirmed_since is not None:
            self.deadline, self.unconfirmed_since = self.deadline + state.now - self.unconfirmed_since, None
        late = Fault(code=504, message="The host did not finish in time.", details=f"{_where(state, claim)} is up.")
        return self._until(state, self.deadline, late)

    def excuse(self, seconds: float) -> None:
        super().excuse(seconds)
        if self.unheard_since is not None:
            self.unheard_since += seconds
        if self.unconfirmed_since is not None:
            self.unconfirmed_since += seconds


class AwaitStart(AwaitReport, kw_only=True, tag="Started"):
    """A guest that is made paused, and let go once the network service says that its ports work.

    Neutron's events only prompt a look at the ports, so one that is lost costs a few seconds.
    """

    # Set once the host has made the guest.
    ports_deadline: float | None = None
    look_at: float = 0.0
    resumed: bool = False
    # The guest has data to lose. If its driver could not hold it, it is not given up for the sake of its ports.
    only_if_paused: bool = False

    def check(self, state: ServerState) -> Next | None:
        answer, claim, settings = super().check(state), state.claim(self.claim_id), state.settings
        if self.resumed or claim is None or answer != Next(self.then):
            return answer
        self.ports_deadline = self.ports_deadline or state.now + settings.plugging_timeout
        # A guest that has lost its power has no port plugged, and can only be started.
        waiting = claim.power is Power.PAUSED if self.only_if_paused else claim.power.live
        down = [port for port in devices.kept(state) if port.down and waiting]
        if down and state.now < self.ports_deadline:
            if self.look_at <= state.now:
                self.look_at = state.now + ASK_AGAIN_SECONDS
                for port in down:
                    port.refresh()
            state.look_again_at(min(self.look_at, self.ports_deadline))
            return None
        if down:
            message = f"The network service did not get port {down[0].resource_id} working in time."
            if settings.plugging_is_fatal:
                return Next(self.otherwise, Fault(code=504, message=message, details=_where(state, claim)))
            state.note(message)
        claims.order(state, claim, PowerOn())
        self.resumed, self.deadline = True, max(self.deadline, state.now + settings.outage_timeout)
        return super().check(state)

    def excuse(self, seconds: float) -> None:
        super().excuse(seconds)
        if self.ports_deadline is not None:
            self.ports_deadline += seconds

    def set_back(self, seconds: float) -> None:
        super().set_back(seconds)
        self.look_at = 0.0


class AwaitPortsActive(Wait, kw_only=True, tag="Plugged"):
    """The network service's event for each port of a live migration. A port's status tells only of the source."""

    def check(self, state: ServerState) -> Next | None:
        late = next((port for port in devices.kept(state) if port.standby_vif and not port.plugged), None)
        if late is None:
            return Next(self.then)
        message = f"The network service did not get port {late.resource_id} ready on the destination in time."
        if state.now >= self.deadline and not state.settings.plugging_is_fatal:
            state.note(message)
            return Next(self.then)
        return self._until(state, self.deadline, Fault(code=504, message=message))


class AwaitSwitchover(AwaitReport, kw_only=True, tag="Switched"):
    """The end of a live migration's copy, from whichever of its hosts tells of it first."""

    def check(self, state: ServerState) -> Next | None:
        source, destination = state.claim(self.claim_id), state.destination
        if destination and destination.power.arrived:
            return Next(self.then)
        if source and source.action and state.reach(state.site(source)) is Reach.DOWN:
            return Next(self.overdue, _obstacle(state, source))
        return super().check(state)


class AwaitGuestLocation(Wait, kw_only=True, tag="Located"):
    """Proof of where the guest is, after a live migration that did not end well: `then` if it switched."""

    def check(self, state: ServerState) -> Next | None:
        source, destination = state.home, state.destination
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
            if state.site(destination).forced_down:
                return Next(self.otherwise)
            # A guest that runs is not kept waiting for a destination that cannot tell. That one stays a rival.
            mute = destination.action is None or _obstacle(state, destination) or state.now >= self.deadline
            if source.power.live and mute:
                return Next(self.otherwise)
        unknown = Fault(
            code=504,
            message="It is not known yet whether the live migration reached its destination.",
            details=f"{_where(state, source)} and {_where(state, destination)} have been asked.",
        )
        return self._until(state, self.deadline, unknown)


class AwaitSignal(Wait, kw_only=True, tag="Told"):
    """Only a signal."""

    def check(self, state: ServerState) -> Next | None:
        return self._until(state, self.deadline, None)


class AwaitConfirm(Wait, kw_only=True, tag="Judged"):
    """The user's word on a resize. Deleting the server softly confirms it, and so does the loss of its source."""

    for_ever: bool

    def check(self, state: ServerState) -> Next | None:
        if state.server.planned or state.source is None:
            return Next(self.overdue)
        return None if self.for_ever else self._until(state, self.deadline, None)


class AwaitCleanup(Wait, kw_only=True, tag="Tidied"):
    """Clean-up, for as long as it is going well. It never fails: what is left goes on after the operation."""

    # Wait through failed destroys too.
    persistent: bool = False

    def check(self, state: ServerState) -> Next | None:
        destroying = any(
            claim.releasing and (claim.action or self.persistent) and not _obstacle(state, claim)
            for claim in state.claims
        )
        attaching = any(
            not item.reached and not item.retry_at and (item.is_wanted or item.goal is Goal.FREED)
            for item in state.attachments
        )
        return self._until(state, self.deadline, None) if destroying or attaching else Next(self.then)


def _unfinished(item: Attachment) -> Fault:
    service = "network" if item.is_port else "volume" if item.is_volume else "image"
    return Fault(code=503, message=f"The {service} service did not finish in time.")


def _where(state: ServerState, claim: Claim) -> str:
    site = state.site(claim)
    return f"Host {site.host} in cell {site.cell}"


def _obstacle(state: ServerState, claim: Claim) -> Fault | None:
    """Why the claim's order cannot be heard now."""
    if (reach := state.reach(state.site(claim))) is not Reach.UP:
        return Fault(code=504, message="The host cannot be reached.", details=f"{_where(state, claim)} is {reach}.")
    if problem := state.site(claim).problem:
        return Fault(code=503, message="The host cannot work.", details=f"{_where(state, claim)} says: {problem}")
    if state.in_doubt:
        details = "A host contradicts the database: see `openstack wharfinger audit`."
        return Fault(code=503, message="The server is on hold until an operator has looked at it.", details=details)
    for rival in claims.rivals(state, claim):
        if state.reach(state.site(rival)) is not Reach.UP or rival.action is None:
            details = f"{_where(state, rival)} has not stopped it. Once that host is fenced, force it down."
            return Fault(code=504, message="An earlier guest of the server may still be running.", details=details)
    return None


def load(stored: dict[str, Any]) -> Wait:
    kinds = (
        AwaitHost
        | AwaitReservation
        | AwaitAttachments
        | AwaitReport
        | AwaitStart
        | AwaitPortsActive
        | AwaitSwitchover
        | AwaitGuestLocation
        | AwaitSignal
        | AwaitConfirm
        | AwaitCleanup
    )
    wait: Wait = msgspec.convert(stored, kinds)
    return wait


def dump(wait: Wait) -> dict[str, Any]:
    stored: dict[str, Any] = msgspec.to_builtins(wait)
    return stored
