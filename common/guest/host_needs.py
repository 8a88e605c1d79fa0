"""The traits that a host needs to build the requested hardware. The scheduler and the drivers apply the same needs."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

from wharfinger.common import properties as table
from wharfinger.common.guest.hardware import Kind, Requested
from wharfinger.common.properties import Family, Property

FAMILY_TRAITS = {family: f"CUSTOM_MACHINE_{family.name}" for family in Family}
# Some distributions have UEFI firmware only for q35.
UEFI_TRAITS = {family: f"CUSTOM_UEFI_MACHINE_{family.name}" for family in table.QEMU}
VERSION_TRAITS = "CUSTOM_QEMU_MACHINE_"


class Need(NamedTuple):
    # Completes "unable to build ...".
    phrase: str
    # A host must have one of these traits...
    traits: Collection[str]
    # ...if it has any that begins like one of these. So bare metal passes, and so does a host of an earlier release.
    listed_as: tuple[str, ...]

    def is_met_by(self, traits: Collection[str]) -> bool:
        return any(trait in traits for trait in self.traits) or not any(t.startswith(self.listed_as) for t in traits)


def trait_for(row: Property[Any], value: str) -> str:
    """The trait of hosts that have this value of the property, or this version of a machine type."""
    prefix = VERSION_TRAITS if row is table.MACHINE_TYPE else row.traits
    return prefix + {"emulate": "emulated"}.get(value, value).upper().replace("-", "_").replace(".", "_")


def needs_of(requested: Requested) -> Iterator[Need]:
    if not requested.limits:
        return
    machines, families = tuple(FAMILY_TRAITS.values()), requested.families
    for row, setting in requested.settings.items():
        if row.traits and (row, setting.value) != (table.USB_MODEL, "none"):
            # A host of an earlier release may have a value for which it lists no custom trait.
            listed_as = (row.traits,) if row.traits.startswith("CUSTOM_") else (row.traits, *machines)
            yield Need(f"the {setting}", [trait_for(row, setting.value)], listed_as)
    for setting, left in requested.limits:
        yield Need(f"the {setting}", [FAMILY_TRAITS[family] for family in left], machines)
    together = " with ".join(f"the {setting}" for setting, _ in requested.limits)
    yield Need(together, [FAMILY_TRAITS[family] for family in families], machines)
    if (named := requested.settings.get(table.MACHINE_TYPE)) and named.value.startswith("pc-"):
        yield Need(f"the {named}", [trait_for(table.MACHINE_TYPE, named.value)], (VERSION_TRAITS,))
    if requested.get(table.FIRMWARE) == "uefi":
        yield Need(together, [UEFI_TRAITS[family] for family in families & table.QEMU], tuple(UEFI_TRAITS.values()))


def why_unbuildable(requested: Requested, traits: Collection[str]) -> str | None:
    """For a driver, whose host has these traits. The API and the scheduler normally keep such a request from it."""
    for problem in requested.problems:
        if problem.kind is Kind.UNSUPPORTED:
            return problem.message
    unmet = (need for need in needs_of(requested) if not need.is_met_by(traits))
    return next((f"The host cannot build {need.phrase}." for need in unmet), None)
