"""Keeping the API database's hosts in step with the cells. A cell is believed only about its own."""

import logging
from collections import Counter
from collections.abc import Collection

import sqlalchemy as sa

from wharfinger.apidb.hosts import update_host
from wharfinger.apidb.tables import cells, claims, hosts, removed_hosts
from wharfinger.common import messages
from wharfinger.common.db.database import Conflict
from wharfinger.common.messages import Compare, HostDigest, HostState
from wharfinger.common.model import HostDescription
from wharfinger.conductor import contradictions, nodes
from wharfinger.conductor.events import Event

LOG = logging.getLogger(__name__)


class HostRefused(Exception):
    """The host cannot be admitted as it describes itself."""


def record_pulses(connection: sa.Connection, names: Collection[str], now: float) -> None:
    connection.execute(cells.update().where(cells.c.name.in_(sorted(names))).values(heard_at=now))


def record_host(connection: sa.Connection, cell: str, state: HostState, now: float) -> list[Event]:
    """Returns what must be committed with this."""
    connection.execute(hosts.update().where(hosts.c.id == state.host_id).values(revision=hosts.c.revision))
    stored = connection.execute(hosts.select().where(hosts.c.id == state.host_id)).first()
    description = state.description
    if stored is None:
        if description and state.up and not _was_removed(connection, state.host_id, description):
            _admit(connection, cell, state, description, now)
        return []
    if stored.cell != cell:
        raise HostRefused(f"This host belongs to the cell {stored.cell}, but its transport_url is that of {cell}.")
    if description and description.name != stored.name:
        raise HostRefused(f"This host is known as {stored.name}, but [DEFAULT] host is now {description.name}.")
    if state.revision <= stored.revision or stored.removed:
        return []
    if state.up != stored.up:
        LOG.warning("Host %s is %s.", stored.name, "up again" if state.up else "down")
    values: dict[str, object] = {"up": state.up}
    if description:
        values |= _described(description)
    connection.execute(hosts.update().where(hosts.c.id == state.host_id).values(revision=state.revision))
    # This touches every node of the host, which a change to one node must not.
    if any(getattr(stored, name) != value for name, value in values.items()):
        update_host(connection, state.host_id, now, **values)
    if description is None:
        return []
    return _record_description(connection, state.host_id, description, now, disabled=stored.disabled)


def digest(connection: sa.Connection, cell: str) -> Compare:
    guests: Counter[str] = Counter()
    reported = sa.select(claims.c.host_id, claims.c.id, claims.c.serial).join(hosts, hosts.c.id == claims.c.host_id)
    for host_id, claim_id, serial in connection.execute(reported.where(hosts.c.cell == cell, claims.c.serial > 0)):
        guests[host_id] += messages.mark(claim_id, serial)
    rows = connection.execute(sa.select(hosts.c.id, hosts.c.revision, hosts.c.up).where(hosts.c.cell == cell))
    return Compare({row.id: HostDigest(revision=row.revision, up=row.up, guests=guests[row.id]) for row in rows})


def _described(description: HostDescription) -> dict[str, object]:
    return {name: getattr(description, name) for name in ("address", "boot_id", "release", "orders")}


def _was_removed(connection: sa.Connection, host_id: str, description: HostDescription) -> bool:
    """Whether its service was deleted, and it has not started again since."""
    same_boot = (removed_hosts.c.id == host_id, removed_hosts.c.boot_id == description.boot_id)
    return connection.scalar(sa.select(removed_hosts.c.id).where(*same_boot)) is not None


def _admit(connection: sa.Connection, cell: str, state: HostState, description: HostDescription, now: float) -> None:
    namesake = connection.scalar(sa.select(hosts.c.id).where(hosts.c.name == description.name))
    if namesake not in (None, state.host_id):
        raise HostRefused(
            f"Another host is named {description.name}. Choose another [DEFAULT] host; or, if this is that host, "
            f"restore its state_path, where its ID {namesake} was kept; or delete that host's compute service."
        )
    row = {"id": state.host_id, "name": description.name, "cell": cell, "revision": state.revision, "up": True}
    connection.execute(removed_hosts.delete().where(removed_hosts.c.id == state.host_id))
    try:
        connection.execute(hosts.insert().values(**row, **_described(description), updated_at=now))
    except sa.exc.IntegrityError as error:
        raise Conflict from error
    _record_description(connection, state.host_id, description, now, disabled=False)
    LOG.info("Host %s has joined the cell %s.", description.name, cell)


def _record_description(
    connection: sa.Connection, host_id: str, description: HostDescription, now: float, *, disabled: bool
) -> list[Event]:
    try:
        events = nodes.record(connection, host_id, description.nodes, disabled=disabled)
    except nodes.NameTaken as name:
        raise HostRefused(f"A resource provider that is not this host's is already named {name}.") from None
    contradictions.record_strangers(connection, host_id, description, now)
    return events
