"""Files under `instances_path`.

QEMU runs as another user. A system libvirtd hands it the files; a private one cannot, so there the files are shared
through the group that they inherit from `instances_path`.
"""

import contextlib
import os
import shutil
import stat
from pathlib import Path

from wharfinger.drivers import programs
from wharfinger.drivers.images import BaseImage
from wharfinger.drivers.storage import sync

FOR_QEMU = 0o660
# Beside a disk that rests on something: a link to a cached image, or the base itself if it came from another host.
BASE_SUFFIX = ".base"


def make_folder(path: Path, mode: int = 0o751) -> Path:
    """By default anyone may pass through it, whatever the umask."""
    if not path.is_dir():
        path.mkdir(parents=True, exist_ok=True)
        path.chmod(path.stat().st_mode & stat.S_ISGID | mode)
        sync(path.parent)
    return path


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


def qemu_img(verb: str, *arguments: str | Path, purpose: str) -> None:
    # A copy takes as long as the disk is large.
    timeout = None if verb == "convert" else programs.TIMEOUT_SECONDS
    programs.run(["qemu-img", verb, *arguments], folder=Path("/"), purpose=purpose, timeout=timeout)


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
    qemu_img("create", *arguments, make_file(disk), purpose="make the guest's disk from the image")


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
