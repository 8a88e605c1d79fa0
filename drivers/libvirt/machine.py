"""A guest's virtual hardware, as chosen when the guest was created."""

from msgspec.structs import replace

from wharfinger.common.guest.topology import Topology
from wharfinger.common.model import Value

ARCHITECTURE = "x86_64"
# The most that Linux gives a tap.
MAX_QUEUES = 256
MAX_PCIE_PORTS = 28
DOMAIN_PREFIX = "wharfinger-"


class Cpu(Value, frozen=True, kw_only=True):
    # None is QEMU's default CPU.
    mode: str | None = None
    model: str | None = None
    # True adds a flag, and False removes it.
    flags: dict[str, bool] = {}


class Uefi(Value, frozen=True, kw_only=True):
    """Files of this host. A guest's variables begin as a copy of the template, and suit only this build of the code."""

    code: str
    template: str


class Rng(Value, frozen=True, kw_only=True):
    # 0 is no limit.
    rate_bytes: int = 0
    period_ms: int = 0


class Machine(Value, frozen=True, kw_only=True):
    """Everything needed to define a guest's domain again, except its storage and ports."""

    name: str
    project_id: str
    # This and `requested` are None for a guest of release 0.1.0, whose domain has the default name.
    domain_name: str | None = None
    # The settings of the flavor and the image from which the hardware was chosen. See hardware/record.py.
    requested: dict[str, str] | None = None
    vcpus: int
    memory_mb: int
    # With its version, so that a new QEMU changes nothing that the guest can see.
    machine_type: str = "pc"
    pcie_ports: int = 0
    uefi: Uefi | None = None
    boot_menu: bool = False
    windows: bool = False
    # The Hyper-V features that a Windows guest gets under KVM. The default is what release 0.1.0 gave.
    enlightenments: tuple[str, ...] = ("relaxed", "vapic", "spinlocks")
    hide_hypervisor: bool = False
    # None is the CPU's default.
    pmu: bool | None = None
    # The width of physical addresses: emulate, passthrough, or None for QEMU's default.
    address_mode: str | None = None
    address_bits: int | None = None
    # None means no HPET under KVM, and QEMU's default under emulation.
    hpet: bool | None = None
    cpu: Cpu = Cpu()
    topology: Topology | None = None
    disk_bus: str = "virtio"
    # The local disks that are on another bus than `disk_bus`, by name.
    own_buses: dict[str, str] = {}
    cdrom_bus: str = "ide"
    rescue_bus: str = "virtio"
    # disk or cdrom, if the rescue image names one. It then comes last, so that the guest's own disks keep their names.
    rescue_device: str | None = None
    scsi_model: str = "virtio-scsi"
    # Its NICs lead to a network inside QEMU.
    user_network: bool = False
    nic_model: str = "virtio"
    multiqueue: bool = False
    packed_ring: bool = False
    video_model: str = "none"
    video_mb: int = 0
    # The bus of a keyboard and a tablet.
    input_bus: str | None = None
    # A USB tablet without a keyboard.
    tablet: bool = False
    # With None, it has a controller only if it has a USB device.
    usb_model: str | None = None
    sound_model: str | None = None
    serial_ports: int = 1
    rng: Rng | None = None
    watchdog_action: str | None = None
    # A pvpanic device, through which the guest's kernel reports a panic. libvirt then ends the guest.
    panic_device: bool = False
    guest_agent: bool = False
    requires_quiesce: bool = False
    # The flavor's limits, by libvirt's names. Each local disk and each NIC has the whole of its limits.
    cpu_limits: dict[str, int] = {}
    disk_limits: dict[str, int] = {}
    nic_limits: dict[str, int] = {}

    @property
    def q35(self) -> bool:
        return is_q35(self.machine_type)

    @property
    def queues(self) -> int:
        """The number of queues of each NIC."""
        return min(self.vcpus, MAX_QUEUES) if self.multiqueue else 1

    def has_same_hardware(self, other: "Machine") -> bool:
        return replace(self, domain_name=other.domain_name, requested=other.requested) == other


def default_domain_name(server_id: str) -> str:
    return DOMAIN_PREFIX + server_id


def is_q35(machine_type: str) -> bool:
    return "q35" in machine_type
