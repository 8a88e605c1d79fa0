"""Deciding how much of a host's description to believe.

A host's address, and each node's name, storage ID and connector, are recorded when the host first reports them, unless
they are another host's. After that the recorded values stay in use, whatever the host says. Anything else that it says
about them is a difference, which impairs the host until an operator accepts it. No other host is affected.
"""

import logging
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import sqlalchemy as sa
from msgspec.structs import replace

from wharfinger.apidb.hosts import differences, identifiers
from wharfinger.apidb.hosts.differences import Review
from wharfinger.apidb.hosts.identifiers import Held, Holders
from wharfinger.apidb.records.difference import Difference, Subject
from wharfinger.apidb.schema.named_locks import take_named_lock
from wharfinger.common.model import HostDescription, Node
from wharfinger.common.protocol.host_limits import MAX_NODES
from wharfinger.common.reachability import is_loopback
from wharfinger.conductor.cells import connectors
from wharfinger.conductor.cells.node_names import NodeNames
from wharfinger.conductor.cells.node_sync import StoredNode

LOG = logging.getLogger(__name__)


def believed(
    connection: sa.Connection,
    described: Mapping[str, HostDescription],
    addresses: Mapping[str, str],
    stored: Mapping[str, StoredNode],
    reviews: Mapping[str, Review],
) -> dict[str, HostDescription]:
    """Return the descriptions with only the values to record, and store each host's differences.

    The caller has locked the hosts. `addresses` and `stored` are what is recorded of them and of the nodes they list.
    """
    if not described:
        return {}
    own: dict[str, dict[str, StoredNode]] = defaultdict(dict)
    for row in stored.values():
        own[row.host_id][row.id] = row
    held = identifiers.load(connection, described)
    checks = {
        host_id: _Check(description, addresses.get(host_id), own[host_id], held.get(host_id, Held()))
        for host_id, description in described.items()
    }
    holders: dict[str, list[Holders]] = {}
    if wanted := {digest for check in checks.values() for digest in check.new_identifiers(stored)}:
        # Two clones that start together must not both be believed.
        take_named_lock(connection, "host identifiers")
        holders = identifiers.load_holders(connection, wanted)
    new = {host_id: [node for node in item.nodes if node.id not in stored] for host_id, item in described.items()}
    names = NodeNames(connection, new)
    for host_id, check in checks.items():
        check.run(reviews.get(host_id, Review()), stored, holders, names)
    identifiers.save(connection, held, {host_id: check.held for host_id, check in checks.items()})
    differences.save(connection, reviews, {host_id: check.review for host_id, check in checks.items()})
    if any(check.used_acceptance for check in checks.values()):
        differences.review_all_again(connection)
    return {host_id: check.description for host_id, check in checks.items()}


class _Check:
    """The check of one host. `run` replaces `description`, `held` and `review` with what to record."""

    def __init__(
        self, description: HostDescription, address: str | None, own: Mapping[str, StoredNode], held: Held
    ) -> None:
        self.description, self.held, self.review = description, held, Review()
        self.used_acceptance = False
        self._own = own
        # Nothing depends on the address of a host that has no node, so the operator can still correct it.
        self._address = address if address and own else description.address
        # A bare-metal service gains nodes as machines are enrolled. A hypervisor has no reason to.
        self._may_gain_nodes = all(map(_is_bare, own.values()))
        self._room = MAX_NODES - len(own)
        self._accepted: Mapping[tuple[Subject, str | None], Difference] = {}
        self._holders: Mapping[str, list[Holders]] = {}
        self._found: list[Difference] = []

    def new_identifiers(self, stored: Mapping[str, StoredNode]) -> set[str]:
        listed = (node for node in self.description.nodes if node.id in self._own or node.id not in stored)
        digests = self._identifiers(listed)
        if self.description.address != self._address:
            digests |= identifiers.of_names(self.description.address)
        return digests - self.held.digests

    def run(
        self,
        review: Review,
        stored: Mapping[str, StoredNode],
        holders: dict[str, list[Holders]],
        names: NodeNames,
    ) -> None:
        """It adds the host to `holders`, for the checks of the hosts after it."""
        description, self._holders = self.description, holders
        if review.accepted:
            self._accepted = {(item.subject, item.node_id): item for item in review.differences}
        self._check_address()
        nodes = []
        for node in {node.id: node for node in description.nodes}.values() if description.sees_hypervisor else ():
            if row := self._own.get(node.id):
                nodes.append(self._recorded_node(node, row))
            # Listing another host's node only asks for a takeover.
            elif node.id in stored or self._admits(node, names):
                nodes.append(node)
        unseen = [] if description.sees_hypervisor else [item for item in review.differences if item.node_id]
        found = differences.storable([*self._found, *unseen])
        self.review = Review(found, accepted=review.accepted and not self._found and bool(unseen))
        problem = description.problem or differences.problem(description.name, found)
        self.description = replace(description, address=self._address, nodes=tuple(nodes), problem=problem)

        listed = {node.id: node for node in nodes if node.id in self._own or node.id not in stored}
        recorded: Mapping[str, Node | StoredNode] = {**self._own, **listed}
        held = Held(frozenset(self._identifiers(recorded.values())), is_loopback(self._address))
        for digest in held.digests - self.held.digests:
            holders.setdefault(digest, []).append(Holders(1, description.name, held.loopback))
        self.held = held

    def _check_address(self) -> None:
        if (address := self.description.address) != self._address:
            others = self._others(identifiers.of_names(address))
            reason = "its address has changed" + "".join(f" to that of {item.first_name}" for item in others[:1])
            if self._accepts(Subject.ADDRESS, None, self._address, address, reason):
                self._address = address

    def _admits(self, node: Node, names: NodeNames) -> bool:
        if reasons := list(self._objections(node, names)):
            identity = connectors.identity(node.connector)
            reported = {"name": node.name, "storage ID": node.storage_id, "connector": identity}
            if not self._accepts(Subject.NODE, node.id, None, reported, "; ".join(reasons)):
                return False
        self._room -= 1
        return True

    def _objections(self, node: Node, names: NodeNames) -> Iterator[str]:
        """The reasons not to record a new node."""
        if self._own and not (self._may_gain_nodes and _is_bare(node)):
            yield "it reports a further node"
        elif self._room <= 0:
            yield f"it has more than {MAX_NODES} nodes"
        yield from names.objections(self.description.name, node)
        yield from self._shared_names(node.connector)
        # Storage that two hosts have is shared on purpose: the operator has accepted that.
        if sum(item.number for item in self._storage_holders(node)) == 1:
            yield from self._shared_storage(node)

    def _recorded_node(self, node: Node, row: StoredNode) -> Node:
        name, storage_id = row.name if node.name_may_vary else node.name, node.storage_id
        if (name, storage_id, node.connector) == (row.name, row.storage_id, row.connector):
            return node
        if name != row.name and not self._accepts(Subject.NAME, node.id, row.name, name, "its node has a new name"):
            name = row.name
        if storage_id != row.storage_id and not self._takes_storage(node, row):
            storage_id = row.storage_id
        return replace(node, name=name, storage_id=storage_id, connector=self._connector(node, row))

    def _takes_storage(self, node: Node, row: StoredNode) -> bool:
        values = Subject.STORAGE, node.id, row.storage_id, node.storage_id
        if node.storage_id is None:
            return self._accepts(*values, "it reports no storage", harmless=True)
        reasons = [*["its storage has changed"] * bool(row.storage_id), *self._shared_storage(node)]
        return not reasons or self._accepts(*values, "; ".join(reasons))

    def _connector(self, node: Node, row: StoredNode) -> connectors.Connector:
        compared = connectors.compare(row.connector, node.connector)
        values = Subject.CONNECTOR, node.id, connectors.identity(row.connector), connectors.identity(node.connector)
        if reasons := [*["its connector has changed"] * compared.changed, *self._shared_names(node.connector)]:
            return node.connector if self._accepts(*values, "; ".join(reasons)) else compared.kept
        if compared.incomplete and self._accepts(*values, "its connector lacks a recorded name", harmless=True):
            return node.connector
        return compared.extended

    def _shared_names(self, connector: connectors.Connector) -> Iterable[str]:
        keys: dict[str, dict[str, None]] = defaultdict(dict)
        for digest, key in identifiers.of_connector(self.description.name, self._address, connector).items():
            for item in self._others([digest])[:1]:
                keys[item.first_name][key] = None
        return [f"it has the {' and '.join(found)} of {other}" for other, found in sorted(keys.items())[:1]]

    def _shared_storage(self, node: Node) -> Iterable[str]:
        return [f"it has the storage of {item.first_name}" for item in self._storage_holders(node)[:1]]

    def _storage_holders(self, node: Node) -> list[Holders]:
        return self._others([identifiers.of_storage(node.storage_id)] if node.storage_id else [])

    def _others(self, digests: Iterable[str]) -> list[Holders]:
        """The hosts on other machines that have any of these values, unless this host's record has it too."""
        loopback = is_loopback(self._address)
        new = (digest for digest in sorted(digests) if digest not in self.held.digests)
        return [item for digest in new for item in self._holders.get(digest, ()) if not (loopback and item.loopback)]

    def _accepts(
        self, subject: Subject, node_id: str | None, recorded: Any, reported: Any, reason: str, harmless: bool = False
    ) -> bool:
        """Whether the operator has accepted exactly this change. If not, it becomes one of the host's differences."""
        accepted = self._accepted.get((subject, node_id))
        if accepted and (accepted.recorded, accepted.reported) == (recorded, reported):
            LOG.info("Host %s: the operator has accepted that %s.", self.description.name, reason)
            self.used_acceptance = True
            return True
        values = {"recorded": recorded, "reported": reported}
        self._found.append(Difference(subject=subject, node_id=node_id, **values, reason=reason, harmless=harmless))
        return False

    def _identifiers(self, nodes: Iterable[Node | StoredNode]) -> set[str]:
        host = self.description.name, self._address
        return {digest for node in nodes for digest in identifiers.of_node(*host, node.storage_id, node.connector)}


def _is_bare(node: Node | StoredNode) -> bool:
    """Whether it has nothing that could be another host's, like a bare-metal node."""
    return node.name == node.id and not (node.storage_id or node.connector)
