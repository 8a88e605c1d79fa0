"""The cells that the conductor talks to."""

from collections.abc import Collection

import msgspec
import sqlalchemy as sa

from wharfinger.apidb.schema.tables import cells, hosts, nodes
from wharfinger.common.errors import SetupError
from wharfinger.placement import compute_nodes


class Cell(msgspec.Struct, frozen=True):
    name: str
    # When a conductor last received the cell's heartbeat; 0 if never.
    heard_at: float
    peer_group: str | None = None


def load_cells(connection: sa.Connection) -> list[Cell]:
    query = sa.select(*cells.c["name", "heard_at", "peer_group"]).order_by(cells.c.name)
    return [Cell(*row) for row in connection.execute(query)]


def load_transport_urls(connection: sa.Connection) -> dict[str, str]:
    """By cell name. The URLs contain passwords, so reading them needs the encryption keys."""
    return dict(connection.execute(sa.select(cells.c.name, cells.c.transport_url).order_by(cells.c.name)).all())


def add_cell(connection: sa.Connection, name: str, transport_url: str) -> None:
    try:
        connection.execute(cells.insert().values(name=name, transport_url=transport_url, heard_at=0.0))
    except sa.exc.IntegrityError:
        raise SetupError(f"There is already a cell named {name}.") from None


def set_transport_url(connection: sa.Connection, name: str, transport_url: str) -> None:
    if not connection.execute(cells.update().where(cells.c.name == name).values(transport_url=transport_url)).rowcount:
        raise SetupError(f"There is no cell named {name!r}.")


def set_peer_group(connection: sa.Connection, names: Collection[str], group: str | None) -> None:
    """This also writes the providers of the cells' nodes, so no claim races with it, and the scheduler sees it."""
    for name in sorted(set(names)):
        if not connection.execute(cells.update().where(cells.c.name == name).values(peer_group=group)).rowcount:
            raise SetupError(f"There is no cell named {name!r}.")
    in_cells = sa.select(nodes.c.id).join(hosts).where(hosts.c.cell.in_(names))
    compute_nodes.touch(connection, list(connection.scalars(in_cells)))


def count_hosts(connection: sa.Connection) -> dict[str, int]:
    return dict(connection.execute(sa.select(hosts.c.cell, sa.func.count()).group_by(hosts.c.cell)).all())
