"""The rules about which nodes may take a new claim, apart from capacity and server groups.

The scheduler applies each of them to all nodes at once, to propose some. The conductor applies them again to a proposed
node, under the lock of the transaction that claims it. A rule that is added here is therefore checked in both places.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from wharfinger.apidb.hosts.sites import Site, is_silent
from wharfinger.common.protocol.messages import CellScope, HostRequest


class StateRule(NamedTuple):
    """A condition that a node must meet for every request."""

    # Completes "3 hosts were ...". A server's owner reads it, so it names no host.
    phrase: str
    passes: Callable[[Site], bool]
    # For operators: what one node lacks.
    detail: Callable[[Site], str] | None = None
    # Whether a node that fails it is expected to pass soon, so that a request waits for it.
    temporary: bool = False


STATE_RULES = (
    StateRule("no longer reported by the hypervisor", lambda site: site.present and not site.removed),
    StateRule("quarantined until an operator resolves an inconsistency", lambda site: not site.in_doubt),
    StateRule("awaiting an upgrade", lambda site: not site.awaits_upgrade, temporary=True),
    StateRule(
        "impaired", lambda site: site.awaits_upgrade or not site.problem, lambda site: f"impaired: {site.problem}"
    ),
    StateRule("disabled", lambda site: not site.disabled),
    StateRule(
        "down",
        lambda site: site.up and not site.forced_down,
        lambda site: "forced down" if site.forced_down else "down",
    ),
)


class FieldRule(NamedTuple):
    """A request needs a field of the Site to have one of these values, or with `excludes`, none of them."""

    phrase: str
    field: str
    values: tuple[str, ...]
    excludes: bool = False
    temporary: bool = False


def location_rules(request: HostRequest) -> Iterator[FieldRule]:
    if request.host is not None:
        yield FieldRule("not the requested host", "host", (request.host,))
    if request.node is not None:
        yield FieldRule("not the requested node", "node", (request.node,))
    if request.cell_scope is CellScope.PEERS and request.cell_group is not None:
        yield FieldRule("in a cell that is not a peer", "cell_group", (request.cell_group,))
    elif request.cell is not None and request.cell_scope is not CellScope.ANY:
        yield FieldRule("in another cell", "cell", (request.cell,))
    if request.source_node_id is not None and request.reusable is None:
        yield FieldRule("the server's own host", "node_id", (request.source_node_id,), excludes=True)
    if request.storage_id is not None:
        yield FieldRule("without access to the server's disks", "storage_id", (request.storage_id,))
    if request.availability_zone is not None and not request.forced:
        yield FieldRule("outside the requested availability zone", "zone", (request.availability_zone,))


def history_rules(request: HostRequest) -> Iterator[FieldRule]:
    """The rules about nodes that the server has been on."""
    if request.failed_nodes:
        yield FieldRule("already tried", "node_id", request.failed_nodes, excludes=True)
    if request.occupied_nodes:
        phrase = "still removing an earlier guest of this server"
        yield FieldRule(phrase, "node_id", request.occupied_nodes, excludes=True, temporary=True)


def value_of(site: Site, field: str, default_zone: str) -> str:
    return (site.zone or default_zone) if field == "zone" else getattr(site, field) or ""


def is_eligible(site: Site, request: HostRequest, now: float, service_down_time: float, default_zone: str) -> bool:
    """Whether one node passes all of these rules, and is in a cell that is not silent."""
    return (
        all(rule.passes(site) for rule in STATE_RULES)
        and not is_silent(site.cell_heard_at, now, service_down_time)
        and all(
            (value_of(site, rule.field, default_zone) in rule.values) != rule.excludes
            for rule in (*location_rules(request), *history_rules(request))
        )
    )
