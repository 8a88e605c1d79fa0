"""Which disks are a claim's, on storage that several claims and hosts may use at once.

Disks come in sets. Nothing replaces or grows a disk that has been used: a rebuild, or a resize to other sizes, makes a
new set. So a failure loses nothing, and a revert finds the old set as it was left. Marks on the storage tell the rest:

    begun.SET        before its first volume is made, so that whatever is left of it can be found
    held.SET.CLAIM   it is whole, and this claim's guest uses it
    whole.SET        the same, for when no claim holds it

A whole set goes when nobody holds it and somebody holds another. So the last one goes only with its group.
"""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

from wharfinger.common.model import GuestSpec
from wharfinger.drivers.base import DriverError, GuestRef, HypervisorUnavailable
from wharfinger.drivers.libvirt.storage.backend import GIB, MIB, Backend, Volume
from wharfinger.drivers.libvirt.storage.layout import Role

SET_NAME = re.compile(r"(\d+)_(-1|\d+)g(\d+)g(\d+)m_([0-9a-f]+)")
# The root disk's size for a guest that boots from a volume.
NO_ROOT = -1


@dataclass(frozen=True, order=True)
class Shape:
    root_gb: int
    ephemeral_gb: int
    swap_mb: int

    @classmethod
    def of(cls, spec: GuestSpec) -> Self:
        flavor = spec.flavor
        return cls(NO_ROOT if spec.image.on_volume else flavor.root_gb, flavor.ephemeral_gb, flavor.swap_mb)

    @property
    def sizes(self) -> dict[Role, int]:
        """A root disk of size 0 is as large as its image."""
        others = {Role.EPHEMERAL: self.ephemeral_gb * GIB, Role.SWAP: self.swap_mb * MIB}
        root = {} if self.root_gb == NO_ROOT else {Role.ROOT: self.root_gb * GIB}
        return root | {role: size for role, size in others.items() if size}


@dataclass(frozen=True, order=True)
class DiskSet:
    number: int
    shape: Shape
    # The end of the ID of the claim that made it.
    maker: str

    @classmethod
    def named(cls, name: str) -> Self:
        if not (match := SET_NAME.fullmatch(name)):
            raise DriverError("The guest's disks are named in a way that this release does not know.")
        number, *sizes, maker = match.groups()
        return cls(int(number), Shape(*map(int, sizes)), maker)

    def __str__(self) -> str:
        return f"{self.number}_{self.shape.root_gb}g{self.shape.ephemeral_gb}g{self.shape.swap_mb}m_{self.maker}"


@dataclass(frozen=True)
class _Survey:
    begun: set[DiskSet]
    whole: set[DiskSet]
    held: set[DiskSet]
    mine: set[DiskSet]


class Sets:
    """One claim's view of its group's sets."""

    def __init__(self, backend: Backend, guest: GuestRef) -> None:
        self._backend, self._claim_id, self._maker = backend, guest.claim_id, guest.claim_id[-12:]
        self._group = f"{guest.server_id}_{(guest.disks_id or guest.claim_id)[-12:]}"

    def volume(self, disk_set: DiskSet, role: Role) -> Volume:
        return Volume(self._group, str(disk_set), role)

    def mine(self) -> DiskSet | None:
        return max(self._survey().mine, default=None)

    def require(self) -> DiskSet:
        if disk_set := self.mine():
            return disk_set
        raise DriverError("The guest's disks are missing.")

    def current(self, shape: Shape) -> DiskSet | None:
        """That of the guest which has this shape, or None if the group has no disks at all."""
        survey = self._survey()
        suiting = [(each in survey.held, each) for each in survey.whole if each.shape == shape]
        if survey.whole and not suiting:
            raise DriverError("The disks on the shared storage are not of this flavor's sizes.")
        return max(suiting)[1] if suiting else None

    @contextlib.contextmanager
    def making(self, shape: Shape) -> Iterator[DiskSet]:
        """A new set, which becomes this claim's if all goes well."""
        survey = self._sweep()
        disk_set = DiskSet(1 + max((each.number for each in survey.begun), default=0), shape, self._maker)
        self._backend.mark(self._group, f"begun.{disk_set}")
        try:
            yield disk_set
        except BaseException:
            # It may have filled the storage. If it cannot go now, it does at this claim's next call.
            with contextlib.suppress(OSError, DriverError, HypervisorUnavailable):
                self._delete(disk_set)
            raise
        self.hold(disk_set)

    def hold(self, disk_set: DiskSet) -> None:
        """Use this set, and let go of any other."""
        survey = self._survey()
        if disk_set not in survey.begun:
            raise DriverError("The guest's disks are missing.")
        self._backend.mark(self._group, f"held.{disk_set}.{self._claim_id}")
        self._backend.mark(self._group, f"whole.{disk_set}")
        if others := survey.mine - {disk_set}:
            self._let_go(others)

    def leave(self) -> None:
        self._let_go(self._survey().mine)

    def delete_all(self) -> None:
        for disk_set in self._survey().begun:
            self._delete_volumes(disk_set)
        self._backend.forget(self._group)

    def _let_go(self, disk_sets: set[DiskSet]) -> None:
        for disk_set in disk_sets:
            self._backend.mark(self._group, f"whole.{disk_set}")
            self._backend.unmark(self._group, f"held.{disk_set}.{self._claim_id}")
        if not self._sweep().begun:
            self._backend.forget(self._group)

    def _sweep(self) -> _Survey:
        survey = self._survey()
        superseded = survey.whole - survey.held if survey.held else set()
        unfinished = {each for each in survey.begun - survey.whole if each.maker == self._maker}
        for disk_set in superseded | unfinished:
            self._delete(disk_set)
            survey.begun.discard(disk_set)
        return survey

    def _delete(self, disk_set: DiskSet) -> None:
        self._delete_volumes(disk_set)
        for state in ("begun", "whole"):
            self._backend.unmark(self._group, f"{state}.{disk_set}")

    def _delete_volumes(self, disk_set: DiskSet) -> None:
        for role in disk_set.shape.sizes:
            self._backend.delete(self.volume(disk_set, role))

    def _survey(self) -> _Survey:
        survey = _Survey(set(), set(), set(), set())
        for mark in self._backend.marks(self._group):
            state, name, *holder = mark.split(".")
            disk_set = DiskSet.named(name)
            survey.begun.add(disk_set)
            if state != "begun":
                survey.whole.add(disk_set)
            if holder:
                survey.held.add(disk_set)
            if holder == [self._claim_id]:
                survey.mine.add(disk_set)
        return survey
