"""One page of an audit.

Hosts and the database cannot be read at one instant, so a difference counts only if two rounds show it, and each round
asks the hosts first. A guest that was there both before and after the books had no claim for it is truly uncovered, and
a claim that was at rest both before and after its host had no guest has truly lost it. No claim's ID is used twice.
"""

import functools
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from typing import NamedTuple

from wharfinger.common.db.database import Database
from wharfinger.common.db.rows import chunks
from wharfinger.common.protocol.operator_calls import Audited, Finding, Sighting
from wharfinger.conductor.audit import database_checks, guest_checks
from wharfinger.conductor.audit.guest_listing import Answer
from wharfinger.conductor.audit.snapshot import Host, Snapshot, hosts_after, load_sheet

HOSTS_PER_PAGE = 256
# A page ends early if hosts are slow. So even if none of them answers, it takes less than the API waits for it.
HOSTS_PER_ROLL_CALL = 32
ROLL_CALLS_SECONDS = 3.0


class _Round(NamedTuple):
    seen: dict[str, Sequence[Sighting]]
    unheard: list[Finding]
    sheet: Snapshot
    suspects: dict[guest_checks.Key, Finding]


def _at_once(job: Callable[[], Audited]) -> Future[Audited]:
    done: Future[Audited] = Future()
    done.set_result(job())
    return done


@dataclass(frozen=True)
class Auditor:
    database: Database
    ask: Callable[[Sequence[Host]], Mapping[str, Answer]]
    now: Callable[[], float]
    down_time: float
    # Some hosts' books are read while the next hosts are asked.
    meanwhile: Callable[[Callable[[], Audited]], Future[Audited]] = _at_once

    def page(self, after: int) -> Audited:
        hosts = self.database.read(functools.partial(hosts_after, number=after, limit=HOSTS_PER_PAGE))
        if not hosts:
            return Audited(findings=tuple(self.database.snapshot(database_checks.check_cloud)), counts={}, after=None)
        deadline, parts = self.now() + ROLL_CALLS_SECONDS, []
        for some in chunks(hosts, HOSTS_PER_ROLL_CALL):
            parts.append(self.meanwhile(functools.partial(self._judge, some, self._call(some))))
            if self.now() > deadline:
                break
        return _joined([part.result() for part in parts])

    def _judge(self, hosts: Sequence[Host], answers: Mapping[str, Answer]) -> Audited:
        first = self._compare(hosts, answers)
        sheet, findings = first.sheet, list(first.unheard)
        if suspected := {host_id for _, host_id, *_ in first.suspects}:
            again = [sheet.hosts[host_id] for host_id in sorted(suspected)]
            second = self._compare(again, self._call(again))
            findings += second.unheard + [found for key, found in second.suspects.items() if key in first.suspects]
        # A doubt closes its host, so it is shown even if the host cannot be asked, or has nothing to show for it.
        shown = {(finding.host, finding.server_id) for finding in findings}
        doubted = (guest_checks.doubted(sheet, doubt) for doubt in sheet.doubts if not doubt.settled)
        findings += [finding for finding in doubted if (finding.host, finding.server_id) not in shown]
        counts = {
            "hosts": len(sheet.hosts),
            "claims": len(sheet.claims),
            "allocations": sum(total.rows for by_class in sheet.totals.values() for total in by_class.values()),
            "guests": sum(map(len, first.seen.values())),
        }
        return Audited(findings=(*findings, *database_checks.check_sheet(sheet)), counts=counts, after=hosts[-1].number)

    def _call(self, hosts: Sequence[Host]) -> dict[str, Answer]:
        now, kept = self.now(), [host for host in hosts if not host.removed]
        silences = {host.id: why for host in kept if (why := host.silence(now, self.down_time))}
        return {**silences, **self.ask([host for host in kept if host.id not in silences])}

    def _compare(self, hosts: Sequence[Host], answers: Mapping[str, Answer]) -> _Round:
        seen = {host_id: answer for host_id, answer in answers.items() if not isinstance(answer, str)}
        unheard = [guest_checks.silent(host, said) for host in hosts if isinstance(said := answers.get(host.id), str)]
        named = {guest.server_id for answer in seen.values() for guest in answer}
        host_ids = [host.id for host in hosts]
        sheet = self.database.snapshot(lambda db: load_sheet(db, host_ids, self.now(), self.down_time, named))
        return _Round(seen, unheard, sheet, guest_checks.suspects(sheet, seen))


def _joined(parts: Sequence[Audited]) -> Audited:
    counts: Counter[str] = Counter()
    for part in parts:
        counts.update(part.counts)
    findings = tuple(finding for part in parts for finding in part.findings)
    return Audited(findings=findings, counts=dict(counts), after=parts[-1].after)
