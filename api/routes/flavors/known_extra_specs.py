"""The extra specs that Nova defines, and the values that each may have.

From microversion 2.86 an unknown spec in these scopes is refused, so that a misspelt spec is not silently
ignored. A valid spec may still ask for unsupported hardware: a server of that flavor is then refused.
"""

import difflib
import re
from collections.abc import Mapping
from typing import Any

from wharfinger.api.validation.checks import Check, Choice, Integer, Invalid, Text, anything, boolean
from wharfinger.common.guest.hardware import WATCHDOG_ACTIONS
from wharfinger.common.http.microversion import Version

_LARGEST = 2**63 - 1
COUNT, POSITIVE, SIGNED = Integer(0, _LARGEST), Integer(1, _LARGEST), Integer(-_LARGEST, _LARGEST)
CPUS = Text(pattern=r"\^?\d+(-\d+)?(,\^?\d+(-\d+)?)*", must="be numbers and ranges of CPUs, such as 0-3,^2")
PAGE_SIZE = Text(pattern=r"small|large|any|\d+([kKMGT]i?)?(B|b|bit)?", must="be small, large, any or a size like 2MB")


def _one_of(words: str) -> Choice[str]:
    return Choice(words.split())


def _each(template: str, parts: str, check: Check[object]) -> dict[str, Check[object]]:
    return {template.format(part): check for part in parts.split()}


_SHARED = "cpu disk_io memory vif"
# N stands for the number of a NUMA node.
SPECS: dict[str, Check[object]] = {
    "accel:device_profile": anything,
    "group_policy": _one_of("isolate none"),
    "hide_hypervisor_id": boolean,
    **_each("hw:cpu_{}", "cores sockets threads max_cores max_sockets max_threads", POSITIVE),
    **_each("hw:{}", "boot_menu cpu_realtime ephemeral_encryption hide_hypervisor_id locked_memory", boolean),
    **_each("hw:{}", "mem_encryption pmu vif_multiqueue_enabled virtio_packed_ring", boolean),
    **_each("hw:{}", "cpu_dedicated_mask cpu_realtime_mask numa_cpus.N", CPUS),
    **_each("hw:{}", "numa_mem.N numa_nodes", POSITIVE),
    "hw:cpu_policy": _one_of("dedicated mixed shared"),
    "hw:cpu_thread_policy": _one_of("isolate prefer require"),
    "hw:emulator_threads_policy": _one_of("isolate share"),
    "hw:ephemeral_encryption_format": _one_of("luks luksv2 plain"),
    "hw:mem_encryption_model": _one_of("amd-sev amd-sev-es amd-sev-snp intel-tdx"),
    "hw:mem_page_size": PAGE_SIZE,
    "hw:pci_numa_affinity_policy": _one_of("legacy preferred required socket"),
    "hw:pmem": Text(pattern=r"(?a)\w+(,\w+)*,?", must="be labels, joined by commas"),
    "hw:redirected_usb_ports": Integer(0, 15),
    "hw:serial_port_count": COUNT,
    "hw:sound_model": _one_of("ac97 es1370 ich6 ich9 pcspk sb16 usb virtio"),
    "hw:tpm_model": _one_of("tpm-crb tpm-tis"),
    "hw:tpm_secret_security": _one_of("deployment host user"),
    "hw:tpm_version": _one_of("1.2 2.0"),
    "hw:usb_model": _one_of("nec-xhci none qemu-xhci"),
    "hw:viommu_model": _one_of("auto intel smmuv3 virtio"),
    "hw:watchdog_action": Choice(WATCHDOG_ACTIONS),
    "hw_rng:allowed": boolean,
    **_each("hw_rng:rate_{}", "bytes period", COUNT),
    "hw_video:ram_max_mb": COUNT,
    "os:secure_boot": _one_of("disabled required"),
    "pci_passthrough:alias": Text(pattern=r"[^:]+:\d+(\s*,[^:]+:\d+)*", must="be pairs like NAME:2, joined by commas"),
    **_each("quota:cpu_{}", "period shares", COUNT),
    "quota:cpu_quota": SIGNED,
    **_each("quota:disk_{}_sec", "read_bytes read_iops write_bytes write_iops total_bytes total_iops", COUNT),
    **_each("quota:vif_inbound_{}", "average burst peak", COUNT),
    **_each("quota:vif_outbound_{}", "average burst peak", COUNT),
    **_each("quota:{}_limit", _SHARED, COUNT),
    **_each("quota:{}_reservation", _SHARED, SIGNED),
    **_each("quota:{}_shares_level", _SHARED, _one_of("custom high low normal")),
    **_each("quota:{}_shares_share", _SHARED, COUNT),
    **_each("vmware:{}", "hw_version storage_policy", anything),
}
SCOPES = tuple({f"{key.partition(':')[0]}:" for key in SPECS if ":" in key})


def check_defined(specs: Mapping[str, Any], version: Version) -> None:
    for key, value in specs.items():
        name = re.sub(r"\.\d+$", ".N", key)
        if name in SPECS and not key.endswith(".N"):
            try:
                SPECS[name](str(value), version)
            except Invalid as invalid:
                raise Invalid(invalid.problem, key) from None
        elif key.startswith(SCOPES):
            hint = "".join(f", but {near} is" for near in difflib.get_close_matches(name, SPECS, 1, 0.8))
            raise Invalid(f"is not a known extra spec{hint}", key)
