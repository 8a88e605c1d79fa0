"""A real scheduler on a real API database, whose hosts a test sets up by the conductor's own functions."""

import contextlib
import uuid

import sqlalchemy as sa

from harness.databases import KEY
from wharfinger.apidb import all_tables
from wharfinger.apidb.hosts import cells, nodes
from wharfinger.apidb.hosts.aggregates import AGGREGATES, Aggregate
from wharfinger.apidb.records.claim import Claim, Release
from wharfinger.apidb.records.operation import Operation
from wharfinger.apidb.records.server import Server
from wharfinger.apidb.schema import tables
from wharfinger.apidb.schema.catalog_tables import aggregate_hosts
from wharfinger.common import abilities
from wharfinger.common.db import migrate
from wharfinger.common.db.database import Database
from wharfinger.common.model import Flavor, Image, Inventory, Node
from wharfinger.common.protocol.messages import HostRequest, Place, Purpose
from wharfinger.placement import compute_nodes
from wharfinger.placement.allocations import Consumer, Ledger
from wharfinger.placement.model import Provider
from wharfinger.placement.providers import LockedProviders
from wharfinger.scheduler.daemon import DAEMON
from wharfinger.scheduler.manager import Scheduler

QEMU = ("QEMU", abilities.ALL)


def new_id():
    return str(uuid.uuid4())


def request(vcpus=1, memory_mb=512, extra_specs=None, properties=None, **fields):
    flavor = Flavor(id="1", name="f", vcpus=vcpus, memory_mb=memory_mb, root_gb=1, extra_specs=extra_specs or {})
    image = Image(id="i", properties=properties or {})
    fields = {"server_id": new_id(), "project_id": "p"} | fields
    return HostRequest(flavor=flavor, image=image, resources=flavor.resources(), **fields)


class World:
    def __init__(self, folder, config="", url="sqlite://"):
        path = folder / "scheduler.conf"
        path.write_text(f"[DEFAULT]\ntransport_url = local\n[api_database]\nconnection = {url}\n{config}")
        self.conf = DAEMON.configure(["--config-file", str(path)])
        self.database = Database(url, keys=[KEY])
        migrate.upgrade(self.database, all_tables.MIGRATIONS)
        self.now = 1000.0
        self.node_ids = {}
        self.names = {}
        for cell in "cell1", "cell2":
            self.database.write(lambda connection, cell=cell: cells.add_cell(connection, cell, f"local://{cell}"))
        self.pulse("cell1", "cell2")
        self.scheduler = Scheduler(self.conf, self.database, lambda: self.now)

    def pulse(self, *names):
        self.execute(tables.cells.update().where(tables.cells.c.name.in_(names)).values(heard_at=self.now))

    def execute(self, statement):
        self.database.write(lambda connection: connection.execute(statement))

    def add(self, *names, cell="cell1", traits=(), architecture="x86_64", cpu_info=None, driver=QEMU, **totals):
        """`driver` is its hypervisor type and its abilities."""
        totals = {"VCPU": 8, "MEMORY_MB": 4096, "DISK_GB": 100} | totals
        inventory = {key: Inventory(total=value) if isinstance(value, int) else value for key, value in totals.items()}

        def work(connection):
            for name in names:
                node_id = self.node_ids[name] = new_id()
                self.names[node_id] = name
                host = {"cell": cell, "address": "", "revision": 1, "up": True, "boot_id": "1", "updated_at": 0}
                connection.execute(tables.hosts.insert(), host | {"id": node_id, "name": name})
                facts = {"id": node_id, "name": name, "hypervisor_type": driver[0], "architecture": architecture}
                node = {"host_id": node_id, "present": True, "hypervisor_version": 1, "cpu_info": cpu_info or {}}
                connection.execute(tables.nodes.insert(), node | facts | {"abilities": tuple(sorted(driver[1]))})
                compute_nodes.publish(connection, Node(inventory=inventory, traits=traits, **facts), disabled=False)

        self.database.write(work)

    def add_child(self, parent, name, traits=(), **totals):
        """Returns the ID of a new provider below the node `parent`."""
        root_id, inventories = self.node_ids[parent], {key: Inventory(total=total) for key, total in totals.items()}
        child = Provider(
            id=new_id(), name=name, parent_id=root_id, root_id=root_id, inventories=inventories, traits=traits
        )

        def work(connection):
            providers = LockedProviders(connection)
            providers.lock([child.id, root_id])
            providers.create(child)

        self.database.write(work)
        return child.id

    def update(self, name, **values):
        self.database.write(lambda connection: nodes.update_host(connection, self.node_ids[name], self.now, **values))

    def aggregate(self, *names, called=None, **metadata):
        aggregate = Aggregate(uuid=new_id(), name=called or new_id(), metadata=metadata, created_at=0)

        def work(connection):
            AGGREGATES.insert(connection, [aggregate])
            for name in names:
                member = {"aggregate_uuid": aggregate.uuid, "host_id": self.node_ids[name]}
                connection.execute(aggregate_hosts.insert(), member)
                nodes.update_host(connection, self.node_ids[name], self.now)

        self.database.write(work)

    def group(self, policy, max_per_host=None):
        group = {"id": new_id(), "project_id": "p", "user_id": "u", "name": "g"}
        self.execute(tables.server_groups.insert().values(policy=policy, max_per_host=max_per_host, **group))
        return group["id"]

    def claim(self, name, wanted, releasing=False, shares=None):
        """Give the server a claim there, making the server if this is its first. Returns `wanted`."""
        node_id, server_id = self.node_ids[name], wanted.server_id
        ids = {"id": new_id(), "operation_id": new_id(), "disks_id": new_id(), "node_id": node_id, "host_id": node_id}
        shares = shares or {node_id: wanted.resources}
        held = {"server_id": server_id, "holder_id": server_id, "resources": shares}

        def work(connection):
            if not tables.SERVERS.having(connection, "id", [server_id]):
                tables.SERVERS.insert(connection, [_server(wanted)])
            tables.CLAIMS.insert(
                connection, [Claim(created_at=0, release=Release(since=0) if releasing else None, **ids, **held)]
            )
            ledger = Ledger(connection)
            assert ledger.take(Consumer(server_id, "p", "u"), shares, {})
            ledger.write()

        self.database.write(work)
        return wanted

    def begin(self, kind, wanted):
        who = {"request_id": "r", "user_id": "u", "project_id": "p", "server_id": wanted.server_id}
        operation = Operation(id=new_id(), active_for=wanted.server_id, kind=kind, started_at=0, **who)
        self.database.write(lambda connection: tables.OPERATIONS.insert(connection, [operation]))

    def move(self, source, wanted=None, purpose=Purpose.MIGRATION, **fields):
        """The request of a server that is on `source`."""
        if wanted:
            fields |= {"server_id": wanted.server_id, "group_id": wanted.group_id}
        node_id = self.node_ids[source]
        return request(purpose=purpose, cell="cell1", source_node_id=node_id, source_host_id=node_id, **fields)

    @contextlib.contextmanager
    def statements(self):
        seen = []

        def note(connection, cursor, statement, *rest):
            seen.append(statement)

        sa.event.listen(self.database.engine, "before_cursor_execute", note)
        yield seen
        sa.event.remove(self.database.engine, "before_cursor_execute", note)

    def place(self, *requests):
        return self.scheduler.answer(Place(requests)).proposals

    def ranking(self, wanted):
        (proposal,) = self.place(wanted)
        return [self.names[node_id] for node_id in proposal.node_ids]

    def first_choices(self, *requests):
        return [self.names[proposal.node_ids[0]] for proposal in self.place(*requests)]

    def refusal(self, wanted):
        (proposal,) = self.place(wanted)
        assert proposal.node_ids == ()
        return proposal

    def passing(self, wanted):
        """The proposed hosts, whatever their order, with no trace left for the next request."""
        names = set(self.ranking(wanted))
        self.forget_proposals()
        return names

    def forget_proposals(self):
        self.wait(6)

    def wait(self, seconds):
        self.now += seconds
        self.pulse("cell1", "cell2")


def _server(wanted):
    names = dict.fromkeys(["user_id", "name", "hostname", "reservation_id", "flavor_id", "image_id"], "x")
    asked = {name: getattr(wanted, name) for name in ("project_id", "flavor", "image", "group_id")}
    return Server(id=wanted.server_id, created_at=0, updated_at=0, **names, **asked)
