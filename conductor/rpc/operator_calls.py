"""The conductor's answers to the operator's calls. They run on the bus's threads, and may wait for hosts."""

import threading
from concurrent.futures import ThreadPoolExecutor

from wharfinger.clients.neighbour import Refused
from wharfinger.common.concurrency.actor import Runtime
from wharfinger.common.db.database import Database
from wharfinger.common.errors import Unreachable
from wharfinger.common.protocol.directions import ReplyFromConductor
from wharfinger.common.protocol.host_calls import GetUptime, Precache
from wharfinger.common.protocol.messages import Failure
from wharfinger.common.protocol.operator_calls import Audit, AuditNeighbours, NextHost, ResolveGuest
from wharfinger.conductor.audit.auditor import Auditor
from wharfinger.conductor.audit.guest_listing import GuestListing
from wharfinger.conductor.audit.port_and_volume_checks import NeighbourAuditor
from wharfinger.conductor.cells.buses import CellBuses
from wharfinger.conductor.cells.listener import Commit
from wharfinger.conductor.engine.settings import Settings
from wharfinger.conductor.reconcilers.ports import Network
from wharfinger.conductor.reconcilers.volumes import Volumes
from wharfinger.conductor.restore.resolve import Resolver
from wharfinger.conductor.rpc import scheduler_request
from wharfinger.conductor.rpc.host_calls import HostCalls

# Together with the guest calls, this must be fewer than a listener's threads.
CALLS_AT_ONCE = 4

OperatorCall = Audit | AuditNeighbours | ResolveGuest | NextHost | GetUptime | Precache


class OperatorCalls:
    def __init__(
        self,
        settings: Settings,
        runtime: Runtime,
        database: Database,
        buses: CellBuses,
        network: Network,
        volumes: Volumes,
        commit: Commit,
    ) -> None:
        self._settings, self._runtime, self._database = settings, runtime, database
        ask, down_time = GuestListing(buses).of, settings.service_down_time
        readers = ThreadPoolExecutor(CALLS_AT_ONCE, "audit")
        self._auditor = Auditor(database, ask, runtime.now, down_time, readers.submit)
        self._neighbours = NeighbourAuditor(database, network, volumes if settings.has_volumes else None)
        self._resolver = Resolver(database, ask, network, volumes, commit, runtime, down_time)
        self._host_calls = HostCalls(database, buses, runtime, settings)
        self._slots = threading.BoundedSemaphore(CALLS_AT_ONCE)

    def answer(self, query: OperatorCall) -> ReplyFromConductor:
        if isinstance(query, NextHost):
            parts = query.server_id, self._settings
            return self._database.snapshot(lambda connection: scheduler_request.build_request(connection, *parts))
        if isinstance(query, Precache):
            return self._host_calls.precache(query)
        if not self._slots.acquire(blocking=False):
            return Failure("The conductor is busy asking other hosts. Try again shortly.")
        try:
            if isinstance(query, GetUptime):
                return self._host_calls.uptime(query)
            if isinstance(query, AuditNeighbours):
                return self._audit_neighbours(query)
            return self._auditor.page(query.after) if isinstance(query, Audit) else self._resolver.resolve(query)
        finally:
            self._slots.release()

    def _audit_neighbours(self, query: AuditNeighbours) -> ReplyFromConductor:
        try:
            return self._neighbours.page(query.after)
        except (Refused, Unreachable) as error:
            return Failure(f"Ports and volumes could not be compared: {error}")
