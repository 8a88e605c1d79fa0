"""Deciding a guest's hardware from its flavor, its image and this host. What is not built is refused here."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace
from oslo_config import cfg

from wharfinger.common.errors import SetupError
from wharfinger.common.guest.hardware import Unmet, cpu_topology, refuse_unbuilt, trait_for
from wharfinger.common.model import GuestSpec, Image
from wharfinger.drivers.base import HypervisorUnavailable, UnfitRequest
from wharfinger.drivers.libvirt.connection import Hypervisor
from wharfinger.drivers.libvirt.domain.user_network import NIC_DEVICES
from wharfinger.drivers.libvirt.hardware import cpus
from wharfinger.drivers.libvirt.hardware.capabilities import Board, Capabilities
from wharfinger.drivers.libvirt.hardware.properties import Properties
from wharfinger.drivers.libvirt.machine import ARCHITECTURE, Cpu, Machine, Rng, Uefi, is_q35

SCSI_MODELS = ("virtio-scsi", "lsilogic", "lsisas1068", "vmpvscsi")
WATCHDOG_ACTIONS = ("disabled", "reset", "poweroff", "pause", "none")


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

    def plan(self, hypervisor: Hypervisor, spec: GuestSpec, machine_type: str | None = None) -> Machine:
        """`machine_type` is the one that the guest had on another host."""
        host = self._host(hypervisor)
        flavor, image = Properties("flavor", spec.flavor.extra_specs), Properties("image", spec.image.properties)
        with _refusing():
            refuse_unbuilt("flavor", spec.flavor.extra_specs)
            refuse_unbuilt("image", spec.image.properties)
            asked_type = image.text("hw_machine_type")
            board = _board(host, machine_type or asked_type or self._default_type)
            if spec.flavor.vcpus > board.max_vcpus:
                raise Unmet(f"A {board.machine_type} guest can have at most {board.max_vcpus} vCPUs.")
            machine = Machine(
                name=spec.name,
                project_id=spec.project_id,
                vcpus=spec.flavor.vcpus,
                memory_mb=spec.flavor.memory_mb,
                machine_type=board.machine_type,
                pcie_ports=self._options.num_pcie_ports if is_q35(board.machine_type) else 0,
                uefi=_firmware(board, image, "bios"),
                boot_menu=bool(_agreed(flavor, image, "boot_menu")),
                windows=(image.text("os_type") or "").lower() == "windows",
                hpet=image.flag("hw_time_hpet"),
                cpu=_cpu(host, spec),
                topology=cpu_topology(spec.flavor, spec.image),
                user_network=self._options.user_networking,
            )
            machine = _with_devices(_with_buses(machine, board, image), board, flavor, image)
            flavor.refuse_unread()
            image.refuse_unread()
        return machine

    def for_rescue(self, hypervisor: Hypervisor, machine: Machine, image: Image) -> Machine:
        """The rescue image chooses its own disk's bus, and may choose the firmware. The rest stays as it is."""
        board, asked = _board(self._host(hypervisor), machine.machine_type), Properties("image", image.properties)
        with _refusing():
            asked.choice("hw_rescue_device", ["disk"])
            bus = asked.choice("hw_rescue_bus", board.disk_buses) or asked.choice("hw_disk_bus", board.disk_buses)
            uefi = _firmware(board, asked, "uefi" if machine.uefi else "bios")
        return replace(machine, rescue_bus=bus or machine.disk_bus, uefi=uefi and (machine.uefi or uefi))

    def _host(self, hypervisor: Hypervisor) -> _Host:
        """Probed once for each connection, since QEMU may have been upgraded with libvirtd."""
        if (host := self._probed) and host.capabilities.api is hypervisor.api:
            return host
        capabilities = Capabilities(hypervisor.api, hypervisor.virt_type)
        if not capabilities.board(self._default_type):
            raise HypervisorUnavailable(
                f"QEMU lacks the machine type {self._default_type}. Set [libvirt] hw_machine_type."
            )
        offered = cpus.offered(capabilities, self._options)
        traits = {"COMPUTE_ARCH_X86_64", "HW_ARCH_X86_64"}.union(*(has for _, has in offered))
        for board in filter(None, map(capabilities.board, ("pc", "q35"))):
            traits.update(_traits_of(board))
        self._probed = host = _Host(capabilities, offered, tuple(sorted(traits)))
        return host


@contextlib.contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except Unmet as error:
        raise UnfitRequest(str(error)) from None


def _traits_of(board: Board) -> set[str]:
    choices = {
        "hw_machine_type": [board.machine_type],
        "hw_firmware_type": ["bios", "uefi"] if board.uefi else ["bios"],
        "hw_disk_bus": board.disk_buses,
        "hw_vif_model": NIC_DEVICES,
        "hw_video_model": board.video_models,
    }
    return {trait_for(key, value) for key, values in choices.items() for value in values}


def _board(host: _Host, machine_type: str) -> Board:
    if board := host.capabilities.board(machine_type):
        return board
    raise UnfitRequest(f"The host has no machine type {machine_type[:255]}. Use pc, q35 or a version of one.")


def _firmware(board: Board, image: Properties, default: str) -> Uefi | None:
    if (image.choice("hw_firmware_type", ["bios", "uefi"]) or default) == "bios":
        return None
    if not board.uefi:
        raise Unmet("The image needs UEFI, and the host has no firmware for that.")
    return board.uefi


def _cpu(host: _Host, spec: GuestSpec) -> Cpu:
    demands = [*spec.flavor.extra_specs.items(), *spec.image.properties.items()]
    required = {key.removeprefix("trait:") for key, demand in demands if demand == "required"}
    # An operator may have given the provider others, of which no model knows.
    needed = required.intersection(set[str]().union(*(traits for _, traits in host.cpus)))
    for cpu, traits in host.cpus:
        if needed <= traits:
            return cpu
    raise Unmet(f"None of the host's CPU models has all of {', '.join(sorted(needed))}.")


def _agreed(flavor: Properties, image: Properties, name: str) -> bool | None:
    ours, theirs = flavor.flag(f"hw:{name}"), image.flag(f"hw_{name}")
    if None not in (ours, theirs) and ours != theirs:
        raise Unmet(f"The image's hw_{name} conflicts with the flavor's hw:{name}.")
    return theirs if ours is None else ours


def _with_buses(machine: Machine, board: Board, image: Properties) -> Machine:
    disk_bus = image.choice("hw_disk_bus", board.disk_buses) or "virtio"
    # These two matter only when it is the rescue image.
    image.choice("hw_rescue_bus", board.disk_buses)
    image.text("hw_rescue_device")
    usual = "sata" if machine.q35 else "ide"
    if machine.q35 and disk_bus in ("virtio", "scsi") and not machine.windows:
        # Kernels that are built for clouds lack SATA, and would not find their config drive.
        usual = "scsi"
    return replace(
        machine,
        disk_bus=disk_bus,
        rescue_bus=disk_bus,
        cdrom_bus=image.choice("hw_cdrom_bus", [bus for bus in board.disk_buses if bus != "virtio"]) or usual,
        scsi_model=image.choice("hw_scsi_model", SCSI_MODELS) or SCSI_MODELS[0],
    )


def _with_devices(machine: Machine, board: Board, flavor: Properties, image: Properties) -> Machine:
    nic_model = image.choice("hw_vif_model", list(NIC_DEVICES)) or "virtio"
    video_mb, most_video_mb = image.number("hw_video_ram"), flavor.number("hw_video:ram_max_mb")
    if video_mb > most_video_mb:
        raise Unmet(f"The image's hw_video_ram={video_mb} exceeds the flavor's hw_video:ram_max_mb={most_video_mb}.")
    rng = Rng(rate_bytes=flavor.number("hw_rng:rate_bytes"), period_ms=flavor.number("hw_rng:rate_period"))
    actions = [
        image.choice("hw_watchdog_action", WATCHDOG_ACTIONS),
        flavor.choice("hw:watchdog_action", WATCHDOG_ACTIONS),
    ]
    action = next(filter(None, actions), "disabled")
    tablet = image.choice("hw_pointer_model", ["usbtablet"])
    return replace(
        machine,
        nic_model=nic_model,
        multiqueue=bool(_agreed(flavor, image, "vif_multiqueue_enabled")) and nic_model == "virtio",
        video_model=image.choice("hw_video_model", board.video_models) or board.video_models[0],
        video_mb=video_mb,
        input_bus=image.choice("hw_input_bus", ["usb", "virtio"]) or (tablet and "usb"),
        rng=None if flavor.flag("hw_rng:allowed") is False else rng,
        watchdog_action=None if action == "disabled" else action,
        guest_agent=bool(image.flag("hw_qemu_guest_agent")),
        requires_quiesce=bool(image.flag("os_require_quiesce")),
    )
