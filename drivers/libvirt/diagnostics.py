"""Reads a running guest's statistics from libvirt."""

import contextlib
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import libvirt

from wharfinger.common.readings import CpuReading, Diagnostics, DiskReading, NicReading, Progress
from wharfinger.drivers.base import DriverError
from wharfinger.drivers.libvirt.devices.model import Nic
from wharfinger.drivers.libvirt.domain import disk_xml, domain_xml
from wharfinger.drivers.libvirt.machine import Machine

STATISTICS = (
    libvirt.VIR_DOMAIN_STATS_BALLOON
    | libvirt.VIR_DOMAIN_STATS_VCPU
    | libvirt.VIR_DOMAIN_STATS_BLOCK
    | libvirt.VIR_DOMAIN_STATS_INTERFACE
)
COUNTERS = {"bytes": "bytes", "packets": "pkts", "errors": "errs", "drops": "drop"}


def read(domain: libvirt.virDomain, machine: Machine, nics: Sequence[Nic]) -> Diagnostics:
    if not domain.isActive():
        raise DriverError("The guest is not running.")
    # NOWAIT returns what is available at once, even while a migration or snapshot has locked the domain.
    ((_, stats),) = domain.connect().domainListGetStats(
        [domain], STATISTICS, libvirt.VIR_CONNECT_GET_ALL_DOMAINS_STATS_NOWAIT
    )
    described = domain.XMLDesc()
    return Diagnostics(
        driver="libvirt",
        hypervisor=domain_xml.virt_type_in(described),
        hypervisor_os="linux",
        uptime_seconds=_uptime(domain),
        config_drive=disk_xml.has_config_drive(described),
        memory_mb=machine.memory_mb,
        memory_used_mb=_used_mb(stats, machine),
        cpus=tuple(CpuReading(nanoseconds=stats.get(f"vcpu.{number}.time")) for number in range(machine.vcpus)),
        disks=tuple(
            DiskReading(
                read_bytes=stats.get(f"block.{number}.rd.bytes"),
                read_requests=stats.get(f"block.{number}.rd.reqs"),
                write_bytes=stats.get(f"block.{number}.wr.bytes"),
                write_requests=stats.get(f"block.{number}.wr.reqs"),
            )
            for number in range(stats.get("block.count", 0))
        ),
        nics=tuple(_traffic(stats, nic) for nic in nics),
    )


def progress(domain: libvirt.virDomain) -> Progress | None:
    try:
        job = domain.jobStats()
    except libvirt.libvirtError:
        # The guest has just migrated away.
        return None
    if job.get("operation") != libvirt.VIR_DOMAIN_JOB_OPERATION_MIGRATION_OUT:
        return None
    return Progress(**{name: job.get(name) for name in Progress.__struct_fields__})


def _traffic(stats: Mapping[str, Any], nic: Nic) -> NicReading:
    """Only a tap has counters."""
    prefix = next((key.removesuffix(".name") for key, value in stats.items() if value == nic.tap), "")
    counts = {
        f"{way}_{ours}": stats.get(f"{prefix}.{way}.{theirs}")
        for way in ("rx", "tx")
        for ours, theirs in COUNTERS.items()
    }
    return NicReading(mac=nic.mac, **counts)


def _used_mb(stats: Mapping[str, Any], machine: Machine) -> int | None:
    """QEMU's resident memory, which includes QEMU's own overhead."""
    kib = stats.get("balloon.rss")
    return None if kib is None else min(int(kib) // 1024, machine.memory_mb)


def _uptime(domain: libvirt.virDomain) -> int | None:
    """The age of the QEMU process, so a live migration resets it. Read from /proc: libvirt does not report it."""
    mark = b"\0-uuid\0" + domain.UUIDString().encode()
    for process in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError):
            if mark in (process / "cmdline").read_bytes():
                ticks = int((process / "stat").read_bytes().rpartition(b")")[2].split()[19])
                return int(time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK"))
    return None
