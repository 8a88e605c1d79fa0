"""The options of [filter_scheduler], with Nova's names. They are registered whichever plugins are enabled."""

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
    # With Nova's default of 1.0, the four weighers that spread servers would outweigh this one.
    cfg.FloatOpt(
        "soft_affinity_weight_multiplier", default=10.0, min=0.0, help="The weight of a soft-affinity policy."
    ),
    cfg.FloatOpt(
        "soft_anti_affinity_weight_multiplier", default=10.0, min=0.0, help="The weight of a soft-anti-affinity policy."
    ),
]
