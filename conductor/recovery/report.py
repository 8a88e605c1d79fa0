"""Explaining automatic recovery to an operator. It runs the real decision, and changes nothing."""

import functools

import sqlalchemy as sa

from wharfinger.apidb.hosts.recovery_pause import load_pause
from wharfinger.common.protocol.operator_calls import HostRecovery, RecoveryReport, ServerRecovery, ShowRecovery
from wharfinger.common.protocol.operator_calls import RecoveryState as State
from wharfinger.conductor.recovery.decision import Situation
from wharfinger.conductor.recovery.facts import HostFacts
from wharfinger.conductor.recovery.runner import RecoveryRunner
from wharfinger.conductor.recovery.server_plans import with_room


def report(connection: sa.Connection, runner: RecoveryRunner, query: ShowRecovery) -> RecoveryReport:
    """The hosts that are down or fenced. Or the host that the query names, in any state, with its servers."""
    situation, pause = runner.situation(connection, query.host), load_pause(connection)
    hosts = (host for host in situation.cloud.hosts.values() if query.host in (None, host.name))
    return RecoveryReport(
        enabled=situation.settings.enabled,
        paused_at=pause.paused_at if pause else None,
        paused_by=pause.user_id if pause else None,
        pause_reason=pause.reason if pause else None,
        hosts=tuple(
            _explain(connection, runner, situation, host, with_servers=query.host is not None)
            for host in sorted(hosts, key=lambda host: host.name)
        ),
    )


def _explain(
    connection: sa.Connection, runner: RecoveryRunner, situation: Situation, host: HostFacts, *, with_servers: bool
) -> HostRecovery:
    watch = runner.watch_of(host, situation.now)
    plans = functools.cache(lambda: runner.plans(connection, host))
    decision = situation.decide(host, watch, plans)
    reason = decision.reason
    if decision.state is State.UP and (exemption := situation.exemption(host)):
        reason += f" It would not be fenced: {exemption}"
    servers = tuple(
        ServerRecovery(
            id=plan.server.id, name=plan.server.name, priority=plan.priority, step=plan.step, reason=plan.reason
        )
        for plan in (with_room(plans(), watch.room) if with_servers else ())
    )
    return HostRecovery(name=host.name, cell=host.cell, state=decision.state, reason=reason, servers=servers)
