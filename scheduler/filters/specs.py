"""The operators of extra specs, such as `>= 4` and `<or> a <or> b`."""

import functools

import pyparsing
from oslo_utils import specs_matcher


def matches(value: str, spec: str) -> bool:
    """Values that cannot be compared, such as a word and a number, do not match."""
    operator, *operands = _parse(spec)
    if not operands:
        # Compare the whole spec. oslo.utils would use only its first word.
        return value == spec
    try:
        return specs_matcher.op_methods[operator](value, *operands)
    except (MemoryError, OverflowError, RecursionError, SyntaxError, TypeError, ValueError):
        # Some operators parse the value as Python. It comes from one host, which must not fail the request.
        return False


@functools.lru_cache(maxsize=1024)
def _parse(spec: str) -> tuple[str, ...]:
    """`specs_matcher.match` would build a parser again for every host."""
    try:
        return tuple(specs_matcher.make_grammar().parse_string(spec))
    except pyparsing.ParseException:
        return (spec,)
