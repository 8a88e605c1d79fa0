"""The promise, checked on a cloud at rest: claims and guests are equal, and no operation is pending.

A resize that awaits its verdict is at rest too. What should be held is worked out from the servers and migrations that
users see, and then compared with the claims, Placement, the neighbour services and the hosts' files.
"""

import json
from collections import Counter, defaultdict
from typing import NamedTuple

import sqlalchemy as sa

from wharfinger.apidb.schema import tables

RUNS = {"active", "rescued"}
MAY_RUN = RUNS | {"resized", "error"}
SHELVED = {"shelved", "shelved_offloaded"}
# A flavor may count its guests in another resource class instead of these.
SIZES = {"vcpus": "VCPU", "memory_mb": "MEMORY_MB"}


class Place(NamedTuple):
    server_id: str
    host: str
    consumer_id: str


def check(cloud, database):
    """Raises AssertionError unless the books balance."""
    servers, claims, operations, moves, nodes = database.snapshot(_read)
    awaiting = [move for move in moves if move.status == "finished"]
    pending = [operation for operation in operations if operation.id not in {move.id for move in awaiting}]
    assert not pending, f"Operations are pending: {pending}"
    assert moves == awaiting, f"Migrations have outlived their operations: {moves}"
    resized = {server.id for server in servers if server.vm_state == "resized"}
    _same("resized servers", resized, "migrations awaiting a verdict", {move.server_id for move in awaiting})

    places = {Place(server.id, server.host, server.id) for server in servers if server.host}
    places |= {Place(move.server_id, move.source_host, move.id) for move in awaiting}
    by_place = {Place(claim.server_id, claim.host, claim.holder_id): claim for claim in claims}
    assert len(by_place) == len(claims), f"A place is claimed twice: {claims}"
    _same("claims", by_place.keys(), "servers and migrations on hosts", places)
    _check_allocations(cloud, by_place, dict(nodes))
    driver = json.loads((cloud.dir / "layout.json").read_text())["driver"]
    if driver == "fake":
        _check_guests(cloud, servers, by_place)
    _check_ports(cloud, servers, with_hosts=driver != "ironic")
    _check_images(cloud, servers)
    return True


def _read(connection):
    servers, claims, operations, hosts = tables.servers, tables.claims, tables.operations, tables.hosts
    migrations, ended = tables.migrations, ("confirmed", "reverted", "done", "completed", "cancelled", "error")
    queries = (
        sa.select(*servers.c["id", "host", "vm_state", "flavor", "vifs"]).where(servers.c.deleted_at.is_(None)),
        sa.select(
            *claims.c["id", "server_id", "holder_id", "disks_id", "copy_id", "resources"], hosts.c.name.label("host")
        ).join(hosts, hosts.c.id == claims.c.host_id),
        sa.select(*operations.c["id", "server_id", "kind"]).where(operations.c.result.is_(None)),
        sa.select(*migrations.c["id", "server_id", "status", "source_host"]).where(migrations.c.status.not_in(ended)),
        sa.select(tables.nodes.c.id, hosts.c.name).join(hosts, hosts.c.id == tables.nodes.c.host_id),
    )
    return [connection.execute(query).all() for query in queries]


def _check_allocations(cloud, claims, host_of_node):
    allocated = {}
    for provider_id in cloud.providers().values():
        if name := host_of_node.get(provider_id):
            held = cloud.admin.placement.read(f"/resource_providers/{provider_id}/allocations")["allocations"]
            allocated |= {(consumer_id, name): allocation["resources"] for consumer_id, allocation in held.items()}
    owed = {(place.consumer_id, place.host): due for place in claims if (due := _owed(place, claims))}
    _same("allocations", allocated.keys(), "claims", owed.keys())
    assert allocated == owed, f"Allocations {allocated} differ in amount from claims {owed}."


def _owed(place, claims):
    """In a resize in place the migration holds only the excess, and the whole of a disk that was copied."""
    claim, servers_own = claims[place], claims.get(place._replace(consumer_id=place.server_id))
    if servers_own is None or servers_own is claim:
        return claim.resources
    covered = Counter(servers_own.resources)
    if (servers_own.disks_id, servers_own.copy_id) != (claim.disks_id, claim.copy_id):
        del covered["DISK_GB"]
    return dict(Counter(claim.resources) - covered)


def _check_guests(cloud, servers, claims):
    guests = {
        (server_id, name, guest.get("claim_id")): guest
        for name, host in cloud.hosts.items()
        for server_id, file in host.guests().items()
        for guest in (file, *file.get("others", ()))
    }
    places = {(place.server_id, place.host, claim.id): place for place, claim in claims.items()}
    _same("guests", guests.keys(), "claims", places.keys())
    servers = {server.id: server for server in servers}
    for key, guest in guests.items():
        place = places[key]
        server, resources = servers[place.server_id], claims[place].resources
        for size, resource_class in SIZES.items():
            assert resources.get(resource_class, guest[size]) == guest[size], (place, guest, resources)
        if place.consumer_id != server.id:
            assert not guest["running"], f"The source of a resize runs: {place}"
            continue
        assert all(getattr(server.flavor, size) == guest[size] for size in SIZES), (server, guest)
        assert server.vm_state in MAY_RUN if guest["running"] else server.vm_state not in RUNS, (server, guest)
    files = {str(path) for name in cloud.hosts for path in _disk_folder(cloud, name).glob("[!.]*")}
    _same("disks", files, "guests' disks", {guest["disks"] for guest in guests.values()})


def _disk_folder(cloud, host):
    shared = json.loads((cloud.dir / "layout.json").read_text())["shared_storage"]
    return cloud.dir / "shared" if shared else cloud.dir / "hosts" / host / "state" / "instances"


def _check_ports(cloud, servers, with_hosts):
    """Ironic binds ports itself, and to its nodes."""
    ports = cloud.admin.network.read("/v2.0/ports")["ports"]
    taken = [port for port in ports if port["device_owner"].startswith("compute:")]
    bound = {(port["id"], port["device_id"], port["binding:host_id"] or None) for port in taken}
    interfaces = {(vif.port_id, server.id, server.host) for server in servers for vif in server.vifs}
    if not with_hosts:
        bound, interfaces = ({port[:2] for port in ports} for ports in (bound, interfaces))
    _same("ports", bound, "servers' interfaces", interfaces)


def _check_images(cloud, servers):
    """Each shelved server has one whole image, no other server has such an image, and no snapshot is half made."""
    shelves = defaultdict(list)
    for image in cloud.admin.image.read("/v2/images?limit=1000")["images"]:
        if server_id := image.get("instance_uuid"):
            assert image["status"] == "active", f"An image was left half made: {image}"
            if image["name"].endswith("-shelved"):
                shelves[server_id].append(image["id"])
    shelved = {server.id for server in servers if server.vm_state in SHELVED}
    _same("shelved images", shelves.keys(), "shelved servers", shelved)
    assert all(len(images) == 1 for images in shelves.values()), f"A server has several shelved images: {shelves}"


def _same(name, these, other_name, those):
    assert these == those, f"Only among {name}: {these - those}. Only among {other_name}: {those - these}."
