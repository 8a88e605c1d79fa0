"""What is known of a guest that an operator wants settled, and what forbids keeping or removing it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import sqlalchemy as sa

from wharfinger.apidb.hosts import inconsistencies
from wharfinger.apidb.schema.records import Claim, Operation, Server
from wharfinger.apidb.schema.tables import CLAIMS, OPERATIONS
from wharfinger.apidb.servers import kinds
from wharfinger.apidb.servers.queries import find_server
from wharfinger.common.model import Power
from wharfinger.common.protocol.operator_calls import Settle, Sighting
from wharfinger.conductor.audit.guest_listing import Answer
from wharfinger.conductor.audit.snapshot import Host


class Refusal(Exception):
    def __init__(self, message: str, status: int = 409) -> None:
        super().__init__(message)
        self.status = status


class Books(NamedTuple):
    server: Server | None
    operation: Operation | None
    claims: dict[str, Claim]
    doubts: list[inconsistencies.Inconsistency]


@dataclass(frozen=True)
class Case:
    word: Settle
    host: Host
    books: Books
    # The server's guests on this host, and those of them that have no claim.
    guests: list[Sighting]
    strays: list[Sighting]
    # From each host that has a claim of the server's, or a doubt about it.
    answers: Mapping[str, Answer]
    names: Mapping[str, str]

    @property
    def in_doubt(self) -> bool:
        return any(doubt.host_id == self.host.id and not doubt.settled for doubt in self.books.doubts)


def load_books(connection: sa.Connection, server_id: str) -> Books:
    return Books(
        find_server(connection, server_id),
        next(iter(OPERATIONS.having(connection, "active_for", [server_id])), None),
        {claim.id: claim for claim in CLAIMS.having(connection, "server_id", [server_id])},
        inconsistencies.load_inconsistencies(connection, "server_id", [server_id]),
    )


def gist(books: Books) -> object:
    """All that a decision rests on."""
    claims = {claim.id: (claim.releasing, claim.epoch > 0) for claim in books.claims.values()}
    return books.server and (books.server.deleted_at,), books.operation and books.operation.id, claims


def check_keeping(case: Case, guest: Sighting) -> None:
    server, operation = case.books.server, case.books.operation
    if guest.power is Power.ABSENT:
        raise Refusal("Only part of a guest is left, which cannot be kept.")
    if (server and server.deleted_at) or (operation and operation.kind == kinds.DELETE.operation):
        raise Refusal("Its server has been deleted, so the guest can only be removed.")
    for claim in case.books.claims.values():
        if claim.epoch and not (claim.releasing or case.word.replace):
            answer, name = case.answers[claim.host_id], case.names[claim.host_id]
            if isinstance(answer, str):
                raise Refusal(f"The server may have a guest on {name} too. {answer} With --replace, that is given up.")
            if any(other.claim_id in (claim.id, None) for other in answer):
                raise Refusal(f"The server has another guest on {name}. With --replace, that one is destroyed.")


def check_removing(case: Case, guest: Sighting) -> None:
    disks_id = guest.origin.disks_id if guest.origin else None
    if any(claim.disks_id == disks_id and not claim.releasing for claim in case.books.claims.values()):
        return
    for host_id, answer in case.answers.items():
        for other in () if isinstance(answer, str) else answer:
            unclaimed = other.claim_id != guest.claim_id and other.claim_id not in case.books.claims
            if unclaimed and other.origin and other.origin.disks_id == disks_id:
                raise Refusal(f"A guest on {case.names[host_id]} uses the same disks. Keep one of the two first.")
