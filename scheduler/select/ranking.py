"""Putting hosts in order, by the weighers."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from wharfinger.placement.index import Integers
from wharfinger.scheduler.cache.snapshot import Selection, Snapshot
from wharfinger.scheduler.plugin_loading import plugin_error
from wharfinger.scheduler.plugins import Request, Weigher, Weights

# For about this many hosts, repeatedly picking the best is faster than sorting them all.
PICKED_BEFORE_SORTING = 32


def ranked(
    weighers: Mapping[str, Weigher], snapshot: Snapshot, rows: Integers, request: Request, group_size: int
) -> Iterator[int]:
    """The rows, best first. `group_size` is the number of servers that must share the chosen host."""
    if len(rows) < 2:
        yield from rows.tolist()
        return
    scores = _scores(weighers, Selection(snapshot, rows), request, group_size)
    picked = min(len(rows), PICKED_BEFORE_SORTING)
    for _ in range(picked):
        best = scores.argmax()
        scores[best] = -np.inf
        yield int(rows[best])
    yield from rows[np.argsort(-scores, kind="stable")[: len(rows) - picked]].tolist()


def _scores(weighers: Mapping[str, Weigher], hosts: Selection, request: Request, group_size: int) -> Weights:
    scores = np.zeros(len(hosts))
    widest_gap = 1.0
    for name, weigher in weighers.items():
        try:
            widest_gap += _add_weights(scores, weigher, hosts, request)
        except Exception as error:
            raise plugin_error(name, error) from error
    # Regardless of weights, rank last the hosts that assumed claims would fill, or that fit less of the group.
    tight = [
        (free, amount)
        for name, amount in request.resources.items()
        if _lowest(free := hosts.free(name)) < amount * group_size
    ]
    if tight:
        fitting = np.minimum.reduce([np.floor(free / amount) for free, amount in tight])
        scores -= (group_size - fitting.clip(0, group_size)) * widest_gap
    return scores


def _add_weights(scores: Weights, weigher: Weigher, hosts: Selection, request: Request) -> float:
    """Returns the largest difference in score that this weigher can cause between two hosts."""
    option = weigher.multiplier_option
    multipliers = hosts.multipliers(option, weigher.multiplier) if option else None
    largest = abs(weigher.multiplier) if multipliers is None else float(np.abs(multipliers).max())
    answer = weigher.weigh(hosts, request) if largest else None
    if answer is None:
        return 0.0
    weights = np.asarray(answer, np.float64)
    lowest, highest = _lowest(weights), weights.item(weights.argmax())
    if weights.shape != scores.shape or not math.isfinite((highest - lowest) * largest):
        raise ValueError("A weigher must return one finite number for each host.")
    zero = lowest if weigher.zero is None else weigher.zero
    span = max(highest - zero, zero - lowest)
    if span > 0 and multipliers is not None:
        scores += (weights - zero) * (multipliers / span)
    elif highest > lowest:
        # Subtracting `zero` would change every score equally, so it would not change the order.
        scores += weights * (weigher.multiplier / span)
    return 2 * largest


def _lowest(weights: Weights) -> float:
    """A faster `min`: NumPy's takes longer to set up than to run."""
    return weights.item(weights.argmin())
