"""Server diagnostics: the hypervisor's statistics for a guest."""

from collections.abc import Iterator

from wharfinger.api import host_calls
from wharfinger.api.call import Call
from wharfinger.api.errors import NotSupported
from wharfinger.api.routing import Document, Route
from wharfinger.api.versions import since
from wharfinger.common.http.errors import HttpError
from wharfinger.common.model import Power
from wharfinger.common.protocol.messages import GuestInfoKind
from wharfinger.common.readings import Diagnostics, DiskReading, NicReading

STATES = {Power.RUNNING: "running", Power.RESCUED: "running", Power.PAUSED: "paused"}
# Each counter's internal name, its name from 2.48, and its name before 2.48.
DISK_COUNTERS = [
    ("read_bytes", "read_bytes", "read"),
    ("read_requests", "read_requests", "read_req"),
    ("write_bytes", "write_bytes", "write"),
    ("write_requests", "write_requests", "write_req"),
    ("errors", "errors_count", "errors"),
]
NIC_COUNTERS = [
    (f"{way}_{ours}", f"{way}_{new}", f"{way}{old}")
    for way in ("rx", "tx")
    for ours, new, old in (
        ("bytes", "octets", ""),
        ("packets", "packets", "_packets"),
        ("errors", "errors", "_errors"),
        ("drops", "drop", "_drop"),
    )
]


def show(call: Call) -> Document:
    server = call.server
    if server.claim_id and server.power not in STATES:
        raise HttpError(409, f"Cannot 'get_diagnostics' instance {server.id} while it is in power_state {server.power}")
    found = host_calls.read(call, GuestInfoKind.DIAGNOSTICS).diagnostics
    if found is None:
        NotSupported("diagnostics of this kind of server")(call)
    if since("2.48").covers(call.version):
        return _standard(found, STATES[server.power])
    return {name: value for name, value in _flat(found) if value is not None}


def _standard(found: Diagnostics, state: str) -> Document:
    return {
        "state": state,
        "driver": found.driver,
        "hypervisor": found.hypervisor,
        "hypervisor_os": found.hypervisor_os,
        "uptime": found.uptime_seconds,
        "config_drive": found.config_drive,
        "memory_details": {"maximum": found.memory_mb, "used": found.memory_used_mb},
        "num_cpus": len(found.cpus),
        "num_disks": len(found.disks),
        "num_nics": len(found.nics),
        "cpu_details": [
            {"id": number, "time": cpu.nanoseconds, "utilisation": cpu.percent} for number, cpu in enumerate(found.cpus)
        ],
        "disk_details": [_counters(disk, DISK_COUNTERS) for disk in found.disks],
        "nic_details": [
            {"mac_address": nic.mac, "rx_rate": None, "tx_rate": None, **_counters(nic, NIC_COUNTERS)}
            for nic in found.nics
        ],
    }


def _counters(device: DiskReading | NicReading, names: list[tuple[str, str, str]]) -> dict[str, object]:
    return {shown: getattr(device, ours) for ours, shown, _ in names}


def _flat(found: Diagnostics) -> Iterator[tuple[str, int | None]]:
    """Nova leaves this shape to each driver. It is like its libvirt driver's, with memory in KiB."""
    for name, megabytes in (("memory", found.memory_mb), ("memory-rss", found.memory_used_mb)):
        yield name, megabytes and megabytes * 1024
    for number, cpu in enumerate(found.cpus):
        yield f"cpu{number}_time", cpu.nanoseconds
    for kind, devices, names in (("disk", found.disks, DISK_COUNTERS), ("nic", found.nics, NIC_COUNTERS)):
        for number, device in enumerate(devices):
            yield from ((f"{kind}{number}_{shown}", getattr(device, ours)) for ours, _, shown in names)


ROUTES = [Route("GET", "/servers/{server_id}/diagnostics", show, rule="os_compute_api:os-server-diagnostics")]
