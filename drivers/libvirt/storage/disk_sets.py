"""Tracks which disks belong to a claim, on storage that several claims and hosts may use at once.

Disks come in sets. Nothing replaces or grows a disk that has been used: a rebuild, or a resize to other sizes, makes a
new set. So a failure loses nothing, and a revert finds the old set as it was left. Marks on the storage hold the state:

    begun.SET        written before the first disk is created, so that leftovers can be found. Its text lists
                     the set's disks, so every host of the storage finds them, whatever their names
    held.SET.CLAIM   the set is complete, and this claim's guest uses it
    whole.SET        the set is complete, even if no claim holds it

A complete set is deleted when no claim holds it and a claim holds another. The last is deleted only with its group.
"""

import contextlib
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import msgspec

from wharfinger.common.guest.disks import ephemeral_name, ephemeral_sizes_gb, local_disks_of
from wharfinger.common.model import GuestSpec
from wharfinger.drivers.base import DriverError, GuestRef, HypervisorUnavailable
from wharfinger.drivers.libvirt.parts import ROOT, SWAP, Kind, Move, Owner, Part
from wharfinger.drivers.libvirt.storage.backend import GIB, MIB, Backend

SET_NAME = re.compile(r"(\d+)_(-1|\d+)g((?:\d+g)+)(\d+)m_([0-9a-f]+)")
# The root disk's size for a guest that boots from a volume.
NO_ROOT = -1
UNKNOWN_NAMES = "The guest's disks are named in a way that this release does not know."


@dataclass(frozen=True, order=True)
class DiskSizes:
    root_gb: int
    ephemeral_gb: tuple[int, ...]
    swap_mb: int

    @classmethod
    def of(cls, spec: GuestSpec) -> Self:
        disks = local_disks_of(spec)
        swap_mb = sum(disk.size_mb for disk in disks if disk.name == SWAP)
        return cls(NO_ROOT if spec.image.on_volume else spec.flavor.root_gb, ephemeral_sizes_gb(disks), swap_mb)

    @property
    def sizes(self) -> dict[str, int]:
        """Each disk's size, by name. A root disk of size 0 is as large as its image."""
        ephemeral = {ephemeral_name(number): size * GIB for number, size in enumerate(self.ephemeral_gb)}
        root = {} if self.root_gb == NO_ROOT else {ROOT: self.root_gb * GIB}
        return root | ephemeral | ({SWAP: self.swap_mb * MIB} if self.swap_mb else {})


@dataclass(frozen=True, order=True)
class DiskSet:
    number: int
    shape: DiskSizes
    # The end of the ID of the claim that made it.
    creator: str

    @classmethod
    def named(cls, name: str) -> Self:
        if not (match := SET_NAME.fullmatch(name)):
            raise DriverError(UNKNOWN_NAMES)
        number, root, ephemeral, swap, creator = match.groups()
        ephemeral_gb = tuple(filter(None, map(int, ephemeral.split("g")[:-1])))
        return cls(int(number), DiskSizes(int(root), ephemeral_gb, int(swap)), creator)

    def __str__(self) -> str:
        ephemeral = "".join(f"{size}g" for size in self.shape.ephemeral_gb or [0])
        return f"{self.number}_{self.shape.root_gb}g{ephemeral}{self.shape.swap_mb}m_{self.creator}"


@dataclass(frozen=True)
class _MarkedSets:
    begun: set[DiskSet]
    whole: set[DiskSet]
    held: set[DiskSet]
    mine: set[DiskSet]


class DiskSets:
    """One claim's view of its group's sets."""

    def __init__(self, backend: Backend, guest: GuestRef) -> None:
        self._backend, self._claim_id, self._creator = backend, guest.claim_id, guest.claim_id[-12:]
        self._server_id = guest.server_id
        self._group = f"{guest.server_id}_{(guest.disks_id or guest.claim_id)[-12:]}"

    def disks(self, disk_set: DiskSet) -> dict[str, Part]:
        """The set's disks by name, in the order in which the guest gets them."""
        text = self._backend.read_mark(self._group, f"begun.{disk_set}")
        if not (text.startswith("[") and text.endswith("]")):
            # The set is from release 0.1.0, or a crash came before its first disk.
            return {disk.name: disk for disk in self._new_disks(disk_set)}
        try:
            disks = msgspec.json.decode(text, type=list[Part])
        except msgspec.DecodeError:
            raise DriverError(UNKNOWN_NAMES) from None
        if not all(map(self._is_valid, disks)):
            raise DriverError(UNKNOWN_NAMES)
        return {disk.name: disk for disk in disks}

    def mine(self) -> DiskSet | None:
        return max(self._read_marks().mine, default=None)

    def require(self) -> DiskSet:
        if disk_set := self.mine():
            return disk_set
        raise DriverError("The guest's disks are missing.")

    def current(self, shape: DiskSizes) -> DiskSet | None:
        """The complete set with these sizes, preferring one that is held. None if the group has no disks at all."""
        marked = self._read_marks()
        matching = [(each in marked.held, each) for each in marked.whole if each.shape == shape]
        if marked.whole and not matching:
            raise DriverError("The disks on the shared storage are not of this flavor's sizes.")
        return max(matching)[1] if matching else None

    @contextlib.contextmanager
    def creating(self, shape: DiskSizes) -> Iterator[DiskSet]:
        """Yield a new set, which this claim holds if the block succeeds."""
        marked = self._delete_unused()
        disk_set = DiskSet(1 + max((each.number for each in marked.begun), default=0), shape, self._creator)
        listing = msgspec.json.encode(self._new_disks(disk_set)).decode()
        try:
            self._backend.mark(self._group, f"begun.{disk_set}", listing)
            yield disk_set
        except BaseException:
            # The set may have filled the storage. If it cannot be deleted now, this claim's next call deletes it.
            with contextlib.suppress(OSError, DriverError, HypervisorUnavailable):
                self._delete(disk_set)
            raise
        self.hold(disk_set)

    def hold(self, disk_set: DiskSet) -> None:
        """Use this set, and release any other."""
        marked = self._read_marks()
        if disk_set not in marked.begun:
            raise DriverError("The guest's disks are missing.")
        self._backend.mark(self._group, f"held.{disk_set}.{self._claim_id}")
        self._backend.mark(self._group, f"whole.{disk_set}")
        if others := marked.mine - {disk_set}:
            self._release(others)

    def leave(self) -> None:
        self._release(self._read_marks().mine)

    def delete_all(self) -> None:
        for disk_set in self._read_marks().begun:
            self._delete_disks(disk_set)
        self._backend.forget(self._group)

    def _release(self, disk_sets: set[DiskSet]) -> None:
        for disk_set in disk_sets:
            self._backend.mark(self._group, f"whole.{disk_set}")
            self._backend.unmark(self._group, f"held.{disk_set}.{self._claim_id}")
        if not self._delete_unused().begun:
            self._backend.forget(self._group)

    def _delete_unused(self) -> _MarkedSets:
        marked = self._read_marks()
        superseded = marked.whole - marked.held if marked.held else set()
        unfinished = {each for each in marked.begun - marked.whole if each.creator == self._creator}
        for disk_set in superseded | unfinished:
            self._delete(disk_set)
            marked.begun.discard(disk_set)
        return marked

    def _delete(self, disk_set: DiskSet) -> None:
        self._delete_disks(disk_set)
        for state in ("begun", "whole"):
            self._backend.unmark(self._group, f"{state}.{disk_set}")

    def _delete_disks(self, disk_set: DiskSet) -> None:
        for disk in self.disks(disk_set).values():
            self._backend.delete(disk)

    def _is_valid(self, disk: Part) -> bool:
        """Another host may have listed the disk. It must not lead to another server's disk or a host's file."""
        is_own = disk.location.startswith(self._server_id) and ".." not in disk.location
        return is_own and (disk.owner, disk.move) == (Owner.DISK_SET, Move.COPY_DISK)

    def _new_disks(self, disk_set: DiskSet) -> list[Part]:
        return [
            Part(
                name=name,
                kind=Kind.DISK,
                location=self._backend.new_location(self._group, str(disk_set), name),
                format=self._backend.new_format,
                owner=Owner.DISK_SET,
                move=Move.COPY_DISK,
            )
            for name in disk_set.shape.sizes
        ]

    def _read_marks(self) -> _MarkedSets:
        marked = _MarkedSets(set(), set(), set(), set())
        for mark in self._backend.marks(self._group):
            state, name, *holder = mark.split(".")
            disk_set = DiskSet.named(name)
            marked.begun.add(disk_set)
            if state != "begun":
                marked.whole.add(disk_set)
            if holder:
                marked.held.add(disk_set)
            if holder == [self._claim_id]:
                marked.mine.add(disk_set)
        return marked
