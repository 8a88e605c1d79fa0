"""The conductor's settings as plain values. conductor/options.py reads them from the configuration."""

from dataclasses import dataclass, field

from wharfinger.apidb.notifications.notifier import NotificationSettings
from wharfinger.common.protocol.messages import CellScope


@dataclass(frozen=True, kw_only=True)
class RecoverySettings:
    enabled: bool
    cell_scope: CellScope
    opt_in: bool
    delay: float
    max_silent_percent: int
    max_fences: int
    fence_period: float
    probe_ports: tuple[int, ...]
    fake_hosts_path: str | None
    service_down_time: float

    @property
    def together_seconds(self) -> float:
        """Hosts that are reported down within this time have fallen silent together."""
        return self.delay + self.service_down_time


@dataclass(frozen=True, kw_only=True)
class Settings:
    """The option values that the conductor uses. Times are in seconds."""

    host: str
    outage_timeout: float
    release_timeout: float
    build_timeout: float
    transfer_timeout: float
    live_migration_timeout: float
    volume_timeout: float
    export_timeout: float
    plugging_timeout: float
    plugging_is_fatal: bool
    live_migration_awaits_ports: bool
    port_refresh_interval: float
    shutdown_timeout: int
    service_down_time: float
    neighbour_timeout: float
    max_attempts: int
    default_zone: str
    enables_new_hosts: bool
    resume_guests: bool
    restart_first_delay: float
    restart_max_delay: float
    restart_stable_time: float
    restart_for_ha_enabled: bool
    resize_in_place: bool
    confirm_after: float | None
    offload_after: float | None
    reclaim_after: float
    has_volumes: bool
    image_gateway_url: str
    image_ticket_key: str = field(repr=False)
    notifications: NotificationSettings
    recovery: RecoverySettings
    keep_deleted_servers: float
    keep_actions: float
    keep_drains: float
    keep_usage: float
    keep_fences: float
    fence_devices_path: str
    fence_timeout: float
    fence_device_timeout: float

    @property
    def volume_outage_timeout(self) -> float:
        """A move may have to withdraw one export before it can make the next."""
        return self.outage_timeout + 2 * self.export_timeout

    @property
    def lease(self) -> float:
        return 2 * self.neighbour_timeout
