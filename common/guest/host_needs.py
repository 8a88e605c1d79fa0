"""The traits that a host needs to build the requested hardware. The scheduler and the drivers apply the same needs."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from wharfinger.common import properties as table
from wharfinger.common.guest import usage_limits
from wharfinger.common.guest.hardware import Kind, Requested
from wharfinger.common.properties import Family, Property
from wharfinger.common.protocol.messages import HostRequest

FAMILY_TRAITS = {family: f"CUSTOM_MACHINE_{family.name}" for family in Family}
# Some distributions have UEFI firmware only for q35.
UEFI_TRAITS = {family: f"CUSTOM_UEFI_MACHINE_{family.name}" for family in table.QEMU}
VERSION_TRAITS = "CUSTOM_QEMU_MACHINE_"
FILE_SYSTEM_TRAITS = "CUSTOM_CAN_FORMAT_"
PORT_LIMIT_TRAITS = "CUSTOM_MAX_PORTS_"
MAX_PORTS = 32
CPU_TRAITS = "HW_CPU_X86_"
CPU_MODEL_TRAITS = "CUSTOM_CPU_MODEL_"
LACKS = "_LACKS_"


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


def file_system_trait(name: str) -> str:
    return FILE_SYSTEM_TRAITS + name.upper()


def port_limit_trait(limit: int) -> str:
    return f"{PORT_LIMIT_TRAITS}{min(limit, MAX_PORTS)}"


def cpu_traits(models: Sequence[set[str]]) -> set[str]:
    """The traits of a host whose CPU models have these traits.

    A guest gets only one model. So if no model has every trait, further traits say which each model lacks.
    """
    offered = set[str]().union(*models)
    if offered in models:
        return offered
    return offered | {
        f"{CPU_MODEL_TRAITS}{number}{LACKS}{trait}" for number, has in enumerate(models, 1) for trait in offered - has
    }


def lacks_by_cpu_model(traits: Iterable[str]) -> list[dict[str, str]]:
    """For each model number among these traits: each CPU trait that it may lack, with the trait that says so."""
    models: dict[str, dict[str, str]] = {}
    for trait in traits:
        if trait.startswith(CPU_MODEL_TRAITS) and LACKS in trait:
            model, _, lacking = trait.partition(LACKS)
            models.setdefault(model, {})[lacking] = trait
    return list(models.values())


def needs_of_server(request: HostRequest) -> Iterator[Need]:
    """What the server itself needs, beyond the hardware that its flavor and its image ask for."""
    if any(key.startswith("quota:") for key in request.flavor.extra_specs):
        yield from _needs_of_limits(Requested(request.flavor, None))
    for name in request.file_systems:
        yield Need(f"a disk with the file system {name}", [file_system_trait(name)], (FILE_SYSTEM_TRAITS,))
    if request.ports > 1:
        enough = [port_limit_trait(limit) for limit in range(request.ports, MAX_PORTS + 1)]
        yield Need(f"a guest with {request.ports} ports", enough, (PORT_LIMIT_TRAITS,))
    if (kept := request.machine_type) and kept.startswith("pc-"):
        yield Need(f"the server's machine type {kept}", [trait_for(table.MACHINE_TYPE, kept)], (VERSION_TRAITS,))
        if table.FIRMWARE.of(request.image.properties) == "uefi":
            having = [UEFI_TRAITS[family] for family in table.MACHINE_TYPE.families(kept)]
            yield Need(f"the server's machine type {kept} with UEFI", having, tuple(UEFI_TRAITS.values()))


def _needs_of_limits(requested: Requested) -> Iterator[Need]:
    """Unlike with hardware, bare metal and hosts of earlier releases do not pass: they would ignore the limit."""
    for row, setting in requested.settings.items():
        if trait := usage_limits.TRAIT_OF.get(row):
            yield Need(f"a guest with the {setting}", [trait], ("",))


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
    unmet = (need for need in (*needs_of(requested), *_needs_of_limits(requested)) if not need.is_met_by(traits))
    return next((f"The host cannot build {need.phrase}." for need in unmet), None)
