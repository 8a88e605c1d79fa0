"""The conditions that an operation can wait for. A wait is stored with its operation, and names the next steps.

`check` reads only the `ServerState`, never an event, so it does not matter what caused the server to be processed.
What `describe` returns is stored with the server, so that the API can show it without a conductor.
"""

from typing import Any, NamedTuple, NewType, Self

import msgspec

from wharfinger.apidb.hosts.sites import Reach
from wharfinger.apidb.records.attachment import Attachment, Goal, PortAttachment
from wharfinger.apidb.records.claim import Claim
from wharfinger.apidb.records.operation import Signal
from wharfinger.apidb.records.server import Fault
from wharfinger.apidb.servers.request_spec import RequestSpec
from wharfinger.common.actions import PowerOn
from wharfinger.common.model import Power
from wharfinger.common.protocol.messages import Outcome, Proposal
from wharfinger.conductor.engine import claims, devices
from wharfinger.conductor.engine.events import PendingHostRequest
from wharfinger.conductor.engine.server_state import ServerState
from wharfinger.conductor.engine.status import GUEST_MISSING

RETRY_SECONDS = 5.0
WAIT_FOR_HOST_SECONDS = 1.0
PAUSE_PER_LOST_RACE_SECONDS = 0.05
GROUP_MOVE_CANCELLED = Fault(
    code=409, message="The move was cancelled, because not every server in the affinity group could move."
)


# The tag under which a step is stored. Only `Workflow.step` creates one.
StepName = NewType("StepName", str)


class Next(NamedTuple):
    """The step to run next, and the failure that led to it, if any."""

    step: str
    fault: Fault | None = None


class Wait(msgspec.Struct, kw_only=True, tag_field="for"):
    """The base of all waits. Each subclass has an explicit tag, so renaming it does not change the stored format."""

    # The steps to run on success, on failure, and when the deadline passes.
    then: str
    otherwise: str
    overdue: str
    deadline: float
    on_signal: dict[Signal, str] = {}

    def interrupt_on(self, signal: Signal, step: StepName) -> Self:
        """Stop waiting and go to `step` as soon as the operation gets the signal."""
        self.on_signal[signal] = step
        return self

    def check(self, state: ServerState) -> Next | None:
        """Return the next step if the wait is over. Otherwise return None, and schedule any check that is needed."""
        raise NotImplementedError

    def describe(self, state: ServerState) -> str:
        """Complete "The operation waits for ...", for operators. Called only after `check` has returned None."""
        raise NotImplementedError

    def postpone(self, seconds: float) -> None:
        """Move the deadlines later, so that a delay such as a conductor outage does not count against the operation."""
        self.deadline += seconds

    def set_back(self, seconds: float) -> None:
        """Adjust the timers after the clock has been set back by this much."""
        self.postpone(-seconds)

    def _wait_until(self, state: ServerState, deadline: float, fault: Fault | None) -> Next | None:
        if state.now >= deadline:
            return Next(self.overdue, fault)
        state.schedule_check(deadline)
        return None


class AwaitHost(Wait, kw_only=True, tag="Placed"):
    """Waits for a claim on a node that the scheduler proposes.

    If a drain moves an affinity group together, each server then waits until all the others have a claim too.
    """

    ticket: str
    spec: RequestSpec = msgspec.field(name="wish")
    ask_at: float = 0.0
    lost_races: int = 0
    granted: bool = False
    refusal: Proposal | None = None

    def check(self, state: ServerState) -> Next | None:
        if self.spec.party is not None and state.operation:
            signal = state.operation.signal
            if signal is Signal.ABORT:
                return Next(self.otherwise, GROUP_MOVE_CANCELLED)
            if self.granted and signal is not Signal.PROCEED:
                return self._wait_until(state, self.deadline, GROUP_MOVE_CANCELLED)
        if self.granted:
            return Next(self.then)
        fault = Fault(message="The scheduler found no host in time.")
        if self.refusal:
            fault = Fault(message=self.refusal.reason, details=self.refusal.details)
            if not self.refusal.worth_waiting:
                return Next(self.otherwise, fault)
        if self.ask_at <= state.now < self.deadline:
            state.txn.outbox.host_requests.append(PendingHostRequest(self.ticket, state.host_request(self.spec)))
            self.ask_at = state.now + RETRY_SECONDS
        state.schedule_check(self.ask_at)
        return self._wait_until(state, self.deadline, fault)

    def set_back(self, seconds: float) -> None:
        super().set_back(seconds)
        self.ask_at = 0.0

    def apply_proposal(self, proposal: Proposal, now: float, *, granted: bool) -> None:
        self.granted = granted
        if proposal.node_ids:
            pause = min(self.lost_races * PAUSE_PER_LOST_RACE_SECONDS, RETRY_SECONDS)
            self.refusal, self.ask_at = None, now + pause
            self.lost_races += 1
        else:
            self.refusal, self.ask_at = proposal, now + WAIT_FOR_HOST_SECONDS

    def describe(self, state: ServerState) -> str:
        if self.granted:
            return "the rest of its affinity group to get their claims"
        return f"a host. {self.refusal.reason}" if self.refusal else "the scheduler to propose a host"


class AwaitReservation(Wait, kw_only=True, tag="Reserved"):
    """Waits until every other server of the same create request has a claim."""

    def check(self, state: ServerState) -> Next | None:
        reservation = state.reservation
        if reservation and reservation.fault:
            return Next(self.otherwise, reservation.fault)
        if not (reservation and reservation.unplaced):
            return Next(self.then)
        # The last server to get a claim wakes the others. This check covers a conductor that dies before that.
        state.schedule_check(state.now + RETRY_SECONDS)
        return self._wait_until(state, self.deadline, Fault(message="The scheduler found no host in time."))

    def describe(self, state: ServerState) -> str:
        return "the other servers of its request to get their claims"


class AwaitAttachments(Wait, kw_only=True, tag="Attached"):
    """Waits until these attachments reach their goals, except any that its owner has deleted or reassigned."""

    attachment_ids: list[str]

    def check(self, state: ServerState) -> Next | None:
        wanted = [item for item in state.attachments if item.id in self.attachment_ids and item.is_wanted]
        if fault := next((attachment.fault for attachment in wanted if attachment.fault), None):
            return Next(self.otherwise, fault)
        late = next((attachment for attachment in wanted if not attachment.is_reconciled), None)
        if late is None:
            return Next(self.then)
        return self._wait_until(state, self.deadline, _service_timeout(late))

    def describe(self, state: ServerState) -> str:
        return _describe_attachments(state)


class AwaitReport(Wait, kw_only=True, tag="Answered"):
    """Waits for the host's report on the claim's last order."""

    claim_id: str
    # How long to wait while the order cannot be delivered, for example because the host or its cell is down.
    unreachable_timeout: float = msgspec.field(name="patience")
    unreachable_since: float | None = msgspec.field(name="unheard_since", default=None)
    # Since when the order has been waiting for Cinder to confirm its volumes.
    unconfirmed_since: float | None = None

    def check(self, state: ServerState) -> Next | None:
        claim = state.claim(self.claim_id)
        if claim is None:
            return Next(self.otherwise, Fault(message=GUEST_MISSING))
        if claim.order.action is None:
            if claim.report.outcome is Outcome.DONE:
                return Next(self.then)
            return Next(
                self.otherwise,
                Fault(message=claim.report.error, details=f"{_describe_host(state, claim)}: {claim.report.error}"),
            )
        if problem := _delivery_problem(state, claim):
            self.unreachable_since = self.unreachable_since or state.now
            unreachable_timeout = 0 if claims.is_blocked_by_fence(state, claim) else self.unreachable_timeout
            return self._wait_until(state, self.unreachable_since + unreachable_timeout, problem)
        self.unreachable_since = None
        if claim.order.sends == 0 and (device := claims.awaited_device(state, claim)):
            self.unconfirmed_since = self.unconfirmed_since or state.now
            deadline = state.now if device.fault else self.unconfirmed_since + state.settings.volume_outage_timeout
            return self._wait_until(state, deadline, device.fault or _service_timeout(device))
        if self.unconfirmed_since is not None:
            self.deadline, self.unconfirmed_since = self.deadline + state.now - self.unconfirmed_since, None
        late = Fault(
            code=504, message="The host did not finish in time.", details=f"{_describe_host(state, claim)} is up."
        )
        return self._wait_until(state, self.deadline, late)

    def postpone(self, seconds: float) -> None:
        super().postpone(seconds)
        if self.unreachable_since is not None:
            self.unreachable_since += seconds
        if self.unconfirmed_since is not None:
            self.unconfirmed_since += seconds

    def describe(self, state: ServerState) -> str:
        claim = state.claim(self.claim_id)
        return _describe_order(state, claim) if claim else "a conductor"


class AwaitStart(AwaitReport, kw_only=True, tag="Started"):
    """Waits for a guest that is started paused, and unpauses it once Neutron says that its ports are active.

    Neutron's events only trigger a check of the ports, which are also polled. A lost event costs a few seconds.
    """

    # Set once the host has created the guest.
    ports_deadline: float | None = None
    poll_at: float = msgspec.field(name="look_at", default=0.0)
    resumed: bool = False
    # Set for a guest with existing data. If its driver could not start it paused, inactive ports do not fail it.
    only_if_paused: bool = False

    def check(self, state: ServerState) -> Next | None:
        answer, claim, settings = super().check(state), state.claim(self.claim_id), state.settings
        if self.resumed or claim is None or answer != Next(self.then):
            return answer
        self.ports_deadline = self.ports_deadline or state.now + settings.plugging_timeout
        # A guest that has lost its power has no port plugged, and can only be started.
        waiting = claim.report.power is Power.PAUSED if self.only_if_paused else claim.report.power.live
        down = [port for port in devices.attached(state.ports) if port.is_activating and waiting]
        if down and state.now < self.ports_deadline:
            if self.poll_at <= state.now:
                self.poll_at = state.now + RETRY_SECONDS
                for port in down:
                    port.refresh()
            state.schedule_check(min(self.poll_at, self.ports_deadline))
            return None
        if down:
            message = f"The network service did not get port {down[0].resource_id} working in time."
            if settings.plugging_is_fatal:
                return Next(self.otherwise, Fault(code=504, message=message, details=_describe_host(state, claim)))
            state.log(message)
        claims.order(state, claim, PowerOn())
        self.resumed, self.deadline = True, max(self.deadline, state.now + settings.outage_timeout)
        return super().check(state)

    def postpone(self, seconds: float) -> None:
        super().postpone(seconds)
        if self.ports_deadline is not None:
            self.ports_deadline += seconds

    def set_back(self, seconds: float) -> None:
        super().set_back(seconds)
        self.poll_at = 0.0

    def describe(self, state: ServerState) -> str:
        if self.ports_deadline is None or self.resumed:
            return super().describe(state)
        down = ", ".join(str(port.resource_id) for port in devices.attached(state.ports) if port.is_activating)
        return f"the network service to get port {down} working"


class AwaitPortsActive(Wait, kw_only=True, tag="Plugged"):
    """Waits for Neutron's event about each port of a live migration. A port's status describes only the source."""

    def check(self, state: ServerState) -> Next | None:
        moving = (item for item in devices.attached(state.ports) if item.port and item.port.standby_vif)
        late = next((item for item in moving if not item.plug_confirmed), None)
        if late is None:
            return Next(self.then)
        message = f"The network service did not get port {late.resource_id} ready on the destination in time."
        if state.now >= self.deadline and not state.settings.plugging_is_fatal:
            state.log(message)
            return Next(self.then)
        return self._wait_until(state, self.deadline, Fault(code=504, message=message))

    def describe(self, state: ServerState) -> str:
        return "the network service to get its ports ready on the destination"


class AwaitSwitchover(AwaitReport, kw_only=True, tag="Switched"):
    """Waits for the end of a live migration's copy, which either host may report first."""

    def check(self, state: ServerState) -> Next | None:
        source, destination = state.claim(self.claim_id), state.destination
        if destination and destination.report.power.arrived:
            return Next(self.then)
        if source and source.order.action and state.reach(state.site(source)) is Reach.DOWN:
            return Next(self.overdue, _delivery_problem(state, source))
        return super().check(state)


class AwaitGuestLocation(Wait, kw_only=True, tag="Located"):
    """Waits for proof of where the guest is, after a live migration failed or was aborted.

    The next step is `then` if the guest switched to the destination, and `otherwise` if it stayed on the source.
    """

    def check(self, state: ServerState) -> Next | None:
        source, destination = state.current_claim, state.destination
        if source is None or destination is None:
            return Next(self.otherwise)
        if destination.report.power.arrived or source.is_done:
            return Next(self.then)
        if destination.is_done and destination.report.power is Power.ABSENT:
            return Next(self.otherwise)
        if source.order.action is None:
            # The source has not handed the guest over, so a paused copy on the destination has never run.
            if destination.is_done:
                return Next(self.then if source.report.power is Power.ABSENT else self.otherwise)
            if state.site(destination).forced_down:
                return Next(self.otherwise)
            # A running guest does not wait for a destination that cannot report. The destination's guest then still
            # counts as possibly running.
            no_answer = (
                destination.order.action is None or _delivery_problem(state, destination) or state.now >= self.deadline
            )
            if source.report.power.live and no_answer:
                return Next(self.otherwise)
        unknown = Fault(
            code=504,
            message="It is not known yet whether the live migration reached its destination.",
            details=f"{_describe_host(state, source)} and {_describe_host(state, destination)} have been asked.",
        )
        return self._wait_until(state, self.deadline, unknown)

    def describe(self, state: ServerState) -> str:
        hosts = (_host_with_reach(state, claim) for claim in (state.current_claim, state.destination) if claim)
        return f"{' or '.join(hosts)} to say where the guest is"


class AwaitSignal(Wait, kw_only=True, tag="Told"):
    """Waits only for a signal, or for the deadline."""

    def check(self, state: ServerState) -> Next | None:
        return self._wait_until(state, self.deadline, None)

    def describe(self, state: ServerState) -> str:
        return "the API's signal to continue" if self.on_signal else "the time of its next attempt"


class AwaitConfirm(Wait, kw_only=True, tag="Judged"):
    """Waits for the user to confirm or revert a resize. A soft delete confirms it, as does the loss of the source."""

    no_deadline: bool = msgspec.field(name="for_ever")

    def check(self, state: ServerState) -> Next | None:
        if state.server.planned or state.source is None:
            return Next(self.overdue)
        return None if self.no_deadline else self._wait_until(state, self.deadline, None)

    def describe(self, state: ServerState) -> str:
        return "its owner to confirm or revert"


class AwaitCleanup(Wait, kw_only=True, tag="Tidied"):
    """Waits for clean-up while it makes progress. It never fails: unfinished work continues after the operation."""

    # Keep waiting even after a destroy has failed.
    persistent: bool = False

    def check(self, state: ServerState) -> Next | None:
        destroying = any(
            claim.releasing and (claim.order.action or self.persistent) and not _delivery_problem(state, claim)
            for claim in state.claims
        )
        attaching = any(
            not item.is_reconciled and not item.retry_at and (item.is_wanted or item.goal is Goal.RELEASED)
            for item in state.attachments
        )
        return self._wait_until(state, self.deadline, None) if destroying or attaching else Next(self.then)

    def describe(self, state: ServerState) -> str:
        destroys = [_describe_order(state, claim) for claim in state.claims if claim.releasing]
        return "; ".join(destroys) or _describe_attachments(state)


def _describe_order(state: ServerState, claim: Claim) -> str:
    """Say what holds the claim's order back, or else which host must answer it."""
    site, order = state.site(claim), claim.order
    if not order.sends and (others := claims.other_running_guests(state, claim)):
        return f"proof that its guest on {state.site(others[0]).host} has stopped, before {site.host} may start one"
    if not order.sends and not claims.is_held_back(state, claim) and claims.awaited_device(state, claim):
        return _describe_attachments(state)
    # A claim that is being released has no pending order between a failed destroy and the next.
    action = type(order.pending).__name__ if order.action else "Destroy"
    return f"{_host_with_reach(state, claim)} to answer {action}" + f" (sent {order.sends} times)" * (order.sends > 1)


def _describe_attachments(state: ServerState) -> str:
    pending = [
        f"{item.kind} {item.resource_id or '(new)'}" + " (to be asked again)" * (item.retry_at > 0)
        for item in state.attachments
        if not item.is_reconciled
    ]
    return "another OpenStack service" + (f", about {', '.join(pending)}" if pending else "")


def _host_with_reach(state: ServerState, claim: Claim) -> str:
    site = state.site(claim)
    remarks = {Reach.UP: "", Reach.DOWN: ", which is down,", Reach.UNKNOWN: f", whose cell {site.cell} is silent,"}
    return site.host + remarks[state.reach(site)]


def _service_timeout(item: Attachment) -> Fault:
    service = "network" if isinstance(item, PortAttachment) else item.kind
    return Fault(code=503, message=f"The {service} service did not finish in time.")


def _describe_host(state: ServerState, claim: Claim) -> str:
    site = state.site(claim)
    return f"Host {site.host} in cell {site.cell}"


def _delivery_problem(state: ServerState, claim: Claim) -> Fault | None:
    """Return the reason why the claim's order cannot be delivered or carried out now, if there is one."""
    if (reach := state.reach(state.site(claim))) is not Reach.UP:
        return Fault(
            code=504, message="The host cannot be reached.", details=f"{_describe_host(state, claim)} is {reach}."
        )
    if state.site(claim).cannot_work:
        problem = state.site(claim).problem
        return Fault(
            code=503, message="The host cannot work.", details=f"{_describe_host(state, claim)} says: {problem}"
        )
    if state.quarantined:
        details = "A host's records are inconsistent with the database: see `openstack wharfinger audit`."
        return Fault(
            code=503, message="The server is quarantined until an operator resolves an inconsistency.", details=details
        )
    for other in claims.other_running_guests(state, claim):
        if state.reach(state.site(other)) is not Reach.UP or other.order.action is None:
            details = f"{_describe_host(state, other)} has not stopped it. Once that host is fenced, force it down."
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
