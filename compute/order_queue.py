"""The host's order queue.

It runs one order per claim at a time, and ignores orders with an old epoch or from before the host last went down.
"""

import contextlib
import dataclasses
import functools
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from wharfinger.clients.vendordata import VendorData
from wharfinger.common import actions
from wharfinger.common.actions import CheckPower, SendLive, Urge
from wharfinger.common.concurrency.actor import Runtime
from wharfinger.common.protocol.messages import Order, Outcome, Report
from wharfinger.compute import driver_calls, guest_listing
from wharfinger.compute.journal import Entry, Journal, JournalFailed
from wharfinger.compute.report_batching import ResultBatcher
from wharfinger.compute.worker_pools import WorkerPool, pool_of
from wharfinger.drivers.base import Driver

TIMED_OUT = "The live migration was aborted, since it did not finish in time."


class OrderQueue:
    def __init__(
        self,
        host_id: str,
        driver: Driver,
        journal: Journal,
        runtime: Runtime,
        limits: Mapping[WorkerPool, int],
        vendor_data: VendorData | None = None,
    ) -> None:
        self._host_id = host_id
        self._driver = driver
        self._vendor_data = vendor_data
        self._journal = journal
        self._runtime = runtime
        self._workers = {pool: runtime.workers(pool, limit) for pool, limit in limits.items()}
        self._free = Counter(limits)
        self._batcher = ResultBatcher()
        # By claim. A newer order replaces one that has not begun.
        self._waiting: dict[str, tuple[Order, WorkerPool]] = {}
        self._running: dict[str, tuple[Order, WorkerPool]] = {}
        # Results not yet written to the journal. Their claims stay busy, or the orders would be executed again.
        self._unwritten: dict[str, driver_calls.OrderResult] = {}
        # None while the hypervisor cannot be seen.
        self.boot_id: str | None = None

    @property
    def has_unwritten(self) -> bool:
        return bool(self._unwritten)

    def is_busy(self, claim_id: str) -> bool:
        return claim_id in self._running or claim_id in self._waiting or claim_id in self._unwritten

    def has_newer_order(self, claim_id: str) -> bool:
        return claim_id in self._running and claim_id in self._waiting

    def forget_claims(self, epochs: Mapping[str, int]) -> None:
        """Forget claims, except those with a newer order: a node may have returned to this host."""
        entries = (entry for claim_id in epochs if (entry := self._journal.live.get(claim_id)))
        idle = [
            entry for entry in entries if entry.epoch <= epochs[entry.claim_id] and not self.is_busy(entry.claim_id)
        ]
        self._journal.try_record([Entry(claim_id=entry.claim_id, epoch=entry.epoch, disowned=True) for entry in idle])

    def finish(self, results: Sequence[driver_calls.OrderResult]) -> list[Report]:
        """Free the workers of these orders, write their answers to the journal, and return the reports to send.

        Each result must come from an order that `begin` started. A result without an outcome gives no report, so the
        order runs again when the conductor repeats it. If an answer cannot be written, it is not reported, and its
        claim stays busy until `retry_writes` succeeds.
        """
        for result in results:
            self._free[self._running.pop(result.order.claim_id)[1]] += 1
        answered = {result.order.claim_id: result for result in results if result.outcome is not None}
        self._unwritten |= answered
        return self._write(answered.values())

    def retry_writes(self) -> list[Report]:
        return self._write(self._unwritten.values())

    def accept(self, orders: Iterable[Order]) -> list[Report]:
        """Record the epoch of each new order in the journal, and queue the order. Only `begin` starts it.

        Only the newest order of each claim counts, and it replaces a queued order that has not begun. An order for
        another boot ID, or with an epoch below the journal's, is ignored. Returns the stored reports of the orders that
        were already answered, or whose guest is gone, for the caller to send again.

        Never raises for a failing journal. An order that cannot be recorded is dropped, and the conductor sends it
        again.
        """
        repeats, accepted, raised = [], [], []
        current = (order for order in orders if order.boot_id == self.boot_id)
        newest = {order.claim_id: order for order in sorted(current, key=lambda order: order.epoch)}
        for claim_id, order in newest.items():
            with contextlib.suppress(JournalFailed):
                entry = self._journal.get(claim_id) or Entry(claim_id=claim_id, epoch=0)
                if entry.report and (entry.gone or entry.report.epoch >= order.epoch):
                    repeats.append(entry.report)
                elif order.epoch > entry.epoch:
                    origin = guest_listing.origin_of(order, entry.origin)
                    raised.append(Entry(claim_id=claim_id, epoch=order.epoch, report=entry.report, origin=origin))
                elif order.epoch == entry.epoch > 0 and not (entry.disowned or self.is_busy(claim_id)):
                    accepted.append(order)
        # An order that cannot be recorded is dropped. The conductor resends it.
        accepted += [newest[entry.claim_id] for entry in self._journal.try_record(raised)]
        self._waiting.update((order.claim_id, (order, pool_of(order))) for order in accepted)
        return repeats

    def begin(self) -> None:
        """Start each queued order whose worker pool has room, and whose claim has no running order or unwritten result.

        Call it after every `accept`, `finish` and `retry_writes`. The results come back to the agent as a ResultBatch.
        """
        for claim_id, (order, pool) in list(self._waiting.items()):
            if self._free[pool] and claim_id not in self._running and claim_id not in self._unwritten:
                self._free[pool] -= 1
                self._running[claim_id] = self._waiting.pop(claim_id)
                job = functools.partial(self._execute, order)
                self._workers[pool].submit(functools.partial(self._batcher.run, job))

    def _write(self, results: Iterable[driver_calls.OrderResult]) -> list[Report]:
        written = self._journal.try_record(list(map(self._entry_of, results)))
        for entry in written:
            del self._unwritten[entry.claim_id]
            if entry.gone:
                self._waiting.pop(entry.claim_id, None)
        return [entry.report for entry in written if entry.report]

    def _entry_of(self, result: driver_calls.OrderResult) -> Entry:
        assert result.outcome
        order, entry = result.order, self._journal.live[result.order.claim_id]
        # Only a poll sees that a guest has lost its power. An order that changes nothing must not erase that.
        was_lost = entry.report is not None and entry.report.lost_power and entry.report.power is result.power
        report = Report(
            host_id=self._host_id,
            claim_id=order.claim_id,
            server_id=order.server_id,
            serial=max(order.serial, entry.report.serial if entry.report else 0) + 1,
            epoch=order.epoch,
            outcome=result.outcome,
            power=result.power,
            lost_power=was_lost and isinstance(actions.inspect(order.action), CheckPower),
            error=result.error,
            offer=result.offer,
            hardware=result.hardware,
            node_id=order.node_id,
            request_id=order.request_id,
        )
        return Entry(claim_id=entry.claim_id, epoch=entry.epoch, report=report)

    def _execute(self, order: Order) -> driver_calls.OrderResult:
        if order.boot_id != self.boot_id:
            return driver_calls.OrderResult(order, None)
        action, began, overdue = actions.inspect(order.action), self._runtime.now(), False

        def urge() -> Urge:
            nonlocal overdue
            if not isinstance(action, SendLive):
                return Urge.NONE
            wanted = self._urge(order.claim_id, action)
            overdue |= wanted is Urge.NONE and 0 < action.timeout < self._runtime.now() - began
            return Urge.ABORT if overdue else wanted

        result = driver_calls.execute_order(self._driver, order, urge, self._vendor_data)
        return dataclasses.replace(result, error=TIMED_OUT) if overdue and result.outcome is Outcome.FAILED else result

    def _urge(self, claim_id: str, running: SendLive) -> Urge:
        """A newer order does not wait for a live migration.

        If the order is for the same migration, its urge applies. Any other order aborts the migration.
        """
        newer = self._waiting.get(claim_id)
        newest = actions.inspect(newer[0].action) if newer else running
        return newest.urge if isinstance(newest, SendLive) and newest.offer == running.offer else Urge.ABORT
