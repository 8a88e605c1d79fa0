"""The agent's calls to its driver. These block, so they run on worker threads, and each returns a result to post."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import assert_never

import msgspec

from wharfinger.common import actions
from wharfinger.common.errors import Unreachable
from wharfinger.common.model import Node, Offer, Power
from wharfinger.common.protocol.messages import Order, Outcome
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

LONGEST_ERROR = 1000


@dataclass(frozen=True)
class Finished:
    order: Order
    # None if there is no answer yet: the order is carried out when it comes again.
    outcome: Outcome | None
    power: Power = Power.ABSENT
    error: str = ""
    offer: Offer = field(default_factory=Offer)


@dataclass(frozen=True)
class Observed:
    nodes: Sequence[Node]
    guests: Sequence[Guest]
    # The serial of each claim that was idle when the look began. What was seen of any other may be out of date.
    serials: Mapping[str, int]
    problem: str | None


@dataclass(frozen=True)
class Blind:
    reason: str
    # Otherwise the machine may be dead, and its host falls silent.
    alive: bool


def carry_out(driver: Driver, order: Order, urge: Callable[[], actions.Urge]) -> Finished:
    guest = GuestRef(server_id=order.server_id, claim_id=order.claim_id, disks_id=order.disks_id, node_id=order.node_id)
    subject = f"{order.request_id}: {order.action.get('kind')} of server {order.server_id}"
    try:
        outcome, error, offer = _attempt(driver, guest, order, urge, subject)
        power = Power.ABSENT if outcome is Outcome.GONE else driver.power(guest)
    except (HypervisorUnavailable, Unreachable, DriverError) as trouble:
        LOG.warning("%s must wait: %s", subject, trouble)
        return Finished(order, None)
    except Exception:
        LOG.exception("%s left the guest in a state that the driver cannot tell.", subject)
        return Finished(order, None)
    LOG.log(logging.WARNING if error else logging.INFO, "%s: %s. %s", subject, outcome, error)
    return Finished(order, outcome, power, error[:LONGEST_ERROR], offer or Offer())


def _attempt(
    driver: Driver, guest: GuestRef, order: Order, urge: Callable[[], actions.Urge], subject: str
) -> tuple[Outcome, str, Offer | None]:
    try:
        action = actions.unpack(order.action)
    except msgspec.ValidationError as error:
        return Outcome.REFUSED, f"The host's release does not know this order: {error}.", None
    try:
        offer = _perform(driver, guest, order.node_id, action, urge)
    except (HypervisorUnavailable, Unreachable):
        raise
    except DriverError as error:
        return Outcome.UNFIT if isinstance(error, UnfitRequest) else Outcome.FAILED, str(error), None
    except Exception as error:
        if isinstance(action, actions.SendLive):
            # The copy may be going on, and a failure would be taken as proof that the guest stays.
            raise
        LOG.exception("%s met an unexpected error.", subject)
        return Outcome.FAILED, f"The driver met an unexpected {type(error).__name__}, which is in the host's log.", None
    return Outcome.GONE if isinstance(action, actions.Destroy) else Outcome.DONE, "", offer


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
        case actions.Look():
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


def observe(driver: Driver, serials: Mapping[str, int]) -> Observed | Blind:
    try:
        abilities = sorted(map(str, driver.abilities()))
        nodes = [msgspec.structs.replace(node, traits=(*node.traits, *abilities)) for node in driver.nodes()]
        return Observed(nodes, driver.guests(), serials, driver.problem())
    except (HypervisorUnavailable, Unreachable, DriverError) as error:
        return Blind(str(error), alive=isinstance(error, HostImpaired))
    except Exception as error:
        LOG.exception("The driver met an unexpected %s in listing its nodes and guests.", type(error).__name__)
        return Blind(f"The driver met an unexpected {type(error).__name__}, which is in the host's log.", alive=True)
