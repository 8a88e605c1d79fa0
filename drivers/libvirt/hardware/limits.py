"""Which limits on a guest's use of CPU, disks and network this host can enforce."""

from collections.abc import Iterator
from pathlib import Path
from urllib.parse import urlsplit

from wharfinger.common.guest import usage_limits

CGROUPS = Path("/sys/fs/cgroup")


def traits(connection_uri: str, *, user_networking: bool, cgroups: Path = CGROUPS) -> Iterator[str]:
    """QEMU itself limits disks. For the rest, libvirtd needs root."""
    yield usage_limits.DISK_TRAIT
    if urlsplit(connection_uri).path == "/system":
        if _has_cpu_controller(cgroups):
            yield usage_limits.CPU_TRAIT
        if not user_networking:
            yield usage_limits.NETWORK_TRAIT


def _has_cpu_controller(cgroups: Path) -> bool:
    try:
        return "cpu" in (cgroups / "cgroup.controllers").read_text().split()
    except OSError:
        # Version 1 has a folder for each controller.
        return (cgroups / "cpu/cpu.cfs_quota_us").exists()
