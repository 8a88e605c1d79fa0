"""Chooses a guest's virtual hardware. Unsupported requests are refused before anything is created."""

import re
from collections.abc import Mapping

import msgspec

from wharfinger.common.guest.hardware import TRAIT_PREFIXES, trait_for
from wharfinger.common.model import GuestSpec, Vif
from wharfinger.drivers.base import UnfitRequest

GIB = 2**30
MAX_NICS = 8
MAC_ADDRESS = re.compile(r"[0-9a-f]{2}(:[0-9a-f]{2}){5}", re.IGNORECASE)
SIGNS_OF_GENERATION_2 = {("hw_machine_type", "hyperv-gen2"), ("hw_firmware_type", "uefi")}
# Neutron's Hyper-V agent finds an adapter by its name, the port's ID, and connects it itself.
AGENT_VIF_TYPE = "hyperv"
PLAIN_VIF_TYPES = ("ovs", "bridge")

# Extra specs and image properties that begin like this ask something of the hypervisor.
HARDWARE_REQUEST = re.compile(r"hw[:_]|(accel|os|pci_passthrough|quota):|(architecture|os_secure_boot|os_vtpm)$")
MET_BY_BOTH = {
    "architecture": {"x86_64", "amd64", "i686"},
    "hw_architecture": {"x86_64", "amd64", "i686"},
    "hw_cpu_policy": {"shared"},
    "hw_mem_page_size": {"small", "any"},
    "hw_qemu_guest_agent": {"no", "false"},
    # It permits a device, and asks for none.
    "hw_rng_allowed": {"true", "false"},
}
MET_REQUESTS = {
    generation: MET_BY_BOTH
    | {
        "hw_machine_type": {f"hyperv-gen{generation}"},
        "hw_firmware_type": {firmware},
        "hw_disk_bus": {bus},
        "hw_cdrom_bus": {bus},
        "os_secure_boot": {"disabled", "optional"},
    }
    for generation, firmware, bus in [(1, "bios", "ide"), (2, "uefi", "scsi")]
}
# These keep images that ask for other hardware away from the host.
TRAITS = sorted(
    {
        trait_for(key, value)
        for met in MET_REQUESTS.values()
        for key in met.keys() & TRAIT_PREFIXES
        for value in met[key]
    }
)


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
    flavor, properties = spec.flavor, _normalized(spec.image.properties)
    if flavor.swap_mb:
        raise UnfitRequest("The Hyper-V driver makes no swap disks. Choose a flavor without one.")
    if flavor.memory_mb % 2 or flavor.memory_mb < 32:
        raise UnfitRequest("Hyper-V needs a flavor whose memory is an even number of MB, and at least 32.")
    if len(spec.vifs) > MAX_NICS:
        raise UnfitRequest(f"A guest can have at most {MAX_NICS} ports.")
    generation = 2 if properties.items() & SIGNS_OF_GENERATION_2 else 1
    _refuse_unmet("the flavor's extra spec", _normalized(flavor.extra_specs), generation)
    _refuse_unmet("the image's property", properties, generation)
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


def _normalized(requests: Mapping[str, str]) -> dict[str, str]:
    return {key: value.strip().lower() for key, value in requests.items() if value.strip()}


def _refuse_unmet(what: str, requests: Mapping[str, str], generation: int) -> None:
    met = MET_REQUESTS[generation]
    for key, value in requests.items():
        if HARDWARE_REQUEST.match(key) and value not in met.get(key.replace(":", "_"), ()):
            raise UnfitRequest(f"A Hyper-V guest of generation {generation} cannot honour {what} {key}={value}.")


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
