"""The options of the built-in plugins, with Nova's and Blazar's names. They are always registered."""

from oslo_config import cfg

_DEFAULT_FILTERS = [
    "ComputeFilter",
    "ComputeCapabilitiesFilter",
    "ImagePropertiesFilter",
    "ServerGroupAntiAffinityFilter",
    "ServerGroupAffinityFilter",
]

OPTIONS = [
    cfg.ListOpt("enabled_filters", default=_DEFAULT_FILTERS, help="Filters that a host must pass, in order."),
    cfg.ListOpt("weight_classes", default=["all_weighers"], help="Weighers that rank the hosts."),
    cfg.IntOpt(
        "max_instances_per_host", default=50, min=1, help="NumInstancesFilter rejects a host with this many servers."
    ),
    cfg.IntOpt(
        "max_io_ops_per_host",
        default=8,
        min=0,
        help="IoOpsFilter rejects a host with this many I/O-intensive operations.",
    ),
    cfg.StrOpt(
        "aggregate_image_properties_isolation_namespace",
        help="If set, AggregateImagePropertiesIsolation reads only the keys that start with it and the separator.",
    ),
    cfg.StrOpt(
        "aggregate_image_properties_isolation_separator", default=".", help="The separator after that namespace."
    ),
    cfg.ListOpt("isolated_hosts", default=[], help="The names of the hosts that IsolatedHostsFilter isolates."),
    cfg.ListOpt("isolated_images", default=[], help="The IDs of the images that may run only on `isolated_hosts`."),
    cfg.BoolOpt(
        "restrict_isolated_hosts_to_isolated_images", default=True, help="Whether those hosts take no other image."
    ),
    cfg.FloatOpt(
        "ram_weight_multiplier",
        default=1.0,
        help="A positive value prefers hosts with more free memory, and a negative value hosts with less.",
    ),
    cfg.FloatOpt(
        "cpu_weight_multiplier",
        default=1.0,
        help="A positive value prefers hosts with more free CPUs, and a negative value hosts with fewer.",
    ),
    cfg.FloatOpt(
        "disk_weight_multiplier",
        default=1.0,
        help="A positive value prefers hosts with more free disk, and a negative value hosts with less.",
    ),
    cfg.FloatOpt(
        "io_ops_weight_multiplier", default=-1.0, help="A negative value avoids hosts that are busy with disk I/O."
    ),
    cfg.FloatOpt(
        "num_instances_weight_multiplier", default=0.0, help="A positive value prefers hosts with more servers."
    ),
    cfg.FloatOpt(
        "build_failure_weight_multiplier", default=1e6, help="A positive value avoids hosts with recent build failures."
    ),
    cfg.FloatOpt(
        "cross_cell_move_weight_multiplier",
        default=1e6,
        help="For a move that may leave its cell, a positive value prefers that cell, and a negative value the others.",
    ),
    cfg.FloatOpt(
        "hypervisor_version_weight_multiplier", default=1.0, help="A positive value prefers newer hypervisors."
    ),
    cfg.FloatOpt(
        "image_props_weight_multiplier",
        default=0.0,
        help="A positive value prefers hosts whose servers' images have the same properties as the new server's.",
    ),
    cfg.ListOpt(
        "image_props_weight_setting",
        default=[],
        help="The properties that count for that, each as PROPERTY=WEIGHT. By default, each standard one counts 1.",
    ),
    # With Nova's default of 1.0, the four weighers that spread servers would outweigh this one.
    cfg.FloatOpt(
        "soft_affinity_weight_multiplier", default=10.0, min=0.0, help="The weight of a soft-affinity policy."
    ),
    cfg.FloatOpt(
        "soft_anti_affinity_weight_multiplier", default=10.0, min=0.0, help="The weight of a soft-anti-affinity policy."
    ),
]

BLAZAR_SECTION = "blazar:physical:host"
BLAZAR_OPTIONS = [
    cfg.StrOpt("aggregate_freepool_name", default="freepool", help="The aggregate of the hosts that Blazar can lease."),
    cfg.StrOpt("blazar_az_prefix", default="blazar_", help="How the zone of a host reservation's aggregate begins."),
    cfg.StrOpt("blazar_owner", default="blazar:owner", help="The aggregate key that names a reservation's project."),
    cfg.StrOpt(
        "project_id_key",
        default="blazar:tenant",
        help="Has no effect, as in Blazar's own filter: a key that is a project's ID admits it, whatever the value.",
    ),
    cfg.BoolOpt("allow_preemptibles", default=False, help="Whether a flavor's `blazar:preemptible` has an effect."),
    cfg.StrOpt("preemptible_aggregate", default="freepool", help="The aggregate in which preemptible servers run."),
]
