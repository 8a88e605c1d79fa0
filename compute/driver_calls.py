"""The agent's calls to its driver. These block, so they run on worker threads, and each returns a result to post."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import assert_never

import msgspec

from wharfinger.clients.vendordata import VendorData, VendorDataError
from wharfinger.common import actions, request_ids
from wharfinger.common.errors import Unreachable
from wharfinger.common.model import HardwareRecord, Node, Offer, Power
from wharfinger.common.protocol.messages import Order, Outcome
from wharfinger.compute.provider_config import ProviderConfig
from wharfinger.drivers.base import (
    Driver,
    DriverError,
    Guest,
    GuestRef,
    HostImpaired,
    HypervisorUnavailable,
    UnfitRequest,
)

LOG = logging.getLogger(__name__)

MAX_ERROR_LENGTH = 1000


@dataclass(frozen=True)
class OrderResult:
    order: Order
    # None if the outcome is not known yet. The order is executed again when the conductor resends it.
    outcome: Outcome | None
    power: Power = Power.ABSENT
    error: str = ""
    offer: Offer = field(default_factory=Offer)
    hardware: HardwareRecord | None = None


@dataclass(frozen=True)
class Observation:
    """The result of a successful poll of the hypervisor."""

    nodes: Sequence[Node]
    guests: Sequence[Guest]
    # The serial of each claim that was idle when the poll began. The state seen for any other claim may be out of date.
    serials: Mapping[str, int]
    problem: str | None


@dataclass(frozen=True)
class PollFailure:
    reason: str
    # False if the machine may be dead. The host then stops sending heartbeats.
    alive: bool


def execute_order(
    driver: Driver, order: Order, urge: Callable[[], actions.Urge], vendor_data: VendorData | None = None
) -> OrderResult:
    """Carry out one order through the driver, and read the guest's state afterwards.

    It runs on a worker thread. The caller has recorded the order's epoch in the journal, and runs no other order for
    the claim. During a live migration, the driver polls `urge` to learn whether to abort or complete it.

    It never raises. The outcome is REFUSED for an action that this release does not know, and FAILED or UNFIT if the
    driver raises. It is None if the hypervisor cannot be reached or the guest's state is unknown: an answer would then
    be taken as proof of something that is not known.
    """
    guest = GuestRef(server_id=order.server_id, claim_id=order.claim_id, disks_id=order.disks_id, node_id=order.node_id)
    subject = f"{order.request_id}: {order.action.get('kind')} of server {order.server_id}"
    try:
        with request_ids.serving(order.request_id):
            outcome, error, offer = _attempt(driver, guest, order, urge, vendor_data, subject)
        power = Power.ABSENT if outcome is Outcome.GONE else driver.power(guest)
    except (HypervisorUnavailable, Unreachable, DriverError) as failure:
        LOG.warning("%s must wait: %s", subject, failure)
        return OrderResult(order, None)
    except Exception:
        LOG.exception("%s: the driver cannot determine the guest's state.", subject)
        return OrderResult(order, None)
    LOG.log(logging.WARNING if error else logging.INFO, "%s: %s. %s", subject, outcome, error)
    hardware = None if outcome is Outcome.GONE else _hardware_record(driver, guest, subject)
    return OrderResult(order, outcome, power, error[:MAX_ERROR_LENGTH], offer or Offer(), hardware)


def _hardware_record(driver: Driver, guest: GuestRef, subject: str) -> HardwareRecord | None:
    """The order's answer matters more than the record, and a report with an invalid record could not be read."""
    try:
        record = driver.hardware_record(guest)
        return record and msgspec.convert(msgspec.to_builtins(record), HardwareRecord)
    except Exception as error:  # noqa: BLE001 - a plugin can raise anything
        LOG.warning("%s: the driver has no valid record of the guest's hardware: %r", subject, error)
        return None


def _attempt(
    driver: Driver,
    guest: GuestRef,
    order: Order,
    urge: Callable[[], actions.Urge],
    vendor_data: VendorData | None,
    subject: str,
) -> tuple[Outcome, str, Offer | None]:
    try:
        action = actions.unpack(order.action)
    except msgspec.ValidationError as error:
        return Outcome.REFUSED, f"The host's release does not know this order: {error}.", None
    try:
        if vendor_data:
            action = _with_vendor_data(driver, guest, action, vendor_data)
        offer = _perform(driver, guest, order.node_id, action, urge)
    except (HypervisorUnavailable, Unreachable):
        raise
    except DriverError as error:
        return Outcome.UNFIT if isinstance(error, UnfitRequest) else Outcome.FAILED, str(error), None
    except Exception as error:
        if isinstance(action, actions.SendLive):
            # The migration may still be running, and a reported failure would be taken as proof that the guest stays
            # here.
            raise
        LOG.exception("%s failed with an unexpected error.", subject)
        return Outcome.FAILED, f"The driver raised an unexpected {type(error).__name__}. See the host's log.", None
    return Outcome.GONE if isinstance(action, actions.Destroy) else Outcome.DONE, "", offer


def _with_vendor_data(
    driver: Driver, guest: GuestRef, action: actions.Action, vendor_data: VendorData
) -> actions.Action:
    if not isinstance(action, actions.Spawn | actions.Rebuild | actions.Rescue | actions.Receive | actions.Listen):
        return action
    if not driver.writes_config_drive(action.spec, moving=isinstance(action, actions.Receive | actions.Listen)):
        return action
    try:
        return msgspec.structs.replace(action, spec=vendor_data.complete(guest.server_id, action.spec))
    except VendorDataError as error:
        # A target may fail because of what a user sent, which must not count against the host.
        raise UnfitRequest(str(error)) from error


def _perform(
    driver: Driver, guest: GuestRef, node_id: str, action: actions.Action, urge: Callable[[], actions.Urge]
) -> Offer | None:
    match action:
        case actions.Spawn():
            driver.spawn(guest, node_id, action.spec)
        case actions.Destroy():
            driver.destroy(guest, shared_disks=action.shared_disks)
        case actions.PrepareRebuild():
            driver.prepare_rebuild(guest, action.wanted)
        case actions.Rebuild():
            driver.rebuild(guest, node_id, action.spec, keep_disks=action.keep_disks, start=action.start)
        case actions.PowerOn():
            if action.devices and not driver.power(guest).live:
                _set_devices(driver, guest, action.devices)
            (driver.power_on_paused if action.paused else driver.power_on)(guest)
        case actions.PowerOff():
            driver.power_off(guest, action.grace_seconds)
            _set_devices(driver, guest, action.devices)
        case actions.Reboot() if action.devices:
            driver.power_off(guest, action.grace_seconds)
            _set_devices(driver, guest, action.devices)
            driver.power_on(guest)
        case actions.Reboot():
            driver.reboot(guest, action.grace_seconds)
        case actions.CheckPower():
            pass
        case actions.Pause():
            driver.pause(guest)
        case actions.Suspend():
            driver.suspend(guest)
        case actions.Rescue():
            _set_devices(driver, guest, action.devices)
            driver.rescue(guest, action.image, action.spec, action.grace_seconds)
        case actions.Snapshot():
            driver.snapshot(guest, action.image_id)
        case actions.Freeze():
            driver.freeze(guest)
        case actions.Thaw():
            driver.thaw(guest)
        case actions.InjectNmi():
            driver.inject_nmi(guest, action.interrupt_id)
        case actions.SetPassword():
            if action.admin_password is None:
                raise DriverError("The change of the password was withdrawn.")
            driver.set_password(guest, action.user, action.admin_password)
        case actions.SetDevices():
            _set_devices(driver, guest, action)
        case actions.Send():
            offer = driver.send(guest, action.grace_seconds)
            _set_devices(driver, guest, action.devices)
            return offer
        case actions.Receive():
            driver.receive(guest, node_id, action.spec, action.offer, copy_disks=action.copy_disks)
        case actions.Listen():
            return driver.listen(guest, node_id, action.spec, copy_disks=action.copy_disks)
        case actions.SendLive():
            driver.send_live(guest, action.offer, copy_disks=action.copy_disks, urge=urge)
        case actions.StopListening():
            driver.stop_listening(guest)
        case actions.TakeOver():
            driver.take_over(guest, run=action.run, keep_memory=action.keep_memory)
        case _:
            assert_never(action)
    return None


def _set_devices(driver: Driver, guest: GuestRef, devices: actions.SetDevices | None) -> None:
    if devices:
        driver.set_devices(guest, devices.vifs, devices.volumes)


def observe(driver: Driver, serials: Mapping[str, int], providers: ProviderConfig) -> Observation | PollFailure:
    """List the driver's nodes, with its abilities and the operator's additions, and its guests. It changes nothing.

    `serials` has the report serial of each idle claim when the poll began, so that the agent can ignore what an order
    has changed since. It never raises: a driver's error becomes a PollFailure.
    """
    try:
        abilities = sorted(map(str, driver.abilities()))
        nodes = [msgspec.structs.replace(node, traits=(*node.traits, *abilities)) for node in driver.nodes()]
        extended, conflict = providers.apply(nodes)
        return Observation(extended, driver.guests(), serials, driver.problem() or conflict)
    except (HypervisorUnavailable, Unreachable, DriverError) as error:
        return PollFailure(str(error), alive=isinstance(error, HostImpaired))
    except Exception as error:
        LOG.exception("The driver raised an unexpected %s while listing its nodes and guests.", type(error).__name__)
        return PollFailure(f"The driver raised an unexpected {type(error).__name__}. See the host's log.", alive=True)
