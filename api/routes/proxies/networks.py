"""/os-networks and /os-tenant-networks: the IDs and names of Neutron's networks."""

from wharfinger.api.call import Call
from wharfinger.api.routes.proxies.passing import PROXIES, refusals
from wharfinger.api.routing import Document, Route
from wharfinger.clients.network import Network

# These described Nova's own networks, and are null for Neutron's.
FIELDS = ("broadcast", "cidr", "cidr_v6", "dns1", "dns2", "gateway", "gateway_v6", "netmask", "netmask_v6")
ADMIN_FIELDS = (
    "bridge", "bridge_interface", "created_at", "deleted", "deleted_at", "dhcp_server", "dhcp_start", "enable_dhcp",
    "host", "injected", "mtu", "multi_host", "priority", "project_id", "rxtx_base", "share_address", "updated_at",
    "vlan", "vpn_private_address", "vpn_public_address", "vpn_public_port",
)  # fmt: skip


def _routes(name: str, fields: Document, admin_fields: Document) -> list[Route]:
    """The two paths differ only in the constant fields that they add."""

    def describe(call: Call, network: Network) -> Document:
        return {"id": network.id, "label": network.name, **fields, **(admin_fields if call.is_admin else {})}

    def index(call: Call) -> Document:
        return {"networks": [describe(call, network) for network in call.backend.proxied.networks.find(call.token)]}

    @refusals()
    def show(call: Call) -> Document:
        return {"network": describe(call, call.backend.proxied.networks.get(call.token, call.path["network_id"]))}

    return [
        Route("GET", f"/{name}", index, PROXIES, rule=f"os_compute_api:{name}:list"),
        Route("GET", f"/{name}/{{network_id}}", show, PROXIES, rule=f"os_compute_api:{name}:show"),
    ]


ROUTES = [
    *_routes("os-networks", dict.fromkeys(FIELDS), dict.fromkeys(ADMIN_FIELDS)),
    # Nova's answer has this word, and not a null.
    *_routes("os-tenant-networks", {"cidr": "None"}, {}),
]
