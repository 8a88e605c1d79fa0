"""Comparing claims with guests."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from wharfinger.apidb.records.claim import Claim, Inconsistency, InconsistencyKind
from wharfinger.apidb.records.server import VmState
from wharfinger.common.actions import CheckPower
from wharfinger.common.model import Power
from wharfinger.common.protocol.operator_calls import Finding, FindingKind, ListedGuest
from wharfinger.conductor.audit.snapshot import Host, Snapshot

# Identifies a difference across the two rounds: the kind of finding, the host, the server, the claim and its epoch.
Key = tuple[FindingKind, str, str, str | None, int]


def differences(snapshot: Snapshot, seen: Mapping[str, Sequence[ListedGuest]]) -> dict[Key, Finding]:
    """Where the hosts that answered differ from the snapshot.

    Work done between the two reads also causes differences.
    """
    claims: dict[str, dict[str, Claim]] = defaultdict(dict)
    for claim in snapshot.claims:
        claims[claim.host_id][claim.id] = claim
    settled = {
        (inconsistency.host_id, inconsistency.server_id)
        for inconsistency in snapshot.inconsistencies
        if inconsistency.kind == InconsistencyKind.FUTURE_EPOCH and inconsistency.settled
    }
    found: dict[Key, Finding] = {}
    for host in (snapshot.hosts[host_id] for host_id in seen if host_id in snapshot.hosts):
        for finding, epoch in _compare(snapshot, host, claims[host.id], seen[host.id]):
            if not (finding.trouble is FindingKind.AHEAD and (host.id, finding.server_id) in settled):
                found[finding.trouble, host.id, finding.server_id or "", finding.resource_id, epoch] = finding
    return found


def reported_findings(snapshot: Snapshot) -> Iterator[Finding]:
    """Findings from the reports stored in the database, without asking any host."""
    for host in snapshot.hosts.values():
        if not host.removed and (why := host.unreachable_reason(snapshot.now, snapshot.down_time)):
            yield silent_host_finding(host, why)
    yield from (
        inconsistency_finding(snapshot, inconsistency)
        for inconsistency in snapshot.inconsistencies
        if not (inconsistency.settled and inconsistency.kind == InconsistencyKind.FUTURE_EPOCH)
    )
    for claim in snapshot.claims:
        if _is_idle(snapshot, claim) and claim.report.power is Power.ABSENT:
            yield _missing_finding(snapshot.hosts[claim.host_id], claim)


def silent_host_finding(host: Host, why: str) -> Finding:
    return Finding(trouble=FindingKind.SILENT_HOST, host=host.name, detail=f"{why} Its guests were not compared.")


def inconsistency_finding(snapshot: Snapshot, inconsistency: Inconsistency) -> Finding:
    stray = FindingKind.UNCOVERED_GUEST if inconsistency.server_id in snapshot.servers else FindingKind.UNKNOWN_GUEST
    return Finding(
        trouble=FindingKind.AHEAD if inconsistency.kind == InconsistencyKind.FUTURE_EPOCH else stray,
        host=snapshot.hosts[inconsistency.host_id].name,
        server_id=inconsistency.server_id,
        detail=f"The host has reported {inconsistency.kind}.",
    )


def _compare(
    snapshot: Snapshot, host: Host, claims: Mapping[str, Claim], guests: Sequence[ListedGuest]
) -> Iterator[tuple[Finding, int]]:
    claimants = {claim.server_id for claim in claims.values()}
    for guest in guests:
        # A cloned guest has the claim ID of its original, so check the server too.
        if (claim := claims.get(guest.claim_id or "")) and claim.server_id == guest.server_id:
            if guest.epoch > claim.order.epoch:
                yield _ahead_finding(host, claim, guest), 0
        elif (guest.claim_id or guest.server_id not in claimants) and _blocks_claims(snapshot, host, guest):
            yield _unclaimed_finding(snapshot, host, guest), 0
    # A hypervisor that has lost its record of a guest's claim still has the guest.
    present = {(guest.server_id, guest.claim_id) for guest in guests}
    for claim in claims.values():
        if _is_idle(snapshot, claim) and not {(claim.server_id, claim.id), (claim.server_id, None)} & present:
            yield _missing_finding(host, claim), claim.order.epoch


def _is_idle(snapshot: Snapshot, claim: Claim) -> bool:
    server = snapshot.servers[claim.server_id]
    undisturbed = isinstance(claim.order.pending, CheckPower | None)
    if server.vm_state is VmState.RESIZED and server.task_state is None:
        # Source and destination keep their guests until the resize is confirmed or reverted, which may never happen.
        return undisturbed and not claim.releasing
    return server.claim_id == claim.id and server.operation_id is None and undisturbed


def _blocks_claims(snapshot: Snapshot, host: Host, guest: ListedGuest) -> bool:
    """False for a guest on another host's node, or on a reserved node that something else has deployed."""
    if guest.node_id is None:
        return True
    node = snapshot.nodes.get(guest.node_id)
    return node is not None and node.host_id == host.id and not (node.unavailable and guest.claim_id is None)


def _unclaimed_finding(snapshot: Snapshot, host: Host, guest: ListedGuest) -> Finding:
    server = snapshot.servers.get(guest.server_id)
    if guest.claim_id is None:
        why = "no order created it"
    elif server is None:
        why = "the database has no such server"
    elif server.deleted_at:
        why = "its server is deleted"
    else:
        why = f"the database has its server on {server.host or 'no host'}"
    state = "Part of a guest is left" if guest.power is Power.ABSENT else f"It is {guest.power} with no claim"
    return Finding(
        trouble=FindingKind.UNCOVERED_GUEST if server else FindingKind.UNKNOWN_GUEST,
        host=host.name,
        server_id=guest.server_id,
        resource_id=guest.claim_id,
        detail=f"{state}, and {why}.",
    )


def _ahead_finding(host: Host, claim: Claim, guest: ListedGuest) -> Finding:
    detail = (
        f"The host has received order {guest.epoch}, but the latest order in the database is {claim.order.epoch}. "
        "The database may have been restored from a backup."
    )
    return Finding(
        trouble=FindingKind.AHEAD, host=host.name, server_id=claim.server_id, resource_id=claim.id, detail=detail
    )


def _missing_finding(host: Host, claim: Claim) -> Finding:
    return Finding(
        trouble=FindingKind.MISSING_GUEST,
        host=host.name,
        server_id=claim.server_id,
        resource_id=claim.id,
        detail="The server holds a claim, but the host has no guest for it.",
    )
