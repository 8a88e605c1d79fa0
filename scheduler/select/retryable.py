"""Deciding whether a request with no suitable host should be retried instead of failing."""

from collections import Counter
from collections.abc import Iterator, Sequence

import msgspec
import numpy as np
import sqlalchemy as sa

from wharfinger.apidb.schema.tables import claims
from wharfinger.common.protocol.messages import HostRequest
from wharfinger.placement.model import Provider, has_room
from wharfinger.placement.providers import load_providers
from wharfinger.placement.tables import allocations
from wharfinger.scheduler.cache.host_cache import HostCache
from wharfinger.scheduler.select.filtering import Filtering
from wharfinger.scheduler.select.rules import Rule


def worth_waiting(cache: HostCache, rules: Sequence[Rule], committed: Filtering) -> bool:
    """Whether a host would be suitable once temporary causes end.

    These are silent cells, assumed claims, and earlier guests of this server that await release.
    """
    request = committed.request
    roomy = cache.is_node.copy()
    suitable = cache.is_node.copy()
    for rule in rules:
        if rule.resource_class:
            roomy &= rule.passing
        elif not rule.temporary:
            suitable &= rule.passing
    if request.occupied_nodes:
        roomy |= cache.among(_roomy_after_release(cache, request))
    return any(map(committed.passes, np.flatnonzero(committed.shortlisted(suitable & roomy)).tolist()))


def _roomy_after_release(cache: HostCache, request: HostRequest) -> Iterator[str]:
    """The occupied nodes that will have room when only the server's current guest remains."""
    trees = {key: cache.tree(key, request.resources) for key in request.occupied_nodes if key in cache.index.trees}
    ids = [provider.id for tree in trees.values() for provider in tree]
    providers = cache.database.snapshot(lambda connection: _after_release(connection, request, ids))
    for node_id, tree in trees.items():
        later = [providers[provider.id] for provider in tree if provider.id in providers]
        if node_id in providers and has_room(later, request.resources, request.reused_on(node_id)):
            yield node_id


def _after_release(connection: sa.Connection, request: HostRequest, provider_ids: Sequence[str]) -> dict[str, Provider]:
    columns = claims.c["node_id", "holder_id", "resources", "releasing"]
    own = connection.execute(sa.select(*columns).where(claims.c.server_id == request.server_id)).all()
    held = connection.execute(
        sa.select(*allocations.c["provider_id", "resource_class", "used"]).where(
            allocations.c.consumer_id.in_({claim.holder_id for claim in own})
        )
    ).all()
    providers = {}
    for provider in load_providers(connection, provider_ids).values():
        used = Counter(provider.used)
        for provider_id, resource_class, amount in held:
            if provider_id == provider.id:
                used[resource_class] -= amount
        for claim in own:
            if claim.node_id == request.source_node_id and not claim.releasing:
                used.update(claim.resources.get(provider.id, {}))
        providers[provider.id] = msgspec.structs.replace(provider, used=dict(used))
    return providers
