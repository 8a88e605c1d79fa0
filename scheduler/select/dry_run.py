"""Dry runs. Their proposals are counted strictly against each other, and against nobody else's."""

from collections.abc import Iterator, Mapping

import msgspec
import numpy as np

from wharfinger.common.protocol.messages import HostRequest
from wharfinger.common.protocol.operator_calls import Explanation
from wharfinger.placement.index import Integers
from wharfinger.scheduler.cache.assumed_claims import AssumedClaims
from wharfinger.scheduler.cache.prefilters import unread_keys
from wharfinger.scheduler.plugins import Host
from wharfinger.scheduler.select import explain
from wharfinger.scheduler.select.batch import Batch
from wharfinger.scheduler.select.filtering import Filtering
from wharfinger.scheduler.select.rules import Rule, Ruling


class Rehearsal(Batch):
    def explain(self, wanted: HostRequest, count: int) -> Explanation:
        if wanted.group_id:
            self._members[wanted.group_id] = count
        outlook, ruling = self._expected, self._ruling(wanted)
        screening = Filtering(self._filters, outlook, wanted)
        best = list(self._suitable(ruling, screening))
        checks = [*ruling.rules, *screening.verdicts()]
        ruled_out = explain.apply(outlook, checks)
        misses = tuple(explain.nearest_misses(outlook, checks, ruled_out))
        room = self._room(wanted.resources)
        ranking = {self._fleet.sites[row].node_id: max(int(room[row]), 1) for row in best}

        placed, refusal = [], ""
        for number in range(count):
            server_id = f"{wanted.server_id}+{number}" if number else wanted.server_id
            proposal = self._propose(msgspec.structs.replace(wanted, server_id=server_id))
            if not proposal.node_ids:
                refusal = proposal.reason
                break
            placed.append(proposal.node_ids[0])
        return Explanation(
            nodes=len(self._fleet.sites),
            ruled_out=explain.tally(ruled_out),
            misses=misses,
            ranking=ranking,
            placed=tuple(placed),
            refusal=refusal,
            unread_keys=self._fleet.database.read(
                lambda connection: unread_keys(connection, self._fleet.prefilters, self._filters, self._weighers)
            ),
        )

    def _promises(self) -> AssumedClaims:
        return AssumedClaims()

    def _ruling(self, wanted: HostRequest) -> Ruling:
        """No claim follows to refuse what does not fit, so what the earlier servers would take is a rule."""
        ruling = super()._ruling(wanted)
        return ruling.further(self._left_over(wanted)) if self._expected.promises.by_server else ruling

    def _left_over(self, wanted: HostRequest) -> Iterator[Rule]:
        for name, amount in (self._chosen_for(wanted) or wanted.resources).items():
            free = self._expected.free(name)

            def detail(host: Host, name: str = name, amount: int = amount) -> str:
                left = self._expected.free(name)[self._fleet.index.row_of[host.site.node_id]]
                return f"needs {amount} {name}, {left:.0f} free after the servers before it"

            yield Rule(f"left short of {name} by the servers before it", free >= amount, detail, name)

    def _room(self, resources: Mapping[str, int]) -> Integers:
        index = self._fleet.index
        room: Integers = np.minimum.reduce([index.column(name).free // amount for name, amount in resources.items()])
        return room
