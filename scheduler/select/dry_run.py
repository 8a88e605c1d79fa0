"""Dry runs. A dry run counts its own proposals as strict limits, and shares no assumed claims with other calls."""

from collections.abc import Iterator, Sequence

import msgspec
import numpy as np

from wharfinger.common.protocol.messages import HostRequest
from wharfinger.common.protocol.operator_calls import Explanation
from wharfinger.placement.index import Integers
from wharfinger.placement.model import Provider, choose_for
from wharfinger.scheduler.cache.assumed_claims import AssumedClaims
from wharfinger.scheduler.cache.prefilters import unread_keys
from wharfinger.scheduler.plugins import Host
from wharfinger.scheduler.select import explain
from wharfinger.scheduler.select.batch import Batch
from wharfinger.scheduler.select.filtering import Filtering
from wharfinger.scheduler.select.rules import Rule, RuleSet, suitable_children, trees_with_traits


class DryRunBatch(Batch):
    def explain(self, host_request: HostRequest, count: int) -> Explanation:
        if host_request.group_id:
            self._members[host_request.group_id] = count
        snapshot, rule_set = self._expected, self._rule_set(host_request)
        filtering = Filtering(self._filters, snapshot, host_request)
        best = list(self._suitable(rule_set, filtering))
        checks = [*rule_set.rules, *filtering.as_rules()]
        ruled_out = explain.apply(snapshot, checks)
        misses = tuple(explain.nearest_misses(snapshot, checks, ruled_out))
        room = self._room(host_request)
        ranking = {self._cache.sites[row].node_id: max(int(room[row]), 1) for row in best}

        placed, refusal = [], ""
        for number in range(count):
            server_id = f"{host_request.server_id}+{number}" if number else host_request.server_id
            proposal = self._propose(msgspec.structs.replace(host_request, server_id=server_id))
            if not proposal.node_ids:
                refusal = proposal.reason
                break
            placed.append(proposal.node_ids[0])
        return Explanation(
            nodes=len(self._cache.sites),
            ruled_out=explain.count_by_rule(ruled_out),
            misses=misses,
            ranking=ranking,
            placed=tuple(placed),
            refusal=refusal,
            unread_keys=self._cache.database.read(
                lambda connection: unread_keys(connection, self._cache.prefilters, self._filters, self._weighers)
            ),
        )

    def _assumed_claims(self) -> AssumedClaims:
        return AssumedClaims()

    def _rule_set(self, host_request: HostRequest) -> RuleSet:
        """No claim transaction checks capacity afterwards, so a rule counts what the earlier servers would use."""
        rule_set = super()._rule_set(host_request)
        return rule_set.with_rules(self._left_over(host_request)) if self._expected.assumed.by_server else rule_set

    def _left_over(self, host_request: HostRequest) -> Iterator[Rule]:
        cache, for_group = self._cache, self._group_resources(host_request)
        for name, amount in (for_group or host_request.resources).items():
            # A group may use several child providers, but one server needs its whole amount from one.
            own = cache.index.column(name).free - self._expected.assumed.amounts(name, cache.index.size)
            enough = self._expected.free(name) >= amount if for_group else cache.by_node(name, own >= amount)

            def detail(host: Host, name: str = name, amount: int = amount) -> str:
                left = self._expected.free(name)[self._cache.index.row_of[host.site.node_id]]
                return f"needs {amount} {name}, {left:.0f} free after the servers before it"

            yield Rule(f"left short of {name} by the servers before it", enough, detail, name)
        yield from suitable_children(cache, host_request, self._expected.tree_with_assumed)

    def _room(self, request: HostRequest) -> Integers:
        cache, resources = self._cache, request.resources
        counts = [cache.by_node(name, cache.index.column(name).free // amount) for name, amount in resources.items()]
        room: Integers = np.minimum.reduce(counts)
        for row, tree in trees_with_traits(cache, request).items():
            for name in resources.keys() - tree[0].inventories.keys():
                room[row] = min(room[row], _room_on_children(tree, request, name))
        return room


def _room_on_children(tree: Sequence[Provider], request: HostRequest, resource_class: str) -> int:
    """How many servers could get this class from the children whose traits suit the request."""
    others = [provider for provider in tree if resource_class not in provider.inventories]
    return sum(
        child.free(resource_class) // request.resources[resource_class]
        for child in tree
        if resource_class in child.inventories and choose_for([*others, child], request) is not None
    )
