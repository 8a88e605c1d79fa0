"""The interface through which a step reads and changes its server, and says what happens next."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import msgspec

from wharfinger.apidb.records.attachment import (
    Attachment,
    DeviceAttachment,
    Goal,
    ImageAttachment,
    ImageRequest,
    Pending,
    PortAttachment,
    Running,
    VolumeAttachment,
)
from wharfinger.apidb.records.claim import Claim, FenceEvidence
from wharfinger.apidb.records.operation import MigrationStatus, Operation, Result
from wharfinger.apidb.records.server import Fault, Server
from wharfinger.apidb.servers.attachments import next_position
from wharfinger.apidb.servers.request_spec import RequestSpec
from wharfinger.common.actions import Action, PowerOn, Rebuild, SendLive, Spawn
from wharfinger.common.model import Flavor, GuestSpec, Image, InjectedFile, Power
from wharfinger.conductor.engine import attachments, claims, crash_restarts, devices, notify, waits
from wharfinger.conductor.engine.server_state import MissingRecord, ServerState
from wharfinger.conductor.engine.settings import Settings
from wharfinger.conductor.engine.waits import StepName, Wait

S = TypeVar("S", bound=msgspec.Struct)
T = TypeVar("T")

# The time allowed for a power change, in addition to the guest's shutdown timeout.
POWER_CHANGE_SECONDS = 120
# The time allowed to stop a guest on a host that is forced down but may still be alive.
FENCING_SECONDS = 3


@dataclass
class StepContext(Generic[S]):
    """The argument of every step.

    A method that returns a `Wait` takes the steps that may follow: `then` on success, `otherwise` on failure, and
    `overdue` when the deadline passes. `current_claim`, `source` and `destination` raise `MissingRecord` if there is
    no such claim, which fails the operation.
    """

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
    def current_claim(self) -> Claim:
        """The server's current claim."""
        return _required(self.state.current_claim)

    @property
    def destination(self) -> Claim:
        """The new claim that this operation has taken."""
        return _required(self.state.destination)

    @property
    def source(self) -> Claim:
        """The claim that this move is leaving."""
        return _required(self.state.source)

    @property
    def copies_disks(self) -> bool:
        return self.source.disks_id != self.destination.disks_id

    @property
    def shutdown_timeout(self) -> int:
        """Seconds for the guest to shut down before its power is cut."""
        return self.server.image.shutdown_timeout(self.settings.shutdown_timeout)

    def image(self, image_id: str) -> ImageAttachment:
        return _required(next((item for item in self.state.images if item.resource_id == image_id), None))

    def guest_spec(
        self,
        claim: Claim,
        *,
        flavor: Flavor | None = None,
        image: Image | None = None,
        with_password: bool = False,
        files: tuple[InjectedFile, ...] = (),
    ) -> GuestSpec:
        """Describe the guest for an order. `with_password` refers to `admin_password` in this operation's options."""
        server, plugged = self.server, devices.desired_devices(self.state, claim)
        return msgspec.structs.replace(
            server.guest_spec(),
            flavor=flavor or server.flavor,
            image=image or server.image,
            files=files or server.boot.files,
            vifs=plugged.vifs,
            volumes=plugged.volumes,
            volume_tags=devices.volume_tags(self.state),
            admin_password_ref=self.operation.id if with_password else None,
            hardware=self.state.hardware,
            restart_on_crash=crash_restarts.is_wanted(self.state),
            availability_zone=self.state.zone(self.state.site(claim)),
        )

    # Methods that change what users see.

    def set_task_state(self, task_state: str | None, status: MigrationStatus | None = None) -> None:
        """Set the server's task state and, if `status` is given, the status of its migration."""
        self.server.task_state = task_state
        if status:
            _required(self.state.migration).status = status

    def set_shown_host(self, claim: Claim | None) -> None:
        self.state.set_shown_host(claim)

    def send_notifications(self, *names: str) -> None:
        """Send notifications in addition to those for the operation's start and end."""
        notify.emit(self.state, self.operation, names)

    def finish_signal(self, fault: Fault | None = None) -> None:
        """End the action that sent the signal, such as a confirm or an abort, and clear the signal."""
        self.state.end_signal_action(Result.FAILED if fault else Result.DONE, self.now, fault and fault.dated(self.now))
        self.operation.signal = self.operation.signal_action_id = None

    # Methods that take effect immediately.

    def make_current(self, claim: Claim, flavor: Flavor | None = None) -> None:
        """Make this the server's current claim, show its host, and bind the ports there."""
        self.server.claim_id, self.server.hardware = claim.id, None
        if flavor:
            self.server.flavor, self.server.flavor_id = flavor, flavor.id
        self.server.note_size(self.now)
        self.set_shown_host(claim)
        self.bind_ports_to(claim)

    def bind_ports_to(self, claim: Claim | None) -> None:
        devices.bind_ports(self.state, *filter(None, [claim]))

    def add_image(self, request: ImageRequest) -> ImageAttachment:
        """Record an image that a reconcile task creates, once `verify_image` asks for it."""
        image_id, position = self.state.txn.new_id(), next_position(self.state.attachments)
        image = ImageAttachment(
            id=image_id, server_id=self.server.id, position=position, request=request, resource_id=image_id
        )
        self.state.attachments.append(image)
        return image

    def release(self, claim: Claim) -> None:
        claims.release(self.state, claim)

    def fence(self, claim: Claim, evidence: FenceEvidence) -> None:
        claims.fence(self.state, claim, evidence)

    def release_unused_claims(self) -> None:
        """Release the claims of a pre-empted operation now, instead of after this step."""
        claims.release_unused(self.state)

    def release_all_claims(self) -> None:
        self.server.claim_id, self.server.power = None, Power.ABSENT
        claims.release(self.state, *self.state.claims)

    def release_all(self) -> None:
        """Release every claim and attachment."""
        self.release_all_claims()
        devices.release_all(self.state)

    def order_without_waiting(self, claim: Claim, action: Action) -> None:
        """Issue an order. It stays pending until the host reports on it or another order supersedes it."""
        claims.order(self.state, claim, action)

    def record_build_result(self, claim: Claim, *, failed: bool) -> None:
        """Count a failed build against the claim's host, or reset the count after a success."""
        counts = self.state.txn.failed_builds
        before = counts.get(claim.host_id, self.state.site(claim).failed_builds)
        if failed or before:
            counts[claim.host_id] = before + 1 if failed else 0

    # Methods whose result the step returns, to say what happens next.

    def go_to(self, step: StepName, fault: Fault | None = None) -> waits.Next:
        """Run another step immediately. It gets `fault`, or else this step's fault."""
        return waits.Next(step, fault or self.fault)

    def await_host(self, spec: RequestSpec, *, then: StepName, otherwise: StepName) -> Wait:
        """Ask the scheduler for a host, and wait for a claim on it. That claim becomes `destination`."""
        route = self._wait_fields(then, otherwise, otherwise, self.settings.outage_timeout)
        notify.host_search(self.state, spec, "start")
        return waits.AwaitHost(ticket=self.state.txn.new_id(), spec=spec, **route)

    def await_reservation(self, *, then: StepName, otherwise: StepName) -> Wait:
        """Wait until every server of the same request has a claim. Call this once this server has its own.

        The other servers may have to wait for their volumes before they ask for a host.
        """
        if reservation := self.state.reservation:
            reservation.note_claim(self.server)
        seconds = self.settings.volume_timeout + 2 * self.settings.outage_timeout
        return waits.AwaitReservation(**self._wait_fields(then, otherwise, otherwise, seconds))

    def await_volumes(self, *, then: StepName, otherwise: StepName) -> Wait:
        """Wait until each volume has been created and reserved."""
        volumes = [item.id for item in self.state.volumes]
        route = self._wait_fields(then, otherwise, otherwise, self.settings.volume_timeout)
        return waits.AwaitAttachments(attachment_ids=volumes, **route)

    def await_segments(self, ports: list[PortAttachment], *, then: StepName, otherwise: StepName) -> Wait:
        """Set the ports up without a host, which shows on which segments of their networks they can be used."""
        for port in ports:
            attachments.bind(port, ())
        route = self._wait_fields(then, otherwise, otherwise, self._attach_timeout(*ports))
        return waits.AwaitAttachments(attachment_ids=[port.id for port in ports], **route)

    def attach(
        self, claim: Claim, *, then: StepName, otherwise: StepName, overdue: StepName, live: bool = False
    ) -> Wait:
        """Make every port and volume usable on the claim's host. With `live`, the ports stay active where they are."""
        attached = devices.attached(self.state.devices)
        devices.add_to_claim(claim, *attached)
        devices.bind_ports(self.state, *([self.current_claim] if live else []), claim)
        route = self._wait_fields(then, otherwise, overdue, self._attach_timeout(*attached))
        return waits.AwaitAttachments(attachment_ids=[item.id for item in attached], **route)

    def attach_one(self, device: DeviceAttachment, claim: Claim | None, *, then: StepName, otherwise: StepName) -> Wait:
        """Make one device usable on the claim's host. Without a claim, only wait for the device's current goal."""
        if claim:
            devices.add_to_claim(claim, device)
        if claim and isinstance(device, PortAttachment):
            attachments.bind(device, (self.state.site(claim).host,))
        route = self._wait_fields(then, otherwise, otherwise, self._attach_timeout(device))
        return waits.AwaitAttachments(attachment_ids=[device.id], **route)

    def verify_image(self, image: ImageAttachment, *, then: StepName, otherwise: StepName) -> Wait:
        """Wait until Glance confirms that the image is complete."""
        image.goal, image.retry_at = Goal.BOUND, 0.0
        if not isinstance(image.progress, Running):
            image.progress = Pending()
        route = self._wait_fields(then, otherwise, otherwise, self.settings.outage_timeout)
        return waits.AwaitAttachments(attachment_ids=[image.id], **route)

    def create_guest(self, action: Spawn | Rebuild, *, then: StepName, otherwise: StepName, overdue: StepName) -> Wait:
        """Create the guest on the destination. If its ports are not active yet, it stays paused until they are."""
        claim, within = self.destination, self.settings.build_timeout
        starts = isinstance(action, Spawn) or action.start
        if not (starts and self._awaits_ports()):
            return self.order(claim, action, within=within, then=then, otherwise=otherwise, overdue=overdue)
        paused = msgspec.structs.replace(action.spec, start_paused=True)
        self.order_without_waiting(claim, msgspec.structs.replace(action, spec=paused))
        route = self._wait_fields(then, otherwise, overdue, self._order_timeout(within))
        return waits.AwaitStart(claim_id=claim.id, unreachable_timeout=self.settings.outage_timeout, **route)

    def start_guest(self, claim: Claim, *, then: StepName, otherwise: StepName, overdue: StepName) -> Wait:
        """Start a guest whose ports have just moved to its host. It stays paused until they are active."""
        if not self._awaits_ports():
            return self.order(claim, PowerOn(), then=then, otherwise=otherwise, overdue=overdue)
        self.order_without_waiting(claim, PowerOn(paused=True))
        route = self._wait_fields(then, otherwise, overdue, self._order_timeout(0))
        return waits.AwaitStart(
            claim_id=claim.id, unreachable_timeout=self.settings.outage_timeout, only_if_paused=True, **route
        )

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
        """Issue an order and wait for the host's report.

        `within` adds time for work that takes longer than a power change. An overdue order stays pending, so the host
        may still carry it out.
        """
        self.order_without_waiting(claim, action)
        route = self._wait_fields(then, otherwise, overdue or otherwise, self._order_timeout(within))
        return waits.AwaitReport(claim_id=claim.id, unreachable_timeout=self.settings.outage_timeout, **route)

    def await_report(self, claim: Claim, *, then: StepName, overdue: StepName) -> Wait:
        """Wait for the report on the pending order, and go to `then` whether the order succeeded or failed."""
        route = self._wait_fields(then, then, overdue, self._order_timeout(0))
        return waits.AwaitReport(claim_id=claim.id, unreachable_timeout=self.settings.outage_timeout, **route)

    def order_best_effort(
        self,
        claim: Claim,
        action: Action,
        *,
        then: StepName,
        otherwise: StepName | None = None,
        unreachable_timeout: float = 0,
    ) -> Wait:
        """Like `order`, but wait only `unreachable_timeout` for an unreachable host. `otherwise` defaults to `then`."""
        self.order_without_waiting(claim, action)
        otherwise = otherwise or then
        route = self._wait_fields(then, otherwise, otherwise, self._order_timeout(0))
        return waits.AwaitReport(claim_id=claim.id, unreachable_timeout=unreachable_timeout, **route)

    def send_live(self, action: SendLive, *, then: StepName, otherwise: StepName) -> Wait:
        """Order the source to live-migrate the guest, and wait for the switchover."""
        # The source starts the guest on the destination, so that guest counts as running until the destination reports
        # on its next order.
        last = self.destination.order
        self.destination.order = msgspec.structs.replace(last, starting_epoch=last.epoch + 1)
        self.order_without_waiting(self.source, action)
        # The host enforces the copy's timeout. The copy may first be queued behind others.
        route = self._wait_fields(then, otherwise, otherwise, self.settings.transfer_timeout + action.timeout)
        return waits.AwaitSwitchover(claim_id=self.source.id, unreachable_timeout=self.settings.outage_timeout, **route)

    def locate_guest(self, *, switched: StepName, stayed: StepName, overdue: StepName) -> Wait:
        """Wait for proof of which host has the guest, after a live migration failed or was aborted."""
        return waits.AwaitGuestLocation(**self._wait_fields(switched, stayed, overdue, self.settings.outage_timeout))

    def await_signal(self, seconds: float, *, overdue: StepName) -> Wait:
        """Wait for a signal, or go to `overdue` after `seconds`. Name the signals with `Wait.interrupt_on`."""
        return waits.AwaitSignal(**self._wait_fields(overdue, overdue, overdue, seconds))

    def await_confirm(self, seconds: float | None, *, overdue: StepName) -> Wait:
        """Wait for a resize to be confirmed or reverted. If `seconds` is None, there is no deadline."""
        return waits.AwaitConfirm(
            no_deadline=seconds is None, **self._wait_fields(overdue, overdue, overdue, seconds or 0)
        )

    def await_cleanup(self, *, then: StepName, persistent: bool = False) -> Wait:
        """Wait a limited time for released claims and attachments to be cleaned up. This never fails."""
        seconds = self.settings.outage_timeout if persistent else self.settings.release_timeout
        return waits.AwaitCleanup(persistent=persistent, **self._wait_fields(then, then, then, seconds))

    def _awaits_ports(self) -> bool:
        return bool(self.settings.plugging_timeout) and any(
            port.is_activating for port in devices.attached(self.state.ports)
        )

    def _attach_timeout(self, *items: Attachment) -> float:
        slow = any(isinstance(item, VolumeAttachment) for item in items)
        return self.settings.volume_outage_timeout if slow else self.settings.outage_timeout

    def _order_timeout(self, within: float) -> float:
        return max(within + self.shutdown_timeout + POWER_CHANGE_SECONDS, self.settings.outage_timeout)

    def _wait_fields(self, then: StepName, otherwise: StepName, overdue: StepName, seconds: float) -> dict[str, Any]:
        return {"then": then, "otherwise": otherwise, "overdue": overdue, "deadline": self.now + seconds}


def _required(found: T | None) -> T:
    if found is None:
        raise MissingRecord
    return found
