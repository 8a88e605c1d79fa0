"""An index of the recorded values by which hosts are told apart: their storage, and their names in Cinder.

It answers "does another host have this value?" without reading every node. It is derived from the nodes, and
`save` keeps it equal to them.
"""

import contextlib
import hashlib
import ipaddress
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

import sqlalchemy as sa

from wharfinger.apidb.schema.tables import host_identifiers, hosts
from wharfinger.common.db.rows import chunks
from wharfinger.common.reachability import is_loopback

# The connector's keys that no two machines share. `uuid` is not one: it is that of the root file system, which all
# machines that were installed from one image have.
UNIQUE_KEYS = ("initiator", "wwpns", "wwnns", "nqn", "nvme_hostid", "host", "ip")
_WWN = re.compile(r"(0x)?((?:[0-9a-f]{2}[:-]?){8})")


class Held(NamedTuple):
    """One host's rows."""

    digests: frozenset[str] = frozenset()
    # Hosts that have a loopback address are on the same machine, and may share every value with each other.
    loopback: bool = False


class Holders(NamedTuple):
    """Some of the hosts that have one value."""

    number: int
    first_name: str
    loopback: bool


def words(value: object) -> set[str]:
    """The names in one of a connector's values, without the differences in spelling that storage arrays ignore."""
    return set(map(_normalised, _split(value)))


def of_storage(storage_id: str) -> str:
    return _digest(f"storage {storage_id}")


def of_names(value: object) -> set[str]:
    return {_digest(f"name {word}") for word in words(value) if not is_loopback(word)}


def of_connector(host: str, address: str, connector: Mapping[str, object]) -> dict[str, str]:
    """Each digest, with the word for what it stands for. Cinder never learns of a host that has no connector."""
    if not connector:
        return {}
    values = {**{key: connector.get(key) for key in UNIQUE_KEYS}, "name": host, "address": address}
    return {digest: key for key, value in values.items() for digest in sorted(of_names(value))}


def of_node(host: str, address: str, storage_id: str | None, connector: Mapping[str, object]) -> set[str]:
    return {*of_connector(host, address, connector), *([of_storage(storage_id)] if storage_id else [])}


def load(connection: sa.Connection, host_ids: Collection[str]) -> dict[str, Held]:
    digests, loopback = defaultdict(set), {}
    for ids in chunks(host_ids):
        for row in connection.execute(host_identifiers.select().where(host_identifiers.c.host_id.in_(ids))):
            digests[row.host_id].add(row.digest)
            loopback[row.host_id] = row.loopback
    return {host_id: Held(frozenset(found), loopback[host_id]) for host_id, found in digests.items()}


def load_holders(connection: sa.Connection, digests: Collection[str]) -> dict[str, list[Holders]]:
    digest, loopback = host_identifiers.c["digest", "loopback"]
    query = sa.select(digest, sa.func.count(), sa.func.min(hosts.c.name), loopback).join_from(host_identifiers, hosts)
    query = query.where(~hosts.c.removed).group_by(digest, loopback).order_by(digest, loopback)
    found = defaultdict(list)
    for some in chunks(sorted(digests)):
        for key, number, name, on_loopback in connection.execute(query.where(digest.in_(some))):
            found[key].append(Holders(number, name, on_loopback))
    return found


def save(connection: sa.Connection, before: Mapping[str, Held], after: Mapping[str, Held]) -> None:
    """The caller has locked the hosts in `after`."""
    changed = {host_id: held for host_id, held in after.items() if held != before.get(host_id)}
    for ids in chunks(changed.keys() & before.keys()):
        connection.execute(host_identifiers.delete().where(host_identifiers.c.host_id.in_(ids)))
    if rows := [
        {"digest": digest, "host_id": host_id, "loopback": held.loopback}
        for host_id, held in changed.items()
        for digest in sorted(held.digests)
    ]:
        connection.execute(host_identifiers.insert(), rows)


def _split(value: object) -> Iterator[str]:
    if isinstance(value, dict | list | tuple):
        for item in value.items() if isinstance(value, dict) else value:
            yield from _split(item)
    elif value is not None:
        yield from re.findall(r"[^\s,;]+", str(value).lower())


def _normalised(word: str) -> str:
    if wwn := _WWN.fullmatch(word):
        return re.sub("[:-]", "", wwn[2])
    with contextlib.suppress(ValueError):
        address = ipaddress.ip_address(word.strip("[]"))
        return str(getattr(address, "ipv4_mapped", None) or address)
    return word


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=16).hexdigest()
