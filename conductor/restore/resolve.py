"""Carrying out the operator's decision to keep or remove one guest after a restore.

As in an audit, the host is asked both before and after the database is read. This avoids adopting a guest that has just
been destroyed and whose claim has just been released.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from wharfinger.apidb.hosts import inconsistencies
from wharfinger.apidb.hosts.nodes import load_sites
from wharfinger.apidb.paging import equals
from wharfinger.apidb.records.attachment import Phase
from wharfinger.apidb.records.server import Request, Server
from wharfinger.apidb.schema.server_locks import lock_servers
from wharfinger.apidb.schema.tables import CLAIMS, hosts
from wharfinger.apidb.servers import store
from wharfinger.apidb.servers.server_records import ServerRecords
from wharfinger.clients.neighbour import Refused
from wharfinger.common.concurrency.actor import Runtime
from wharfinger.common.db.database import Conflict, Database, Work
from wharfinger.common.protocol.messages import Wake
from wharfinger.common.protocol.operator_calls import GuestResolved, ListedGuest, ResolveGuest
from wharfinger.conductor.audit.guest_listing import Answer
from wharfinger.conductor.audit.snapshot import Host, load_hosts
from wharfinger.conductor.cells.listener import Commit
from wharfinger.conductor.engine.events import Event, OperatorDecision
from wharfinger.conductor.reconcilers.ports import Network
from wharfinger.conductor.reconcilers.volumes import Volumes
from wharfinger.conductor.restore import rebuild_records
from wharfinger.conductor.restore.evidence import (
    Case,
    Refusal,
    check_keeping,
    check_removing,
    fingerprint,
    load_records,
)

_Work = Work[Sequence[Event]]


@dataclass(frozen=True)
class Resolver:
    database: Database
    ask: Callable[[Sequence[Host], str], Mapping[str, Answer]]
    network: Network
    volumes: Volumes
    commit: Commit
    runtime: Runtime
    down_time: float

    def resolve(self, decision: ResolveGuest) -> GuestResolved:
        try:
            return GuestResolved(message=self._decide(self._gather_evidence(decision)))
        except Refusal as refusal:
            return GuestResolved(status=refusal.status, message=str(refusal))

    def _gather_evidence(self, decision: ResolveGuest) -> Case:
        named = self.database.read(lambda db: load_hosts(db, equals(hosts.c.name, decision.host), ~hosts.c.removed))
        if not named:
            raise Refusal(f"Compute host {decision.host} could not be found.", 404)
        host = named[0]
        earlier = {guest.claim_id for guest in _require_guests(host, self._ask(named, decision))}
        records = self.database.snapshot(functools.partial(load_records, server_id=decision.server_id))
        ids = {
            host.id,
            *(claim.host_id for claim in records.claims.values()),
            *(item.host_id for item in records.inconsistencies),
        }
        involved = self.database.read(lambda db: load_hosts(db, hosts.c.id.in_(sorted(ids))))
        answers = self._ask(involved, decision)
        # A host's word about a claim on another host counts for nothing.
        earlier -= {claim.id for claim in records.claims.values() if claim.host_id != host.id}
        guests = [guest for guest in _require_guests(host, answers) if guest.claim_id in earlier]
        claimed = any(claim.host_id == host.id for claim in records.claims.values())
        unclaimed_guests = [
            guest for guest in guests if guest.claim_id not in records.claims and (guest.claim_id or not claimed)
        ]
        return Case(
            decision, host, records, guests, unclaimed_guests, answers, {item.id: item.name for item in involved}
        )

    def _ask(self, some: Sequence[Host], decision: ResolveGuest) -> Mapping[str, Answer]:
        silent = {host.id: why for host in some if (why := host.unreachable_reason(self.runtime.now(), self.down_time))}
        return {**silent, **self.ask([host for host in some if host.id not in silent], decision.server_id)}

    def _decide(self, case: Case) -> str:
        decision = case.decision
        selected = [guest for guest in case.unclaimed_guests if decision.claim_id in (None, guest.claim_id)]
        if len(selected) > 1 or (case.unclaimed_guests and not selected):
            listed = ", ".join(str(guest.claim_id) for guest in case.unclaimed_guests)
            raise Refusal(f"Use --claim to choose a guest of {decision.server_id} on {decision.host}: {listed}.")
        if selected:
            guest = selected[0]
            return self._resolve_unclaimed(case, guest) if guest.origin and guest.claim_id else self._tolerate(case)
        return self._accept_host_state(case) if case.guests else self._accept_loss(case)

    def _resolve_unclaimed(self, case: Case, guest: ListedGuest) -> str:
        decision, records, origin, now = case.decision, case.records, guest.origin, self.runtime.now()
        assert origin
        (check_keeping if decision.keep else check_removing)(case, guest)
        rule = self._decision_work(case, guest)

        def work(connection: sa.Connection) -> Sequence[Event]:
            site = load_sites(connection, [origin.node_id]).get(origin.node_id)
            if site is None or site.host_id != case.host.id:
                raise Refusal(f"The guest is on the node {origin.node_id}, which {decision.host} does not own.")
            if CLAIMS.having(connection, "id", [guest.claim_id]):
                raise Refusal(f"The guest has the claim ID of another server, so remove it on {decision.host} by hand.")
            if records.server is None:
                _insert(connection, rebuild_records.server_of(decision, origin, now))
            if decision.keep:
                # When these hosts answer the destroy orders, they may report other orders that the restore lost.
                for host_id in sorted({claim.host_id for claim in records.claims.values()}):
                    inconsistencies.trust_host(connection, host_id, decision.server_id, now)
            if len(case.unclaimed_guests) == 1:
                inconsistencies.dismiss(connection, case.host.id, decision.server_id, inconsistencies.ABOUT_GUESTS, now)
            return rule(connection)

        self._commit(case, work)
        if decision.keep:
            return f"Kept on {decision.host} as the server {origin.name} ({origin.flavor.name}), with its claim."
        return f"{decision.host} will destroy the guest of {origin.name}, which holds a claim until then."

    def _tolerate(self, case: Case) -> str:
        decision = case.decision
        if not decision.keep:
            raise Refusal(f"{decision.host} knows of no order that created this guest, so remove it there by hand.")
        self._commit(case, self._resolution_work(case, inconsistencies.allow_unknown_guest))
        return (
            f"It stays on {decision.host}. No known order created it, so it has no claim, and the audit still lists it."
        )

    def _accept_host_state(self, case: Case) -> str:
        decision, records, claims = case.decision, case.records, case.records.claims
        ahead = [
            item for item in case.guests if item.claim_id in claims and item.epoch > claims[item.claim_id].order.epoch
        ]
        if not (ahead or case.is_quarantined):
            raise Refusal(
                f"There is nothing to resolve: the guest of {decision.server_id} on {decision.host} has its claim."
            )
        if not decision.keep:
            raise Refusal(f"This is the server's own guest. Keep it, and then delete the server {decision.server_id}.")
        # If an operation is active, it determines the guest's state.
        current_claim = records.server.claim_id if records.server and not records.operation else None
        works = [
            self._decision_work(case, guest) for guest in ahead if guest.origin and guest.claim_id == current_claim
        ]
        works.append(self._resolution_work(case, inconsistencies.trust_host))
        self._commit(case, lambda connection: [event for work in works for event in work(connection)])
        return f"Kept on {decision.host}, in the state that the host reports."

    def _accept_loss(self, case: Case) -> str:
        decision = case.decision
        if decision.keep or not case.is_quarantined:
            advice = " Remove it to accept the loss." if case.is_quarantined else ""
            raise Refusal(f"{decision.host} has no guest of {decision.server_id}.{advice}", 404)
        self._commit(case, self._resolution_work(case, inconsistencies.trust_host))
        return f"The guest is already gone from {decision.host}. Any claim that it has there will be released."

    def _resolution_work(self, case: Case, settle: Callable[[sa.Connection, str, str, float], None]) -> _Work:
        def work(connection: sa.Connection) -> Sequence[Event]:
            host_id, server_id, now = case.host.id, case.decision.server_id, self.runtime.now()
            settle(connection, host_id, server_id, now)
            if not case.unclaimed_guests:
                inconsistencies.dismiss(connection, host_id, server_id, inconsistencies.ABOUT_GUESTS, now)
            return [Wake(server_id)] if case.records.server else []

        return work

    def _decision_work(self, case: Case, guest: ListedGuest) -> _Work:
        """Neutron and Cinder are called here, outside the transaction that is returned."""
        decision, origin, now = case.decision, guest.origin, self.runtime.now()
        assert origin
        try:
            devices = rebuild_records.Devices.find(self.network, self.volumes, decision.server_id, origin)
        except Refused as refusal:
            raise Refusal(f"The guest's ports and volumes cannot be looked up: {refusal.message}") from None
        ruled = OperatorDecision(
            keep=decision.keep,
            claim=rebuild_records.claim_of(decision, case.host.id, guest, origin, now),
            flavor=origin.flavor,
            image=origin.image,
            volumes=devices.states(case.host.name),
            request=Request(id=decision.request_id, user_id=decision.user_id, project_id=decision.project_id, now=now),
        )

        def work(connection: sa.Connection) -> Sequence[Event]:
            if other := devices.holder(connection, decision.server_id):
                raise Refusal(
                    f"The database gives {other.resource_id} to {other.server_id}. Resolve that server first."
                )
            # Removing this guest must not free ports that the server's other guest may be using.
            own = devices if decision.keep or case.records.server is None else devices._replace(ports=())
            own.record(
                connection,
                decision.server_id,
                Phase.ATTACHED if decision.keep else Phase.DETACHING,
                self.runtime.new_id,
            )
            return [ruled]

        return work

    def _commit(self, case: Case, work: _Work) -> None:
        def guarded(connection: sa.Connection) -> Sequence[Event]:
            lock_servers(connection, [case.decision.server_id])
            if fingerprint(load_records(connection, case.decision.server_id)) != fingerprint(case.records):
                raise Refusal("The server has changed meanwhile. Audit it again.")
            return work(connection)

        self.commit(guarded)


def _require_guests(host: Host, answers: Mapping[str, Answer]) -> Sequence[ListedGuest]:
    if isinstance(answer := answers.get(host.id, "It has been removed."), str):
        raise Refusal(f"{host.name} cannot be asked about its guests. {answer}")
    return answer


def _insert(connection: sa.Connection, server: Server) -> None:
    try:
        store.save(connection, [], [ServerRecords(server=server)])
    except sa.exc.IntegrityError as error:
        raise Conflict from error
