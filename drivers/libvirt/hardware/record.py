"""The hardware record that travels with a server, and which of its values a new guest of the server may keep.

The record is a `Machine`. It comes from another host, so `selection.py` keeps a value only if this host could have
chosen it too. Sizes, limits, paths and the kind of networking never come from a record.
"""

import logging
from collections.abc import Mapping
from typing import Any

import msgspec
import os_traits

from wharfinger.common import properties as table
from wharfinger.common.guest.hardware import Requested
from wharfinger.common.model import GuestSpec, HardwareRecord
from wharfinger.drivers.libvirt.machine import Machine

LOG = logging.getLogger(__name__)

DRIVER = "libvirt"
# Increase it only if an older host would misread the record. Unknown fields are ignored.
VERSION = 1
CPU_TRAITS = "cpu_traits"
# Each field that a guest keeps, with the properties that decide it.
_ROWS: dict[str, list[table.Property[Any]]] = {
    "machine_type": [table.MACHINE_TYPE],
    "pcie_ports": [table.MACHINE_TYPE],
    "uefi": [table.FIRMWARE],
    "topology": [*table.CPU_COUNTS.values(), *table.CPU_LIMITS.values()],
    "disk_bus": [table.DISK_BUS, table.VMWARE_ADAPTER],
    "cdrom_bus": [table.CDROM_BUS, table.DISK_BUS, table.VMWARE_ADAPTER, table.MACHINE_TYPE, table.OS_TYPE],
    "scsi_model": [table.SCSI_MODEL, table.VMWARE_ADAPTER],
    "nic_model": [table.NIC_MODEL],
    "video_model": [table.VIDEO_MODEL],
    "input_bus": [table.INPUT_BUS],
    "tablet": [table.INPUT_BUS, table.POINTER, table.USB_MODEL, table.OS_TYPE],
}
DECIDED_BY = {"cpu": [CPU_TRAITS]} | {field: [row.keys[0] for row in rows] for field, rows in _ROWS.items()}
# No valid value is longer.
LONGEST_VALUE = 64


def encode(machine: Machine) -> HardwareRecord:
    data = msgspec.json.encode(msgspec.structs.replace(machine, name="", project_id=""), order="deterministic")
    return HardwareRecord(driver=DRIVER, version=VERSION, data=data, machine_type=machine.machine_type)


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


def requested_by(spec: GuestSpec, requested: Requested) -> dict[str, str]:
    """The settings of the flavor and the image that DECIDED_BY names."""
    values = {row.keys[0]: str(requested.get(row) or "")[:LONGEST_VALUE] for rows in _ROWS.values() for row in rows}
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
