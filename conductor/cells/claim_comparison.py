"""Finding where a host and the API database differ: by news that was lost, or in a way that no loss explains."""

from collections.abc import Iterable, Mapping

import sqlalchemy as sa

from wharfinger.apidb.hosts import inconsistencies
from wharfinger.apidb.schema.tables import CLAIMS, claims, hosts, nodes
from wharfinger.common.db.rows import chunks
from wharfinger.common.model import LARGEST_AMOUNT, HostDescription, Power
from wharfinger.common.protocol.messages import Disown, Held, HostClaims, Inquire, Message, Outcome
from wharfinger.conductor.engine.events import Event, Missed, Reported


def compare(connection: sa.Connection, cell: str, census: HostClaims) -> tuple[list[Event], list[Message]]:
    """Returns what has not been committed yet, and what to say to the host about claims that are not its own."""
    if not _is_in_cell(connection, census.host_id, cell):
        return [], []
    query = sa.select(*claims.c["id", "server_id", "reported_epoch", "serial"]).where(
        claims.c.host_id == census.host_id
    )
    known = {row.id: row for row in connection.execute(query.order_by(claims.c.id))}
    reports = {report.claim_id: report for report in census.reports}
    events: list[Event] = []
    for claim in known.values():
        report, committed = reports.get(claim.id), (claim.reported_epoch, claim.serial)
        if report and report.rank > committed:
            events.append(Reported(cell, report))
        elif claim.serial and (report is None or report.rank < committed):
            events.append(Missed(claim.server_id, claim.id))
    unknown = [report for report in reports.values() if report.claim_id not in known]
    passed = _of_other_hosts(connection, census.host_id, {report.node_id for report in unknown})
    replies: list[Message] = []
    if disowned := {report.claim_id: LARGEST_AMOUNT for report in unknown if report.node_id in passed}:
        disowned |= {claim.id: claim.epoch for claim in CLAIMS.having(connection, "id", sorted(disowned))}
        replies.append(Disown(disowned))
    if unclaimed := tuple(report.claim_id for report in unknown if report.node_id not in passed):
        replies.append(Inquire(unclaimed))
    return events, replies


def record_held(connection: sa.Connection, cell: str, held: Held, now: float) -> None:
    if _is_in_cell(connection, held.host_id, cell):
        there = [item for item in held.reports if item.outcome is not Outcome.GONE and item.power is not Power.ABSENT]
        # The operator may have given one a claim since the host was asked.
        claimed = {claim.id for claim in CLAIMS.having(connection, "id", [report.claim_id for report in there])}
        unclaimed = {report.server_id for report in there if report.claim_id not in claimed}
        inconsistencies.record_and_log(connection, held.host_id, inconsistencies.Kind.UNCLAIMED, unclaimed, now)


def record_strangers(connection: sa.Connection, described: Mapping[str, HostDescription], now: float) -> None:
    """The caller has locked these hosts."""
    doubted = {doubt.host_id for doubt in inconsistencies.load_inconsistencies(connection, "host_id", described)}
    for host_id, description in described.items():
        if description.unknown_guests or host_id in doubted:
            _record_strangers(connection, host_id, description, now)


def _record_strangers(connection: sa.Connection, host_id: str, description: HostDescription, now: float) -> None:
    where = description.unknown_guests_nodes
    # On a node that is reserved, or that another host owns, a guest is in the way of no claim of this host's.
    harmless = {node.id for node in description.nodes if node.unavailable}
    harmless |= _of_other_hosts(connection, host_id, where.values())
    strangers = {server_id for server_id in description.unknown_guests if where.get(server_id) not in harmless}
    if strangers:
        # A host that has lost its journal does not know its own guests.
        strangers -= set(connection.scalars(sa.select(claims.c.server_id).where(claims.c.host_id == host_id)))
    inconsistencies.record_and_log(connection, host_id, inconsistencies.Kind.STRANGER, strangers, now)


def _of_other_hosts(connection: sa.Connection, host_id: str, node_ids: Iterable[str | None]) -> set[str]:
    foreign = sa.select(nodes.c.id).where(nodes.c.host_id != host_id)
    batches = chunks(sorted(set(filter(None, node_ids))))
    return {node_id for ids in batches for node_id in connection.scalars(foreign.where(nodes.c.id.in_(ids)))}


def _is_in_cell(connection: sa.Connection, host_id: str, cell: str) -> bool:
    return bool(connection.scalar(sa.select(hosts.c.cell).where(hosts.c.id == host_id)) == cell)
