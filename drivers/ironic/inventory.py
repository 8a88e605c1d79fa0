"""Describes an ironic node as a resource provider.

Invalid values in the node's record are left out, and logged once.
"""

import functools
import logging
import re

import msgspec
import os_resource_classes
import os_traits

from wharfinger.common import abilities
from wharfinger.common.model import LARGEST_AMOUNT, Id, Inventory, Node
from wharfinger.drivers.ironic.machine import Machine

LOG = logging.getLogger(__name__)

PROPERTIES = {"VCPU": "cpus", "MEMORY_MB": "memory_mb", "DISK_GB": "local_gb"}
STANDARD_TRAITS = frozenset(os_traits.get_traits())
# Only Wharfinger sets these traits, so they are not taken from ironic.
OWN_TRAITS = frozenset({*abilities.ALL, os_traits.COMPUTE_STATUS_DISABLED})


def describe(machine: Machine) -> Node | None:
    try:
        node_id: str = msgspec.convert(machine.uuid, Id)
    except msgspec.ValidationError:
        _leave_out(machine.uuid, "the whole node, since its UUID is not in the usual lower-case form")
        return None
    properties = machine.properties or {}
    architecture = str(properties.get("cpu_arch") or "x86_64")
    if not re.fullmatch(r"[\w-]{1,32}", architecture, re.ASCII):
        _leave_out(node_id, f"its cpu_arch, {architecture[:80]!r}")
        architecture = "unknown"
    capabilities = _capabilities(properties.get("capabilities"))
    return Node(
        id=node_id,
        name=node_id,
        hypervisor_type="ironic",
        hypervisor_version=1,
        architecture=architecture,
        cpu_info={"capabilities": capabilities} if capabilities else {},
        inventory={
            name: Inventory(total=total, reserved=0 if machine.in_service else total, min_unit=total, max_unit=total)
            for name, total in _totals(machine).items()
        },
        traits=tuple(sorted(trait for trait in machine.traits or () if _is_usable(node_id, trait))),
        whole=True,
        binds_ports=True,
    )


def _totals(machine: Machine) -> dict[str, int]:
    if machine.resource_class:
        return {os_resource_classes.normalize_name(machine.resource_class): 1}
    totals = {}
    for name, key in PROPERTIES.items():
        text = str((machine.properties or {}).get(key, 0))
        if not (re.fullmatch(r"[0-9]{1,10}", text) and int(text) <= LARGEST_AMOUNT):
            _leave_out(machine.uuid, f"its {key}, {text[:80]!r}")
        elif int(text):
            totals[name] = int(text)
    return totals


def _is_usable(node_id: str, trait: str) -> bool:
    if trait not in OWN_TRAITS and (trait in STANDARD_TRAITS or re.fullmatch(r"CUSTOM_[A-Z0-9_]{1,248}", trait)):
        return True
    _leave_out(node_id, f"its trait {trait!r}")
    return False


def _capabilities(given: object) -> dict[str, str]:
    """Ironic keeps them as `boot_mode:uefi,secure_boot:true`."""
    pairs = (item.partition(":") for item in given.split(",") if item.isprintable()) if isinstance(given, str) else ()
    return {key.strip(): value.strip() for key, _, value in pairs if key.strip() and value.strip()}


@functools.cache
def _leave_out(node_id: str, what: str) -> None:
    LOG.warning("Node %s: leaving out %s.", node_id, what)
