"""The initial contents of a new disk set's disks."""

import itertools
import logging
import os
import shutil
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path

from wharfinger.common.guest.disks import FILE_SYSTEMS, local_disks_of
from wharfinger.common.model import GuestSpec
from wharfinger.common.properties import OS_TYPE
from wharfinger.drivers import programs
from wharfinger.drivers.base import DriverError, UnfitRequest
from wharfinger.drivers.libvirt.parts import EPHEMERAL, SWAP, Part
from wharfinger.drivers.libvirt.storage.backend import Backend, StandaloneFile, require_fit
from wharfinger.drivers.libvirt.storage.disk_sets import DiskSet, DiskSets, DiskSizes

LOG = logging.getLogger(__name__)

# Each command ends with the option that sets the label.
FORMATTERS = {
    "ext2": ("mkfs.ext2", "-q", "-F", "-L"),
    "ext3": ("mkfs.ext3", "-q", "-F", "-E", "lazy_journal_init=1", "-L"),
    "ext4": ("mkfs.ext4", "-q", "-F", "-E", "lazy_journal_init=1", "-L"),
    "xfs": ("mkfs.xfs", "-q", "-L"),
    "ntfs": ("mkfs.ntfs", "-q", "-F", "--quick", "-L"),
    "vfat": ("mkfs.vfat", "-n"),
    SWAP: ("mkswap", "-q", "-L"),
}


def find_program(name: str) -> str | None:
    return shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"]))


def file_systems() -> list[str]:
    """Those that this host can create."""
    return [name for name in FILE_SYSTEMS if find_program(FORMATTERS[name][0])]


def format_commands(spec: GuestSpec, default: str | None) -> dict[str, Sequence[str]]:
    """The command that formats each ephemeral and swap disk, by name. `default` is default_ephemeral_format.

    Raises UnfitRequest if the program for a requested file system is not installed.
    """
    is_windows = OS_TYPE.of(spec.image.properties) == "windows"
    commands: dict[str, Sequence[str]] = {SWAP: (*FORMATTERS[SWAP], SWAP)}
    for number, disk in enumerate(disk for disk in local_disks_of(spec) if disk.name.startswith(EPHEMERAL)):
        chosen = disk.file_system or default
        command = FORMATTERS[chosen or ("ntfs" if is_windows else "ext4")]
        if find_program(command[0]):
            # cloud-init finds the first ephemeral disk by its label.
            commands[disk.name] = (*command, f"{EPHEMERAL}{number}")
        elif chosen:
            raise UnfitRequest(f"The host cannot format the {disk.name} disk, because {command[0]} is not installed.")
        else:
            LOG.warning("%s is not installed, so a Windows guest's ephemeral disk is left blank.", command[0])
    return commands


def kept_disks(old: DiskSizes, new: DiskSizes) -> list[str]:
    """The disks whose data a move keeps. A swap disk that changes size is created again."""
    for before, after in itertools.zip_longest(old.ephemeral_gb, new.ephemeral_gb, fillvalue=0):
        if after < before:
            raise DriverError(f"The guest's ephemeral disk has {before} GB, and cannot be made smaller.")
    return [name for name in old.sizes if name != SWAP or old.swap_mb == new.swap_mb]


def fill(
    backend: Backend,
    sets: DiskSets,
    disk_set: DiskSet,
    scratch: Path,
    *,
    names: Collection[str],
    create: Callable[[Part], None],
    origin: str,
    commands: Mapping[str, Sequence[str]],
) -> None:
    """Create the disks of `names` with `create`, and grow them to size. The others are formatted with `commands`."""
    for name, disk in sets.disks(disk_set).items():
        size = disk_set.shape.sizes[name]
        if name in names:
            create(disk)
            found = backend.size(disk)
            require_fit(origin, found, size)
            if found < size:
                backend.grow(disk, size)
        elif name in commands:
            backend.import_file(disk, _formatted(scratch / f"{name}.raw", size, commands[name]))
        else:
            backend.create(disk, size)


def _formatted(path: Path, size: int, command: Sequence[str]) -> StandaloneFile:
    program = find_program(command[0]) or command[0]
    with path.open("wb") as file:
        file.truncate(size)
    programs.run([program, *command[1:], path], folder=path.parent, purpose=f"format the {path.stem} disk")
    return StandaloneFile(path, "raw")
