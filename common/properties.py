"""The table of image properties and flavor extra specs. As in Nova, a key that is not listed has no effect.

The API, the scheduler and the drivers all read it, through `guest.hardware.Requested`. To implement a feature,
remove `unsupported` from its row, say which machines have it, and read it in their drivers.
"""

import enum
import functools
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, Generic

from wharfinger.common.property_types import AnyNumber, Choice, Flag, Name, Number, T, Text, ValueType, Versions

# The only extra specs whose keys have no colon.
_UNSCOPED_SPECS = ("group_policy", "hide_hypervisor_id")


class Family(enum.Flag):
    """The kinds of virtual machine that the built-in drivers create."""

    PC = enum.auto()
    Q35 = enum.auto()
    HYPERV_GEN1 = enum.auto()
    HYPERV_GEN2 = enum.auto()


# A value that no family has is left to bare metal, and to drivers from other packages.
NONE, ALL = Family(0), ~Family(0)
QEMU, HYPERV = Family.PC | Family.Q35, Family.HYPERV_GEN1 | Family.HYPERV_GEN2


class Both(enum.Enum):
    """What applies if the flavor and the image both have a value."""

    IMAGE = enum.auto()
    FLAVOR = enum.auto()
    # They must be the same.
    AGREED = enum.auto()
    # The image's, which must not exceed the flavor's.
    LOWERED = enum.auto()
    # True if either is.
    EITHER = enum.auto()


class Use(enum.Flag):
    """What an image must be used for, for the property to have an effect."""

    BOOT = enum.auto()
    RESCUE = enum.auto()


@dataclass(frozen=True, eq=False)
class Property(Generic[T]):
    # Those with a colon are extra specs. Of several names for one holder, the first takes precedence. N is any number.
    names: str
    type: ValueType[T]
    both: Both = Both.IMAGE
    # The machines that can have a value.
    families: Callable[[T], Family] = lambda _: ALL
    # If not every host of those machines can: the prefix of the traits with which a host lists its values.
    traits: str = ""
    # The feature that it asks for, if no driver implements it. False, 0 and the `harmless` values ask for nothing.
    unsupported: str = ""
    harmless: Collection[T] = ()
    use: Use = Use.BOOT

    def __post_init__(self) -> None:
        for name in self.keys:
            (EXTRA_SPECS if ":" in name or name in _UNSCOPED_SPECS else IMAGE_PROPERTIES)[name] = self

    @functools.cached_property
    def keys(self) -> list[str]:
        return self.names.split()

    def of(self, settings: Mapping[str, str]) -> T | None:
        """The value in one image's properties or one flavor's extra specs. An invalid one counts as unset."""
        for name in self.keys:
            if text := settings.get(name, "").strip():
                try:
                    return self.type.parse(text)
                except ValueError:
                    continue
        return None


IMAGE_PROPERTIES: dict[str, Property[Any]] = {}
EXTRA_SPECS: dict[str, Property[Any]] = {}


def table_name(key: str) -> str:
    """The name under which the table lists a key, if it lists it."""
    if "." in key:
        key = "" if key.endswith(".N") else re.sub(r"\.[0-9]+$", ".N", key)
    return "resourcesN:" if re.match(r"(resources|trait)[\w-]+:", key) else key


def _qemu_if_set(value: object) -> Family:
    return QEMU if value else ALL


def _having(words: Mapping[Family, str]) -> Callable[[str], Family]:
    by_word: dict[str, Family] = {}
    for families, text in words.items():
        by_word |= {word: by_word.get(word, NONE) | families for word in text.split()}
    return lambda word: by_word.get(word, NONE)


def _family_of(machine_type: str) -> Family:
    if re.fullmatch(r"q35|pc(-[a-z0-9.-]{1,64})?", machine_type):
        return Family.Q35 if "q35" in machine_type else Family.PC
    return {"hyperv-gen1": Family.HYPERV_GEN1, "hyperv-gen2": Family.HYPERV_GEN2}.get(machine_type, NONE)


FLAG, TEXT, COUNT, POSITIVE = Flag(), Text(), Number(), Number(1)
RUNS_ON_X86 = _having({ALL: "x86_64 i686"})
BOTH_USES = Use.BOOT | Use.RESCUE

# Which hosts can run the image

_ARCHITECTURES = Choice(
    "x86_64 i686 aarch64 alpha armv6 armv7l armv7b cris ia64 lm32 loongarch64 m68k microblaze microblazeel mips mipsel "
    "mips64 mips64el openrisc parisc parisc64 ppc ppcle ppc64 ppc64le ppcemb riscv64 s390 s390x sh4 sh4eb sparc "
    "sparc64 unicore32 xtensa xtensaeb",
    x86_64="amd64 x64",
    i686="i386 i486 i586 x86_32 x86_32p",
    aarch64="arm64",
)
ARCHITECTURE = Property("hw_architecture architecture", _ARCHITECTURES, families=RUNS_ON_X86, use=BOTH_USES)
HYPERVISOR = Property("img_hv_type hypervisor_type", Name(qemu="kvm", ironic="baremetal"))
HYPERVISOR_VERSION = Property("img_hv_requested_version hypervisor_version_requires", Versions())
Property("hw_vm_mode vm_mode", Choice("hvm", hvm="hv baremetal"))
KERNEL = Property(
    "kernel_id", Name(none="nokernel"), families=lambda kernel: ALL if kernel == "none" else NONE, use=BOTH_USES
)
RAMDISK = Property("ramdisk_id", Name(none="nokernel"))
BARE_METAL_LAYOUT = Property("img_type", TEXT)

# The machine

MACHINE_TYPE = Property("hw_machine_type", Name(), families=_family_of)
FIRMWARE = Property(
    "hw_firmware_type",
    Choice("bios uefi"),
    families=_having({QEMU: "bios uefi", Family.HYPERV_GEN1: "bios", Family.HYPERV_GEN2: "uefi"}),
    traits="COMPUTE_FIRMWARE_",
    use=BOTH_USES,
)
BOOT_MENU = Property("hw_boot_menu hw:boot_menu", FLAG, families=_qemu_if_set)
OS_TYPE = Property("os_type", Choice("linux windows"))
HPET = Property("hw_time_hpet", FLAG, families=_qemu_if_set)

# The CPU

_LEVELS = ("sockets", "cores", "threads")
CPU_COUNTS = {level: Property(f"hw_cpu_{level} hw:cpu_{level}", POSITIVE, families=_qemu_if_set) for level in _LEVELS}
CPU_LIMITS = {
    level: Property(f"hw_cpu_max_{level} hw:cpu_max_{level}", POSITIVE, Both.LOWERED, _qemu_if_set) for level in _LEVELS
}
PMU = Property("hw_pmu hw:pmu", FLAG, Both.AGREED, _qemu_if_set)
HIDE_HYPERVISOR = Property("img_hide_hypervisor_id hw:hide_hypervisor_id hide_hypervisor_id", FLAG, Both.EITHER)
ADDRESS_MODE = Property(
    "hw_maxphysaddr_mode hw:maxphysaddr_mode",
    Choice("emulate passthrough"),
    Both.AGREED,
    _qemu_if_set,
    "COMPUTE_ADDRESS_SPACE_",
)
ADDRESS_BITS = Property("hw_maxphysaddr_bits hw:maxphysaddr_bits", Number(32, 52), Both.FLAVOR)

# Disks

_BUSES, _BUS_TRAITS = Choice("virtio scsi sata ide usb fdc lxc uml xen"), "COMPUTE_STORAGE_BUS_"
_CDROM_BUSES = {QEMU: "scsi sata usb", Family.PC | Family.HYPERV_GEN1: "ide", Family.HYPERV_GEN2: "scsi"}
_DISK_BUSES = _having(_CDROM_BUSES | {QEMU: "virtio scsi sata usb"})
DISK_BUS = Property("hw_disk_bus", _BUSES, families=_DISK_BUSES, traits=_BUS_TRAITS, use=BOTH_USES)
CDROM_BUS = Property("hw_cdrom_bus", _BUSES, families=_having(_CDROM_BUSES), traits=_BUS_TRAITS, use=BOTH_USES)
# `Requested` fills this from DISK_BUS or CDROM_BUS, if the rescue image lacks it.
RESCUE_BUS = Property("hw_rescue_bus", _BUSES, families=_DISK_BUSES, traits=_BUS_TRAITS, use=Use.RESCUE)
RESCUE_DEVICE = Property(
    "hw_rescue_device",
    Choice("disk cdrom floppy fs lun"),
    unsupported="a rescue device other than a disk or a CD-ROM",
    harmless=["disk", "cdrom"],
    use=Use.RESCUE,
)
_SCSI_MODELS = "virtio-scsi lsilogic lsisas1068 lsisas1078 vmpvscsi"
_VMWARE_NAMES = {"lsisas1068": "lsilogicsas", "vmpvscsi": "paravirtual"}
SCSI_MODEL = Property(
    "hw_scsi_model",
    Choice(f"{_SCSI_MODELS} buslogic ibmvscsi", **_VMWARE_NAMES),
    families=_having({QEMU: _SCSI_MODELS}),
    traits="CUSTOM_SCSI_MODEL_",
)
# The default for DISK_BUS and SCSI_MODEL, on a host that has the controller.
VMWARE_ADAPTER = Property("vmware_adaptertype", Choice(f"ide {_SCSI_MODELS} buslogic ibmvscsi", **_VMWARE_NAMES))
CONFIG_DRIVE = Property("img_config_drive", Choice("optional mandatory"))
AUTO_DISK_CONFIG = Property("auto_disk_config", FLAG)

# Other devices

_NIC_MODELS = "virtio e1000 e1000e igb ne2k_pci pcnet rtl8139 vmxnet3"
NIC_MODEL = Property(
    "hw_vif_model",
    Choice(
        f"{_NIC_MODELS} lan9118 netfront spapr-vlan sriov vmxnet",
        e1000="virtuale1000",
        e1000e="virtuale1000e",
        pcnet="virtualpcnet32",
        vmxnet3="virtualvmxnet3",
    ),
    families=_having({QEMU: _NIC_MODELS}),
    traits="COMPUTE_NET_VIF_MODEL_",
)
MULTIQUEUE = Property("hw_vif_multiqueue_enabled hw:vif_multiqueue_enabled", FLAG, Both.AGREED, _qemu_if_set)
PACKED_RING = Property("hw_virtio_packed_ring hw:virtio_packed_ring", FLAG, Both.AGREED, _qemu_if_set)
# In order of preference.
VIDEO_MODELS = "virtio vga cirrus bochs qxl vmvga none"
VIDEO_MODEL = Property(
    "hw_video_model",
    Choice(f"{VIDEO_MODELS} gop xen"),
    families=_having({QEMU: VIDEO_MODELS}),
    traits="COMPUTE_GRAPHICS_MODEL_",
)
VIDEO_MB = Property("hw_video_ram", Number(0, 2048), families=_qemu_if_set)
MAX_VIDEO_MB = Property("hw_video:ram_max_mb", COUNT)
INPUT_BUS = Property("hw_input_bus", Choice("usb virtio"), families=_qemu_if_set)
POINTER = Property("hw_pointer_model", Choice("usbtablet"), families=_qemu_if_set)
USB_MODEL = Property(
    "hw_usb_model hw:usb_model", Choice("nec-xhci none qemu-xhci"), Both.AGREED, _qemu_if_set, "COMPUTE_USB_MODEL_"
)
# For pcspk, libvirt 9 passes an option that QEMU 7 no longer has.
_SOUND_MODELS = "ac97 es1370 ich6 ich9 sb16 usb virtio"
SOUND_MODEL = Property(
    "hw_sound_model hw:sound_model",
    Choice(f"{_SOUND_MODELS} pcspk"),
    Both.AGREED,
    _having({QEMU: _SOUND_MODELS}),
    "COMPUTE_SOUND_MODEL_",
)
SERIAL_PORTS = Property(
    "hw_serial_port_count hw:serial_port_count",
    COUNT,
    Both.LOWERED,
    lambda count: ALL if count <= 1 else QEMU if count <= 4 else NONE,
)
WATCHDOG = Property(
    "hw_watchdog_action hw:watchdog_action",
    Choice("disabled none pause poweroff reset"),
    families=lambda action: _qemu_if_set(action != "disabled"),
)
Property("hw_rng_model", Choice("virtio"))
RNG_ALLOWED = Property("hw_rng:allowed", FLAG)
RNG_BYTES = Property("hw_rng:rate_bytes", COUNT)
RNG_PERIOD = Property("hw_rng:rate_period", COUNT)

# The guest's software

GUEST_AGENT = Property("hw_qemu_guest_agent", FLAG, families=_qemu_if_set)
REQUIRE_QUIESCE = Property("os_require_quiesce", FLAG)
ADMIN_USER = Property("os_admin_user", TEXT)
SHUTDOWN_TIMEOUT = Property("os_shutdown_timeout", AnyNumber())

# Limits on use, by libvirt's names. guest/usage_limits.py has their ranges.

_AMOUNT, _SIGNED = Number(0, 2**63 - 1), Number(1 - 2**63, 2**63 - 1)


def _limit(name: str, kind: Number = _AMOUNT) -> Property[int]:
    return Property(f"quota:{name}", kind, families=lambda amount: _qemu_if_set(amount > 0))


CPU_TUNING = {"shares": _limit("cpu_shares"), "period": _limit("cpu_period"), "quota": _limit("cpu_quota", _SIGNED)}
DISK_RATES = {
    f"{way}_{unit}_sec": _limit(f"disk_{way}_{unit}_sec")
    for way in ("read", "write", "total")
    for unit in ("bytes", "iops")
}
NIC_RATES = {
    f"{way}_{rate}": _limit(f"vif_{way}_{rate}")
    for way in ("inbound", "outbound")
    for rate in ("average", "burst", "peak")
}

# Features that no driver implements

_CPUS = Text(r"\^?\d+(-\d+)?(,\^?\d+(-\d+)?)*", "be numbers and ranges of CPUs, such as 0-3,^2")
_PINNING, _NUMA, _DEVICES = "pinned CPUs", "a NUMA topology", "passed-through devices"
Property("hw_cpu_policy hw:cpu_policy", Choice("dedicated mixed shared"), unsupported=_PINNING, harmless=["shared"])
Property(
    "hw_cpu_thread_policy hw:cpu_thread_policy",
    Choice("isolate prefer require"),
    unsupported=_PINNING,
    harmless=["prefer"],
)
Property(
    "hw:emulator_threads_policy", Choice("isolate share", share="shared"), unsupported=_PINNING, harmless=["share"]
)
Property("hw:cpu_realtime", FLAG, unsupported=_PINNING)
Property("hw:cpu_dedicated_mask", _CPUS, unsupported=_PINNING)
Property("resources:PCPU", COUNT, unsupported=_PINNING)
Property("hw_numa_nodes hw:numa_nodes", POSITIVE, families=_qemu_if_set, unsupported=_NUMA, harmless=[1])
Property("hw_numa_cpus.N hw:numa_cpus.N", _CPUS, unsupported=_NUMA)
Property("hw_numa_mem.N hw:numa_mem.N", POSITIVE, unsupported=_NUMA)
Property(
    "hw_mem_page_size hw:mem_page_size",
    Text(r"small|large|any|\d+([kKMGT]i?)?(B|b|bit)?", "be small, large, any or a size like 2MB"),
    unsupported="huge pages",
    harmless=["small", "any"],
)
Property("hw_locked_memory hw:locked_memory", FLAG, unsupported="locked memory")
Property("hw:pmem", Text(r"\w+(,\w+)*,?", "be labels, joined by commas"), unsupported="persistent memory")
Property(
    "pci_passthrough:alias",
    Text(r"[^:]+:\d+(\s*,[^:]+:\d+)*", "be pairs like NAME:2, joined by commas"),
    unsupported=_DEVICES,
)
Property("accel:device_profile", TEXT, unsupported=_DEVICES)
for _class in ("VGPU", "PGPU", "FPGA", "PCI_DEVICE", "SRIOV_NET_VF"):
    Property(f"resources:{_class}", COUNT, unsupported=_DEVICES)
Property("resourcesN:", TEXT, unsupported="numbered or named request groups")
Property("hw_mem_encryption hw:mem_encryption", FLAG, unsupported="encryption")
Property("hw_ephemeral_encryption hw:ephemeral_encryption", FLAG, unsupported="encryption")
Property("resources:MEM_ENCRYPTION_CONTEXT", COUNT, unsupported="encryption")
ENCRYPTION_KEY = Property("cinder_encryption_key_id", TEXT, unsupported="encryption", use=BOTH_USES)
Property("hw_tpm_version hw:tpm_version", Choice("1.2 2.0"), unsupported="a TPM")
Property("hw_viommu_model hw:viommu_model", Choice("auto intel smmuv3 virtio"), unsupported="an IOMMU")
Property(
    "os_secure_boot os:secure_boot",
    Choice("disabled required", disabled="optional"),
    unsupported="secure boot",
    harmless=["disabled"],
)
STATELESS_FIRMWARE = Property("hw_firmware_stateless", FLAG, unsupported="stateless firmware")
Property("hw_redirected_usb_ports hw:redirected_usb_ports", Number(0, 15), unsupported="USB redirection through SPICE")
Property(
    "hw_emulation_architecture", _ARCHITECTURES, unsupported="an emulated architecture", harmless=["x86_64", "i686"]
)
_VMWARE_SHARES: dict[str, ValueType[Any]] = {
    "limit": _AMOUNT,
    "reservation": _SIGNED,
    "shares_level": Choice("custom high low normal"),
    "shares_share": _AMOUNT,
}
for _shared in ("cpu", "disk_io", "memory", "vif"):
    for _name, _type in _VMWARE_SHARES.items():
        Property(f"quota:{_shared}_{_name}", _type, unsupported="a limit or a reservation of VMware's")

# Details of those features, which have no effect without them

Property("hw_cpu_realtime_mask hw:cpu_realtime_mask", _CPUS)
Property("hw_pci_numa_affinity_policy hw:pci_numa_affinity_policy", Choice("legacy preferred required socket"))
Property("hw_mem_encryption_model hw:mem_encryption_model", Choice("amd-sev amd-sev-es amd-sev-snp intel-tdx"))
Property("hw_ephemeral_encryption_format hw:ephemeral_encryption_format", Choice("luks luksv2 plain"))
Property("hw_tpm_model hw:tpm_model", Choice("tpm-crb tpm-tis"))
Property("hw:tpm_secret_security", Choice("deployment host user"))
Property("group_policy", Choice("isolate none"))
Property("vmware:hw_version", TEXT)
Property("vmware:storage_policy", TEXT)
