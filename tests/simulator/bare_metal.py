"""Whole nodes that several daemons can reach, as ironic's are, with the promise checked on them."""

import json
from dataclasses import dataclass, field

from tests.simulator.cloud import Cloud
from tests.simulator.faults.components import FaultyJournal
from tests.simulator.world import Bus, require
from wharfinger.common.model import Flavor, Inventory, Node, Power
from wharfinger.compute.agent import Agent
from wharfinger.drivers.base import Driver, DriverError, Guest

NOTHING_STANDARD = {f"resources:{name}": "0" for name in ("VCPU", "MEMORY_MB", "DISK_GB")}
PLAIN = Flavor(id="plain", name="plain", vcpus=4, memory_mb=1024, root_gb=10)
GOLD = Flavor(
    id="gold",
    name="gold",
    vcpus=4,
    memory_mb=1024,
    root_gb=10,
    extra_specs=NOTHING_STANDARD | {"resources:CUSTOM_GOLD": "1"},
)


@dataclass
class BareMetalNode:
    id: str
    # The names of the hosts that list it.
    listers: set = field(default_factory=set)
    resource_class: str | None = "CUSTOM_GOLD"
    tenant: Guest | None = None
    clean_at: float = 0.0
    # The fields about its name, if that is not its ID.
    names: dict = field(default_factory=dict)

    @property
    def totals(self):
        return {self.resource_class: 1} if self.resource_class else PLAIN.resources()


class BareMetalDriver(Driver):
    def __init__(self, cloud, host):
        self.cloud, self.world, self.host = cloud, cloud.world, host

    def nodes(self):
        return [self._describe(metal) for metal in self._listed()]

    def guests(self):
        return [metal.tenant for metal in self._listed() if metal.tenant]

    def power(self, guest):
        return self.cloud.machines[guest.node_id].tenant.power if self._carries(guest) else Power.ABSENT

    def spawn(self, guest, node_id, spec):
        metal = self.cloud.machines[node_id]
        if not self._carries(guest):
            self.cloud.refusals += bool(metal.tenant) or metal.clean_at > self.world.now
            if metal.tenant or metal.clean_at > self.world.now:
                raise DriverError("The node is not available.")
        self._set(guest, Power.RUNNING)

    def rebuild(self, guest, node_id, spec, *, keep_disks, start):
        self._switch(guest, Power.RUNNING if start else Power.STOPPED)

    def destroy(self, guest, *, shared_disks):
        if self._carries(guest):
            self._set(guest, None)

    def power_on(self, guest):
        self._switch(guest, Power.RUNNING)

    def power_off(self, guest, grace_seconds):
        self._switch(guest, Power.STOPPED)

    def console_log(self, guest, max_bytes):
        return ""

    def _listed(self):
        return [metal for metal in self.cloud.machines.values() if self.host.name in metal.listers]

    def _describe(self, metal):
        closed = metal.clean_at > self.world.now or bool(metal.tenant and not metal.tenant.claim_id)
        inventory = {
            name: Inventory(total=total, min_unit=total, max_unit=total, reserved=total * closed)
            for name, total in metal.totals.items()
        }
        names = {"name": metal.id, **metal.names}
        return Node(id=metal.id, **names, hypervisor_type="baremetal", inventory=inventory, whole=True)

    def _carries(self, guest):
        tenant = self.cloud.machines[guest.node_id].tenant
        return tenant is not None and tenant.claim_id == guest.claim_id

    def _switch(self, guest, power):
        if not self._carries(guest):
            raise DriverError("The guest is not on its host.")
        self._set(guest, power)

    def _set(self, guest, power):
        metal = self.cloud.machines[guest.node_id]
        if self.cloud.owners()[metal.id] != self.host.name:
            self.cloud.errors.append(f"{self.host.name} has worked on a node of another host.")
        self.world.crash_point("before a node changes")
        ids = {"server_id": guest.server_id, "claim_id": guest.claim_id, "node_id": metal.id}
        metal.tenant = power and Guest(power=power, **ids)
        metal.clean_at = 0 if power else self.world.now + self.cloud.wipe_seconds()
        self.world.changed = True
        self.world.crash_point("after a node changes")


class BareMetalCloud(Cloud):
    def __init__(self, world, folder, **layout):
        self.machines = {}
        self.refusals = 0
        self.wipe_seconds = lambda: 20
        super().__init__(world, folder, **layout)
        world.after_step = self.check_invariants

    def add(self, *listers, **facts):
        metal = BareMetalNode(self.world.new_id(), set(listers), **facts)
        self.machines[metal.id] = metal
        return metal

    def query(self, sql):
        return self.api_database.connection.execute(sql).fetchall()

    def owners(self):
        return dict(self.query("SELECT nodes.id, hosts.name FROM nodes JOIN hosts ON hosts.id = host_id"))

    def allocations(self):
        return set(self.query("SELECT consumer_id, provider_id, resource_class, used FROM allocations"))

    def check_invariants(self):
        require(not self.errors, "\n".join(self.errors[:1]))
        claims = self.query("SELECT id, server_id, node_id, host_id, resources FROM claims")
        claimed = {
            (server, provider, *held)
            for _, server, _, _, resources in claims
            for provider, share in json.loads(resources).items()
            for held in share.items()
        }
        require(self.allocations() == claimed, "Allocations and claims differ.")
        require(len({claim[2] for claim in claims}) == len(claims), "A node has two claims.")
        owners = set(self.query("SELECT id, host_id FROM nodes"))
        require({claim[2:4] for claim in claims} <= owners, "A claim has stayed with its node's old host.")
        require(self._tenants() <= {claim[0] for claim in claims}, "No claim covers a guest.")

    def check_settled(self):
        self.check_invariants()
        require(self._tenants() == {claim.id for claim in self.claims()}, "Claims and guests differ.")
        require(not self.query("SELECT 1 FROM servers WHERE due_at IS NOT NULL"), "Something is pending.")
        require(not self.query("SELECT 1 FROM doubts"), "A host is in doubt.")
        owners, servers = self.owners(), self.servers()
        for metal in self.machines.values():
            require(owners[metal.id] in metal.listers, "A node is with a host that does not list it.")
            if metal.tenant and metal.tenant.claim_id:
                server = servers[metal.tenant.server_id]
                require((server.host, server.power) == (owners[metal.id], metal.tenant.power), "A status is untrue.")
                require(server.vm_state != "error", "A healthy server is in ERROR.")
                require(server.flavor.resources() == metal.totals, "A flavor has not followed its node.")
        for host in self.hosts:
            reported = {report.claim_id for report in self.journals[host.name].reports()}
            require(
                reported == {claim.id for claim in self.claims() if claim.host_id == host.id}, "A journal is stale."
            )

    def _tenants(self):
        return {metal.tenant.claim_id for metal in self.machines.values() if metal.tenant} - {None}

    def _start(self, replicas):
        self.journals = {}
        super()._start(replicas)

    def _agent(self, conf, host, life):
        journal = self.journals[host.name] = FaultyJournal(self.world, host.path / "journal.sqlite")
        life.closers.append(journal.close)
        return Agent(conf, life, Bus(self.broker, life, host.cell), host.id, BareMetalDriver(self, host), journal)
