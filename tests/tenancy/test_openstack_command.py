"""The unmodified client, once for each family of commands."""

import pytest

from tests.tenancy.steps import HOST, ZONE, boot, usage

pytestmark = [pytest.mark.process, pytest.mark.slow, pytest.mark.parametrize("cloud", ["sqlite"], indirect=True)]


def run(cloud, command, login="wharfinger"):
    cloud.openstack(*command.split(), cloud=login)


def read(cloud, command, login="wharfinger"):
    return cloud.openstack_json(*command.split(), cloud=login)


def test_a_member_creates_a_server_in_a_group_by_its_name(cloud):
    demo = "wharfinger-demo"
    group = read(cloud, "server group create --policy anti-affinity --rule max_server_per_host=2 web", demo)
    server = read(cloud, "server create --image demo --flavor m1.tiny --network private --hint group=web vm", demo)
    (row,) = read(cloud, "server group list --long", demo)
    assert (row["ID"], row["Policy"], row["Members"]) == (group["id"], "anti-affinity", [server["id"]])
    run(cloud, "server group delete web", demo)
    assert "server_groups" not in usage(cloud.demo)


def test_an_operator_makes_a_zone(cloud):
    run(cloud, "aggregate create --zone east --property ssd=true fast")
    shown = read(cloud, "aggregate add host fast host2")
    assert (shown["availability_zone"], shown["hosts"], shown["properties"]["ssd"]) == ("east", ["host2"], "true")
    rows = read(cloud, "availability zone list --compute --long")
    zones = {row["Host Name"]: row["Zone Name"] for row in rows if row["Zone Name"] != "internal"}
    assert zones == {"host1": "nova", "host2": "east", "host3": "nova"}
    server = boot(cloud.admin, availability_zone="east")
    assert (server[HOST], server[ZONE]) == ("host2", "east")


def test_an_operator_sets_a_quota(cloud, user):
    boot(user)
    run(cloud, f"quota set --cores 3 {user.project_name}")
    rows = read(cloud, f"quota show --compute --usage {user.project_name}")
    assert {row["Resource"]: (row["Limit"], row["In Use"]) for row in rows}["cores"] == (3, 1)
    rows = read(cloud, f"limits show --absolute --project {user.project_name}")
    assert {row["Name"]: row["Value"] for row in rows}["max_total_cores"] == 3
