"""A host whose address, node, storage or connector is not the recorded one, or is another host's."""

import functools

import pytest
from msgspec.structs import replace

from tests.simulator.faults.components import FaultyDriver
from wharfinger.apidb.hosts import differences, enrolments
from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.servers import commands
from wharfinger.common.model import HostDescription, Inventory, Node
from wharfinger.common.node_ids import sole_node_id
from wharfinger.common.protocol.messages import HostState, Order
from wharfinger.common.protocol.operator_calls import FindingKind
from wharfinger.conductor.audit.database_checks import check_cloud
from wharfinger.conductor.cells import connectors, description_check, host_sync
from wharfinger.placement.model import Provider
from wharfinger.placement.providers import LockedProviders, load_providers

STORAGE = "11111111-1111-4111-8111-111111111111"
PORTS = ["21000024ff000001", "21000024ff000002"]
CONNECTOR = {"initiator": "iqn.a", "wwpns": PORTS, "nqn": "nqn.a", "host": "a", "ip": "192.0.2.11", "multipath": False}


@pytest.fixture
def layout():
    return {"hosts": 2, "cells": 1, "apart": True, "outage_timeout": 10}


@pytest.fixture
def report(cloud, monkeypatch):
    """Changes what the driver of host1 reports about its node."""
    real, changes = FaultyDriver.nodes, {}

    def nodes(driver):
        return [replace(node, **changes) if driver.context.conf.host == "host1" else node for node in real(driver)]

    def report(**fields):
        changes.clear()
        changes.update(fields)
        cloud.world.run(6)
        return cloud.sites()["host1"]

    monkeypatch.setattr(FaultyDriver, "nodes", nodes)
    return report


def audit(sim):
    return {(found.trouble, found.host) for found in sim.cloud.read(check_cloud)}


class Newcomer:
    """A host with no daemon. It is described straight to the conductor's transaction."""

    def __init__(self, cloud, name, address, **node):
        self.cloud, self.id, self.name, self.address, self.revision = cloud, cloud.world.new_id(), name, address, 0
        enrolment = enrolments.Enrolment(name, "cell1", host_id=self.id, public_key="0" * 64)
        cloud.write(lambda db: enrolments.enrol(db, enrolment))
        fields = {"id": cloud.world.new_id(), "name": name, **node}
        self.nodes = [Node(hypervisor_type="fake", inventory={"VCPU": Inventory(total=1)}, **fields)]

    def state(self, **fields):
        self.revision += 1
        description = HostDescription(name=self.name, address=self.address, nodes=tuple(self.nodes), **fields)
        return "cell1", HostState(host_id=self.id, revision=self.revision, up=True, description=description)

    def describe(self, *others, **fields):
        states = [host.state(**fields) for host in (self, *others)]
        self.cloud.write(lambda db: host_sync.record_hosts(db, states, self.cloud.world.now))
        return self

    def change(self, **node):
        self.nodes[0] = replace(self.nodes[0], **node)
        return self.describe()

    @property
    def problem(self):
        return self._query("SELECT problem FROM hosts WHERE id = ?")[0][0]

    @property
    def recorded(self):
        return len(self._query("SELECT 1 FROM nodes WHERE host_id = ?"))

    def _query(self, sql):
        return self.cloud.api_database.connection.execute(sql, [self.id]).fetchall()


@pytest.fixture
def new(sim, cloud):
    # The simulator's invariants know only the hosts that have a daemon.
    sim.world.after_step = lambda: None
    return functools.partial(Newcomer, cloud)


@pytest.mark.parametrize(
    ("field", "shown", "value", "reason"),
    [
        ("storage_id", "storage_id", STORAGE, "its storage has changed"),
        ("connector", "connector", {"initiator": "iqn.new", "ip": "192.0.2.1"}, "its connector has changed"),
        ("name", "node", "other", "its node has a new name"),
    ],
)
def test_a_change_impairs_the_host_until_it_is_undone_or_accepted(sim, cloud, report, field, shown, value, reason):
    before = cloud.sites()["host1"]
    site = report(**{field: value})
    assert (getattr(site, shown), reason in site.problem) == (getattr(before, shown), True)
    assert audit(sim) == {(FindingKind.NOT_ACCEPTED, "host1")}
    assert sim.at_rest(sim.users.create()).host == "host2"
    assert (report().problem, audit(sim)) == (None, set())
    report(**{field: value})
    assert len(sim.users.accept(cloud.host("host1"))) == 1
    cloud.until(lambda: not cloud.sites()["host1"].problem, 18)
    assert (getattr(cloud.sites()["host1"], shown), audit(sim)) == (value, set())
    sim.boot()


def test_the_servers_of_such_a_host_can_still_do_slow_work_and_leave(sim, cloud, report):
    server_id = sim.boot()
    report(connector={"initiator": "iqn.new"})
    cloud.world.loss_plan = lambda message: isinstance(message, Order) and message.action["kind"] == "SendLive"
    assert sim.users.ask(server_id, commands.LiveMigrate)
    cloud.world.run(3 * cloud.outage_timeout)
    assert cloud.server(server_id).task_state == "migrating"
    cloud.world.loss_plan = lambda message: False
    server = sim.at_rest(server_id)
    assert (server.vm_state, server.host) == (VmState.ACTIVE, "host2")


def test_an_acceptance_covers_only_the_values_that_were_shown(sim, cloud, new):
    host = new("a", "192.0.2.11", connector=CONNECTOR).describe().change(connector={"initiator": "iqn.b"})
    code = differences.code_of(cloud.read(lambda db: differences.load(db, [host.id]))[host.id].differences)
    host.change(connector={"initiator": "iqn.c"})
    assert not cloud.write(lambda db: differences.accept(db, host.id, code))
    assert sim.users.accept(host)
    host.change(connector={"initiator": "iqn.d"})
    assert host.change(connector={"initiator": "iqn.c"}).problem
    assert cloud.sites()["a"].connector == CONNECTOR


def test_a_new_address_is_used_only_once_it_is_accepted(sim, cloud, new):
    host = new("a", "192.0.2.11").describe()
    host.address = "192.0.2.2"
    assert "changed to that of host2" in host.describe().problem
    assert cloud.sites()["a"].address == "192.0.2.11"
    sim.users.accept(host)
    assert (host.describe().problem, cloud.sites()["a"].address) == (None, "192.0.2.2")


def test_a_hypervisor_outage_forgets_no_difference_and_no_acceptance(sim, cloud, new):
    host = new("a", "192.0.2.11", connector=CONNECTOR).describe().change(connector={"initiator": "iqn.b"})
    assert host.describe(sees_hypervisor=False, problem="No answer.").problem == "No answer."
    assert sim.users.accept(host)
    host.describe(sees_hypervisor=False, problem="No answer.")
    assert (host.describe().problem, cloud.sites()["a"].connector) == (None, {"initiator": "iqn.b"})


@pytest.mark.parametrize(
    ("reported", "recorded"),
    [
        (CONNECTOR | {"wwpns": PORTS[::-1]}, CONNECTOR),
        (CONNECTOR | {"wwpns": [PORTS[0].upper()]}, CONNECTOR),
        ({}, CONNECTOR),
        *((CONNECTOR | late,) * 2 for late in ({"multipath": True}, {"nvme_hostid": "x"}, {"wwpns": [*PORTS, "f"]})),
    ],
    ids=["reordered", "a port is down", "unreadable", "multipath", "a late name", "a late port"],
)
def test_harmless_variation_impairs_no_host(cloud, new, reported, recorded):
    host = new("a", "192.0.2.11", connector=CONNECTOR, storage_id=STORAGE).describe()
    assert host.change(connector=reported, storage_id=None).problem is None
    assert (cloud.sites()["a"].connector, cloud.sites()["a"].storage_id) == (recorded, STORAGE)
    assert cloud.read(differences.load_impairing) == {}


def test_the_operator_can_remove_a_port_from_the_record(sim, cloud, new):
    host = new("a", "192.0.2.11", connector=CONNECTOR).describe().change(connector=CONNECTOR | {"wwpns": PORTS[:1]})
    sim.users.accept(host)
    host.describe()
    assert new("b", "192.0.2.12", connector={"wwpns": PORTS[1:]}).describe().problem is None


@pytest.mark.parametrize(
    "reported",
    [{"initiator": "iqn.a,iqn.b"}, {"initiator": ["iqn.a", "iqn.b"]}, {"wwpns": [PORTS[0], "f"]}, {"nqn": True}],
)
def test_a_name_cannot_be_replaced_under_the_cover_of_an_addition(reported):
    compared = connectors.compare(CONNECTOR, reported)
    assert (compared.changed, compared.kept) == (True, CONNECTOR)


def test_a_record_cannot_grow_without_limit():
    assert connectors.compare({"a": "x" * 40_000}, {"b": "x" * 40_000}).changed


@pytest.mark.parametrize("when", ["first", "together", "late"])
@pytest.mark.parametrize(
    ("connector", "word"),
    [
        ({"initiator": "IQN.A"}, "initiator"),
        ({"wwpns": ["f", "0x21:00:00:24:FF:00:00:02"]}, "wwpns"),
        ({"nqn": "nqn.b, nqn.a"}, "nqn"),
        ({"host": "a"}, "host"),
        ({"ip": "::ffff:192.0.2.11"}, "ip"),
    ],
)
def test_another_hosts_name_in_cinder_is_never_recorded(cloud, new, when, connector, word):
    first, second = new("a", "192.0.2.11", connector=CONNECTOR), new("b", "192.0.2.12", connector=connector)
    if when == "together":
        first.describe(second)
    else:
        first.describe()
        second.change(connector={} if when == "late" else connector).change(connector=connector)
    assert (first.describe().problem, f"it has the {word} of a" in second.problem) == (None, True)
    assert [site.connector for site in cloud.sites().values() if site.host == "b"] == [{}] * (when == "late")


def test_a_clone_joins_without_the_operator_once_it_is_corrected(cloud, new):
    host = new("b", "192.0.2.1", connector={"initiator": "iqn.b"}).describe()
    assert (host.recorded, "the address of host1" in host.problem) == (0, True)
    host.address = "192.0.2.12"
    assert (host.describe().problem, cloud.sites()["b"].address) == (None, "192.0.2.12")


@pytest.mark.parametrize(
    ("address", "node"), [("127.0.0.1", {"connector": CONNECTOR, "storage_id": STORAGE}), ("192.0.2.1", {})]
)
def test_hosts_on_one_machine_share_its_values(new, address, node):
    hosts = [new(name, address, **node).describe() for name in "abc"]
    assert [(host.problem, host.recorded) for host in hosts] == [(None, 1)] * 3


def test_a_loopback_address_gives_no_right_to_the_values_of_another_machine(cloud, new):
    assert "initiator" in new("a", "127.0.0.1", connector=cloud.sites()["host1"].connector).describe().problem


@pytest.mark.parametrize("layout", [{"hosts": 4, "cells": 2, "apart": True}])
def test_storage_is_shared_once_the_operator_has_accepted_its_second_host(sim, cloud, new):
    storage_id = cloud.sites()["host1"].storage_id
    second, third = (new(name, f"192.0.2.1{n}", storage_id=storage_id).describe() for n, name in enumerate("ab"))
    assert (second.recorded, third.recorded, "the storage of host1" in second.problem) == (0, 0, True)
    sim.users.accept(second)
    second.describe()
    assert cloud.read(lambda db: host_sync.digest(db, "cell1")).hosts[third.id].revision < third.revision
    assert [(host.describe().problem, host.recorded) for host in (second, third)] == [(None, 1)] * 2
    # Only a host's first node can join it.
    assert new("c", "192.0.2.13").describe().change(storage_id=storage_id).problem
    assert cloud.sites()["c"].storage_id is None


@pytest.mark.parametrize(
    ("host", "node", "believed"),
    [("a", "A.example.org", True), ("a.example.org", "a", True), ("a", "ab", False), ("a.x", "a.y", False)],
)
def test_a_node_must_be_named_after_its_host(cloud, new, host, node, believed):
    newcomer = new(host, "192.0.2.11").change(name=node, whole=True)
    assert (newcomer.problem is None, newcomer.recorded) == (believed, believed)
    assert (node in {provider.name for provider in cloud.read(load_providers).values()}) == believed


@pytest.mark.parametrize(("name", "owner"), [("a.x", "a.x"), ("a.x.example.org", "a.x"), (None, "a.x's")])
def test_the_node_of_a_host_that_has_not_started_cannot_be_taken_first(new, name, owner):
    awaited = new("a.x", "192.0.2.12")
    node = {"name": name} if name else {"id": sole_node_id(awaited.id)}
    thief = new("a", "192.0.2.11").change(**node)
    assert (thief.recorded, f" {owner}." in thief.problem) == (0, True)
    assert (awaited.change(**node).problem, awaited.recorded) == (None, 1)


def test_a_provider_is_adopted_only_once_that_is_accepted(sim, cloud, new):
    host = new("a", "192.0.2.11", id=STORAGE)

    def create(db):
        providers = LockedProviders(db)
        providers.lock([STORAGE])
        providers.create(Provider(id=STORAGE, name="reservations", root_id=STORAGE))

    cloud.write(create)
    assert "an existing resource provider" in host.describe().problem
    assert cloud.read(load_providers)[STORAGE].name == "reservations"
    sim.users.accept(host)
    assert (host.describe().problem, cloud.read(load_providers)[STORAGE].name) == (None, "a")


def test_only_a_bare_metal_service_gains_nodes_and_only_up_to_a_limit(cloud, new, monkeypatch):
    def gain(host):
        node_id = cloud.world.new_id()
        return host.change(id=node_id, name=node_id)

    monkeypatch.setattr(description_check, "MAX_NODES", 3)
    hypervisor, service = new("a", "192.0.2.11").describe(), new("b", "192.0.2.12")
    assert (gain(hypervisor).recorded, "a further node" in hypervisor.problem) == (1, True)
    assert [gain(service).recorded for _ in range(4)] == [1, 2, 3, 3]
    assert "more than 3 nodes" in service.problem
