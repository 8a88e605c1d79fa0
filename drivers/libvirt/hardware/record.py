"""The hardware record that travels with a server, and which of its values a new guest of the server may keep.

The record is a `Machine`. It comes from another host, so `selection.py` keeps a value only if this host could have
chosen it too. Sizes, limits, paths and the kind of networking never come from a record.
"""

import logging
from collections.abc import Mapping
from typing import Any

import msgspec
import os_traits

from wharfinger.common.guest.hardware import LEVELS
from wharfinger.common.model import GuestSpec, HardwareRecord
from wharfinger.drivers.libvirt.machine import Machine

LOG = logging.getLogger(__name__)

DRIVER = "libvirt"
# Increase it only if an older host would misread the record. Unknown fields are ignored.
VERSION = 1
CPU_TRAITS = "cpu_traits"
TOPOLOGY_KEYS = tuple(f"hw{sign}cpu_{limit}{level}" for sign in ":_" for limit in ("", "max_") for level in LEVELS)
# Each field that a guest keeps, with the flavor's extra specs and the image's properties that decide it.
DECIDED_BY = {
    "machine_type": ("hw_machine_type",),
    "pcie_ports": ("hw_machine_type",),
    "uefi": ("hw_firmware_type",),
    "cpu": (CPU_TRAITS,),
    "topology": TOPOLOGY_KEYS,
    "disk_bus": ("hw_disk_bus",),
    "cdrom_bus": ("hw_cdrom_bus", "hw_disk_bus", "hw_machine_type", "os_type"),
    "scsi_model": ("hw_scsi_model",),
    "nic_model": ("hw_vif_model",),
    "video_model": ("hw_video_model",),
    "input_bus": ("hw_input_bus", "hw_pointer_model"),
}
# No valid value is longer.
LONGEST_VALUE = 64


def encode(machine: Machine) -> HardwareRecord:
    data = msgspec.json.encode(msgspec.structs.replace(machine, name="", project_id=""), order="deterministic")
    return HardwareRecord(driver=DRIVER, version=VERSION, data=data)


def decode(record: HardwareRecord | None) -> Machine | None:
    """Returns None if this driver cannot read the record. All the hardware is then chosen again."""
    if not record or record.driver != DRIVER:
        return None
    if record.version > VERSION:
        LOG.warning("Ignoring a hardware record of version %d, which is from a later release.", record.version)
        return None
    try:
        return msgspec.json.decode(record.data, type=Machine)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        LOG.warning("Ignoring a damaged hardware record: %s", error)
        return None


def required_traits(spec: GuestSpec) -> set[str]:
    demands = [*spec.flavor.extra_specs.items(), *spec.image.properties.items()]
    return {key.removeprefix("trait:") for key, demand in demands if demand == "required"}


def requested_by(spec: GuestSpec) -> dict[str, str]:
    """The settings of the flavor and the image that DECIDED_BY names."""
    values = {
        key: (spec.flavor.extra_specs if ":" in key else spec.image.properties).get(key, "").strip()[:LONGEST_VALUE]
        for keys in DECIDED_BY.values()
        for key in keys
    }
    values[CPU_TRAITS] = " ".join(sorted(required_traits(spec).intersection(os_traits.get_traits("HW_CPU_"))))
    return {key: value.lower() for key, value in values.items() if value}


def unchanged_fields(previous: Machine | None, requested: Mapping[str, str]) -> dict[str, Any]:
    """The previous value of each field whose settings are the same as when it was chosen. Not validated yet."""
    if previous is None or previous.requested is None:
        return {}
    return {
        field: getattr(previous, field)
        for field, keys in DECIDED_BY.items()
        if all(previous.requested.get(key) == requested.get(key) for key in keys)
    }
