"""Callbacks from a driver to the agent. The driver is created first, so the agent sets them later."""

from collections.abc import Callable

from wharfinger.drivers.base import GuestRef


class DriverCallbacks:
    def __init__(self) -> None:
        self.on_change: Callable[[], None] = lambda: None
        self.has_newer_order: Callable[[str], bool] = lambda claim_id: False

    def changed(self) -> None:
        self.on_change()

    def superseded(self, guest: GuestRef) -> bool:
        return self.has_newer_order(guest.claim_id)
