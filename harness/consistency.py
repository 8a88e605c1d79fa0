"""Checks that an idle cloud is consistent: each guest has a claim, each claim has a guest, and no operation is pending.

A resize that waits to be confirmed or reverted counts as idle. The expected claims are derived from the servers and
migrations that users see, and are compared with the actual claims, Placement, Neutron, Glance and the hosts' files.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence, Set
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import sqlalchemy as sa

from wharfinger.apidb.schema import tables
from wharfinger.common.db.database import Database

if TYPE_CHECKING:
    from harness.cloud import Cloud

MUST_RUN = {"active", "rescued"}
MAY_RUN = MUST_RUN | {"resized", "error"}
SHELVED = {"shelved", "shelved_offloaded"}
# A flavor may count its guests in another resource class instead of these.
SIZES = {"vcpus": "VCPU", "memory_mb": "MEMORY_MB"}


class Place(NamedTuple):
    server_id: str
    host: str
    consumer_id: str


# Rows of the claims table.
Claims = Mapping[Place, Any]


def check(cloud: "Cloud", database: Database) -> bool:
    """Raises AssertionError unless the cloud is consistent."""
    servers, claims, operations, moves, nodes = database.snapshot(_read)
    awaiting = [move for move in moves if move.status == "finished"]
    pending = [operation for operation in operations if operation.id not in {move.id for move in awaiting}]
    assert not pending, f"Operations are pending: {pending}"
    assert moves == awaiting, f"Migrations have outlived their operations: {moves}"
    resized = {server.id for server in servers if server.vm_state == "resized"}
    _assert_equal("resized servers", resized, "migrations awaiting confirmation", {move.server_id for move in awaiting})

    places = {Place(server.id, server.host, server.id) for server in servers if server.host}
    places |= {Place(move.server_id, move.source_host, move.id) for move in awaiting}
    by_place = {Place(claim.server_id, claim.host, claim.holder_id): claim for claim in claims}
    assert len(by_place) == len(claims), f"A place is claimed twice: {claims}"
    _assert_equal("claims", by_place.keys(), "servers and migrations on hosts", places)
    _check_allocations(cloud, by_place, {node.id for node in nodes})
    driver = json.loads((cloud.dir / "layout.json").read_text())["driver"]
    if driver == "fake":
        _check_guests(cloud, servers, by_place)
    _check_ports(cloud, servers, with_hosts=driver != "ironic")
    _check_images(cloud, servers)
    return True


def _read(connection: sa.Connection) -> list[Sequence[Any]]:
    servers, claims, operations, hosts = tables.servers, tables.claims, tables.operations, tables.hosts
    migrations, ended = tables.migrations, ("confirmed", "reverted", "done", "completed", "cancelled", "error")
    queries = (
        sa.select(*servers.c["id", "host", "vm_state", "flavor", "vifs"]).where(servers.c.deleted_at.is_(None)),
        sa.select(
            *claims.c["id", "server_id", "holder_id", "disks_id", "copy_id", "node_id", "resources"],
            hosts.c.name.label("host"),
        ).join(hosts, hosts.c.id == claims.c.host_id),
        sa.select(*operations.c["id", "server_id", "kind"]).where(operations.c.result.is_(None)),
        sa.select(*migrations.c["id", "server_id", "status", "source_host"]).where(migrations.c.status.not_in(ended)),
        sa.select(tables.nodes.c.id),
    )
    return [connection.execute(query).all() for query in queries]


def _check_allocations(cloud: "Cloud", claims: Claims, node_ids: set[str]) -> None:
    """All that is allocated on a node's own provider must be claimed. Its children may have other consumers too."""
    expected = {
        (place.consumer_id, provider_id): amounts
        for place, claim in claims.items()
        for provider_id in claim.resources
        if (amounts := _expected_allocation(place, provider_id, claims))
    }
    allocated: dict[tuple[str, str], Mapping[str, int]] = {}
    for provider_id in (node_ids | {key for _, key in expected}).intersection(cloud.providers().values()):
        held = cloud.admin.placement.read(f"/resource_providers/{provider_id}/allocations")["allocations"]
        for consumer_id, allocation in held.items():
            if provider_id in node_ids or (consumer_id, provider_id) in expected:
                allocated[consumer_id, provider_id] = allocation["resources"]
    _assert_equal("allocations", allocated.keys(), "claims", expected.keys())
    assert allocated == expected, f"Allocations {allocated} differ in amount from claims {expected}."


def _expected_allocation(place: Place, provider_id: str, claims: Claims) -> Mapping[str, int]:
    """In a same-host resize, the migration holds only the excess over the new flavor, and all of a copied disk."""
    claim, servers_claim = claims[place], claims.get(place._replace(consumer_id=place.server_id))
    if servers_claim is None or servers_claim is claim:
        return dict(claim.resources[provider_id])
    covered = Counter(servers_claim.resources.get(provider_id))
    if (servers_claim.disks_id, servers_claim.copy_id) != (claim.disks_id, claim.copy_id):
        del covered["DISK_GB"]
    return dict(Counter(claim.resources[provider_id]) - covered)


def _check_guests(cloud: "Cloud", servers: Sequence[Any], claims: Claims) -> None:
    guests = {
        (server_id, name, guest.get("claim_id")): guest
        for name, host in cloud.hosts.items()
        for server_id, file in host.guests().items()
        for guest in (file, *file.get("others", ()))
    }
    places = {(place.server_id, place.host, claim.id): place for place, claim in claims.items()}
    _assert_equal("guests", guests.keys(), "claims", places.keys())
    by_id = {server.id: server for server in servers}
    for key, guest in guests.items():
        place = places[key]
        server, resources = by_id[place.server_id], claims[place].resources.get(claims[place].node_id, {})
        for size, resource_class in SIZES.items():
            assert resources.get(resource_class, guest[size]) == guest[size], (place, guest, resources)
        if place.consumer_id != server.id:
            assert not guest["running"], f"The source of a resize runs: {place}"
            continue
        assert all(getattr(server.flavor, size) == guest[size] for size in SIZES), (server, guest)
        assert server.vm_state in MAY_RUN if guest["running"] else server.vm_state not in MUST_RUN, (server, guest)
    files = {str(path) for name in cloud.hosts for path in _disk_folder(cloud, name).glob("[!.]*")}
    _assert_equal("disks", files, "guests' disks", {guest["disks"] for guest in guests.values()})


def _disk_folder(cloud: "Cloud", host: str) -> Path:
    shared = json.loads((cloud.dir / "layout.json").read_text())["shared_storage"]
    return cloud.dir / "shared" if shared else cloud.dir / "hosts" / host / "state" / "instances"


def _check_ports(cloud: "Cloud", servers: Sequence[Any], with_hosts: bool) -> None:
    """Hosts are not compared for ironic, which binds ports to its nodes itself."""
    ports = cloud.admin.network.read("/v2.0/ports")["ports"]
    taken = [port for port in ports if port["device_owner"].startswith("compute:")]
    bound: set[tuple[str | None, ...]] = {
        (port["id"], port["device_id"], port["binding:host_id"] or None) for port in taken
    }
    interfaces: set[tuple[str | None, ...]] = {
        (vif.port_id, server.id, server.host) for server in servers for vif in server.vifs
    }
    if not with_hosts:
        bound, interfaces = ({port[:2] for port in ports} for ports in (bound, interfaces))
    _assert_equal("ports", bound, "servers' interfaces", interfaces)


def _check_images(cloud: "Cloud", servers: Sequence[Any]) -> None:
    """Each shelved server has one complete image, no other server has one, and no snapshot is incomplete."""
    shelves = defaultdict(list)
    for image in cloud.admin.image.read("/v2/images?limit=1000")["images"]:
        if server_id := image.get("instance_uuid"):
            assert image["status"] == "active", f"An image was left incomplete: {image}"
            if image["name"].endswith("-shelved"):
                shelves[server_id].append(image["id"])
    shelved = {server.id for server in servers if server.vm_state in SHELVED}
    _assert_equal("shelved images", shelves.keys(), "shelved servers", shelved)
    assert all(len(images) == 1 for images in shelves.values()), f"A server has several shelved images: {shelves}"


def _assert_equal(name: str, these: Set[object], other_name: str, those: Set[object]) -> None:
    assert these == those, f"Only among {name}: {these - those}. Only among {other_name}: {those - these}."
