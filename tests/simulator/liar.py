"""A run in which one host lies, while users work with the servers of the other hosts.

No other fault is injected, so every operation on a bystander must succeed at once.
"""

import random
from unittest import mock

from msgspec.structs import replace

from tests.simulator.checks.bystanders import Bystanders
from tests.simulator.checks.liars_records import LiarsRecords
from tests.simulator.faults.lies import Lies
from tests.simulator.host import Host
from tests.simulator.simulation import simulation
from tests.simulator.users import FLAVORS
from tests.simulator.world import World, require
from wharfinger.apidb.records.operation import Result
from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.servers import commands
from wharfinger.apidb.servers.queries import latest_operation
from wharfinger.common.bus import interface as topics
from wharfinger.common.model import Image, Inventory
from wharfinger.common.protocol import host_limits
from wharfinger.common.protocol.directions import encode
from wharfinger.common.protocol.host_calls import GetUptime
from wharfinger.common.protocol.messages import GuestInfo, GuestInfoKind, ReadGuest, Rejected
from wharfinger.common.protocol.operator_calls import Audit, AuditPage, ResolveGuest
from wharfinger.conductor.audit import guest_listing
from wharfinger.placement.providers import LockedProviders

ROUNDS = 30
GATE = GuestInfoKind.GATE
# More than an honest host of this run has.
MAX_GUESTS = 20
# Less than the first repeat of an order.
OPERATION_SECONDS = 1.9
# With these, the scheduler's filters read what each host says of itself. Every honest host passes.
IMAGE = Image(id="x", properties={"hw_architecture": "x86_64", "img_hv_requested_version": ">=0.1"})
FLAVOR = replace(FLAVORS[0], extra_specs={"capabilities:hypervisor_type": "fake"})


class Liar:
    """Stands between a host's real daemon and the bus. It adds lies, and at times keeps the daemon's messages back.

    It also has the credentials of `newcomer`, a host that has not described itself yet.
    """

    def __init__(self, cloud, host, newcomer, awaited, bystanders, seed):
        self.cloud, self.host, self.newcomer, self.bystanders = cloud, host, newcomer, bystanders
        self.random = random.Random(f"liar {seed}")
        self.lies = Lies(cloud, host, awaited, self.random)
        self._muted = False
        broker, address = cloud.broker, (host.cell, topics.host_topic(host.id))
        ((life, self._daemon_receives, _),) = broker.listeners[address]
        broker.listeners[address] = [(life, self._receive, self._answer)]
        self._cast, broker.cast = broker.cast, self._filter_cast
        self._lie()

    def _lie(self):
        world = self.cloud.world
        world.after(self.random.uniform(0, 0.6), self._lie)
        self._muted ^= self.random.random() < 0.05
        self.lies.look()
        messages = [self.lies.message() for _ in range(self.random.randint(1, 3))]
        world.counts["lies"] += len(messages)
        world.log(f"{self.host.name} lies: {', '.join(type(message).__name__ for message in messages)}")
        self._send(self.host.cell, topics.REPORTS, messages)
        if self.random.random() < 0.2:
            self._cast(
                self.newcomer.name, self.newcomer.cell, topics.REPORTS, [self.lies.first_snapshot(self.newcomer)]
            )

    def _filter_cast(self, sender, url, topic, messages):
        if sender != self.host.name:
            self._cast(sender, url, topic, messages)
        elif not self._muted:
            self._send(url, topic, messages)

    def _send(self, url, topic, messages):
        for message in messages:
            self.bystanders.liar_sends(message)
        self._cast(self.host.name, url, topic, messages)

    def _receive(self, messages):
        for message in messages:
            self.bystanders.liar_receives(message)
        self._daemon_receives([message for message in messages if not isinstance(message, Rejected)])

    def _answer(self, query):
        self.bystanders.liar_receives(query)
        self.cloud.world.counts["false replies"] += 1
        self.bystanders.liar_sends(reply := self.lies.reply(query))
        return reply


class LyingRun:
    def __init__(self, sim, seed):
        self.sim, self.cloud, self.world, self.users = sim, sim.cloud, sim.world, sim.users
        self.random = random.Random(f"users {seed}")
        host, *others = self.cloud.hosts
        self.honest = [other.name for other in others]
        self._prepare(host)
        newcomer, awaited = self._enrol("newcomer", host.cell), self._enrol("awaited", host.cell)
        self.bystanders = Bystanders(self.cloud, host, newcomer)
        self.records = LiarsRecords(self.cloud, [host, newcomer], awaited)
        self.bystanders.remember(*self.users.servers)
        self.world.after_step = self._check
        self.liar = Liar(self.cloud, host, newcomer, awaited, self.bystanders, seed)

    def run(self):
        for _ in range(ROUNDS):
            self.random.choice([self._build, self._change, self._change, self._change, self._call, self._call])()
            self.world.run(self.random.uniform(0, 1.5))
            self.bystanders.check_records()
        self.bystanders.check_guests(self.users.written)

    def _check(self):
        self.records.check()
        self.bystanders.check()

    def _enrol(self, name, cell):
        host = Host(self.world, self.cloud.folder, name, cell, vcpus=1, shared_storage=False)
        self.cloud.broker.signers[name] = host.signer
        self.cloud.enrol(host)
        return host

    def _prepare(self, host):
        """The liar has servers of its own, and one that it once had. Two providers are not nodes."""
        for name in [host.name, host.name, *self.honest]:
            self.sim.boot(host=name, new_ports=1, volumes=["brought"])
        former = self.sim.boot(host=host.name)
        assert self.users.ask(former, commands.LiveMigrate)
        self.world.run(3)
        self.sim.await_settled(10)
        segment_id, _ = self.cloud.add_segment(), self.cloud.add_segment()

        def add_addresses(db):
            providers = LockedProviders(db)
            providers.revise(segment_id, inventories={"IPV4_ADDRESS": Inventory(total=250)})
            providers.write()

        self.cloud.write(add_addresses)

    def _build(self):
        host = self.random.choice([None, None, *self.honest])
        self._await(self.users.create(FLAVOR, image=IMAGE, host=host, new_ports=self.random.randint(0, 1)))

    def _change(self):
        if not (server := self._choose_bystander()):
            return
        kinds = [commands.Start, commands.Migrate]
        if server.vm_state is VmState.ACTIVE:
            kinds = [commands.Stop, commands.Migrate, commands.LiveMigrate, commands.AttachInterface]
        kind = commands.Delete if self.random.random() < 0.1 else self.random.choice(kinds)
        options = {}
        if kind in (commands.Migrate, commands.LiveMigrate):
            cell = self.cloud.host(server.host).cell
            others = [name for name in self.honest if name != server.host and self.cloud.host(name).cell == cell]
            options["host"] = self.random.choice([None, *others])
        require(self.users.ask(server.id, kind, **options), f"{kind.kind} was refused: {self.users.refusal}")
        self._await(server.id)

    def _await(self, server_id):
        self.bystanders.forget(server_id)
        self.world.run(OPERATION_SECONDS)
        if server_id not in self.bystanders.exposed and self.cloud.server(server_id).vm_state is VmState.RESIZED:
            self.users.say(server_id, commands.CONFIRM)
            self.world.run(OPERATION_SECONDS)
        if server_id not in self.bystanders.exposed:
            operation = self.cloud.read(lambda db: latest_operation(db, server_id))
            done = operation.result is Result.DONE and self.cloud.server(server_id).due_at is None
            require(done, f"An operation on a bystander has failed, or is late: {operation}")
            self.world.counts["operations on bystanders"] += 1
            self.bystanders.remember(server_id)

    def _call(self):
        """What makes the conductor ask hosts. The operator decides only about guests that the liar has invented."""
        host, invented = self.liar.host, self.random.choice(self.liar.lies.invented)
        who = {"request_id": "req", "user_id": "x", "project_id": "x"}
        require(isinstance(self._ask(Audit()), AuditPage), "The audit has failed.")
        self._ask(ResolveGuest(host=host.name, server_id=invented, keep=self.random.random() < 0.5, **who))
        self._ask(GetUptime(self.cloud.sites()[host.name].node_id))
        self._ask(ReadGuest(self.random.choice(sorted(self.bystanders.exposed)), GuestInfoKind.CONSOLE))
        for server in self.cloud.servers().values():
            if server.host == host.name and (gate := getattr(self._ask(ReadGuest(server.id, GATE)), "gate", None)):
                own = self.cloud.sites()[host.name].address
                require(gate.address == own, f"The liar has sent the console proxy to {gate.address}.")
        if server := self._choose_bystander():
            reply = self._ask(ReadGuest(server.id, GuestInfoKind.CONSOLE))
            require(isinstance(reply, GuestInfo), f"The console log of {server.id} cannot be read: {reply}")

    def _ask(self, query):
        answer = self.cloud.broker.pick("top", topics.CONDUCTOR)[2]
        return topics.read_reply(topics.CONDUCTOR, topics.answer_call(topics.CONDUCTOR, answer, encode([query])))

    def _choose_bystander(self):
        servers = [self.cloud.server(key) for key in self.users.servers if key not in self.bystanders.exposed]
        return self.random.choice([server for server in servers if not server.deleted_at] or [None])


def simulate_liar(seed, trace=False):
    layout = {"hosts": 3, "cells": 1} if seed % 2 else {"hosts": 5, "cells": 2}
    # Hosts that are asked at the same time would draw from the world's random source in any order.
    with (
        mock.patch.object(guest_listing, "HOSTS_AT_ONCE", 1),
        mock.patch.object(host_limits, "MAX_GUESTS", MAX_GUESTS),
        simulation(World(seed, trace), **layout, apart=True, replicas=1 + (seed % 3 == 0), shared=seed % 4 == 0) as sim,
    ):
        LyingRun(sim, seed).run()
    return sim.world
