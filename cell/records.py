"""Keeping a cell's database in step with its hosts. Each function is one transaction, and returns what to cast."""

import copy
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import sqlalchemy as sa

from wharfinger.cell.tables import GUESTS, HOSTS, Guest, Host, guests, hosts
from wharfinger.common.db.database import Conflict
from wharfinger.common.db.rows import chunks
from wharfinger.common.protocol import messages
from wharfinger.common.protocol.messages import (
    Compare,
    Heartbeat,
    HostClaims,
    HostSnapshot,
    HostState,
    Message,
    Outcome,
    Report,
)
from wharfinger.common.protocol.versioning import INCOMPATIBLE_RELEASES

HostNews = Report | Heartbeat | HostSnapshot

FORGET_SECONDS = 24 * 60 * 60

_WITHOUT_DESCRIPTIONS = sa.select(*hosts.c["id", "revision", "up", "seen_at", "description_digest"]).order_by(
    hosts.c.id
)


@dataclass
class Replies:
    upward: list[Message] = field(default_factory=list)
    hosts_to_survey: list[str] = field(default_factory=list)
    late_hosts: list[str] = field(default_factory=list)


def record_news(connection: sa.Connection, news: Sequence[HostNews], now: float) -> Replies:
    replies = Replies()
    host_ids = sorted({item.host_id for item in news})
    # This write is also the lock on the hosts' guests, against the cell's other workers.
    for ids in chunks(host_ids):
        connection.execute(hosts.update().where(hosts.c.id.in_(ids)).values(seen_at=now))
    stored = HOSTS.having(connection, "id", host_ids)
    known = {host_id: Host(id=host_id, revision=0, up=True, seen_at=now) for host_id in host_ids}
    known.update((host.id, copy.copy(host)) for host in stored)
    changed = {host.id for host in known.values() if not host.up}

    surveys = {item.host_id: item for item in news if isinstance(item, HostSnapshot)}
    # After this database is lost every guest would be news. The next comparison sends up the few that are.
    strangers = {host_id for host_id in surveys if known[host_id].description is None}
    for host_id, survey in surveys.items():
        known[host_id].description = survey.description
        known[host_id].description_digest = survey.description_digest or messages.description_digest(survey.description)
        changed.add(host_id)
    for host_id in sorted(changed):
        replies.upward.append(_revise(known[host_id], now, up=True))
    _save_hosts(connection, stored, list(known.values()))
    replies.upward += [item for item in _replace_guests(connection, surveys.values()) if item.host_id not in strangers]
    _record_reports(connection, [item for item in news if isinstance(item, Report)])

    # A later survey outdates both of a heartbeat's digests, and a later report that of the guests.
    latest = {item.host_id: item for item in news}
    telling = {item.host_id: item for item in news if not isinstance(item, Report)}
    heartbeats = {host_id: item for host_id, item in telling.items() if isinstance(item, Heartbeat)}
    digests = _guest_digests(connection, [host_id for host_id, beat in heartbeats.items() if beat is latest[host_id]])
    for host_id, beat in heartbeats.items():
        guests_differ = host_id in digests and beat.guests_digest != digests[host_id]
        if guests_differ or _description_differs(beat, known[host_id]):
            replies.hosts_to_survey.append(host_id)
    return replies


def judge_silence(
    connection: sa.Connection, unanswered: Collection[str], echo_sent_at: float, now: float, down_time: float
) -> Replies:
    """An echo has come through the heartbeats' queue, so any heartbeat sent before it has had its chance."""

    def silent_for(seconds: float) -> sa.ColumnElement[bool]:
        # A time in the future was written before the clock was set back, and shows nothing.
        return (hosts.c.up == sa.true()) & ~hosts.c.seen_at.between(echo_sent_at - seconds, now + seconds)

    silent = silent_for(down_time) & hosts.c.id.in_(sorted(unanswered))
    # Also with no such host, since a pulse says that this database can be written.
    connection.execute(hosts.update().where(silent).values(revision=hosts.c.revision + 1))
    stored = HOSTS.read(connection, HOSTS.select.where(silent).order_by(hosts.c.id)) if unanswered else []
    fallen = [copy.copy(host) for host in stored]
    states = [_revise(host, now, up=False) for host in fallen]
    HOSTS.save(connection, stored, fallen)
    late = connection.scalars(sa.select(hosts.c.id).where(silent_for(down_time / 2)).order_by(hosts.c.id))
    return Replies(upward=[*states, messages.CellHeartbeat()], late_hosts=list(late))


def compare(connection: sa.Connection, above: Compare, now: float) -> Replies:
    """Send up again whatever the API database lacks."""
    replies = Replies()
    stored = [Host(**row) for row in connection.execute(_WITHOUT_DESCRIPTIONS).mappings()]
    digests = _guest_digests(connection, [host.id for host in stored])
    ahead = []
    counted: dict[str, list[Report]] = {}
    for host in stored:
        theirs = above.hosts.get(host.id)
        if theirs and theirs.revision > host.revision:
            # This database was lost or restored, and its clock is behind. The next comparison sends the state.
            overtake = hosts.update().where(hosts.c.id == host.id, hosts.c.revision < theirs.revision)
            connection.execute(overtake.values(revision=theirs.revision + 1))
        elif theirs is None and not host.up:
            # It was removed or refused, or is in another cell by now. Only a host that is up can join.
            if host.seen_at < now - FORGET_SECONDS:
                _forget(connection, host)
        elif theirs is None or theirs.revision < host.revision:
            ahead.append(host.id)
        # Of a host that it has not surveyed, this database knows too little to say that a guest is missing.
        if theirs and theirs.guests != digests[host.id] and host.description_digest is not None:
            counted[host.id] = []
    replies.upward += map(_state, HOSTS.having(connection, "id", ahead))
    for guest in GUESTS.having(connection, "host_id", counted):
        counted[guest.host_id].append(guest.report)
    replies.upward += [HostClaims(host_id=host_id, reports=tuple(reports)) for host_id, reports in counted.items()]
    # A host that this database has lost is watched from now on, so that a dead one does not stay up for ever.
    lost = [
        Host(id=host_id, revision=theirs.revision, up=theirs.up, seen_at=now)
        for host_id, theirs in above.hosts.items()
        if host_id not in digests
    ]
    _save_hosts(connection, [], lost)
    return replies


def _description_differs(beat: Heartbeat, host: Host) -> bool:
    if beat.release in INCOMPATIBLE_RELEASES and host.description and host.description.release == beat.release:
        # Its digest cannot be matched, and nothing rests on its description until it is upgraded.
        return False
    return beat.description_digest != host.description_digest


def _forget(connection: sa.Connection, host: Host) -> None:
    """Its service was deleted. If it ever speaks again, it is asked for all of this anew."""
    if connection.execute(hosts.delete().where(hosts.c.id == host.id, hosts.c.revision == host.revision)).rowcount:
        connection.execute(guests.delete().where(guests.c.host_id == host.id))


def _revise(host: Host, now: float, *, up: bool) -> HostState:
    # Taken from the clock, so that revisions go on rising after this database is lost.
    host.revision, host.up = max(host.revision + 1, int(now * 1000)), up
    return _state(host)


def _state(host: Host) -> HostState:
    return HostState(host_id=host.id, revision=host.revision, up=host.up, description=host.description)


def _save_hosts(connection: sa.Connection, before: Sequence[Host], after: Sequence[Host]) -> None:
    try:
        HOSTS.save(connection, before, after)
    except sa.exc.IntegrityError as error:
        raise Conflict from error


def _guest(report: Report) -> Guest:
    mark = messages.mark(report.claim_id, report.serial)
    return Guest(id=_key(report), host_id=report.host_id, mark=mark, report=report)


def _key(report: Report) -> str:
    return f"{report.host_id}:{report.claim_id}"


def _replace_guests(connection: sa.Connection, surveys: Collection[HostSnapshot]) -> list[Report]:
    """Returns the reports that are news."""
    stored = GUESTS.having(connection, "host_id", [survey.host_id for survey in surveys])
    own = (report for survey in surveys for report in survey.reports if report.host_id == survey.host_id)
    surveyed = {_key(report): _guest(report) for report in own}
    GUESTS.save(connection, stored, list(surveyed.values()))
    old = {guest.id: guest for guest in stored}
    return [guest.report for guest in surveyed.values() if guest != old.get(guest.id)]


def _record_reports(connection: sa.Connection, reports: Sequence[Report]) -> None:
    stored = GUESTS.having(connection, "id", {_key(report) for report in reports})
    latest = {guest.id: guest.report for guest in stored}
    for report in reports:
        if (key := _key(report)) not in latest or report.rank > latest[key].rank:
            latest[key] = report
    GUESTS.save(
        connection, stored, [_guest(report) for report in latest.values() if report.outcome is not Outcome.GONE]
    )


def _guest_digests(connection: sa.Connection, host_ids: Collection[str]) -> dict[str, int]:
    digests = dict.fromkeys(host_ids, 0)
    sums = sa.select(guests.c.host_id, sa.func.sum(guests.c.mark)).group_by(guests.c.host_id)
    for ids in chunks(host_ids):
        rows = connection.execute(sums.where(guests.c.host_id.in_(ids)))
        digests.update((host_id, int(total)) for host_id, total in rows)
    return digests
