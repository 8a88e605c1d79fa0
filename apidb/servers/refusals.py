"""Why a request about a server is refused. The API turns these into Nova's messages, and a drain into advice."""

from wharfinger.common.abilities import Ability


class Refusal(Exception):
    """A precondition is not met. The transaction must be rolled back."""


class NoSuchServer(Refusal):
    """The server is unknown or deleted."""


class WrongState(Refusal):
    def __init__(self, attribute: str, state: str) -> None:
        super().__init__(f"{attribute} {state}")


class Busy(WrongState):
    """Another operation must end first."""

    def __init__(self, task_state: str) -> None:
        super().__init__("task_state", task_state)


class CanBeReverted(WrongState):
    """An evacuation would destroy the only disks that can still be reached."""

    def __init__(self) -> None:
        super().__init__("vm_state", "resized, and its source still has its disks: revert it instead")


class Unsuitable(Refusal):
    """The request does not suit this server, whatever its state. The message is a sentence for the user."""


class DriverCannot(Unsuitable):
    def __init__(self, ability: Ability) -> None:
        super().__init__(f"The server's host has a driver that cannot {ability.phrase}.")
        self.ability = ability


class NeedsRescueImage(Refusal):
    """The server boots from a volume, so it has no image of its own to be rescued with."""


class SameFlavor(Refusal):
    """A resize names the flavor that the server has."""


class HostRefusal(Refusal):
    def __init__(self, host: str) -> None:
        super().__init__(host)
        self.host = host


class HostIsDown(HostRefusal):
    """The server's host would have to take part in the move."""


class HostIsUp(HostRefusal):
    """Only a host that is down can be evacuated."""


class HostMayBeUp(HostIsUp):
    """The host's cell is silent, and no operator has forced the host down."""


class NoSuchHost(HostRefusal):
    """The destination is unknown."""


class HostLacksStorage(HostRefusal):
    """The destination cannot reach the shared storage that has the server's disks."""

    def __init__(self, host: str, source: str) -> None:
        super().__init__(host)
        self.source = source


class HostOutsideZone(HostRefusal):
    def __init__(self, host: str, zone: str) -> None:
        super().__init__(host)
        self.zone = zone


class NoSuchZone(Refusal):
    """The availability zone has no host that is enabled."""


class NoSuchDevice(Refusal):
    """The port or volume is not attached to the server. The message is a sentence for the user."""


class TooManyDevices(Refusal):
    """The server has as many ports or volumes as it can have. The message is a sentence for the user."""


class ResourceInUse(Exception):
    """A port or a volume that the user supplied belongs to another server, or is still being detached from one."""
