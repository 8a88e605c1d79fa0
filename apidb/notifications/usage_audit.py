"""`instance.exists`, which reports each part of a server's lifetime exactly once.

A *span* is a time in which a server keeps its flavor, image and launch time, and is not rescued, shelved or deleted.
The change that ends a span reports what is left of it. The audit reports the spans that outlast a period, a page of
servers at a time. Both hold the server's lock, and store how far they have come with their notifications.
"""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from wharfinger.apidb.notifications import servers as server_events
from wharfinger.apidb.notifications.notifier import Notifier
from wharfinger.apidb.notifications.periods import Period, Schedule
from wharfinger.apidb.records.server import Server, VmState
from wharfinger.apidb.schema.server_locks import lock_servers
from wharfinger.apidb.schema.tables import SERVERS, servers
from wharfinger.common.db.database import Conflict
from wharfinger.common.db.rows import Records
from wharfinger.common.db.schema import ID, TIME, Json, new_metadata, required, table

SERVERS_PER_PAGE = 100
# Periods that ended while no conductor ran are audited late. After a longer gap, the audit was probably turned off.
CATCH_UP_SECONDS = 7 * 24 * 60 * 60
PERIODS_IN_LOG = 100
NEW_SPAN_STATES = (VmState.RESCUED, VmState.SHELVED, VmState.SHELVED_OFFLOADED)

metadata = new_metadata()
usage_spans = table(
    "usage_spans",
    metadata,
    required("id", ID, sa.ForeignKey(servers.c.id, ondelete="CASCADE"), primary_key=True),
    required("since", TIME),
)
# Of two conductors that audit the same page, the primary key lets only one commit. Times are in whole seconds.
usage_audit_pages = table(
    "usage_audit_pages",
    metadata,
    required("ending", sa.BigInteger, primary_key=True, autoincrement=False),
    # The page has the servers whose numbers are above `after_number`, up to `last_number`.
    required("after_number", sa.BigInteger, primary_key=True, autoincrement=False),
    required("last_number", sa.BigInteger),
    required("beginning", sa.BigInteger),
    required("is_last", sa.Boolean),
    # The number of servers reported, by host. The key is empty for servers on no host.
    required("counts", Json(dict[str, int])),
    sa.UniqueConstraint("beginning", "after_number"),
)
_pages = usage_audit_pages.c
_LATEST_PAGE = usage_audit_pages.select().order_by(_pages.ending.desc(), _pages.after_number.desc()).limit(1)


class Span(msgspec.Struct, frozen=True):
    """When a server's last span was reported."""

    id: str
    since: float


SPANS = Records(usage_spans, Span)


class Position(NamedTuple):
    """The period that is being audited or comes next, and the number of its last audited server."""

    period: Period
    number: int

    def reported_until(self, server: Server) -> float:
        return self.period.ending if server.number <= self.number else self.period.beginning


class Log(NamedTuple):
    done: bool
    counts: Counter[str]


def load_position(connection: sa.Connection, schedule: Schedule, now: float) -> Position:
    page, last = connection.execute(_LATEST_PAGE).first(), schedule.last_complete(now)
    if page is None or page.ending < min(last.beginning, now - CATCH_UP_SECONDS):
        return Position(last, 0)
    if page.is_last:
        return Position(Period(page.ending, schedule.around(page.ending).ending), 0)
    return Position(Period(page.beginning, page.ending), page.last_number)


def audit_page(connection: sa.Connection, notifier: Notifier) -> None:
    """Report the next page of servers, if a period has ended."""
    now = notifier.request.now
    period, after = load_position(connection, notifier.settings.schedule, now)
    if now < period.ending:
        return
    undeleted = sa.select(servers.c.id).where(servers.c.deleted_at.is_(None), servers.c.number > after)
    ids = connection.scalars(undeleted.order_by(servers.c.number).limit(SERVERS_PER_PAGE)).all()
    lock_servers(connection, ids)
    page, spans = SERVERS.having(connection, "id", ids), _load_spans(connection, ids)
    counts: Counter[str] = Counter()
    for server in page:
        if server.sizes and server.deleted_at is None and (since := _span_start(server, spans)) < period.ending:
            server_events.exists(notifier, msgspec.structs.replace(server, launched_at=since), period)
            counts[server.host or ""] += 1
    numbers = {"after_number": after, "last_number": max((server.number for server in page), default=after)}
    is_last, (beginning, ending) = len(ids) < SERVERS_PER_PAGE, map(int, period)
    row = {"beginning": beginning, "ending": ending, "is_last": is_last, "counts": dict(counts), **numbers}
    try:
        connection.execute(usage_audit_pages.insert(), row)
    except sa.exc.IntegrityError as error:
        raise Conflict from error
    if is_last:
        oldest = ending - PERIODS_IN_LOG * (ending - beginning)
        connection.execute(usage_audit_pages.delete().where(_pages.ending <= oldest))


def end_spans(
    connection: sa.Connection, changes: Iterable[tuple[Server, Server]], notifier_for: Callable[[Server], Notifier]
) -> None:
    """Report the spans that these changes end. Each is a locked server, before and after this transaction."""
    if not (ended := [(old, new, notifier_for(new)) for old, new in changes if _ends_span(old, new)]):
        return
    settings, now = ended[0][2].settings, ended[0][2].request.now
    spans = _load_spans(connection, [old.id for old, _, _ in ended])
    position = load_position(connection, settings.schedule, now) if settings.audits_usage else None
    for old, new, notifier in ended:
        if new.deleted_at and not position:
            # Nova reports a deleted server only in its audit.
            continue
        since = _span_start(old, spans)
        reported = position.reported_until(old) if position else settings.schedule.around(now).beginning
        server = msgspec.structs.replace(old, launched_at=since, deleted_at=new.deleted_at)
        for period in _periods(settings.schedule, reported, since, now):
            server_events.exists(notifier, server, period)
    # A span never begins earlier than the last, even if the clock was set back.
    SPANS.save(
        connection, list(spans.values()), [Span(old.id, max(now, _span_start(old, spans))) for old, _, _ in ended]
    )


def load_log(connection: sa.Connection, period: Period) -> Log | None:
    """None if the audit of this period has not begun."""
    pages = connection.execute(usage_audit_pages.select().where(_pages.ending == int(period.ending))).all()
    counts: Counter[str] = Counter()
    for page in pages:
        counts.update(page.counts)
    return Log(any(page.is_last for page in pages), counts) if pages else None


def _ends_span(old: Server, new: Server) -> bool:
    if not old.sizes or old.deleted_at:
        return False
    changed = (old.sizes, old.image_id, old.launched_at) != (new.sizes, new.image_id, new.launched_at)
    rescue_or_shelf = old.vm_state != new.vm_state and new.vm_state in NEW_SPAN_STATES
    return changed or rescue_or_shelf or new.deleted_at is not None


def _span_start(server: Server, spans: dict[str, Span]) -> float:
    """The server's own times count too, because no span is stored while notifications are off."""
    return max(server.sizes[-1].since, server.launched_at or 0, spans[server.id].since if server.id in spans else 0)


def _load_spans(connection: sa.Connection, ids: Collection[str]) -> dict[str, Span]:
    return {span.id: span for span in SPANS.having(connection, "id", ids)}


def _periods(schedule: Schedule, reported: float, since: float, now: float) -> Iterator[Period]:
    """The periods from `reported` until now that overlap a span. The last one is cut short."""
    beginning = max(reported, schedule.around(since).beginning)
    while max(beginning, since) < now:
        ending = min(schedule.around(beginning).ending, now)
        yield Period(beginning, ending)
        beginning = ending
