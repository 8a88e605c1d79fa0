"""Chooses a guest's virtual hardware. Unsupported requests are refused before anything is created."""

import re

import msgspec

from wharfinger.common.guest.hardware import Requested
from wharfinger.common.guest.host_needs import FAMILY_TRAITS, port_limit_trait, trait_for, why_unbuildable
from wharfinger.common.model import GuestSpec, Vif
from wharfinger.common.properties import DISK_BUS, FIRMWARE, HYPERV, Family
from wharfinger.drivers.base import UnfitRequest

GIB = 2**30
MAX_NICS = 8
MAC_ADDRESS = re.compile(r"[0-9a-f]{2}(:[0-9a-f]{2}){5}", re.IGNORECASE)
# Neutron's Hyper-V agent finds an adapter by its name, the port's ID, and connects it itself.
AGENT_VIF_TYPE = "hyperv"
PLAIN_VIF_TYPES = ("ovs", "bridge")
# These keep requests for other hardware away from the host.
TRAITS = (
    *(FAMILY_TRAITS[family] for family in HYPERV),
    *(trait_for(FIRMWARE, firmware) for firmware in ("bios", "uefi")),
    *(trait_for(DISK_BUS, bus) for bus in ("ide", "scsi")),
    port_limit_trait(MAX_NICS),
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
    flavor, requested = spec.flavor, Requested(spec.flavor, spec.image)
    if reason := why_unbuildable(requested, TRAITS):
        raise UnfitRequest(reason)
    if len(spec.vifs) > MAX_NICS:
        raise UnfitRequest(f"A guest can have at most {MAX_NICS} ports.")
    ephemeral = [Disk("ephemeral", flavor.ephemeral_gb * GIB)] if flavor.ephemeral_gb else []
    return Machine(
        generation=1 if Family.HYPERV_GEN1 in requested.families else 2,
        vcpus=flavor.vcpus,
        memory_bytes=flavor.memory_mb * 2**20,
        portable_cpu=portable_cpu,
        notes=f"Wharfinger server {spec.name} of project {spec.project_id}",
        disks=(Disk("root", flavor.root_gb * GIB), *ephemeral),
        nics=tuple(_nic(vif, switch) for vif in spec.vifs),
    )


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
