"""Requests for hardware that no host builds, and what hosts measure of their guests."""

from harness import until
from tests.api.helpers import LIVE, act, actions, add_image, refusal

UNBUILT = [
    ("cpu_policy", "dedicated", "pinned CPUs"),
    ("mem_page_size", "1GB", "huge pages"),
    ("numa_nodes", "2", "a NUMA topology"),
    ("cpu_sockets", "3", "cannot be laid out"),
]


def test_what_is_not_built_is_refused_before_a_create_resize_or_rebuild_begins(cloud, user, new_flavor):
    server_id = user.boot()["id"]
    held = cloud.allocations(server_id)
    in_flavors = [(f"hw:{name}", value, words) for name, value, words in UNBUILT]
    for key, value, words in [*in_flavors, ("pci_passthrough:alias", "gpu:1", "passed-through devices")]:
        flavor_id = new_flavor()["id"]
        cloud.admin.compute.post(f"/flavors/{flavor_id}/os-extra_specs", {"extra_specs": {key: value}}, expect=200)
        assert words in refusal(user.compute.post("/servers", user.server_body(flavorRef=flavor_id)), 400)
        assert words in refusal(act(user, server_id, "resize", {"flavorRef": flavor_id}), 400)
    for name, value, words in UNBUILT:
        image_id = add_image(user, **{f"hw_{name}": value})
        assert words in refusal(user.compute.post("/servers", user.server_body(imageRef=image_id)), 400)
        assert words in refusal(act(user, server_id, "rebuild", {"imageRef": image_id}), 400)
    assert [(server["id"], server["status"]) for server in user.servers()] == [(server_id, "ACTIVE")]
    assert (actions(user, server_id), cloud.allocations(server_id)) == (["create"], held)


def test_a_resize_must_suit_the_topology_of_the_servers_image(user, new_flavor):
    image_id = add_image(user, hw_cpu_cores="2")
    server_id = user.boot(imageRef=image_id, flavorRef=new_flavor(vcpus=2)["id"])["id"]
    refused = act(user, server_id, "resize", {"flavorRef": new_flavor(vcpus=3)["id"]})
    assert "3 vCPUs cannot be laid out with cpu_cores=2" in refusal(refused, 400)


def test_diagnostics_have_two_shapes_and_need_an_administrator_and_a_live_guest(cloud, user, new_flavor):
    server_id = user.boot(flavorRef=new_flavor(vcpus=2, ram=96)["id"])["id"]
    path, compute = f"/servers/{server_id}/diagnostics", cloud.admin.compute
    flat = compute.read(path, version="2.47")
    assert {"memory": 96 * 1024, "cpu1_time": 0, "disk0_read_req": 0}.items() <= flat.items()
    assert None not in flat.values()
    standard = compute.read(path, version="2.48")
    assert (standard["state"], standard["hypervisor"], standard["num_cpus"]) == ("running", "fake", 2)
    assert standard["memory_details"] == {"maximum": 96, "used": None}
    assert [cpu["id"] for cpu in standard["cpu_details"]] == [0, 1]
    refusal(user.compute.get(path), 403)

    user.act(server_id, "pause")
    user.wait_for(server_id, "PAUSED")
    assert compute.read(path)["state"] == "paused"
    user.act(server_id, "unpause")
    user.wait_for(server_id, "ACTIVE")
    user.act(server_id, "os-stop")
    user.wait_for(server_id, "SHUTOFF")
    assert "power_state" in refusal(compute.get(path), 409)
    user.act(server_id, "shelve")
    user.wait_for(server_id, "SHELVED_OFFLOADED")
    assert "on no host" in refusal(compute.get(path), 409)


def test_a_running_live_migration_shows_how_far_it_has_come(cloud):
    admin = cloud.admin
    server_id = admin.boot(host="host1")["id"]
    listing = f"/servers/{server_id}/migrations"
    with cloud.hosts["host1"].switched("hold/live"):
        with cloud.hosts["host2"].switched("hold/listen"):
            admin.act(server_id, "os-migrateLive", LIVE)
            (waiting,) = admin.compute.read(listing)["migrations"]
            assert [value for name, value in waiting.items() if name.endswith("_bytes")] == [None] * 6
        (listed,) = until(
            lambda: [row for row in admin.compute.read(listing)["migrations"] if row["memory_total_bytes"]]
        )
        counts = [listed[f"memory_{part}_bytes"] for part in ("total", "processed", "remaining")]
        assert counts == [512 << 20, 256 << 20, 256 << 20]
        shown = until(lambda: (row := admin.compute.read(f"{listing}/{listed['id']}")["migration"]) == listed and row)
        assert shown["disk_total_bytes"] is None
    admin.wait_for(server_id, "ACTIVE")
