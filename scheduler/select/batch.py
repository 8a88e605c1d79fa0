"""Choosing hosts for the requests of one call."""

import functools
import itertools
import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from wharfinger.apidb.catalog.group_policy import Policy
from wharfinger.apidb.catalog.server_groups import load_group_placements
from wharfinger.common.errors import Unreachable
from wharfinger.common.protocol.messages import HostRequest, Proposal, Purpose
from wharfinger.placement.model import Provider, beyond, choose_for
from wharfinger.scheduler import plugin_loading
from wharfinger.scheduler.cache.assumed_claims import AssumedClaim, AssumedClaims
from wharfinger.scheduler.cache.host_cache import HostCache
from wharfinger.scheduler.cache.snapshot import CommittedSnapshot, ExpectedSnapshot
from wharfinger.scheduler.plugins import Filter, Request, Weigher
from wharfinger.scheduler.select import explain
from wharfinger.scheduler.select.filtering import Filtering
from wharfinger.scheduler.select.ranking import ranked
from wharfinger.scheduler.select.retryable import worth_waiting
from wharfinger.scheduler.select.rules import RuleSet, cache_key, room_for_group, rules

LOG = logging.getLogger(__name__)

CHOICES = 3
# A cached rule set takes about 20 bytes for each host.
MAX_CACHED_RULE_SETS = 100


class Batch:
    """Schedules the requests of one call, against the state of the cloud at the start of the call."""

    def __init__(
        self,
        cache: HostCache,
        filters: Mapping[str, Filter],
        weighers: Mapping[str, Weigher],
        requests: Sequence[HostRequest],
        now: float,
    ) -> None:
        self._cache, self._filters, self._weighers, self._now = cache, filters, weighers, now
        assumed = self._assumed_claims()
        for request in requests:
            assumed.forget(request.server_id)
        cache.catch_up(now)
        # Read after catching up, so that a member whose assumed claim was just dropped is found with its real claim.
        self._members = Counter(request.group_id for request in requests if request.group_id)
        groups = sorted(self._members)
        self._placements = (
            cache.database.read(lambda connection: load_group_placements(connection, groups)) if groups else {}
        )
        self._expected = ExpectedSnapshot(cache, assumed, self._placements)
        self._rule_sets: dict[bytes, RuleSet] = {}

    def _assumed_claims(self) -> AssumedClaims:
        return self._cache.assumed

    def _rule_set(self, host_request: HostRequest) -> RuleSet:
        if (key := cache_key(self._cache, host_request)) not in self._rule_sets:
            if len(self._rule_sets) >= MAX_CACHED_RULE_SETS:
                self._rule_sets.clear()
            self._rule_sets[key] = RuleSet.of(list(rules(self._cache, host_request)))
        return self._rule_sets[key].with_rules(room_for_group(self._cache, self._group_resources(host_request)))

    def _group_resources(self, host_request: HostRequest) -> Mapping[str, int]:
        """The resources of a whole group that is leaving its host, if this member chooses the new host."""
        group = self._expected.request(host_request).group if host_request.party else None
        hosts = (
            {host_id for host_id in group.members if group.others(host_request.server_id, host_id)} if group else None
        )
        return (host_request.party or {}) if hosts == {host_request.source_host_id} else {}

    @functools.cached_property
    def _committed(self) -> CommittedSnapshot:
        return CommittedSnapshot(self._cache, self._placements)

    def propose(self, request: HostRequest) -> Proposal:
        try:
            return self._propose(request)
        except plugin_loading.PluginFailed as failure:
            cause = failure.__cause__
            LOG.error("%s failed on server %s.", failure.name, request.server_id, exc_info=cause)
            reason = f"{explain.NO_VALID_HOST} The scheduler plugin {failure.name} failed."
            return Proposal(server_id=request.server_id, reason=reason, details=f"{failure.name}: {cause!r}")
        except Unreachable:
            raise
        except Exception as error:
            LOG.exception("Server %s could not be scheduled.", request.server_id)
            reason = f"{explain.NO_VALID_HOST} The scheduler failed with an unexpected {type(error).__name__}."
            return Proposal(server_id=request.server_id, reason=reason, details=repr(error))

    def _propose(self, host_request: HostRequest) -> Proposal:
        cache = self._cache
        rule_set = self._rule_set(host_request)
        filtering = Filtering(self._filters, self._expected, host_request)
        chosen = list(itertools.islice(self._suitable(rule_set, filtering), CHOICES))
        if not chosen:
            return self._refusal(host_request, rule_set, filtering)
        node_ids = tuple(cache.sites[row].node_id for row in chosen)
        if host_request.purpose is Purpose.REBUILD:
            return Proposal(server_id=host_request.server_id, node_ids=node_ids)
        trees = [cache.tree(node_id, host_request.resources) for node_id in node_ids]
        self._assume(host_request, node_ids, trees[0])
        child_ids = {tree[0].id: tuple(child.id for child in tree[1:]) for tree in trees if len(tree) > 1}
        return Proposal(server_id=host_request.server_id, node_ids=node_ids, child_ids=child_ids)

    def _suitable(self, rule_set: RuleSet, filtering: Filtering) -> Iterator[int]:
        """The rows that pass all rules and filters, best first."""
        eligible, request = filtering.shortlisted(rule_set.passing), filtering.request
        rows = rule_set.rows if eligible is rule_set.passing else np.flatnonzero(eligible)
        return filter(
            filtering.passes, ranked(self._weighers, self._expected, rows, request, self._group_size(request))
        )

    def _refusal(self, host_request: HostRequest, rule_set: RuleSet, filtering: Filtering) -> Proposal:
        committed = Filtering(self._filters, self._committed, host_request)
        committed.copy_refusals(filtering, self._expected.unaffected_rows(host_request))
        retryable = worth_waiting(self._cache, rule_set.rules, committed)
        rules = [*rule_set.rules, *(filtering if retryable else committed).as_rules()]
        if not retryable:
            # A final refusal must not be explained by a temporary cause.
            rules.sort(key=lambda rule: rule.temporary)
        return explain.refusal(self._expected, host_request, rules, worth_waiting=retryable)

    def _group_size(self, request: Request) -> int:
        """How many servers need room: the first member of an affinity group chooses the host for all in the batch."""
        if request.group_id and request.group and request.group.policy is Policy.AFFINITY:
            return self._members[request.group_id]
        return 1

    def _assume(self, request: HostRequest, node_ids: tuple[str, ...], tree: Sequence[Provider]) -> None:
        """Count the request against the providers that the conductor is expected to choose on the first node."""
        row_of = self._cache.index.row_of
        shares = choose_for(self._expected.tree_with_assumed(tree), request) or choose_for(tree, request) or {}
        if reused := request.reused_on(node_ids[0]):
            shares = beyond(shares, reused)
        amounts = [(row_of[key], name, amount) for key, share in shares.items() for name, amount in share.items()]
        row = row_of[node_ids[0]]
        claim = AssumedClaim(self._now, node_ids, row, self._cache.sites[row].host_id, amounts, request.group_id)
        self._expected.assume(request.server_id, claim)
