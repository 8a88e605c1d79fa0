"""The operator's word on one guest after a restore: keep it, or remove it.

The host is asked both before and after the books are read, as in an audit, so that no guest is adopted whose claim has
only just been released with it.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from wharfinger.apidb.hosts import inconsistencies
from wharfinger.apidb.hosts.nodes import load_sites
from wharfinger.apidb.paging import equals
from wharfinger.apidb.schema.records import Phase, Request, Server
from wharfinger.apidb.schema.tables import SERVERS, hosts
from wharfinger.apidb.servers.requests import lock_servers
from wharfinger.clients.neighbour import Refused
from wharfinger.common.concurrency.actor import Runtime
from wharfinger.common.db.database import Conflict, Database, Work
from wharfinger.common.protocol.messages import Wake
from wharfinger.common.protocol.operator_calls import Settle, Settled, Sighting
from wharfinger.conductor.audit.guest_listing import Answer
from wharfinger.conductor.audit.snapshot import Host, load_hosts
from wharfinger.conductor.cells.listener import Commit
from wharfinger.conductor.engine.events import Event, Ruled
from wharfinger.conductor.reconcilers.ports import Network
from wharfinger.conductor.reconcilers.volumes import Volumes
from wharfinger.conductor.restore import rebuild_records
from wharfinger.conductor.restore.evidence import Case, Refusal, check_keeping, check_removing, gist, load_books

_Work = Work[Sequence[Event]]


@dataclass(frozen=True)
class Settler:
    database: Database
    ask: Callable[[Sequence[Host], str], Mapping[str, Answer]]
    network: Network
    volumes: Volumes
    commit: Commit
    runtime: Runtime
    down_time: float

    def settle(self, word: Settle) -> Settled:
        try:
            return Settled(message=self._decide(self._investigate(word)))
        except Refusal as refusal:
            return Settled(status=refusal.status, message=str(refusal))

    def _investigate(self, word: Settle) -> Case:
        named = self.database.read(lambda db: load_hosts(db, equals(hosts.c.name, word.host), ~hosts.c.removed))
        if not named:
            raise Refusal(f"Compute host {word.host} could not be found.", 404)
        host = named[0]
        earlier = {guest.claim_id for guest in _heard(host, self._ask(named, word))}
        books = self.database.snapshot(functools.partial(load_books, server_id=word.server_id))
        ids = {host.id, *(claim.host_id for claim in books.claims.values()), *(item.host_id for item in books.doubts)}
        involved = self.database.read(lambda db: load_hosts(db, hosts.c.id.in_(sorted(ids))))
        answers = self._ask(involved, word)
        guests = [guest for guest in _heard(host, answers) if guest.claim_id in earlier]
        claimed = any(claim.host_id == host.id for claim in books.claims.values())
        strays = [guest for guest in guests if guest.claim_id not in books.claims and (guest.claim_id or not claimed)]
        return Case(word, host, books, guests, strays, answers, {item.id: item.name for item in involved})

    def _ask(self, some: Sequence[Host], word: Settle) -> Mapping[str, Answer]:
        silent = {host.id: why for host in some if (why := host.silence(self.runtime.now(), self.down_time))}
        return {**silent, **self.ask([host for host in some if host.id not in silent], word.server_id)}

    def _decide(self, case: Case) -> str:
        word = case.word
        meant = [guest for guest in case.strays if word.claim_id in (None, guest.claim_id)]
        if len(meant) > 1 or (case.strays and not meant):
            listed = ", ".join(str(guest.claim_id) for guest in case.strays)
            raise Refusal(f"Say with --claim which guest of {word.server_id} on {word.host} is meant: {listed}.")
        if meant:
            return self._rule_on_stray(case, meant[0]) if meant[0].origin else self._tolerate(case)
        return self._believe_host(case) if case.guests else self._accept_loss(case)

    def _rule_on_stray(self, case: Case, guest: Sighting) -> str:
        word, books, origin, now = case.word, case.books, guest.origin, self.runtime.now()
        assert origin
        (check_keeping if word.keep else check_removing)(case, guest)
        rule = self._ruling(case, guest)

        def work(connection: sa.Connection) -> Sequence[Event]:
            site = load_sites(connection, [origin.node_id]).get(origin.node_id)
            if site is None or site.host_id != case.host.id:
                raise Refusal(f"The guest is on the node {origin.node_id}, which {word.host} does not own.")
            if books.server is None:
                _insert(connection, rebuild_records.server_of(word, origin, now))
            if word.keep:
                # Their hosts may answer the destroys with news of orders that were forgotten too.
                for host_id in sorted({claim.host_id for claim in books.claims.values()}):
                    inconsistencies.side_with_host(connection, host_id, word.server_id, now)
            if len(case.strays) == 1:
                inconsistencies.dismiss(connection, case.host.id, word.server_id, inconsistencies.ABOUT_GUESTS, now)
            return rule(connection)

        self._commit(case, work)
        if word.keep:
            return f"Kept on {word.host} as the server {origin.name} ({origin.flavor.name}), with its claim."
        return f"{word.host} will destroy the guest of {origin.name}, which holds a claim until then."

    def _tolerate(self, case: Case) -> str:
        word = case.word
        if not word.keep:
            raise Refusal(f"{word.host} knows of no order that made this guest, so remove it there by hand.")
        self._commit(case, self._just(case, inconsistencies.tolerate))
        return f"It stays on {word.host}. No known order made it, so it has no claim, and the audit still lists it."

    def _believe_host(self, case: Case) -> str:
        word, books, claims = case.word, case.books, case.books.claims
        ahead = [item for item in case.guests if item.claim_id in claims and item.epoch > claims[item.claim_id].epoch]
        if not (ahead or case.in_doubt):
            raise Refusal(f"There is nothing to settle: the guest of {word.server_id} on {word.host} has its claim.")
        if not word.keep:
            raise Refusal(f"This is the server's own guest. Keep it, and then delete the server {word.server_id}.")
        # An operation under way has its own say in what the guest is.
        home = books.server.claim_id if books.server and not books.operation else None
        works = [self._ruling(case, guest) for guest in ahead if guest.origin and guest.claim_id == home]
        works.append(self._just(case, inconsistencies.side_with_host))
        self._commit(case, lambda connection: [event for work in works for event in work(connection)])
        return f"Kept on {word.host}, whose word on the guest is believed."

    def _accept_loss(self, case: Case) -> str:
        word = case.word
        if word.keep or not case.in_doubt:
            advice = " Removing it accepts that." if case.in_doubt else ""
            raise Refusal(f"{word.host} has no guest of {word.server_id}.{advice}", 404)
        self._commit(case, self._just(case, inconsistencies.side_with_host))
        return f"The guest had gone from {word.host} already. Any claim of it there will be released."

    def _just(self, case: Case, settle: Callable[[sa.Connection, str, str, float], None]) -> _Work:
        def work(connection: sa.Connection) -> Sequence[Event]:
            host_id, server_id, now = case.host.id, case.word.server_id, self.runtime.now()
            settle(connection, host_id, server_id, now)
            if not case.strays:
                inconsistencies.dismiss(connection, host_id, server_id, inconsistencies.ABOUT_GUESTS, now)
            return [Wake(server_id)] if case.books.server else []

        return work

    def _ruling(self, case: Case, guest: Sighting) -> _Work:
        """The neighbour services are asked now, and not inside the transaction."""
        word, origin, now = case.word, guest.origin, self.runtime.now()
        assert origin
        try:
            devices = rebuild_records.Devices.find(self.network, self.volumes, word.server_id, origin)
        except Refused as refusal:
            raise Refusal(f"The guest's ports and volumes cannot be looked up: {refusal.message}") from None
        ruled = Ruled(
            keep=word.keep,
            claim=rebuild_records.claim_of(word, case.host.id, guest, origin, now),
            flavor=origin.flavor,
            image=origin.image,
            volumes=devices.states(case.host.name),
            request=Request(id=word.request_id, user_id=word.user_id, project_id=word.project_id, now=now),
        )

        def work(connection: sa.Connection) -> Sequence[Event]:
            if other := devices.holder(connection, word.server_id):
                raise Refusal(f"The database gives {other.resource_id} to {other.server_id}. Settle that one first.")
            # Ports that a server's other guest may have are not for this one's removal to free.
            own = devices if word.keep or case.books.server is None else devices._replace(ports=())
            own.record(connection, word.server_id, Phase.KEPT if word.keep else Phase.LEAVING, self.runtime.new_id)
            return [ruled]

        return work

    def _commit(self, case: Case, work: _Work) -> None:
        def guarded(connection: sa.Connection) -> Sequence[Event]:
            lock_servers(connection, [case.word.server_id])
            if gist(load_books(connection, case.word.server_id)) != gist(case.books):
                raise Refusal("The server has changed meanwhile. Audit it again.")
            return work(connection)

        self.commit(guarded)


def _heard(host: Host, answers: Mapping[str, Answer]) -> Sequence[Sighting]:
    if isinstance(answer := answers.get(host.id, "It has been removed."), str):
        raise Refusal(f"{host.name} cannot be asked about its guests. {answer}")
    return answer


def _insert(connection: sa.Connection, server: Server) -> None:
    try:
        SERVERS.insert(connection, [server])
    except sa.exc.IntegrityError as error:
        raise Conflict from error
