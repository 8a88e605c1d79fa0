"""Quota checks, with Nova's error messages. Call them in the transaction that accepts the request."""

import contextlib
from collections.abc import Iterator, Sized

import sqlalchemy as sa
from oslo_config import cfg

from wharfinger.api.call import Call
from wharfinger.apidb.catalog.quotas import UNLIMITED, OverQuota, Quota, load_quota
from wharfinger.apidb.schema.records import Server
from wharfinger.common.http.errors import HttpError

MAX_LIMIT = 2**31 - 1

OPTIONS = [
    cfg.IntOpt(name, default=default, min=UNLIMITED, max=MAX_LIMIT, help=f"{meaning}; -1 is no limit.")
    for name, default, meaning in (
        ("instances", 10, "Servers in a project"),
        ("cores", 20, "Virtual CPUs in a project"),
        ("ram", 51200, "MiB of memory in a project"),
        ("metadata_items", 128, "Metadata items on a server"),
        ("key_pairs", 100, "Keypairs of a user"),
        ("server_groups", 10, "Server groups in a project"),
        ("server_group_members", 10, "Servers in a server group"),
    )
]

_REFUSALS = {
    "key_pairs": "Quota exceeded, too many key pairs.",
    "server_groups": "Quota exceeded, too many server groups.",
    "server_group_members": "Quota exceeded, too many servers in group",
}


def callers_quota(call: Call, connection: sa.Connection) -> Quota:
    return load_quota(connection, call.settings.quotas, call.project_id, call.caller.user_id)


def instance_limit(call: Call) -> int:
    return call.read(load_quota, call.settings.quotas, call.project_id).limit("instances")


def owners_quota(call: Call, connection: sa.Connection, server: Server) -> Quota:
    return load_quota(connection, call.settings.quotas, server.project_id, server.user_id)


def check_metadata(quota: Quota, metadata: Sized) -> None:
    if UNLIMITED < (limit := quota.limit("metadata_items")) < len(metadata):
        raise HttpError(403, f"Maximum number of metadata items exceeds {limit}")


@contextlib.contextmanager
def over_quota_as_403() -> Iterator[None]:
    """Turns OverQuota into 403."""
    try:
        yield
    except OverQuota as over:
        names, requested, used, limits = (", ".join(map(str, column)) for column in zip(*over.excesses, strict=True))
        usual = f"Quota exceeded for {names}: Requested {requested}, but already used {used} of {limits} {names}"
        raise HttpError(403, _REFUSALS.get(names, usual)) from None
