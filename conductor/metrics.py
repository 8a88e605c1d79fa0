"""The conductor's metrics: its own operations, and the state of the whole cloud.

No label names a host, a project or a server, so a cloud has as many series with 10,000 hosts as with ten.
"""

import collections
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

import sqlalchemy as sa
from oslo_config import cfg
from prometheus_client import Counter, Histogram
from prometheus_client.core import GaugeMetricFamily, Metric

from wharfinger.apidb.hosts import fences
from wharfinger.apidb.hosts.cells import load_cells
from wharfinger.apidb.hosts.sites import Reach, is_silent, reach
from wharfinger.apidb.notifications.outbox import backlog
from wharfinger.apidb.records.operation import Operation, Result
from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.schema.tables import claims, hosts, nodes, operations, servers
from wharfinger.common.db.database import Database
from wharfinger.common.monitoring.collectors import Collector
from wharfinger.common.monitoring.telemetry import Telemetry
from wharfinger.common.protocol.operator_calls import RecoveryState
from wharfinger.conductor.audit.database_checks import count_findings
from wharfinger.conductor.operations import WORKFLOWS
from wharfinger.placement.tables import providers

DURATION_BUCKETS = (0.25, 1, 5, 15, 60, 300, 1800)
PROVIDERS_PER_READ = 500


class OperationMetrics:
    """Counts and times the operations that this worker has ended."""

    def __init__(self, telemetry: Telemetry) -> None:
        registry = telemetry.registry
        self._ended = Counter("wharfinger_operations", "Operations ended.", ["kind", "result"], registry=registry)
        self._seconds = Histogram(
            "wharfinger_operation_seconds",
            "Time from request to end.",
            ["kind"],
            buckets=DURATION_BUCKETS,
            registry=registry,
        )
        # Prometheus sees no increase in a series that first appears at 1.
        for kind, result in itertools.product(WORKFLOWS, (Result.DONE, Result.FAILED)):
            self._ended.labels(kind, result)

    def count(self, operation: Operation) -> None:
        self._ended.labels(operation.kind, operation.result).inc()
        self._seconds.labels(operation.kind).observe(max((operation.finished_at or 0) - operation.started_at, 0))


def collectors(
    conf: cfg.ConfigOpts, database: Database, recovery_states: Callable[[], Iterable[RecoveryState]]
) -> list[Collector]:
    down_time: int = conf.service_down_time

    def cloud(connection: sa.Connection) -> list[Metric]:
        now = database.now()
        silent = {cell.name: is_silent(cell.heard_at, now, down_time) for cell in load_cells(connection)}
        return [
            *_work_metrics(connection, now),
            *_health_metrics(connection, silent),
            *_capacity_metrics(connection, silent),
            _recovery_metric(recovery_states()),
            _fence_metric(connection, now, down_time),
        ]

    def audit() -> list[Metric]:
        findings = count_findings(database, database.now(), down_time)
        return [_gauge("audit_findings", "Audit findings.", ["kind"], (((k,), n) for k, n in findings.items()))]

    return [
        Collector("cloud", conf.monitoring.survey_interval, lambda: database.snapshot(cloud)),
        Collector("audit", conf.monitoring.audit_interval, audit),
    ]


def _recovery_metric(states: Iterable[RecoveryState]) -> Metric:
    counts = collections.Counter(states)
    values = (((state,), counts[state]) for state in RecoveryState)
    return _gauge("recovery_hosts", "Hosts that are down or fenced, by their automatic recovery.", ["state"], values)


def _work_metrics(connection: sa.Connection, now: float) -> Iterator[Metric]:
    # A resize that waits for its user to confirm or revert is not counted, however long it waits.
    active = (
        sa.select(operations.c.kind, sa.func.count(), sa.func.min(operations.c.started_at))
        .join(servers, servers.c.id == operations.c.active_for)
        .where(operations.c.active_for.is_not(None))
        .where(sa.or_(servers.c.vm_state != VmState.RESIZED, servers.c.task_state.is_not(None)))
        .group_by(operations.c.kind)
    )
    kinds = dict.fromkeys(WORKFLOWS, (0, now)) | {kind: (n, began) for kind, n, began in connection.execute(active)}
    counts = (((kind,), count) for kind, (count, _) in kinds.items())
    yield _gauge("operations_active", "Operations under way.", ["kind"], counts)
    ages = (((kind,), max(now - began, 0)) for kind, (_, began) in kinds.items())
    yield _gauge("oldest_operation_age_seconds", "Age of the oldest active operation.", ["kind"], ages)

    due = sa.select(sa.func.count(), sa.func.min(servers.c.due_at)).where(servers.c.due_at <= now)
    depth, first = connection.execute(due).one()
    yield GaugeMetricFamily("wharfinger_queue_depth", "Servers that are due for processing.", depth)
    yield GaugeMetricFamily("wharfinger_queue_delay_seconds", "Longest wait of a due server.", now - (first or now))
    crashed = sa.select(servers.c.crashes).where(servers.c.due_at.is_not(None), servers.c.crashes.is_not(None))
    waiting = sum(crashes.restart_at is not None for crashes in connection.scalars(crashed))
    yield GaugeMetricFamily("wharfinger_servers_awaiting_restart", "Crashed servers that will be restarted.", waiting)
    releasing = connection.execute(sa.select(sa.func.count()).where(claims.c.releasing)).scalar_one()
    yield GaugeMetricFamily("wharfinger_claims_awaiting_release", "Claims whose guests are not yet gone.", releasing)
    yield GaugeMetricFamily("wharfinger_notifications_waiting", "Committed and not yet sent.", backlog(connection))


def _health_metrics(connection: sa.Connection, silent: Mapping[str, bool]) -> Iterator[Metric]:
    yield _gauge(
        "cell_up", "Whether the cell sends heartbeats.", ["cell"], (((cell,), not s) for cell, s in silent.items())
    )
    counts = dict.fromkeys(itertools.product(silent, [*map(str, Reach), "disabled"]), 0)
    facts = hosts.c["cell", "up", "forced_down", "disabled"]
    query = sa.select(*facts, sa.func.count().label("hosts")).where(~hosts.c.removed).group_by(*facts)
    for row in connection.execute(query):
        heard = reach(up=row.up, forced_down=row.forced_down, cell_silent=silent[row.cell])
        counts[row.cell, "disabled" if row.disabled else heard] += row.hosts
    yield _gauge("hosts", "Compute hosts.", ["cell", "state"], counts.items())


def _fence_metric(connection: sa.Connection, now: float, down_time: float) -> Metric:
    counts = {
        "open": len(fences.load_open(connection)),
        "in_force": len(fences.load_in_force(connection, now, down_time)),
        "failed": len(fences.load_failed(connection)),
        "contradicted": len(fences.load_contradicted(connection)),
    }
    return _gauge("fences", "Hosts, by the state of their fence.", ["state"], (((s,), n) for s, n in counts.items()))


def _capacity_metrics(connection: sa.Connection, silent: Mapping[str, bool]) -> Iterator[Metric]:
    """The capacity of the nodes that can accept a server. They are read in pages, so that other threads can run."""
    total: collections.Counter[tuple[str, str]] = collections.Counter()
    used: collections.Counter[tuple[str, str]] = collections.Counter()
    page = (
        sa.select(nodes.c.number, hosts.c.cell, providers.c.inventories, providers.c.used)
        .select_from(nodes.join(hosts).join(providers, providers.c.id == nodes.c.id))
        .where(
            nodes.c.present, hosts.c.up, *(~flag for flag in hosts.c["disabled", "forced_down", "removed", "in_doubt"])
        )
        .where(hosts.c.problem.is_(None), hosts.c.cell.in_([cell for cell in silent if not silent[cell]]))
        .order_by(nodes.c.number)
        .limit(PROVIDERS_PER_READ)
    )
    last = 0
    while rows := connection.execute(page.where(nodes.c.number > last)).all():
        last = rows[-1].number
        for _, cell, inventories, usage in rows:
            for name, inventory in inventories.items():
                total[cell, name] += int((inventory.total - inventory.reserved) * inventory.allocation_ratio)
                used[cell, name] += usage.get(name, 0)
    labels = ["cell", "resource_class"]
    yield _gauge("capacity", "Capacity of schedulable hosts, with allocation ratios.", labels, total.items())
    yield _gauge("capacity_used", "Allocated resources of schedulable hosts.", labels, used.items())


def _gauge(name: str, meaning: str, labels: Sequence[str], values: Iterable[tuple[Sequence[str], float]]) -> Metric:
    family = GaugeMetricFamily(f"wharfinger_{name}", meaning, labels=labels)
    for label_values, value in values:
        family.add_metric(label_values, value)
    return family
