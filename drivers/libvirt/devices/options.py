"""The options of [libvirt] for ports and volumes."""

from oslo_config import cfg, types

RBD, GPFS = "rbd", "gpfs"
# Cinder's names for those that os-brick turns into a block device, or with GPFS into a raw file.
BRICK_PROTOCOLS = ("iscsi", "iser", "fibre_channel", "nvmeof", "lightos", "scaleio", "storpool", "local", GPFS)
# Those whose volumes are files on a share, which the host mounts.
NFS, SMBFS, QUOBYTE, VZSTORAGE = SHARE_PROTOCOLS = ("nfs", "smbfs", "quobyte", "vzstorage")
PROTOCOLS = (RBD, *BRICK_PROTOCOLS, *SHARE_PROTOCOLS)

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
        item_type=types.String(choices=PROTOCOLS),
        help=f"The kinds of volume that this host attaches, of {', '.join(PROTOCOLS)}.",
    ),
    cfg.StrOpt(
        "built_in_volumes_path",
        help="For `wharfinger up` only: the folder of its volume service. Without it, such volumes are refused.",
    ),
    cfg.StrOpt(
        "nfs_mount_point_base",
        default="$state_path/mnt",
        help="The folder under which Cinder's file shares are mounted, whatever their protocol.",
    ),
    cfg.StrOpt("nfs_mount_options", help="Mount options for NFS shares, such as `vers=4.2,nconnect=4`."),
    cfg.StrOpt(
        "smbfs_mount_options",
        default="",
        secret=True,
        help="Arguments of `mount` for SMB shares, such as `-o uid=107`.",
    ),
    cfg.ListOpt("vzstorage_mount_opts", default=[], help="Arguments of `pstorage-mount`, such as `-g,qemu,-m,0770`."),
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
