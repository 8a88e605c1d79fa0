"""What a driver may tell the agent and ask of it. The driver is made first, so the agent connects itself later."""

from collections.abc import Callable

from wharfinger.drivers.base import GuestRef


class Backchannel:
    def __init__(self) -> None:
        self.on_change: Callable[[], None] = lambda: None
        self.has_newer_order: Callable[[str], bool] = lambda claim_id: False

    def changed(self) -> None:
        self.on_change()

    def superseded(self, guest: GuestRef) -> bool:
        return self.has_newer_order(guest.claim_id)
