"""The API database of a large cloud, for the scheduler benchmark: seeded in bulk, then updated as by a conductor."""

import random
import time
import uuid
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import msgspec
import os_traits
import sqlalchemy as sa

from wharfinger.apidb.catalog.group_policy import Policy
from wharfinger.apidb.hosts import cells
from wharfinger.apidb.hosts.aggregates import AGGREGATES, ZONE_KEY, Aggregate
from wharfinger.apidb.records.claim import Claim
from wharfinger.apidb.records.operation import Operation
from wharfinger.apidb.records.server import Server
from wharfinger.apidb.schema import tables
from wharfinger.apidb.schema.catalog_tables import aggregate_hosts
from wharfinger.common import abilities
from wharfinger.common.db.database import Database
from wharfinger.common.db.documents import WideRecords
from wharfinger.common.db.rows import Records
from wharfinger.common.db.schema import ID, new_metadata, optional, required, table
from wharfinger.common.model import Flavor, Image, Inventory
from wharfinger.common.protocol.messages import HostRequest, Proposal
from wharfinger.placement import feed
from wharfinger.placement import tables as placement
from wharfinger.placement.allocations import Consumer, Ledger
from wharfinger.placement.model import Provider, Published

SERVERS_PER_HOST = 20
CELLS = [f"cell{number}" for number in range(1, 11)]
ZONES = ["east", "west", "north"]
SSD = "STORAGE_DISK_SSD"
# Each with its share of the servers.
FLAVORS = [
    (Flavor(id="1", name="tiny", vcpus=1, memory_mb=512, root_gb=1), 20),
    (Flavor(id="2", name="small", vcpus=1, memory_mb=2048, root_gb=20), 30),
    (Flavor(id="3", name="medium", vcpus=2, memory_mb=4096, root_gb=40), 25),
    (Flavor(id="4", name="large", vcpus=4, memory_mb=8192, root_gb=80), 10),
    (Flavor(id="5", name="huge", vcpus=8, memory_mb=16384, root_gb=160), 5),
    (Flavor(id="6", name="ssd", vcpus=2, memory_mb=4096, root_gb=40, extra_specs={f"trait:{SSD}": "required"}), 10),
]
IMAGE = Image(id="image", disk_format="qcow2")
# Cores, GiB of memory and of disk.
MACHINES = [(32, 256, 2000), (64, 384, 4000), (96, 768, 4000)]
TRAITS = sorted(
    [*abilities.ALL, "COMPUTE_IMAGE_TYPE_QCOW2", "COMPUTE_IMAGE_TYPE_RAW", *os_traits.get_traits("COMPUTE_STORAGE_BUS")]
)
OWNER = {"project_id": "project", "user_id": "user"}

_SEEDS = table(
    "seeds", new_metadata(), required("id", ID, primary_key=True), required("node_id", ID), optional("group_id", ID)
)


class WrongProposal(Exception):
    pass


class Host(NamedTuple):
    """A host with one node, which has the same ID."""

    id: str
    name: str
    cell: str
    zone: str
    machine: tuple[int, int, int]
    ssd: bool
    disabled: bool


class SeededDatabase:
    """Also keeps its own record of hosts and groups, against which it checks the scheduler's proposals."""

    def __init__(self, database: Database, host_count: int, rng: random.Random) -> None:
        self._database = database
        self._rng = rng
        self.hosts = {host.id: host for host in map(self._host, range(host_count))}
        self.policies: dict[str, Policy] = {}
        self._group_hosts: dict[str, Counter[str]] = defaultdict(Counter)

    def new_id(self) -> str:
        return str(uuid.UUID(int=self._rng.getrandbits(128), version=4))

    def new_groups(self, policies: Sequence[Policy]) -> list[str]:
        created = {self.new_id(): policy for policy in policies}
        self.policies |= created
        rows = [OWNER | {"id": group_id, "name": "group", "policy": policy} for group_id, policy in created.items()]
        self._database.write(lambda connection: connection.execute(tables.server_groups.insert(), rows))
        return list(created)

    def seed(self) -> None:
        """A fifth of the servers are in groups of four."""
        count = len(self.hosts) * SERVERS_PER_HOST
        groups = self.new_groups([Policy.SOFT_ANTI_AFFINITY] * (count // 20))
        used: dict[str, Counter[str]] = {host_id: Counter() for host_id in self.hosts}
        with self._database.engine.connect() as connection:
            connection.exec_driver_sql("SET foreign_key_checks = 0")
            _SEEDS.create(connection)
            for flavor, share in FLAVORS:
                suitable = [host.id for host in self.hosts.values() if host.ssd or not flavor.extra_specs]
                node_ids = self._rng.choices(suitable, k=count * share // 100)
                for node_id, servers in Counter(node_ids).items():
                    used[node_id].update({name: amount * servers for name, amount in flavor.resources().items()})
                self._seed_servers(connection, flavor, node_ids, groups)
            _SEEDS.drop(connection)
            self._seed_hosts(connection, used)
            connection.exec_driver_sql("SET foreign_key_checks = 1")
            names = ", ".join([*tables.metadata.tables, *placement.metadata.tables])
            connection.exec_driver_sql(f"ANALYZE TABLE {names}").all()

    def record_cell_heartbeats(self) -> None:
        self._database.write(lambda connection: connection.execute(tables.cells.update().values(heard_at=time.time())))

    def accept(self, requests: Sequence[HostRequest]) -> None:
        """Insert the servers and their build operations, as the API does."""

        def work(connection: sa.Connection) -> None:
            Records(tables.servers, Server).insert(
                connection, [_server(one.server_id, one.flavor, one.group_id) for one in requests]
            )
            Records(tables.operations, Operation).insert(connection, [_build(one.server_id) for one in requests])

        self._database.write(work)

    def claim(self, answers: Sequence[tuple[HostRequest, Proposal]]) -> None:
        """Claim the first host of each proposal. With one scheduler and spare capacity, each must be valid."""
        for request, proposal in answers:
            self._check_proposal(request, proposal)
        taken = [(request, proposal.node_ids[0]) for request, proposal in answers]

        def work(connection: sa.Connection) -> None:
            ledger = Ledger(connection)
            ledger.lock(node_id for _, node_id in taken)
            for request, node_id in taken:
                if not ledger.take(Consumer(request.server_id, **OWNER), {node_id: request.resources}, {}):
                    raise WrongProposal(f"{self.hosts[node_id].name} has no room for {request.resources}.")
            ledger.write()
            WideRecords(tables.claims, Claim).insert(
                connection, [_claim(one.server_id, node, one.resources) for one, node in taken]
            )

        self._database.write(work)

    def finish(self, requests: Sequence[HostRequest]) -> None:
        builds = tables.operations.update().where(tables.operations.c.id.in_([one.server_id for one in requests]))
        self._database.write(lambda connection: connection.execute(builds.values(active_for=None)))

    def _check_proposal(self, request: HostRequest, proposal: Proposal) -> None:
        if proposal.server_id != request.server_id or not proposal.node_ids:
            raise WrongProposal(f"Server {request.server_id} got no host. {proposal.reason}")
        group_hosts, policy = self._group_hosts[request.group_id or ""], self.policies.get(request.group_id or "")
        for host in map(self.hosts.__getitem__, proposal.node_ids):
            faults = {
                "is disabled": host.disabled,
                "is in another zone": request.availability_zone not in (None, host.zone),
                "lacks a trait": f"trait:{SSD}" in request.flavor.extra_specs and not host.ssd,
                "has a member of the group": policy is Policy.ANTI_AFFINITY and host.id in group_hosts,
                "is not the group's host": policy is Policy.AFFINITY and bool(group_hosts.keys() - {host.id}),
            }
            for fault, found in faults.items():
                if found:
                    raise WrongProposal(f"{host.name}, proposed for server {request.server_id}, {fault}.")
        group_hosts[proposal.node_ids[0]] += 1

    def _host(self, number: int) -> Host:
        rng = self._rng
        where = CELLS[number % len(CELLS)], ZONES[number % len(ZONES)]
        return Host(
            self.new_id(), f"host{number}", *where, rng.choice(MACHINES), rng.random() < 0.5, rng.random() < 0.02
        )

    def _seed_hosts(self, connection: sa.Connection, used: Mapping[str, Mapping[str, int]]) -> None:
        for cell in CELLS:
            cells.add_cell(connection, cell, "")
        zones = {
            zone: Aggregate(uuid=self.new_id(), name=zone, metadata={ZONE_KEY: zone}, created_at=0) for zone in ZONES
        }
        AGGREGATES.insert(connection, zones.values())
        hosts = self.hosts.values()
        common = {"address": "192.0.2.1", "revision": 1, "up": True, "boot_id": self.new_id(), "updated_at": 0}
        own = ("id", "name", "cell", "zone", "disabled")
        connection.execute(tables.hosts.insert(), [common | {key: getattr(host, key) for key in own} for host in hosts])
        common = {"present": True, "hypervisor_type": "QEMU", "hypervisor_version": 1, "architecture": "x86_64"}
        common |= {"cpu_info": {}, "abilities": sorted(abilities.ALL)}
        connection.execute(
            tables.nodes.insert(), [common | {"id": h.id, "host_id": h.id, "name": h.name} for h in hosts]
        )
        members = [{"aggregate_uuid": zones[host.zone].uuid, "host_id": host.id} for host in hosts]
        connection.execute(aggregate_hosts.insert(), members)
        feed.advance(connection, range(feed.STRIPES))
        placement.PROVIDERS.insert(connection, [_provider(host, zones[host.zone], used[host.id]) for host in hosts])

    def _seed_servers(
        self, connection: sa.Connection, flavor: Flavor, node_ids: Sequence[str], groups: Sequence[str]
    ) -> None:
        """The database copies one server's rows for each seed. Ascending IDs make that several times faster."""
        seeds = [
            {
                "id": f"{flavor.id:0>8}-0000-4000-8000-{number:012x}",
                "node_id": node_id,
                "group_id": None if number % 5 else self._rng.choice(groups),
            }
            for number, node_id in enumerate(node_ids)
        ]
        connection.execute(_SEEDS.insert(), seeds)
        for target, row in _rows_of_a_server(flavor):
            values = {
                name: value if isinstance(value, sa.ColumnElement) else sa.literal(value, target.c[name].type)
                for name, value in row.items()
                if name != "number"
            }
            connection.execute(target.insert().from_select(list(values), sa.select(*values.values())))
        connection.exec_driver_sql(f"TRUNCATE {_SEEDS.name}")


def _rows_of_a_server(flavor: Flavor) -> Iterator[tuple[sa.Table, dict[str, Any]]]:
    seed: Any = _SEEDS.c
    yield tables.servers, msgspec.structs.asdict(_server(seed.id, flavor, seed.group_id))
    yield tables.operations, msgspec.structs.asdict(_build(seed.id)) | {"active_for": None}
    by_provider = '{"' + seed.node_id + f'":{msgspec.json.encode(flavor.resources()).decode()}}}'
    yield tables.claims, tables.CLAIMS.to_row(_claim(seed.id, seed.node_id, {})) | {"resources": by_provider}
    yield placement.consumers, OWNER | {"id": seed.id, "type": "INSTANCE", "generation": 1}
    for name, amount in flavor.resources().items():
        slot = {"consumer_id": seed.id, "provider_id": seed.node_id, "resource_class": name}
        yield placement.allocations, slot | {"used": amount, "claimed": amount}


def _provider(host: Host, zone: Aggregate, used: Mapping[str, int]) -> Provider:
    cores, memory_gb, disk_gb = host.machine
    inventories = {
        "VCPU": Inventory(total=cores, max_unit=cores, allocation_ratio=4.0),
        "MEMORY_MB": Inventory(total=memory_gb * 1024, max_unit=memory_gb * 1024, reserved=4096),
        "DISK_GB": Inventory(total=disk_gb, max_unit=disk_gb),
    }
    traits = (*TRAITS, SSD) if host.ssd else tuple(TRAITS)
    return Provider(
        id=host.id,
        name=host.name,
        root_id=host.id,
        inventories=inventories,
        used=dict(used),
        traits=traits,
        aggregates=(zone.uuid,),
        published=Published(inventories=inventories, traits=traits),
        stripe=feed.stripe_of(host.id),
        tick=1,
    )


def _server(server_id: str, flavor: Flavor, group_id: str | None) -> Server:
    names: dict[str, Any] = OWNER | dict.fromkeys(["name", "hostname", "reservation_id"], "server")
    source: dict[str, Any] = {"flavor_id": flavor.id, "flavor": flavor, "image_id": IMAGE.id, "image": IMAGE}
    return Server(id=server_id, group_id=group_id, created_at=0, updated_at=0, **names, **source)


def _build(server_id: str) -> Operation:
    ids: dict[str, Any] = OWNER | dict.fromkeys(["id", "server_id", "active_for"], server_id)
    return Operation(kind="build", request_id="request", started_at=0, **ids)


def _claim(server_id: str, node_id: str, resources: dict[str, int]) -> Claim:
    ids: dict[str, Any] = dict.fromkeys(["id", "server_id", "operation_id", "holder_id", "disks_id"], server_id)
    return Claim(node_id=node_id, host_id=node_id, resources={node_id: resources}, created_at=0, **ids)
