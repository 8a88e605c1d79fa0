"""The guest hardware that a flavor and an image request, as far as it is the same for every driver.

The API validates it before accepting a request, and the scheduler matches it with hosts' traits. The host's driver
builds or rejects the rest, with properties.py. To implement a feature, remove its row from UNSUPPORTED_SPECS and read
its settings in a driver. The other drivers then refuse it.
"""

import re
from collections.abc import Mapping

import os_traits
from oslo_utils import strutils

from wharfinger.common.model import Flavor, Image, Value

_ON = f"({'|'.join(strutils.TRUE_STRINGS)})$"
_OFF = "|".join(strutils.FALSE_STRINGS)
# Keys that begin like this are hardware requests. Others describe the image or are for the scheduler.
HARDWARE_REQUEST = re.compile(r"hw[:_]|(accel|os|pci_passthrough|quota):|(architecture|os_secure_boot)$")
# Requests that every guest of every driver satisfies, as patterns for the key (with _ for :) and the value.
ALWAYS_SATISFIED = {
    "(hw_)?architecture|hw_emulation_architecture": "x86_64|amd64|x64|i[3-6]86",
    "hw_cpu_policy|hw_emulator_threads_policy": "shared?",
    "hw_cpu_thread_policy": "prefer",
    "hw_mem_page_size": "small|any",
    "hw_vm_mode": "hvm",
    "os_secure_boot": "disabled|optional",
    "hw_(cpu_realtime|(mem|ephemeral)_encryption|locked_memory|firmware_stateless|virtio_packed_ring)": _OFF,
    # A policy for devices that no guest has.
    "hw_pci_numa_affinity_policy": ".*",
}
# Extra specs that a flavor may have, but that no driver implements. Each is a pattern for KEY=VALUE, and does not
# apply to the values above.
UNSUPPORTED_SPECS = {
    r"(resources|trait)[\w-]+:": "numbered or named request groups",
    r"(pci_passthrough|accel):|resources:([VP]GPU|FPGA|PCI_DEVICE|SRIOV_NET_VF)=0*[1-9]": "passed-through devices",
    rf"hw:cpu_policy=(dedicated|mixed)|hw:cpu_realtime={_ON}|resources:PCPU=0*[1-9]": "pinned CPUs",
    r"hw:cpu_thread_policy=(isolate|require)|hw:emulator_threads_policy=isolate": "pinned CPUs",
    r"hw:cpu_(dedicated|realtime)_mask=": "pinned CPUs",
    r"hw:numa_(?!nodes=1$)": "a NUMA topology",
    r"hw:mem_page_size=": "huge pages",
    rf"hw:locked_memory={_ON}": "locked memory",
    r"hw:pmem=": "persistent memory",
    rf"hw:(mem|ephemeral)_encryption={_ON}|resources:MEM_ENCRYPTION_CONTEXT=0*[1-9]": "encryption",
    r"hw:tpm_": "a TPM",
    r"hw:viommu_": "an IOMMU",
    r"os:secure_boot=required": "secure boot",
    r"quota:": "a limit on CPU, memory, disk or network use",
}
# Image properties that select a kind of hardware, each with the prefix of the traits of hosts that support it.
TRAIT_PREFIXES = {
    "hw_machine_type": "CUSTOM_MACHINE_",
    "hw_firmware_type": "COMPUTE_FIRMWARE_",
    "hw_disk_bus": "COMPUTE_STORAGE_BUS_",
    "hw_cdrom_bus": "COMPUTE_STORAGE_BUS_",
    "hw_vif_model": "COMPUTE_NET_VIF_MODEL_",
    "hw_video_model": "COMPUTE_GRAPHICS_MODEL_",
}
MACHINE_FAMILIES = ("pc", "q35", "hyperv-gen1", "hyperv-gen2")
WATCHDOG_ACTIONS = ("disabled", "none", "pause", "poweroff", "reset")
LEVELS = ("sockets", "cores", "threads")


class UnsupportedHardware(ValueError):
    """The requested hardware cannot be provided. The message is shown to the server's owner."""


class Topology(Value, frozen=True):
    sockets: int
    cores: int
    threads: int

    def fits(self, vcpus: int) -> bool:
        return min(self.sockets, self.cores, self.threads) > 0 and self.sockets * self.cores * self.threads == vcpus


def is_satisfied(key: str, value: str, *tables: Mapping[str, str]) -> bool:
    """Whether one of the tables, which have the form of ALWAYS_SATISFIED, lists the setting."""
    key, value = key.replace(":", "_"), value.strip().lower()
    rows = (row for table in tables for row in table.items())
    return any(re.fullmatch(keys, key) and re.fullmatch(values, value) for keys, values in rows)


def reject_unsupported(holder: str, settings: Mapping[str, str]) -> None:
    """An image's property hw_NAME means what a flavor's hw:NAME does."""
    for key, value in settings.items():
        spec = f"{key[:2]}:{key[3:]}" if holder == "image" and key.startswith(("hw_", "os_")) else key
        for pattern, feature in UNSUPPORTED_SPECS.items():
            asks = value.strip() and re.match(pattern, f"{spec}={value.strip()}", re.IGNORECASE)
            if asks and not is_satisfied(key.lower(), value, ALWAYS_SATISFIED):
                raise UnsupportedHardware(
                    f"The {holder}'s {key} asks for {feature}, which this cloud does not support."
                )


def trait_for(key: str, value: str) -> str:
    """The trait of hosts that build what this image property asks for. A machine type's version is left to the host."""
    value = value.strip().lower()
    if key == "hw_machine_type" and value.startswith("pc-"):
        value = "q35" if value.startswith("pc-q35") else "pc"
    return TRAIT_PREFIXES[key] + value.upper().replace("-", "_")


def trait_family(key: str) -> list[str]:
    """Every trait that `trait_for` can give for this property, and some host may have."""
    if key == "hw_machine_type":
        return [trait_for(key, family) for family in MACHINE_FAMILIES]
    return list(os_traits.get_traits(TRAIT_PREFIXES[key]))


def cpu_topology(flavor: Flavor, image: Image) -> Topology:
    """Among the valid topologies, the one with the most sockets, and then the most cores."""
    exact: dict[str, int] = {}
    maximum: dict[str, int] = {}
    for level in LEVELS:
        from_flavor, from_image = _counts(flavor, image, f"cpu_max_{level}")
        if from_flavor and from_image > from_flavor:
            raise UnsupportedHardware(
                f"The image's hw_cpu_max_{level}={from_image} exceeds the flavor's hw:cpu_max_{level}={from_flavor}."
            )
        if from_image or from_flavor:
            maximum[level] = from_image or from_flavor
        from_flavor, from_image = _counts(flavor, image, f"cpu_{level}")
        if from_flavor and from_image and from_flavor != from_image:
            raise UnsupportedHardware(
                f"The image's hw_cpu_{level}={from_image} conflicts with the flavor's hw:cpu_{level}={from_flavor}."
            )
        if from_image or from_flavor:
            exact[level] = from_image or from_flavor

    def choices(level: str, total: int) -> list[int]:
        small = [count for count in range(1, int(total**0.5) + 1) if total % count == 0]
        divisors = sorted({*small, *(total // count for count in small)}, reverse=True)
        return [count for count in divisors if count == exact.get(level, count) and count <= maximum.get(level, count)]

    for sockets in choices("sockets", flavor.vcpus):
        for cores in choices("cores", flavor.vcpus // sockets):
            threads = flavor.vcpus // sockets // cores
            if exact.get("threads", threads) == threads <= maximum.get("threads", threads):
                return Topology(sockets, cores, threads)
    requested = [f"cpu_{level}={n}" for level, n in exact.items()] + [
        f"cpu_max_{level}={n}" for level, n in maximum.items()
    ]
    raise UnsupportedHardware(f"The flavor's {flavor.vcpus} vCPUs cannot be laid out with {' and '.join(requested)}.")


def _counts(flavor: Flavor, image: Image, name: str) -> tuple[int, int]:
    """The flavor's value and the image's value, with 0 for unset."""
    texts = {
        f"flavor's hw:{name}": flavor.extra_specs.get(f"hw:{name}", "").strip() or "0",
        f"image's hw_{name}": image.properties.get(f"hw_{name}", "").strip() or "0",
    }
    for where, text in texts.items():
        if not re.fullmatch(r"[0-9]{1,9}", text):
            raise UnsupportedHardware(f"The {where} must be a whole number.")
    from_flavor, from_image = map(int, texts.values())
    return from_flavor, from_image
