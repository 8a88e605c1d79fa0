"""The metadata of each host's aggregates, indexed by row."""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence, Set

import numpy as np

from wharfinger.apidb.hosts.aggregates import Aggregate
from wharfinger.placement.index import Labels
from wharfinger.scheduler.plugins import Weights

Values = Mapping[str, Set[str]]

PROJECTS_PREFIX = "filter_tenant_id"
TRAIT_PREFIX = "trait:"
REQUIRED = "required"
# A label on every row that is dedicated to projects. It is a comma, so no list of projects can contain it.
DEDICATED = ","


def listed_projects(values: Values) -> set[str]:
    return {project for key, listed in values.items() if key.startswith(PROJECTS_PREFIX) for project in listed}


def merged(aggregates: Iterable[Aggregate]) -> Values:
    return _merged(frozenset(pair for aggregate in aggregates for pair in aggregate.metadata.items()))


def lowest_number(values: Iterable[str], default: float) -> float:
    """If a host's aggregates disagree, the lowest value is used. Values that are not finite numbers are ignored."""
    numbers = []
    for value in values:
        try:
            numbers.append(float(value))
        except ValueError:
            continue
    return min(filter(math.isfinite, numbers), default=default)


class Metadata:
    def __init__(self) -> None:
        self.by_row: dict[int, Values] = {}
        self.aggregates: dict[int, Sequence[Aggregate]] = {}
        self.projects = Labels()
        # The keys `trait:NAME` whose value is `required`.
        self.trait_keys = Labels()
        self._numbers: dict[tuple[str, float, int], Weights | None] = {}

    def set(self, row: int, aggregates: Sequence[Aggregate]) -> None:
        self.aggregates[row] = aggregates
        before, values = self.by_row.pop(row, {}), merged(aggregates)
        if values != before:
            self._numbers.clear()
            self.projects.move(row, _project_labels(before), _project_labels(values))
            self.trait_keys.move(row, _trait_keys(before), _trait_keys(values))
        if values:
            self.by_row[row] = values

    def numbers(self, key: str, default: float, size: int) -> Weights | None:
        """The key's numeric value for each row, or None if no aggregate has the key."""
        if (key, default, size) not in self._numbers:
            found = {row: lowest_number(values[key], default) for row, values in self.by_row.items() if key in values}
            column = np.full(size, default, np.float64)
            column[list(found)] = list(found.values())
            self._numbers[key, default, size] = column if found else None
        return self._numbers[key, default, size]


def _project_labels(values: Values) -> set[str]:
    projects = listed_projects(values)
    return projects | {DEDICATED} if projects else projects


def _trait_keys(values: Values) -> set[str]:
    return {key for key, listed in values.items() if key.startswith(TRAIT_PREFIX) and REQUIRED in listed}


@functools.lru_cache(maxsize=1024)
def _merged(pairs: frozenset[tuple[str, str]]) -> Values:
    """Cached, so that the hosts of the same aggregates share one copy."""
    merged: dict[str, frozenset[str]] = {}
    for key, text in pairs:
        merged[key] = merged.get(key, frozenset()) | {value.strip() for value in text.split(",")}
    return merged
