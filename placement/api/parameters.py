"""Reading the query parameters that ask for resources, traits and aggregates."""

from collections.abc import Collection, Iterable, Sequence

from wharfinger.common.db.database import Database
from wharfinger.placement.api.call import Call
from wharfinger.placement.api.errors import Code, bad_request
from wharfinger.placement.api.shapes import GROUP_PARAMETERS
from wharfinger.placement.api.validation import as_uuid
from wharfinger.placement.api.versions import Since
from wharfinger.placement.names import RESOURCE_CLASSES, TRAITS, Vocabulary
from wharfinger.placement.query import UNSUFFIXED, Group, Query, Wanted

INVALID = "Invalid query string parameters"
# Suffixed groups, and resource classes in the unsuffixed one, taken together.
MOST_GROUPS = 128


def read_group(call: Call, suffix: str = UNSUFFIXED) -> Group:
    resources, in_tree = call.parameter(f"resources{suffix}"), call.parameter(f"in_tree{suffix}")
    return Group(
        resources={} if resources is None else _resources(resources),
        traits=_traits(call.query.get(f"required{suffix}", ()), call.version),
        aggregates=_aggregates(call.query.get(f"member_of{suffix}", ()), suffix, call.version),
        in_tree=None if in_tree is None else _uuid(in_tree.strip(), "'in_tree' parameter to be a format of uuid"),
    )


def read_query(call: Call) -> Query:
    root_traits, subtrees = _root_traits(call), _subtrees(call)
    suffixes = (key.removeprefix(name) for key in call.query for name in GROUP_PARAMETERS if key.startswith(name))
    groups = {suffix: read_group(call, suffix) for suffix in dict.fromkeys(suffixes)}
    count = sum(1 if suffix else len(group.resources) for suffix, group in groups.items())
    if count > MOST_GROUPS:
        message = f"The query has {count} groups, counting each unsuffixed resource class. The limit is {MOST_GROUPS}."
        raise bad_request(message, Code.TOO_COMPLEX)
    if call.version >= Since.SAME_SUBTREE:
        _check_subtrees(groups, subtrees)
    else:
        _check_all_have_resources(groups)
    for suffix, group in groups.items():
        _check_consistent(group.traits, f"required{suffix}")
    policy = call.first("group_policy")
    if not policy and len(groups.keys() - {UNSUFFIXED}) > 1:
        raise bad_request(
            'The "group_policy" parameter is required when specifying more than one "resources{N}" parameter.'
        )
    return Query(
        groups=groups,
        isolate=policy == "isolate",
        same_subtrees=subtrees,
        root_traits=root_traits,
        nested=call.version >= Since.NESTED_CANDIDATES,
    )


def require_known(database: Database, groups: Collection[Group], root_traits: Iterable[str] = ()) -> None:
    traits = {*root_traits, *(name for group in groups for name in group.traits.names())}
    if unknown := _unknown(database, RESOURCE_CLASSES, {name for group in groups for name in group.resources}):
        raise bad_request(f"Invalid resource class in resources parameter: No such resource class {unknown}.")
    if unknown := _unknown(database, TRAITS, traits):
        raise bad_request(f"No such trait(s): {unknown}.")


def _unknown(database: Database, vocabulary: Vocabulary, names: set[str]) -> str:
    if all(name in vocabulary.standard for name in names):
        return ""
    return ", ".join(database.read(lambda connection: vocabulary.unknown(connection, names)))


def _resources(text: str) -> dict[str, int]:
    resources = {}
    for part in text.split(","):
        if part.count(":") != 1:
            raise bad_request(
                "Badly formed resources parameter. Expected resources query string parameter in form: "
                f"CLASS:AMOUNT,CLASS:AMOUNT. Got: {part if text.strip() else 'empty string'}."
            )
        name, amount = part.split(":")
        try:
            resources[name] = int(amount)
        except ValueError:
            raise bad_request(f"Requested resource {name} expected positive integer amount. Got: {amount}.") from None
        if resources[name] < 1:
            raise bad_request(f"Requested resource {name} requires amount >= 1. Got: {amount}.")
    return resources


def _traits(values: Sequence[str], version: int) -> Wanted:
    required: list[frozenset[str]] = []
    forbidden: set[str] = set()
    may_forbid = version >= Since.FORBIDDEN_TRAITS
    for value in values if version >= Since.ANY_TRAITS else values[-1:]:
        names = [name.strip() for name in value.removeprefix("in:").split(",")]
        refused = {name.lstrip("!") for name in names if name.startswith("!")}
        if value.startswith("in:"):
            form = f"{INVALID}: The format 'in:HW_CPU_X86_VMX,CUSTOM_MAGIC'"
            if version < Since.ANY_TRAITS:
                raise bad_request(f"{form} only supported since microversion 1.39. Got: {value}")
            if refused or "" in names:
                raise bad_request(f"{form} takes no forbidden or empty trait. Got: {value}")
            required.append(frozenset(names))
        elif "" in names or "" in refused or (refused and not may_forbid):
            example = f"HW_CPU_X86_VMX,{'!' * may_forbid}CUSTOM_MAGIC"
            raise bad_request(f"{INVALID}: Expected 'required' parameter value of the form: {example}. Got: {value}")
        else:
            required += (frozenset([name]) for name in names if not name.startswith("!"))
            forbidden |= refused
    return Wanted(tuple(dict.fromkeys(required)), frozenset(forbidden))


def _aggregates(values: Sequence[str], suffix: str, version: int) -> Wanted:
    if len(values) > 1 and version < Since.REPEATED_MEMBER_OF:
        raise bad_request(f"Multiple member_of{suffix} parameters are not supported before microversion 1.24.")
    required: list[frozenset[str]] = []
    forbidden: set[str] = set()
    for value in values:
        listed = value.removeprefix("!")
        if "," in listed and not listed.startswith("in:"):
            raise bad_request(
                "Multiple values for 'member_of' must be prefixed with the 'in:' or '!in:' keyword "
                f"using the valid microversion. Got: {value}"
            )
        expected = "'member_of' parameter to contain valid UUID(s)"
        texts = listed.removeprefix("in:").split(",")
        ids = frozenset(text.lower() for text in texts if _uuid(text, expected))
        if listed == value:
            required.append(ids)
        elif version >= Since.FORBIDDEN_AGGREGATES:
            forbidden |= ids
        else:
            raise bad_request(
                f"Forbidden member_of{suffix} parameters are not supported in the specified microversion."
            )
    return Wanted(tuple(dict.fromkeys(required)), frozenset(forbidden))


def _uuid(text: str, expected: str) -> str:
    if uuid := as_uuid(text):
        return uuid
    raise bad_request(f"{INVALID}: Expected {expected}. Got: {text}")


def _root_traits(call: Call) -> Wanted:
    values = call.query.get("root_required", ())
    if len(values) > 1:
        raise bad_request("Query parameter 'root_required' may be specified only once.", Code.DUPLICATE_KEY)
    # Its syntax has stayed as it began: it takes no `in:`.
    traits = _traits(values, Since.ROOT_REQUIRED)
    _check_consistent(traits, "root_required", Code.BAD_VALUE)
    return traits


def _subtrees(call: Call) -> tuple[frozenset[str], ...]:
    subtrees = [frozenset(map(str.strip, value.split(","))) for value in call.query.get("same_subtree", ())]
    if any(UNSUFFIXED in subtree for subtree in subtrees):
        raise bad_request("Empty string (unsuffixed group) can not be specified in `same_subtree`.", Code.BAD_VALUE)
    if len(subtrees) > MOST_GROUPS:
        raise bad_request(f"`same_subtree` may be given at most {MOST_GROUPS} times.", Code.TOO_COMPLEX)
    return tuple(dict.fromkeys(subtrees))


def _check_consistent(traits: Wanted, key: str, code: Code | None = None) -> None:
    if both := sorted(name for choices in traits.required if choices <= traits.forbidden for name in choices):
        raise bad_request(f"Conflicting required and forbidden traits found in {key}: {', '.join(both)}", code)


def _check_subtrees(groups: dict[str, Group], subtrees: Sequence[frozenset[str]]) -> None:
    bare = {suffix for suffix, group in groups.items() if not group.resources}
    tied = {suffix for subtree in subtrees for suffix in subtree}
    if len(bare) == len(groups):
        raise bad_request("There must be at least one resources or resources[$S] parameter.", Code.MISSING_VALUE)
    if loose := sorted(bare - tied):
        message = f"Resourceless suffixed group request should be specified in `same_subtree` query param: {loose}."
        raise bad_request(message, Code.BAD_VALUE)
    if unknown := sorted(tied - groups.keys()):
        message = f"Real suffixes should be specified in `same_subtree`: no group has {unknown}."
        raise bad_request(message, Code.BAD_VALUE)


def _check_all_have_resources(groups: dict[str, Group]) -> None:
    bare = {suffix: group for suffix, group in groups.items() if not group.resources}
    orphans = {
        "traits": [f"required{suffix}" for suffix, group in bare.items() if group.traits.required],
        "member_of": [f"member_of{suffix}" for suffix, group in bare.items() if group.aggregates],
    }
    for kind, keys in orphans.items():
        if keys:
            raise bad_request(
                f"All {kind} parameters must be associated with resources. "
                f"Found the following orphaned {kind} keys: {', '.join(keys)}"
            )
    if bare:
        raise bad_request("All request groups must specify resources.")
    if not groups:
        raise bad_request("At least one request group (`resources` or `resources{$S}`) is required.")
