"""Comparing claims with guests."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from wharfinger.apidb.hosts.inconsistencies import Inconsistency, Kind
from wharfinger.apidb.schema.records import Claim, VmState
from wharfinger.common.actions import Look, is_kind
from wharfinger.common.model import Power
from wharfinger.common.protocol.operator_calls import Finding, Sighting, Trouble
from wharfinger.conductor.audit.snapshot import Host, Snapshot

# What must stay the same from one look to the next: the trouble, the host, the server, the claim and its epoch.
Key = tuple[Trouble, str, str, str | None, int]


def suspects(sheet: Snapshot, seen: Mapping[str, Sequence[Sighting]]) -> dict[Key, Finding]:
    """Where the hosts that have answered differ from the sheet. It may only be that work went on between the two."""
    claims: dict[str, dict[str, Claim]] = defaultdict(dict)
    for claim in sheet.claims:
        claims[claim.host_id][claim.id] = claim
    settled = {(doubt.host_id, doubt.server_id) for doubt in sheet.doubts if doubt.kind == Kind.AHEAD and doubt.settled}
    found: dict[Key, Finding] = {}
    for host in (sheet.hosts[host_id] for host_id in seen if host_id in sheet.hosts):
        for finding, epoch in _compare(sheet, host, claims[host.id], seen[host.id]):
            if not (finding.trouble is Trouble.AHEAD and (host.id, finding.server_id) in settled):
                found[finding.trouble, host.id, finding.server_id or "", finding.resource_id, epoch] = finding
    return found


def as_reported(sheet: Snapshot) -> Iterator[Finding]:
    """What the database has heard, for when no host is asked."""
    for host in sheet.hosts.values():
        if not host.removed and (why := host.silence(sheet.now, sheet.down_time)):
            yield silent(host, why)
    yield from (doubted(sheet, doubt) for doubt in sheet.doubts if not (doubt.settled and doubt.kind == Kind.AHEAD))
    for claim in sheet.claims:
        if _is_at_rest(sheet, claim) and claim.power is Power.ABSENT:
            yield _missing(sheet.hosts[claim.host_id], claim)


def silent(host: Host, why: str) -> Finding:
    return Finding(trouble=Trouble.SILENT_HOST, host=host.name, detail=f"{why} Its guests were not compared.")


def doubted(sheet: Snapshot, doubt: Inconsistency) -> Finding:
    stray = Trouble.UNCOVERED_GUEST if doubt.server_id in sheet.servers else Trouble.UNKNOWN_GUEST
    return Finding(
        trouble=Trouble.AHEAD if doubt.kind == Kind.AHEAD else stray,
        host=sheet.hosts[doubt.host_id].name,
        server_id=doubt.server_id,
        detail=f"The host has reported {doubt.kind}.",
    )


def _compare(
    sheet: Snapshot, host: Host, claims: Mapping[str, Claim], guests: Sequence[Sighting]
) -> Iterator[tuple[Finding, int]]:
    claimants = {claim.server_id for claim in claims.values()}
    for guest in guests:
        # A clone bears the claim of its original.
        if (claim := claims.get(guest.claim_id or "")) and claim.server_id == guest.server_id:
            if guest.epoch > claim.epoch:
                yield _ahead(host, claim, guest), 0
        elif (guest.claim_id or guest.server_id not in claimants) and _is_in_the_way(sheet, host, guest):
            yield _stray(sheet, host, guest), 0
    # A hypervisor that has lost its record of a guest's claim still has the guest.
    present = {(guest.server_id, guest.claim_id) for guest in guests}
    for claim in claims.values():
        if _is_at_rest(sheet, claim) and not {(claim.server_id, claim.id), (claim.server_id, None)} & present:
            yield _missing(host, claim), claim.epoch


def _is_at_rest(sheet: Snapshot, claim: Claim) -> bool:
    server = sheet.servers[claim.server_id]
    undisturbed = claim.action is None or is_kind(claim.action, Look)
    if server.vm_state is VmState.RESIZED and server.task_state is None:
        # Both ends keep their guests until the verdict, which may never come.
        return undisturbed and not claim.releasing
    return server.claim_id == claim.id and server.operation_id is None and undisturbed


def _is_in_the_way(sheet: Snapshot, host: Host, guest: Sighting) -> bool:
    """Not on a node that another host owns, nor on a reserved one that somebody else has deployed."""
    if guest.node_id is None:
        return True
    node = sheet.nodes.get(guest.node_id)
    return node is not None and node.host_id == host.id and not (node.unavailable and guest.claim_id is None)


def _stray(sheet: Snapshot, host: Host, guest: Sighting) -> Finding:
    server = sheet.servers.get(guest.server_id)
    if guest.claim_id is None:
        why = "no order made it"
    elif server is None:
        why = "the database has no such server"
    elif server.deleted_at:
        why = "its server is deleted"
    else:
        why = f"the database has its server on {server.host or 'no host'}"
    state = "Part of a guest is left" if guest.power is Power.ABSENT else f"It is {guest.power} with no claim"
    return Finding(
        trouble=Trouble.UNCOVERED_GUEST if server else Trouble.UNKNOWN_GUEST,
        host=host.name,
        server_id=guest.server_id,
        resource_id=guest.claim_id,
        detail=f"{state}, and {why}.",
    )


def _ahead(host: Host, claim: Claim, guest: Sighting) -> Finding:
    detail = f"The host has had order {guest.epoch}, but the last that the database knows is {claim.epoch}."
    return Finding(
        trouble=Trouble.AHEAD, host=host.name, server_id=claim.server_id, resource_id=claim.id, detail=detail
    )


def _missing(host: Host, claim: Claim) -> Finding:
    return Finding(
        trouble=Trouble.MISSING_GUEST,
        host=host.name,
        server_id=claim.server_id,
        resource_id=claim.id,
        detail="The server holds a claim, but the host has no guest of it.",
    )
