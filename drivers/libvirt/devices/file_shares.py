"""Mounts the file shares on which Cinder keeps volumes as files. All volumes of a share use one mount."""

import re
from pathlib import Path
from typing import Any

from oslo_config import cfg

from wharfinger.drivers.libvirt.devices.model import Share
from wharfinger.drivers.libvirt.devices.options import NFS, QUOBYTE, SMBFS, VZSTORAGE

# The status of `umount` for a folder that is not mounted, or does not exist.
NOT_MOUNTED = 32
SMB_USER = re.compile(r"\b(user(?:name)?=)(?:[^ ,]*\\)?")


def mount(conf: cfg.ConfigOpts, protocol: str, share: Share) -> Path:
    """Returns the path of the volume's file. Also works if the share is mounted."""
    flags = share.options.split()
    if protocol == SMBFS:
        # mount.cifs does not accept a domain in the user's name, and asks for a password unless it is told not to.
        given, users = SMB_USER.subn(r"\1", f"{share.options} {conf.libvirt.smbfs_mount_options}")
        flags = given.split() + ([] if users else ["-o", "guest"])
    elif protocol == VZSTORAGE:
        flags = conf.libvirt.vzstorage_mount_opts
    client = _client(conf, protocol)
    client.mount(_source(protocol, share), flags)
    return Path(client.get_mount_point(_source(protocol, share)), share.file)


def unmount(conf: cfg.ConfigOpts, protocol: str, share: Share) -> None:
    """These options make it return even if the server does not answer. A file that is still open stays usable."""
    from os_brick.privileged import rootwrap

    folder = _client(conf, protocol).get_mount_point(_source(protocol, share))
    command = ("umount", "--lazy", "--no-canonicalize", "--internal-only", folder)
    rootwrap.execute(*command, run_as_root=True, check_exit_code=[0, NOT_MOUNTED])


def _source(protocol: str, share: Share) -> str:
    if protocol == SMBFS:
        return share.export.replace("\\", "/")
    return share.export.removeprefix(f"{QUOBYTE}://") if protocol == QUOBYTE else share.export


def _client(conf: cfg.ConfigOpts, protocol: str) -> Any:
    from os_brick.remotefs import remotefs

    settings = {f"{protocol}_mount_point_base": str(Path(conf.libvirt.nfs_mount_point_base).resolve())}
    if protocol == NFS:
        settings["nfs_mount_options"] = conf.libvirt.nfs_mount_options
    kind = remotefs.VZStorageRemoteFSClient if protocol == VZSTORAGE else remotefs.RemoteFsClient
    return kind("cifs" if protocol == SMBFS else protocol, None, **settings)
