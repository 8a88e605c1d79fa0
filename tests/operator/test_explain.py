"""Why a server goes where it does, or nowhere; and how much room is left."""

import time

import pytest

from wharfinger.scheduler.cache import assumed_claims


def dry_run(operator, flavor_id="1", expect=200, **more):
    return operator.post("/explanations", expect, flavor_id=flavor_id, **more).get("explanation")


def test_a_refusal_names_hosts_to_the_operator_and_none_to_the_owner(operator):
    demo, large = operator.cloud.demo, operator.flavor("whole", ram=4096)
    operator.admin.boot(host="host1")
    operator.admin.boot(host="host3", flavorRef="2")
    with operator.disabled("host2"):
        failed = demo.wait_for(demo.create(flavorRef=large), "ERROR")
        found = operator.read(f"/explanations/{failed['id']}")["explanation"]
    assert failed["fault"]["message"] == "No valid host was found. Of 3 hosts: 1 disabled; 2 short of MEMORY_MB."
    (action,) = demo.compute.read(f"/servers/{failed['id']}/os-instance-actions")["instanceActions"]
    events = demo.compute.read(f"/servers/{failed['id']}/os-instance-actions/{action['request_id']}")
    assert not any(name in str([failed, events]) for name in (*operator.cloud.hosts, "cell1", "cell2"))

    assert (found["suitable"], found["ruled_out"]) == (0, {"disabled": 1, "short of MEMORY_MB": 2})
    assert found["nearest_misses"] == [
        {"host": "host1", "lacks": ["needs 4096 MEMORY_MB, 3584 free"]},
        {"host": "host3", "lacks": ["needs 4096 MEMORY_MB, 2048 free"]},
        {"host": "host2", "lacks": ["disabled"]},
    ]
    assert "host3: needs 4096 MEMORY_MB, 2048 free" in found["server"]["last_failure"]["details"]
    assert operator.read(f"/explanations/{failed['id']}")["explanation"]["ranking"] == [
        {"host": "host2", "room_for": 1}
    ]


@pytest.mark.only_simulated
def test_a_server_on_a_host_is_explained_by_its_next_move_or_by_the_resize_that_failed(operator):
    server_id = operator.admin.boot(host="host1")["id"]
    found = operator.read(f"/explanations/{server_id}")["explanation"]
    assert (found["purpose"], found["ruled_out"]) == ("migration", {"in another cell": 1, "the server's own host": 1})
    assert found["placed"] == {"host3": 1}
    with operator.cloud.cut_off("scheduler"):
        operator.admin.act(server_id, "resize", {"flavorRef": operator.flavor("wide", vcpus=9)})
    operator.admin.wait_for(server_id, "ACTIVE")
    found = operator.read(f"/explanations/{server_id}")["explanation"]
    assert (found["purpose"], found["flavor"], found["ruled_out"]["short of VCPU"]) == ("resize", "wide", 2)


def test_a_dry_run_ranks_as_a_build_then_goes_and_reserves_nothing(operator):
    # Unlike a dry run, a build counts recent proposals, even those for servers that an earlier test has deleted.
    time.sleep(assumed_claims.LIFETIME_SECONDS)
    for host, flavor_id in ("host1", "2"), ("host1", "1"), ("host2", "2"), ("host2", "1"), ("host2", "1"):
        operator.admin.boot(host=host, flavorRef=flavor_id)
    found = dry_run(operator, count=20, image_id=operator.admin.image_id)
    assert [(rank["host"], rank["room_for"]) for rank in found["ranking"]] == [("host3", 8), ("host1", 3), ("host2", 2)]
    assert found["placed"] == {"host3": 8, "host1": 3, "host2": 2}
    assert "left short of" in found["refusal"]
    assert dry_run(operator, count=20) == found
    assert operator.admin.boot()["OS-EXT-SRV-ATTR:host"] == "host3"


def test_a_dry_run_heeds_hints(operator):
    body = {"server_group": {"name": "apart", "policy": "anti-affinity"}}
    group_id = operator.admin.compute.post("/os-server-groups", body, expect=200).json()["server_group"]["id"]
    found = dry_run(operator, count=4, **{"os:scheduler_hints": {"group": group_id}})
    assert found["placed"] == {"host1": 1, "host2": 1, "host3": 1}
    assert "3 refused by ServerGroupAntiAffinityFilter" in found["refusal"]


@pytest.mark.parametrize(
    "asked",
    [
        {"flavor_id": "none"},
        {"count": 0},
        {"count": 1001},
        {"image_id": "00000000-0000-0000-0000-000000000000"},
        {"availability_zone": "nowhere"},
        {"os:scheduler_hints": {"group": "none"}},
    ],
)
def test_a_dry_run_of_nonsense_is_refused(operator, asked):
    dry_run(operator, expect=400, **asked)


def test_capacity_adds_up_by_cell_zone_and_host_and_counts_room_only_where_a_build_may_go(operator):
    operator.admin.boot(host="host1")
    operator.admin.boot(host="host2", flavorRef="2")
    with operator.disabled("host3"):
        rows = {(row["scope"], row["name"]): row for row in operator.read("/capacity?flavor_id=2")["capacity"]}
    shown = {key: (*row["resources"]["MEMORY_MB"].values(), row["fits"]) for key, row in rows.items()}
    assert shown == {
        ("cloud", "all"): (2560, 12288, 2),
        ("cell", "cell1"): (512, 8192, 1),
        ("cell", "cell2"): (2048, 4096, 1),
        ("zone", "nova"): (2560, 12288, 2),
        ("host", "host1"): (512, 4096, 1),
        ("host", "host2"): (2048, 4096, 1),
        ("host", "host3"): (0, 4096, 0),
    }
    assert rows["cell", "cell1"]["hosts"] == {"open": 1, "disabled": 1}
    assert [(row["name"], row["fits"]) for row in operator.read("/capacity?by=zone")["capacity"]] == [("nova", None)]


def test_cells_are_listed_without_their_credentials(operator):
    operator.admin.boot(host="host2")
    cells = operator.read("/cells")["cells"]
    shown = [(cell["name"], cell["health"], cell["hosts"]["up"], cell["claims"]) for cell in cells]
    assert shown == [("cell1", "healthy", 2, 0), ("cell2", "healthy", 1, 1)]
    add = "INSERT INTO cells VALUES ('dark', 'local://secret', 1, NULL), ('new', 'local://secret', 0, NULL)"
    with operator.tampered(add, "DELETE FROM cells WHERE heard_at < 2"):
        cells = operator.read("/cells")["cells"]
    assert [cell["health"] for cell in cells[2:]] == ["silent", "never heard"]
    assert "secret" not in str(cells)
