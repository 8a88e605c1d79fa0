"""Moves from host1 or host3, in cell1, to host2, in cell2."""

import pytest

from harness import until
from tests.scenarios import moves, steps
from tests.scenarios.steps import SMALL, TINY
from tests.simulator.api import commands
from tests.support.watching import refusal

NOT_PEERS = "move between cells that are not peers"


def allowing_cold_moves(folder):
    (policy := folder / "policy.yaml").write_text('"compute:servers:resize:cross_cell": "@"\n')
    return f"[oslo_policy]\npolicy_file = {policy}\n[DEFAULT]\nallow_resize_to_same_host = false\n"


def manage(cloud, *arguments):
    return commands.wharfinger("cell", *arguments, "--config-file", cloud.config_file("conductor"))


def separate(cloud):
    assert manage(cloud, "unpeer", "cell2").returncode == 0


def images(cloud):
    return {image["name"] for image in cloud.admin.image.read("/v2/images")["images"]} - {"demo"}


@pytest.fixture
def cloud(start_cloud, tmp_path):
    """With shared storage, which only peers may use for a move."""
    cloud = start_cloud("--cells", 2, "--hosts", 3, "--shared-storage", config=allowing_cold_moves(tmp_path))
    yield cloud
    cloud.assert_consistent()
    assert "Traceback" not in cloud.logs()


def test_each_move_prefers_its_own_cell_and_goes_to_a_peer_if_that_has_no_host(cloud):
    server_id = steps.boot_on(cloud, "host1")
    data = steps.write_data(cloud, server_id)
    steps.boot_on(cloud, "host3", flavorRef="2")
    moves.migrate(cloud, server_id)
    assert moves.wait_for_arrival(cloud, server_id) == "host3"
    for move, host in (moves.migrate, "host2"), (moves.live_migrate, "host1"), (moves.evacuate, "host2"):
        boots = steps.boots(cloud.admin, server_id)
        if move is moves.evacuate:
            steps.fence(cloud, "host1")
        with steps.only_enabled(cloud, host):
            move(cloud, server_id)
            assert moves.wait_for_arrival(cloud, server_id) == host
        assert steps.disk(cloud, server_id).read_text() == data
        assert move is not moves.live_migrate or steps.boots(cloud.admin, server_id) == boots
    steps.unfence(cloud, "host1")


def test_only_peers_take_a_live_migration_or_an_evacuation(cloud):
    server_id = steps.boot_on(cloud, "host1")
    assert "no cell named 'cell9'" in refusal(manage(cloud, "peer", "cell2", "cell9", "--group", "other"))
    assert [row.split()[-1] for row in manage(cloud, "list").stdout.splitlines()[1:]] == ["local", "local"]
    assert manage(cloud, "peer", "cell2", "--group", "other").stdout == "The peer group other has the cell(s) cell2.\n"
    moves.live_migrate(cloud, server_id, "host2")
    assert "1 in a cell that is not a peer" in moves.wait_for_failure(cloud, server_id)
    assert manage(cloud, "unpeer", "cell1", "cell2").returncode == 0
    steps.fence(cloud, "host1")
    moves.evacuate(cloud, server_id, "host2")
    assert "1 in another cell" in moves.wait_for_failure(cloud, server_id)
    assert manage(cloud, "peer", "cell1", "cell2", "--group", "both").returncode == 0
    moves.evacuate(cloud, server_id, "host2")
    assert moves.wait_for_arrival(cloud, server_id) == "host2"
    steps.unfence(cloud, "host1")


def test_a_resize_to_a_cell_that_is_not_a_peer_goes_through_an_image_that_the_user_never_sees(cloud):
    separate(cloud)
    with steps.only_enabled(cloud, "host1"):
        server_id = cloud.demo.boot()["id"]
    data, image = steps.write_data(cloud, server_id), cloud.demo.server(server_id)["image"]
    for verdict, host, resources in ("revertResize", "host1", TINY), ("confirmResize", "host2", SMALL):
        moves.begin_held(cloud, server_id, moves.resize, "host2", "spawn")
        assert images(cloud) == {f"move-of-{server_id}"}
        assert [item["name"] for item in cloud.demo.image.read("/v2/images")["images"]] == ["demo"]
        cloud.hosts["host2"].clear("hold/spawn")
        assert moves.wait_for_verdict(cloud, server_id, source="host1", resources=SMALL) == "host2"
        until(lambda: not images(cloud))
        assert steps.disk(cloud, server_id) != steps.disk(cloud, server_id, "host1")
        cloud.demo.act(server_id, verdict, expect=None)
        steps.wait_until_on(cloud, server_id, host, resources=resources)
        assert steps.disk(cloud, server_id).read_text() == data
    assert cloud.demo.server(server_id)["image"] == image


def test_a_server_with_an_ephemeral_disk_stays_among_peers_because_an_image_would_lose_it(cloud):
    flavor = {"name": "e", "id": "e", "vcpus": 1, "ram": 512, "disk": 1, "OS-FLV-EXT-DATA:ephemeral": 1}
    cloud.admin.compute.post("/flavors", {"flavor": flavor}, expect=200)
    server_id = steps.boot_on(cloud, "host1", flavorRef="e")
    moves.migrate(cloud, server_id, "host2")
    assert moves.wait_for_arrival(cloud, server_id) == "host2"
    separate(cloud)
    assert "in another cell" in moves.migrate(cloud, server_id, expect=400).text


def test_a_move_outlasts_the_separation_of_its_cells_and_the_audit_shows_it(cloud):
    def findings():
        return cloud.openstack("wharfinger", "audit", check=False).stdout

    server_id = steps.boot_on(cloud, "host1")
    moves.begin_held_copy(cloud, server_id, "host2")
    assert NOT_PEERS not in findings()
    separate(cloud)
    assert NOT_PEERS in findings()
    cloud.hosts["host1"].clear("hold/live")
    assert moves.wait_for_arrival(cloud, server_id) == "host2"
    assert NOT_PEERS not in findings()


def test_a_drain_leaves_its_cell_only_if_told_to(cloud):
    server_id = steps.boot_on(cloud, "host2")
    drain = ("wharfinger", "host", "drain", "host2")
    assert "in another cell" in cloud.openstack(*drain, "--wait", "-f", "value", check=False).stdout
    assert "would move" in cloud.openstack(*drain, "--cross-cell", "--dry-run")
    cloud.openstack(*drain, "--cross-cell", "--wait")
    assert steps.host_of(cloud, server_id) in ("host1", "host3")
