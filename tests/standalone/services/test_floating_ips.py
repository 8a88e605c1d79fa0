from harness.floating_ips import add_pool
from tests.standalone.services.helpers import addresses, make, make_network


def test_a_floating_ip_keeps_its_address_and_the_fixed_one_until_it_is_released(services, alice, bob):
    pool_id, port = add_pool(services), make(alice, "port", network_id=make_network(alice))
    make(alice, "floatingip", 400, floating_network_id=alice.network_id)
    make(alice, "floatingip", 403, floating_network_id=pool_id, floating_ip_address="172.24.0.9")
    make(bob, "floatingip", 404, floating_network_id=pool_id, port_id=port["id"])
    made = make(alice, "floatingip", floating_network_id=pool_id, port_id=port["id"])
    assert ([made["fixed_ip_address"]], made["status"]) == (addresses(port), "ACTIVE")

    path, admin = f"/v2.0/floatingips/{made['id']}", services.admin
    same = {"floating_network_id": pool_id, "floating_ip_address": made["floating_ip_address"]}
    assert make(admin, "floatingip", 409, **same)["type"] == "IpAddressAlreadyAllocated"
    (holder,) = admin.network.read(f"/v2.0/ports?device_id={made['id']}")["ports"]
    admin.network.delete(f"/v2.0/ports/{holder['id']}", expect=409)
    admin.network.delete(f"/v2.0/networks/{pool_id}", expect=409)
    alice.network.put(f"/v2.0/ports/{port['id']}", {"port": {"fixed_ips": []}}, expect=400)
    bob.network.put(path, {"floatingip": {"port_id": None}}, expect=404)

    alice.network.delete(f"/v2.0/ports/{port['id']}", expect=204)
    assert alice.network.read(path)["floatingip"]["port_id"] is None
    alice.network.delete(path, expect=204)
    make(admin, "floatingip", **same)
