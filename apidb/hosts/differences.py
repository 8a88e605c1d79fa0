"""What a host reports about itself and the API database does not believe, until an operator accepts it.

The conductor finds the differences: see conductor/cells/description_check.py. The operator only marks them as accepted.
The cell then sends the host's description again, and the conductor records the values that are still the same.
"""

import hashlib
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from wharfinger.apidb.hosts.sites import AWAITS_ACCEPTANCE
from wharfinger.apidb.records.difference import Difference
from wharfinger.apidb.schema.tables import host_differences, hosts
from wharfinger.common.db.locks import lock_rows
from wharfinger.common.db.rows import chunks
from wharfinger.common.model import LONGEST_PROBLEM

# Of one host. Any further differences are stored once these are accepted.
MAX_STORED_BYTES = 1024 * 1024


class Review(NamedTuple):
    """One host's differences, and what the operator has decided."""

    differences: tuple[Difference, ...] = ()
    accepted: bool = False
    # Whether the conductor must look at the description again, although it has not changed.
    due: bool = False


def load(connection: sa.Connection, host_ids: Collection[str]) -> dict[str, Review]:
    queries = (host_differences.select().where(host_differences.c.host_id.in_(ids)) for ids in chunks(host_ids))
    return {host_id: Review(*rest) for query in queries for host_id, *rest in connection.execute(query)}


def load_impairing(connection: sa.Connection) -> dict[str, str]:
    """For each host that awaits the operator, by name: what differs, and what to do."""
    query = sa.select(hosts.c.name, host_differences.c.differences).join_from(host_differences, hosts)
    rows = connection.execute(query.where(~hosts.c.removed, ~host_differences.c.accepted).order_by(hosts.c.name))
    return {name: text for name, found in rows if (text := problem(name, found))}


def save(connection: sa.Connection, before: Mapping[str, Review], after: Mapping[str, Review]) -> None:
    """The caller has locked the hosts in `after`."""
    changed = {host_id: review for host_id, review in after.items() if review != before.get(host_id, Review())}
    for ids in chunks(changed.keys() & before.keys()):
        connection.execute(host_differences.delete().where(host_differences.c.host_id.in_(ids)))
    if rows := [{"host_id": host_id, **review._asdict()} for host_id, review in changed.items() if review.differences]:
        connection.execute(host_differences.insert(), rows)


def review_all_again(connection: sa.Connection) -> None:
    """What the operator has accepted for one host may end the differences of others."""
    connection.execute(host_differences.update().values(due=True))


def accept(connection: sa.Connection, host_id: str, code: str) -> bool:
    """Returns False, and accepts nothing, unless the host's differences are still those that have this code."""
    lock_rows(connection, hosts, hosts.c.id == host_id)
    review = load(connection, [host_id]).get(host_id)
    if review is None or code_of(review.differences) != code:
        return False
    save(connection, {host_id: review}, {host_id: review._replace(accepted=True, due=True)})
    return True


def code_of(differences: Sequence[Difference]) -> str:
    return hashlib.blake2b(msgspec.json.encode(differences, order="sorted"), digest_size=16).hexdigest()


def storable(differences: Iterable[Difference]) -> tuple[Difference, ...]:
    """As many as fit, in a fixed order that begins with those which impair the host."""
    kept, size = [], 0
    for item in sorted(differences, key=lambda item: (item.harmless, item.node_id or "", item.subject)):
        if size > MAX_STORED_BYTES:
            break
        kept.append(item)
        size += len(msgspec.json.encode(item))
    return tuple(kept)


def problem(host: str, differences: Iterable[Difference]) -> str | None:
    """None if no difference impairs the host. The text contains nothing that the host chose."""
    if not (reasons := list(dict.fromkeys(item.reason for item in differences if not item.harmless))):
        return None
    advice = f". See `wharfinger host accept {host}`."
    text = f"{AWAITS_ACCEPTANCE}: {'; '.join(reasons)}"
    return (text[: max(LONGEST_PROBLEM - len(advice), len(AWAITS_ACCEPTANCE))] + advice)[:LONGEST_PROBLEM]
