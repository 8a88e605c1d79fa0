"""`wharfinger host accept`: showing what a host reports differently from its record, and accepting exactly that."""

import json
import shlex
import sys
from collections.abc import Sequence

import sqlalchemy as sa

from wharfinger.apidb.hosts import differences
from wharfinger.apidb.paging import equals
from wharfinger.apidb.records.difference import Difference
from wharfinger.apidb.schema.tables import hosts
from wharfinger.cli.api_database import api_database
from wharfinger.common.errors import SetupError

TAKES_EFFECT = "The conductor records the new values within 15 s, or when the host is next up."


def accept(config_arguments: Sequence[str], name: str, code: str | None) -> None:
    if not name.isprintable():
        raise SetupError("A host's name has only printable characters.")
    with api_database(config_arguments) as (_, database):
        host_id, review = database.snapshot(lambda connection: _load(connection, name))
        if not review.differences:
            print(f"{name} reports nothing that differs from its record.")
            return
        for difference in review.differences:
            _show(difference)
        if review.accepted:
            print(f"This is already accepted. {TAKES_EFFECT}")
            return
        confirmed = code or _ask(name, differences.code_of(review.differences))
        if not database.write(lambda connection: differences.accept(connection, host_id, confirmed)):
            raise SetupError(f"Nothing was accepted: {name} now reports other values than those that you confirmed.")
    print(f"Accepted. {TAKES_EFFECT}")


def _load(connection: sa.Connection, name: str) -> tuple[str, differences.Review]:
    host_id = connection.scalar(sa.select(hosts.c.id).where(equals(hosts.c.name, name), ~hosts.c.removed))
    if host_id is None:
        raise SetupError(f"No host named {name!r} has joined.")
    return host_id, differences.load(connection, [host_id]).get(host_id, differences.Review())


def _show(difference: Difference) -> None:
    node = f" (node {difference.node_id})" if difference.node_id else ""
    harmless = " This does not impair the host." * difference.harmless
    print(f"{difference.subject}{node}: {difference.reason}.{harmless}")
    # As JSON in ASCII, so that a host cannot send control characters to the terminal.
    print(f"  recorded: {json.dumps(difference.recorded, sort_keys=True)}")
    print(f"  reported: {json.dumps(difference.reported, sort_keys=True)}")


def _ask(name: str, code: str) -> str:
    if not sys.stdin.isatty():
        command = f"wharfinger host accept {shlex.quote(name)} --confirm {code}"
        raise SetupError(f"Nothing was accepted. To accept these values, run `{command}`.")
    print("Accept the reported values? [y/N] ", end="", flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise SetupError("Nothing was accepted.")
    return code
