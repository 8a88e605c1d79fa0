"""Files under `instances_path`.

QEMU runs as another user. A system libvirtd makes that user the files' owner, and never gives back those that are only
read, so the daemon keeps its access through an ACL. A private libvirtd cannot, so there the files are shared through
the group that they inherit from `instances_path`.
"""

import contextlib
import errno
import functools
import logging
import os
import shutil
import stat
import struct
from pathlib import Path

from wharfinger.drivers import qemu_img
from wharfinger.drivers.durable_files import sync
from wharfinger.drivers.images import BaseImage

LOG = logging.getLogger(__name__)

FOR_QEMU = 0o660
# QEMU's user must be able to pass through.
FOLDER = 0o751
DEFAULT_ACL = "system.posix_acl_default"
# From Linux's posix_acl.h and posix_acl_xattr.h.
ACL_VERSION, ACL_NO_ID = 2, 2**32 - 1
ACL_OWNER, ACL_USER, ACL_GROUP, ACL_MASK, ACL_OTHER = 0x01, 0x02, 0x04, 0x10, 0x20
# Beside a disk that rests on something: a link to a cached image, or the base itself if it came from another host.
BASE_SUFFIX = ".base"


def make_folder(path: Path) -> Path:
    if not path.is_dir():
        path.mkdir(FOLDER, parents=True, exist_ok=True)
        # Only if the umask took something away: the systemd unit forbids a chmod that keeps the set-group-ID bit.
        if (mode := path.stat().st_mode) & FOLDER != FOLDER:
            path.chmod(mode & stat.S_ISGID | FOLDER)
        sync(path.parent)
    return path


def make_guests_folder(path: Path) -> Path:
    """One in which this user can open whatever is made, whoever comes to own it."""
    entries = [
        (ACL_OWNER, 0o7, ACL_NO_ID),
        (ACL_USER, 0o7, os.geteuid()),
        (ACL_GROUP, 0o7, ACL_NO_ID),
        (ACL_MASK, 0o7, ACL_NO_ID),
        (ACL_OTHER, 0o1, ACL_NO_ID),
    ]
    acl = struct.pack("<I", ACL_VERSION) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    make_folder(path)
    try:
        # One that it has inherited is the operator's.
        if DEFAULT_ACL not in os.listxattr(path):
            os.setxattr(path, DEFAULT_ACL, acl)
    except OSError as error:
        if error.errno != errno.EOPNOTSUPP:
            raise
        _warn_of_no_acls(path.parent)
    return path


@functools.cache
def _warn_of_no_acls(instances: Path) -> None:
    LOG.warning("%s has no POSIX ACLs. Moves and snapshots fail if libvirtd changes the owners of files.", instances)


def make_file(path: Path) -> Path:
    if not path.exists():
        path.touch(0o600)
        path.chmod(FOR_QEMU)
    return path


def remove_folder(path: Path) -> None:
    """Another host may be removing it too."""
    while path.exists():
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(path)
            sync(path.parent)


def base_of(disk: Path, base_format: str) -> Path:
    return disk.with_suffix(f".{base_format}{BASE_SUFFIX}")


def link_base(disk: Path, base: BaseImage) -> Path:
    """Call it while the image is held. From then on the link keeps it from being pruned."""
    link = base_of(disk, base.format)
    # Relative, so that `instances_path` can be moved, and mounted elsewhere on another host.
    link.symlink_to(os.path.relpath(base.path, disk.parent))
    return link


def make_overlay(disk: Path, link: Path, base_format: str) -> None:
    arguments = ["-f", "qcow2", "-F", base_format, "-b", link.name]
    qemu_img.run("create", *arguments, make_file(disk), purpose="make the guest's disk from the image")


def images_in_use(instances: Path) -> set[str]:
    """The keys of the images that disks rest on. It raises rather than miss any."""
    return {key for folder in instances.iterdir() if "_" in folder.name for key in _linked_from(folder)}


def _linked_from(folder: Path) -> set[str]:
    while folder.is_dir():
        # A link that has vanished may have been copied first.
        with contextlib.suppress(FileNotFoundError):
            bases = [path for path in folder.iterdir() if path.suffix == BASE_SUFFIX]
            return {path.readlink().name for path in bases if stat.S_ISLNK(path.lstat().st_mode)}
    return set()
