"""A guest's metadata in OpenStack and EC2 formats, for config drives and the metadata service."""

import base64
import ipaddress
import json
import os
from collections.abc import Sequence
from typing import Any

from wharfinger.common.guest.disks import disk_tags
from wharfinger.common.model import FixedIp, GuestSpec, Vif


def files(server_id: str, spec: GuestSpec) -> dict[str, bytes]:
    documents = {
        "meta_data.json": _meta_data(server_id, spec),
        "network_data.json": _network_data(spec.vifs),
        "vendor_data.json": {},
        "vendor_data2.json": {},
    }
    contents = {name: json.dumps(document).encode() for name, document in documents.items()}
    if spec.user_data is not None:
        contents["user_data"] = spec.user_data
    return contents


def ec2_metadata(spec: GuestSpec) -> dict[str, Any]:
    """The EC2 metadata, as nested dictionaries of strings."""
    addresses = [ip for vif in spec.vifs for ip in vif.ips if ":" not in ip.address]
    facts: dict[str, Any] = {
        "ami-launch-index": str(spec.launch_index),
        **dict.fromkeys(("hostname", "local-hostname", "public-hostname"), spec.hostname),
        "instance-action": "none",
        "instance-id": f"i-{spec.number:08x}",
        "instance-type": spec.flavor.name,
        "local-ipv4": next((ip.address for ip in addresses), ""),
        "placement": {"availability-zone": spec.availability_zone or ""},
        "public-ipv4": next((address for ip in addresses for address in ip.floating), ""),
        "reservation-id": spec.reservation_id,
        "security-groups": "\n".join(sorted({name for vif in spec.vifs for name in vif.security_groups})),
    }
    if spec.keypair:
        facts["public-keys"] = {"0": {"openssh-key": spec.keypair.public_key}}
    return facts


def _meta_data(server_id: str, spec: GuestSpec) -> dict[str, object]:
    document: dict[str, object] = {
        "uuid": server_id,
        "name": spec.name,
        "hostname": spec.hostname,
        "project_id": spec.project_id,
        "availability_zone": spec.availability_zone,
        "launch_index": spec.launch_index,
        "devices": _tagged_devices(spec),
        "random_seed": base64.b64encode(os.urandom(512)).decode(),
    }
    if spec.metadata:
        document["meta"] = spec.metadata
    if key := spec.keypair:
        document["public_keys"] = {key.name: key.public_key}
        document["keys"] = [{"name": key.name, "type": key.type, "data": key.public_key}]
    if spec.admin_password:
        document["admin_pass"] = spec.admin_password
    return document


def _tagged_devices(spec: GuestSpec) -> list[dict[str, object]]:
    """A guest finds each device by MAC address or serial number. Unlike a bus address, these survive a migration."""
    nics = [{"type": "nic", "mac": vif.mac, "tags": [vif.tag]} for vif in spec.vifs if vif.tag]
    disks = [{"type": "disk", "serial": serial, "tags": [tag]} for serial, tag in disk_tags(spec).items()]
    return [{**device, "bus": "none", "address": "none"} for device in (*nics, *disks)]


def _network_data(vifs: Sequence[Vif]) -> dict[str, object]:
    addresses = [(vif, ip) for vif in vifs for ip in vif.ips]
    name_servers = dict.fromkeys(server for _, ip in addresses for server in ip.dns)
    return {
        "links": [
            {"id": _link_id(vif), "type": "phy", "vif_id": vif.port_id, "ethernet_mac_address": vif.mac, "mtu": vif.mtu}
            for vif in vifs
        ],
        "networks": [
            {"id": f"network{number}", "link": _link_id(vif), "network_id": vif.network_id, **_addressing(ip)}
            for number, (vif, ip) in enumerate(addresses)
        ],
        "services": [{"type": "dns", "address": server} for server in name_servers],
    }


def _link_id(vif: Vif) -> str:
    return f"tap{vif.port_id[:11]}"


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
