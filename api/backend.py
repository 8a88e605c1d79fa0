"""The settings and clients that all requests of an API worker share."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import falcon
from oslo_config import cfg

from wharfinger.api.console.api_options import ConsoleSettings
from wharfinger.api.policy.defaults import Decisions
from wharfinger.api.project_limits import Fairness
from wharfinger.apidb.catalog.quotas import QuotaLoader
from wharfinger.apidb.catalog.unified_limits import Strategy
from wharfinger.apidb.notifications import options as notification_options
from wharfinger.apidb.notifications.notifier import NotificationSettings
from wharfinger.apidb.servers.precondition_facts import CommandSettings
from wharfinger.clients.identity import IdentityClient
from wharfinger.clients.image import ImageClient
from wharfinger.clients.limits import LimitsClient
from wharfinger.clients.network import NetworkClient
from wharfinger.clients.proxied import Proxied
from wharfinger.clients.volume import VolumeClient, is_configured
from wharfinger.common.bus.interface import Bus
from wharfinger.common.concurrency.batching import Batcher
from wharfinger.common.db.database import Database

# Any other option of [quota] has the name of its resource.
QUOTA_OF_OPTION = {"injected_file_path_length": "injected_file_path_bytes"}


@dataclass(frozen=True)
class Settings:
    """The options of the API. They are read once, because oslo.config lookups are slow."""

    body_limit: int
    page_limit: int
    change_limit: int
    link_prefix: str | None
    default_zone: str
    internal_zone: str
    schedule_zone: str | None
    service_down_time: int
    show_passwords: bool
    force_config_drive: bool
    # For both, a negative number means no limit.
    max_disks: int
    max_local_disks: int
    soft_delete: bool
    resize_in_place: bool
    quota_driver: str
    quotas: Mapping[str, int]
    missing_limits: Strategy
    consoles: ConsoleSettings
    network_timeout: float
    notifications: NotificationSettings
    # 0 if there is no volume service.
    volume_timeout: float
    cross_zone_volumes: bool

    @classmethod
    def of(cls, conf: cfg.ConfigOpts) -> "Settings":
        return cls(
            body_limit=conf.oslo_middleware.max_request_body_size,
            page_limit=conf.api.max_limit,
            change_limit=conf.api.max_changes,
            link_prefix=conf.api.compute_link_prefix,
            default_zone=conf.default_availability_zone,
            internal_zone=conf.internal_service_availability_zone,
            schedule_zone=conf.default_schedule_zone or None,
            service_down_time=conf.service_down_time,
            show_passwords=conf.api.enable_instance_password,
            force_config_drive=conf.force_config_drive,
            max_disks=conf.compute.max_disk_devices_to_attach,
            max_local_disks=conf.max_local_block_devices,
            soft_delete=conf.reclaim_instance_interval > 0,
            resize_in_place=conf.allow_resize_to_same_host,
            quota_driver=conf.quota.driver,
            quotas={
                QUOTA_OF_OPTION.get(name, name): limit for name, limit in conf.quota.items() if isinstance(limit, int)
            },
            missing_limits=Strategy(
                conf.quota.unified_limits_resource_strategy == "require",
                frozenset(conf.quota.unified_limits_resource_list),
            ),
            consoles=ConsoleSettings.of(conf),
            network_timeout=conf.neutron.timeout,
            notifications=notification_options.load_settings(conf, "api"),
            volume_timeout=conf.cinder.timeout if is_configured(conf) else 0,
            cross_zone_volumes=conf.cinder.cross_az_attach,
        )

    def for_commands(self, quota: QuotaLoader | None) -> CommandSettings:
        return CommandSettings(self.service_down_time, self.default_zone, quota)

    def base_url(self, request: falcon.Request) -> str:
        """The URL at which the user reaches this API."""
        return (self.link_prefix or request.prefix).rstrip("/")


@dataclass(frozen=True, kw_only=True)
class Backend:
    """The settings and clients that all requests of a worker share."""

    settings: Settings
    database: Database
    bus: Bus
    identity: IdentityClient
    images: ImageClient
    networks: NetworkClient
    volumes: VolumeClient
    proxied: Proxied
    policy: Decisions
    # None unless unified limits are in use.
    limits: LimitsClient | None = None
    batcher: Batcher = field(default_factory=Batcher)
    fairness: Fairness = field(default_factory=Fairness)

    def now(self) -> float:
        return self.database.now()
