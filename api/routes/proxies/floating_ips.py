"""Floating IPs, their pools, and the server actions that associate them. A pool is an external network."""

from collections.abc import Sequence

from oslo_utils import uuidutils

from wharfinger.api.call import Call
from wharfinger.api.errors import not_found
from wharfinger.api.routes.proxies.passing import PROXIES, address_action, refusals
from wharfinger.api.routing import Document, Route
from wharfinger.api.server_changes import reread_ports
from wharfinger.api.validation.checks import Nullable, anything
from wharfinger.api.validation.field_types import IP_ADDRESS, TEXT
from wharfinger.api.validation.schema import Field, Object, wrapped
from wharfinger.clients.neighbour import Refused
from wharfinger.clients.proxied import FloatingIp
from wharfinger.common.http.errors import HttpError

RULE = "os_compute_api:os-floating-ips"
EXTERNAL = {"router:external": "True"}


class NewFloatingIp(Object, others=anything):
    pool = Field(Nullable(TEXT))


class Association(Object):
    address = Field(IP_ADDRESS, required=True)
    fixed_address = Field(IP_ADDRESS)


def list_pools(call: Call) -> Document:
    pools = call.backend.proxied.networks.find(call.token, EXTERNAL)
    return {"floating_ip_pools": [{"name": pool.name or pool.id} for pool in pools]}


def index(call: Call) -> Document:
    return {"floating_ips": _describe(call, _find(call, project_id=call.project_id))}


@refusals()
def show(call: Call) -> Document:
    floating_ip = call.backend.proxied.floating_ips.get(call.token, call.path["floating_ip_id"])
    return {"floating_ip": _describe(call, [floating_ip])[0]}


# Neutron's conflict here is a pool with no free address.
@refusals(conflict=404)
def create(call: Call, body: NewFloatingIp | None) -> Document:
    proxied = call.backend.proxied
    name = (body.pool if body else None) or proxied.default_pool
    pools = list(
        proxied.networks.find(call.token, {**EXTERNAL, "id" if uuidutils.is_uuid_like(name) else "name": name})
    )
    if not pools:
        raise not_found("Floating IP pool", name)
    if len(pools) > 1:
        raise HttpError(400, f"Several floating IP pools are named {name}. Give the ID of a network instead.")
    floating_ip = proxied.floating_ips.create(call.token, {"floating_network_id": pools[0].id})
    return {"floating_ip": _describe(call, [floating_ip])[0]}


@refusals()
def delete(call: Call) -> None:
    floating_ip = call.backend.proxied.floating_ips.get(call.token, call.path["floating_ip_id"])
    holders = _holders(call, [floating_ip])
    call.backend.proxied.floating_ips.delete(call.token, floating_ip.id)
    reread_ports(call, holders.values())


@refusals(conflict=400, missing=400)
def associate(call: Call, body: Association) -> None:
    choices = [
        {"port_id": vif.port_id, "fixed_ip_address": ip.address}
        for vif in call.server.vifs
        for ip in vif.ips
        if (ip.address == body.fixed_address if body.fixed_address else ":" not in ip.address)
    ]
    if not choices:
        raise HttpError(400, f"The server has no fixed address {body.fixed_address or 'of IPv4'}.")
    floating_ip = _with_address(call, body.address)
    holders = _holders(call, [floating_ip])
    call.backend.proxied.floating_ips.update(call.token, floating_ip.id, choices[0])
    reread_ports(call, [call.server.id, *holders.values()])


@refusals()
def disassociate(call: Call, address: str) -> None:
    floating_ip = _with_address(call, address)
    if call.server.id not in _holders(call, [floating_ip]).values():
        raise HttpError(409, f"Floating IP {address} is not associated with instance {call.server.id}.")
    call.backend.proxied.floating_ips.update(call.token, floating_ip.id, {"port_id": None})
    reread_ports(call, [call.server.id])


def _find(call: Call, **filters: str) -> list[FloatingIp]:
    try:
        return list(call.backend.proxied.floating_ips.find(call.token, filters))
    except Refused as refusal:
        # This Neutron has no router extension.
        if refusal.status == 404:
            return []
        raise


def _with_address(call: Call, address: str) -> FloatingIp:
    found = _find(call, floating_ip_address=address)
    if not found:
        raise not_found("Floating IP", address)
    if len(found) > 1:
        raise HttpError(409, f"Several floating IPs have the address {address}. Use the network service instead.")
    return found[0]


def _holders(call: Call, floating_ips: Sequence[FloatingIp]) -> dict[str, str]:
    """The device that has each of their ports, by the port's ID."""
    ports = call.backend.proxied.ports.having(call.token, [item.port_id for item in floating_ips if item.port_id])
    return {port.id: port.device_id for port in ports if port.device_id}


def _describe(call: Call, floating_ips: Sequence[FloatingIp]) -> list[Document]:
    networks = call.backend.proxied.networks.having(call.token, [item.network_id for item in floating_ips])
    names, holders = {network.id: network.name for network in networks}, _holders(call, floating_ips)
    return [
        {
            "id": item.id,
            "ip": item.address,
            "pool": names.get(item.network_id) or item.network_id,
            "fixed_ip": item.fixed_ip_address,
            "instance_id": holders.get(item.port_id or ""),
        }
        for item in floating_ips
    ]


PATH = "/os-floating-ips"
ROUTES = [
    Route("GET", "/os-floating-ip-pools", list_pools, PROXIES, rule="os_compute_api:os-floating-ip-pools"),
    Route("GET", PATH, index, PROXIES, rule=f"{RULE}:list"),
    Route("POST", PATH, create, PROXIES, rule=f"{RULE}:create", body=Nullable(NewFloatingIp)),
    Route("GET", PATH + "/{floating_ip_id}", show, PROXIES, rule=f"{RULE}:show"),
    Route("DELETE", PATH + "/{floating_ip_id}", delete, PROXIES, rule=f"{RULE}:delete", status=202),
    address_action("addFloatingIp", associate, f"{RULE}:add", Association, lockable=False),
    address_action("removeFloatingIp", disassociate, f"{RULE}:remove", wrapped("address", IP_ADDRESS), lockable=False),
]
