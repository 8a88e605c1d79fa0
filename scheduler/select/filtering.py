"""Running the filters on the hosts for one request."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Self

import numpy as np

from wharfinger.common.protocol.messages import HostRequest, Purpose
from wharfinger.placement.index import Mask
from wharfinger.scheduler.cache.snapshot import Candidate, Snapshot
from wharfinger.scheduler.plugin_loading import ALWAYS_ENABLED, plugin_error
from wharfinger.scheduler.plugins import Filter
from wharfinger.scheduler.select.rules import Rule


class Filtering:
    def __init__(self, filters: Mapping[str, Filter], snapshot: Snapshot, host_request: HostRequest) -> None:
        if host_request.purpose is Purpose.REBUILD:
            filters = {name: plugin for name, plugin in filters.items() if plugin.judges_image}
        elif host_request.forced:
            filters = {name: filters[name] for name in ALWAYS_ENABLED}
        self._snapshot = snapshot
        self.request = snapshot.request(host_request)
        self._filters = {name: plugin for name, plugin in filters.items() if self._applies(name, plugin)}
        self._shortlists: dict[str, Mask] = {}
        self._refused: dict[str, list[int]] = {}

    def copy_refusals(self, other: Self, rows: Mask) -> None:
        """Copy the other's refusals of these rows, which are the same in both snapshots."""
        for name, refused in other._refused.items():
            self._refused[name] = list(itertools.compress(refused, rows[refused].tolist()))

    def shortlisted(self, rows: Mask) -> Mask:
        """The rows that could still pass. If nothing narrows them, the same mask object is returned."""
        cache = self._snapshot.cache
        for name, plugin in self._filters.items():
            try:
                host_ids = plugin.shortlist(self.request)
                listed = None if host_ids is None else [row for one in host_ids for row in cache.rows_of(one)]
            except Exception as error:
                raise plugin_error(name, error) from error
            if listed is not None:
                self._shortlists[name] = np.zeros(cache.index.size, np.bool_)
                self._shortlists[name][listed] = True
                rows = rows & self._shortlists[name]
        for refused in self._refused.values():
            rows = rows.copy()
            rows[refused] = False
        return rows

    def passes(self, row: int) -> bool:
        host = Candidate(self._snapshot, row)
        for name, plugin in self._filters.items():
            try:
                if not plugin.passes(host, self.request):
                    self._refused.setdefault(name, []).append(row)
                    return False
            except Exception as error:
                raise plugin_error(name, error) from error
        return True

    def as_rules(self) -> Iterator[Rule]:
        """One rule for each filter, which rules out the hosts that the filter has refused so far."""
        for name in self._filters:
            passing = self._shortlists.get(name, np.ones(self._snapshot.cache.index.size, np.bool_)).copy()
            passing[self._refused.get(name, [])] = False
            yield Rule(f"refused by {name}", passing)

    def _applies(self, name: str, plugin: Filter) -> bool:
        try:
            return plugin.applies(self.request)
        except Exception as error:
            raise plugin_error(name, error) from error
