"""The conductor's answers to the operator's calls. They run on the bus's threads, and may wait for hosts."""

import threading
from concurrent.futures import ThreadPoolExecutor

from wharfinger.clients.neighbour import Refused
from wharfinger.common.actor import Runtime
from wharfinger.common.chores import AskUptime, Precache
from wharfinger.common.db.database import Database
from wharfinger.common.errors import Unreachable
from wharfinger.common.inquiries import Audit, AuditNeighbours, NextHost, Settle
from wharfinger.common.messages import Failure, Message
from wharfinger.conductor import next_host
from wharfinger.conductor.audit.auditor import Auditor
from wharfinger.conductor.audit.neighbours import NeighbourAuditor
from wharfinger.conductor.cell_listener import Commit
from wharfinger.conductor.chores import Chores
from wharfinger.conductor.links import Links
from wharfinger.conductor.ports import Network
from wharfinger.conductor.rollcall import RollCall
from wharfinger.conductor.settings import Settings
from wharfinger.conductor.settling import Settler
from wharfinger.conductor.volumes import Volumes

# With the relay's, fewer than a listener has threads.
CALLS_AT_ONCE = 4

Inquiry = Audit | AuditNeighbours | Settle | NextHost | AskUptime | Precache


class Inquiries:
    def __init__(
        self,
        settings: Settings,
        runtime: Runtime,
        database: Database,
        links: Links,
        network: Network,
        volumes: Volumes,
        commit: Commit,
    ) -> None:
        self._settings, self._runtime, self._database = settings, runtime, database
        ask, down_time = RollCall(links).of, settings.service_down_time
        readers = ThreadPoolExecutor(CALLS_AT_ONCE, "audit")
        self._auditor = Auditor(database, ask, runtime.now, down_time, readers.submit)
        self._neighbours = NeighbourAuditor(database, network, volumes if settings.has_volumes else None)
        self._settler = Settler(database, ask, network, volumes, commit, runtime, down_time)
        self._chores = Chores(database, links, runtime, settings.transfer_timeout)
        self._slots = threading.BoundedSemaphore(CALLS_AT_ONCE)

    def answer(self, query: Inquiry) -> Message:
        if isinstance(query, NextHost):
            parts = query.server_id, self._settings, self._runtime
            return self._database.snapshot(lambda connection: next_host.question(connection, *parts))
        if isinstance(query, Precache):
            return self._chores.precache(query)
        if not self._slots.acquire(blocking=False):
            return Failure("The conductor is busy asking other hosts. Try again shortly.")
        try:
            if isinstance(query, AskUptime):
                return self._chores.uptime(query)
            if isinstance(query, AuditNeighbours):
                return self._audit_neighbours(query)
            return self._auditor.page(query.after) if isinstance(query, Audit) else self._settler.settle(query)
        finally:
            self._slots.release()

    def _audit_neighbours(self, query: AuditNeighbours) -> Message:
        try:
            return self._neighbours.page(query.after)
        except (Refused, Unreachable) as error:
            return Failure(f"Ports and volumes could not be compared: {error}")
