"""The server actions that add an address to one of the server's ports, and remove one."""

from collections.abc import Mapping, Sequence

import msgspec

from wharfinger.api.call import Call
from wharfinger.api.routes.proxies.passing import address_action, refusals
from wharfinger.api.routes.servers.requested_networks import ports_of_server
from wharfinger.api.server_changes import reread_ports
from wharfinger.api.validation.checks import Text
from wharfinger.api.validation.field_types import IP_ADDRESS
from wharfinger.api.validation.schema import wrapped
from wharfinger.clients.neighbour import Refused
from wharfinger.clients.network import Address, Port
from wharfinger.common.http.errors import HttpError

RULE = "os_compute_api:os-multinic"


@refusals(conflict=400, missing=400)
def add(call: Call, network_id: str) -> None:
    port = next((port for port in ports_of_server(call) if port.network_id == network_id), None)
    if port is None:
        raise HttpError(400, f"The server has no port on network {network_id}.")
    for subnet_id in call.backend.proxied.networks.get(call.token, network_id).subnets:
        try:
            return _set_addresses(call, port, [*port.fixed_ips, {"subnet_id": subnet_id}])
        except Refused as refusal:
            # The subnet is full, or gives out no address on request, as with SLAAC.
            if refusal.status not in (400, 409):
                raise
    raise HttpError(400, f"No subnet of network {network_id} has a free address for the server's port.")


@refusals(conflict=400, missing=400)
def remove(call: Call, address: str) -> None:
    for port in ports_of_server(call):
        kept = [item for item in port.fixed_ips if item.ip_address != address]
        if len(kept) < len(port.fixed_ips):
            return _set_addresses(call, port, kept)
    raise HttpError(400, f"The server has no fixed address {address}.")


def _set_addresses(call: Call, port: Port, addresses: Sequence[Address | Mapping[str, str]]) -> None:
    fields = {"fixed_ips": msgspec.to_builtins(addresses)}
    call.backend.networks.as_user(call.token).update_port(port.id, fields, revision=port.revision)
    reread_ports(call, [call.server.id])


ROUTES = [
    address_action("addFixedIp", add, f"{RULE}:add", wrapped("networkId", Text(1, 36)), lockable=True),
    address_action("removeFixedIp", remove, f"{RULE}:remove", wrapped("address", IP_ADDRESS), lockable=True),
]
