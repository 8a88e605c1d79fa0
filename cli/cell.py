"""`wharfinger cell`. It works on the API database, with the conductor's config file."""

import contextlib
import getpass
import re
import sys
from collections import Counter
from collections.abc import Callable, Sequence

import sqlalchemy as sa
from oslo_config import cfg

from wharfinger.apidb.hosts import cells
from wharfinger.apidb.hosts.sites import is_silent
from wharfinger.apidb.schema import tables
from wharfinger.cli.api_database import api_database, print_table
from wharfinger.cli.check.bus import AMQP_PORT, check_logins
from wharfinger.cli.check.results import Severity
from wharfinger.common.bus import rabbit
from wharfinger.common.config import loading, options
from wharfinger.common.errors import SetupError
from wharfinger.placement import compute_nodes

NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._-]{0,62}")
URL = re.compile(r"[^\s/]+://[^\s/?#]+(/[^\s@#]*)?")
MAX_URL_LENGTH = 4096


def add(config_arguments: Sequence[str], name: str, url: str | None, *, check: bool) -> None:
    _store(config_arguments, name, url, cells.add_cell, check=check)
    print(f"Added the cell {name}. Its hosts appear once wharfinger-cell and wharfinger-compute run on its bus.")


def update(config_arguments: Sequence[str], name: str, url: str | None, *, check: bool) -> None:
    _store(config_arguments, name, url, cells.set_transport_url, check=check)
    print(f"Changed the bus of the cell {name}. The conductors use it within seconds.")


def _store(
    config_arguments: Sequence[str],
    name: str,
    given: str | None,
    store: Callable[[sa.Connection, str, str], None],
    *,
    check: bool,
) -> None:
    if not NAME.fullmatch(name):
        raise SetupError("A cell's name is 1 to 63 letters, digits, dots, dashes or underscores.")
    with api_database(config_arguments) as (conf, database):
        if not loading.is_set(conf, "DEFAULT", "transport_url"):
            raise SetupError("[DEFAULT] transport_url must name the top bus: use the conductor's config file.")
        loading.require(conf, options.API_DATABASE, "encryption_keys")
        url = _checked_url(conf, _ask_for_url() if given is None else given)
        if _same_bus(conf, url, conf.transport_url):
            raise SetupError("That is the top bus. A cell needs a bus of its own, such as another vhost.")
        if check:
            _try_bus(conf, url)

        def register(connection: sa.Connection) -> None:
            # Decrypt the existing URLs first. A config file that lacks the current key must not store a value that no
            # conductor can decrypt.
            for other, other_url in cells.load_transport_urls(connection).items():
                if other != name and _same_bus(conf, url, other_url):
                    raise SetupError(f"That is the bus of the cell {other}. Each cell needs its own.")
            store(connection, name, url)

        database.write(register)


def _try_bus(conf: cfg.ConfigOpts, url: str) -> None:
    """Test the login. One working broker of a cluster is enough, since another may be down."""
    results = list(check_logins(conf, url))
    problems = [result.text for result in results if result.severity is not Severity.OK]
    if len(problems) == len(results):
        raise SetupError(f"The URL does not work, so nothing was changed. {' '.join(problems)}")
    for problem in problems:
        print(f"Warning: {problem}", file=sys.stderr)


def peer(config_arguments: Sequence[str], group: str, names: Sequence[str]) -> None:
    if not NAME.fullmatch(group):
        raise SetupError("A peer group's name is 1 to 63 letters, digits, dots, dashes or underscores.")
    members = [cell.name for cell in _set_peer_group(config_arguments, names, group) if cell.peer_group == group]
    print(f"The peer group {group} has the cell(s) {', '.join(members)}.")


def unpeer(config_arguments: Sequence[str], names: Sequence[str]) -> None:
    _set_peer_group(config_arguments, names, None)
    print(f"The cell(s) {', '.join(names)} have no peers. Moves that already have a destination continue.")


def _set_peer_group(config_arguments: Sequence[str], names: Sequence[str], group: str | None) -> list[cells.Cell]:
    for name in names:
        if not NAME.fullmatch(name):
            raise SetupError(f"There is no cell named {name!r}.")
    with api_database(config_arguments) as (_, database):
        database.write(lambda connection: cells.set_peer_group(connection, names, group))
        return database.read(cells.load_cells)


def show(config_arguments: Sequence[str]) -> None:
    def load(connection: sa.Connection) -> tuple[list[cells.Cell], dict[str, str], dict[str, int], Counter[str]]:
        working = sa.select(tables.hosts.c.cell).where(tables.hosts.c.up, ~tables.hosts.c.forced_down)
        known, urls = cells.load_cells(connection), cells.load_transport_urls(connection)
        return known, urls, cells.count_hosts(connection), Counter(connection.scalars(working))

    with api_database(config_arguments) as (conf, database):
        known, urls, hosts, hosts_up = database.snapshot(load)
        now = database.now()
    rows = [("NAME", "STATE", "HOSTS", "UP", "BUS", "PEERS")]
    for cell in known:
        silent = is_silent(cell.heard_at, now, conf.service_down_time)
        state = "never-heard" if not cell.heard_at else "silent" if silent else "up"
        up = "?" if silent else str(hosts_up[cell.name])
        rows.append(
            (cell.name, state, str(hosts.get(cell.name, 0)), up, _masked(urls[cell.name]), cell.peer_group or "-")
        )
    print_table(rows)


def remove(config_arguments: Sequence[str], name: str) -> None:
    with api_database(config_arguments) as (_, database):
        hosts = database.write(lambda connection: _remove(connection, name))
    print(f"Removed the cell {name} and its {hosts} host(s).")


def _remove(connection: sa.Connection, name: str) -> int:
    hosts, nodes, claims, servers = tables.hosts, tables.nodes, tables.claims, tables.servers
    this_cell = tables.cells.c.name == name
    # Writing the cell's row blocks new hosts, and touching the nodes blocks new claims.
    if (
        not NAME.fullmatch(name)
        or not connection.execute(tables.cells.update().where(this_cell).values(heard_at=0)).rowcount
    ):
        raise SetupError(f"There is no cell named {name!r}.")
    host_ids = sa.select(hosts.c.id).where(hosts.c.cell == name)
    node_ids = list(connection.scalars(sa.select(nodes.c.id).where(nodes.c.host_id.in_(host_ids))))
    compute_nodes.touch(connection, node_ids)

    claiming = sa.select(claims.c.server_id).where(claims.c.host_id.in_(host_ids))
    resident = sa.select(servers.c.id).join(hosts, hosts.c.name == servers.c.host)
    if held := sorted(
        connection.scalars(sa.union(claiming, resident.where(hosts.c.cell == name, servers.c.deleted_at.is_(None))))
    ):
        raise SetupError(
            f"The cell {name} still holds {len(held)} server(s) or their claims, such as {held[0]}. "
            "Delete them, and wait until their hosts report that the guests are gone."
        )
    compute_nodes.remove(connection, node_ids)
    connection.execute(nodes.delete().where(nodes.c.host_id.in_(host_ids)))
    removed = connection.execute(hosts.delete().where(hosts.c.cell == name)).rowcount
    connection.execute(tables.cells.delete().where(this_cell))
    return removed


def _ask_for_url() -> str:
    with contextlib.suppress(EOFError, UnicodeError):
        if sys.stdin.isatty():
            return getpass.getpass("The cell's transport URL: ")
        return sys.stdin.buffer.read(2 * MAX_URL_LENGTH).decode("utf-8-sig")
    return ""


def _checked_url(conf: cfg.ConfigOpts, text: str) -> str:
    url = text.strip()
    # After an unescaped / in a password, the rest of the password would be parsed as the vhost, and printed.
    if len(url) <= MAX_URL_LENGTH and url.isprintable() and URL.fullmatch(url):
        with contextlib.suppress(SetupError):
            if all(
                host.hostname and 0 < (host.port or AMQP_PORT) < 65536 for host in rabbit.parse_url(conf, url).hosts
            ):
                return url
    raise SetupError("The URL must have the form rabbit://USER:PASSWORD@HOST:PORT/VHOST, with each part URL-encoded.")


def _same_bus(conf: cfg.ConfigOpts, one: str, other: str) -> bool:
    return not _addresses(conf, one).isdisjoint(_addresses(conf, other))


def _addresses(conf: cfg.ConfigOpts, url: str) -> set[tuple[str, int, str]]:
    """The (host, port, vhost) addresses in a URL, without its credentials."""
    try:
        parsed = rabbit.parse_url(conf, url)
    except SetupError:
        return set()
    vhost = parsed.virtual_host or "/"
    names = {((host.hostname or "").lower(), host.port or AMQP_PORT) for host in parsed.hosts}
    return {("127.0.0.1" if name == "localhost" else name, port, vhost) for name, port in names}


def _masked(url: str) -> str:
    scheme, _, rest = url.partition("?")[0].partition("://")
    return f"{scheme}://" + ",".join(re.sub(r":.*@", ":***@", host) for host in rest.split(","))
