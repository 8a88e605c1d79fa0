"""Dropping reports about claims that their host does not have, before they lock the server that they name.

`commit` would ignore such a report too, but only under that lock, so a host could delay the work on any server.
"""

import functools
from collections import OrderedDict
from collections.abc import Collection, Iterable, Sequence

import sqlalchemy as sa

from wharfinger.apidb.schema.tables import claims, hosts
from wharfinger.common.db.database import Database
from wharfinger.common.db.rows import chunks
from wharfinger.conductor.engine.events import Event, OutgoingOrder, ReportReceived

MAX_EXPECTED = 20_000

# A claim's ID, with its server, host and cell.
_Key = tuple[str, str, str, str]

_CLAIMS = (
    sa.select(*claims.c["id", "server_id", "host_id"], hosts.c.cell)
    .join_from(claims, hosts, hosts.c.id == claims.c.host_id)
    .where(claims.c.id.in_(sa.bindparam("ids", expanding=True)))
)


class ReportFilter:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._expected: OrderedDict[_Key, None] = OrderedDict()

    def expect_answers(self, orders: Iterable[OutgoingOrder]) -> None:
        """One report about each of these claims needs no look-up, so most reports cost nothing here."""
        for item in orders:
            self._expected[item.order.claim_id, item.order.server_id, item.host_id, item.cell] = None
        while len(self._expected) > MAX_EXPECTED:
            self._expected.popitem(last=False)

    def apply(self, events: Sequence[Event]) -> list[Event]:
        keys = {_key(event) for event in events if isinstance(event, ReportReceived)}
        false = {key for key in keys if key not in self._expected}
        for key in keys - false:
            del self._expected[key]
        if false:
            false -= self._database.read(functools.partial(_load, claim_ids={key[0] for key in false}))
        return [event for event in events if not (isinstance(event, ReportReceived) and _key(event) in false)]


def _key(event: ReportReceived) -> _Key:
    return event.report.claim_id, event.report.server_id, event.report.host_id, event.cell


def _load(connection: sa.Connection, claim_ids: Collection[str]) -> set[_Key]:
    return {tuple(row) for ids in chunks(sorted(claim_ids)) for row in connection.execute(_CLAIMS, {"ids": ids})}
