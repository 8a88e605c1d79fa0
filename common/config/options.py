"""Options of [DEFAULT] and of the database sections. They have Nova's names wherever the meaning is the same."""

import contextlib
import socket

from oslo_config import cfg

DEFAULT = [
    cfg.StrOpt(
        "host",
        default=socket.gethostname(),
        sample_default="<the machine's name>",
        max_length=200,
        help="This machine's name. Never change the name of a compute host.",
    ),
    cfg.StrOpt("my_ip", default="127.0.0.1", help="This host's address for other hosts and the console proxy."),
    cfg.StrOpt("state_path", default="/var/lib/wharfinger", help="Where a compute host keeps its state."),
    cfg.StrOpt("instances_path", default="$state_path/instances", help="Where guests' disks are kept."),
    cfg.IntOpt("report_interval", default=10, min=1, help="Seconds between the heartbeats of a host or cell."),
    cfg.IntOpt("service_down_time", default=60, min=2, help="Seconds with no heartbeat until a daemon is down."),
    cfg.HostAddressOpt("osapi_compute_listen", default="127.0.0.1", help="The address of the Compute API."),
    cfg.PortOpt("osapi_compute_listen_port", default=8774, help="The port of the Compute API."),
    cfg.IntOpt("osapi_compute_workers", default=1, min=1, help="Processes that serve the Compute API."),
    cfg.HostAddressOpt("metadata_listen", default="127.0.0.1", help="The address of the metadata service."),
    cfg.PortOpt("metadata_listen_port", default=8775, help="The port of the metadata service."),
    cfg.IntOpt("metadata_workers", default=1, min=1, help="Processes that serve metadata."),
    cfg.PortOpt(
        "console_gate_port", default=6084, help="The port on `my_ip` for the console proxy; 0 is any free port."
    ),
    cfg.StrOpt(
        "default_availability_zone", default="nova", help="The zone of hosts that are in no aggregate with a zone."
    ),
    cfg.StrOpt(
        "internal_service_availability_zone", default="internal", help="The zone shown for schedulers and conductors."
    ),
    cfg.BoolOpt("enable_new_services", default=True, help="If false, a host joins with its service disabled."),
    cfg.BoolOpt(
        "force_config_drive",
        default=False,
        help="Give every new server a config drive. Set this if the cloud has no metadata service.",
    ),
    cfg.IntOpt(
        "max_local_block_devices",
        default=3,
        help="How many root, ephemeral and swap disks a new server can have on its host. With 0, every server must "
        "boot from a volume. A negative number means no limit.",
    ),
    cfg.StrOpt(
        "default_schedule_zone",
        help="The zone of a new server whose request names no zone. If unset, any zone is used.",
    ),
    cfg.IntOpt(
        "instance_build_timeout",
        default=1800,
        min=0,
        help="Seconds that a host has to spawn a guest; 0 means one day. `shutdown_timeout` plus 2 minutes is added "
        "to this, as to the timeout of every order.",
    ),
    cfg.IntOpt(
        "shutdown_timeout",
        default=60,
        min=0,
        help="Seconds for a guest to shut down before its power is cut, unless its image has `os_shutdown_timeout`.",
    ),
    cfg.BoolOpt(
        "resume_guests_state_on_host_boot",
        default=False,
        help="Whether the conductor starts the ACTIVE servers of a host that has booted.",
    ),
    cfg.BoolOpt("allow_resize_to_same_host", default=True, help="Whether a resize may stay on the server's host."),
    cfg.IntOpt(
        "resize_confirm_window", default=0, min=0, help="Seconds until a resize is confirmed automatically; 0 is never."
    ),
    cfg.IntOpt(
        "shelved_offload_time", default=0, min=-1, help="Seconds until a shelved server is offloaded; -1 is never."
    ),
    cfg.IntOpt(
        "reclaim_instance_interval",
        default=0,
        min=0,
        help="Seconds for which a deleted server can be restored. Give the API and the conductor the same value.",
    ),
    cfg.IntOpt(
        "vif_plugging_timeout",
        default=300,
        min=0,
        help="Seconds that a new guest stays paused while it waits for its ports to become active. With 0, the guest "
        "starts at once.",
    ),
    cfg.BoolOpt(
        "vif_plugging_is_fatal",
        default=True,
        help="If false, the guest starts even if its ports do not become active in time.",
    ),
    cfg.BoolOpt(
        "instance_usage_audit",
        default=False,
        help="Whether conductors send `instance.exists` for every server after each period, and keep the audit's log.",
    ),
    cfg.StrOpt(
        "instance_usage_audit_period",
        default="month",
        help="`hour`, `day`, `month` or `year`, in UTC. Add `@NUMBER` for the minute, hour, day or month at which a "
        "period begins.",
    ),
    cfg.StrOpt("compute_driver", help="The compute driver, such as libvirt: a plugin in wharfinger.drivers."),
    cfg.IntOpt("max_concurrent_builds", default=10, min=0, help="Guests that a host spawns at once; 0 is no limit."),
    cfg.IntOpt(
        "max_concurrent_snapshots", default=5, min=0, help="Snapshots that a host takes at once; 0 is no limit."
    ),
    cfg.IntOpt(
        "max_concurrent_live_migrations", default=1, min=0, help="Live migrations from a host at once; 0 is no limit."
    ),
    cfg.FloatOpt(
        "cpu_allocation_ratio", default=4.0, min=0.01, help="Virtual CPUs that may be allocated per physical CPU."
    ),
    cfg.FloatOpt("ram_allocation_ratio", default=1.0, min=0.01, help="Ratio of allocatable memory to physical memory."),
    cfg.FloatOpt(
        "disk_allocation_ratio", default=1.0, min=0.01, help="Ratio of allocatable disk space to physical disk space."
    ),
    cfg.IntOpt("reserved_host_cpus", default=0, min=0, help="CPUs that the host keeps for itself."),
    cfg.IntOpt("reserved_host_memory_mb", default=512, min=0, help="Memory that the host keeps for itself."),
    cfg.IntOpt("reserved_host_disk_mb", default=0, min=0, help="Disk that the host keeps for itself."),
]

# oslo.messaging registers an equal option under this name when a daemon loads it.
TRANSPORT_URL = cfg.StrOpt(
    "transport_url", secret=True, help="The URL of this daemon's message bus: the top bus, or its cell's bus."
)

API_DATABASE = "api_database"
CELL_DATABASE = "database"
DATABASE = [
    cfg.StrOpt("connection", secret=True, help="A URL such as mysql+pymysql://USER:PASSWORD@HOST/NAME."),
    cfg.IntOpt(
        "max_pool_size", default=5, min=1, help="The maximum number of connections that each worker keeps open."
    ),
    # Opening a connection costs several times what a request does.
    cfg.IntOpt("max_overflow", default=0, min=0, help="Additional connections that each worker may open under load."),
    cfg.IntOpt("connection_recycle_time", default=3600, min=1, help="Seconds after which a connection is renewed."),
]
# Each daemon's max_pool_size. Three control machines with the example files stay within MariaDB's 151 connections.
POOL_SIZES = {
    "api": 10,
    "placement": 6,
    "metadata": 2,
    "console": 2,
    "images": 1,
    "scheduler": 2,
    "conductor": 7,
    "cell": 2,
}
ENCRYPTION_KEYS = cfg.ListOpt(
    "encryption_keys",
    default=[],
    secret=True,
    help="Required. Keys of 64 hex digits, as from `openssl rand -hex 32`, for the secrets in the database. "
    "The first encrypts, and any decrypts.",
)

SCHEDULER = [
    cfg.IntOpt("workers", default=1, min=1, help="Scheduler processes."),
    cfg.IntOpt("max_attempts", default=3, min=1, help="Hosts that a build or a move tries before it fails."),
    cfg.BoolOpt(
        "isolate_tenant_aggregates",
        default=True,
        help="Keep other projects off the hosts of an aggregate that has `filter_tenant_id`.",
    ),
    cfg.BoolOpt(
        "limit_tenants_to_placement_aggregate",
        default=False,
        help="Restrict a project that is listed in `filter_tenant_id` to the hosts of the aggregates that list it.",
    ),
    cfg.BoolOpt(
        "placement_aggregate_required_for_tenants",
        default=False,
        help="With `limit_tenants_to_placement_aggregate`, give no host to a project that no aggregate lists.",
    ),
    cfg.BoolOpt(
        "enable_isolated_aggregate_filtering",
        default=True,
        help="Reserve the hosts of an aggregate that has `trait:NAME=required` for servers that require that trait.",
    ),
    cfg.BoolOpt(
        "query_placement_for_image_type_support", default=True, help="Skip hosts that cannot boot the image's format."
    ),
    cfg.BoolOpt(
        "image_metadata_prefilter", default=True, help="Skip hosts that cannot build the hardware that the image names."
    ),
    cfg.BoolOpt(
        "query_placement_for_routed_network_aggregates",
        default=True,
        help="Skip hosts that do not reach a port's segment of a routed network.",
    ),
]

ENROLMENT = [
    cfg.StrOpt(
        "host_id",
        regex=r"^[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}$",
        help="This host's ID, from `wharfinger host enrol`.",
    ),
    cfg.StrOpt(
        "private_key",
        regex=r"^[0-9a-f]{64}$",
        secret=True,
        help="The key with which this host signs its messages, from `wharfinger host enrol`.",
    ),
]

IMAGE_GATEWAY = [
    cfg.URIOpt("url", schemes=["http", "https"], help="Required. The URL at which hosts reach wharfinger-images."),
    cfg.ListOpt(
        "ticket_keys",
        default=[],
        secret=True,
        help="Required. Keys of 64 hex digits, as from `openssl rand -hex 32`, for the tickets that hosts show to the "
        "image gateway. A conductor signs with the first, and the gateway accepts any.",
    ),
    cfg.HostAddressOpt("listen", default="127.0.0.1", help="The address of the image gateway."),
    cfg.PortOpt("listen_port", default=9293, help="The port of the image gateway."),
    cfg.IntOpt("workers", default=1, min=1, help="Processes that serve images."),
    cfg.StrOpt("cafile", help="The certificate authorities of the image gateway. If unset, the system's are used."),
    cfg.IntOpt(
        "timeout",
        default=60,
        min=1,
        help="Seconds that the image gateway may be silent. Make it longer than the gateway's `[glance] timeout`.",
    ),
]

MONITORING = [
    cfg.HostAddressOpt("listen", default="127.0.0.1", help="The address of /health and /metrics, which need no token."),
    cfg.PortOpt(
        "port",
        help="The port of /health and /metrics; 0 disables them. If unset, the daemon uses its default port, provided"
        " that it is free.",
    ),
    cfg.IntOpt("stall_time", default=30, min=3, help="Seconds without progress until /health reports a stall."),
    cfg.IntOpt("survey_interval", default=15, min=0, help="Seconds for which metrics from a database are reused."),
    cfg.IntOpt("audit_interval", default=300, min=0, help="Seconds for which the audit's findings are reused."),
]

COMPUTE = [
    cfg.IntOpt(
        "max_disk_devices_to_attach",
        default=-1,
        min=-1,
        help="How many disks and volumes a server can have. With -1, only the limits of its buses apply.",
    ),
    cfg.StrOpt(
        "provider_config_location",
        default="/etc/wharfinger/provider_config/",
        help="A folder of *.yaml files that add custom inventories and traits to a host's nodes.",
    ),
]

# Every daemon accepts the options above, so that one file can serve several. These are the daemons that use them,
# by option or else by section. The option reference is generated from this.
READERS = {
    "api scheduler conductor cell compute": ("host", "transport_url"),
    "api placement metadata console images scheduler conductor": (API_DATABASE,),
    "api scheduler conductor cell": ("service_down_time",),
    "api scheduler conductor": ("default_availability_zone",),
    "api conductor": (
        "reclaim_instance_interval", "encryption_keys", "instance_usage_audit", "instance_usage_audit_period",
        "allow_resize_to_same_host",
    ),
    "cell compute": ("report_interval",),
    "api": (
        "osapi_compute_listen", "osapi_compute_listen_port", "osapi_compute_workers", "default_schedule_zone",
        "force_config_drive", "max_local_block_devices", "max_disk_devices_to_attach",
        "internal_service_availability_zone",
    ),
    "metadata": ("metadata_listen", "metadata_listen_port", "metadata_workers"),
    "images": ("image_gateway",),
    "images conductor": ("ticket_keys",),
    "scheduler": ("scheduler",),
    "conductor": (
        "instance_build_timeout", "shutdown_timeout", "resume_guests_state_on_host_boot",
        "resize_confirm_window", "shelved_offload_time", "max_attempts", "audit_interval", "vif_plugging_timeout",
        "vif_plugging_is_fatal", "enable_new_services", "url",
    ),
    "cell": (CELL_DATABASE,),
    "compute": (
        "my_ip", "state_path", "instances_path", "compute_driver", "max_concurrent_builds", "cpu_allocation_ratio",
        "ram_allocation_ratio", "disk_allocation_ratio", "reserved_host_cpus", "reserved_host_memory_mb",
        "reserved_host_disk_mb", "console_gate_port", "max_concurrent_snapshots", "max_concurrent_live_migrations",
        "provider_config_location", "enrolment", "cafile", "timeout",
    ),
}  # fmt: skip

# Sections and [DEFAULT] options that some daemons read and others do not, so that one file can serve several.
KNOWN_SECTIONS = frozenset({
    "api", "blazar:physical:host", "cache", "cinder", "conductor", "console", "consoleauth", "cors", "crash_restart",
    "fake", "fencing", "filter_scheduler", "glance", "hyperv", "ironic", "keystone_authtoken", "libvirt", "neutron",
    "notifications", "oslo_limit", "oslo_messaging_metrics", "oslo_messaging_notifications", "oslo_messaging_rabbit",
    "oslo_middleware", "oslo_policy", "placement", "quota", "recovery", "serial_console", "services", "ssl",
    "vendordata_dynamic_auth", "vnc",
})  # fmt: skip
# Of [neutron], the metadata service reads only these, and other daemons only the rest.
METADATA_PROXY_OPTIONS = frozenset(
    {"service_metadata_proxy", "metadata_proxy_shared_secret", "metadata_proxy_old_shared_secret"}
)
# Of the sections that the API shares with other daemons: the options that only it, or only the ironic driver, reads.
READ_BY_ONE_DAEMON = frozenset({
    ("neutron", "default_floating_pool"), ("ironic", "api_max_retries"), ("ironic", "api_retry_interval"),
    ("ironic", "conductor_group"), ("ironic", "list_interval"), ("ironic", "shard"),
})  # fmt: skip
# Of [api], the metadata service and the hosts read only the first set, and the API only the second.
GUEST_DATA_OPTIONS = frozenset({
    "dhcp_domain", "vendordata_providers", "vendordata_jsonfile_path", "vendordata_dynamic_targets",
    "vendordata_dynamic_ssl_certfile", "vendordata_dynamic_connect_timeout", "vendordata_dynamic_read_timeout",
    "vendordata_dynamic_failure_fatal",
})  # fmt: skip
API_OPTIONS = frozenset({"max_limit", "max_changes", "compute_link_prefix", "enable_instance_password"})
BUS_OPTIONS = frozenset({"control_exchange", "rpc_response_timeout", "executor_thread_pool_size", "rpc_ping_enabled"})


def set_library_defaults(conf: cfg.ConfigOpts, section: str, **defaults: object) -> None:
    """Skips an option that the installed release of its library does not have."""
    for name, default in defaults.items():
        with contextlib.suppress(cfg.NoSuchOptError):
            conf.set_default(name, default, None if section == "DEFAULT" else section)


def register(conf: cfg.ConfigOpts) -> None:
    conf.register_opts(DEFAULT)
    conf.register_opts([*DATABASE, ENCRYPTION_KEYS], API_DATABASE)
    conf.register_opts(DATABASE, CELL_DATABASE)
    conf.register_opts(SCHEDULER, "scheduler")
    conf.register_opts(COMPUTE, "compute")
    conf.register_opts(ENROLMENT, "enrolment")
    conf.register_opts(IMAGE_GATEWAY, "image_gateway")
    conf.register_opts(MONITORING, "monitoring")
