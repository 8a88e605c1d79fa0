"""Reading from the API database what automatic recovery decides from."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from typing import Any

import sqlalchemy as sa

from wharfinger.apidb.drain.planning import LoadedServers, ServerOnHost, servers_with_claims
from wharfinger.apidb.hosts import enrolments, fences
from wharfinger.apidb.hosts.aggregates import load_host_aggregates
from wharfinger.apidb.hosts.fences import FenceStatus
from wharfinger.apidb.hosts.inconsistencies import is_restoring
from wharfinger.apidb.hosts.recovery_pause import load_pause
from wharfinger.apidb.hosts.shared_storage import load_shared
from wharfinger.apidb.hosts.sites import Reach
from wharfinger.apidb.records.operation import Result
from wharfinger.apidb.schema.tables import cells, claims, hosts, operations
from wharfinger.apidb.servers import commands
from wharfinger.apidb.servers.refusals import HostRefusal
from wharfinger.apidb.servers.request_spec import RequestSpec
from wharfinger.common import availability
from wharfinger.common.db.rows import chunks
from wharfinger.common.protocol.messages import Purpose
from wharfinger.common.protocol.versioning import INCOMPATIBLE_RELEASES
from wharfinger.conductor.engine.settings import RecoverySettings
from wharfinger.conductor.recovery.facts import USER_ID, CloudFacts, Failures, HostFacts, ServerFacts

MAX_PEERS = 5

_HOSTS: sa.Select[*tuple[Any, ...]] = sa.select(
    hosts, cells.c.heard_at, fences.HAS_HYPERVISOR.label("has_hypervisor")
).where(hosts.c.cell == cells.c.name)
# Each of the two reads an index, so an idle cloud pays nothing per host.
_DOWN = _HOSTS.where(hosts.c.up == sa.false())
_FENCED = _HOSTS.where(hosts.c.fence_id.is_not(None), hosts.c.forced_down)
_WORKING = hosts.c.up, ~hosts.c.disabled, ~hosts.c.forced_down, ~hosts.c.removed
_UP_BY_CELL = sa.select(hosts.c.cell, sa.func.count()).where(*_WORKING).group_by(hosts.c.cell)


def load_cloud(
    connection: sa.Connection,
    settings: RecoverySettings,
    now: float,
    has_device: Callable[[str], bool],
    also_named: str | None = None,
) -> CloudFacts:
    queries = [_DOWN, _FENCED, *([_HOSTS.where(hosts.c.name == also_named)] if also_named else [])]
    rows = {row.id: row for query in queries for row in connection.execute(query) if not row.removed}
    if not rows:
        return CloudFacts()
    found = {host.id: host for host in _host_facts(connection, rows, settings, now, has_device)}
    several = sum(host.is_unexplained for host in found.values()) > 1
    return CloudFacts(
        hosts=found,
        hosts_up=dict(connection.execute(_UP_BY_CELL).all()) if several else {},
        recently_fenced=_recently_fenced(connection, now - settings.fence_period),
        pause=load_pause(connection),
        restoring=is_restoring(connection),
    )


def servers_of(connection: sa.Connection, host: HostFacts) -> set[str]:
    """Those with a claim on the host, or a claim that awaits release and whose guest may still be running."""
    unfenced = claims.c.host_id == host.id, claims.c.releasing, claims.c.fence_evidence.is_(None)
    leaving = connection.scalars(sa.select(claims.c.server_id).where(*unfenced))
    return servers_with_claims(connection, host.id).union(leaving)


def load_servers(
    connection: sa.Connection, host: HostFacts, server_ids: Collection[str], now: float, settings: RecoverySettings
) -> list[ServerFacts]:
    loaded = LoadedServers(connection, server_ids, now, settings.service_down_time)
    shared = load_shared(connection, [site.node_id for site in loaded.sites.values() if site.host_id == host.id])
    failures = _failed_evacuations(connection, host, server_ids, now)
    working = {
        site.host_id for site in loaded.sites.values() if site.reach(now, settings.service_down_time) is Reach.UP
    }
    found = []
    for server_id, hosted in loaded.servers.items():
        is_blocked = _is_blocked(hosted, host, working)
        if not (is_blocked or any(claim.host_id == host.id for claim in hosted.claims)):
            continue
        server, claim = hosted.server, hosted.current_claim
        storage_id = request = None
        if claim and claim.host_id == host.id:
            storage_id = shared.get(claim.node_id) if server.has_data_on_host else None
            spec = RequestSpec(
                purpose=Purpose.EVACUATION,
                zone=server.pinned_zone,
                storage_id=storage_id,
                cell_scope=settings.cell_scope,
            )
            request = spec.request(server, [claim, *hosted.releasing], loaded.sites, has_volumes=bool(server.volumes))
        refusals = commands.Evacuate(storage_id=storage_id).refusals(loaded.facts[server_id])
        facts = ServerFacts(
            hosted=hosted,
            lives_here=request is not None,
            is_blocked=is_blocked,
            storage_id=storage_id,
            refusals=[refusal for refusal in refusals if not isinstance(refusal, HostRefusal)],
            request=request,
            failures=failures.get(server_id),
        )
        found.append(facts)
    return found


def load_peers(connection: sa.Connection, host: HostFacts) -> list[sa.Row[*tuple[Any, ...]]]:
    """A few working hosts of the same cell and kind."""
    return _a_few(connection, hosts.c.cell == host.cell, hosts.c.witness == host.witness, hosts.c.id != host.id)


def load_hosts_elsewhere(connection: sa.Connection, host: HostFacts) -> list[sa.Row[*tuple[Any, ...]]]:
    """A few working hosts of each other cell."""
    others = connection.scalars(sa.select(cells.c.name).where(cells.c.name != host.cell).order_by(cells.c.name)).all()
    can_answer = hosts.c.witness.is_not(None)
    return [row for cell in others for row in _a_few(connection, hosts.c.cell == cell, can_answer)]


def _a_few(connection: sa.Connection, *conditions: sa.ColumnElement[bool]) -> list[sa.Row[*tuple[Any, ...]]]:
    running = sa.func.coalesce(hosts.c.stopped_boot_id, "") != hosts.c.boot_id
    query = sa.select(*hosts.c["id", "name", "cell", "address"]).where(*_WORKING, running, *conditions)
    return list(connection.execute(query.order_by(hosts.c.number).limit(MAX_PEERS)))


def _is_blocked(hosted: ServerOnHost, host: HostFacts, working: Collection[str]) -> bool:
    current = hosted.current_claim
    if host.forced_down or current is None or current.host_id == host.id:
        return False
    started = [claim for claim in (*hosted.claims, *hosted.releasing) if claim.may_run]
    runs = any(claim.report.power.live and claim.host_id != host.id and claim.host_id in working for claim in started)
    return not runs and any(claim.host_id == host.id for claim in started)


def _host_facts(
    connection: sa.Connection,
    rows: dict[str, sa.Row[*tuple[Any, ...]]],
    settings: RecoverySettings,
    now: float,
    has_device: Callable[[str], bool],
) -> Iterable[HostFacts]:
    last, in_force = (
        fences.load_last(connection, rows),
        fences.load_in_force(connection, now, settings.service_down_time),
    )
    aggregates = load_host_aggregates(connection, rows)
    wrong_devices = {fence.host_id for fence in fences.load_contradicted(connection)}
    connected = enrolments.connected(connection, rows)
    for row in rows.values():
        opted_out = (item.name for item in aggregates.get(row.id, ()) if availability.evacuation_opt_out(item.metadata))
        # A host that was down before the time was recorded has not changed since.
        down_at, fence = row.down_at or row.updated_at, last.get(row.id)
        failed = fence and fence.status is FenceStatus.FAILED and not (row.up or row.disabled or row.forced_down)
        yield HostFacts(
            id=row.id,
            name=row.name,
            cell=row.cell,
            cell_heard_at=row.heard_at,
            address=row.address,
            witness=row.witness,
            boot_id=row.boot_id,
            revision=row.revision,
            up=row.up,
            down_at=down_at,
            disabled=row.disabled,
            forced_down=row.forced_down,
            in_doubt=row.in_doubt,
            awaits_upgrade=row.release in INCOMPATIBLE_RELEASES,
            stopped_cleanly=row.stopped_boot_id == row.boot_id,
            has_hypervisor=row.has_hypervisor,
            has_device=has_device(row.name),
            has_wrong_device=row.id in wrong_devices,
            connected=row.id in connected,
            excluded_by=min(opted_out, default=None),
            last_fence=fence,
            fence_in_force=in_force.get(row.id),
            failed_fences=_failed_fences(connection, fence, down_at) if fence and failed else None,
        )


def _failed_fences(connection: sa.Connection, last: fences.HostFence, since: float) -> Failures | None:
    columns = fences.fences.c
    failed = columns.host_id == last.host_id, columns.status == FenceStatus.FAILED, columns.finished_at >= since
    first_at = connection.scalar(sa.select(sa.func.min(columns.finished_at)).where(*failed))
    return Failures(first_at, last.finished_at, last.cause) if first_at and last.finished_at else None


def _recently_fenced(connection: sa.Connection, since: float) -> frozenset[str]:
    """A fence that failed before any power-off has changed nothing, so it does not count."""
    columns = fences.fences.c
    automatic = sa.select(columns.host_id).where(columns.automatic)
    acted = columns.sent_at.is_not(None) | columns.off_at.is_not(None)
    queries = automatic.where(columns.active_for.is_not(None)), automatic.where(columns.finished_at > since, acted)
    return frozenset(host_id for query in queries for host_id in connection.scalars(query))


def _failed_evacuations(
    connection: sa.Connection, host: HostFacts, server_ids: Collection[str], now: float
) -> dict[str, Failures]:
    if host.fence_in_force is None:
        return {}
    fenced_at = host.fence_in_force.request.now
    # The clock may have been set back since.
    failed = operations.c.result == Result.FAILED, operations.c.started_at >= (fenced_at if fenced_at <= now else 0)
    query = (
        sa.select(*operations.c["server_id", "finished_at", "fault"])
        .where(operations.c.kind == commands.Evacuate.kind, operations.c.user_id == USER_ID, *failed)
        .order_by(operations.c.number)
    )
    rows = defaultdict(list)
    for some in chunks(server_ids):
        for row in connection.execute(query.where(operations.c.server_id.in_(some))):
            rows[row.server_id].append(row)
    return {
        key: Failures(own[0].finished_at, own[-1].finished_at, own[-1].fault.message if own[-1].fault else "")
        for key, own in rows.items()
    }
