"""Resetting the state that a server shows. This does not involve its host."""

import sqlalchemy as sa

from wharfinger.api.call import Call
from wharfinger.api.routing import server_action
from wharfinger.api.server_changes import new_id, with_locked_server
from wharfinger.api.validation.checks import Choice
from wharfinger.api.validation.schema import wrapped
from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.servers.requests import LockedServer

RESET = wrapped("state", Choice((VmState.ACTIVE, VmState.ERROR)))


def reset_state(call: Call, state: VmState) -> None:
    def work(locked: LockedServer, _: sa.Connection) -> None:
        locked.reset_state(state)
        locked.record_action("reset-state", new_id())

    with_locked_server(call, work)


ROUTES = [server_action("os-resetState", reset_state, "os_compute_api:os-admin-actions:reset_state", RESET)]
