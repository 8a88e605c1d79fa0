"""Choosing hosts for the requests of one call."""

import functools
import itertools
import logging
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from wharfinger.apidb.catalog.group_policy import Policy, load_group_placements
from wharfinger.common.errors import Unreachable
from wharfinger.common.protocol.messages import HostRequest, Proposal, Purpose
from wharfinger.scheduler import plugin_loading
from wharfinger.scheduler.cache.assumed_claims import AssumedClaim, AssumedClaims
from wharfinger.scheduler.cache.host_cache import HostCache
from wharfinger.scheduler.cache.snapshot import Committed, Expected
from wharfinger.scheduler.plugins import Filter, Request, Weigher
from wharfinger.scheduler.select import explain
from wharfinger.scheduler.select.filtering import Filtering
from wharfinger.scheduler.select.ranking import ranked
from wharfinger.scheduler.select.retryable import worth_waiting
from wharfinger.scheduler.select.rules import Ruling, likeness, reused, room_for_party, rules

LOG = logging.getLogger(__name__)

CHOICES = 3
# Each takes about 20 bytes for every host.
KEPT_RULINGS = 100


class Batch:
    """The requests of one call, with the cloud as it is when the call comes."""

    def __init__(
        self,
        fleet: HostCache,
        filters: Mapping[str, Filter],
        weighers: Mapping[str, Weigher],
        requests: Sequence[HostRequest],
        now: float,
    ) -> None:
        self._fleet, self._filters, self._weighers, self._now = fleet, filters, weighers, now
        promises = self._promises()
        for request in requests:
            promises.forget(request.server_id)
        fleet.catch_up(now)
        # Read after catching up, so that a member whose promise has just been dropped is found seated.
        self._members = Counter(request.group_id for request in requests if request.group_id)
        groups = sorted(self._members)
        self._seatings = (
            fleet.database.read(lambda connection: load_group_placements(connection, groups)) if groups else {}
        )
        self._expected = Expected(fleet, promises, self._seatings)
        self._rulings: dict[bytes, Ruling] = {}

    def _promises(self) -> AssumedClaims:
        return self._fleet.promises

    def _ruling(self, wanted: HostRequest) -> Ruling:
        if (key := likeness(self._fleet, wanted)) not in self._rulings:
            if len(self._rulings) >= KEPT_RULINGS:
                self._rulings.clear()
            self._rulings[key] = Ruling.of(list(rules(self._fleet, wanted)))
        return self._rulings[key].further(room_for_party(self._fleet, self._chosen_for(wanted)))

    def _chosen_for(self, wanted: HostRequest) -> Mapping[str, int]:
        """What a group that leaves its host needs, if this member is the one that picks the next."""
        group = self._expected.request(wanted).group if wanted.party else None
        hosts = {host_id for host_id in group.members if group.others(wanted.server_id, host_id)} if group else None
        return (wanted.party or {}) if hosts == {wanted.source_host_id} else {}

    @functools.cached_property
    def _committed(self) -> Committed:
        return Committed(self._fleet, self._seatings)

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
            reason = f"{explain.NO_VALID_HOST} The scheduler met an unexpected {type(error).__name__}."
            return Proposal(server_id=request.server_id, reason=reason, details=repr(error))

    def _propose(self, wanted: HostRequest) -> Proposal:
        fleet = self._fleet
        ruling = self._ruling(wanted)
        screening = Filtering(self._filters, self._expected, wanted)
        chosen = list(itertools.islice(self._suitable(ruling, screening), CHOICES))
        if not chosen:
            return self._refusal(wanted, ruling, screening)
        node_ids = tuple(fleet.sites[row].node_id for row in chosen)
        if wanted.purpose is not Purpose.REBUILD:
            self._promise(wanted, node_ids, chosen[0])
        return Proposal(server_id=wanted.server_id, node_ids=node_ids)

    def _suitable(self, ruling: Ruling, screening: Filtering) -> Iterator[int]:
        """Best first."""
        eligible, request = screening.shortlisted(ruling.passing), screening.request
        rows = ruling.rows if eligible is ruling.passing else np.flatnonzero(eligible)
        return filter(screening.passes, ranked(self._weighers, self._expected, rows, request, self._party(request)))

    def _refusal(self, wanted: HostRequest, ruling: Ruling, screening: Filtering) -> Proposal:
        lasting = Filtering(self._filters, self._committed, wanted)
        lasting.adopt(screening, self._expected.untouched(wanted))
        hopeful = worth_waiting(self._fleet, ruling.rules, lasting)
        rules = [*ruling.rules, *(screening if hopeful else lasting).verdicts()]
        if not hopeful:
            # A refusal that is final must not be blamed on what will pass.
            rules.sort(key=lambda rule: rule.fleeting)
        return explain.refusal(self._expected, wanted, rules, worth_waiting=hopeful)

    def _party(self, request: Request) -> int:
        """The first member of an affinity group chooses for all that came with it."""
        if request.group_id and request.group and request.group.policy is Policy.AFFINITY:
            return self._members[request.group_id]
        return 1

    def _promise(self, request: HostRequest, node_ids: tuple[str, ...], row: int) -> None:
        held = reused(request, node_ids[0])
        taken = {name: max(amount - held.get(name, 0), 0) for name, amount in request.resources.items()}
        promise = AssumedClaim(self._now, node_ids, row, self._fleet.sites[row].host_id, taken, request.group_id)
        self._expected.promise(request.server_id, promise)
