"""Options of [libvirt]."""

from oslo_config import cfg

SECTION = "libvirt"
OPTIONS = [
    cfg.StrOpt("connection_uri", default="qemu:///system", help="The libvirtd on this host."),
    cfg.StrOpt(
        "virt_type",
        default="kvm",
        choices=["kvm", "qemu", "auto"],
        help="kvm, or qemu for software emulation, which is slow and does not isolate tenants safely. auto, for "
        "trials, uses KVM if libvirtd offers it.",
    ),
    cfg.StrOpt(
        "node_name",
        help="The name of the host's node and resource provider. If it is unset, a new node is named as by `virsh "
        "hostname`, and an existing node keeps its name.",
    ),
    cfg.StrOpt(
        "power_switch",
        help="Used by `wharfinger up` to simulate a power failure. While this file exists and libvirtd is down, the "
        "host sends no heartbeats.",
    ),
    cfg.BoolOpt(
        "user_networking",
        default=False,
        help="Give each port a NIC with its MAC address on a network inside QEMU, from which nothing can be reached. "
        "It needs no privilege, and suits trials and tests.",
    ),
    cfg.IntOpt(
        "mem_stats_period_seconds",
        default=10,
        min=0,
        max=2**31 - 1,
        help="Seconds between the memory statistics that a guest reports through its balloon. With 0, guests boot "
        "without a balloon.",
    ),
    cfg.IPOpt(
        "live_migration_inbound_addr",
        help="The address on which this host listens during an incoming live migration. The default is my_ip.",
    ),
    cfg.StrOpt(
        "live_migration_socket_dir",
        help="The directory of the sockets through which libvirtd sends guests to other hosts. Only the daemon and "
        "libvirtd may have access to it. If unset, the daemon creates state_path/relays.",
    ),
    cfg.BoolOpt(
        "live_migration_with_native_tls",
        default=False,
        help="Also use QEMU's own TLS, with the certificates that qemu.conf names. Between hosts, a live migration is "
        "always encrypted. This protects it from other local users of the two hosts too.",
    ),
    cfg.BoolOpt(
        "live_migration_permit_auto_converge",
        default=False,
        help="Slow down a guest that writes to its memory faster than that can be sent.",
    ),
    cfg.IntOpt(
        "live_migration_bandwidth",
        default=0,
        min=0,
        max=2**20,
        help="The bandwidth limit of a live migration, in MiB/s. 0 means no limit.",
    ),
    cfg.IntOpt(
        "live_migration_downtime",
        default=500,
        min=1,
        max=2_000_000,
        help="Milliseconds for which a guest may be paused when it switches hosts.",
    ),
    cfg.IntOpt(
        "live_migration_completion_timeout",
        default=800,
        min=0,
        help="Seconds that a live migration may take per GiB of memory and copied disk, counting at least 2 GiB. 0 "
        "means no limit.",
    ),
    cfg.StrOpt(
        "live_migration_timeout_action",
        default="abort",
        choices=["abort", "force_complete"],
        help="What to do with a live migration that exceeds live_migration_completion_timeout.",
    ),
]
