"""A flavor's `quota:*` limits on a guest's use of CPU, local disks and network."""

from collections.abc import Iterator, Mapping
from typing import Any

from wharfinger.common import properties as table
from wharfinger.common.properties import Property

# Each group of limits, by the trait of the hosts that can enforce it.
CPU_TRAIT, DISK_TRAIT, NETWORK_TRAIT = "CUSTOM_CAN_LIMIT_CPU", "CUSTOM_CAN_LIMIT_DISKS", "CUSTOM_CAN_LIMIT_NETWORK"
GROUPS = {CPU_TRAIT: table.CPU_TUNING, DISK_TRAIT: table.DISK_RATES, NETWORK_TRAIT: table.NIC_RATES}
TRAIT_OF = {row: trait for trait, rows in GROUPS.items() for row in rows.values()}

# What every host can enforce. As in Nova, a flavor can store more, so the table's types are wider.
_RANGES = {
    # Version 1 of cgroups has this minimum, and version 2 this maximum.
    table.CPU_TUNING["shares"]: (2, 10_000),
    table.CPU_TUNING["period"]: (1000, 1_000_000),
    table.CPU_TUNING["quota"]: (1000, 2**44 - 1),
    **dict.fromkeys(table.DISK_RATES.values(), (1, 10**15)),
    # tc counts the bytes of a burst in 32 bits.
    **{row: (1, 2**22 - 1 if name.endswith("burst") else 2**32 - 1) for name, row in table.NIC_RATES.items()},
}


def faults(values: Mapping[Property[Any], int]) -> Iterator[tuple[Property[Any], str]]:
    """Each of these positive limits that cannot be enforced, with words that complete "It must ..."."""
    valid = set()
    for row, value in values.items():
        least, most = _RANGES[row]
        if least <= value <= most:
            valid.add(row)
        else:
            yield row, f"be 0, or from {least} to {most}"
    for name, row in table.DISK_RATES.items():
        total = table.DISK_RATES[f"total_{name.partition('_')[2]}"]
        if row is not total and {row, total} <= valid:
            yield row, f"not be set together with {total.names}"
    for name, row in table.NIC_RATES.items():
        average = table.NIC_RATES[f"{name.partition('_')[0]}_average"]
        if row in valid and average not in valid:
            yield row, f"be set together with {average.names}"
