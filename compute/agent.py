"""The host agent: it executes orders, polls its guests and reports to its cell. It makes no decisions or queries."""

import functools
import logging
import zlib
from collections.abc import Sequence

import msgspec
from oslo_config import cfg

from wharfinger.clients.image_gateway import HeldTickets
from wharfinger.clients.vendordata import VendorData
from wharfinger.common import actions
from wharfinger.common.bus import interface as topics
from wharfinger.common.bus.interface import Bus
from wharfinger.common.concurrency.actor import Every, Runtime, of_type
from wharfinger.common.logs import Outage
from wharfinger.common.model import LONGEST_PROBLEM, HostDescription, Node, Power
from wharfinger.common.protocol import messages, versioning
from wharfinger.common.protocol.directions import CallToHost, HostToCell, ReplyFromHost
from wharfinger.common.protocol.host_calls import CheckLife, DescribeGuest, Life
from wharfinger.common.protocol.messages import Failure, Outcome, Ping, ReadGuest, Report
from wharfinger.compute import driver_calls, guest_calls, guest_listing, worker_pools
from wharfinger.compute.console_gateway import ConsoleGateway
from wharfinger.compute.cut_off import InterruptibleBus
from wharfinger.compute.driver_callbacks import DriverCallbacks
from wharfinger.compute.host_calls import HostCall, HostCallHandler
from wharfinger.compute.journal import Entry, Journal, JournalFailed
from wharfinger.compute.order_queue import OrderQueue
from wharfinger.compute.provider_config import ProviderConfig
from wharfinger.compute.report_batching import ResultBatch
from wharfinger.drivers.base import Driver, Guest

LOG = logging.getLogger(__name__)

POLL_SECONDS = 2.0
FIRST_POLL_TIMEOUT = 10.0
POLL_TIMEOUT = 60.0
NO_ANSWER = "The hypervisor does not answer."
PROBE_SECONDS = 30.0
MAX_SERIAL_JUMP = 4096


class DriverEvent:
    """The driver has received an event from the hypervisor."""


class Agent:
    def __init__(
        self,
        conf: cfg.ConfigOpts,
        runtime: Runtime,
        bus: Bus,
        host_id: str,
        driver: Driver,
        journal: Journal,
        callbacks: DriverCallbacks | None = None,
        gate: ConsoleGateway | None = None,
        providers: ProviderConfig | None = None,
        vendor_data: VendorData | None = None,
        installation_id: str | None = None,
        tickets: HeldTickets | None = None,
    ) -> None:
        self._conf = conf
        self._runtime = runtime
        self._bus = bus = InterruptibleBus(bus, driver.is_cut_off)
        self._host_id = host_id
        self._installation_id = installation_id
        self._driver = driver
        self._journal = journal
        self._gate = gate
        self._providers = providers or ProviderConfig()
        self._orders = OrderQueue(host_id, driver, journal, runtime, worker_pools.limits(conf), vendor_data)
        self._probes = Every(PROBE_SECONDS)
        self._journal_outage = Outage(LOG, f"The journal of {conf.host}")
        # The serial of each report when the daemon started. A crash of the host may have lost later reports.
        self._serials_at_start = {report.claim_id: report.serial for report in journal.reports()}
        self._tickets = tickets or HeldTickets()
        self._host_calls = HostCallHandler(driver, runtime, self._tickets)
        self._observer = runtime.workers("observe", 1)
        self._polls = Every(POLL_SECONDS)
        self._polling = False
        self._poll_began = 0.0
        self._poll_hangs = False
        self._poll_requested = False
        # Results of destroying a guest that took a whole node. Each is reported only after a poll that began later,
        # because the node may now be unavailable.
        self._awaiting_poll: list[driver_calls.OrderResult] = []
        self._in_current_poll: list[driver_calls.OrderResult] = []
        self._nodes: dict[str, Node] = {}
        self._heartbeats = Every(conf.report_interval)
        self._last_poll: driver_calls.Observation | driver_calls.PollFailure | None = None
        self._boot_id = runtime.new_id()
        # None while the hypervisor's machine may be dead. The host then sends no heartbeats.
        self._description: HostDescription | None = None
        self._hypervisor_outage = Outage(LOG, f"Host {conf.host}")
        if callbacks:
            callbacks.on_change = lambda: runtime.post([DriverEvent()])
            callbacks.has_newer_order = self._orders.has_newer_order
        bus.listen(topics.host_topic(host_id), runtime.post, self.answer)

    @property
    def problem(self) -> str | None:
        """Why the host cannot work, if it cannot."""
        poll = self._last_poll
        problem = poll.reason if isinstance(poll, driver_calls.PollFailure) else poll and poll.problem
        problem = problem or (self._poll_hangs and NO_ANSWER) or self._journal.problem
        return problem[:LONGEST_PROBLEM] if problem else None

    def tick(self) -> None:
        now = self._runtime.now()
        self._check_journal(now)
        if not self._polling and (self._polls.due(now) or self._poll_requested):
            self._poll()
        elif self._last_poll is None and now - self._poll_began > FIRST_POLL_TIMEOUT:
            self._apply_poll(driver_calls.PollFailure(NO_ANSWER, alive=True))
        elif self._last_poll and self._polling and now - self._poll_began > POLL_TIMEOUT:
            self._poll_hangs = True
            self._update_description(self._last_poll)
        if self._description and self._heartbeats.due(now):
            self._send_heartbeat(topics.REPORTS)

    def handle(self, items: Sequence[object]) -> None:
        """Handle a batch of messages, order results and polls. It runs on the agent's one thread, and calls no driver.

        It journals finished orders before it accepts new ones, so that the repeat of a finished order is answered and
        not run. It then starts what can run, applies the polls, and sends the reports. Every report is in the journal
        before it is sent.

        It does not retry a lost message: the conductor repeats its orders, and the cell asks for a snapshot when the
        digests differ. A Rejected message about this run stops the daemon.
        """
        polls = [item for item in items if isinstance(item, driver_calls.Observation | driver_calls.PollFailure)]
        results = [result for batch in of_type(ResultBatch, items) for result in batch.results]
        self._awaiting_poll += filter(self._frees_whole_node, results)
        results = [result for result in results if not self._frees_whole_node(result)]
        # The poll waits for the next tick, so that a burst of events causes few polls.
        self._poll_requested |= bool(of_type(DriverEvent, items))
        if polls:
            self._polling = self._poll_hangs = False
            poll_failed = isinstance(polls[0], driver_calls.PollFailure)
            results += [
                driver_calls.OrderResult(result.order, None) if poll_failed else result
                for result in self._in_current_poll
            ]
            self._in_current_poll = []
        orders = of_type(messages.Order, items)
        # Also from the repeat of an order that is queued or running, which so keeps a valid ticket.
        for order in orders:
            self._tickets.add(order.images)
        try:
            answers = self._orders.finish(results)
            repeats = self._orders.accept(orders)
        finally:
            self._orders.begin()
        for poll in polls:
            self._apply_poll(poll)
        self._send([self._with_wiping(report) for report in answers + repeats])
        if self._awaiting_poll and not self._polling:
            self._poll()
        for forget in of_type(messages.ForgetClaims, items):
            self._orders.forget_claims(forget.claims)
        for request in of_type(messages.SendHeartbeat, items):
            self._send_heartbeat(request.reply_to)
        if of_type(messages.SendSnapshot, items):
            self._send_snapshot()
        for query in of_type(messages.QueryClaims, items):
            entries = filter(None, map(self._journal.live.get, query.claim_ids))
            reports = tuple(entry.report for entry in entries if entry.report)
            self._send([messages.HeldClaims(host_id=self._host_id, reports=reports)])
            self._forget_empty(reports)
        for rejection in of_type(messages.Rejected, items):
            if rejection.about == self._boot_id:
                self._runtime.fail(rejection.reason)

    def announce_stop(self) -> None:
        """Say that the coming silence is intended. Call it once the agent's thread has ended.

        It is part of the description, which the cell stores and repeats until the conductor has it.
        """
        if self._description:
            self._description = msgspec.structs.replace(self._description, stopping=True)
            self._send_snapshot()

    def answer(self, query: CallToHost) -> ReplyFromHost:
        if isinstance(query, CheckLife):
            return Life(self._driver.shows_life())
        if not isinstance(self._last_poll, driver_calls.Observation):
            return Failure("The host's hypervisor is unavailable.")
        if isinstance(query, Ping):
            return query
        if isinstance(query, ReadGuest):
            return guest_calls.answer(self._driver, self._gate, query)
        if isinstance(query, DescribeGuest):
            return guest_calls.describe(self._driver, query)
        if isinstance(query, HostCall):
            return self._host_calls.answer(query)
        return guest_listing.answer(self._driver, self._journal, query)

    def _check_journal(self, now: float) -> None:
        if self._orders.has_unwritten:
            self._send([self._with_wiping(report) for report in self._orders.retry_writes()])
            self._orders.begin()
        elif self._probes.due(now) or self._journal.problem:
            self._journal.probe()
        if problem := self._journal.problem:
            self._journal_outage.failed(problem)
        else:
            self._journal_outage.ended()

    def _forget_empty(self, unclaimed: Sequence[Report]) -> None:
        """Forget claims that have no guest. A journal that lost its last writes may list claims that are long gone."""
        if isinstance(poll := self._last_poll, driver_calls.Observation):
            listed = {guest.server_id for guest in poll.guests}
            seen = (item for item in unclaimed if poll.serials.get(item.claim_id) == item.serial)
            empty = (item for item in seen if item.power is Power.ABSENT and item.server_id not in listed)
            self._orders.forget_claims({report.claim_id: report.epoch for report in empty})

    def _poll(self) -> None:
        self._polling, self._poll_requested, self._poll_began = True, False, self._runtime.now()
        self._in_current_poll, self._awaiting_poll = self._awaiting_poll, []
        reports = self._journal.reports()
        serials = {report.claim_id: report.serial for report in reports if not self._orders.is_busy(report.claim_id)}
        self._observer.submit(functools.partial(driver_calls.observe, self._driver, serials, self._providers))

    def _frees_whole_node(self, result: driver_calls.OrderResult) -> bool:
        node = self._nodes.get(result.order.node_id)
        return result.outcome is Outcome.GONE and node is not None and node.whole

    def _with_wiping(self, report: Report) -> Report:
        node = self._nodes.get(report.node_id or "")
        wiping = report.outcome is Outcome.GONE and node and node.whole and node.unavailable
        return msgspec.structs.replace(report, wiping=True) if wiping else report

    def _apply_poll(self, poll: driver_calls.Observation | driver_calls.PollFailure) -> None:
        had_failed, self._last_poll = isinstance(self._last_poll, driver_calls.PollFailure), poll
        if isinstance(poll, driver_calls.PollFailure):
            self._hypervisor_outage.failed(poll.reason)
            self._orders.boot_id = None
        else:
            self._hypervisor_outage.ended()
            self._orders.boot_id = self._boot_id = self._runtime.new_id() if had_failed else self._boot_id
            if poll.nodes and not self._nodes:
                for warning in self._providers.unmatched(poll.nodes):
                    LOG.warning("%s", warning)
            self._nodes = {node.id: node for node in poll.nodes}
            self._send(self._record_power_changes(poll))
        self._update_description(poll)

    def _update_description(self, poll: driver_calls.Observation | driver_calls.PollFailure) -> None:
        before, self._description = self._description, self._describe(poll)
        if self._description != before:
            self._send_snapshot()

    def _describe(self, poll: driver_calls.Observation | driver_calls.PollFailure) -> HostDescription | None:
        if isinstance(poll, driver_calls.PollFailure) and not poll.alive:
            return None
        nodes, guests = (poll.nodes, poll.guests) if isinstance(poll, driver_calls.Observation) else ((), ())
        unknown = list(filter(self._is_unknown, guests))
        return HostDescription(
            name=self._conf.host,
            address=self._conf.my_ip,
            boot_id=self._boot_id,
            installation_id=self._installation_id,
            release=versioning.release(),
            orders=actions.VERSIONS,
            nodes=tuple(nodes),
            unknown_guests=tuple(sorted(guest.server_id for guest in unknown)),
            unknown_guests_nodes={guest.server_id: guest.node_id for guest in unknown if guest.node_id},
            problem=self.problem,
            witness=self._driver.witness(),
            sees_hypervisor=isinstance(poll, driver_calls.Observation),
        )

    def _is_unknown(self, guest: Guest) -> bool:
        try:
            # A guest that was listed just before it was destroyed has a journal entry still.
            entry = self._journal.get(guest.claim_id or "")
        except JournalFailed:
            return False
        return not (entry and entry.may_be_about(guest.server_id))

    def _record_power_changes(self, poll: driver_calls.Observation) -> list[Report]:
        seen = {(guest.server_id, guest.claim_id): (guest.power, guest.lost_power) for guest in poll.guests}
        unreadable = {guest.claim_id for guest in poll.guests if guest.unreadable}
        changed = []
        for claim_id, serial in poll.serials.items():
            entry = self._journal.live.get(claim_id)
            if not (entry and entry.report) or entry.report.serial != serial or self._orders.is_busy(claim_id):
                continue
            if claim_id in unreadable or (entry.report.node_id and entry.report.node_id not in self._nodes):
                # The poll did not see the guest or its node, so the guest's state is unknown.
                continue
            power, lost_power = seen.get((entry.report.server_id, claim_id), (Power.ABSENT, False))
            if (power, lost_power) != (entry.report.power, entry.report.lost_power):
                later = self._serial_after(entry.report)
                report = msgspec.structs.replace(entry.report, serial=later, power=power, lost_power=lost_power)
                changed.append(Entry(claim_id=claim_id, epoch=entry.epoch, report=report))
        return [entry.report for entry in self._journal.try_record(changed) if entry.report]

    def _serial_after(self, report: Report) -> int:
        """Digests compare only serials, so after a restart skip the serials that a lost report may have used."""
        from_last_run = self._serials_at_start.get(report.claim_id) == report.serial
        return report.serial + 1 + (zlib.crc32(self._boot_id.encode()) % MAX_SERIAL_JUMP if from_last_run else 0)

    def _send_heartbeat(self, topic: str) -> None:
        if self._description:
            heartbeat = messages.Heartbeat(
                host_id=self._host_id,
                description_digest=messages.description_digest(self._description),
                guests_digest=messages.guests_digest(self._journal.reports()),
            )
            self._bus.cast(topic, [heartbeat])

    def _send_snapshot(self) -> None:
        if self._description:
            reports = tuple(self._journal.reports())
            described, digest = self._description, messages.description_digest(self._description)
            snapshot = messages.HostSnapshot(
                host_id=self._host_id, description=described, reports=reports, description_digest=digest
            )
            self._send([snapshot])

    def _send(self, updates: Sequence[HostToCell]) -> None:
        if updates:
            self._bus.cast(topics.REPORTS, updates)
