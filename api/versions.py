"""The supported microversions, and helpers to write ranges of microversions."""

from wharfinger.common.http.microversion import Span, Version, span

SERVED = span("2.1", "2.104")
# Bodies that are sent to /v2 are validated at this version: unknown fields are dropped, and names are trimmed.
LEGACY = Version(2, 0)
NEVER = Span(Version(1, 0), Version(0, 0))


def since(first: str) -> Span:
    return span(first=first)


def until(last: str) -> Span:
    return span(last=last)


def between(first: str, last: str) -> Span:
    return span(first, last)


def overlap(one: Span, other: Span) -> Span:
    return Span(max(one.first, other.first), min(one.last, other.last))
