"""Decides whether, and when, a guest that has crashed is started again.

The wait is a timer on an idle server, not an operation, so that it refuses no request. Only the conductor's clock and
its own count set the delay: whatever a host reports, two restarts of a server are at least the first delay apart.
"""

from msgspec.structs import replace

from wharfinger.apidb.hosts.sites import Reach
from wharfinger.apidb.records.claim import Claim
from wharfinger.apidb.records.operation import Operation
from wharfinger.apidb.records.server import Crashes, VmState
from wharfinger.apidb.servers import commands
from wharfinger.common.actions import PowerOff
from wharfinger.common.availability import HA_ENABLED, RESTART_ON_CRASH
from wharfinger.common.model import Power
from wharfinger.conductor.engine.server_state import ServerState

HOST_RETRY_SECONDS = 15
# More doublings than this exceed any maximum delay.
MAX_DOUBLINGS = 32


def is_wanted(state: ServerState) -> bool:
    """The server's own keys take precedence over its flavor's."""
    server = state.server
    wanted = RESTART_ON_CRASH.of(server.metadata)
    if wanted is None and state.settings.restart_for_ha_enabled and HA_ENABLED.of(server.metadata):
        return True
    return bool(RESTART_ON_CRASH.of(server.flavor.extra_specs) if wanted is None else wanted)


def note_crash(state: ServerState, claim: Claim) -> None:
    """Schedule a restart if the idle server's guest has crashed while it was meant to run.

    Call it before the server's `vm_state` follows the guest, since only ACTIVE shows that the crash is new.
    """
    if claim.report.power is not Power.CRASHED or state.server.vm_state is not VmState.ACTIVE:
        return
    # A stop leaves the server ACTIVE until it is reconciled, also when the stop has failed.
    stopping = any(operation.kind == commands.Stop.kind for operation in state.operations[-1:])
    if is_wanted(state) and not (stopping or isinstance(claim.order.pending, PowerOff)):
        schedule(state, "its guest has crashed")
    else:
        state.log("its guest has crashed, and stays stopped.")


def schedule(state: ServerState, cause: str) -> None:
    """Count one more failure, and set the time of the next restart."""
    settings, last = state.settings, state.server.crashes
    stable = last is None or (last.restart_at is None and state.now - last.started_at >= settings.restart_stable_time)
    count = 1 if last is None or stable else last.count + 1
    delay = min(settings.restart_first_delay * 2 ** min(count - 1, MAX_DOUBLINGS), settings.restart_max_delay)
    state.server.crashes = Crashes(count=count, restart_at=state.now + delay)
    state.log(f"{cause}. It is restarted in {delay:g} s (failure {count} in a row).")


def begin_restart(state: ServerState) -> Operation | None:
    """Begin the idle server's restart if it is due, or drop one that is no longer needed."""
    server, crashes, claim = state.server, state.server.crashes, state.current_claim
    if crashes is None or crashes.restart_at is None:
        return None
    if claim is None or server.vm_state is not VmState.STOPPED or not is_wanted(state):
        server.crashes = replace(crashes, restart_at=None, started_at=state.now)
    elif crashes.restart_at > state.now:
        state.schedule_check(crashes.restart_at)
    elif state.quarantined or state.reach(state.site(claim)) is not Reach.UP:
        # An operation would only wait for the host too, and the owner could not stop the server meanwhile.
        state.schedule_check(state.now + HOST_RETRY_SECONDS)
    else:
        return state.begin_operation(commands.Restart(), state.txn.new_id(), state.internal_request())
    return None
