"""The initial contents of a new disk set's disks."""

import os
import shutil
from collections.abc import Callable, Collection
from pathlib import Path

from wharfinger.drivers import programs
from wharfinger.drivers.base import DriverError
from wharfinger.drivers.libvirt.parts import EPHEMERAL, SWAP, Part
from wharfinger.drivers.libvirt.storage.backend import Backend, StandaloneFile, require_fit
from wharfinger.drivers.libvirt.storage.disk_sets import DiskSet, DiskSets, DiskSizes

# cloud-init finds the ephemeral disk by its label.
FORMATTERS = {
    EPHEMERAL: ("mkfs.ext4", "-q", "-F", "-L", "ephemeral0", "-E", "lazy_journal_init=1"),
    SWAP: ("mkswap", "-q", "-L", "swap"),
}


def find_program(name: str) -> str | None:
    return shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"]))


def kept_disks(old: DiskSizes, new: DiskSizes) -> list[str]:
    """The disks whose data a move keeps. A swap disk that changes size is created again."""
    if new.ephemeral_gb < old.ephemeral_gb:
        raise DriverError(f"The guest's ephemeral disk has {old.ephemeral_gb} GB, and cannot be made smaller.")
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
) -> None:
    """Create the disks of `names` with `create`, and grow them to size. The other disks are formatted."""
    for name, disk in sets.disks(disk_set).items():
        size = disk_set.shape.sizes[name]
        if name not in names:
            backend.import_file(disk, _formatted(scratch / f"{name}.raw", name, size))
            continue
        create(disk)
        found = backend.size(disk)
        require_fit(origin, found, size)
        if found < size:
            backend.grow(disk, size)


def _formatted(path: Path, name: str, size: int) -> StandaloneFile:
    with path.open("wb") as file:
        file.truncate(size)
    program, *arguments = FORMATTERS[name]
    programs.run(
        [find_program(program) or program, *arguments, path], folder=path.parent, purpose=f"format the {name} disk"
    )
    return StandaloneFile(path, "raw")
