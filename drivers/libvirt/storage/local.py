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
import re
import shutil
import stat
import struct
from pathlib import Path

from wharfinger.drivers import qemu_img
from wharfinger.drivers.durable_files import sync
from wharfinger.drivers.images import BaseImage

LOG = logging.getLogger(__name__)

QEMU_FILE_MODE = 0o660
# QEMU's user must be able to pass through.
FOLDER_MODE = 0o751
DEFAULT_ACL = "system.posix_acl_default"
# From Linux's posix_acl.h and posix_acl_xattr.h.
ACL_VERSION, ACL_NO_ID = 2, 2**32 - 1
ACL_OWNER, ACL_USER, ACL_GROUP, ACL_MASK, ACL_OTHER = 0x01, 0x02, 0x04, 0x10, 0x20
# The file next to a disk that has a backing file: a link to a cached image, or a base copied from another host.
BASE_SUFFIX = ".base"
BASE_FORMATS = ("qcow2", "raw")
# The name of a folder with a guest's files begins with the server's ID.
GUEST_FOLDER = re.compile("[0-9a-f-]{36}")


def create_folder(path: Path) -> Path:
    if not path.is_dir():
        path.mkdir(FOLDER_MODE, parents=True, exist_ok=True)
        # Only if the umask took something away: the systemd unit forbids a chmod that keeps the set-group-ID bit.
        if (mode := path.stat().st_mode) & FOLDER_MODE != FOLDER_MODE:
            path.chmod(mode & stat.S_ISGID | FOLDER_MODE)
        sync(path.parent)
    return path


def create_guest_folder(path: Path) -> Path:
    """Create a folder whose files this user can always open, even after their owner changes."""
    entries = [
        (ACL_OWNER, 0o7, ACL_NO_ID),
        (ACL_USER, 0o7, os.geteuid()),
        (ACL_GROUP, 0o7, ACL_NO_ID),
        (ACL_MASK, 0o7, ACL_NO_ID),
        (ACL_OTHER, 0o1, ACL_NO_ID),
    ]
    acl = struct.pack("<I", ACL_VERSION) + b"".join(struct.pack("<HHI", *entry) for entry in entries)
    create_folder(path)
    try:
        # Keep an inherited ACL: the operator has set it.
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


def create_file(path: Path) -> Path:
    if not path.exists():
        path.touch(0o600)
        path.chmod(QEMU_FILE_MODE)
    return path


def remove_folder(path: Path) -> None:
    """Another host may be removing it too."""
    while path.exists():
        with contextlib.suppress(FileNotFoundError):
            shutil.rmtree(path)
            sync(path.parent)


def remove_file(path: Path) -> None:
    """Remove a file, with its base if it has one. Either may be missing."""
    for each in (path, *(base_of(path, base_format) for base_format in BASE_FORMATS)):
        each.unlink(missing_ok=True)


def remove_if_empty(folder: Path, instances: Path) -> None:
    if instances in folder.parents:
        with contextlib.suppress(OSError):
            folder.rmdir()


def base_of(disk: Path, base_format: str) -> Path:
    return disk.with_name(f"{disk.name.removesuffix('.qcow2')}.{base_format}{BASE_SUFFIX}")


def link_base(disk: Path, base: BaseImage) -> Path:
    """Call it while the image is held. From then on the link keeps it from being pruned."""
    link = base_of(disk, base.format)
    # Relative, so that `instances_path` can be moved, and mounted elsewhere on another host.
    link.symlink_to(os.path.relpath(base.path, disk.parent))
    return link


def create_overlay(disk: Path, link: Path, base_format: str) -> None:
    arguments = ["-f", "qcow2", "-F", base_format, "-b", link.name]
    qemu_img.run("create", *arguments, create_file(disk), purpose="create the guest's disk from the image")


def images_in_use(instances: Path) -> set[str]:
    """The keys of the images that back any disk. Raises an error rather than return an incomplete set."""
    return {key for folder in instances.iterdir() if GUEST_FOLDER.match(folder.name) for key in _linked_from(folder)}


def _linked_from(folder: Path) -> set[str]:
    while folder.is_dir():
        # A link that has vanished may have been copied first.
        with contextlib.suppress(FileNotFoundError):
            bases = [path for path in folder.iterdir() if path.suffix == BASE_SUFFIX]
            return {path.readlink().name for path in bases if stat.S_ISLNK(path.lstat().st_mode)}
    return set()
