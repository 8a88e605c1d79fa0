"""Running one page of an audit.

Hosts and the database cannot be read at the same instant. So a difference is reported only if two rounds show it, and
each round asks the hosts first. A guest that exists both before and after the database shows no claim for it really has
no claim. A claim that is idle both before and after its host shows no guest has really lost its guest. This works
because a claim's ID is never reused.
"""

import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import NamedTuple

from wharfinger.common.db.database import Database
from wharfinger.common.db.rows import chunks
from wharfinger.common.protocol.operator_calls import AuditPage, Finding, ListedGuest
from wharfinger.conductor.audit import database_checks, guest_checks
from wharfinger.conductor.audit.guest_listing import Answer
from wharfinger.conductor.audit.snapshot import Host, Snapshot, hosts_after, load_snapshot

HOSTS_PER_PAGE = 256
# A page ends early if hosts are slow, so it finishes within the API's timeout even if no host answers.
HOSTS_PER_BATCH = 32
PAGE_SECONDS = 3.0


class _Round(NamedTuple):
    seen: dict[str, Sequence[ListedGuest]]
    unreachable: list[Finding]
    snapshot: Snapshot
    differences: dict[guest_checks.Key, Finding]


def _run_now(job: Callable[[], AuditPage]) -> Future[AuditPage]:
    done: Future[AuditPage] = Future()
    done.set_result(job())
    return done


@dataclass(frozen=True)
class Auditor:
    """Compares hosts' guests with the claims and allocations in the API database."""

    database: Database
    ask: Callable[[Sequence[Host]], Mapping[str, Answer]]
    now: Callable[[], float]
    down_time: float
    # Runs a job in the background, so that one batch's records are read while the next batch of hosts is asked.
    submit: Callable[[Callable[[], AuditPage]], Future[AuditPage]] = _run_now

    def page(self, after: int) -> AuditPage:
        hosts = self.database.read(functools.partial(hosts_after, number=after, limit=HOSTS_PER_PAGE))
        if not hosts:
            return AuditPage(findings=tuple(self.database.snapshot(database_checks.check_cloud)), counts={}, after=None)
        deadline, parts = self.now() + PAGE_SECONDS, []
        for some in chunks(hosts, HOSTS_PER_BATCH):
            parts.append(self.submit(functools.partial(self._audit_batch, some, self._list_guests(some))))
            if self.now() > deadline:
                break
        return _merge([part.result() for part in parts])

    def _audit_batch(self, hosts: Sequence[Host], answers: Mapping[str, Answer]) -> AuditPage:
        first = self._compare(hosts, answers)
        snapshot, findings = first.snapshot, list(first.unreachable)
        if differing := {host_id for _, host_id, *_ in first.differences}:
            again = [snapshot.hosts[host_id] for host_id in sorted(differing)]
            second = self._compare(again, self._list_guests(again))
            findings += second.unreachable + [
                found for key, found in second.differences.items() if key in first.differences
            ]
        # An inconsistency quarantines its host, so report it even if the host is unreachable or shows no difference.
        shown = {(finding.host, finding.server_id) for finding in findings}
        unresolved = (
            guest_checks.inconsistency_finding(snapshot, inconsistency)
            for inconsistency in snapshot.inconsistencies
            if not inconsistency.settled
        )
        findings += [finding for finding in unresolved if (finding.host, finding.server_id) not in shown]
        counts = {
            "hosts": len(snapshot.hosts),
            "claims": len(snapshot.claims),
            "allocations": sum(total.rows for by_class in snapshot.totals.values() for total in by_class.values()),
            "guests": sum(map(len, first.seen.values())),
        }
        return AuditPage(
            findings=(*findings, *database_checks.check_snapshot(snapshot)), counts=counts, after=hosts[-1].number
        )

    def _list_guests(self, hosts: Sequence[Host]) -> dict[str, Answer]:
        now, kept = self.now(), [host for host in hosts if not host.removed]
        reasons = {host.id: why for host in kept if (why := host.unreachable_reason(now, self.down_time))}
        return {**reasons, **self.ask([host for host in kept if host.id not in reasons])}

    def _compare(self, hosts: Sequence[Host], answers: Mapping[str, Answer]) -> _Round:
        seen = {host_id: answer for host_id, answer in answers.items() if not isinstance(answer, str)}
        unreachable = [
            guest_checks.silent_host_finding(host, reason)
            for host in hosts
            if isinstance(reason := answers.get(host.id), str)
        ]
        named = {guest.server_id for answer in seen.values() for guest in answer}
        host_ids = [host.id for host in hosts]
        snapshot = self.database.snapshot(lambda db: load_snapshot(db, host_ids, self.now(), self.down_time, named))
        return _Round(seen, unreachable, snapshot, guest_checks.differences(snapshot, seen))


def _merge(parts: Sequence[AuditPage]) -> AuditPage:
    counts: Counter[str] = Counter()
    for part in parts:
        counts.update(part.counts)
    findings = tuple(finding for part in parts for finding in part.findings)
    return AuditPage(findings=findings, counts=dict(counts), after=parts[-1].after)
