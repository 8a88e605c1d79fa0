"""The scheduler hints that have a syntax. The API checks them with the code that the filters use."""

import functools
import ipaddress
import operator
from collections.abc import Callable, Mapping
from typing import Any

import msgspec

MAX_QUERY_TERMS = 100
_COMPARISONS = {"=": operator.eq, "<": operator.lt, ">": operator.gt, "<=": operator.le, ">=": operator.ge}
_LOGIC: Mapping[str, Callable[[list[Any]], bool]] = {"and": all, "or": any, "not": lambda values: not all(values)}
OPERATORS = (*_COMPARISONS, "in", *_LOGIC)


@functools.lru_cache(maxsize=128)
def network_near(address: str, cidr: str | None) -> ipaddress.IPv4Network | ipaddress.IPv6Network:
    """Raises ValueError if `cidr` does not suit the address."""
    return ipaddress.ip_network(address + (cidr or "/24"), strict=False)


@functools.lru_cache(maxsize=128)
def parse_query(text: str) -> list[Any]:
    """Raises ValueError, with the rest of a sentence about the query. The result is shared, so do not change it."""
    try:
        query = msgspec.json.decode(text, type=list)
    except (msgspec.DecodeError, RecursionError):
        raise ValueError('must be a JSON list, such as [">=", "$free_ram_mb", 1024]') from None
    pending, terms = [query], 0
    while pending:
        expression = pending.pop()
        if (terms := terms + len(expression)) > MAX_QUERY_TERMS:
            raise ValueError(f"must have at most {MAX_QUERY_TERMS} terms")
        if expression and expression[0] not in OPERATORS:
            raise ValueError(f"must begin each list with one of {', '.join(OPERATORS)}")
        pending += (term for term in expression if isinstance(term, list))
    return query


def evaluate(query: list[Any], look_up: Callable[[str], object]) -> bool:
    """As in Nova, a term without a value is left out, and a comparison needs two terms."""
    if not query:
        return True
    name, *terms = query
    values: list[Any] = [value for term in terms if (value := _value(term, look_up)) is not None]
    if name in _LOGIC:
        return _LOGIC[name](values)
    if len(values) < 2:
        return False
    first, *others = values
    try:
        return first in others if name == "in" else all(_COMPARISONS[name](first, other) for other in others)
    except TypeError:
        # Text has no order with a number.
        return False


def _value(term: object, look_up: Callable[[str], object]) -> object:
    if isinstance(term, list):
        return evaluate(term, look_up)
    if isinstance(term, str):
        return look_up(term[1:]) if term.startswith("$") else term or None
    return term
