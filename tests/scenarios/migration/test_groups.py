"""A group's policy holds through every move, and a deleted group constrains nothing."""

import contextlib
import shlex
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import script, until
from harness.machine import spawn
from tests.scenarios import moves, steps
from tests.scenarios.steps import SMALL


def create_group(cloud, policy):
    body = {"server_group": {"name": policy, "policy": policy}}
    return cloud.admin.compute.post("/os-server-groups", body, expect=200).json()["server_group"]["id"]


def ask_for_member(cloud, group_id, host):
    body = cloud.admin.server_body(host=host) | {"os:scheduler_hints": {"group": group_id}}
    return cloud.admin.compute.post("/servers", body, expect=202).json()["server"]["id"]


def members(cloud, group_id, *hosts):
    return [cloud.admin.wait_for(ask_for_member(cloud, group_id, host), "ACTIVE")["id"] for host in hosts]


@contextlib.contextmanager
def running_openstack(cloud, command, folder):
    """The command must not fail, but need not end.

    `server evacuate --wait` of python-openstackclient 10.5 never does, on any cloud: it puts the status in lower case
    and then looks for ACTIVE.
    """
    env = {"OS_CLIENT_CONFIG_FILE": str(cloud.dir / "clouds.yaml"), "OS_CLOUD": "wharfinger"}
    with spawn([script("openstack"), *shlex.split(command)], folder / "output", env) as process:
        try:
            yield
        finally:
            status = process.poll()
            process.kill()
            assert not status, (folder / "output").read_text()


@pytest.mark.process
@pytest.mark.slow
def test_a_server_whose_group_was_deleted_is_evacuated_with_the_openstack_client(shared, tmp_path):
    def openstack(command):
        return shared.openstack(*shlex.split(command))

    openstack("keypair create k")
    openstack("server group create --policy affinity sg1")
    (group,) = (
        item for item in shared.admin.compute.read("/os-server-groups")["server_groups"] if item["name"] == "sg1"
    )
    with steps.only_enabled(shared, "host1"):
        openstack(
            f"server create --image demo --flavor m1.small --key-name k --nic net-id={shared.admin.network_id} "
            f"--hint group={group['id']} --wait vm1"
        )
    (server,) = shared.admin.servers()
    assert shared.admin.server(server["id"])["server_groups"] == [group["id"]]
    data = steps.write_data(shared, server["id"])
    openstack("server group delete sg1")
    steps.power_off(shared, "host1")
    with running_openstack(shared, "--os-compute-api-version 2.94 server evacuate --host host2 --wait vm1", tmp_path):
        until(lambda: steps.host_of(shared, server["id"]) == "host2")

    arrived = shared.admin.wait_for(server["id"], "ACTIVE")
    assert arrived["addresses"] == server["addresses"]
    (port,) = steps.ports(shared, device_id=server["id"]).values()
    assert (port["binding:host_id"], port["status"]) == ("host2", "ACTIVE")
    assert steps.guests_of(shared, server["id"]) == {"host1": False, "host2": True}
    steps.power_on(shared, "host1")
    steps.wait_until_on(shared, server["id"], "host2", resources=SMALL)
    assert steps.disk(shared, server["id"]).read_text() == data


def test_former_members_of_a_deleted_group_part_by_every_kind_of_move(cloud):
    group_id = create_group(cloud, "affinity")
    *leaving, shelved, last = members(cloud, group_id, *["host1"] * 5)
    moves.shelve(cloud, shelved)
    cloud.admin.compute.delete(f"/os-server-groups/{group_id}", expect=204)
    with steps.only_enabled(cloud, "host2"):
        for move, server_id in zip((moves.resize, moves.migrate, moves.live_migrate), leaving, strict=True):
            move(cloud, server_id)
            assert moves.wait_for_arrival(cloud, server_id) == "host2"
        moves.unshelve(cloud, shelved)
        steps.wait_until_on(cloud, shelved, "host2")
    steps.fence(cloud, "host1")
    with steps.only_enabled(cloud, "host3"):
        moves.evacuate(cloud, last)
        assert moves.wait_for_arrival(cloud, last) == "host3"


@pytest.mark.process
@pytest.mark.parametrize("move", [moves.migrate, moves.live_migrate, moves.evacuate])
def test_of_two_anti_affine_servers_that_are_moved_to_one_host_at_once_only_one_arrives(cloud, move):
    server_ids = members(cloud, create_group(cloud, "anti-affinity"), "host1", "host2")
    if move is moves.evacuate:
        for host in ("host1", "host2"):
            steps.fence(cloud, host)
    # A cold migration is refused in the reply if the other server already has its claim.
    either = {"expect": None} if move is moves.migrate else {}
    with steps.only_enabled(cloud, "host3"), ThreadPoolExecutor(2) as pool:
        replies = list(pool.map(lambda server_id: move(cloud, server_id, **either), server_ids))
        (winner,) = until(cloud.hosts["host3"].guests)
        (loser,) = set(server_ids) - {winner}
        refusals = [reply.text for reply in replies if either and reply.status_code == 400]
        assert "affinity" in (refusals[0] if refusals else moves.wait_for_failure(cloud, loser)).lower()
    assert moves.wait_for_arrival(cloud, winner) == "host3"
    assert list(cloud.hosts["host3"].guests()) == [winner]
    assert steps.usage(cloud, "host3") == steps.TINY


def test_both_ends_of_a_move_count_against_anti_affinity_until_the_verdict(cloud):
    group_id = create_group(cloud, "anti-affinity")
    moved, other = members(cloud, group_id, "host1", "host3")
    moves.migrate(cloud, moved, "host2")
    moves.wait_for_verdict(cloud, moved, source="host1")
    moves.live_migrate(cloud, other)
    assert "affinity" in moves.wait_for_failure(cloud, other).lower()

    # A source that only awaits its release counts no longer.
    with cloud.hosts["host1"].switched("fail/destroy"):
        moves.wait_for_arrival(cloud, moved)
        moves.live_migrate(cloud, other)
        assert moves.wait_for_arrival(cloud, other) == "host1"


def test_an_affine_server_moves_only_once_it_is_its_groups_last(cloud):
    server_id, mate = members(cloud, create_group(cloud, "affinity"), "host1", "host1")
    for move in (moves.resize, moves.migrate, moves.live_migrate):
        assert "affinity" in moves.why_no_host(cloud, server_id, move).lower()
        steps.wait_until_on(cloud, server_id, "host1")
    cloud.admin.delete(mate)
    moves.live_migrate(cloud, server_id)
    assert moves.wait_for_arrival(cloud, server_id) != "host1"


@pytest.mark.process
def test_the_first_of_an_affinity_group_to_be_evacuated_picks_the_host_and_the_rest_follow(cloud):
    server_ids = members(cloud, create_group(cloud, "affinity"), *["host1"] * 4)
    steps.fence(cloud, "host1")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda server_id: moves.evacuate(cloud, server_id), server_ids))
    assert {moves.wait_for_arrival(cloud, server_id) for server_id in server_ids} in ({"host2"}, {"host3"})


@pytest.mark.parametrize(
    ("policy", "refused", "allowed"), [("affinity", "host1", "host2"), ("anti-affinity", "host2", "host1")]
)
def test_an_offloaded_member_binds_nobody_and_comes_back_under_the_policy(cloud, policy, refused, allowed):
    group_id = create_group(cloud, policy)
    (server_id,) = members(cloud, group_id, "host1")
    moves.shelve(cloud, server_id)
    members(cloud, group_id, "host2")
    moves.unshelve(cloud, server_id, refused)
    assert "affinity" in steps.cause_of_failure(cloud.admin, server_id, "unshelve").lower()
    moves.unshelve(cloud, server_id, allowed)
    steps.wait_until_on(cloud, server_id, allowed)
