"""network_data.json, from which a guest configures its interfaces."""

import ipaddress
from collections.abc import Sequence

from wharfinger.common.model import FixedIp, Vif

# The kinds of port that cloud-init has always known by name. It rejects a link of an unknown type.
_LINK_TYPES = frozenset({"bridge", "dvs", "hw_veb", "hyperv", "ovs", "tap", "vhostuser", "vif"})


def network_data(vifs: Sequence[Vif]) -> dict[str, object]:
    """A port without an address is left out, since there is nothing to configure."""
    if not vifs:
        return {}
    addresses = [(vif, ip) for vif in vifs for ip in _to_configure(vif)]
    name_servers = dict.fromkeys(server for _, ip in addresses for server in ip.dns)
    return {
        "links": [_link(vif) for vif in vifs if vif.ips],
        "networks": [
            {"id": f"network{number}", "link": _link_id(vif), "network_id": vif.network_id, **_addressing(ip)}
            for number, (vif, ip) in enumerate(addresses)
        ],
        "services": [{"type": "dns", "address": server} for server in name_servers],
    }


def _to_configure(vif: Vif) -> list[FixedIp]:
    """The first address of each family, and any further static ones. A link runs one DHCP client for each family."""
    families = ([ip for ip in vif.ips if (":" in ip.address) == is_ipv6] for is_ipv6 in (False, True))
    return [ip for ips in families for ip in ips if ip is ips[0] or not (ip.dhcp or ip.ipv6_mode)]


def _link(vif: Vif) -> dict[str, object]:
    return {
        "id": _link_id(vif),
        "type": vif.vif_type if vif.vif_type in _LINK_TYPES else "phy",
        "vif_id": vif.port_id,
        "ethernet_mac_address": vif.mac,
        # A guest keeps a static MTU for life, and would then ignore a lower one in a later lease.
        "mtu": None if _has_dhcp_agent(vif) else vif.mtu,
    }


def _link_id(vif: Vif) -> str:
    return f"tap{vif.port_id[:11]}"


def _has_dhcp_agent(vif: Vif) -> bool:
    """Nova looks for the agent's port. The binding says the same at no cost: only OVN answers DHCP without agents."""
    drivers = vif.details.get("bound_drivers")
    return isinstance(drivers, dict) and "ovn" not in drivers.values() and any(ip.dhcp for ip in vif.ips)


def _addressing(ip: FixedIp) -> dict[str, object]:
    subnet = ipaddress.ip_network(ip.cidr, strict=False)
    kind = f"ipv{subnet.version}"
    if ip.dhcp and not ip.ipv6_mode:
        # The lease has the routes too.
        return {"type": f"{kind}_dhcp"}
    anywhere = "0.0.0.0/0" if subnet.version == 4 else "::/0"
    # Some guests reject two routes to one destination. As in Neutron's DHCP leases, the subnet's host route wins.
    routes = ({anywhere: ip.gateway} if ip.gateway else {}) | {route.destination: route.nexthop for route in ip.routes}
    return {
        "type": f"{kind}_{ip.ipv6_mode}" if ip.ipv6_mode else kind,
        "ip_address": ip.address,
        "netmask": str(subnet.netmask),
        "routes": [_route(destination, gateway) for destination, gateway in routes.items()],
        "services": [{"type": "dns", "address": server} for server in ip.dns],
    }


def _route(destination: str, gateway: str) -> dict[str, str]:
    network = ipaddress.ip_network(destination, strict=False)
    return {"network": str(network.network_address), "netmask": str(network.netmask), "gateway": gateway}
