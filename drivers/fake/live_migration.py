"""A live migration between two fake hosts, in the steps of libvirt's, and with its outcomes when a link breaks.

The source stops its guest. The destination takes the copy, holds it paused, and answers. With that answer the source
gives its guest up, and without it resumes the guest, although the destination has the copy.
"""

import contextlib
from pathlib import Path

import msgspec

from wharfinger.common.actions import Urge
from wharfinger.common.model import Offer, Power
from wharfinger.drivers.base import DriverError, GuestRef
from wharfinger.drivers.fake import files
from wharfinger.drivers.fake.machine import FakeGuest, Machine


class LiveMigration:
    def __init__(self, here: Machine, there: Machine | None, guest: GuestRef, offer: Offer) -> None:
        """If `there` is None, this only finishes an earlier migration."""
        self._here, self._there, self._terms = here, there, offer.terms
        self._server_id, self._claim_id = guest.server_id, guest.claim_id

    def run(self, *, copy_disks: bool, urge: Urge) -> None:
        with contextlib.ExitStack() as locks:
            for machine in sorted(filter(None, (self._here, self._there)), key=lambda machine: machine.root):
                locks.enter_context(machine.locked())
            self._here.require_power()
            theirs = self._theirs()
            if theirs and not theirs.incoming:
                return
            try:
                # A hypervisor goes on with a switch when the daemon that began it dies.
                if not (self._mine().left or (self._mine().leaving and theirs and theirs.incoming == "held")):
                    self._resume()
                    self._copy(copy_disks=copy_disks, urge=urge)
                self._give_up()
            except DriverError:
                self._resume()
                raise
            self._notify_destination()

    def _copy(self, *, copy_disks: bool, urge: Urge) -> None:
        mine, theirs = self._mine(), self._theirs()
        if urge is Urge.ABORT:
            raise DriverError("The live migration was aborted.")
        if self._there is None or self._there.off or theirs is None or theirs.incoming != "open":
            raise DriverError("The destination host does not answer.")
        if not mine.power.live:
            raise DriverError("The guest is not running.")
        if copy_disks:
            Path(self._terms["disks"]).write_bytes(files.read_disks(mine.disks))
        self._here.fail("live")
        self._here.put(self._server_id, mine.with_power(Power.STOPPED, leaving=mine.power))
        self._there.put(self._server_id, msgspec.structs.replace(theirs, incoming="held", boots=mine.boots))

    def _give_up(self) -> None:
        if not (mine := self._mine()).left:
            self._here.fail("switch")
            self._here.put(self._server_id, msgspec.structs.replace(mine, left=True))

    def _resume(self) -> None:
        if (mine := self._mine()).leaving and not mine.left:
            self._here.put(self._server_id, mine.with_power(mine.leaving))

    def _notify_destination(self) -> None:
        if self._there and not (self._there.off or self._here.fails("proof")):
            run = self._mine().leaving is not Power.PAUSED
            take_over(self._there, self._server_id, self._terms["claim"], run=run, keep_memory=True)

    def _mine(self) -> FakeGuest:
        if (found := self._here.find(self._server_id, self._claim_id)) and not found.incoming:
            return found
        raise DriverError("The guest is not on its host.")

    def _theirs(self) -> FakeGuest | None:
        return self._there.find(self._server_id, self._terms["claim"]) if self._there else None


def take_over(machine: Machine, server_id: str, claim_id: str, *, run: bool, keep_memory: bool) -> None:
    found = machine.find(server_id, claim_id)
    if found is None or found.incoming != "held":
        return
    if keep_memory and not found.lost_power:
        machine.put(server_id, found.with_power(Power.RUNNING if run else Power.PAUSED, incoming=None))
    else:
        machine.put(server_id, found.with_power(Power.STOPPED, incoming=None, lost_power=run))
