"""A tag on a port reaches the guest. tests/cloud has those on volumes."""

from harness import until
from tests.api.helpers import refusal
from tests.guests.helpers import headers_for, metadata_service


def told(cloud, server):
    document = metadata_service(cloud).read("/openstack/latest/meta_data.json", headers=headers_for(cloud, server))
    return {device["tags"][0]: device["mac"] for device in document["devices"] if device["type"] == "nic"}


def listed(user, server):
    interfaces = user.compute.read(f"/servers/{server['id']}/os-interface")["interfaceAttachments"]
    return {interface["tag"]: interface["mac_addr"] for interface in interfaces if interface["tag"]}


def test_the_tags_of_a_new_servers_ports_last_through_a_move(cloud):
    user = cloud.new_user()
    port = user.network.post("/v2.0/ports", {"port": {"network_id": user.network_id}}, expect=201).json()["port"]
    networks = [
        {"uuid": user.network_id, "tag": "nét 1"},
        {"uuid": user.network_id},
        {"port": port["id"], "tag": "own"},
    ]
    server = user.boot(networks=networks)
    tags = told(cloud, server)
    assert (list(tags), tags["own"]) == (["nét 1", "own"], port["mac_address"])
    user.act(server["id"], "shelve")
    user.wait_for(server["id"], "SHELVED_OFFLOADED")
    user.act(server["id"], "unshelve")
    user.wait_for(server["id"], "ACTIVE")
    assert told(cloud, server) == listed(user, server) == tags
    user.delete(server["id"])


def test_a_tag_comes_and_goes_with_its_port(cloud):
    user = cloud.new_user()
    server = user.boot()
    path = f"/servers/{server['id']}/os-interface"
    refusal(user.compute.post(path, {"interfaceAttachment": {"tag": "a/b"}}), 400)
    attached = user.compute.post(path, {"interfaceAttachment": {"tag": "late"}}, expect=200).json()[
        "interfaceAttachment"
    ]
    assert told(cloud, server) == listed(user, server) == {attached["tag"]: attached["mac_addr"]} != {}
    user.compute.delete(f"{path}/{attached['port_id']}", expect=202)
    until(lambda: told(cloud, server) == {})
    user.delete(server["id"])
