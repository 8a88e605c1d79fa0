"""The switch that pauses automatic recovery."""

from typing import NamedTuple

import sqlalchemy as sa

from wharfinger.apidb.hosts import fences
from wharfinger.apidb.schema.named_locks import take_named_lock
from wharfinger.apidb.schema.tables import recovery_pauses


class Pause(NamedTuple):
    id: str
    user_id: str | None
    reason: str | None
    paused_at: float


def lock_recovery(connection: sa.Connection) -> None:
    """Each automatic fence and evacuation is requested under this lock, so none can pass a pause or a limit."""
    take_named_lock(connection, "recovery")


def load_pause(connection: sa.Connection) -> Pause | None:
    return next((Pause(*row) for row in connection.execute(recovery_pauses.select())), None)


def pause(connection: sa.Connection, new: Pause) -> None:
    """Also withdraws the automatic fences that have sent no power-off. An earlier pause is replaced."""
    resume(connection)
    connection.execute(recovery_pauses.insert(), new._asdict())
    for fence in fences.load_open(connection):
        fences.withdraw_fence(connection, fence.host_id, new.paused_at, "An operator paused automatic recovery.")


def resume(connection: sa.Connection) -> None:
    lock_recovery(connection)
    connection.execute(recovery_pauses.delete())
