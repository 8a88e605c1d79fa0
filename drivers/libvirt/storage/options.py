"""The storage options of the libvirt driver."""

from oslo_config import cfg, types

from wharfinger.common.guest.disks import FILE_SYSTEMS

IN_DEFAULT = [
    cfg.StrOpt(
        "default_ephemeral_format",
        choices=FILE_SYSTEMS,
        help="The file system of ephemeral disks whose server names none. If unset, it is ntfs for a Windows image and "
        "otherwise ext4.",
    ),
]
SECTION = "libvirt"
OPTIONS = [
    cfg.StrOpt(
        "images_type",
        default="qcow2",
        choices=["qcow2", "rbd"],
        help="Where guests' disks are: in qcow2 files under instances_path, or in a Ceph pool.",
    ),
    cfg.StrOpt("images_rbd_pool", default="rbd", regex=r"^[\w.-]+$", help="The Ceph pool for guests' disks."),
    cfg.StrOpt("images_rbd_ceph_conf", help="Ceph's configuration file, if it is not in the usual place."),
    cfg.StrOpt(
        "images_rbd_glance_pool",
        regex=r"^[\w.-]*$",
        help="The pool, in the same cluster, where Glance keeps its images. Raw images are cloned directly from that "
        "pool. If the host may write to it, snapshots are copied there without leaving Ceph.",
    ),
    cfg.StrOpt(
        "rbd_user", help="The cephx user, without `client.`. Its keyring must be where Ceph's configuration finds it."
    ),
    cfg.StrOpt("rbd_secret_uuid", help="The libvirt secret that holds the key of rbd_user."),
    cfg.IntOpt(
        "rbd_connect_timeout", default=30, min=1, help="Seconds without a response after which Ceph counts as down."
    ),
    cfg.ListOpt(
        "disk_cachemodes",
        default=[],
        item_type=types.String(regex=r"^(file|block|network)=(default|none|writethrough|writeback|directsync|unsafe)$"),
        help="QEMU's cache mode for each type of disk or volume, such as `file=directsync,network=writeback`. The "
        "default is `writeback` for local disks in Ceph and for files without direct I/O, and otherwise `none`.",
    ),
    cfg.StrOpt(
        "hw_disk_discard",
        default="unmap",
        choices=["unmap", "ignore"],
        help="Whether the storage frees the blocks of local disks that a guest discards.",
    ),
    cfg.PortOpt(
        "disk_transfer_port",
        default=0,
        help="The port, on my_ip, to which the other host of a move connects. With 0, a free one is picked and kept.",
    ),
    cfg.IntOpt(
        "remove_unused_images_after",
        default=86400,
        min=-1,
        help="Seconds for which an image stays cached once no disk uses it. With -1 it is never removed.",
    ),
]


def register(conf: cfg.ConfigOpts) -> None:
    conf.register_opts(IN_DEFAULT)
    conf.register_opts(OPTIONS, SECTION)
