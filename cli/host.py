"""`wharfinger host`. It works on the API database, with the conductor's config file, and on the cell's broker."""

import contextlib
import functools
import os
import re
import secrets
import sys
import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import IO

import sqlalchemy as sa
from oslo_config import cfg

from wharfinger.apidb.hosts import aggregate_changes, cells, enrolments
from wharfinger.apidb.hosts.aggregates import load_aggregates, load_host_aggregates
from wharfinger.apidb.hosts.enrolments import Enrolment
from wharfinger.apidb.schema.tables import hosts
from wharfinger.cli.api_database import api_database, print_table
from wharfinger.cli.check.bus import accepts_login
from wharfinger.cli.rabbitmqctl import HINT, Rabbitmqctl
from wharfinger.common.bus import host_access, in_process, rabbit
from wharfinger.common.bus.broker_users import BrokerUser
from wharfinger.common.config import loading, options
from wharfinger.common.db.database import Database
from wharfinger.common.errors import SetupError
from wharfinger.common.protocol import signing

MAX_NAME_LENGTH = 200
USERS_SHOWN = 10
# RabbitMQ may import a definition after `rabbitmqctl` has returned.
LOGIN_SECONDS = 10
CREDENTIALS = """\
# Install as /etc/wharfinger/wharfinger-compute.conf.d/enrolment.conf, on this host only. Keep it secret.

[DEFAULT]
host = {name}
transport_url = {url}

[enrolment]
host_id = {host_id}
private_key = {private_key}
"""


@dataclass(frozen=True, kw_only=True)
class Request:
    """The arguments of `enrol`. What is None stays as it was."""

    name: str
    cell: str | None
    # The file for new credentials, or "-". Without it the host keeps those that it has.
    output: str | None
    host_id: str | None
    aggregates: Sequence[str] | None
    # Empty to leave the group.
    peer_group: str | None
    rabbitmqctl: str


class _Broker:
    """The users of a cell's bus. The in-process bus of `wharfinger up` has none."""

    def __init__(self, conf: cfg.ConfigOpts, database: Database, cell: str, command: str) -> None:
        """Changes nothing, and fails unless the command manages this cell's broker."""
        loading.require(conf, options.API_DATABASE, "encryption_keys")
        if not (url := database.read(cells.load_transport_urls).get(cell)):
            raise SetupError(f"There is no cell named {cell!r}.")
        self._conf, self._database, self._cell, self._url = conf, database, cell, url
        self._control = None if url.startswith(in_process.SCHEME) else Rabbitmqctl(command)
        self._users = self._control.users() if self._control else set()
        # The users with permissions on the vhost, except the conductor's and the cell's.
        self._others: set[str] = set()
        if self._control:
            parsed = rabbit.parse_url(conf, url)
            self._vhost, user = parsed.virtual_host or "/", parsed.hosts[0].username or "guest"
            if user not in self._users:
                raise SetupError(f"That is not the broker of the cell {cell}, because it has no user {user}. {HINT}")
            # Only the cell's own file says which user it has. The install guide names that user after the cell.
            self._others = self._control.users_of(self._vhost) - {user, cell}

    def warn_of_other_users(self) -> None:
        """A host of release 0.1.0 had a user that can read and forge every order of the cell."""
        enrolled = self._database.read(functools.partial(enrolments.public_keys, cell=self._cell))
        if others := sorted(self._others - set(map(host_access.user, enrolled))):
            names = ", ".join(others[:USERS_SHOWN])
            more = f" and {len(others) - USERS_SHOWN} more" if len(others) > USERS_SHOWN else ""
            print(
                f"wharfinger: warning: These users also have permissions on the vhost {self._vhost}: {names}{more}. "
                "Only wharfinger-cell needs such a user. Delete any that a host knows, with `rabbitmqctl delete_user`.",
                file=sys.stderr,
            )

    def delete_user(self, host_id: str | None) -> None:
        if self._control and host_id and (user := host_access.user(host_id)) in self._users:
            self._control.delete(user)
            self._others.discard(user)

    def add_user(self, host_id: str) -> str:
        """Returns the host's URL."""
        user, password = host_access.user(host_id), secrets.token_hex(24)
        scheme, brokers, rest = re.findall(r"(.*?://)([^/]*)(.*)", self._url)[0]
        logins = (f"{user}:{password}@{broker.rpartition('@')[2]}" for broker in brokers.split(","))
        url = f"{scheme}{','.join(logins)}{rest}"
        if self._control:
            self._control.add(BrokerUser(user, password, self._vhost, host_access.permissions(host_id)))
            deadline = time.monotonic() + LOGIN_SECONDS
            while not accepts_login(self._conf, url):
                if time.monotonic() > deadline:
                    raise SetupError(f"The user {user} was added, but cannot log in to the cell's bus. {HINT}")
                time.sleep(0.5)
        return url


def enrol(config_arguments: Sequence[str], request: Request) -> None:
    name = request.name
    _check_names(name, *filter(None, [request.cell, request.peer_group]), *(request.aggregates or ()))
    with api_database(config_arguments) as (conf, database):
        earlier = database.read(lambda connection: enrolments.find(connection, name))
        wanted = _wanted(earlier, request)
        if request.output is None:
            _store(conf, database, earlier, wanted, request.aggregates)
            print(f"Changed the enrolment of {name}. Its credentials stay the same.")
            return
        assert wanted.host_id
        private_key = secrets.token_hex(signing.KEY_BYTES)
        public_key = signing.Signer(wanted.host_id, private_key).public_key
        # What can fail without a change comes first, because the earlier credentials stop working.
        with _private_file(request.output) as file:
            broker = _Broker(conf, database, wanted.cell, request.rabbitmqctl)
            _store(conf, database, earlier, wanted._replace(public_key=public_key), request.aggregates)
            try:
                broker.delete_user(wanted.host_id)
                values = {"name": name, "url": broker.add_user(wanted.host_id), "host_id": wanted.host_id}
                escaped = {key: loading.escape(value) for key, value in values.items()}
                print(CREDENTIALS.format(**escaped, private_key=private_key), end="", file=file, flush=True)
            except (SetupError, OSError) as error:
                # Nobody has this key, so it must not be listed as issued.
                database.write(lambda connection: enrolments.revoke(connection, name))
                raise SetupError(f"{name} now has no valid credentials, so enrol it again. {error}") from None
        broker.warn_of_other_users()
    replaced = " Its earlier credentials no longer work." if earlier.public_key else ""
    print(
        f"Enrolled {name} in the cell {wanted.cell}.{replaced} Install its credentials on the host, as "
        "/etc/wharfinger/wharfinger-compute.conf.d/enrolment.conf, and restart its wharfinger-compute.",
        file=sys.stderr if request.output == "-" else sys.stdout,
    )


def revoke(config_arguments: Sequence[str], name: str, rabbitmqctl: str, *, forget: bool) -> None:
    _check_names(name)
    with api_database(config_arguments) as (conf, database):
        enrolment = database.read(lambda connection: enrolments.find(connection, name))
        if not enrolment.cell:
            raise SetupError(f"No host is enrolled as {name!r}.")
        # The key goes first, so that the host is no longer believed even if its broker cannot be managed now.
        database.write(lambda connection: enrolments.revoke(connection, name))
        try:
            broker = _Broker(conf, database, enrolment.cell, rabbitmqctl)
            broker.delete_user(enrolment.host_id)
        except SetupError as error:
            raise SetupError(f"The key of {name} is revoked, but it can still read its orders. {error}") from None
        broker.warn_of_other_users()
        if forget:
            database.write(lambda connection: enrolments.forget(connection, name))
    print(f"Revoked the credentials of {name}. Its guests and its compute service, if it has any, stay.")


def show(config_arguments: Sequence[str]) -> None:
    with api_database(config_arguments) as (_, database):
        heading = "NAME", "CELL", "ID", "CREDENTIALS", "JOINED", "PEER GROUP", "AGGREGATES"
        print_table([heading, *database.snapshot(_rows)])


def _wanted(earlier: Enrolment, request: Request) -> Enrolment:
    name, cell = request.name, request.cell or earlier.cell
    host_id = request.host_id or earlier.host_id or str(uuid.uuid4())
    if not cell:
        raise SetupError(f"{name} is a new host, so give --cell.")
    if request.output is None and not earlier.public_key:
        raise SetupError(f"{name} has no credentials, so give --output a file for them.")
    if earlier.public_key and (cell, host_id) != (earlier.cell, earlier.host_id):
        raise SetupError(f"{name} has credentials for another cell or ID. First run `wharfinger host revoke {name}`.")
    peer_group = earlier.peer_group if request.peer_group is None else request.peer_group or None
    return earlier._replace(cell=cell, host_id=host_id, peer_group=peer_group)


def _store(
    conf: cfg.ConfigOpts, database: Database, earlier: Enrolment, wanted: Enrolment, aggregates: Sequence[str] | None
) -> None:
    def work(connection: sa.Connection) -> None:
        enrolments.require_unchanged(connection, earlier)
        if aggregates is None:
            enrolments.enrol(connection, wanted)
            return
        enrolment = wanted._replace(aggregate_uuids=enrolments.aggregate_uuids(connection, aggregates))
        enrolments.enrol(connection, enrolment)
        enrolments.join_aggregates(connection, enrolment, conf.default_availability_zone, database.now())

    try:
        database.write(work)
    except aggregate_changes.Refused as refusal:
        raise SetupError(f"{refusal}.") from None


@contextlib.contextmanager
def _private_file(output: str) -> Iterator[IO[str]]:
    """A new file that only its owner can read. It is removed if the block fails."""
    if output == "-":
        yield sys.stdout
        return
    with open(output, "x", encoding="utf-8", opener=functools.partial(os.open, mode=0o600)) as file:
        try:
            yield file
        except BaseException:
            os.unlink(output)
            raise


def _rows(connection: sa.Connection) -> list[tuple[str, ...]]:
    """For a host that has joined, shows its current aggregates instead of the enrolled ones."""
    names = {aggregate.uuid: aggregate.name for aggregate in load_aggregates(connection)}
    joined = {row.name: row for row in connection.execute(hosts.select().where(~hosts.c.removed))}
    items = {name: Enrolment(name, host.cell) for name, host in joined.items()}
    items |= {item.name: item for item in enrolments.load(connection)}
    connected = enrolments.connected(connection, [host.id for host in joined.values()])
    memberships = load_host_aggregates(connection)
    rows: list[tuple[str, ...]] = []
    for name, item in sorted(items.items()):
        host = joined.get(name)
        host_id = host.id if host else item.host_id
        uuids = [its.uuid for its in memberships.get(host.id, ())] if host else item.aggregate_uuids
        listed = ", ".join(sorted(names[uuid] for uuid in uuids if uuid in names))
        state = "in-use" if host_id in connected else _credentials(item)
        place = "yes" if host else "no", item.peer_group or "-", listed or "-"
        rows.append((name, item.cell, host_id or "-", state, *place))
    return rows


def _credentials(enrolment: Enrolment) -> str:
    return "issued" if enrolment.public_key else "revoked" if enrolment.host_id else "none"


def _check_names(*names: str) -> None:
    if not all(0 < len(name) <= MAX_NAME_LENGTH and name.isprintable() and name == name.strip() for name in names):
        raise SetupError(f"A name is 1 to {MAX_NAME_LENGTH} printable characters, with no space at either end.")
