"""What the files of the contract suite share."""

import contextlib
import dataclasses
import gc
import sys

import pytest

from harness.drivers.beds import FLAVOR, new_id, replace
from wharfinger.common.actions import Urge
from wharfinger.drivers.base import Guest

LARGER = replace(FLAVOR, id="2", vcpus=2, root_gb=2)
CLEANING_UP = ("__exit__", "__del__", "close", "release")


class Hosts:
    """A bed, with the neighbours that tests have asked for."""

    def __init__(self, first, stack):
        self.first, self._stack = first, stack
        self._neighbours = {}

    def other(self, where):
        """The other end of a move that is `apart`, on `shared` storage or `in place`, and whether it copies disks."""
        if where not in ("in place", *self._neighbours):
            self._neighbours[where] = self._stack.enter_context(self.first.neighbour(shared=where == "shared"))
        other = self._neighbours.get(where, self.first)
        ours, theirs = (bed.driver.nodes()[0].storage_id for bed in (self.first, other))
        if where == "apart":
            assert ours is None or ours != theirs
        elif ours is None and where == "shared":
            pytest.skip("Its hosts never share disks.")
        else:
            assert ours == theirs
        return other, ours is None or ours != theirs

    def clear(self):
        for bed in (*self._neighbours.values(), self.first):
            bed.destroy_all()


def need(bed, ability):
    if ability not in bed.driver.abilities():
        pytest.skip(f"It cannot {ability.phrase}.")


def successor(guest, *, shared):
    """The same server's guest under a new claim."""
    claim_id = new_id()
    return dataclasses.replace(guest, claim_id=claim_id, disks_id=guest.disks_id if shared else claim_id)


def listing(guest, power, **fields):
    return Guest(server_id=guest.server_id, claim_id=guest.claim_id, power=power, **fields)


def listed(bed):
    return [dataclasses.replace(guest, node_id=None) for guest in bed.driver.guests()]


def seen(bed, guest):
    return next((each for each in listed(bed) if each.claim_id == guest.claim_id), None)


def repeated(bed, call):
    """As after a lost answer: once more, by a new daemon."""
    call()
    bed.restart_daemon()
    return call()


def marked(bed, mark):
    """A stopped guest with something on its disk."""
    guest = bed.spawn()
    bed.driver.power_off(guest, 0)
    bed.write(guest, mark)
    return guest


def no_urge():
    return Urge.NONE


class Killed(BaseException):
    """It is no Exception, so a driver cannot catch it."""


def interrupt(call, at=None):
    """Run the call until the driver's code has called other code `at` times. Returns how often it did."""
    count = 0

    def watch(frame, event, _):
        nonlocal count
        if event == "call" and _is_drivers(frame.f_back) and not _is_drivers(frame):
            if count == at and frame.f_code.co_name not in CLEANING_UP:
                raise Killed
            count += count != at

    # A finaliser that ran now could swallow the interruption.
    gc.disable()
    sys.setprofile(watch)
    try:
        with contextlib.suppress(Killed):
            call()
    finally:
        sys.setprofile(None)
        gc.enable()
    return count


def _is_drivers(frame):
    return frame is not None and frame.f_globals.get("__name__", "").startswith("wharfinger.drivers")
