"""Batching of server creates and deletes. Concurrent requests of one owner share a transaction."""

import uuid
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import sqlalchemy as sa

from wharfinger.api import quotas
from wharfinger.api.call import Call
from wharfinger.apidb.catalog.quotas import Amounts, QuotaLoader
from wharfinger.apidb.notifications import resources
from wharfinger.apidb.servers import requests
from wharfinger.apidb.servers.requests import NewServer
from wharfinger.common.bus import interface
from wharfinger.common.protocol.messages import Wake


@dataclass(frozen=True)
class Creation:
    """One request to create servers."""

    call: Call
    quota: QuotaLoader
    # What one server takes of the quota.
    each: Amounts
    minimum: int
    maximum: int
    group_id: str | None
    metadata: Mapping[str, str]
    # Returns that many new servers. It may be called again, and only the last result is used.
    plan: Callable[[int], list[NewServer]]


def create(creation: Creation) -> list[NewServer]:
    call = creation.call
    builds = call.backend.batcher.submit(_create, creation, (call.project_id, call.caller.user_id, creation.group_id))
    # Another request of the batch may have run the transaction.
    call.has_written = True
    # Each server is a change. The request itself has been counted.
    call.backend.fairness.rate.add(call.project_id, len(builds) - 1)
    return builds


def _create(creations: Sequence[Creation]) -> list[list[NewServer]]:
    def accept(connection: sa.Connection) -> list[list[NewServer]]:
        counts = _take_quota(connection, creations)
        planned = [creation.plan(count) for creation, count in zip(creations, counts, strict=True)]
        requests.accept_builds(connection, [build for builds in planned for build in builds])
        for creation, builds in zip(creations, planned, strict=True):
            if group_id := creation.group_id:
                added = [build.server.id for build in builds]
                resources.server_group(connection, creation.call.notifier(connection), "add_member", group_id, added)
        return planned

    return creations[0].call.write(accept)


def _take_quota(connection: sa.Connection, creations: Sequence[Creation]) -> list[int]:
    """How many servers each request gets. A batch gets its maximum, or fails and is retried one request at a time."""
    first = creations[0]
    quota = first.quota(connection)
    total: Counter[str] = Counter()
    for creation in creations:
        quotas.check_metadata(quota, creation.metadata)
        total.update({name: amount * creation.maximum for name, amount in creation.each.items()})
    with quotas.over_quota_as_403():
        if len(creations) == 1:
            return [quota.take(connection, first.each, first.minimum, first.maximum, group_id=first.group_id)]
        quota.take(connection, total, group_id=first.group_id)
    return [creation.maximum for creation in creations]


def delete_if_idle(call: Call) -> bool:
    """Delete an idle server in a batch. If this returns False, nothing changed and the caller must use LockedServer."""
    server = call.server
    return requests.is_idle(server) and call.backend.batcher.submit(_delete, call, server.project_id, [server.id])


def _delete(calls: Sequence[Call]) -> list[bool]:
    requested = {call.server.id: (str(uuid.uuid4()), call.as_request()) for call in calls}
    accepted = calls[0].write(lambda connection: requests.accept_deletes(connection, requested))
    if accepted:
        calls[0].backend.bus.cast(interface.CONDUCTOR, [Wake(server_id) for server_id in accepted])
    return [call.server.id in accepted for call in calls]
