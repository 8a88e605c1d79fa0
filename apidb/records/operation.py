"""An operation, and what is stored with it: its migration, notifications and reservation."""

import enum
from typing import Any

import msgspec

from wharfinger.apidb.records.server import Fault, Server
from wharfinger.common.model import (
    Value,
)
from wharfinger.common.protocol.messages import Purpose


class Result(enum.StrEnum):
    DONE = "done"
    FAILED = "failed"
    PREEMPTED = "preempted"


class Signal(enum.StrEnum):
    """A message to an operation that is in progress."""

    CONFIRM = "confirm"
    REVERT = "revert"
    # The operator states that the destination's host is off. A resize is reverted, and a build tries another host.
    EVACUATE = "evacuate"
    ABORT = "abort"
    COMPLETE = "complete"
    # The API has created the image that the operation will upload, or the other servers of its group have their claims.
    PROCEED = "proceed"


class HistoryEntry(Value, frozen=True, array_like=True):
    """A step that an operation has taken."""

    step: str
    at: float
    # The failure that led to it.
    cause: str = ""


class Operation(msgspec.Struct, kw_only=True):
    """One change to a server. Also records an action that has no steps of its own, such as a lock or a confirm."""

    id: str
    server_id: str
    # The server's ID until the operation ends. Its unique key allows a server one operation at a time.
    active_for: str | None
    kind: str
    version: int = 1
    # The operation's options and working data. Cleared when it ends, since they may contain a password. The password
    # alone is kept for as long as a pending order refers to it.
    state: dict[str, Any] = {}
    # What it waits for and which steps follow. None until its first step has run.
    wait: dict[str, Any] | None = None
    signal: Signal | None = None
    # The record of the action that sent the signal. That action ends when this operation has handled the signal.
    signal_action_id: str | None = None
    request_id: str
    user_id: str | None
    project_id: str | None
    started_at: float
    finished_at: float | None = None
    result: Result | None = None
    fault: Fault | None = None
    # For operators to read. Nothing depends on it.
    history: tuple[HistoryEntry, ...] = ()
    # The server's host when the operation ended, or else when it began. For a signal, the move's source.
    host: str | None = None

    @property
    def deadline(self) -> float | None:
        """When the current wait is overdue."""
        return self.wait["deadline"] if self.wait and not self.wait.get("for_ever") else None

    def accepts(self, signal: Signal) -> bool:
        """Whether this signal would end the current wait, and has not been sent already."""
        return signal is not self.signal and signal in (self.wait or {}).get("on_signal", ())


class MigrationStatus(enum.StrEnum):
    ACCEPTED = "accepted"
    # A cold move or an evacuation.
    PRE_MIGRATING = "pre-migrating"
    MIGRATING = "migrating"
    POST_MIGRATING = "post-migrating"
    FINISHED = "finished"
    CONFIRMING = "confirming"
    CONFIRMED = "confirmed"
    REVERTING = "reverting"
    REVERTED = "reverted"
    DONE = "done"
    # A live migration.
    QUEUED = "queued"
    PREPARING = "preparing"
    RUNNING = "running"
    COMPLETED = "completed"
    # Any.
    CANCELLED = "cancelled"
    ERROR = "error"


class Migration(msgspec.Struct, kw_only=True):
    """What users see of a move. Its ID is that of its operation."""

    id: str
    number: int = 0
    server_id: str
    type: Purpose
    status: MigrationStatus
    source_host: str | None
    source_node: str | None
    dest_host: str | None = None
    dest_node: str | None = None
    dest_address: str | None = None
    old_flavor_id: str
    new_flavor_id: str
    user_id: str | None
    project_id: str | None
    created_at: float
    updated_at: float


class Notification(msgspec.Struct, kw_only=True):
    """A notification that is committed but not yet sent."""

    id: str
    event: str
    priority: str
    publisher: str
    # The request ID, user and project of the request that caused it.
    context: dict[str, str | None] | None = None
    payload: dict[str, Any]
    at: float
    # A lease on the oldest notification stops other conductors from sending any.
    leased_until: float = 0.0

    @property
    def is_versioned(self) -> bool:
        return "nova_object.name" in self.payload


class Reservation(msgspec.Struct, kw_only=True):
    """The servers of one request, of which either each gets a host or none keeps one."""

    id: str
    # The launch indexes of the servers that have no claim yet, and of those that hold one and wait.
    unplaced: set[int]
    placed: set[int]
    # If set, the reservation has failed and no server may keep its claim.
    fault: Fault | None
    # Whether the reservation was already decided when it was loaded.
    was_decided: bool
    changed: bool = False

    @property
    def is_decided(self) -> bool:
        return self.fault is not None or not self.unplaced

    def note_claim(self, server: Server) -> None:
        self.leave(server)
        self.placed.add(server.launch_index)

    def call_off(self, fault: Fault) -> None:
        self.fault, self.changed = self.fault or fault, True

    def leave(self, server: Server) -> None:
        """Remove the server, so that the others no longer wait for it."""
        self.unplaced.discard(server.launch_index)
        self.placed.discard(server.launch_index)
        self.changed = True
