"""Limits on what a host says about itself.

A host's words share batches, tables and the scheduler's index with those of other hosts, so a value that cannot be
stored or computed with would fail their work too. The message types cannot state these limits: a host whose snapshot is
dropped would never learn why, and the same types read what is already stored.
"""

from collections.abc import Iterable, Sequence
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from wharfinger.common.model import LARGEST_RATIO, LONGEST_PROBLEM, HostDescription, Node, Offer
from wharfinger.common.protocol.messages import HeldClaims, HostSnapshot, HostState, Outcome, Report

T = TypeVar("T")

LONGEST_NAME = 200
LONGEST_ERROR = 16 * 1024
MAX_OFFER_CHARACTERS = 256 * 1024
# Of each host, with the nodes that it no longer lists. A further one needs an operator's acceptance.
MAX_NODES = 20_000
# Of each host: its claims, and its unknown guests. Further ones are ignored.
MAX_GUESTS = 25_000
# Of each node: its traits, and its resource classes.
MAX_NAMES = 1000
# Of each node: its `cpu_info`, and its `connector`.
MAX_DOCUMENT_BYTES = 64 * 1024
MAX_DOCUMENT_DEPTH = 16
_DIGEST_BITS = 2**32 - 1


def limited(message: T) -> T:
    """The message with all that came from a host within the limits. Any other message is returned as it is."""
    if isinstance(message, Report):
        return _limited_report(message)  # type: ignore[return-value]
    if isinstance(message, HeldClaims):
        return replace(message, reports=_limited_reports(message.reports))
    if isinstance(message, HostSnapshot):
        return replace(
            message,
            description=_limited_description(message.description),
            reports=_limited_reports(message.reports),
            description_digest=message.description_digest and message.description_digest & _DIGEST_BITS,
        )
    if isinstance(message, HostState) and message.description:
        return replace(message, description=_limited_description(message.description))
    return message


def _limited_reports(reports: Sequence[Report]) -> tuple[Report, ...]:
    return tuple(map(_limited_report, reports[:MAX_GUESTS]))


def _limited_report(report: Report) -> Report:
    if len(report.error) > LONGEST_ERROR or len(report.request_id) > LONGEST_NAME:
        report = replace(report, error=report.error[:LONGEST_ERROR], request_id=report.request_id[:LONGEST_NAME])
    if sum(len(key) + len(value) for key, value in report.offer.terms.items()) > MAX_OFFER_CHARACTERS:
        report = replace(report, offer=Offer())
        if report.outcome is Outcome.DONE:
            report = replace(report, outcome=Outcome.FAILED, error="The host's details for the move are too large.")
    return report


def _limited_description(description: HostDescription) -> HostDescription:
    """A node that exceeds a limit is left out, and the host is impaired, so that the operator sees why."""
    nodes, problem = [], description.problem
    for node in description.nodes:
        if excess := _excess(node):
            problem = problem or f"Its node {node.id} is ignored, because {excess}."[:LONGEST_PROBLEM]
        else:
            nodes.append(node)
    # MariaDB ignores trailing spaces as it compares, so such a name would pass for another.
    unknown = tuple(name[:LONGEST_NAME].rstrip(" ") for name in description.unknown_guests[:MAX_GUESTS])
    where = {name: node_id for name in unknown if (node_id := description.unknown_guests_nodes.get(name))}
    return replace(description, nodes=tuple(nodes), problem=problem, unknown_guests=unknown, unknown_guests_nodes=where)


def _excess(node: Node) -> str | None:
    if len(node.architecture) > LONGEST_NAME:
        return f"its architecture has more than {LONGEST_NAME} characters"
    if max(len(node.traits), len(node.inventory)) > MAX_NAMES:
        return f"it has more than {MAX_NAMES} traits or resource classes"
    if not all(0 <= inventory.allocation_ratio <= LARGEST_RATIO for inventory in node.inventory.values()):
        return f"an allocation ratio is not between 0 and {LARGEST_RATIO}"
    for name, document in (("cpu_info", node.cpu_info), ("connector", node.connector)):
        if _is_too_deep(document) or len(msgspec.json.encode(document)) > MAX_DOCUMENT_BYTES:
            return f"its {name} has more than {MAX_DOCUMENT_BYTES} bytes or {MAX_DOCUMENT_DEPTH} levels"
    return None


def _is_too_deep(document: object) -> bool:
    """One daemon may be able to decode a depth at which another, further down its stack, fails."""
    level = [document]
    for _ in range(MAX_DOCUMENT_DEPTH + 1):
        if not (level := [child for value in level for child in _children(value)]):
            return False
    return True


def _children(value: object) -> Iterable[object]:
    return value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
