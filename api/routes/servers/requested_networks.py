"""The networks that a server is to join, checked with the user's token. The conductor makes and binds the ports."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from wharfinger.api.call import Call
from wharfinger.api.validation import field_types
from wharfinger.api.validation.checks import Invalid, ListOf, Nullable, Parsed, WordOr
from wharfinger.api.validation.schema import Field, Object, wrapped
from wharfinger.api.versions import between, since
from wharfinger.apidb.records.attachment import PortAttachment, PortRequest
from wharfinger.apidb.servers.devices import MAX_INTERFACES
from wharfinger.clients.neighbour import Refused
from wharfinger.clients.network import QOS_MINIMUM_UNSUPPORTED, Network, NetworkClient, Port
from wharfinger.common.http.errors import HttpError


class Requested(NamedTuple):
    """An interface that a request asks for: a new port on a network, or an existing port."""

    network_id: str = ""
    port_id: str | None = None
    fixed_ip: str | None = None
    tag: str | None = None


class _Network(Object):
    uuid = Field(field_types.UUID, default="")
    port = Field(Nullable(field_types.UUID))
    fixed_ip = Field(field_types.IP_ADDRESS)
    tag = Field(field_types.TAG, between("2.32", "2.36"), since("2.42"))

    def requested(self) -> Requested:
        if not (self.port or self.uuid):
            raise Invalid("must have a uuid or a port")
        if self.port and self.fixed_ip:
            raise Invalid("must not have both a port and a fixed_ip")
        return Requested(self.uuid, self.port, self.fixed_ip, self.tag)


_NETWORKS = ListOf(Parsed(_Network, _Network.requested), MAX_INTERFACES)


class NetworkFields(Object):
    networks = Field(_NETWORKS, required=since("2.37")).changed("2.37", WordOr(("auto", "none"), _NETWORKS))
    security_groups = Field(ListOf(wrapped("name", field_types.NAME), 100))


@dataclass(frozen=True)
class Interface:
    request: PortRequest
    # The user's existing port, if the request named one.
    port_id: str | None = None
    # Neutron publishes the port's name in the external DNS service.
    published: bool = False

    def attachment(self, server_id: str, position: int) -> PortAttachment:
        return PortAttachment(
            id=str(uuid.uuid4()),
            server_id=server_id,
            position=position,
            request=self.request,
            preexisting=self.port_id is not None,
            resource_id=self.port_id,
        )


def plan_interfaces(call: Call, body: NetworkFields, count: int) -> list[Interface]:
    client = call.backend.networks.as_user(call.token)
    names = tuple(dict.fromkeys(body.security_groups or ()))
    # A port with no groups named gets the project's default one, which may not exist until then.
    groups = tuple(client.security_group_ids(call.project_id, names)) if names not in ((), ("default",)) else None
    requested = body.networks or None
    if requested == "none":
        return []
    only = None
    if not isinstance(requested, list):
        only = _only_network(client, call.project_id, needed=requested == "auto", if_several=409)
        requested = [Requested(only.id)] if only else []
    else:
        call.authorize("os_compute_api:servers:create:attach_network")
    if count > 1 and any(item.port_id or item.fixed_ip for item in requested):
        raise HttpError(400, "Several servers cannot share one port or fixed IP address. Create them one by one.")
    return _check(call, call.project_id, requested, groups, only, if_taken=400)


def within_port_quota(call: Call, project_id: str, interfaces: Sequence[Interface], minimum: int, maximum: int) -> int:
    """How many servers, up to the maximum, can get these interfaces. Refuses the request if the minimum cannot."""
    each = sum(interface.port_id is None for interface in interfaces)
    free = call.call_shared(_free_ports, call.backend.networks, project_id) if each else None
    if free is not None and free < each * minimum:
        raise HttpError(
            403, f"Maximum number of ports exceeded: {each * minimum} needed, and the quota has {free} left."
        )
    return maximum if free is None else min(maximum, free // each)


def plan_interface(call: Call, requested: Requested) -> Interface:
    """Plan one more interface for the server in the path."""
    client, project_id = call.backend.networks.as_user(call.token), call.server.project_id
    only = None
    if not (requested.port_id or requested.network_id):
        if (only := _only_network(client, project_id, needed=False, if_several=400)) is None:
            raise HttpError(400, "The project has no network. Create one first.")
        requested = requested._replace(network_id=only.id)
    try:
        (interface,) = _check(call, project_id, [requested], None, only, if_taken=409)
    except Refused as refusal:
        if refusal.status == 404:
            raise HttpError(404, refusal.message) from None
        raise
    within_port_quota(call, project_id, [interface], 1, 1)
    return interface


def ports_of_server(call: Call) -> list[Port]:
    """The server's ports as Neutron has them now, in the order in which they were attached."""
    ports = {port.id: port for port in call.backend.networks.as_user(call.token).ports_of(call.server.id)}
    return [ports[vif.port_id] for vif in call.server.vifs if vif.port_id in ports]


def _check(
    call: Call,
    project_id: str,
    requested: Sequence[Requested],
    groups: tuple[str, ...] | None,
    only: Network | None,
    *,
    if_taken: int,
) -> list[Interface]:
    """`only` is the network that was chosen for a request that names none."""
    client = call.backend.networks.as_user(call.token)
    addresses = [(item.network_id, item.fixed_ip) for item in requested if item.fixed_ip]
    if len(set(addresses)) < len(addresses):
        raise HttpError(400, "A fixed IP address is given twice.")
    network_ids = dict.fromkeys(item.network_id for item in requested if not item.port_id)
    networks = {key: only or call.call_shared(_network, call.backend.networks, key) for key in network_ids}
    for network in networks.values():
        _require_usable(call, network, groups is not None)
    # Neutron lets only a network's owner choose an address, but cannot check that: our service user creates the port.
    if any(networks[network_id].project_id != project_id for network_id, _ in addresses):
        call.authorize("network:choose_fixed_ip")
    for network_id, address in addresses:
        if client.is_address_taken(network_id, address):
            raise HttpError(if_taken, f"Fixed IP address {address} is already in use on network {network_id}.")
    return [
        _existing_port(client, project_id, item.port_id, item.tag)
        if item.port_id
        else _new_port(item, networks[item.network_id], groups)
        for item in requested
    ]


def _new_port(item: Requested, network: Network, groups: tuple[str, ...] | None) -> Interface:
    request = PortRequest(
        network_id=item.network_id,
        fixed_ip=item.fixed_ip,
        security_group_ids=groups,
        tag=item.tag,
        routed=not network.l2_adjacency,
    )
    return Interface(request, published=bool(network.dns_domain))


def _free_ports(token: str, client: NetworkClient, project_id: str) -> int | None:
    return client.as_user(token).free_ports(project_id)


def _only_network(client: NetworkClient, project_id: str, *, needed: bool, if_several: int) -> Network | None:
    networks = client.networks(project_id)
    if len(networks) > 1:
        raise HttpError(if_several, "Multiple possible networks found, use a Network ID to be more specific.")
    if needed and not networks:
        try:
            return client.network(client.allocate_network(project_id))
        except Refused as refusal:
            raise HttpError(400, f"The project has no network, and none could be created: {refusal.message}") from None
    return next(iter(networks), None)


def _network(token: str, client: NetworkClient, network_id: str) -> Network:
    return client.as_user(token).network(network_id)


def _require_usable(call: Call, network: Network, with_groups: bool) -> None:
    if network.external and not network.shared:
        call.authorize("network:attach_external_network")
    if not network.subnets and network.port_security_enabled:
        raise HttpError(400, f"Network {network.id} requires a subnet in order to boot instances on.")
    if with_groups and not network.port_security_enabled:
        raise HttpError(400, f"Network {network.id} has no port security, so security groups cannot be applied.")
    _refuse_qos_minimum(call.backend.networks.as_user(call.token), f"Network {network.id}", network.qos_policy_id)


def _existing_port(client: NetworkClient, project_id: str, port_id: str, tag: str | None) -> Interface:
    port = client.port(port_id)
    if port is None:
        raise Refused(404, f"Port {port_id} could not be found.")
    if port.project_id != project_id:
        raise HttpError(400, f"Port {port_id} belongs to another project.")
    if port.device_id:
        raise HttpError(409, f"Port {port_id} is still in use.")
    if port.vnic_type not in ("normal", "baremetal"):
        raise HttpError(400, f"Port {port_id} is of the type {port.vnic_type}, which this cloud does not support.")
    if port.device_profile:
        raise HttpError(400, f"Port {port_id} asks for an accelerator, which this cloud does not support.")
    _refuse_qos_minimum(client, f"Port {port_id}", port.qos_policy_id or port.qos_network_policy_id)
    try:
        network = client.network(port.network_id)
    except Refused as refusal:
        if refusal.status != 404:
            raise
        # An admin has made the port on a network that its project cannot see. The conductor finds out if it is routed.
        network = Network(id=port.network_id, l2_adjacency=False)
    request = PortRequest(network_id=network.id, tag=tag, routed=not network.l2_adjacency)
    return Interface(request, port.id, published=port.dns_name == "" and bool(port.dns_domain or network.dns_domain))


def _refuse_qos_minimum(client: NetworkClient, subject: str, qos_policy_id: str | None) -> None:
    """Refuse a QoS policy with a guaranteed minimum. The conductor later refuses one that the user cannot see."""
    if qos_policy_id and client.guarantees_minimum(qos_policy_id):
        raise HttpError(400, f"{subject} {QOS_MINIMUM_UNSUPPORTED}")
