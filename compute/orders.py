"""Which orders a host acts on, and when: never an old epoch, none given before it last went down, one at a time."""

import functools
from collections.abc import Iterable, Mapping, Sequence

from wharfinger.common.actions import Urge
from wharfinger.common.actor import Runtime
from wharfinger.common.messages import Order, Report
from wharfinger.compute import roll, work
from wharfinger.compute.gathering import Gathering
from wharfinger.compute.journal import Entry, Journal
from wharfinger.drivers.base import Driver

OTHER_WORKERS = 32


class OrderDesk:
    def __init__(self, host_id: str, driver: Driver, journal: Journal, runtime: Runtime, builds_at_once: int) -> None:
        self._host_id = host_id
        self._driver = driver
        self._journal = journal
        self._builds_at_once = builds_at_once
        self._builders = runtime.workers("build", builds_at_once)
        self._others = runtime.workers("work", OTHER_WORKERS)
        self._gathering = Gathering()
        # By claim. A newer order replaces one that has not begun.
        self._waiting: dict[str, Order] = {}
        self._running: dict[str, Order] = {}
        # None while the hypervisor cannot be seen.
        self.boot_id: str | None = None

    def is_busy(self, claim_id: str) -> bool:
        return claim_id in self._running or claim_id in self._waiting

    def has_newer_order(self, claim_id: str) -> bool:
        return claim_id in self._running and claim_id in self._waiting

    def disown(self, epochs: Mapping[str, int]) -> None:
        """Forget claims, unless there has been an order since: a node may pass back."""
        entries = (entry for claim_id in epochs if (entry := self._journal.live.get(claim_id)))
        idle = [
            entry for entry in entries if entry.epoch <= epochs[entry.claim_id] and not self.is_busy(entry.claim_id)
        ]
        self._journal.record([Entry(claim_id=entry.claim_id, epoch=entry.epoch, disowned=True) for entry in idle])

    def finish(self, results: Sequence[work.Finished]) -> list[Report]:
        entries = []
        for result in results:
            del self._running[result.order.claim_id]
        for result in results:
            order, entry = result.order, self._journal.live[result.order.claim_id]
            if result.outcome is not None:
                report = Report(
                    host_id=self._host_id,
                    claim_id=order.claim_id,
                    server_id=order.server_id,
                    serial=max(order.serial, entry.report.serial if entry.report else 0) + 1,
                    epoch=order.epoch,
                    outcome=result.outcome,
                    power=result.power,
                    error=result.error,
                    offer=result.offer,
                    node_id=order.node_id,
                    request_id=order.request_id,
                )
                entries.append(Entry(claim_id=entry.claim_id, epoch=entry.epoch, report=report))
        self._journal.record(entries)
        for entry in entries:
            if entry.gone:
                self._waiting.pop(entry.claim_id, None)
        return [entry.report for entry in entries if entry.report]

    def accept(self, orders: Iterable[Order]) -> list[Report]:
        """Queue the new orders. Returns the answers to those that were answered before."""
        repeats, accepted, raised = [], [], []
        current = (order for order in orders if order.boot_id == self.boot_id)
        newest = {order.claim_id: order for order in sorted(current, key=lambda order: order.epoch)}
        for claim_id, order in newest.items():
            entry = self._journal.get(claim_id) or Entry(claim_id=claim_id, epoch=0)
            if entry.report and (entry.gone or entry.report.epoch >= order.epoch):
                repeats.append(entry.report)
            elif order.epoch > entry.epoch:
                origin = roll.origin_of(order, entry.origin)
                raised.append(Entry(claim_id=claim_id, epoch=order.epoch, report=entry.report, origin=origin))
                accepted.append(order)
            elif order.epoch == entry.epoch > 0 and not (entry.disowned or self.is_busy(claim_id)):
                accepted.append(order)
        self._journal.record(raised)
        self._waiting.update((order.claim_id, order) for order in accepted)
        return repeats

    def begin(self) -> None:
        free_builders = self._builds_at_once - sum(map(_is_build, self._running.values()))
        for claim_id, order in list(self._waiting.items()):
            if claim_id in self._running or (_is_build(order) and not free_builders):
                continue
            free_builders -= _is_build(order)
            self._running[claim_id] = self._waiting.pop(claim_id)
            workers = self._builders if _is_build(order) else self._others
            workers.submit(functools.partial(self._gathering.run, functools.partial(self._carry_out, order)))

    def _carry_out(self, order: Order) -> work.Finished:
        if order.boot_id != self.boot_id:
            return work.Finished(order, None)
        return work.carry_out(self._driver, order, functools.partial(self._urge, order))

    def _urge(self, order: Order) -> Urge:
        """A live migration does not make a newer order wait: it takes its urge from it, or else gives way."""
        newest = self._waiting.get(order.claim_id, order).action
        same_move = all(newest.get(key) == order.action.get(key) for key in ("kind", "offer"))
        return Urge(newest.get("urge", Urge.NONE)) if same_move else Urge.ABORT


def _is_build(order: Order) -> bool:
    return order.action.get("kind") in ("Spawn", "Rebuild", "PrepareRebuild")
