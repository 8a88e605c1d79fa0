"""Explaining automatic recovery to an operator. It runs the real decision, and changes nothing."""

import functools

import msgspec
import sqlalchemy as sa

from wharfinger.apidb.hosts.recovery_pause import load_pause
from wharfinger.common.db.database import Database
from wharfinger.common.protocol.operator_calls import HostRecovery, RecoveryReport, ServerRecovery, ShowRecovery
from wharfinger.common.protocol.operator_calls import RecoveryState as State
from wharfinger.conductor.recovery.decision import Situation
from wharfinger.conductor.recovery.facts import HostFacts
from wharfinger.conductor.recovery.inquiries import Inquiries
from wharfinger.conductor.recovery.runner import RecoveryRunner
from wharfinger.conductor.recovery.server_plans import with_room


class RecoveryReporter:
    """It runs on the bus's threads."""

    def __init__(self, database: Database, runner: RecoveryRunner, inquiries: Inquiries) -> None:
        self._database = database
        self._runner = runner
        self._inquiries = inquiries

    def answer(self, query: ShowRecovery) -> RecoveryReport:
        """The hosts that are down or fenced. Or the host that the query names, in any state, with its servers."""
        situation = self._database.snapshot(lambda connection: self._runner.situation(connection, query.host))
        pause, hosts = self._database.read(load_pause), []
        for host in sorted(situation.cloud.hosts.values(), key=lambda host: host.name):
            if query.host in (None, host.name):
                explain = functools.partial(self._explain, situation, host, query)
                hosts.append(self._with_warning(situation, host, self._database.snapshot(explain)))
        return RecoveryReport(
            enabled=situation.settings.enabled,
            paused_at=pause.paused_at if pause else None,
            paused_by=pause.user_id if pause else None,
            pause_reason=pause.reason if pause else None,
            hosts=tuple(hosts),
        )

    def _explain(
        self, situation: Situation, host: HostFacts, query: ShowRecovery, connection: sa.Connection
    ) -> HostRecovery:
        watch = self._runner.watch_of(host, situation.now)
        plans = functools.cache(lambda: self._runner.plans(connection, host))
        decision = situation.decide(host, watch, plans)
        servers = tuple(
            ServerRecovery(
                id=plan.server.id, name=plan.server.name, priority=plan.priority, step=plan.step, reason=plan.reason
            )
            for plan in (with_room(plans(), watch.room) if query.host else ())
        )
        return HostRecovery(
            name=host.name, cell=host.cell, state=decision.state, reason=decision.reason, servers=servers
        )

    def _with_warning(self, situation: Situation, host: HostFacts, shown: HostRecovery) -> HostRecovery:
        """An operator should learn of a missing device or a firewall before the host dies."""
        if shown.state is State.UP and (why := situation.exemption(host) or self._inquiries.check_setup(host)):
            return msgspec.structs.replace(shown, reason=f"{shown.reason} Recovery would not work: {why}")
        return shown
