"""Neutron's OVN driver, with ovn-northd and an ovn-controller for each host."""

from harness import until
from tests.api.helpers import HOST, LIVE
from tests.cloud import consistency
from tests.cloud.steps import do


def wait_for_chassis(cloud, port_id, *hosts):
    def claimed():
        assert cloud.neighbours.ovn.chassis_of(port_id) == list(hosts)
        return True

    until(claimed, interval=0.3)


def test_a_port_is_bound_to_its_servers_chassis_through_a_build_and_every_move(cloud, user):
    server_id = user.boot()["id"]
    source, ((port_id, port),) = consistency.host_of(cloud, server_id), user.ports().items()
    assert (port["status"], cloud.neighbours.ovn.chassis_of(port_id)) == ("ACTIVE", [source])

    destination = next(name for name in cloud.hosts if name != source)
    with cloud.hosts[source].switched("hold/live"):
        cloud.admin.act(server_id, "os-migrateLive", LIVE | {"host": destination})
        wait_for_chassis(cloud, port_id, source, destination)
        # The copy begins only after Neutron's event about the destination.
        path = f"/servers/{server_id}/migrations"
        until(lambda: [item["status"] for item in cloud.admin.compute.read(path)["migrations"]] == ["running"])
    assert cloud.admin.wait_for(server_id, "ACTIVE")[HOST] == destination
    wait_for_chassis(cloud, port_id, destination)
    consistency.assert_agree(cloud, user)
    until(lambda: user.port(port_id)["status"] == "ACTIVE", interval=0.3)

    wait_for_chassis(cloud, port_id, do(cloud.admin, server_id, "migrate", then="VERIFY_RESIZE")[HOST])
    do(user, server_id, "revertResize")
    wait_for_chassis(cloud, port_id, destination)
    do(user, server_id, "shelve", then="SHELVED_OFFLOADED")
    wait_for_chassis(cloud, port_id)
    wait_for_chassis(cloud, port_id, do(cloud.admin, server_id, "unshelve")[HOST])
