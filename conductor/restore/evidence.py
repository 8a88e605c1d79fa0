"""What is known about a guest that an operator wants to resolve, and the checks before keeping or removing it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import sqlalchemy as sa

from wharfinger.apidb.hosts import inconsistencies
from wharfinger.apidb.records.claim import Claim, Inconsistency
from wharfinger.apidb.records.operation import Operation
from wharfinger.apidb.records.server import Server
from wharfinger.apidb.schema.tables import CLAIMS, OPERATIONS
from wharfinger.apidb.servers import commands
from wharfinger.apidb.servers.queries import find_server
from wharfinger.common.model import Power
from wharfinger.common.protocol.operator_calls import ListedGuest, ResolveGuest
from wharfinger.conductor.audit.guest_listing import Answer
from wharfinger.conductor.audit.snapshot import Host


class Refusal(Exception):
    """The operator's decision cannot be carried out. `status` is the HTTP status for the response."""

    def __init__(self, message: str, status: int = 409) -> None:
        super().__init__(message)
        self.status = status


class ServerRecords(NamedTuple):
    """What the API database holds about one server."""

    server: Server | None
    operation: Operation | None
    claims: dict[str, Claim]
    inconsistencies: list[Inconsistency]


@dataclass(frozen=True)
class Case:
    """The operator's decision, with what the database and the hosts say about the server."""

    decision: ResolveGuest
    host: Host
    records: ServerRecords
    # The server's guests on this host, and those of them that have no claim.
    guests: list[ListedGuest]
    unclaimed_guests: list[ListedGuest]
    # From each host that has a claim of the server, or an inconsistency about it.
    answers: Mapping[str, Answer]
    names: Mapping[str, str]

    @property
    def is_quarantined(self) -> bool:
        return any(
            inconsistency.host_id == self.host.id and not inconsistency.settled
            for inconsistency in self.records.inconsistencies
        )


def load_records(connection: sa.Connection, server_id: str) -> ServerRecords:
    return ServerRecords(
        find_server(connection, server_id),
        next(iter(OPERATIONS.having(connection, "active_for", [server_id])), None),
        {claim.id: claim for claim in CLAIMS.having(connection, "server_id", [server_id])},
        inconsistencies.load_inconsistencies(connection, "server_id", [server_id]),
    )


def fingerprint(records: ServerRecords) -> object:
    """The values that a decision depends on, for detecting a concurrent change."""
    claims = {claim.id: (claim.releasing, claim.order.epoch > 0) for claim in records.claims.values()}
    return records.server and (records.server.deleted_at,), records.operation and records.operation.id, claims


def check_keeping(case: Case, guest: ListedGuest) -> None:
    server, operation = case.records.server, case.records.operation
    if guest.power is Power.ABSENT:
        raise Refusal("Only part of a guest is left, which cannot be kept.")
    if guest.power is Power.HELD:
        raise Refusal("It is the copy of an unfinished live migration, which cannot be kept.")
    if (server and server.deleted_at) or (operation and operation.kind == commands.Delete.kind):
        raise Refusal("Its server has been deleted, so the guest can only be removed.")
    for claim in case.records.claims.values():
        if claim.order.epoch and not (claim.releasing or case.decision.replace):
            answer, name = case.answers[claim.host_id], case.names[claim.host_id]
            if isinstance(answer, str):
                raise Refusal(f"The server may have a guest on {name} too. {answer} Use --replace to abandon it.")
            if any(other.claim_id in (claim.id, None) for other in answer):
                raise Refusal(f"The server has another guest on {name}. With --replace, that one is destroyed.")


def check_removing(case: Case, guest: ListedGuest) -> None:
    disks_id = guest.origin.disks_id if guest.origin else None
    if any(claim.disks_id == disks_id and not claim.releasing for claim in case.records.claims.values()):
        return
    for host_id, answer in case.answers.items():
        for other in () if isinstance(answer, str) else answer:
            unclaimed = other.claim_id != guest.claim_id and other.claim_id not in case.records.claims
            if unclaimed and other.origin and other.origin.disks_id == disks_id:
                raise Refusal(f"A guest on {case.names[host_id]} uses the same disks. Keep one of the two first.")
