"""Comparing a host's claims with the API database, to find lost reports and real inconsistencies."""

from collections.abc import Iterable, Mapping, Sequence

import sqlalchemy as sa

from wharfinger.apidb.hosts import inconsistencies, node_takeover
from wharfinger.apidb.records.claim import InconsistencyKind
from wharfinger.apidb.schema.tables import CLAIMS, claims, hosts, nodes
from wharfinger.common.db.rows import chunks
from wharfinger.common.model import LARGEST_AMOUNT, HostDescription, Power
from wharfinger.common.protocol.directions import ConductorToHost
from wharfinger.common.protocol.messages import ForgetClaims, HeldClaims, HostClaims, Outcome, QueryClaims, Report
from wharfinger.conductor.engine.events import Event, ReportMissing, ReportReceived


def compare(connection: sa.Connection, cell: str, host_claims: HostClaims) -> tuple[list[Event], list[ConductorToHost]]:
    """Returns events for the reports that differ, and messages to the host about claims that it should not have."""
    if not _is_in_cell(connection, host_claims.host_id, cell):
        return [], []
    query = sa.select(*claims.c["id", "server_id", "reported_epoch", "serial"]).where(
        claims.c.host_id == host_claims.host_id
    )
    known = {row.id: row for row in connection.execute(query.order_by(claims.c.id))}
    reports = {report.claim_id: report for report in host_claims.reports}
    events: list[Event] = []
    for claim in known.values():
        report, committed = reports.get(claim.id), (claim.reported_epoch, claim.serial)
        if report and report.rank > committed:
            events.append(ReportReceived(cell, report))
        elif claim.serial and (report is None or report.rank < committed):
            events.append(ReportMissing(claim.server_id, claim.id))
    unknown = [report for report in reports.values() if report.claim_id not in known]
    foreign = _nodes_of_other_hosts(connection, host_claims.host_id, {report.node_id for report in unknown})
    replies: list[ConductorToHost] = []
    if disowned := [report for report in unknown if report.node_id in foreign]:
        replies.append(ForgetClaims(_epochs_to_forget(connection, host_claims.host_id, disowned)))
    if unclaimed := tuple(report.claim_id for report in unknown if report.node_id not in foreign):
        replies.append(QueryClaims(unclaimed))
    return events, replies


def _epochs_to_forget(connection: sa.Connection, host_id: str, reports: Sequence[Report]) -> dict[str, int]:
    """Only a peer of a node's owner may learn about the node's claims. Any other host gets its own epoch back."""
    of_peers = node_takeover.nodes_of_peers(connection, host_id, {str(report.node_id) for report in reports})
    epochs = {
        (claim.id, claim.node_id): claim.order.epoch for claim in CLAIMS.having(connection, "node_id", sorted(of_peers))
    }
    return {
        report.claim_id: epochs.get((report.claim_id, report.node_id), LARGEST_AMOUNT)
        if report.node_id in of_peers
        else report.epoch
        for report in reports
    }


def record_held(connection: sa.Connection, cell: str, held: HeldClaims, now: float) -> None:
    if _is_in_cell(connection, held.host_id, cell):
        present = [item for item in held.reports if item.outcome is not Outcome.GONE and item.power is not Power.ABSENT]
        # The operator may have given a guest a claim since the host was asked.
        claimed = {claim.id for claim in CLAIMS.having(connection, "id", [report.claim_id for report in present])}
        unclaimed = {report.server_id for report in present if report.claim_id not in claimed}
        inconsistencies.record_and_log(connection, held.host_id, InconsistencyKind.UNCLAIMED, unclaimed, now)


def record_unknown_guests(connection: sa.Connection, described: Mapping[str, HostDescription], now: float) -> None:
    """The caller has locked these hosts."""
    inconsistent_hosts = {
        item.host_id for item in inconsistencies.load_inconsistencies(connection, "host_id", described)
    }
    for host_id, description in described.items():
        if description.unknown_guests or host_id in inconsistent_hosts:
            _record_unknown_guests(connection, host_id, description, now)


def _record_unknown_guests(connection: sa.Connection, host_id: str, description: HostDescription, now: float) -> None:
    where = description.unknown_guests_nodes
    # A guest on a reserved node, or on another host's node, blocks no claim of this host.
    harmless = {node.id for node in description.nodes if node.unavailable}
    harmless |= _nodes_of_other_hosts(connection, host_id, where.values())
    unknown = {server_id for server_id in description.unknown_guests if where.get(server_id) not in harmless}
    if unknown:
        # A host that has lost its journal does not know its own guests.
        unknown -= set(connection.scalars(sa.select(claims.c.server_id).where(claims.c.host_id == host_id)))
    inconsistencies.record_and_log(connection, host_id, InconsistencyKind.UNKNOWN_GUEST, unknown, now)


def _nodes_of_other_hosts(connection: sa.Connection, host_id: str, node_ids: Iterable[str | None]) -> set[str]:
    foreign = sa.select(nodes.c.id).where(nodes.c.host_id != host_id)
    batches = chunks(sorted(set(filter(None, node_ids))))
    return {node_id for ids in batches for node_id in connection.scalars(foreign.where(nodes.c.id.in_(ids)))}


def _is_in_cell(connection: sa.Connection, host_id: str, cell: str) -> bool:
    return bool(connection.scalar(sa.select(hosts.c.cell).where(hosts.c.id == host_id)) == cell)
