"""Explaining why no host was found: counts for the server's owner, and the nearest misses for operators."""

import itertools
from collections.abc import Iterator, Sequence

import numpy as np

from wharfinger.common.protocol.messages import HostRequest, Proposal
from wharfinger.common.protocol.operator_calls import NearMiss
from wharfinger.placement.index import Mask
from wharfinger.scheduler.cache.snapshot import Candidate, Snapshot
from wharfinger.scheduler.plugins import Host
from wharfinger.scheduler.select.rules import Rule

NO_VALID_HOST = "No valid host was found."
NEAREST_MISSES = 5

RuledOut = Sequence[tuple[Rule, Mask]]


def refusal(snapshot: Snapshot, request: HostRequest, rules: Sequence[Rule], *, worth_waiting: bool) -> Proposal:
    ruled_out = apply(snapshot, rules)
    counts = "; ".join(f"{count} {phrase}" for phrase, count in count_by_rule(ruled_out).items())
    total = len(snapshot.cache.sites)
    summary = f"Of {total} host{'s' * (total > 1)}: {counts}." if total else "There are no compute hosts."
    lines = (
        f"{_name(host)}: {_reason(rule, host)}"
        for rule, row in _nearest(snapshot, ruled_out)
        for host in [Candidate(snapshot, row)]
    )
    return Proposal(
        server_id=request.server_id,
        reason=f"{NO_VALID_HOST} {summary}",
        details="\n".join(lines),
        worth_waiting=worth_waiting,
    )


def apply(snapshot: Snapshot, rules: Sequence[Rule]) -> RuledOut:
    """Each rule that is the first to rule out some hosts, with those hosts."""
    left = snapshot.cache.is_node
    ruled_out = []
    for rule in rules:
        if (out := left & ~rule.passing).any():
            ruled_out.append((rule, out))
            left = left & rule.passing
    return ruled_out


def count_by_rule(ruled_out: RuledOut) -> dict[str, int]:
    return {rule.phrase: int(np.count_nonzero(out)) for rule, out in ruled_out}


def nearest_misses(snapshot: Snapshot, rules: Sequence[Rule], ruled_out: RuledOut) -> Iterator[NearMiss]:
    """The hosts that came closest to passing, each with every reason why it failed."""
    for _, row in _nearest(snapshot, ruled_out):
        host = Candidate(snapshot, row)
        lacks = (_reason(rule, host) for rule in rules if not rule.passing[row])
        yield NearMiss(node_id=host.site.node_id, lacks=tuple(lacks))


def _nearest(snapshot: Snapshot, ruled_out: RuledOut) -> Iterator[tuple[Rule, int]]:
    def best_first(rule: Rule, out: Mask) -> list[int]:
        rows = np.flatnonzero(out)
        if rule.resource_class:
            rows = rows[np.argsort(-snapshot.cache.free(rule.resource_class)[rows], kind="stable")]
        return list(rows[:NEAREST_MISSES].tolist())

    missed = ((rule, row) for rule, out in reversed(ruled_out) for row in best_first(rule, out))
    return itertools.islice(missed, NEAREST_MISSES)


def _reason(rule: Rule, host: Host) -> str:
    return rule.detail(host) if rule.detail else rule.phrase


def _name(host: Host) -> str:
    site = host.site
    return site.host if site.node == site.host else f"{site.node} on {site.host}"
