"""Send the same random queries about the same random provider trees to the real Placement and to Wharfinger's.

The exit status is 1 if any response differs.
"""

import argparse
import contextlib
import dataclasses
import random
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

import requests

from conformance.placement.installed import reference_command, wharfinger_command
from conformance.placement.server_process import empty_server
from harness import Client, free_ports, provider_trees
from harness.provider_trees import Candidate
from wharfinger.placement.model import Provider
from wharfinger.placement.names import SHARES
from wharfinger.placement.query import Group, Query

DIFFERENT = "different"

# The allocation candidates, and the summaries by provider ID.
Response = tuple[set[Candidate], dict[str, Any]]


@contextlib.contextmanager
def running(command: Sequence[str]) -> Iterator[Client]:
    with free_ports() as port, empty_server(command, port) as url:
        yield Client(url, "admin", "placement")


def get_candidates(client: Client, query: Query) -> Response:
    path, version = provider_trees.as_request(query)
    response = client.get(path, version=version)
    response.raise_for_status()
    reply = response.json()
    summaries = reply["provider_summaries"]
    for summary in summaries.values():
        summary["traits"].sort()
    return set(map(provider_trees.canonical, reply["allocation_requests"])), summaries


def get_reference_candidates(client: Client, query: Query) -> Response | None:
    """Query the real Placement, avoiding a bug of release 16. Returns None if the bug cannot be avoided.

    With `group_policy=isolate`, Placement corrupts the amounts of a class that both the unsuffixed group and another
    group request. Such a query is sent with `none`, and isolation is applied here, which needs the response's mappings.
    """
    unsuffixed = query.groups.get("", Group()).resources.keys()
    overlap = any(suffix and unsuffixed & group.resources.keys() for suffix, group in query.groups.items())
    if not (query.isolate and overlap):
        return get_candidates(client, query)
    if not query.nested:
        return None
    found, summaries = get_candidates(client, dataclasses.replace(query, isolate=False))
    suffixed = len(query.groups) - 1
    return {one for one in found if len({ids for suffix, ids in one[1] if suffix}) == suffixed}, summaries


def placement_may_omit(candidate: Candidate, forest: Sequence[Provider], query: Query) -> bool:
    """If sharing providers satisfy the whole unsuffixed group, Placement 16 joins them to only one of their trees."""
    amounts, mappings = candidate
    sharing = {provider.id for provider in forest if SHARES in provider.traits}
    if "" not in query.groups or len(query.groups) == 1:
        return False
    if mappings:
        return dict(mappings)[""] <= sharing
    return query.groups[""].resources.keys() <= {name for key, name, _ in amounts if key in sharing}


def compare(real: Client, ours: Client, seed: int, queries: int) -> Iterator[str]:
    """Yield the outcome of each query on one random forest."""
    rng = random.Random(seed)
    forest = provider_trees.random_forest(rng)
    for client in real, ours:
        provider_trees.plant(client, forest)
    for query in (provider_trees.random_query(rng, forest) for _ in range(queries)):
        try:
            is_small = provider_trees.reference(forest, query) is not None
            expected = get_reference_candidates(real, query) if is_small else None
        except requests.HTTPError as error:
            yield f"Placement returned {error.response.status_code}"
            continue
        if not expected:
            yield "not compared"
            continue
        (theirs, their_summaries), (found, summaries) = expected, get_candidates(ours, query)
        unexplained = {one for one in found - theirs if not placement_may_omit(one, forest, query)}
        used = {key for amounts, _ in theirs & found for key, _, _ in amounts}
        if theirs - found or unexplained or any(their_summaries[key] != summaries[key] for key in used):
            counts = f"{len(theirs - found)} only from Placement, {len(unexplained)} only from Wharfinger"
            print(f"seed {seed}: {counts}: {' at '.join(provider_trees.as_request(query))}", flush=True)
            yield DIFFERENT
        elif theirs != found:
            yield "equal, except for candidates with sharing providers that Placement omits"
        else:
            yield "equal" if found else "equal and empty"
    for client in real, ours:
        provider_trees.clear(client, forest)


def main() -> int:
    parser = argparse.ArgumentParser("tools/placement-differential", description=__doc__)
    parser.add_argument("--seed", type=int, default=0, help="the first seed")
    parser.add_argument("--forests", type=int, default=100, help="the number of random sets of provider trees")
    parser.add_argument("--queries", type=int, default=20, help="the number of queries for each forest")
    options = parser.parse_args()
    outcomes = Counter({DIFFERENT: 0})
    with (
        running(reference_command()) as real,
        running(wharfinger_command()) as ours,
        # Ctrl-C ends the run early, with the counts so far.
        contextlib.suppress(KeyboardInterrupt),
    ):
        for seed in range(options.seed, options.seed + options.forests):
            outcomes.update(compare(real, ours, seed, options.queries))
    for outcome, count in outcomes.most_common():
        print(f"{count:6} {outcome}")
    return 1 if outcomes[DIFFERENT] else 0


if __name__ == "__main__":
    sys.exit(main())
