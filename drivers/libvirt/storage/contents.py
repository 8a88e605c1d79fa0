"""The initial contents of a new disk set's volumes."""

import os
import shutil
from collections.abc import Callable, Collection
from pathlib import Path

from wharfinger.drivers import programs
from wharfinger.drivers.base import DriverError
from wharfinger.drivers.libvirt.storage.backend import Backend, StandaloneFile, Volume, require_fit
from wharfinger.drivers.libvirt.storage.disk_sets import DiskSet, DiskSets, DiskSizes
from wharfinger.drivers.libvirt.storage.layout import Role

# cloud-init finds the ephemeral disk by its label.
FORMATTERS = {
    Role.EPHEMERAL: ("mkfs.ext4", "-q", "-F", "-L", "ephemeral0", "-E", "lazy_journal_init=1"),
    Role.SWAP: ("mkswap", "-q", "-L", "swap"),
}


def find_program(name: str) -> str | None:
    return shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), "/usr/sbin", "/sbin"]))


def kept_roles(old: DiskSizes, new: DiskSizes) -> list[Role]:
    """The disks whose data a move keeps. A swap disk that changes size is created again."""
    if new.ephemeral_gb < old.ephemeral_gb:
        raise DriverError(f"The guest's ephemeral disk has {old.ephemeral_gb} GB, and cannot be made smaller.")
    return [role for role in old.sizes if role is not Role.SWAP or old.swap_mb == new.swap_mb]


def fill(
    backend: Backend,
    sets: DiskSets,
    disk_set: DiskSet,
    scratch: Path,
    *,
    roles: Collection[Role],
    create: Callable[[Volume], None],
    origin: str,
) -> None:
    """Create the volumes of `roles` with `create`, and grow them to size. The other volumes are formatted."""
    for role, size in disk_set.shape.sizes.items():
        volume = sets.volume(disk_set, role)
        if role not in roles:
            backend.import_file(volume, _formatted(scratch / f"{role}.raw", role, size))
            continue
        create(volume)
        found = backend.size(volume)
        require_fit(origin, found, size)
        if found < size:
            backend.grow(volume, size)


def _formatted(path: Path, role: Role, size: int) -> StandaloneFile:
    with path.open("wb") as file:
        file.truncate(size)
    name, *arguments = FORMATTERS[role]
    programs.run([find_program(name) or name, *arguments, path], folder=path.parent, purpose=f"format the {role} disk")
    return StandaloneFile(path, "raw")
