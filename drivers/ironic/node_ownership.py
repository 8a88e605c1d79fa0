"""A node that one guest owns. Every change to a node goes through here, after a check of who owns the node."""

import contextlib
import logging
import math
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from wharfinger.drivers.base import DriverContext, DriverError, GuestRef, HypervisorUnavailable, UnfitRequest
from wharfinger.drivers.ironic.api import Api, Busy, Refused
from wharfinger.drivers.ironic.machine import Machine
from wharfinger.drivers.ironic.node_cache import NodeCache

LOG = logging.getLogger(__name__)

FIRST_PAUSE_SECONDS = 0.1


class GuestAbsent(DriverError):
    def __init__(self) -> None:
        super().__init__("The guest is not on its host.")


class ChangeFailed(UnfitRequest):
    """Ironic refused the change, or tried and failed. A tenant's image can cause that, so the host is not blamed."""


@dataclass(frozen=True)
class OwnedNode:
    context: DriverContext
    api: Api
    cache: NodeCache
    closing: threading.Event
    guest: GuestRef
    node_id: str

    def machine(self) -> Machine:
        """The node as it is now, provided that it carries the guest."""
        machine = self.cache.refresh(self.node_id)
        if machine is None or not machine.has_guest(self.guest):
            raise GuestAbsent
        return machine

    def change(
        self, purpose: str, method: str, part: str, body: object = None, *, check: Callable[[], Machine] | None = None
    ) -> None:
        """Send the request once the node is not busy. Each attempt follows a check, by default that of `machine`."""
        for _ in self.polls(no_deadline=False):
            if not (check or self.machine)().reservation and self.attempt(purpose, method, part, body):
                return

    def attempt(self, purpose: str, method: str, part: str, body: object = None) -> bool:
        """Send the request once, and return False if the node is busy. The caller has just checked the node."""
        try:
            self.api.change(method, self.node_id, part, body)
        except Busy:
            return False
        except Refused as refusal:
            raise self.failure(purpose, refusal) from refusal
        except HypervisorUnavailable:
            self.cache.expire()
            raise
        return True

    def wait(self, done: Callable[[Machine], bool]) -> Machine:
        """Wait for work that ironic has started, and that ironic's own timeouts limit.

        The wait continues through an outage, since a repeated order would start a rebuild or a reboot again.
        """
        polls = self.polls(no_deadline=True)
        while True:
            next(polls)
            with contextlib.suppress(HypervisorUnavailable):
                if done(machine := self.machine()):
                    return machine

    def polls(self, *, no_deadline: bool) -> Iterator[None]:
        """Yields at once and then after pauses that grow. It ends only by raising."""
        options = self.context.conf.ironic
        deadline = math.inf if no_deadline else time.monotonic() + options.api_max_retries * options.api_retry_interval
        pause = FIRST_PAUSE_SECONDS
        while True:
            yield
            if time.monotonic() > deadline:
                raise DriverError("The bare-metal node stayed busy.")
            if self.context.superseded(self.guest):
                raise DriverError("A newer request has taken over.")
            if self.closing.wait(pause):
                raise HypervisorUnavailable("The daemon is stopping.")
            pause = min(2 * pause, options.api_retry_interval)

    def failure(self, purpose: str, reason: object) -> ChangeFailed:
        LOG.warning("Ironic could not %s (node %s, server %s): %s", purpose, self.node_id, self.guest.server_id, reason)
        return ChangeFailed(f"The bare-metal service could not {purpose}. The reason is in the host's log.")
