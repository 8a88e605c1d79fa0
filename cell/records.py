"""Updating a cell's database from its hosts' messages. Each function is one transaction, and returns what to send."""

import copy
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import sqlalchemy as sa

from wharfinger.cell.tables import GUESTS, HOSTS, Guest, Host, guests, hosts
from wharfinger.common.db.database import Conflict
from wharfinger.common.db.rows import chunks
from wharfinger.common.protocol import host_limits, messages
from wharfinger.common.protocol.directions import CellToConductor
from wharfinger.common.protocol.messages import (
    CompareHosts,
    Heartbeat,
    HostClaims,
    HostSnapshot,
    HostState,
    Outcome,
    Report,
)

HostMessage = Report | Heartbeat | HostSnapshot

KEEP_REMOVED_HOST_SECONDS = 24 * 60 * 60

_WITHOUT_DESCRIPTIONS = sa.select(*hosts.c["id", "revision", "up", "seen_at", "description_digest"]).order_by(
    hosts.c.id
)


@dataclass
class Replies:
    """The messages to send, and the hosts to contact, after a transaction commits."""

    upward: list[CellToConductor] = field(default_factory=list)
    hosts_to_snapshot: list[str] = field(default_factory=list)
    late_hosts: list[str] = field(default_factory=list)


def record_messages(connection: sa.Connection, received: Sequence[HostMessage], now: float) -> Replies:
    """Record a batch of hosts' messages, in order of arrival, in the caller's transaction.

    It marks each sender as up, replaces a host's description and guests with its snapshot, and keeps the newest report
    of each claim. Returns what to send after the commit: the changes for the conductor, and the hosts whose digests
    differ.

    Raises Conflict if another replica has just inserted the same new host. The transaction is then retried.
    """
    replies = Replies()
    host_ids = sorted({item.host_id for item in received})
    # This write also locks the hosts' guests against the cell's other workers.
    for ids in chunks(host_ids):
        connection.execute(hosts.update().where(hosts.c.id.in_(ids)).values(seen_at=now))
    stored = HOSTS.having(connection, "id", host_ids)
    known = {host_id: Host(id=host_id, revision=0, up=True, seen_at=now) for host_id in host_ids}
    known.update((host.id, copy.copy(host)) for host in stored)
    changed = {host.id for host in known.values() if not host.up}

    snapshots = {item.host_id: item for item in received if isinstance(item, HostSnapshot)}
    # After this database is lost, every guest looks new. The next comparison sends the few that really are.
    first_seen = {host_id for host_id in snapshots if known[host_id].description is None}
    for host_id, snapshot in snapshots.items():
        known[host_id].description = snapshot.description
        known[host_id].description_digest = snapshot.description_digest or messages.description_digest(
            snapshot.description
        )
        changed.add(host_id)
    for host_id in sorted(changed):
        replies.upward.append(_next_revision(known[host_id], now, up=True))
    _save_hosts(connection, stored, list(known.values()))
    replies.upward += [
        item for item in _replace_guests(connection, snapshots.values()) if item.host_id not in first_seen
    ]
    _record_reports(connection, [item for item in received if isinstance(item, Report)])

    # A later snapshot outdates both digests in a heartbeat. A later report outdates the digest of the guests.
    latest = {item.host_id: item for item in received}
    with_digests = {item.host_id: item for item in received if not isinstance(item, Report)}
    heartbeats = {host_id: item for host_id, item in with_digests.items() if isinstance(item, Heartbeat)}
    digests = _guest_digests(
        connection, [host_id for host_id, heartbeat in heartbeats.items() if heartbeat is latest[host_id]]
    )
    for host_id, heartbeat in heartbeats.items():
        guests_differ = host_id in digests and heartbeat.guests_digest != digests[host_id]
        if guests_differ or heartbeat.description_digest != known[host_id].description_digest:
            replies.hosts_to_snapshot.append(host_id)
    return replies


def mark_silent_hosts_down(
    connection: sa.Connection, unanswered: Collection[str], probe_sent_at: float, now: float, down_time: float
) -> Replies:
    """Called when a probe has passed through the heartbeat queue, so every earlier heartbeat has had time to arrive."""

    def silent_for(seconds: float) -> sa.ColumnElement[bool]:
        # A time in the future was written before the clock was set back, so it does not show that the host is alive.
        return (hosts.c.up == sa.true()) & ~hosts.c.seen_at.between(probe_sent_at - seconds, now + seconds)

    silent = silent_for(down_time) & hosts.c.id.in_(sorted(unanswered))
    # Run this even if no host is silent, because a cell heartbeat states that this database is writable.
    connection.execute(hosts.update().where(silent).values(revision=hosts.c.revision + 1))
    stored = HOSTS.read(connection, HOSTS.select.where(silent).order_by(hosts.c.id)) if unanswered else []
    down = [copy.copy(host) for host in stored]
    states = [_next_revision(host, now, up=False) for host in down]
    HOSTS.save(connection, stored, down)
    late = connection.scalars(sa.select(hosts.c.id).where(silent_for(down_time / 2)).order_by(hosts.c.id))
    return Replies(upward=[*states, messages.CellHeartbeat()], late_hosts=list(late))


def compare(connection: sa.Connection, api_view: CompareHosts, now: float) -> Replies:
    """Send the conductor again whatever the API database lacks."""
    replies = Replies()
    _forget_excess_guests(connection)
    stored = [Host(**row) for row in connection.execute(_WITHOUT_DESCRIPTIONS).mappings()]
    digests = _guest_digests(connection, [host.id for host in stored])
    ahead = []
    differing: dict[str, list[Report]] = {}
    for host in stored:
        api_host = api_view.hosts.get(host.id)
        if api_host and api_host.revision > host.revision:
            # This database was lost or restored, and its clock is behind. The next comparison sends the state.
            overtake = hosts.update().where(hosts.c.id == host.id, hosts.c.revision < api_host.revision)
            connection.execute(overtake.values(revision=api_host.revision + 1))
        elif api_host is None and not host.up:
            # The host was removed or refused, or has moved to another cell. Only a host that is up can join.
            if host.seen_at < now - KEEP_REMOVED_HOST_SECONDS:
                _delete_host(connection, host)
        elif api_host is None or api_host.revision < host.revision:
            ahead.append(host.id)
        # Without a snapshot of the host, this database cannot tell that a guest is missing.
        if api_host and api_host.guests != digests[host.id] and host.description_digest is not None:
            differing[host.id] = []
    replies.upward += map(_state, HOSTS.having(connection, "id", ahead))
    for guest in GUESTS.having(connection, "host_id", differing):
        differing[guest.host_id].append(guest.report)
    replies.upward += [HostClaims(host_id=host_id, reports=tuple(reports)) for host_id, reports in differing.items()]
    # Add the hosts that this database has lost, so that a dead host is eventually marked down.
    lost = [
        Host(id=host_id, revision=api_host.revision, up=api_host.up, seen_at=now)
        for host_id, api_host in api_view.hosts.items()
        if host_id not in digests
    ]
    _save_hosts(connection, [], lost)
    return replies


def _forget_excess_guests(connection: sa.Connection) -> None:
    """A host can invent guests one report at a time. Its next snapshot, which has a limit, replaces them."""
    crowded = sa.select(guests.c.host_id).group_by(guests.c.host_id).having(sa.func.count() > host_limits.MAX_GUESTS)
    for host_id in connection.scalars(crowded).all():
        connection.execute(guests.delete().where(guests.c.host_id == host_id))


def _delete_host(connection: sa.Connection, host: Host) -> None:
    """Delete a host whose service was deleted. If the host returns, it is asked for a new snapshot."""
    if connection.execute(hosts.delete().where(hosts.c.id == host.id, hosts.c.revision == host.revision)).rowcount:
        connection.execute(guests.delete().where(guests.c.host_id == host.id))


def _next_revision(host: Host, now: float, *, up: bool) -> HostState:
    # Based on the clock, so that revisions keep increasing after this database is lost.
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
    mark = messages.report_checksum(report.claim_id, report.serial)
    return Guest(id=_key(report), host_id=report.host_id, mark=mark, report=report)


def _key(report: Report) -> str:
    return f"{report.host_id}:{report.claim_id}"


def _replace_guests(connection: sa.Connection, snapshots: Collection[HostSnapshot]) -> list[Report]:
    """Returns the reports that are new or changed."""
    stored = GUESTS.having(connection, "host_id", [snapshot.host_id for snapshot in snapshots])
    valid = (report for snapshot in snapshots for report in snapshot.reports if report.host_id == snapshot.host_id)
    current = {_key(report): _guest(report) for report in valid}
    GUESTS.save(connection, stored, list(current.values()))
    old = {guest.id: guest for guest in stored}
    return [guest.report for guest in current.values() if guest != old.get(guest.id)]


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
