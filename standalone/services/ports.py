"""Network ports. Binding a port to a host is only recorded: no real network is configured."""

from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
from msgspec import UNSET, UnsetType

from wharfinger.common.guest import loopback_ports as guest_ports
from wharfinger.common.http.auth import Caller
from wharfinger.common.http.errors import HttpError
from wharfinger.standalone.services import addresses, floating_ips, loopback_ports, web
from wharfinger.standalone.services.networks import PRIVILEGED, Networks, is_privileged, owner, revised
from wharfinger.standalone.services.records import Network, Port, PortQuota, SecurityGroup, new_id

Mac = Annotated[str, msgspec.Meta(pattern=r"\A[0-9A-Fa-f][02468ACEace](:[0-9A-Fa-f]{2}){5}\Z")]

# Labels of up to 63 characters with no hyphen at either end. The last of several is not a number.
_LABEL = "(?!-)[0-9A-Za-z-]{1,63}(?<!-)"
DnsName = Annotated[str, msgspec.Meta(pattern=rf"\A(?!.*\.[0-9]+\Z)({_LABEL}(\.{_LABEL})*)?\Z", max_length=255)]

MAX_ADDRESSES = 16
# By vnic_type. A port of any other vnic_type cannot be bound.
VIF_TYPES = {"normal": "ovs", "baremetal": "other"}


class PortFields(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    name: web.Text | UnsetType = UNSET
    description: web.Text | UnsetType = UNSET
    admin_state_up: bool | UnsetType = UNSET
    device_id: web.Text | UnsetType = UNSET
    device_owner: web.Text | UnsetType = UNSET
    # None asks for a new one, as ironic does when a port leaves a NIC.
    mac_address: Mac | UnsetType | None = UNSET
    fixed_ips: Annotated[list[addresses.FixedIpRequest], msgspec.Meta(max_length=MAX_ADDRESSES)] | UnsetType = UNSET
    security_groups: tuple[str, ...] | UnsetType | None = UNSET
    port_security_enabled: bool | UnsetType = UNSET
    host: web.Text | UnsetType | None = msgspec.field(default=UNSET, name="binding:host_id")
    profile: dict[str, Any] | UnsetType | None = msgspec.field(default=UNSET, name="binding:profile")
    vnic_type: web.Text | UnsetType = msgspec.field(default=UNSET, name="binding:vnic_type")
    device_profile: web.Text | UnsetType | None = UNSET
    dns_name: DnsName | UnsetType = UNSET


class NewPort(PortFields, kw_only=True):
    network_id: str
    project_id: web.Text | None = None
    tenant_id: web.Text | None = None


class Ports:
    def __init__(self, networks: Networks, guest_ports: Sequence[int] = ()) -> None:
        """Each of `guest_ports` is given a loopback port when a port is first bound."""
        self._guest_ports = guest_ports
        self._networks = networks
        self._store = networks.store

    def create(self, caller: Caller, new: NewPort) -> Port:
        project_id = owner(caller, new.project_id or new.tenant_id)
        with self._store.change() as change:
            network = self._networks.get_visible(caller, Network, new.network_id)
            if not network.shared and network.project_id != caller.project_id:
                web.require_role(caller, "create a port on a network that is not shared", *PRIVILEGED)
            if (quota := self._store.get(PortQuota, project_id)) and self._count(project_id) >= quota.limit:
                raise HttpError(409, "Quota exceeded for resources: ['port'].", code="OverQuota")
            secured = network.port_security_enabled if new.port_security_enabled is UNSET else new.port_security_enabled
            port = Port(
                id=new_id(),
                project_id=project_id,
                network_id=network.id,
                mac_address=addresses.new_mac(self._store, network.id),
                port_security_enabled=secured,
                security_groups=(self._networks.default_group_id(change, project_id),) if secured else (),
            )
            changes = self._changes(caller, port, network, new)
            if new.fixed_ips is UNSET:
                changes["fixed_ips"] = self._allocation(network, port).choose(None)
            return change.put(self._with_loopback_ports(_with_derived_fields(msgspec.structs.replace(port, **changes))))

    def _count(self, project_id: str) -> int:
        return sum(port.project_id == project_id for port in self._store.all(Port))

    def update(self, caller: Caller, port_id: str, fields: PortFields, revision: int | None) -> Port:
        with self._store.change() as change:
            port = self._networks.get_writable(caller, Port, port_id)
            if revision not in (None, port.revision_number):
                message = f"Port {port.id} is at revision {port.revision_number}, not {revision}."
                raise HttpError(412, message, code="RevisionNumberConstraintFailed")
            if port.host and fields.mac_address is not UNSET and (fields.mac_address or "").lower() != port.mac_address:
                raise HttpError(409, f"Port {port.id} is bound, so its MAC address cannot change.", code="PortBound")
            network = self._store.get(Network, port.network_id)
            assert network, "A network that has ports cannot be deleted."
            changed = _with_derived_fields(revised(port, **self._changes(caller, port, network, fields)))
            floating_ips.check_port_update(self._store, port, changed)
            return change.put(self._with_loopback_ports(changed))

    def delete(self, caller: Caller, port_id: str) -> None:
        with self._store.change() as change:
            port = self._networks.get_writable(caller, Port, port_id)
            floating_ips.before_port_delete(self._store, change, port)
            change.drop(port)

    def _with_loopback_ports(self, port: Port) -> Port:
        has_ipv4 = any("." in address.ip_address for address in port.fixed_ips)
        if port.vif_details or not (self._guest_ports and port.host and has_ipv4):
            return port
        chosen = loopback_ports.choose(self._guest_ports, lambda n: bool(self._store.holder((guest_ports.ADDRESS, n))))
        return msgspec.structs.replace(port, vif_details={guest_ports.DETAIL: chosen})

    def _changes(self, caller: Caller, port: Port, network: Network, fields: PortFields) -> dict[str, Any]:
        _check_rights(caller, network, fields)
        changes = {name: value for name, value in web.given(fields).items() if name in PortFields.__struct_fields__}
        if fields.host is None:
            changes["host"] = ""
        if fields.dns_name:
            changes["dns_name"] = fields.dns_name.lower()
        if fields.profile is None:
            changes["profile"] = {}
        if fields.mac_address is not UNSET:
            changes["mac_address"] = mac = (fields.mac_address or addresses.new_mac(self._store, network.id)).lower()
            if self._store.holder((network.id, mac)) not in (None, port.id):
                raise HttpError(409, f"The MAC address {mac} is in use on the network.", code="MacAddressInUse")
        if fields.fixed_ips is not UNSET:
            changes["fixed_ips"] = self._allocation(network, port).choose(fields.fixed_ips)
        if fields.security_groups is not UNSET:
            groups = [
                self._networks.get_visible(caller, SecurityGroup, group) for group in fields.security_groups or ()
            ]
            changes["security_groups"] = tuple(dict.fromkeys(group.id for group in groups))
        return changes

    def _allocation(self, network: Network, port: Port) -> addresses.Allocation:
        return addresses.Allocation(self._store, self._networks.subnets_of(network), port.id)


def _check_rights(caller: Caller, network: Network, fields: PortFields) -> None:
    if fields.host is not UNSET or fields.profile is not UNSET:
        web.require_role(caller, "set a port's binding", *PRIVILEGED)
    names_address = fields.mac_address or any(fixed_ip.ip_address for fixed_ip in fields.fixed_ips or ())
    if names_address and network.project_id != caller.project_id and not is_privileged(caller):
        raise HttpError(403, "Only a network's owner may choose a port's addresses on it.")


def _with_derived_fields(port: Port) -> Port:
    """The port with the fields that follow from the others."""
    if port.security_groups and not port.port_security_enabled:
        raise HttpError(400, "A port without port security can have no security groups.")
    vif_type = "unbound"
    if port.host:
        vif_type = VIF_TYPES.get(port.vnic_type, "binding_failed")
    status = "ACTIVE" if vif_type in VIF_TYPES.values() and port.admin_state_up else "DOWN"
    return msgspec.structs.replace(port, vif_type=vif_type, status=status)
