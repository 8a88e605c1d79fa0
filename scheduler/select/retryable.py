"""Deciding whether a request with no suitable host should be retried instead of failing."""

from collections import Counter
from collections.abc import Sequence

import msgspec
import numpy as np
import sqlalchemy as sa

from wharfinger.apidb.schema.tables import claims
from wharfinger.common.protocol.messages import HostRequest
from wharfinger.placement.model import Provider
from wharfinger.placement.providers import load_providers
from wharfinger.placement.tables import allocations
from wharfinger.scheduler.cache.host_cache import HostCache
from wharfinger.scheduler.select.filtering import Filtering
from wharfinger.scheduler.select.rules import Rule, reused


def worth_waiting(cache: HostCache, rules: Sequence[Rule], committed: Filtering) -> bool:
    """Whether a host would be suitable once temporary causes end.

    These are silent cells, assumed claims, and earlier guests of this server that await release.
    """
    request = committed.request
    has_room = cache.flags["node"].copy()
    suitable = cache.flags["node"].copy()
    for rule in rules:
        if rule.resource_class:
            has_room &= rule.passing
        elif not rule.temporary:
            suitable &= rule.passing
    if request.occupied_nodes:
        providers = cache.database.snapshot(lambda connection: _after_release(connection, request))
        has_room |= cache.among(provider.id for provider in providers if _fits(provider, request))
    return any(map(committed.passes, np.flatnonzero(committed.shortlisted(suitable & has_room)).tolist()))


def _fits(provider: Provider, request: HostRequest) -> bool:
    held = reused(request, provider.id)
    return all(provider.fits(name, amount, held.get(name, 0)) for name, amount in request.resources.items())


def _after_release(connection: sa.Connection, request: HostRequest) -> list[Provider]:
    """The providers of the occupied nodes, as they will be when only the server's current guest remains."""
    columns = claims.c["node_id", "holder_id", "resources", "releasing"]
    own = connection.execute(sa.select(*columns).where(claims.c.server_id == request.server_id)).all()
    held = connection.execute(
        sa.select(*allocations.c["provider_id", "resource_class", "used"]).where(
            allocations.c.consumer_id.in_({claim.holder_id for claim in own})
        )
    ).all()
    providers = []
    for provider in load_providers(connection, request.occupied_nodes).values():
        used = Counter(provider.used)
        for provider_id, resource_class, amount in held:
            if provider_id == provider.id:
                used[resource_class] -= amount
        for claim in own:
            if claim.node_id == provider.id == request.source_node_id and not claim.releasing:
                used.update(claim.resources)
        providers.append(msgspec.structs.replace(provider, used=dict(used)))
    return providers
