"""Hosts with many nodes, each of which a server takes whole."""

import pytest

from tests.simulator.bare_metal import GOLD, PLAIN, BareMetalCloud
from tests.simulator.users import Users
from tests.simulator.world import LONGEST_DELAY, FaultRates, Violation, World
from wharfinger.apidb.hosts.fences import FenceRefused
from wharfinger.apidb.hosts.services import load_services
from wharfinger.apidb.servers import commands
from wharfinger.common.model import Image, Inventory, Power
from wharfinger.common.protocol.messages import HostSnapshot, Order
from wharfinger.conductor.audit.database_checks import check_cloud
from wharfinger.drivers.base import Guest
from wharfinger.placement.model import Provider
from wharfinger.placement.providers import LockedProviders, load_providers

pytestmark = pytest.mark.simulator


@pytest.fixture
def cloud(tmp_path):
    with BareMetalCloud(World(seed=1), tmp_path, hosts=2, cells=1, replicas=1) as cloud:
        cloud.users = Users(cloud)
        declare_peers(cloud)
        yield cloud


def declare_peers(cloud):
    for host in cloud.hosts:
        Users(cloud).enrol(host, peer_group="rack")


def boot(cloud, flavor=GOLD):
    cloud.until(lambda: cloud.owners().keys() == cloud.machines.keys())
    server_id = cloud.users.create(flavor)
    cloud.until(lambda: cloud.server(server_id).task_state is None)
    return cloud.server(server_id)


def settle(cloud):
    cloud.world.run(40)
    cloud.check_settled()


def test_a_node_passes_to_the_host_that_lists_it_with_its_provider_and_allocation(cloud):
    metal = cloud.add("host1")
    server = boot(cloud)
    before = cloud.allocations()
    for listers in ((), ("host2",), ("host1",)):
        metal.listers = set(listers)
        cloud.world.run(40)
        assert (cloud.server(server.id).vm_state, cloud.allocations()) == ("active", before)
        if listers:
            assert cloud.server(server.id).host == listers[0]
            cloud.check_settled()


def test_a_node_that_two_hosts_list_passes_only_when_its_owner_is_fenced(cloud):
    metal = cloud.add("host1")
    server = boot(cloud)
    metal.listers.add("host2")
    cloud.processes["host1"].kill("for long", back_after=100)
    assert cloud.users.ask(server.id, commands.Stop)
    cloud.world.run(40)
    assert (cloud.owners()[metal.id], metal.tenant.power) == ("host1", Power.RUNNING)
    cloud.users.set_service(cloud.host("host1"), forced_down=True)
    cloud.until(lambda: cloud.server(server.id).vm_state == "stopped", 10)
    cloud.users.ask(server.id, commands.Delete)
    cloud.world.run(60)
    cloud.users.set_service(cloud.host("host1"), forced_down=False)
    settle(cloud)
    assert cloud.owners()[metal.id] == "host2"


def test_a_node_does_not_pass_while_an_order_about_it_is_unanswered(cloud):
    metal = cloud.add("host1")
    server = boot(cloud)
    cloud.world.loss_plan = lambda message: isinstance(message, Order)
    cloud.users.ask(server.id, commands.Stop)
    cloud.world.run(1)
    metal.listers = {"host2"}
    cloud.world.run(30)
    assert cloud.owners()[metal.id] == "host1"
    cloud.world.loss_plan = lambda message: False
    settle(cloud)
    assert cloud.server(server.id).vm_state == "stopped"


def test_the_free_nodes_of_a_removed_host_pass_to_the_one_that_stands_by(cloud):
    metal = cloud.add("host1")
    cloud.until(cloud.owners)
    metal.listers.add("host2")
    cloud.world.run(5)
    cloud.users.remove(cloud.host("host1"))
    assert cloud.owners() == {metal.id: "host1"}
    cloud.until(lambda: cloud.query("SELECT name FROM hosts") == [("host2",)])
    assert boot(cloud).host == "host2"


@pytest.mark.parametrize("groups", [(None, None), ("rack", None), ("rack", "other")])
@pytest.mark.parametrize("how", ["forced down", "unlisted"])
def test_a_node_passes_to_no_host_but_a_peer_of_its_owner(cloud, groups, how):
    for host, group in zip(cloud.hosts, groups, strict=True):
        cloud.users.enrol(host, peer_group=group)
    metal = cloud.add("host1")
    server = boot(cloud)
    metal.listers = {"host2"} if how == "unlisted" else {"host1", "host2"}
    cloud.users.set_service(cloud.host("host1"), forced_down=how == "forced down")
    cloud.world.run(40)
    assert cloud.owners() == {metal.id: "host1"}
    assert [(found.trouble, found.host) for found in cloud.read(check_cloud)] == [("node of another host", "host2")]
    declare_peers(cloud)
    cloud.until(lambda: cloud.server(server.id).host == "host2", 10)
    assert cloud.read(check_cloud) == []


def test_a_peer_that_lists_a_node_under_a_taken_name_stops_no_takeover(cloud):
    misnamed, other = cloud.add("host1"), cloud.add("host1")
    cloud.until(cloud.owners)
    cloud.processes["host1"].kill("for long", back_after=100)
    misnamed.names = {"name": other.id}
    misnamed.listers = other.listers = {"host2"}
    cloud.world.run(5)
    cloud.users.set_service(cloud.host("host1"), forced_down=True)
    cloud.until(lambda: set(cloud.owners().values()) == {"host2"}, 5)


@pytest.mark.parametrize("is_child", [True, False], ids=["a child", "a root with an inventory"])
def test_a_host_cannot_list_a_provider_that_serves_others_as_its_node(cloud, is_child):
    parent = cloud.add("host1")
    cloud.until(cloud.owners)
    metal = cloud.add()

    def add_provider(db):
        providers = LockedProviders(db)
        providers.lock([parent.id, metal.id])
        child = {"parent_id": parent.id, "root_id": parent.id}
        segment = {"root_id": metal.id, "inventories": {"IPV4_ADDRESS": Inventory(total=250)}}
        providers.create(Provider(id=metal.id, name="other", **(child if is_child else segment)))

    cloud.write(add_provider)
    before = cloud.read(load_providers)
    metal.listers = {"host2"}
    # The refusal is logged as an error, which the usual check does not allow.
    cloud.world.after_step = lambda: None
    with pytest.raises(Violation, match=f"host2 gave up: The node {metal.id} has the UUID of a child"):
        cloud.world.run(30)
    assert (cloud.owners(), cloud.read(load_providers)) == ({parent.id: "host1"}, before)


def test_a_node_never_passes_to_another_cell(tmp_path):
    with BareMetalCloud(World(seed=1), tmp_path, hosts=2, cells=2, replicas=1) as cloud:
        declare_peers(cloud)
        metal = cloud.add("host1")
        cloud.until(cloud.owners)
        metal.listers = {"host2"}
        cloud.world.run(30)
        assert cloud.owners() == {metal.id: "host1"}


def test_allocation_and_flavor_follow_the_class_of_a_node_in_use(cloud):
    metal = cloud.add("host1", resource_class=None)
    server = boot(cloud, PLAIN)
    for metal.resource_class in ("CUSTOM_GOLD", "CUSTOM_SILVER", None):
        settle(cloud)
        assert cloud.allocations() == {(server.id, metal.id, *held) for held in metal.totals.items()}
        assert boot(cloud, GOLD).vm_state == boot(cloud, PLAIN).vm_state == "error"
        assert cloud.users.ask(server.id, commands.Rebuild, image=Image(id="other"))
        cloud.world.run(5)
        assert cloud.operations()[-1].result == "done"
    assert cloud.refusals == 0


def test_a_node_that_is_being_wiped_is_never_a_candidate_even_if_its_news_is_lost(cloud, monkeypatch):
    cloud.add("host1")
    server, cast = boot(cloud), cloud.broker.cast
    with monkeypatch.context() as losing:
        losing.setattr(
            cloud.broker, "cast", lambda *to: isinstance(next(iter(to[-1]), None), HostSnapshot) or cast(*to)
        )
        cloud.users.ask(server.id, commands.Delete)
        cloud.world.run(3)
        assert boot(cloud).vm_state == "error"
    cloud.until(lambda: not cloud.allocations(), 12)
    assert boot(cloud).vm_state == "error"
    cloud.world.run(25)
    assert (boot(cloud).vm_state, cloud.refusals) == ("active", 0)


def test_a_stranger_on_one_node_closes_no_other(cloud):
    taken, free = cloud.add("host1"), cloud.add("host1")
    taken.tenant = Guest(server_id=cloud.world.new_id(), claim_id=None, power=Power.RUNNING, node_id=taken.id)
    assert boot(cloud).node == free.id


def test_a_change_to_one_node_writes_no_other(cloud):
    metals = [cloud.add("host1") for _ in range(30)]
    cloud.until(cloud.owners)
    before = set(cloud.query("SELECT * FROM resource_providers"))
    metals[0].clean_at = cloud.world.now + 100
    cloud.world.run(20)
    assert len(set(cloud.query("SELECT * FROM resource_providers")) - before) == 1


@pytest.mark.long
@pytest.mark.parametrize("seed", [*range(3), *(pytest.param(seed, marks=pytest.mark.slow) for seed in range(3, 15))])
def test_the_invariants_hold_while_nodes_change_hands_in_a_storm(tmp_path, seed):
    world = World(seed)
    rng = world.random
    with BareMetalCloud(world, tmp_path, hosts=3, cells=1, replicas=2) as cloud:
        users, names = Users(cloud), [host.name for host in cloud.hosts]
        declare_peers(cloud)
        metals = [cloud.add(rng.choice(names)) for _ in range(8)]
        cloud.wipe_seconds = lambda: rng.choice([0, 1, 8])
        world.fault_rates = FaultRates(
            loss=rng.choice([0, 0.1]), repeat=0.2, delay=rng.choice([0.02, 0.2]), crash=0.005
        )
        servers = [users.create(GOLD)]
        for _ in range(200):
            world.run(rng.uniform(0, 1))
            if (draw := rng.random()) < 0.25:
                servers.append(users.create(GOLD))
            elif draw < 0.45:
                rng.choice(metals).listers = set(rng.sample(names, rng.choice([0, 1, 1, 2])))
            elif draw < 0.5:
                rng.choice(metals).resource_class = rng.choice(["CUSTOM_GOLD", "CUSTOM_GOLD", "CUSTOM_TIN", None])
            elif tenants := [metal.tenant.server_id for metal in metals if metal.tenant]:
                users.ask(
                    rng.choice([*tenants, servers[-1]]), rng.choice([commands.Stop, commands.Start, commands.Delete])
                )
        for metal in metals:
            metal.listers = metal.listers or {rng.choice(names)}
        world.fault_rates = FaultRates()
        world.run(LONGEST_DELAY + 90)
        cloud.check_settled()
        assert sum(item.kind == "build" and item.result == "done" for item in cloud.operations()) > 3


def test_a_name_that_was_looked_up_renames_no_node_and_a_configured_one_does_once_accepted(cloud):
    def names():
        settle(cloud)
        provider = cloud.read(lambda db: load_providers(db, [metal.id]))[metal.id]
        return provider.name, cloud.server(server.id).node

    metal = cloud.add("host1")
    metal.names = {"name": "host1", "name_may_vary": True}
    server = boot(cloud)
    allocations = cloud.allocations()
    metal.names = {"name": "one.example.org", "name_may_vary": True}
    assert names() == ("host1", "host1")
    metal.names = {"name": "one.example.org"}
    assert names() == ("host1", "host1")
    assert cloud.users.accept(cloud.host("host1"))
    assert names() == ("one.example.org", "one.example.org")
    assert cloud.allocations() == allocations


def test_neither_the_owner_of_the_nodes_nor_its_standby_can_be_fenced(cloud):
    boot(cloud)
    cloud.until(lambda: len(cloud.read(load_services)) == len(cloud.hosts))
    for host in cloud.hosts:
        with pytest.raises(FenceRefused, match="ironic service"):
            cloud.fence_devices.request(host.name)
