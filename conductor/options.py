"""The conductor's options."""

from oslo_config import cfg

from wharfinger.apidb.notifications import options as notification_options
from wharfinger.clients import neighbour, volume
from wharfinger.common.config import loading
from wharfinger.common.protocol import image_tickets
from wharfinger.conductor.engine.settings import Settings
from wharfinger.conductor.recovery import options as recovery_options

DAY_SECONDS = 24 * 60 * 60

OPTIONS = [
    cfg.IntOpt("workers", default=1, min=1, help="Conductor processes."),
    cfg.IntOpt(
        "outage_timeout",
        default=300,
        min=1,
        help="Seconds that an operation waits for an unreachable host, cell, scheduler or other OpenStack service.",
    ),
    cfg.IntOpt(
        "release_timeout",
        default=10,
        min=0,
        help="Seconds that a delete or a failed build waits for its clean-up. After that, the clean-up continues in "
        "the background.",
    ),
    cfg.IntOpt("transfer_timeout", default=7200, min=1, help="Seconds for a host to copy or upload a guest's disks."),
    cfg.IntOpt(
        "live_migration_timeout", default=1800, min=1, help="Seconds that a live migration may spend copying the guest."
    ),
    cfg.IntOpt("volume_timeout", default=3600, min=1, help="Seconds for a new server's volumes to be created."),
    cfg.BoolOpt(
        "live_migration_wait_for_vif_plug",
        default=True,
        help="Whether a live migration waits for `network-vif-plugged` before it copies the guest.",
    ),
    cfg.IntOpt(
        "port_refresh_interval",
        default=300,
        min=0,
        help="Seconds between refreshes of all servers' ports, to recover from lost Neutron events; 0 is never.",
    ),
    cfg.IntOpt(
        "export_timeout",
        default=300,
        min=1,
        help="Seconds that a storage backend may take to export a volume to a host, or to withdraw it.",
    ),
    *(
        cfg.FloatOpt(f"keep_{name}_days", default=days, min=0, help=f"Days until {what}; 0 is never.")
        for name, days, what in (
            ("deleted_servers", 30, "a deleted server is removed, with its actions and migrations"),
            ("actions", 180, "a finished action or operation of any server is removed, with its migration"),
            ("drains", 90, "a finished drain is removed"),
            ("fences", 365, "a finished fence is removed"),
            ("usage", 0, "a removed server leaves the usage reports, counted from its deletion"),
        )
    ),
]
RESTART_OPTIONS = [
    cfg.IntOpt(
        "first_delay",
        default=2,
        min=1,
        help="Seconds from a guest's crash to its restart. The delay doubles with each further crash.",
    ),
    cfg.IntOpt("max_delay", default=300, min=1, help="The longest delay before a restart, in seconds."),
    cfg.IntOpt(
        "stable_time", default=600, min=1, help="Seconds that a guest must run for its delay to return to the first."
    ),
    cfg.BoolOpt(
        "use_ha_enabled",
        default=True,
        help="Whether the metadata `HA_Enabled=True` asks for restarts. Set it to false if Masakari restarts guests.",
    ),
]

FENCING_OPTIONS = [
    cfg.StrOpt(
        "devices_path",
        default="/etc/wharfinger/fence-devices",
        help="The folder whose `*.conf` files describe the hosts' fence devices. Changes need no restart.",
    ),
    cfg.IntOpt(
        "timeout",
        default=120,
        min=10,
        help="Seconds from the request of a fence until it fails, if its device has not read the power as off.",
    ),
    cfg.IntOpt("device_timeout", default=20, min=1, help="Seconds that one call to a fence device may take."),
]


def register(conf: cfg.ConfigOpts) -> None:
    notification_options.register(conf)
    recovery_options.register(conf)
    conf.register_opts(OPTIONS, "conductor")
    conf.register_opts(RESTART_OPTIONS, "crash_restart")
    conf.register_opts(FENCING_OPTIONS, "fencing")
    neighbour.register(conf, "neutron")
    neighbour.register(conf, "glance")
    neighbour.register(conf, "cinder")


def load_settings(conf: cfg.ConfigOpts) -> Settings:
    volume_calls = conf.cinder.timeout if volume.is_configured(conf) else 0
    return Settings(
        host=conf.host,
        outage_timeout=conf.conductor.outage_timeout,
        release_timeout=conf.conductor.release_timeout,
        build_timeout=conf.instance_build_timeout or DAY_SECONDS,
        transfer_timeout=conf.conductor.transfer_timeout,
        live_migration_timeout=conf.conductor.live_migration_timeout,
        volume_timeout=conf.conductor.volume_timeout,
        export_timeout=conf.conductor.export_timeout,
        plugging_timeout=conf.vif_plugging_timeout,
        plugging_is_fatal=conf.vif_plugging_is_fatal,
        live_migration_awaits_ports=conf.conductor.live_migration_wait_for_vif_plug,
        port_refresh_interval=conf.conductor.port_refresh_interval,
        shutdown_timeout=conf.shutdown_timeout,
        service_down_time=conf.service_down_time,
        neighbour_timeout=max(conf.neutron.timeout, conf.glance.timeout, volume_calls),
        max_attempts=conf.scheduler.max_attempts,
        default_zone=conf.default_availability_zone,
        enables_new_hosts=conf.enable_new_services,
        resume_guests=conf.resume_guests_state_on_host_boot,
        restart_first_delay=conf.crash_restart.first_delay,
        restart_max_delay=conf.crash_restart.max_delay,
        restart_stable_time=conf.crash_restart.stable_time,
        restart_for_ha_enabled=conf.crash_restart.use_ha_enabled,
        resize_in_place=conf.allow_resize_to_same_host,
        confirm_after=conf.resize_confirm_window or None,
        offload_after=None if conf.shelved_offload_time < 0 else conf.shelved_offload_time,
        reclaim_after=conf.reclaim_instance_interval,
        has_volumes=volume.is_configured(conf),
        image_gateway_url=loading.require(conf, "image_gateway", "url"),
        image_ticket_key=image_tickets.checked_keys(conf.image_gateway.ticket_keys)[0],
        notifications=notification_options.load_settings(conf, "conductor"),
        recovery=recovery_options.load_settings(conf),
        keep_deleted_servers=conf.conductor.keep_deleted_servers_days * DAY_SECONDS,
        keep_actions=conf.conductor.keep_actions_days * DAY_SECONDS,
        keep_drains=conf.conductor.keep_drains_days * DAY_SECONDS,
        keep_usage=conf.conductor.keep_usage_days * DAY_SECONDS,
        keep_fences=conf.conductor.keep_fences_days * DAY_SECONDS,
        fence_devices_path=conf.fencing.devices_path,
        fence_timeout=conf.fencing.timeout,
        fence_device_timeout=conf.fencing.device_timeout,
    )
