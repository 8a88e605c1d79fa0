"""Power control of a node. Requests are sent even if ironic's record shows the target state: ironic asks the BMC."""

import contextlib

from wharfinger.drivers.base import DriverError
from wharfinger.drivers.ironic.machine import DEPLOYED, OFF, ON
from wharfinger.drivers.ironic.node_ownership import ChangeFailed, OwnedNode


def turn_on(node: OwnedNode) -> None:
    _require_system(node)
    _switch(node, "power the node on", ON, ON)


def turn_off(node: OwnedNode, grace_seconds: int) -> None:
    if grace_seconds:
        # Some controllers have no soft switch, and some systems ignore it.
        with contextlib.suppress(ChangeFailed):
            return _switch(node, "shut the node down", "soft power off", OFF, timeout=grace_seconds)
    return _switch(node, "power the node off", OFF, OFF)


def reboot(node: OwnedNode, grace_seconds: int) -> None:
    """As one request, since ironic can be told never to leave a node off."""
    _require_system(node)
    if node.machine().power_state == OFF:
        return turn_on(node)
    if grace_seconds:
        with contextlib.suppress(ChangeFailed):
            return _switch(node, "soft-reboot the node", "soft rebooting", ON, timeout=grace_seconds)
    return _switch(node, "reboot the node", "rebooting", ON)


def _require_system(node: OwnedNode) -> None:
    if node.machine().provision_state not in DEPLOYED:
        raise DriverError("The node has no complete image to boot. Rebuild the server.")


def _switch(node: OwnedNode, purpose: str, target: str, result: str, **options: int) -> None:
    node.change(purpose, "PUT", "/states/power", {"target": target, **options})
    # Ironic sets the target and clears the last error before it answers.
    machine = node.wait(lambda machine: machine.target_power_state is None)
    if machine.last_error or machine.power_state != result:
        raise node.failure(purpose, machine.last_error or f"its state is {machine.power_state}")
