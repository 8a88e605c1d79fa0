"""What network_data.json leaves out. test_cloud_init.py has cloud-init read the rest."""

import msgspec

from harness.drivers.sandbox import new_id, vif
from wharfinger.common.guest.network_data import network_data
from wharfinger.common.model import FixedIp


def address(text, **fields):
    cidr = "2001:db8::/64" if ":" in text else "192.0.2.0/24"
    return FixedIp(address=text, cidr=cidr, subnet_id=new_id(), **fields)


def link(ip, **fields):
    (found,) = network_data([msgspec.structs.replace(vif(mtu=1450, ips=(ip,)), **fields)])["links"]
    return found


def test_the_mtu_is_left_to_the_lease_of_a_dhcp_agent():
    agent, ovn = ({"bound_drivers": {"0": name}} for name in ("openvswitch", "ovn"))
    leased, static = address("192.0.2.5"), address("192.0.2.5", dhcp=False)
    links = link(leased, details=agent), link(leased, details=ovn), link(static, details=agent)
    assert [each["mtu"] for each in links] == [None, 1450, 1450]


def test_a_link_has_its_ports_type_only_if_cloud_init_knows_that():
    assert [link(address("192.0.2.5"), vif_type=kind)["type"] for kind in ("ovs", "other")] == ["ovs", "phy"]


def test_ipv4_comes_first_and_a_link_asks_for_one_lease():
    ips = address("2001:db8::5"), address("192.0.2.5"), address("192.0.2.6"), address("192.0.2.7", dhcp=False)
    found = network_data([vif("fa:16:3e:00:00:09", ips=()), vif(ips=ips)])
    assert [each["type"] for each in found["networks"]] == ["ipv4_dhcp", "ipv4", "ipv6_dhcp"]
    assert len(found["links"]) == 1
