"""Chooses a guest's hardware from its flavor, its image and this host, whose traits say what it can build."""

import contextlib
from collections.abc import Collection, Container, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace
from oslo_config import cfg

from wharfinger.common import properties as table
from wharfinger.common.errors import SetupError
from wharfinger.common.guest.hardware import Requested
from wharfinger.common.guest.host_needs import FAMILY_TRAITS, UEFI_TRAITS, cpu_traits, trait_for, why_unbuildable
from wharfinger.common.model import GuestSpec, Image
from wharfinger.common.properties import Family, Property, Use
from wharfinger.drivers.base import HypervisorUnavailable, UnfitRequest
from wharfinger.drivers.libvirt.connection import Hypervisor
from wharfinger.drivers.libvirt.hardware import cpus, limits, record
from wharfinger.drivers.libvirt.hardware.capabilities import Capabilities, MachineCapabilities
from wharfinger.drivers.libvirt.machine import ARCHITECTURE, MAX_PCIE_PORTS, Cpu, Machine, Rng, Uefi, is_q35

# The same as Nova's. None of them prevents a live migration.
ENLIGHTENMENTS = (
    "relaxed", "vapic", "spinlocks", "vpindex", "runtime", "synic", "reset", "frequencies", "tlbflush", "ipi",
)  # fmt: skip
# QEMU does not start if this model has less or more memory, in MiB.
BOCHS_MB = (4, 256)


@dataclass(frozen=True)
class _Host:
    capabilities: Capabilities
    cpus: list[tuple[Cpu, set[str]]]
    models: Mapping[Property[str], Collection[str]]
    traits: tuple[str, ...]


class Hardware:
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._options, self._pointer_model = conf.libvirt, conf.pointer_model
        cpus.check_options(self._options)
        pairs = [entry.partition("=") for entry in self._options.hw_machine_type]
        if not all(machine_type for _, _, machine_type in pairs):
            raise SetupError("[libvirt] hw_machine_type must have the form x86_64=TYPE.")
        self._default_type = {arch.strip(): name.strip() for arch, _, name in pairs}.get(ARCHITECTURE, "pc")
        self._probed: _Host | None = None

    def traits(self, hypervisor: Hypervisor) -> tuple[str, ...]:
        return self._host(hypervisor).traits

    def plan(
        self, hypervisor: Hypervisor, spec: GuestSpec, previous: Machine | None, machine_type: str | None = None
    ) -> Machine:
        """Choose a guest's hardware. Changes nothing.

        `previous` is the hardware of the server's last guest, and need not be valid. One of its values is kept if the
        settings that decide it are unchanged and this host offers it. The rest is chosen from the flavor, the image and
        the host's options. `machine_type`, if given, is required. Raises UnfitRequest for what the host cannot build.
        """
        host, requested = self._host(hypervisor), Requested(spec.flavor, spec.image)
        if reason := why_unbuildable(requested, host.traits):
            raise UnfitRequest(reason)
        kept = record.unchanged_fields(previous, record.requested_by(spec, requested))
        if previous and previous.requested is None and requested.get(table.VMWARE_ADAPTER):
            # Release 0.1.0 ignored that property, and the guest may have no driver for the adapter.
            kept = {} if requested.get(table.DISK_BUS) else {"disk_bus": previous.disk_bus}
        if machine_type:
            return self._plan_as(machine_type, host, spec, requested, kept)
        *first, last = self._machine_types(host, requested, previous, unchanged="machine_type" in kept)
        for candidate in first:
            # That type may lack a bus, the firmware or the vCPUs that the guest needs.
            with contextlib.suppress(UnfitRequest):
                return self._plan_as(candidate, host, spec, requested, kept)
        return self._plan_as(last, host, spec, requested, kept)

    def _machine_types(
        self, host: _Host, requested: Requested, previous: Machine | None, *, unchanged: bool
    ) -> Iterator[str]:
        """The types to try, in order of preference."""
        named, offered = requested.get(table.MACHINE_TYPE) or "", host.capabilities.machine_types
        if named and named not in offered:
            # The scheduler cannot tell apart the spellings that have the same trait.
            wanted = trait_for(table.MACHINE_TYPE, named)
            named = next((name for name in offered if trait_for(table.MACHINE_TYPE, name) == wanted), named)
        if kept_type := self._kept_type(host, named, previous, unchanged=unchanged):
            yield kept_type
        yield from [named] if named else (name for name in (self._default_type, "pc", "q35") if name in offered)

    def _plan_as(
        self, machine_type: str, host: _Host, spec: GuestSpec, requested: Requested, kept: Mapping[str, Any]
    ) -> Machine:
        machine_caps = _machine_caps(host, machine_type)
        if spec.flavor.vcpus > machine_caps.max_vcpus:
            raise UnfitRequest(f"A {machine_caps.machine_type} guest can have at most {machine_caps.max_vcpus} vCPUs.")
        suitable_cpus = _suitable_cpus(host, spec)
        machine = Machine(
            name=spec.name,
            project_id=spec.project_id,
            requested=record.requested_by(spec, requested),
            vcpus=spec.flavor.vcpus,
            memory_mb=spec.flavor.memory_mb,
            machine_type=machine_caps.machine_type,
            pcie_ports=self._options.num_pcie_ports if is_q35(machine_caps.machine_type) else 0,
            uefi=_firmware(machine_caps, requested, "uefi" if kept.get("uefi") else "bios"),
            boot_menu=bool(requested.get(table.BOOT_MENU)),
            hpet=requested.get(table.HPET),
            cpu=suitable_cpus[0],
            topology=requested.topology,
            pmu=requested.get(table.PMU),
            hide_hypervisor=bool(requested.get(table.HIDE_HYPERVISOR)),
            address_mode=requested.get(table.ADDRESS_MODE),
            address_bits=requested.get(table.ADDRESS_BITS),
            user_network=self._options.user_networking,
            panic_device=spec.restart_on_crash,
            cpu_limits=requested.get_all(table.CPU_TUNING),
            disk_limits=requested.get_all(table.DISK_RATES),
            nic_limits=requested.get_all(table.NIC_RATES),
        )
        if requested.get(table.OS_TYPE) == "windows":
            machine = replace(machine, windows=True, enlightenments=ENLIGHTENMENTS)
        machine = _with_devices(_with_buses(machine, host, machine_caps, requested), machine_caps, requested)
        machine = replace(machine, tablet=self._has_tablet(machine, requested))
        return _with_kept(machine, kept, host, machine_caps, suitable_cpus)

    def _has_tablet(self, machine: Machine, requested: Requested) -> bool:
        if requested.get(table.POINTER):
            return True
        by_default = self._pointer_model == "usbtablet" if self._pointer_model else machine.windows
        return by_default and requested.get(table.USB_MODEL) != "none"

    def for_rescue(self, hypervisor: Hypervisor, machine: Machine, image: Image) -> Machine:
        """The rescue image chooses its own device and bus, and may choose the firmware. The rest stays as it is."""
        host, requested = self._host(hypervisor), Requested(None, image, Use.RESCUE)
        if reason := why_unbuildable(requested, host.traits):
            raise UnfitRequest(reason)
        device = requested.get(table.RESCUE_DEVICE)
        bus = requested.get(table.RESCUE_BUS) or (machine.cdrom_bus if device == "cdrom" else machine.disk_bus)
        if bus == "ide" and machine.q35:
            # The API cannot know the machine type. This is the bus of q35's own ATA controller.
            bus = "sata"
        uefi = _firmware(_machine_caps(host, machine.machine_type), requested, "uefi" if machine.uefi else "bios")
        return replace(machine, rescue_bus=bus, rescue_device=device, uefi=uefi and (machine.uefi or uefi))

    def _kept_type(self, host: _Host, named: str, previous: Machine | None, *, unchanged: bool) -> str | None:
        """`named` is the image's machine type, and `unchanged` says that it is the same as for `previous`."""
        if previous is None:
            return None
        family = "q35" if previous.q35 else "pc"
        # A guest of release 0.1.0 does not say what its image asked for. It keeps the version within its family.
        if not (unchanged or (previous.requested is None and (named or self._default_type) == family)):
            return None
        return next(filter(host.capabilities.has_machine_type, (previous.machine_type, named or family)), None)

    def _host(self, hypervisor: Hypervisor) -> _Host:
        """Probed once for each connection, since QEMU may have been upgraded with libvirtd."""
        if (host := self._probed) and host.capabilities.api is hypervisor.api:
            return host
        capabilities = Capabilities(hypervisor.api, hypervisor.virt_type)
        if not capabilities.machine_caps(self._default_type):
            raise HypervisorUnavailable(
                f"QEMU lacks the machine type {self._default_type}. Set [libvirt] hw_machine_type."
            )
        offered = cpus.offered(capabilities, self._options)
        models = capabilities.models()
        models[table.ADDRESS_MODE] = capabilities.address_modes(self._options.cpu_mode)
        traits = {"COMPUTE_ARCH_X86_64", "HW_ARCH_X86_64", "COMPUTE_NET_VIRTIO_PACKED"}
        traits.update(limits.traits(self._options.connection_uri, user_networking=self._options.user_networking))
        traits.update(cpu_traits([has for _, has in offered]))
        traits.update(trait_for(row, value) for row, values in models.items() for value in values)
        traits.update(trait_for(table.MACHINE_TYPE, name) for name in capabilities.machine_types if "-" in name)
        for machine_caps in filter(None, map(capabilities.machine_caps, ("pc", "q35"))):
            traits.update(_traits_of(machine_caps))
        self._probed = host = _Host(capabilities, offered, models, tuple(sorted(traits)))
        return host


def _traits_of(machine_caps: MachineCapabilities) -> Iterator[str]:
    family = Family.Q35 if is_q35(machine_caps.machine_type) else Family.PC
    yield from (FAMILY_TRAITS[family], trait_for(table.FIRMWARE, "bios"))
    if machine_caps.uefi:
        yield from (UEFI_TRAITS[family], trait_for(table.FIRMWARE, "uefi"))
    yield from (trait_for(table.DISK_BUS, bus) for bus in machine_caps.disk_buses)
    yield from (trait_for(table.VIDEO_MODEL, model) for model in machine_caps.video_models)


def _machine_caps(host: _Host, machine_type: str) -> MachineCapabilities:
    if machine_caps := host.capabilities.machine_caps(machine_type):
        return machine_caps
    raise UnfitRequest(f"The host has no machine type {machine_type[:255]}. Use pc, q35 or a version of one.")


def _firmware(machine_caps: MachineCapabilities, requested: Requested, default: str) -> Uefi | None:
    if (requested.get(table.FIRMWARE) or default) == "bios":
        return None
    if not machine_caps.uefi:
        raise UnfitRequest("The image needs UEFI, and the host has no firmware for that.")
    return machine_caps.uefi


def _offered(requested: Requested, row: Property[str], values: Container[str]) -> str | None:
    """The requested value, which must be among those of the machine type."""
    if (value := requested.get(row)) and value not in values:
        raise UnfitRequest(f"The guest's machine type cannot have the {requested.settings[row]}.")
    return value


def _suitable_cpus(host: _Host, spec: GuestSpec) -> list[Cpu]:
    """In order of preference, and never empty."""
    # Ignore traits that no CPU model has: an operator may have added them to the resource provider.
    needed = record.required_traits(spec).intersection(set[str]().union(*(traits for _, traits in host.cpus)))
    if suitable := [cpu for cpu, traits in host.cpus if needed <= traits]:
        return suitable
    raise UnfitRequest(f"None of the host's CPU models has all of {', '.join(sorted(needed))}.")


def _with_kept(
    machine: Machine, kept: Mapping[str, Any], host: _Host, machine_caps: MachineCapabilities, suitable_cpus: list[Cpu]
) -> Machine:
    """Take each of the previous guest's values that this host could have chosen too."""
    topology = kept.get("topology")
    offered: dict[str, Container[object]] = {
        "pcie_ports": range(1, MAX_PCIE_PORTS + 1) if machine.q35 else (),
        # Only a CPU that the operator has configured, since its flags may be a security setting.
        "cpu": suitable_cpus,
        "topology": [topology] if topology and topology.fits(machine.vcpus) else (),
        "disk_bus": machine_caps.disk_buses,
        "cdrom_bus": machine_caps.cdrom_buses,
        "scsi_model": host.models[table.SCSI_MODEL],
        "nic_model": host.models[table.NIC_MODEL],
        "video_model": machine_caps.video_models,
        "input_bus": ("usb", "virtio"),
        "tablet": (True, False),
    }
    machine = replace(machine, **{field: value for field, value in kept.items() if value in offered.get(field, ())})
    virtio, video_mb = machine.nic_model == "virtio", machine.video_mb
    if video_mb and machine.video_model == "bochs":
        video_mb = min(max(video_mb, BOCHS_MB[0]), BOCHS_MB[1])
    return replace(
        machine,
        rescue_bus=machine.disk_bus,
        multiqueue=machine.multiqueue and virtio,
        packed_ring=machine.packed_ring and virtio,
        video_mb=video_mb,
    )


def _with_buses(machine: Machine, host: _Host, machine_caps: MachineCapabilities, requested: Requested) -> Machine:
    disk_bus, scsi_model = "virtio", "virtio-scsi"
    adapter = requested.get(table.VMWARE_ADAPTER)
    if adapter and adapter in host.models[table.SCSI_MODEL]:
        disk_bus, scsi_model = "scsi", adapter
    elif adapter == "ide":
        disk_bus = "sata" if machine.q35 else "ide"
    disk_bus = _offered(requested, table.DISK_BUS, machine_caps.disk_buses) or disk_bus
    usual = "sata" if machine.q35 else "ide"
    if machine.q35 and disk_bus in ("virtio", "scsi") and not machine.windows:
        # Kernels that are built for clouds lack SATA, and would not find their config drive.
        usual = "scsi"
    return replace(
        machine,
        disk_bus=disk_bus,
        cdrom_bus=_offered(requested, table.CDROM_BUS, machine_caps.cdrom_buses) or usual,
        scsi_model=requested.get(table.SCSI_MODEL) or scsi_model,
    )


def _with_devices(machine: Machine, machine_caps: MachineCapabilities, requested: Requested) -> Machine:
    rng = Rng(rate_bytes=requested.get(table.RNG_BYTES) or 0, period_ms=requested.get(table.RNG_PERIOD) or 0)
    action, usb_model = requested.get(table.WATCHDOG), requested.get(table.USB_MODEL)
    return replace(
        machine,
        nic_model=requested.get(table.NIC_MODEL) or "virtio",
        multiqueue=bool(requested.get(table.MULTIQUEUE)),
        packed_ring=bool(requested.get(table.PACKED_RING)),
        video_model=_offered(requested, table.VIDEO_MODEL, machine_caps.video_models) or machine_caps.video_models[0],
        video_mb=requested.get(table.VIDEO_MB) or 0,
        input_bus=requested.get(table.INPUT_BUS),
        usb_model=None if usb_model == "none" else usb_model,
        sound_model=requested.get(table.SOUND_MODEL),
        serial_ports=requested.get(table.SERIAL_PORTS) or 1,
        rng=None if requested.get(table.RNG_ALLOWED) is False else rng,
        watchdog_action=None if action == "disabled" else action,
        guest_agent=bool(requested.get(table.GUEST_AGENT)),
        requires_quiesce=bool(requested.get(table.REQUIRE_QUIESCE)),
    )
