"""Chooses a guest's hardware from its flavor, its image and this host, and refuses unsupported requests."""

import contextlib
from collections.abc import Container, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace
from oslo_config import cfg

from wharfinger.common.errors import SetupError
from wharfinger.common.guest.hardware import (
    WATCHDOG_ACTIONS,
    UnsupportedHardware,
    cpu_topology,
    reject_unsupported,
    trait_for,
)
from wharfinger.common.guest.properties import Properties
from wharfinger.common.model import GuestSpec, Image
from wharfinger.drivers.base import HypervisorUnavailable, UnfitRequest
from wharfinger.drivers.libvirt.connection import Hypervisor
from wharfinger.drivers.libvirt.domain.user_network import NIC_DEVICES
from wharfinger.drivers.libvirt.hardware import cpus, record
from wharfinger.drivers.libvirt.hardware.capabilities import Capabilities, MachineCapabilities
from wharfinger.drivers.libvirt.machine import ARCHITECTURE, MAX_PCIE_PORTS, Cpu, Machine, Rng, Uefi, is_q35

DRIVER = "The libvirt driver"
SCSI_MODELS = ("virtio-scsi", "lsilogic", "lsisas1068", "vmpvscsi")
INPUT_BUSES = ("usb", "virtio")
# The requests that every guest of this driver satisfies, besides those in `hardware.ALWAYS_SATISFIED`.
ALSO_SATISFIED = {
    # `cpu_topology` reads these.
    "hw_cpu_(max_)?(sockets|cores|threads)": ".*",
    "hw_numa_nodes|hw_serial_port_count": "1",
    "hw_rng_model": "virtio",
    "(kernel|ramdisk)_id": "nokernel|none",
}


@dataclass(frozen=True)
class _Host:
    capabilities: Capabilities
    cpus: list[tuple[Cpu, set[str]]]
    traits: tuple[str, ...]


class Hardware:
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._options = conf.libvirt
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
        host, kept = self._host(hypervisor), record.unchanged_fields(previous, record.requested_by(spec))
        if machine_type:
            return self._plan_as(machine_type, host, spec, kept)
        named = spec.image.properties.get("hw_machine_type", "").strip()
        if kept_type := self._kept_type(host, named, previous, unchanged="machine_type" in kept):
            # That type may lack a bus, the firmware or the vCPUs that the guest now needs.
            with contextlib.suppress(UnfitRequest):
                return self._plan_as(kept_type, host, spec, kept)
        return self._plan_as(named or self._default_type, host, spec, kept)

    def _plan_as(self, machine_type: str, host: _Host, spec: GuestSpec, kept: Mapping[str, Any]) -> Machine:
        flavor = Properties(DRIVER, "flavor", spec.flavor.extra_specs)
        image = Properties(DRIVER, "image", spec.image.properties)
        with _refusing():
            reject_unsupported("flavor", spec.flavor.extra_specs)
            reject_unsupported("image", spec.image.properties)
            machine_caps = _machine_caps(host, machine_type)
            if spec.flavor.vcpus > machine_caps.max_vcpus:
                raise UnsupportedHardware(
                    f"A {machine_caps.machine_type} guest can have at most {machine_caps.max_vcpus} vCPUs."
                )
            # `plan` has taken it into account.
            image.text("hw_machine_type")
            suitable_cpus = _suitable_cpus(host, spec)
            machine = Machine(
                name=spec.name,
                project_id=spec.project_id,
                requested=record.requested_by(spec),
                vcpus=spec.flavor.vcpus,
                memory_mb=spec.flavor.memory_mb,
                machine_type=machine_caps.machine_type,
                pcie_ports=self._options.num_pcie_ports if is_q35(machine_caps.machine_type) else 0,
                uefi=_firmware(machine_caps, image, "uefi" if kept.get("uefi") else "bios"),
                boot_menu=bool(_merged_flag(flavor, image, "boot_menu")),
                windows=(image.text("os_type") or "").lower() == "windows",
                hpet=image.flag("hw_time_hpet"),
                cpu=suitable_cpus[0],
                topology=cpu_topology(spec.flavor, spec.image),
                user_network=self._options.user_networking,
            )
            machine = _with_devices(_with_buses(machine, machine_caps, image), machine_caps, flavor, image)
            flavor.refuse_unread(ALSO_SATISFIED)
            image.refuse_unread(ALSO_SATISFIED)
        return _with_kept(machine, kept, machine_caps, suitable_cpus)

    def for_rescue(self, hypervisor: Hypervisor, machine: Machine, image: Image) -> Machine:
        """The rescue image chooses its own disk's bus, and may choose the firmware. The rest stays as it is."""
        machine_caps = _machine_caps(self._host(hypervisor), machine.machine_type)
        properties = Properties(DRIVER, "image", image.properties)
        with _refusing():
            properties.choice("hw_rescue_device", ["disk"])
            bus = properties.choice("hw_rescue_bus", machine_caps.disk_buses) or properties.choice(
                "hw_disk_bus", machine_caps.disk_buses
            )
            uefi = _firmware(machine_caps, properties, "uefi" if machine.uefi else "bios")
        return replace(machine, rescue_bus=bus or machine.disk_bus, uefi=uefi and (machine.uefi or uefi))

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
        traits = {"COMPUTE_ARCH_X86_64", "HW_ARCH_X86_64"}.union(*(has for _, has in offered))
        for machine_caps in filter(None, map(capabilities.machine_caps, ("pc", "q35"))):
            traits.update(_traits_of(machine_caps))
        self._probed = host = _Host(capabilities, offered, tuple(sorted(traits)))
        return host


@contextlib.contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except UnsupportedHardware as error:
        raise UnfitRequest(str(error)) from None


def _traits_of(machine_caps: MachineCapabilities) -> set[str]:
    choices = {
        "hw_machine_type": [machine_caps.machine_type],
        "hw_firmware_type": ["bios", "uefi"] if machine_caps.uefi else ["bios"],
        "hw_disk_bus": machine_caps.disk_buses,
        "hw_vif_model": NIC_DEVICES,
        "hw_video_model": machine_caps.video_models,
    }
    return {trait_for(key, value) for key, values in choices.items() for value in values}


def _machine_caps(host: _Host, machine_type: str) -> MachineCapabilities:
    if machine_caps := host.capabilities.machine_caps(machine_type):
        return machine_caps
    raise UnfitRequest(f"The host has no machine type {machine_type[:255]}. Use pc, q35 or a version of one.")


def _firmware(machine_caps: MachineCapabilities, image: Properties, default: str) -> Uefi | None:
    if (image.choice("hw_firmware_type", ["bios", "uefi"]) or default) == "bios":
        return None
    if not machine_caps.uefi:
        raise UnsupportedHardware("The image needs UEFI, and the host has no firmware for that.")
    return machine_caps.uefi


def _suitable_cpus(host: _Host, spec: GuestSpec) -> list[Cpu]:
    """In order of preference, and never empty."""
    # Ignore traits that no CPU model has: an operator may have added them to the resource provider.
    needed = record.required_traits(spec).intersection(set[str]().union(*(traits for _, traits in host.cpus)))
    if suitable := [cpu for cpu, traits in host.cpus if needed <= traits]:
        return suitable
    raise UnsupportedHardware(f"None of the host's CPU models has all of {', '.join(sorted(needed))}.")


def _with_kept(
    machine: Machine, kept: Mapping[str, Any], machine_caps: MachineCapabilities, suitable_cpus: list[Cpu]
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
        "scsi_model": SCSI_MODELS,
        "nic_model": NIC_DEVICES,
        "video_model": machine_caps.video_models,
        "input_bus": INPUT_BUSES,
    }
    machine = replace(machine, **{field: value for field, value in kept.items() if value in offered.get(field, ())})
    return replace(
        machine, rescue_bus=machine.disk_bus, multiqueue=machine.multiqueue and machine.nic_model == "virtio"
    )


def _merged_flag(flavor: Properties, image: Properties, name: str) -> bool | None:
    ours, theirs = flavor.flag(f"hw:{name}"), image.flag(f"hw_{name}")
    if None not in (ours, theirs) and ours != theirs:
        raise UnsupportedHardware(f"The image's hw_{name} conflicts with the flavor's hw:{name}.")
    return theirs if ours is None else ours


def _with_buses(machine: Machine, machine_caps: MachineCapabilities, image: Properties) -> Machine:
    disk_bus = image.choice("hw_disk_bus", machine_caps.disk_buses) or "virtio"
    # These two matter only when it is the rescue image.
    image.choice("hw_rescue_bus", machine_caps.disk_buses)
    image.text("hw_rescue_device")
    usual = "sata" if machine.q35 else "ide"
    if machine.q35 and disk_bus in ("virtio", "scsi") and not machine.windows:
        # Kernels that are built for clouds lack SATA, and would not find their config drive.
        usual = "scsi"
    return replace(
        machine,
        disk_bus=disk_bus,
        cdrom_bus=image.choice("hw_cdrom_bus", machine_caps.cdrom_buses) or usual,
        scsi_model=image.choice("hw_scsi_model", SCSI_MODELS) or SCSI_MODELS[0],
    )


def _with_devices(
    machine: Machine, machine_caps: MachineCapabilities, flavor: Properties, image: Properties
) -> Machine:
    video_mb, max_video_mb = image.number("hw_video_ram"), flavor.number("hw_video:ram_max_mb")
    if video_mb > max_video_mb:
        raise UnsupportedHardware(
            f"The image's hw_video_ram={video_mb} exceeds the flavor's hw_video:ram_max_mb={max_video_mb}."
        )
    rng = Rng(rate_bytes=flavor.number("hw_rng:rate_bytes"), period_ms=flavor.number("hw_rng:rate_period"))
    actions = [
        image.choice("hw_watchdog_action", WATCHDOG_ACTIONS),
        flavor.choice("hw:watchdog_action", WATCHDOG_ACTIONS),
    ]
    action = next(filter(None, actions), "disabled")
    tablet = image.choice("hw_pointer_model", ["usbtablet"])
    return replace(
        machine,
        nic_model=image.choice("hw_vif_model", list(NIC_DEVICES)) or "virtio",
        multiqueue=bool(_merged_flag(flavor, image, "vif_multiqueue_enabled")),
        video_model=image.choice("hw_video_model", machine_caps.video_models) or machine_caps.video_models[0],
        video_mb=video_mb,
        input_bus=image.choice("hw_input_bus", INPUT_BUSES) or (tablet and "usb"),
        rng=None if flavor.flag("hw_rng:allowed") is False else rng,
        watchdog_action=None if action == "disabled" else action,
        guest_agent=bool(image.flag("hw_qemu_guest_agent")),
        requires_quiesce=bool(image.flag("os_require_quiesce")),
    )
