"""Floating IPs. There are no routers, so one can be associated with an IPv4 address on any network."""

import msgspec
from msgspec import UNSET, UnsetType

from wharfinger.common.http.auth import Caller
from wharfinger.common.http.errors import HttpError
from wharfinger.standalone.services import addresses, web
from wharfinger.standalone.services.networks import PRIVILEGED, Networks, owner, revised
from wharfinger.standalone.services.records import FloatingIp, Network, Port, new_id
from wharfinger.standalone.services.store import Change, Store

DEVICE_OWNER = "network:floatingip"


class Association(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    port_id: web.Text | UnsetType | None = UNSET
    fixed_ip_address: web.Text | None = None
    description: web.Text | UnsetType = UNSET


class NewFloatingIp(Association, kw_only=True):
    floating_network_id: str
    floating_ip_address: web.Text | None = None
    subnet_id: str | None = None
    project_id: web.Text | None = None
    tenant_id: web.Text | None = None


class FloatingIps:
    def __init__(self, networks: Networks) -> None:
        self._networks = networks
        self._store = networks.store

    def create(self, caller: Caller, new: NewFloatingIp) -> FloatingIp:
        project_id = owner(caller, new.project_id or new.tenant_id)
        if new.floating_ip_address:
            web.require_role(caller, "choose a floating IP's address", *PRIVILEGED)
        with self._store.change() as change:
            port = change.put(self._new_port(caller, new))
            floating_ip = FloatingIp(
                id=port.device_id,
                project_id=project_id,
                floating_network_id=port.network_id,
                floating_ip_address=port.fixed_ips[0].ip_address,
                floating_port_id=port.id,
            )
            return change.put(self._changed(caller, floating_ip, new))

    def update(self, caller: Caller, floating_ip_id: str, fields: Association) -> FloatingIp:
        with self._store.change() as change:
            floating_ip = self._networks.get_writable(caller, FloatingIp, floating_ip_id)
            return change.put(revised(self._changed(caller, floating_ip, fields)))

    def delete(self, caller: Caller, floating_ip_id: str) -> None:
        with self._store.change() as change:
            floating_ip = self._networks.get_writable(caller, FloatingIp, floating_ip_id)
            change.drop(floating_ip)
            if port := self._store.get(Port, floating_ip.floating_port_id):
                change.drop(port)

    def _new_port(self, caller: Caller, new: NewFloatingIp) -> Port:
        network = self._networks.get_visible(caller, Network, new.floating_network_id)
        subnets = [s for s in self._networks.subnets_of(network) if s.ip_version == 4 and new.subnet_id in (None, s.id)]
        if not (network.external and subnets):
            raise HttpError(400, f"Network {network.id} is not an external network with such an IPv4 subnet.")
        port_id = new_id()
        named = [addresses.FixedIpRequest(ip_address=new.floating_ip_address)] if new.floating_ip_address else None
        return Port(
            id=port_id,
            project_id="",
            network_id=network.id,
            mac_address=addresses.new_mac(self._store, network.id),
            fixed_ips=addresses.Allocation(self._store, subnets, port_id).choose(named),
            port_security_enabled=False,
            status="N/A",
            device_id=new_id(),
            device_owner=DEVICE_OWNER,
        )

    def _changed(self, caller: Caller, floating_ip: FloatingIp, fields: Association) -> FloatingIp:
        if fields.description is not UNSET:
            floating_ip = msgspec.structs.replace(floating_ip, description=fields.description)
        if not fields.port_id:
            if fields.fixed_ip_address:
                raise HttpError(400, "fixed_ip_address needs a port_id.")
            return floating_ip if fields.port_id is UNSET else _disassociated(floating_ip)
        port = self._networks.get_visible(caller, Port, fields.port_id)
        if port.project_id != floating_ip.project_id:
            web.require_role(caller, "associate a floating IP with another project's port", *PRIVILEGED)
        own = (item.ip_address for item in port.fixed_ips)
        choices = [address for address in own if "." in address and fields.fixed_ip_address in (None, address)]
        if len(choices) != 1:
            raise HttpError(400, f"fixed_ip_address must name one IPv4 address of port {port.id}.")
        if self._store.holder((FloatingIp, port.id, choices[0])) not in (None, floating_ip.id):
            message = f"The address {choices[0]} of port {port.id} already has a floating IP."
            raise HttpError(409, message, code="FloatingIPPortAlreadyAssociated")
        return msgspec.structs.replace(floating_ip, port_id=port.id, fixed_ip_address=choices[0], status="ACTIVE")


def check_port_update(store: Store, before: Port, after: Port) -> None:
    kept = {item.ip_address for item in after.fixed_ips}
    if lost := [item for item in _associated_with(store, before) if item.fixed_ip_address not in kept]:
        raise HttpError(400, f"The address {lost[0].fixed_ip_address} cannot be removed: it has a floating IP.")


def before_port_delete(store: Store, change: Change, port: Port) -> None:
    if port.device_owner == DEVICE_OWNER and store.get(FloatingIp, port.device_id):
        raise HttpError(409, f"Port {port.id} belongs to a floating IP. Delete that instead.", code="ServicePortInUse")
    for floating_ip in _associated_with(store, port):
        change.put(revised(_disassociated(floating_ip)))


def _associated_with(store: Store, port: Port) -> list[FloatingIp]:
    ids = (store.holder((FloatingIp, port.id, item.ip_address)) for item in port.fixed_ips)
    return [floating_ip for floating_ip_id in ids if (floating_ip := store.get(FloatingIp, floating_ip_id))]


def _disassociated(floating_ip: FloatingIp) -> FloatingIp:
    return msgspec.structs.replace(floating_ip, port_id=None, fixed_ip_address=None, status="DOWN")
