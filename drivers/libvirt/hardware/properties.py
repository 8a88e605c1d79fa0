"""Reads a flavor's extra specs or an image's properties, and refuses hardware requests that nothing has read."""

import re
from collections.abc import Mapping, Sequence

from oslo_utils import strutils

from wharfinger.common.guest.hardware import UnsupportedHardware

# Keys that begin like this are hardware requests. Others describe the image or are for the scheduler.
REQUEST = re.compile(r"hw[:_]|os:|(architecture|os_secure_boot|os_require_quiesce|kernel_id|ramdisk_id)$")
_X86 = "x86_64|amd64|x64|i[3-6]86"
_OFF = "false|no|off|f|n|0"
# Requests that every guest already satisfies, as patterns for key (with _ for :) and value.
MET = {
    "(hw_)?architecture|hw_emulation_architecture": _X86,
    # These are read for every driver, by `cpu_topology`.
    "hw_cpu_(max_)?(sockets|cores|threads)": ".*",
    "hw_cpu_policy|hw_emulator_threads_policy": "shared?",
    "hw_cpu_thread_policy": "prefer",
    "hw_mem_page_size": "small|any",
    "hw_numa_nodes|hw_serial_port_count": "1",
    "hw_rng_model": "virtio",
    "hw_vm_mode": "hvm",
    "os_secure_boot": "disabled|optional",
    "(kernel|ramdisk)_id": "nokernel|none",
    "hw_(cpu_realtime|(mem|ephemeral)_encryption|locked_memory|firmware_stateless|virtio_packed_ring)": _OFF,
    # A policy for devices that no guest has.
    "hw_pci_numa_affinity_policy": ".*",
}


class Properties:
    def __init__(self, holder: str, settings: Mapping[str, str]) -> None:
        self._holder = holder
        self._settings = {key: value.strip() for key, value in settings.items() if value.strip()}
        self._read: set[str] = set()

    def text(self, key: str) -> str | None:
        self._read.add(key)
        return self._settings.get(key)

    def choice(self, key: str, choices: Sequence[str]) -> str | None:
        value = self.text(key)
        if value and value.lower() not in choices:
            raise self._refusal(key, f" It can be {', '.join(choices)}.")
        return value and value.lower()

    def flag(self, key: str) -> bool | None:
        value = self.text(key)
        try:
            return None if value is None else bool(strutils.bool_from_string(value, strict=True))
        except ValueError:
            raise self._refusal(key, " It can be true or false.") from None

    def number(self, key: str) -> int:
        value = self.text(key) or "0"
        if not re.fullmatch(r"[0-9]{1,9}", value):
            raise self._refusal(key, " It must be a whole number.")
        return int(value)

    def refuse_unread(self) -> None:
        for key, value in self._settings.items():
            if REQUEST.match(key) and key not in self._read and not _is_met(key.replace(":", "_"), value.lower()):
                raise self._refusal(key)

    def _refusal(self, key: str, advice: str = "") -> UnsupportedHardware:
        setting = f"{key}={self._settings[key][:255]}"
        return UnsupportedHardware(f"The libvirt driver cannot honour the {self._holder}'s {setting}.{advice}")


def _is_met(key: str, value: str) -> bool:
    return any(re.fullmatch(keys, key) and re.fullmatch(values, value) for keys, values in MET.items())
