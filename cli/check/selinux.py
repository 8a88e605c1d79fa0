"""Checks that SELinux lets libvirt's confined processes use a libvirt host's instances_path."""

import errno
import os
import shlex
from collections.abc import Iterator
from pathlib import Path

from oslo_config import cfg

from wharfinger.cli.check.results import CheckResult, failed, ok, warning

SELINUX_FS = Path("/sys/fs/selinux")
LABEL = "security.selinux"
# Defined by etc/selinux/wharfinger.cil.
MODULE_BOOLEAN = "wharfinger_use_libvirt"
IMAGE_TYPE = "virt_image_t"
# File systems whose files all have one type, with the boolean that opens them to guests.
BOOLEANS = {"nfs_t": "virt_use_nfs", "fusefs_t": "virt_use_fusefs"}


def probe(conf: cfg.ConfigOpts) -> Iterator[CheckResult]:
    if not (SELINUX_FS / "enforce").exists():
        yield ok("SELinux is disabled.")
        return
    enforcing = _is_on("enforce")
    problems = list(_problems(Path(conf.instances_path).resolve()))
    for problem in problems:
        yield failed(problem) if enforcing else warning(f"SELinux is permissive. If it were enforcing: {problem}")
    if not problems:
        yield ok(f"SELinux is {'enforcing' if enforcing else 'permissive'}, and instances_path has the right labels.")


def _problems(path: Path) -> Iterator[str]:
    if not (SELINUX_FS / "booleans" / MODULE_BOOLEAN).exists():
        yield "Guests cannot start without Wharfinger's module. Run `semodule -i etc/selinux/wharfinger.cil`."
    elif not _is_on(f"booleans/{MODULE_BOOLEAN}"):
        yield f"Guests cannot start. Run `setsebool -P {MODULE_BOOLEAN} on`."
    relabel = f"`restorecon -R {shlex.quote(str(path))}`"
    if not path.is_dir():
        # The daemon would create it with the label of its parent.
        yield f"{path} does not exist, so it has no label yet. Create it for the daemon's user, and run {relabel}."
    elif boolean := BOOLEANS.get(found := _type_of(path)):
        if not _is_on(f"booleans/{boolean}"):
            yield f"Guests cannot use {path}, which has the type {found}. Run `setsebool -P {boolean} on`."
    elif found != IMAGE_TYPE:
        rule = f"`semanage fcontext -a -t {IMAGE_TYPE} {shlex.quote(f'{path}(/.*)?')}`"
        yield f"{path} has the type {found}, and needs {IMAGE_TYPE}. Run {rule}, and then {relabel}."
    # Only directories, since libvirtd relabels the files. New ones inherit the type.
    elif wrong := next((each for each in path.iterdir() if each.is_dir() and _is_mislabelled(each)), None):
        yield f"{wrong} does not have the type {IMAGE_TYPE}. Run {relabel}."


def _is_on(name: str) -> bool:
    """A boolean's file has its current value, and then its pending one."""
    path = SELINUX_FS / name
    return path.exists() and path.read_text().startswith("1")


def _is_mislabelled(path: Path) -> bool:
    try:
        return path.name != "lost+found" and _type_of(path) != IMAGE_TYPE
    except FileNotFoundError:
        # Its guest has just been removed.
        return False


def _type_of(path: Path) -> str:
    try:
        _user, _role, kind, *_ = os.getxattr(path, LABEL).decode().rstrip("\0").split(":")
    except OSError as error:
        if error.errno not in (errno.ENODATA, errno.ENOTSUP):
            raise
        return "unlabeled_t"
    return kind
