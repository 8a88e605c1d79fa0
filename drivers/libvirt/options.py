"""Options of [libvirt]."""

from oslo_config import cfg

SECTION = "libvirt"
OPTIONS = [
    cfg.StrOpt("connection_uri", default="qemu:///system", help="The libvirtd on this host."),
    cfg.StrOpt(
        "virt_type",
        default="kvm",
        choices=["kvm", "qemu", "auto"],
        help="kvm, or qemu for software emulation, which is slow and does not isolate tenants safely. For trials, "
        "auto is kvm where libvirtd offers that.",
    ),
    cfg.StrOpt(
        "power_switch",
        help="For `wharfinger up`, whose hosts are one machine: while this file exists and libvirtd is away, the host "
        "is silent, as one without power is.",
    ),
    cfg.BoolOpt(
        "user_networking",
        default=False,
        help="Give each port a NIC with its MAC address on a network inside QEMU, from which nothing can be reached. "
        "It needs no privilege, and suits trials and tests.",
    ),
    cfg.IPOpt(
        "live_migration_inbound_addr",
        help="Where QEMU listens for a guest that is migrated to this host. Unset, it is my_ip.",
    ),
    cfg.StrOpt(
        "live_migration_inbound_uri",
        help="How other hosts reach this host's libvirtd. Unset, it is qemu+tls://ADDRESS/system, with the address "
        "above. Hosts migrate to each other only if theirs differ in nothing but host, user, port and socket.",
    ),
    cfg.BoolOpt(
        "live_migration_with_native_tls",
        default=True,
        help="Send memory and disks over TLS, with the certificates that qemu.conf names.",
    ),
    cfg.BoolOpt(
        "live_migration_permit_auto_converge",
        default=False,
        help="Slow down a guest that writes to its memory faster than that can be sent.",
    ),
    cfg.IntOpt("live_migration_bandwidth", default=0, min=0, max=2**20, help="In MiB/s. With 0 there is no limit."),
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
        help="Seconds for each GiB of memory and copied disk, counted as 2 GiB at least. With 0 there is no limit.",
    ),
    cfg.StrOpt(
        "live_migration_timeout_action",
        default="abort",
        choices=["abort", "force_complete"],
        help="What is done to a live migration when that time has passed.",
    ),
]
