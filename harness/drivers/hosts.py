"""Several hosts of one driver, and the guests that move between them."""

import contextlib
import dataclasses
import unittest
from typing import Any

from harness.drivers.sandbox import Sandbox, new_id
from wharfinger.common.model import Power
from wharfinger.drivers.base import Guest, GuestRef


class Hosts:
    """A sandbox that has a `neighbour` method, and the other hosts that it has started on demand."""

    def __init__(self, first: Any, stack: contextlib.ExitStack) -> None:
        self.first, self._stack = first, stack
        self._neighbours: dict[str, Sandbox] = {}

    def other(self, where: str) -> tuple[Any, bool]:
        """The other end of a move that is `apart`, on `shared` storage or `in place`, and whether it copies disks."""
        if where not in ("in place", *self._neighbours):
            self._neighbours[where] = self._stack.enter_context(self.first.neighbour(shared=where == "shared"))
        other = self._neighbours.get(where, self.first)
        ours, theirs = (sandbox.driver.nodes()[0].storage_id for sandbox in (self.first, other))
        if where == "apart":
            assert ours is None or ours != theirs
        elif ours is None and where == "shared":
            raise unittest.SkipTest("This driver's hosts never share disks.")
        else:
            assert ours == theirs
        return other, ours is None or ours != theirs

    def clear(self) -> None:
        for sandbox in (*self._neighbours.values(), self.first):
            sandbox.destroy_all()


def successor(guest: GuestRef, *, shared: bool) -> GuestRef:
    """The same server's guest under a new claim."""
    claim_id = new_id()
    return dataclasses.replace(guest, claim_id=claim_id, disks_id=guest.disks_id if shared else claim_id)


def listing(guest: GuestRef, power: Power, **fields: Any) -> Guest:
    return Guest(server_id=guest.server_id, claim_id=guest.claim_id, power=power, **fields)


def listed(sandbox: Sandbox) -> list[Guest]:
    return [dataclasses.replace(guest, node_id=None) for guest in sandbox.driver.guests()]
