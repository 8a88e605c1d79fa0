"""Switching a node. Ironic asks the controller first, so a request is sent even if its record says that all is done."""

import contextlib

from wharfinger.drivers.base import DriverError
from wharfinger.drivers.ironic.machine import DEPLOYED, OFF, ON
from wharfinger.drivers.ironic.node_ownership import Declined, Tenancy


def turn_on(tenancy: Tenancy) -> None:
    _require_system(tenancy)
    _switch(tenancy, "power the node on", ON, ON)


def turn_off(tenancy: Tenancy, grace_seconds: int) -> None:
    if grace_seconds:
        # Some controllers have no soft switch, and some systems ignore it.
        with contextlib.suppress(Declined):
            return _switch(tenancy, "shut the node down", "soft power off", OFF, timeout=grace_seconds)
    return _switch(tenancy, "power the node off", OFF, OFF)


def reboot(tenancy: Tenancy, grace_seconds: int) -> None:
    """As one request, since ironic can be told never to leave a node off."""
    _require_system(tenancy)
    if tenancy.machine().power_state == OFF:
        return turn_on(tenancy)
    if grace_seconds:
        with contextlib.suppress(Declined):
            return _switch(tenancy, "reboot the node gently", "soft rebooting", ON, timeout=grace_seconds)
    return _switch(tenancy, "reboot the node", "rebooting", ON)


def _require_system(tenancy: Tenancy) -> None:
    if tenancy.machine().provision_state not in DEPLOYED:
        raise DriverError("The node has no whole image to boot. Rebuild the server.")


def _switch(tenancy: Tenancy, purpose: str, target: str, result: str, **options: int) -> None:
    tenancy.change(purpose, "PUT", "/states/power", {"target": target, **options})
    # Ironic sets the target and clears the last error before it answers.
    machine = tenancy.wait(lambda machine: machine.target_power_state is None)
    if machine.last_error or machine.power_state != result:
        raise tenancy.failure(purpose, machine.last_error or f"its state is {machine.power_state}")
