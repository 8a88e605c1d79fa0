"""The hints that describe a host, from the API to the filter."""

import json

import pytest


@pytest.fixture
def cloud(share_cloud):
    return share_cloud(
        "--hosts", 2, config="[filter_scheduler]\nenabled_filters = JsonFilter,SimpleCIDRAffinityFilter\n"
    )


def create(cloud, expect=202, **hints):
    body = cloud.admin.server_body() | {"os:scheduler_hints": hints}
    return cloud.admin.compute.post("/servers", body, expect=expect)


def test_a_query_and_an_address_choose_the_host(cloud):
    for host in "host2", "host2", "host1":
        hints = {"query": json.dumps(["=", "$host", host]), "build_near_host_ip": "127.9.9.9", "cidr": "/8"}
        server_id = create(cloud, **hints, target_cell="any", different_cell=["cell1"]).json()["server"]["id"]
        assert cloud.admin.wait_for(server_id, "ACTIVE")["OS-EXT-SRV-ATTR:host"] == host
    server_id = create(cloud, build_near_host_ip="127.9.9.9").json()["server"]["id"]
    assert "SimpleCIDRAffinityFilter" in cloud.admin.wait_for(server_id, "ERROR")["fault"]["message"]


@pytest.mark.parametrize(
    ("hints", "cause"),
    [
        ({"query": "[1"}, "JSON list"),
        ({"query": {"a": 1}}, "query"),
        ({"query": '["and", ["!=", 1, 2]]'}, "begin each list"),
        ({"query": '[["="]]'}, "begin each list"),
        ({"query": '["or",' * 1000 + "1" + "]" * 1000}, "query"),
        ({"query": json.dumps(["in", *range(100)])}, "at most 100 terms"),
        ({"build_near_host_ip": "host1"}, "IP address"),
        ({"build_near_host_ip": "192.0.2.1", "cidr": "/33"}, "cidr"),
        ({"cidr": "24"}, "cidr"),
        ({"different_cell": [1]}, "different_cell"),
    ],
)
def test_a_hint_that_no_filter_could_read_is_refused(cloud, hints, cause):
    assert cause in create(cloud, expect=400, **hints).text
