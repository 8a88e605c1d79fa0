"""Describing what an operation waits for. This reads only the database, so it works when no conductor is running."""

from collections.abc import Callable, Mapping
from typing import Any

from wharfinger.api.call import Call
from wharfinger.apidb.hosts.sites import Reach, Site
from wharfinger.apidb.schema.records import Claim
from wharfinger.apidb.servers.operation_status import OperationStatus

# A working conductor processes a due server within this time.
OVERDUE_SECONDS = 5

# A wait, in the form in which conductor/engine/waits.py stores it.
Wait = Mapping[str, Any]


def waits_for(progress: OperationStatus, call: Call) -> str | None:
    operation, due_at = progress.operation, progress.server.due_at
    if not operation.active_for:
        return None
    if due_at is not None and call.now - due_at > OVERDUE_SECONDS:
        return f"a conductor: none has processed it for {call.now - due_at:.0f} s"
    if operation.wait is None:
        return "a conductor"
    if progress.in_doubt:
        return "the operator's decision, since a host contradicts the database: see the audit"
    describe = DESCRIPTIONS.get(operation.wait["for"])
    return describe(progress, operation.wait, call) if describe else f"a wait of the kind {operation.wait['for']}"


def _host(progress: OperationStatus, wait: Wait, call: Call) -> str:
    if wait.get("granted"):
        return "the rest of its affinity group to get their claims"
    refusal = wait.get("refusal")
    return f"a host. {refusal['reason']}" if refusal else "the scheduler to propose a host"


def _neighbours(progress: OperationStatus, wait: Wait, call: Call) -> str:
    pending = [
        f"{type(item.request).__name__.removesuffix('Request').lower()} {item.resource_id or '(new)'}"
        + " (to be asked again)" * (item.retry_at > 0)
        for item in progress.attachments
        if not item.reached
    ]
    return f"a neighbour service, about {', '.join(pending)}" if pending else "a neighbour service"


def _answer(progress: OperationStatus, wait: Wait, call: Call) -> str:
    for claim, site in progress.claims:
        if claim.id == wait["claim_id"] and claim.order.action:
            other_hosts = [there.host for other, there in progress.claims if other is not claim and other.may_run]
            if other_hosts and not claim.order.sends and claim.order.starting_epoch:
                return f"proof that its guest on {other_hosts[0]} has stopped, before {site.host} may start one"
            return _order(claim, site, call)
    return "a conductor"


def _start(progress: OperationStatus, wait: Wait, call: Call) -> str:
    down = [item.resource_id or "" for item in progress.attachments if item.down]
    if down and wait.get("ports_deadline") and not wait.get("resumed"):
        return f"the network service to get port {', '.join(down)} working"
    return _answer(progress, wait, call)


def _guest_location(progress: OperationStatus, wait: Wait, call: Call) -> str:
    hosts = " or ".join(_with_state(site, call) for claim, site in progress.claims if not claim.releasing)
    return f"{hosts} to say where the guest is"


def _clean_up(progress: OperationStatus, wait: Wait, call: Call) -> str:
    orders = [_order(claim, site, call) for claim, site in progress.claims if claim.releasing]
    return "; ".join(orders) or _neighbours(progress, wait, call)


def _order(claim: Claim, site: Site, call: Call) -> str:
    sent = f" (sent {claim.order.sends} times)" if claim.order.sends > 1 else ""
    return (
        f"{_with_state(site, call)} to answer {claim.order.action['kind'] if claim.order.action else 'Destroy'}{sent}"
    )


def _with_state(site: Site, call: Call) -> str:
    reach = site.reach(call.now, call.settings.service_down_time)
    states = {Reach.UP: "", Reach.DOWN: ", which is down,", Reach.UNKNOWN: f", whose cell {site.cell} is silent,"}
    return site.host + states[reach]


DESCRIPTIONS: dict[str, Callable[[OperationStatus, Wait, Call], str]] = {
    "Placed": _host,
    "Reserved": lambda *_: "the other servers of its request to get their claims",
    "Attached": _neighbours,
    "Answered": _answer,
    "Started": _start,
    "Plugged": lambda *_: "the network service to get its ports ready on the destination",
    "Switched": _answer,
    "Located": _guest_location,
    "Told": lambda *_: "the API's signal to continue",
    "Judged": lambda *_: "its owner to confirm or revert",
    "Tidied": _clean_up,
}
