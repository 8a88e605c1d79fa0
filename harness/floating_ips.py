"""A pool of floating IPs, which a new cloud lacks."""

from harness.cloud import Cloud


def add_pool(cloud: Cloud, name: str = "public", cidr: str = "172.24.0.0/16") -> str:
    """The ID of the external network with that name. It is nobody's own network, so no server gets it by default."""
    neutron = cloud.admin.network
    if found := neutron.read(f"/v2.0/networks?name={name}")["networks"]:
        return str(found[0]["id"])
    asked = {"name": name, "router:external": True, "project_id": "nobody"}
    network_id: str = neutron.post("/v2.0/networks", {"network": asked}, expect=201).json()["network"]["id"]
    neutron.post("/v2.0/subnets", {"subnet": {"network_id": network_id, "cidr": cidr, "ip_version": 4}}, expect=201)
    return network_id
