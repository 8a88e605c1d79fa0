"""Automatic recovery under `wharfinger up`, as operators and owners see it."""

import time

import pytest

from harness import until
from tests.operator.client import Operator

pytestmark = pytest.mark.simulator

ON = "[recovery]\nauto_evacuate = true\n"
HOST = "OS-EXT-SRV-ATTR:host"
# Far longer than a host takes to be reported down and fenced.
LONG_ENOUGH = 45


class Recovery(Operator):
    def boot(self, host="host1", metadata=(), user=None, **fields):
        placed = {} if user else {"host": host}
        return (user or self.admin).boot(metadata=dict(metadata), **placed, **fields)["id"]

    def flavor_with(self, name, specs):
        flavor_id = self.flavor(name)
        self.admin.compute.post(f"/flavors/{flavor_id}/os-extra_specs", {"extra_specs": specs}, expect=200)
        return flavor_id

    def state(self, name):
        return self.read(f"/recovery?host={name}")["recovery"]["hosts"][0]

    def await_state(self, name, state):
        return until(lambda: (found := self.state(name))["state"] == state and found, 120, interval=0.5)

    def running_on(self, server_id):
        hosts = self.cloud.hosts.values()
        return [host.name for host in hosts if host.guests().get(server_id, {}).get("running")]

    def place(self, server_id):
        server = self.admin.server(server_id)
        return server[HOST], server["status"]

    def fenced(self):
        return sorted({fence["host"] for fence in self.read("/fences")["fences"]})


@pytest.fixture
def start(start_cloud):
    def start(hosts=2, *flags, config=ON):
        return Recovery(start_cloud("--hosts", hosts, *flags, config=config))

    return start


@pytest.mark.long
def test_hosts_that_fail_one_after_another_are_fenced_and_their_servers_run_again(start):
    operator = start(3, "--shared-storage")
    cloud, admin = operator.cloud, operator.admin
    running, stopped, paused, locked = (operator.boot() for _ in range(4))
    for server_id, action, status in ((stopped, "os-stop", "SHUTOFF"), (paused, "pause", "PAUSED")):
        admin.act(server_id, action)
        admin.wait_for(server_id, status)
    admin.act(locked, "lock")

    def one_guest_runs():
        assert len(operator.running_on(running)) <= 1

    with cloud.watching(one_guest_runs):
        cloud.hosts["host1"].set("cut")
        operator.await_state("host1", "fenced")
        assert (cloud.hosts["host1"].folder / "off").exists()
        (second,) = operator.running_on(running)
        cloud.hosts[second].set("off")
        operator.await_state(second, "fenced")

    (last,) = set(cloud.hosts) - {"host1", second}
    statuses = {running: "ACTIVE", stopped: "SHUTOFF", paused: "SHUTOFF", locked: "ACTIVE"}
    assert {key: operator.place(key) for key in statuses} == {key: (last, status) for key, status in statuses.items()}
    action = admin.compute.read(f"/servers/{running}/os-instance-actions")["instanceActions"][0]
    assert (action["action"], action["user_id"]) == ("evacuate", "automatic-recovery")


def test_it_is_off_by_default(start):
    operator = start(2, "--shared-storage", config="")
    server_id = operator.boot()
    operator.cloud.hosts["host1"].set("cut")
    time.sleep(LONG_ENOUGH)
    assert (operator.fenced(), operator.running_on(server_id)) == ([], ["host1"])
    assert operator.state("host1")["reason"] == "[recovery] auto_evacuate is off."


def test_a_server_whose_disks_would_be_lost_stays_unless_its_owner_allows_that(start):
    operator = start()
    kept, expendable = operator.boot(), operator.boot()
    operator.cloud.hosts["host1"].set("cut")
    operator.await_state("host1", "nothing-to-move")
    time.sleep(LONG_ENOUGH)
    assert (operator.fenced(), operator.running_on(kept)) == ([], ["host1"])

    permission = {"metadata": {"wharfinger:discard_disks": "true"}}
    operator.admin.compute.post(f"/servers/{expendable}/metadata", permission, expect=200)
    (staying,) = operator.await_state("host1", "fenced")["servers"]
    assert (staying["id"], staying["step"]) == (kept, "stay")
    assert "wharfinger:discard_disks=true" in staying["reason"]
    assert (operator.running_on(kept), operator.running_on(expendable)) == ([], ["host2"])


def test_servers_flavors_and_aggregates_can_opt_out(start):
    operator = start(2, "--shared-storage")
    compute, no = operator.admin.compute, {"wharfinger:auto_evacuate": "false"}
    staying = [
        operator.boot(metadata=no),
        operator.boot(metadata={"HA_Enabled": "False"}),
        operator.boot(metadata={"HA_Enabled": "True"}, flavorRef=operator.flavor_with("fragile", no)),
    ]
    moving = operator.boot()
    aggregate = compute.post("/os-aggregates", {"aggregate": {"name": "lab"}}, expect=200).json()["aggregate"]
    action = f"/os-aggregates/{aggregate['id']}/action"
    compute.post(action, {"add_host": {"host": "host1"}}, expect=200)
    compute.post(action, {"set_metadata": {"metadata": no}}, expect=200)
    assert "would not work: Its aggregate lab" in operator.state("host1")["reason"]
    operator.cloud.hosts["host1"].set("cut")
    time.sleep(LONG_ENOUGH)
    assert operator.fenced() == []

    compute.post(action, {"set_metadata": {"metadata": dict.fromkeys(no)}}, expect=200)
    operator.await_state("host1", "fenced")
    assert [operator.place(key)[0] for key in (*staying, moving)] == ["host1"] * 3 + ["host2"]


def test_with_opt_in_only_servers_that_ask_are_moved(start):
    operator = start(2, "--shared-storage", config=f"{ON}opt_in = true\n")
    wishes = [{}, {"HA_Enabled": "True"}, {"wharfinger:auto_evacuate": "true"}]
    servers = [operator.boot(metadata=wish) for wish in wishes]
    operator.cloud.hosts["host1"].set("off")
    operator.await_state("host1", "fenced")
    assert [operator.place(key)[0] for key in servers] == ["host1", "host2", "host2"]


@pytest.mark.long
def test_higher_priorities_get_the_room_and_an_owner_cannot_outrank_its_flavor(start):
    operator, key = start(2, "--shared-storage"), "wharfinger:evacuation_priority"
    cloud = operator.cloud
    with operator.disabled("host2"):
        low = operator.boot(metadata={key: "10"})
        plain = operator.boot()
        modest = operator.boot(user=cloud.demo)
        greedy = operator.boot(metadata={key: "100"}, user=cloud.demo)
        favoured = operator.boot(flavorRef=operator.flavor_with("gold", {key: "60"}))
    ranked = [favoured, plain, greedy, modest, low]
    shown = [(server["id"], server["priority"]) for server in operator.state("host1")["servers"]]
    assert shown == list(zip(ranked, [60, 50, 50, 50, 10], strict=True))

    cloud.resize_host("host2", VCPU=1, MEMORY_MB=8192, DISK_GB=100)
    cloud.hosts["host1"].set("off")
    for room in (1, 3, 5):
        cloud.resize_host("host2", VCPU=room, MEMORY_MB=8192, DISK_GB=100)
        until(lambda room=room: sum(operator.place(key) == ("host2", "ACTIVE") for key in ranked) == room, 120, 0.5)
        operator.await_state("host1", "stuck" if room < len(ranked) else "fenced")
        assert set(cloud.hosts["host2"].guests()) == set(ranked[:room])


def test_bad_values_and_keys_in_the_wrong_place_are_refused(start):
    operator = start(1)
    compute = operator.admin.compute
    aggregate = compute.post("/os-aggregates", {"aggregate": {"name": "lab"}}, expect=200).json()["aggregate"]
    server = f"/servers/{operator.boot()}/metadata", lambda items: {"metadata": items}
    flavor = f"/flavors/{operator.flavor('f')}/os-extra_specs", lambda items: {"extra_specs": items}
    hosts = f"/os-aggregates/{aggregate['id']}/action", lambda items: {"set_metadata": {"metadata": items}}
    for (path, body), key, value in [
        (server, "evacuation_priority", "101"),
        (server, "discard_disks", "perhaps"),
        (flavor, "auto_evacuate", "never"),
        (flavor, "discard_disks", "true"),
        (hosts, "auto_evacuate", "never"),
        (hosts, "auto_evacute", "false"),
        (hosts, "evacuation_priority", "10"),
    ]:
        assert key in compute.post(path, body({f"wharfinger:{key}": value}), expect=400).text


@pytest.mark.long
def test_the_commands_pause_resume_and_explain_recovery(start):
    operator = start(2, "--shared-storage")
    cloud, server_id = operator.cloud, operator.boot(name="web")
    cloud.openstack("wharfinger", "recovery", "pause", "--reason", "new switch")
    assert ("recovery paused", None, None) in operator.audit()
    cloud.hosts["host1"].set("cut")
    time.sleep(LONG_ENOUGH)
    assert operator.fenced() == []
    (row,) = cloud.openstack_json("wharfinger", "recovery", "show")
    assert (row["Host"], row["State"]) == ("host1", "paused")
    shown = cloud.openstack("wharfinger", "recovery", "show", "host1")
    assert all(text in shown for text in ("new switch", "web", "It keeps its data."))
    operator.admin.compute.get("/wharfinger/recovery?host=nowhere", expect=404)
    cloud.demo.compute.get("/wharfinger/recovery", expect=403)
    for word in ("pause", "resume"):
        cloud.demo.compute.post(f"/wharfinger/recovery/{word}", {}, expect=403)

    cloud.openstack("wharfinger", "recovery", "resume")
    operator.await_state("host1", "fenced")
    assert operator.running_on(server_id) == ["host2"]
