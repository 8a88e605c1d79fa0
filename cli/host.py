"""`wharfinger host`. It works on the API database, with the conductor's config file."""

from collections.abc import Sequence

import sqlalchemy as sa

from wharfinger.apidb.hosts import aggregate_changes, enrolments
from wharfinger.apidb.hosts.aggregates import load_aggregates, load_host_aggregates
from wharfinger.apidb.schema.tables import hosts
from wharfinger.cli.api_database import api_database, print_table
from wharfinger.common.errors import SetupError

MAX_NAME_LENGTH = 255


def enrol(
    config_arguments: Sequence[str], name: str, cell: str, aggregates: Sequence[str], peer_group: str | None
) -> None:
    _check_names(name, cell, *aggregates, *([] if peer_group is None else [peer_group]))
    with api_database(config_arguments) as (conf, database):
        default_zone = conf.default_availability_zone

        def work(connection: sa.Connection) -> str | None:
            enrolment = name, cell, aggregates, peer_group
            return enrolments.enrol(connection, *enrolment, default_zone=default_zone, now=database.now())

        try:
            joined = database.write(work)
        except aggregate_changes.Refused as refusal:
            raise SetupError(f"{refusal}.") from None
    if joined is None:
        print(f"Enrolled {name}. It joins the cell {cell} once its wharfinger-compute runs.")
    elif joined == cell:
        print(f"Enrolled {name}, which has joined the cell {cell} already.")
    else:
        print(f"Enrolled {name} in the cell {cell}. It stays in {joined} until its compute service is deleted.")


def unenrol(config_arguments: Sequence[str], name: str) -> None:
    _check_names(name)
    with api_database(config_arguments) as (_, database):
        if not database.write(lambda connection: enrolments.unenrol(connection, name)):
            raise SetupError(f"No host is enrolled as {name!r}.")
    print(f"Unenrolled {name}. Its compute service, if it has one, stays.")


def show(config_arguments: Sequence[str]) -> None:
    with api_database(config_arguments) as (_, database):
        print_table([("NAME", "CELL", "JOINED", "PEER GROUP", "AGGREGATES"), *database.snapshot(_rows)])


def _rows(connection: sa.Connection) -> list[tuple[str, ...]]:
    """For a host that has joined, shows its current aggregates instead of the enrolled ones."""
    names = {aggregate.uuid: aggregate.name for aggregate in load_aggregates(connection)}
    present = connection.execute(sa.select(*hosts.c["name", "cell", "id"]).where(~hosts.c.removed))
    ids, memberships = {(name, cell): host_id for name, cell, host_id in present}, load_host_aggregates(connection)
    rows: list[tuple[str, ...]] = []
    for item in enrolments.load(connection):
        host_id = ids.get((item.name, item.cell))
        uuids = [its.uuid for its in memberships.get(host_id, ())] if host_id else item.aggregate_uuids
        listed = ", ".join(sorted(names[uuid] for uuid in uuids if uuid in names))
        rows.append((item.name, item.cell, "yes" if host_id else "no", item.peer_group or "-", listed or "-"))
    return rows


def _check_names(*names: str) -> None:
    if not all(0 < len(name) <= MAX_NAME_LENGTH and name.isprintable() and name == name.strip() for name in names):
        raise SetupError(f"A name is 1 to {MAX_NAME_LENGTH} printable characters, with no space at either end.")
