"""Random sets of provider trees (forests) and random queries, and a brute-force search for their candidates."""

import itertools
import math
import uuid
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from random import Random
from typing import Any
from urllib.parse import urlencode

import msgspec

from harness.http import Client
from wharfinger.common.model import Inventory
from wharfinger.placement.model import Provider
from wharfinger.placement.names import SHARES
from wharfinger.placement.query import Group, Query, Wanted

# The amounts by provider and resource class, and the providers of each request group.
Candidate = tuple[frozenset[tuple[str, str, int]], frozenset[tuple[str, frozenset[str]]]]

CLASSES = ["VCPU", "DISK_GB", "VGPU"]
TRAITS = ["HW_CPU_X86_AVX2", "STORAGE_DISK_SSD", "HW_NUMA_ROOT"]
MOST_CHOICES = 1500
AGGREGATES = [str(uuid.UUID(int=number)) for number in (1, 2, 3)]


def random_forest(rng: Random) -> list[Provider]:
    """Parents come first. Providers and whole trees are often copies of others, as the engine prunes those."""
    forest: list[Provider] = []
    # Each provider's parent, as an index, and its fields.
    tree: list[tuple[int | None, dict[str, Any]]] = []
    for _ in range(rng.randint(1, 4)):
        if not tree or rng.random() < 0.6:
            tree = []
            for place in range(rng.choice([1, 1, 2, 3, 4, 6])):
                twin = place > 1 and rng.random() < 0.5
                tree.append(tree[-1] if twin else (rng.randrange(place) if place else None, _random_fields(rng)))
        elif rng.random() < 0.6:
            place = rng.randrange(len(tree))
            parent, fields = tree[place]
            changed = rng.choice(["traits", "used"])
            other = _random_fields(rng)["traits"] if changed == "traits" else {}
            tree[place] = (rng.randrange(place), fields) if place > 1 else (parent, fields | {changed: other})
        ids = [str(uuid.UUID(int=rng.getrandbits(128), version=4)) for _ in tree]
        for key, (parent, fields) in zip(ids, tree, strict=True):
            parent_id = None if parent is None else ids[parent]
            forest.append(Provider(number=len(forest), id=key, name=key, parent_id=parent_id, root_id=ids[0], **fields))
    return forest


def _some(rng: Random, items: Iterable[str], chance: float) -> list[str]:
    return [item for item in items if rng.random() < chance]


def _random_fields(rng: Random) -> dict[str, Any]:
    inventories = {name: _random_inventory(rng) for name in _some(rng, CLASSES, 0.7)}
    used = {name: 2 for name in _some(rng, inventories, 0.2) if inventories[name].total > 2}
    traits = sorted(_some(rng, TRAITS, 0.5) + _some(rng, [SHARES], 0.15))
    aggregates = _some(rng, AGGREGATES, 0.4)
    return {"inventories": inventories, "used": used, "traits": tuple(traits), "aggregates": tuple(aggregates)}


def _random_inventory(rng: Random) -> Inventory:
    oddity: dict[str, Any] = rng.choice(
        [{"reserved": 1}, {"min_unit": 2}, {"max_unit": 2}, {"step_size": 2}, {"allocation_ratio": 1.5}]
    )
    return Inventory(total=rng.choice([1, 2, 3, 4]), **oddity if rng.random() < 0.3 else {})


def random_query(rng: Random, forest: Sequence[Provider]) -> Query:
    nested = rng.random() < 0.85
    suffixes = [str(number + 1) for number in range(rng.choice([0, 1, 2, 2, 3, 4]))]
    tied = nested and len(suffixes) > 1 and rng.random() < 0.5
    subtrees = [frozenset(rng.sample(suffixes, rng.randint(2, len(suffixes)))) for _ in range(tied * rng.randint(1, 2))]
    groups = {suffix: _random_group(rng, forest, nested) for suffix in suffixes}
    if not suffixes or rng.random() < 0.6:
        groups[""] = _random_group(rng, forest, nested)
    if subtrees and rng.random() < 0.4:
        groups[rng.choice(sorted(subtrees[0]))] = Group(traits=Wanted((frozenset([rng.choice(TRAITS)]),)))
    root_traits = _random_wanted(rng, TRAITS, 1) if nested and rng.random() < 0.15 else Wanted()
    isolate = rng.random() < 0.4
    return Query(groups=groups, isolate=isolate, same_subtrees=tuple(subtrees), root_traits=root_traits, nested=nested)


def _random_group(rng: Random, forest: Sequence[Provider], modern: bool) -> Group:
    widest = 2 if modern else 1
    return Group(
        resources={name: rng.choice([1, 1, 2]) for name in rng.sample(CLASSES, rng.choice([1, 1, 2]))},
        traits=_random_wanted(rng, TRAITS, widest) if rng.random() < 0.25 else Wanted(),
        aggregates=_random_wanted(rng, AGGREGATES, 2, may_forbid=modern) if rng.random() < 0.15 else Wanted(),
        in_tree=rng.choice(forest).id if modern and rng.random() < 0.07 else None,
    )


def _random_wanted(rng: Random, names: Sequence[str], widest: int, may_forbid: bool = True) -> Wanted:
    spare, *others = rng.sample(names, len(names))
    required = tuple(frozenset(rng.sample(others, rng.randint(1, widest))) for _ in range(rng.choice([0, 1, 1, 2])))
    return Wanted(required, frozenset([spare] if may_forbid and rng.random() < 0.4 else []))


def as_request(query: Query) -> tuple[str, str]:
    """The path and the microversion that ask for it."""
    pairs: list[tuple[str, str | None]] = [("group_policy", "isolate" if query.isolate else "none")]
    for suffix, group in query.groups.items():
        resources = ",".join(f"{name}:{amount}" for name, amount in group.resources.items())
        pairs += [(f"resources{suffix}", resources), (f"in_tree{suffix}", group.in_tree)]
        pairs += [(f"required{suffix}", value) for value in _trait_values(group.traits)]
        pairs += [(f"member_of{suffix}", "in:" + ",".join(sorted(ids))) for ids in group.aggregates.required]
        pairs += [(f"member_of{suffix}", f"!{key}") for key in group.aggregates.forbidden]
    pairs += [("root_required", value) for value in _trait_values(query.root_traits)]
    pairs += [("same_subtree", ",".join(sorted(subtree))) for subtree in query.same_subtrees]
    path = "/allocation_candidates?" + urlencode([pair for pair in pairs if pair[1]], safe=":,!")
    return path, "1.39" if query.nested else "1.28"


def _trait_values(wanted: Wanted) -> list[str]:
    plain = [name for names in wanted.required if len(names) == 1 for name in names]
    plain += [f"!{name}" for name in wanted.forbidden]
    return [",".join(plain), *("in:" + ",".join(sorted(names)) for names in wanted.required if len(names) > 1)]


def plant(client: Client, forest: Sequence[Provider]) -> None:
    """Create the forest through the API."""
    for provider in forest:
        path = f"/resource_providers/{provider.id}"
        body: dict[str, object] = {
            "uuid": provider.id,
            "name": provider.name,
            "parent_provider_uuid": provider.parent_id,
        }
        reply = client.post("/resource_providers", body, expect=200).json()
        generation = reply["generation"]
        inventories = {name: msgspec.structs.asdict(inventory) for name, inventory in provider.inventories.items()}
        for part, value in (
            ("inventories", inventories),
            ("traits", provider.traits),
            ("aggregates", provider.aggregates),
        ):
            if value:
                body = {part: value, "resource_provider_generation": generation}
                generation = client.put(f"{path}/{part}", body, expect=200).json()["resource_provider_generation"]
        if provider.used:
            body = {"allocations": {provider.id: {"resources": provider.used}}, "project_id": "p", "user_id": "u"}
            client.put(f"/allocations/{provider.id}", body, expect=204, version="1.12")


def clear(client: Client, forest: Sequence[Provider]) -> None:
    for provider in reversed(forest):
        if provider.used:
            client.delete(f"/allocations/{provider.id}", expect=204)
        client.delete(f"/resource_providers/{provider.id}", expect=204)


def canonical(request: Mapping[str, Any]) -> Candidate:
    """One of a reply's `allocation_requests`, in a hashable form."""
    amounts = [(key, *item) for key, share in request["allocations"].items() for item in share["resources"].items()]
    return frozenset(amounts), frozenset(
        (suffix, frozenset(ids)) for suffix, ids in request.get("mappings", {}).items()
    )


def reference(forest: Sequence[Provider], query: Query) -> set[Candidate] | None:
    """Try every provider for every need, under every root. None if there are too many ways to try."""
    by_id = {provider.id: provider for provider in forest}
    needs: list[tuple[str, Mapping[str, int]]] = []
    for suffix, group in query.groups.items():
        needs += [(suffix, group.resources)] if suffix else [("", dict([item])) for item in group.resources.items()]
    found = set()
    for root in forest:
        if root.parent_id or not _meets(query.root_traits, root.traits):
            continue
        near = {key for member in forest if member.root_id == root.id for key in member.aggregates}
        reach = [one for one in forest if one.root_id == root.id or (SHARES in one.traits and near & {*one.aggregates})]
        options = [[one for one in reach if _can_meet(one, *need, query, root, by_id)] for need in needs]
        if math.prod(map(len, options)) > MOST_CHOICES:
            return None
        for choice in itertools.product(*options):
            amounts, mappings = Counter[tuple[str, str]](), dict[str, set[str]]()
            for (suffix, resources), one in zip(needs, choice, strict=True):
                amounts.update({(one.id, name): amount for name, amount in resources.items()})
                mappings.setdefault(suffix, set()).add(one.id)
            if _is_valid(amounts, mappings, query, by_id):
                held = frozenset((*slot, amount) for slot, amount in amounts.items())
                found.add((held, frozenset((suffix, frozenset(ids)) for suffix, ids in mappings.items())))
    return found


def _meets(wanted: Wanted, names: Collection[str]) -> bool:
    return all(choices & set(names) for choices in wanted.required) and not wanted.forbidden & set(names)


def _free(provider: Provider, name: str) -> float:
    inventory = provider.inventories[name]
    return (inventory.total - inventory.reserved) * inventory.allocation_ratio - provider.used.get(name, 0)


def _can_meet(
    provider: Provider,
    suffix: str,
    resources: Mapping[str, int],
    query: Query,
    root: Provider,
    by_id: Mapping[str, Provider],
) -> bool:
    group = query.groups[suffix]
    for name, amount in resources.items():
        inventory = provider.inventories.get(name)
        if not inventory or amount not in range(0, inventory.max_unit + 1, inventory.step_size):
            return False
        if not inventory.min_unit <= amount <= _free(provider, name):
            return False
    if group.in_tree and by_id[group.in_tree].root_id != provider.root_id:
        return False
    if suffix:
        return _meets(group.traits, provider.traits) and _meets(group.aggregates, provider.aggregates)
    if (group.in_tree and provider.root_id != root.id) or group.aggregates.forbidden & {*root.aggregates}:
        return False
    members = [provider, root] if provider.root_id == root.id else [provider]
    forbidden = group.aggregates.forbidden & {*provider.aggregates}
    return not forbidden and any(_meets(group.aggregates, member.aggregates) for member in members)


def _is_valid(
    amounts: Mapping[tuple[str, str], int],
    mappings: Mapping[str, set[str]],
    query: Query,
    by_id: Mapping[str, Provider],
) -> bool:
    def lineage(key: str | None) -> set[str]:
        return {key} | lineage(by_id[key].parent_id) if key else set()

    for (key, name), amount in amounts.items():
        if amount > min(_free(by_id[key], name), by_id[key].inventories[name].max_unit):
            return False
    if "" in mappings and not _meets(query.groups[""].traits, [t for key in mappings[""] for t in by_id[key].traits]):
        return False
    suffixed = [key for suffix, keys in mappings.items() if suffix for key in keys]
    if query.isolate and len(set(suffixed)) < len(suffixed):
        return False
    for subtree in query.same_subtrees:
        members = {key for suffix in subtree for key in mappings[suffix]}
        if not any(all(top in lineage(member) for member in members) for top in members):
            return False
    used = {key for key, _ in amounts}
    return query.nested or len(used) == len({by_id[key].root_id for key in used})
