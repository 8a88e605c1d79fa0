"""Asking the filters about the hosts for one request."""

import itertools
from collections.abc import Iterator, Mapping

import numpy as np

from wharfinger.common.protocol.messages import HostRequest, Purpose
from wharfinger.placement.index import Mask
from wharfinger.scheduler.cache.snapshot import Candidate, Snapshot
from wharfinger.scheduler.plugin_loading import ALWAYS_ASKED, blame
from wharfinger.scheduler.plugins import Filter
from wharfinger.scheduler.select.rules import Rule


class Filtering:
    def __init__(self, filters: Mapping[str, Filter], outlook: Snapshot, wanted: HostRequest) -> None:
        if wanted.purpose is Purpose.REBUILD:
            filters = {name: plugin for name, plugin in filters.items() if plugin.judges_image}
        elif wanted.forced:
            filters = {name: filters[name] for name in ALWAYS_ASKED}
        self._outlook = outlook
        self.request = outlook.request(wanted)
        self._filters = {name: plugin for name, plugin in filters.items() if self._applies(name, plugin)}
        self._shortlists: dict[str, Mask] = {}
        self._refused: dict[str, list[int]] = {}

    def adopt(self, other: "Filtering", rows: Mask) -> None:
        """Take over its refusals of these rows, which look the same to both."""
        for name, refused in other._refused.items():
            self._refused[name] = list(itertools.compress(refused, rows[refused].tolist()))

    def shortlisted(self, rows: Mask) -> Mask:
        """Those of the rows that are worth asking about. If that is all of them, the mask that was given."""
        fleet = self._outlook.fleet
        for name, plugin in self._filters.items():
            try:
                host_ids = plugin.shortlist(self.request)
                listed = None if host_ids is None else [row for one in host_ids for row in fleet.rows_of(one)]
            except Exception as error:
                raise blame(name, error) from error
            if listed is not None:
                self._shortlists[name] = np.zeros(fleet.index.size, np.bool_)
                self._shortlists[name][listed] = True
                rows = rows & self._shortlists[name]
        for refused in self._refused.values():
            rows = rows.copy()
            rows[refused] = False
        return rows

    def passes(self, row: int) -> bool:
        host = Candidate(self._outlook, row)
        for name, plugin in self._filters.items():
            try:
                if not plugin.passes(host, self.request):
                    self._refused.setdefault(name, []).append(row)
                    return False
            except Exception as error:
                raise blame(name, error) from error
        return True

    def verdicts(self) -> Iterator[Rule]:
        """What each filter has refused so far."""
        for name in self._filters:
            passing = self._shortlists.get(name, np.ones(self._outlook.fleet.index.size, np.bool_)).copy()
            passing[self._refused.get(name, [])] = False
            yield Rule(f"refused by {name}", passing)

    def _applies(self, name: str, plugin: Filter) -> bool:
        try:
            return plugin.applies(self.request)
        except Exception as error:
            raise blame(name, error) from error
