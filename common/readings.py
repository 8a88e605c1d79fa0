"""Guest statistics that a host measures on request. They are not stored."""

from wharfinger.common.model import Value


class Progress(Value, frozen=True, kw_only=True):
    """The progress of a live migration, in bytes. Memory that the guest writes meanwhile is sent again."""

    memory_total: int | None = None
    memory_processed: int | None = None
    memory_remaining: int | None = None
    disk_total: int | None = None
    disk_processed: int | None = None
    disk_remaining: int | None = None


class CpuReading(Value, frozen=True, kw_only=True):
    nanoseconds: int | None = None
    percent: int | None = None


class DiskReading(Value, frozen=True, kw_only=True):
    read_bytes: int | None = None
    read_requests: int | None = None
    write_bytes: int | None = None
    write_requests: int | None = None
    errors: int | None = None


class NicReading(Value, frozen=True, kw_only=True):
    mac: str | None = None
    rx_bytes: int | None = None
    rx_packets: int | None = None
    rx_errors: int | None = None
    rx_drops: int | None = None
    tx_bytes: int | None = None
    tx_packets: int | None = None
    tx_errors: int | None = None
    tx_drops: int | None = None


class Diagnostics(Value, frozen=True, kw_only=True):
    """A guest's diagnostics. A field is None if the hypervisor does not report it."""

    driver: str
    hypervisor: str | None = None
    hypervisor_os: str | None = None
    uptime_seconds: int | None = None
    config_drive: bool = False
    memory_mb: int | None = None
    memory_used_mb: int | None = None
    cpus: tuple[CpuReading, ...] = ()
    disks: tuple[DiskReading, ...] = ()
    nics: tuple[NicReading, ...] = ()
