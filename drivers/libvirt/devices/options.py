"""The options of [libvirt] for ports and volumes."""

from oslo_config import cfg, types

RBD, GPFS = "rbd", "gpfs"
# Cinder's names for those that os-brick turns into a block device, or with GPFS into a raw file.
BRICK_PROTOCOLS = ("iscsi", "iser", "fibre_channel", "nvmeof", "local", GPFS)

OPTIONS = [
    cfg.StrOpt("ovs_bridge", default="br-int", help="The Open vSwitch bridge for a port whose binding names none."),
    cfg.StrOpt("ovsdb_connection", default="tcp:127.0.0.1:6640", help="This host's ovsdb-server, as tcp: or unix:."),
    cfg.BoolOpt(
        "isolate_vif",
        default=False,
        help="Keep a new port on a dead VLAN until Neutron's Open vSwitch agent has tagged it. Never set it with OVN.",
    ),
    cfg.ListOpt(
        "volume_protocols",
        default=[RBD],
        item_type=types.String(choices=[RBD, *BRICK_PROTOCOLS]),
        help=f"The kinds of volume that this host attaches, of {', '.join((RBD, *BRICK_PROTOCOLS))}.",
    ),
    cfg.StrOpt(
        "built_in_volumes_path",
        help="For `wharfinger up` only: the folder of its volume service. Without it, such volumes are refused.",
    ),
    cfg.BoolOpt("volume_use_multipath", default=False, help="Use all paths to a volume. Requires multipathd."),
    cfg.StrOpt(
        "volume_lock_path",
        default="$state_path/locks",
        help="The folder of os-brick's locks, which a Cinder or Glance on the same machine must share.",
    ),
    cfg.IntOpt(
        "device_detach_timeout",
        default=60,
        min=1,
        help="Seconds that a running guest has to release a volume or a port that is being detached.",
    ),
    cfg.StrOpt(
        "privsep_helper",
        help="The command that starts oslo.privsep's helper as root, for os-vif and os-brick. The default is the "
        "privsep-helper in this program's directory, run through `sudo -n` unless the daemon is root.",
    ),
]
