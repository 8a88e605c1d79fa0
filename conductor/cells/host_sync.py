"""Updating the API database's hosts from the cells' messages. A cell is trusted only about its own hosts."""

import logging
from collections.abc import Collection, Sequence
from typing import Any

import sqlalchemy as sa

from wharfinger.apidb.hosts import aggregate_changes, differences, enrolments
from wharfinger.apidb.hosts.nodes import update_hosts
from wharfinger.apidb.schema.tables import cells, claims, host_differences, hosts, removed_hosts
from wharfinger.common.db.database import Conflict
from wharfinger.common.db.locks import lock_rows
from wharfinger.common.db.rows import update_many
from wharfinger.common.model import HostDescription
from wharfinger.common.protocol.messages import CompareHosts, HostDigest, HostState
from wharfinger.common.protocol.versioning import INCOMPATIBLE_RELEASES
from wharfinger.conductor.cells import claim_comparison, description_check, node_sync
from wharfinger.conductor.engine.events import Event

LOG = logging.getLogger(__name__)

AWAITS_UPGRADE = "It awaits its upgrade: wharfinger-compute {} takes no orders from this control plane."
NOT_YET_ENABLED = "It is new, and [DEFAULT] enable_new_services is false."

# As `messages.report_checksum`. The database sums it, so a comparison reads one row per host, not per server.
_CHECKSUM = sa.func.crc32(claims.c.id + ":" + sa.cast(claims.c.serial, sa.String))
_GUESTS = sa.select(sa.func.sum(_CHECKSUM)).where(claims.c.host_id == hosts.c.id, claims.c.serial > 0).scalar_subquery()


class HostRefused(Exception):
    """The host cannot be admitted as it describes itself."""


def record_cell_heartbeats(connection: sa.Connection, names: Collection[str], now: float) -> None:
    connection.execute(cells.update().where(cells.c.name.in_(sorted(names))).values(heard_at=now))


def record_hosts(
    connection: sa.Connection, states: Sequence[tuple[str, HostState]], now: float, *, enable_new: bool = True
) -> list[Event]:
    """Record (cell, state) pairs in the caller's transaction. Returns the events to commit in the same one.

    It locks the hosts, admits those that are new, and ignores a state that is not newer than the stored one. It updates
    each host's liveness, and its description, nodes and providers as far as `description_check` believes them. It
    quarantines a host that has unknown guests. It writes no claim.

    Raises HostRefused if a host cannot be admitted as it describes itself. That does not say which host, so the caller
    then retries each host separately.
    """
    ids = {state.host_id for _, state in states}
    if len(ids) < len(states):
        raise HostRefused("Two cells report the same host.")
    lock_rows(connection, hosts, hosts.c.id.in_(ids))
    stored = {row.id: row for row in connection.execute(hosts.select().where(hosts.c.id.in_(ids)))}
    new = [(cell, state) for cell, state in states if state.host_id not in stored]
    described = _admit(connection, new, now, enable=enable_new)
    reviews = differences.load(connection, stored)
    due = {(host_id, stored[host_id].cell, stored[host_id].revision) for host_id in reviews if reviews[host_id].due}
    newer = [
        state
        for cell, state in states
        if (row := stored.get(state.host_id))
        and (_is_newer(row, cell, state) or ((row.id, cell, state.revision) in due and not row.removed))
    ]
    reported = described | {
        state.host_id: state.description
        for state in newer
        if state.description and not _mismatch(stored[state.host_id], state.description)
    }
    stored_nodes = node_sync.load(connection, {host_id: description.nodes for host_id, description in reported.items()})
    addresses = {row.id: row.address for row in stored.values()}
    described = description_check.believed(connection, reported, addresses, stored_nodes, reviews)
    changes: dict[str, dict[str, object]] = {}
    for host_id, description in described.items():
        if host_id not in stored and description.problem != reported[host_id].problem:
            changes[host_id] = {"problem": description.problem}
            LOG.warning("Host %s %s", description.name, _condition(description.problem))
    for state in newer:
        row = stored[state.host_id]
        # An old daemon cannot be heard, although its host is probably up.
        old_release = (state.description or row).release in INCOMPATIBLE_RELEASES
        values: dict[str, object] = {"up": state.up or (old_release and row.up)}
        if values["up"] != row.up:
            LOG.warning("Host %s is %s.", row.name, "up again" if state.up else "down")
            values["down_at"] = None if state.up else now
        if row.id in described:
            values |= _description_columns(described[row.id])
            if described[row.id].stopping:
                values["stopped_boot_id"] = described[row.id].boot_id
            if values["problem"] != row.problem:
                LOG.warning("Host %s %s", row.name, _condition(values["problem"]))
        # Write only real changes: updating a host touches all its nodes, which a change to one node must not do.
        if changed := {name: value for name, value in values.items() if getattr(row, name) != value}:
            changes[row.id] = changed
    update_many(connection, hosts, {state.host_id: {"revision": state.revision} for state in newer})
    update_hosts(connection, changes, now)
    seen = {host_id: description for host_id, description in described.items() if description.sees_hypervisor}
    listings = [
        node_sync.Listing(
            host_id, description.nodes, disabled=stored[host_id].disabled if host_id in stored else not enable_new
        )
        for host_id, description in seen.items()
    ]
    try:
        events = node_sync.record(connection, listings, stored_nodes)
    except node_sync.NameTaken as name:
        raise HostRefused(f"A resource provider that is not this host's is already named {name}.") from None
    except node_sync.IdTaken as node_id:
        raise HostRefused(
            f"The node {node_id} has the UUID of a child resource provider, or of one with an inventory."
        ) from None
    claim_comparison.record_unknown_guests(connection, seen, now)
    for cell, state in states:
        if state.host_id in described and state.host_id not in stored:
            LOG.info("Host %s has joined the cell %s.", described[state.host_id].name, cell)
    return events


def digest(connection: sa.Connection, cell: str) -> CompareHosts:
    # An earlier revision makes the cell send the host's description again.
    revision = hosts.c.revision - sa.case((host_differences.c.due & hosts.c.up & ~hosts.c.removed, 1), else_=0)
    query = sa.select(*hosts.c["id", "up"], revision.label("revision"), _GUESTS.label("guests"))
    rows = connection.execute(query.outerjoin_from(hosts, host_differences).where(hosts.c.cell == cell))
    return CompareHosts(
        {row.id: HostDigest(revision=row.revision, up=row.up, guests=int(row.guests or 0)) for row in rows}
    )


def _is_newer(stored: sa.Row[*tuple[Any, ...]], cell: str, state: HostState) -> bool:
    if stored.cell != cell:
        # A host's previous cell keeps reporting it until that cell marks it down.
        if not state.up or (stored.up and state.revision < stored.revision):
            return False
        raise HostRefused(
            f"This host belongs to the cell {stored.cell}, but its transport_url is that of {cell}. To move it, first "
            "empty it and delete its compute service."
        )
    if state.up and state.description and not stored.removed and (reason := _mismatch(stored, state.description)):
        raise HostRefused(reason)
    return state.revision > stored.revision and not stored.removed


def _mismatch(stored: sa.Row[Any], description: HostDescription) -> str | None:
    """Why the description is not that of the stored host, if it is not."""
    if description.name != stored.name:
        return f"This host is known as {stored.name}, but [DEFAULT] host is now {description.name}."
    if description.installation_id != stored.installation_id:
        return (
            f"Another host is named {stored.name}, and has these credentials. If this is that host, restore its "
            "state_path, or delete its compute service. Otherwise enrol this one under its own name."
        )
    return None


def _description_columns(description: HostDescription) -> dict[str, object]:
    names = "address", "boot_id", "release", "orders", "problem", "witness"
    values = {name: getattr(description, name) for name in names}
    if description.release in INCOMPATIBLE_RELEASES:
        values["problem"] = AWAITS_UPGRADE.format(description.release)
    return values


def _condition(problem: object) -> str:
    return f"is impaired, and takes no new server: {problem}" if problem else "works again."


def _admit(
    connection: sa.Connection, states: Sequence[tuple[str, HostState]], now: float, *, enable: bool
) -> dict[str, HostDescription]:
    """Add new hosts, and return those added. A host whose service was deleted must restart before it can rejoin."""
    joining = {state.host_id: state.description for _, state in states if state.description and state.up}
    if not joining:
        return {}
    for host_id, boot_id in connection.execute(removed_hosts.select().where(removed_hosts.c.id.in_(joining))):
        if joining[host_id].boot_id == boot_id:
            del joining[host_id]
    names = [description.name for description in joining.values()]
    ids_by_name = dict(connection.execute(sa.select(hosts.c.name, hosts.c.id).where(hosts.c.name.in_(names))).all())
    rows = []
    for cell, state in states:
        if description := joining.get(state.host_id):
            name = description.name
            if (other_id := ids_by_name.setdefault(name, state.host_id)) != state.host_id:
                raise HostRefused(
                    f"Another host is named {name}. Choose another [DEFAULT] host; or, if this is that host, restore "
                    f"its state_path, where its ID {other_id} was kept; or delete that host's compute service."
                )
            row = {"id": state.host_id, "name": name, "cell": cell, "revision": state.revision, "up": True}
            row["installation_id"] = description.installation_id
            rows.append({**row, **_description_columns(description), "updated_at": now})
            rows[-1] |= {"disabled": not enable, "disabled_reason": None if enable else NOT_YET_ENABLED}
    if rows:
        connection.execute(removed_hosts.delete().where(removed_hosts.c.id.in_(joining)))
        try:
            connection.execute(hosts.insert(), rows)
        except sa.exc.IntegrityError as error:
            raise Conflict from error
        try:
            enrolments.apply(connection, joining, now)
        except aggregate_changes.Refused as refusal:
            raise HostRefused(f"{refusal}. Correct that, or run `wharfinger host enrol` again.") from None
    return joining
