"""The host agent: it carries out orders, watches its guests and tells its cell. It decides nothing and asks nothing."""

import functools
import logging
import zlib
from collections.abc import Sequence

import msgspec
from oslo_config import cfg

from wharfinger.common import actions
from wharfinger.common.bus import interface as topics
from wharfinger.common.bus.interface import Bus, TopBusCheck
from wharfinger.common.concurrency.actor import Every, Runtime, of_type
from wharfinger.common.logs import Outage
from wharfinger.common.model import LONGEST_PROBLEM, HostDescription, Node, Power
from wharfinger.common.protocol import messages, versioning
from wharfinger.common.protocol.messages import Failure, Message, Outcome, Ping, Read, Report
from wharfinger.common.protocol.operator_calls import ListGuests
from wharfinger.compute import driver_calls, guest_calls, guest_listing, worker_pools
from wharfinger.compute.console_gateway import ConsoleGate
from wharfinger.compute.driver_callbacks import Backchannel
from wharfinger.compute.host_calls import Chore, Chores
from wharfinger.compute.journal import Entry, Journal, JournalFailed
from wharfinger.compute.order_queue import OrderQueue
from wharfinger.compute.report_batching import Gathered
from wharfinger.drivers.base import Driver, Guest

LOG = logging.getLogger(__name__)

LOOK_SECONDS = 2.0
FIRST_LOOK_SECONDS = 10.0
LONGEST_LOOK_SECONDS = 60.0
NO_ANSWER = "The hypervisor does not answer."
PROBE_SECONDS = 30.0
LONGEST_LEAP = 4096


class Changed:
    """The driver has heard of an event."""


class Agent:
    def __init__(
        self,
        conf: cfg.ConfigOpts,
        runtime: Runtime,
        bus: Bus,
        host_id: str,
        driver: Driver,
        journal: Journal,
        backchannel: Backchannel | None = None,
        gate: ConsoleGate | None = None,
    ) -> None:
        self._conf = conf
        self._runtime = runtime
        self._bus = bus
        self._host_id = host_id
        self._driver = driver
        self._journal = journal
        self._gate = gate
        self._desk = OrderQueue(host_id, driver, journal, runtime, worker_pools.limits(conf))
        self._probes = Every(PROBE_SECONDS)
        self._journal_outage = Outage(LOG, f"The journal of {conf.host}")
        # The serial of each report as the daemon found it. A crash of the host may have lost later ones.
        self._inherited = {report.claim_id: report.serial for report in journal.reports()}
        self._chores = Chores(driver, runtime)
        self._observer = runtime.workers("observe", 1)
        self._looks = Every(LOOK_SECONDS)
        self._looking = False
        self._look_began = 0.0
        self._look_hangs = False
        self._look_wanted = False
        # Removals from whole nodes, which are answered only after a look that began later: the node may be unavailable.
        self._unseen: list[driver_calls.Finished] = []
        self._being_seen: list[driver_calls.Finished] = []
        self._nodes: dict[str, Node] = {}
        self._heartbeats = Every(conf.report_interval)
        self._sight: driver_calls.Observed | driver_calls.Blind | None = None
        self._boot_id = runtime.new_id()
        # None while the hypervisor's machine may be dead. The host is then silent.
        self._description: HostDescription | None = None
        self._hypervisor = Outage(LOG, f"Host {conf.host}")
        self._top_bus_check = TopBusCheck(bus, topics.host_topic(host_id), runtime.new_id())
        if backchannel:
            backchannel.on_change = lambda: runtime.post([Changed()])
            backchannel.has_newer_order = self._desk.has_newer_order
        bus.listen(topics.host_topic(host_id), runtime.post, self.answer)

    @property
    def problem(self) -> str | None:
        """Why the host cannot work, if it cannot."""
        sight = self._sight
        problem = sight.reason if isinstance(sight, driver_calls.Blind) else sight and sight.problem
        problem = problem or (self._look_hangs and NO_ANSWER) or self._journal.problem
        return problem[:LONGEST_PROBLEM] if problem else None

    def tick(self) -> None:
        now = self._runtime.now()
        self._top_bus_check.tick(now)
        self._tend_journal(now)
        if not self._looking and (self._looks.due(now) or self._look_wanted):
            self._look()
        elif self._sight is None and now - self._look_began > FIRST_LOOK_SECONDS:
            self._take_in(driver_calls.Blind(NO_ANSWER, alive=True))
        elif self._sight and self._looking and now - self._look_began > LONGEST_LOOK_SECONDS:
            self._look_hangs = True
            self._announce(self._sight)
        if self._description and self._heartbeats.due(now):
            self._send_heartbeat(topics.CELL)

    def handle(self, items: Sequence[object]) -> None:
        sights = [item for item in items if isinstance(item, driver_calls.Observed | driver_calls.Blind)]
        results = [result for gathered in of_type(Gathered, items) for result in gathered.results]
        self._unseen += filter(self._frees_whole_node, results)
        results = [result for result in results if not self._frees_whole_node(result)]
        # Heeded at the next tick, so that a storm of events costs few looks.
        self._look_wanted |= bool(of_type(Changed, items))
        if sights:
            self._looking = self._look_hangs = False
            blind = isinstance(sights[0], driver_calls.Blind)
            results += [driver_calls.Finished(result.order, None) if blind else result for result in self._being_seen]
            self._being_seen = []
        try:
            answers = self._desk.finish(results)
            repeats = self._desk.accept(of_type(messages.Order, items))
        finally:
            self._desk.begin()
        for sight in sights:
            self._take_in(sight)
        self._tell([self._as_of_now(report) for report in answers + repeats])
        if self._unseen and not self._looking:
            self._look()
        for disowning in of_type(messages.Disown, items):
            self._desk.disown(disowning.claims)
        for asking in of_type(messages.SendHeartbeat, items):
            self._send_heartbeat(asking.reply_to)
        if of_type(messages.SendSnapshot, items):
            self._send_survey()
        for inquiry in of_type(messages.Inquire, items):
            entries = filter(None, map(self._journal.live.get, inquiry.claim_ids))
            reports = tuple(entry.report for entry in entries if entry.report)
            self._tell([messages.Held(host_id=self._host_id, reports=reports)])
            self._forget_empty(reports)
        for rejection in of_type(messages.Rejected, items):
            if rejection.about in (self._boot_id, self._top_bus_check.id):
                self._runtime.fail(rejection.reason)

    def answer(self, query: Message) -> Message:
        if not isinstance(self._sight, driver_calls.Observed):
            return Failure("The host's hypervisor is unavailable.")
        if isinstance(query, Ping):
            return query
        if isinstance(query, Read):
            return guest_calls.take(self._driver, self._gate, query)
        if isinstance(query, Chore):
            return self._chores.answer(query)
        if isinstance(query, ListGuests):
            return guest_listing.take(self._driver, self._journal, query)
        return Failure("The host's release does not know this call.")

    def _tend_journal(self, now: float) -> None:
        if self._desk.has_unwritten:
            self._tell([self._as_of_now(report) for report in self._desk.write_again()])
            self._desk.begin()
        elif self._probes.due(now) or self._journal.problem:
            self._journal.probe()
        if problem := self._journal.problem:
            self._journal_outage.failed(problem)
        else:
            self._journal_outage.ended()

    def _forget_empty(self, unclaimed: Sequence[Report]) -> None:
        """A journal that has lost its last writes has entries of guests and claims that are long gone."""
        if isinstance(sight := self._sight, driver_calls.Observed):
            listed = {guest.server_id for guest in sight.guests}
            seen = (item for item in unclaimed if sight.serials.get(item.claim_id) == item.serial)
            empty = (item for item in seen if item.power is Power.ABSENT and item.server_id not in listed)
            self._desk.disown({report.claim_id: report.epoch for report in empty})

    def _look(self) -> None:
        self._looking, self._look_wanted, self._look_began = True, False, self._runtime.now()
        self._being_seen, self._unseen = self._unseen, []
        reports = self._journal.reports()
        serials = {report.claim_id: report.serial for report in reports if not self._desk.is_busy(report.claim_id)}
        self._observer.submit(functools.partial(driver_calls.observe, self._driver, serials))

    def _frees_whole_node(self, result: driver_calls.Finished) -> bool:
        node = self._nodes.get(result.order.node_id)
        return result.outcome is Outcome.GONE and node is not None and node.whole

    def _as_of_now(self, report: Report) -> Report:
        node = self._nodes.get(report.node_id or "")
        wiping = report.outcome is Outcome.GONE and node and node.whole and node.unavailable
        return msgspec.structs.replace(report, wiping=True) if wiping else report

    def _take_in(self, sight: driver_calls.Observed | driver_calls.Blind) -> None:
        was_blind, self._sight = isinstance(self._sight, driver_calls.Blind), sight
        if isinstance(sight, driver_calls.Blind):
            self._hypervisor.failed(sight.reason)
            self._desk.boot_id = None
        else:
            self._hypervisor.ended()
            self._desk.boot_id = self._boot_id = self._runtime.new_id() if was_blind else self._boot_id
            self._nodes = {node.id: node for node in sight.nodes}
            self._tell(self._note_power_changes(sight))
        self._announce(sight)

    def _announce(self, sight: driver_calls.Observed | driver_calls.Blind) -> None:
        before, self._description = self._description, self._describe(sight)
        if self._description != before:
            self._send_survey()

    def _describe(self, sight: driver_calls.Observed | driver_calls.Blind) -> HostDescription | None:
        if isinstance(sight, driver_calls.Blind) and not sight.alive:
            return None
        nodes, guests = (sight.nodes, sight.guests) if isinstance(sight, driver_calls.Observed) else ((), ())
        unknown = list(filter(self._is_unknown, guests))
        return HostDescription(
            name=self._conf.host,
            address=self._conf.my_ip,
            boot_id=self._boot_id,
            release=versioning.release(),
            orders=actions.VERSIONS,
            nodes=tuple(nodes),
            unknown_guests=tuple(sorted(guest.server_id for guest in unknown)),
            unknown_guests_nodes={guest.server_id: guest.node_id for guest in unknown if guest.node_id},
            problem=self.problem,
            sees_hypervisor=isinstance(sight, driver_calls.Observed),
        )

    def _is_unknown(self, guest: Guest) -> bool:
        try:
            # A guest that was listed just before it was destroyed has a journal entry still.
            entry = self._journal.get(guest.claim_id or "")
        except JournalFailed:
            return False
        return not (entry and entry.may_be_about(guest.server_id))

    def _note_power_changes(self, sight: driver_calls.Observed) -> list[Report]:
        seen = {(guest.server_id, guest.claim_id): (guest.power, guest.lost_power) for guest in sight.guests}
        unreadable = {guest.claim_id for guest in sight.guests if guest.unreadable}
        changed = []
        for claim_id, serial in sight.serials.items():
            entry = self._journal.live.get(claim_id)
            if not (entry and entry.report) or entry.report.serial != serial or self._desk.is_busy(claim_id):
                continue
            if claim_id in unreadable or (entry.report.node_id and entry.report.node_id not in self._nodes):
                # Nothing was seen of it or of its node, which says nothing of the guest.
                continue
            power, lost_power = seen.get((entry.report.server_id, claim_id), (Power.ABSENT, False))
            if (power, lost_power) != (entry.report.power, entry.report.lost_power):
                later = self._serial_after(entry.report)
                report = msgspec.structs.replace(entry.report, serial=later, power=power, lost_power=lost_power)
                changed.append(Entry(claim_id=claim_id, epoch=entry.epoch, report=report))
        return [entry.report for entry in self._journal.try_record(changed) if entry.report]

    def _serial_after(self, report: Report) -> int:
        """Digests compare only serials, so one that a lost report may have had is leapt over."""
        inherited = self._inherited.get(report.claim_id) == report.serial
        return report.serial + 1 + (zlib.crc32(self._boot_id.encode()) % LONGEST_LEAP if inherited else 0)

    def _send_heartbeat(self, topic: str) -> None:
        if self._description:
            heartbeat = messages.Heartbeat(
                host_id=self._host_id,
                description_digest=messages.description_digest(self._description),
                release=versioning.release(),
                guests_digest=messages.guests_digest(self._journal.reports()),
            )
            self._bus.cast(topic, [heartbeat])

    def _send_survey(self) -> None:
        if self._description:
            reports = tuple(self._journal.reports())
            described, digest = self._description, messages.description_digest(self._description)
            survey = messages.HostSnapshot(
                host_id=self._host_id, description=described, reports=reports, description_digest=digest
            )
            self._tell([survey])

    def _tell(self, news: Sequence[Message]) -> None:
        if news:
            self._bus.cast(topics.CELL, news)
