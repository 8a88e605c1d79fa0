"""Chooses a guest's virtual hardware. Unsupported requests are refused before anything is created."""

import re
from collections.abc import Mapping

import msgspec

from wharfinger.common.guest.hardware import UnsupportedHardware, trait_for
from wharfinger.common.guest.properties import Properties
from wharfinger.common.model import GuestSpec, Vif
from wharfinger.drivers.base import UnfitRequest

GIB = 2**30
MAX_NICS = 8
MAC_ADDRESS = re.compile(r"[0-9a-f]{2}(:[0-9a-f]{2}){5}", re.IGNORECASE)
SIGNS_OF_GENERATION_2 = {("hw_machine_type", "hyperv-gen2"), ("hw_firmware_type", "uefi")}
# Neutron's Hyper-V agent finds an adapter by its name, the port's ID, and connects it itself.
AGENT_VIF_TYPE = "hyperv"
PLAIN_VIF_TYPES = ("ovs", "bridge")

# The hardware of each generation of VM, as the image properties that ask for it.
GENERATIONS = {
    generation: {
        "hw_machine_type": f"hyperv-gen{generation}",
        "hw_firmware_type": firmware,
        "hw_disk_bus": bus,
        "hw_cdrom_bus": bus,
    }
    for generation, firmware, bus in [(1, "bios", "ide"), (2, "uefi", "scsi")]
}
# The requests that both generations satisfy, besides those in `hardware.ALWAYS_SATISFIED`.
ALSO_SATISFIED = {
    "hw_qemu_guest_agent": "no|false",
    # It permits a device, and asks for none.
    "hw_rng_allowed": "true|false",
    "os_vtpm": "disabled",
}
# These keep images that ask for other hardware away from the host.
TRAITS = sorted({trait_for(key, value) for hardware in GENERATIONS.values() for key, value in hardware.items()})


class Switch(msgspec.Struct, frozen=True):
    """A virtual switch on which nothing separates ports."""

    name: str
    network_ids: frozenset[str]

    def carries(self, vif: Vif) -> bool:
        return not self.network_ids.isdisjoint((vif.network_id, "any"))


class Disk(msgspec.Struct, frozen=True):
    name: str
    # 0 keeps the image's size.
    bytes: int


class Nic(msgspec.Struct, frozen=True):
    port_id: str
    mac: str
    switch: str | None


class Machine(msgspec.Struct, frozen=True, kw_only=True):
    """The argument of make-vm.ps1."""

    generation: int
    vcpus: int
    memory_bytes: int
    portable_cpu: bool
    notes: str
    disks: tuple[Disk, ...]
    nics: tuple[Nic, ...]


def plan(spec: GuestSpec, *, switch: Switch | None, portable_cpu: bool) -> Machine:
    flavor, properties = spec.flavor, spec.image.properties
    if flavor.swap_mb:
        raise UnfitRequest("The Hyper-V driver makes no swap disks. Choose a flavor without one.")
    if flavor.memory_mb % 2 or flavor.memory_mb < 32:
        raise UnfitRequest("Hyper-V needs a flavor whose memory is an even number of MB, and at least 32.")
    if len(spec.vifs) > MAX_NICS:
        raise UnfitRequest(f"A guest can have at most {MAX_NICS} ports.")
    generation = 2 if {(key, value.strip().lower()) for key, value in properties.items()} & SIGNS_OF_GENERATION_2 else 1
    _refuse_unsatisfied("flavor", flavor.extra_specs, generation)
    _refuse_unsatisfied("image", properties, generation)
    ephemeral = [Disk("ephemeral", flavor.ephemeral_gb * GIB)] if flavor.ephemeral_gb else []
    return Machine(
        generation=generation,
        vcpus=flavor.vcpus,
        memory_bytes=flavor.memory_mb * 2**20,
        portable_cpu=portable_cpu,
        notes=f"Wharfinger server {spec.name} of project {spec.project_id}",
        disks=(Disk("root", flavor.root_gb * GIB), *ephemeral),
        nics=tuple(_nic(vif, switch) for vif in spec.vifs),
    )


def _refuse_unsatisfied(holder: str, settings: Mapping[str, str], generation: int) -> None:
    properties = Properties(f"A Hyper-V guest of generation {generation}", holder, settings)
    try:
        properties.refuse_unread(ALSO_SATISFIED | GENERATIONS[generation])
    except UnsupportedHardware as error:
        raise UnfitRequest(str(error)) from None


def _nic(vif: Vif, switch: Switch | None) -> Nic:
    if not MAC_ADDRESS.fullmatch(vif.mac):
        raise UnfitRequest(f"Port {vif.port_id} has no valid MAC address.")
    if vif.vif_type == AGENT_VIF_TYPE:
        switch = None
    elif not (switch and vif.vif_type in PLAIN_VIF_TYPES):
        raise UnfitRequest(f"The Hyper-V driver cannot plug port {vif.port_id}, which is of type {vif.vif_type}.")
    elif not switch.carries(vif):
        raise UnfitRequest(f"The Hyper-V host cannot keep network {vif.network_id} apart from others.")
    return Nic(vif.port_id, vif.mac.replace(":", "").upper(), switch.name if switch else None)
