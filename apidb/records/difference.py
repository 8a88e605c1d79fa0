"""A value that a host reports about itself, and that is not the recorded one."""

import enum
from typing import Any

from wharfinger.common.model import Value


class Subject(enum.StrEnum):
    ADDRESS = "address"
    # A node that is not recorded at all, and so has no provider.
    NODE = "new node"
    NAME = "name"
    STORAGE = "storage ID"
    CONNECTOR = "connector"


class Difference(Value, frozen=True, kw_only=True):
    subject: Subject
    node_id: str | None = None
    recorded: Any = None
    reported: Any = None
    # For operators, such as "its address has changed".
    reason: str
    # The host only leaves out something that is recorded, as it does while a port is down. That does not impair it.
    harmless: bool = False
