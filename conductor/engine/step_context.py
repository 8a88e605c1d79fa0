"""What a step of an operation sees, and all that it can do."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import msgspec

from wharfinger.apidb.schema.records import Attachment, Claim, Fault, Goal, MigrationStatus, Operation, Server
from wharfinger.common.actions import Action, PowerOn, Rebuild, SendLive, Spawn
from wharfinger.common.model import Flavor, GuestSpec, Image, Power
from wharfinger.conductor.engine import attachments, claims, devices, notify, waits
from wharfinger.conductor.engine.request_spec import RequestSpec
from wharfinger.conductor.engine.server_state import MissingRecord, ServerState
from wharfinger.conductor.engine.waits import StepName, Wait
from wharfinger.conductor.settings import Settings

S = TypeVar("S", bound=msgspec.Struct)
T = TypeVar("T")

# For a change of power, beyond the guest's grace.
SWITCH_SECONDS = 120
# For a host that is forced down, but may be alive after all, to stop a guest.
FENCING_SECONDS = 3


@dataclass
class StepContext(Generic[S]):
    state: ServerState
    operation: Operation
    # What this operation stores between its steps.
    data: S
    # Why the last wait failed.
    fault: Fault | None

    @property
    def server(self) -> Server:
        return self.state.server

    @property
    def settings(self) -> Settings:
        return self.state.settings

    @property
    def now(self) -> float:
        return self.state.now

    @property
    def home(self) -> Claim:
        """The claim that the server lives on."""
        return _required(self.state.home)

    @property
    def destination(self) -> Claim:
        """The claim that this operation has taken."""
        return _required(self.state.destination)

    @property
    def source(self) -> Claim:
        return _required(self.state.source)

    @property
    def copies_disks(self) -> bool:
        return self.source.disks_id != self.destination.disks_id

    @property
    def grace(self) -> int:
        """Seconds for the guest to shut down before its power is cut."""
        return self.server.image.shutdown_timeout(self.settings.shutdown_timeout)

    def image(self, image_id: str) -> Attachment:
        return _required(next((item for item in self.state.attachments if item.resource_id == image_id), None))

    def guest_spec(
        self, claim: Claim, *, flavor: Flavor | None = None, image: Image | None = None, password: str | None = None
    ) -> GuestSpec:
        server, plugged = self.server, devices.setting(self.state, claim)
        return msgspec.structs.replace(
            server.guest_spec(),
            flavor=flavor or server.flavor,
            image=image or server.image,
            vifs=plugged.vifs,
            volumes=plugged.volumes,
            volume_tags=devices.volume_tags(self.state),
            admin_password=password,
            availability_zone=self.state.zone(self.state.site(claim)),
        )

    # What users see.

    def show(self, task_state: str | None, status: MigrationStatus | None = None) -> None:
        self.server.task_state = task_state
        if status:
            _required(self.state.migration).status = status

    def show_on(self, claim: Claim | None) -> None:
        self.state.show_on(claim)

    def announce(self, *names: str) -> None:
        """Notifications beyond those of the operation's start and end."""
        for name in names:
            notify.announce(self.state, self.operation, name)

    def answer_signal(self, fault: Fault | None = None) -> None:
        if self.operation.signal_action_id:
            self.state.txn.ended_actions[self.operation.signal_action_id] = fault and fault.dated(self.now)
        self.operation.signal = self.operation.signal_action_id = None

    # What takes effect at once.

    def live_on(self, claim: Claim, flavor: Flavor | None = None) -> None:
        self.server.claim_id = claim.id
        if flavor:
            self.server.flavor, self.server.flavor_id = flavor, flavor.id
        self.server.note_size(self.now)
        self.show_on(claim)
        self.bind_ports_to(claim)

    def bind_ports_to(self, claim: Claim | None) -> None:
        devices.bind_ports(self.state, *filter(None, [claim]))

    def release(self, claim: Claim) -> None:
        claims.release(self.state, claim)

    def release_leftovers(self) -> None:
        """What a pre-empted operation held, without waiting for the end of this step."""
        claims.release_unwanted(self.state)

    def leave_hosts(self) -> None:
        self.server.claim_id, self.server.power = None, Power.ABSENT
        claims.release(self.state, *self.state.claims)

    def vacate(self) -> None:
        """Give up every claim and attachment."""
        self.leave_hosts()
        devices.give_up_all(self.state)

    def tell(self, claim: Claim, action: Action) -> None:
        """Give an order without waiting for its answer. It stands until it is answered or superseded."""
        claims.order(self.state, claim, action)

    def count_build(self, claim: Claim, *, failed: bool) -> None:
        counts = self.state.txn.failed_builds
        before = counts.get(claim.host_id, self.state.site(claim).failed_builds)
        if failed or before:
            counts[claim.host_id] = before + 1 if failed else 0

    # What follows.

    def go(self, step: StepName, fault: Fault | None = None) -> waits.Next:
        return waits.Next(step, fault or self.fault)

    def place(self, wish: RequestSpec, *, then: StepName, otherwise: StepName) -> Wait:
        route = self._route(then, otherwise, otherwise, self.settings.outage_timeout)
        return waits.AwaitHost(ticket=self.state.txn.new_id(), wish=wish, **route)

    def await_reservation(self, *, then: StepName, otherwise: StepName) -> Wait:
        """Once the server has its claim. The others may have their volumes to wait for, before they look for theirs."""
        if reservation := self.state.reservation:
            reservation.note_claim(self.server)
        seconds = self.settings.volume_timeout + 2 * self.settings.outage_timeout
        return waits.AwaitReservation(**self._route(then, otherwise, otherwise, seconds))

    def await_volumes(self, *, then: StepName, otherwise: StepName) -> Wait:
        """Each made and reserved."""
        volumes = [item.id for item in self.state.attachments if item.is_volume]
        route = self._route(then, otherwise, otherwise, self.settings.volume_timeout)
        return waits.AwaitAttachments(attachment_ids=volumes, **route)

    def attach(
        self, claim: Claim, *, then: StepName, otherwise: StepName, overdue: StepName, live: bool = False
    ) -> Wait:
        """Make every port and volume usable on the claim's host. With `live`, the ports stay active where they are."""
        kept = devices.kept(self.state)
        devices.hold(claim, *kept)
        devices.bind_ports(self.state, *([self.home] if live else []), claim)
        route = self._route(then, otherwise, overdue, self._time_to_attach(*kept))
        return waits.AwaitAttachments(attachment_ids=[item.id for item in kept], **route)

    def attach_one(self, device: Attachment, claim: Claim | None, *, then: StepName, otherwise: StepName) -> Wait:
        if claim:
            devices.hold(claim, device)
        if claim and device.is_port:
            attachments.aim(device, Goal.BOUND, (self.state.site(claim).host,))
        route = self._route(then, otherwise, otherwise, self._time_to_attach(device))
        return waits.AwaitAttachments(attachment_ids=[device.id], **route)

    def verify_image(self, image: Attachment, *, then: StepName, otherwise: StepName) -> Wait:
        image.goal, image.reached, image.fault, image.retry_at = Goal.BOUND, False, None, 0.0
        route = self._route(then, otherwise, otherwise, self.settings.outage_timeout)
        return waits.AwaitAttachments(attachment_ids=[image.id], **route)

    def make_guest(self, action: Spawn | Rebuild, *, then: StepName, otherwise: StepName, overdue: StepName) -> Wait:
        """On the destination. A guest whose ports do not work yet is held paused until they do."""
        claim, within = self.destination, self.settings.build_timeout
        starts = isinstance(action, Spawn) or action.start
        if not (starts and self._awaits_ports()):
            return self.order(claim, action, within=within, then=then, otherwise=otherwise, overdue=overdue)
        paused = msgspec.structs.replace(action.spec, start_paused=True)
        self.tell(claim, msgspec.structs.replace(action, spec=paused))
        route = self._route(then, otherwise, overdue, self._allowance(within))
        return waits.AwaitStart(claim_id=claim.id, patience=self.settings.outage_timeout, **route)

    def start_guest(self, claim: Claim, *, then: StepName, otherwise: StepName, overdue: StepName) -> Wait:
        """One whose ports have just moved to its host. It is held paused until they work."""
        if not self._awaits_ports():
            return self.order(claim, PowerOn(), then=then, otherwise=otherwise, overdue=overdue)
        self.tell(claim, PowerOn(paused=True))
        route = self._route(then, otherwise, overdue, self._allowance(0))
        return waits.AwaitStart(claim_id=claim.id, patience=self.settings.outage_timeout, only_if_paused=True, **route)

    def order(
        self,
        claim: Claim,
        action: Action,
        *,
        then: StepName,
        otherwise: StepName,
        overdue: StepName | None = None,
        within: float = 0,
    ) -> Wait:
        """`within` is for work that takes longer than a change of power. An overdue order still stands."""
        self.tell(claim, action)
        route = self._route(then, otherwise, overdue or otherwise, self._allowance(within))
        return waits.AwaitReport(claim_id=claim.id, patience=self.settings.outage_timeout, **route)

    def await_answer(self, claim: Claim, *, then: StepName, overdue: StepName) -> Wait:
        """To the order that stands, whatever that answer is."""
        route = self._route(then, then, overdue, self._allowance(0))
        return waits.AwaitReport(claim_id=claim.id, patience=self.settings.outage_timeout, **route)

    def order_if_heard(
        self, claim: Claim, action: Action, *, then: StepName, otherwise: StepName | None = None, patience: float = 0
    ) -> Wait:
        """As `order`, but it waits only `patience` for a host that is silent."""
        self.tell(claim, action)
        otherwise = otherwise or then
        route = self._route(then, otherwise, otherwise, self._allowance(0))
        return waits.AwaitReport(claim_id=claim.id, patience=patience, **route)

    def send_live(self, action: SendLive, *, then: StepName, otherwise: StepName) -> Wait:
        # The source starts the guest on the destination, which counts as running until it answers its next order.
        self.destination.starting_epoch = self.destination.epoch + 1
        self.tell(self.source, action)
        # The host times the copy, which may first have to wait for others.
        route = self._route(then, otherwise, otherwise, self.settings.transfer_timeout + action.timeout)
        return waits.AwaitSwitchover(claim_id=self.source.id, patience=self.settings.outage_timeout, **route)

    def locate_guest(self, *, switched: StepName, stayed: StepName, overdue: StepName) -> Wait:
        return waits.AwaitGuestLocation(**self._route(switched, stayed, overdue, self.settings.outage_timeout))

    def await_signal(self, seconds: float, *, overdue: StepName) -> Wait:
        return waits.AwaitSignal(**self._route(overdue, overdue, overdue, seconds))

    def await_verdict(self, seconds: float | None, *, overdue: StepName) -> Wait:
        return waits.AwaitConfirm(for_ever=seconds is None, **self._route(overdue, overdue, overdue, seconds or 0))

    def tidy(self, *, then: StepName, persistent: bool = False) -> Wait:
        seconds = self.settings.outage_timeout if persistent else self.settings.release_timeout
        return waits.AwaitCleanup(persistent=persistent, **self._route(then, then, then, seconds))

    def _awaits_ports(self) -> bool:
        return bool(self.settings.plugging_timeout) and any(port.down for port in devices.kept(self.state))

    def _time_to_attach(self, *items: Attachment) -> float:
        slow = any(item.is_volume for item in items)
        return self.settings.volume_outage_timeout if slow else self.settings.outage_timeout

    def _allowance(self, within: float) -> float:
        return max(within + self.grace + SWITCH_SECONDS, self.settings.outage_timeout)

    def _route(self, then: StepName, otherwise: StepName, overdue: StepName, seconds: float) -> dict[str, Any]:
        return {"then": then, "otherwise": otherwise, "overdue": overdue, "deadline": self.now + seconds}


def _required(found: T | None) -> T:
    if found is None:
        raise MissingRecord
    return found
