"""Networks, subnets and security groups, and who may see and change the network service's resources."""

import ipaddress
from collections.abc import Sequence
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import UNSET, UnsetType

from wharfinger.common.http.auth import Caller
from wharfinger.common.http.errors import HttpError
from wharfinger.standalone.services import addresses, web
from wharfinger.standalone.services.records import (
    Network,
    Owned,
    Pool,
    Port,
    RbacPolicy,
    SecurityGroup,
    SecurityGroupRule,
    Subnet,
    new_id,
    timestamp,
)
from wharfinger.standalone.services.store import Change, Store

Resource = TypeVar("Resource", bound=Owned)

PRIVILEGED = ("admin", "service")


class New(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    name: web.Text = ""
    description: web.Text = ""
    project_id: web.Text | None = None
    tenant_id: web.Text | None = None


class NewNetwork(New, kw_only=True):
    shared: bool = False
    external: bool = msgspec.field(default=False, name="router:external")
    admin_state_up: bool = True
    port_security_enabled: bool = True
    mtu: Annotated[int, msgspec.Meta(ge=68, le=9000)] = 1500
    dns_domain: Annotated[str, msgspec.Meta(pattern=r"\A([a-z0-9-]{1,63}\.)*\Z", max_length=253)] = ""


class Renaming(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    name: web.Text | UnsetType = UNSET
    description: web.Text | UnsetType = UNSET


class NewRbacPolicy(New, kw_only=True):
    object_type: Literal["security_group"]
    object_id: str
    action: Literal["access_as_shared"]
    target_tenant: Annotated[str, msgspec.Meta(min_length=1, max_length=255)]


class NewSubnet(New, kw_only=True):
    network_id: str
    cidr: web.Text
    ip_version: Literal[4, 6]
    gateway_ip: web.Text | UnsetType | None = UNSET
    allocation_pools: Annotated[list[Pool], msgspec.Meta(max_length=20)] | None = None
    dns_nameservers: Annotated[list[web.Text], msgspec.Meta(max_length=5)] = []
    enable_dhcp: bool = True


def is_privileged(caller: Caller) -> bool:
    return web.has_role(caller, *PRIVILEGED)


def owner(caller: Caller, asked: str | None) -> str:
    """The project that a new resource will belong to."""
    web.require_role(caller, "create this", "member", "service")
    if asked and asked != caller.project_id:
        web.require_role(caller, "create this for another project", *PRIVILEGED)
    if project_id := asked or caller.project_id:
        return project_id
    raise HttpError(400, "Give a project_id, since the token has none.")


def revised(record: Resource, **changes: Any) -> Resource:
    return msgspec.structs.replace(
        record, revision_number=record.revision_number + 1, updated_at=timestamp(), **changes
    )


class Networks:
    def __init__(self, store: Store) -> None:
        self.store = store

    def can_see(self, caller: Caller, record: Owned) -> bool:
        if is_privileged(caller):
            return True
        network = self.store.get(Network, record.network_id) if isinstance(record, Subnet) else record
        open_to_all = isinstance(network, Network) and (network.shared or network.external)
        own = record.project_id == caller.project_id
        return web.has_role(caller, "reader") and (open_to_all or own or self.is_shared_with(caller.project_id, record))

    def is_shared_with(self, project_id: str | None, record: Owned) -> bool:
        return any(self.store.holder((RbacPolicy, record.id, target)) for target in (project_id, "*"))

    def get_visible(self, caller: Caller, kind: type[Resource], record_id: str) -> Resource:
        record = self.store.get(kind, record_id)
        if record and self.can_see(caller, record):
            return record
        raise HttpError(404, f"{kind.__name__} {record_id} could not be found.", code=f"{kind.__name__}NotFound")

    def get_writable(self, caller: Caller, kind: type[Resource], record_id: str) -> Resource:
        record = self.get_visible(caller, kind, record_id)
        web.require_role(caller, "change this", "member", "service")
        if record.project_id != caller.project_id:
            web.require_role(caller, "change what belongs to another project", *PRIVILEGED)
        return record

    def rename_network(self, caller: Caller, network_id: str, fields: Renaming) -> Network:
        with self.store.change() as change:
            return change.put(revised(self.get_writable(caller, Network, network_id), **web.given(fields)))

    def create_network(self, caller: Caller, new: NewNetwork) -> Network:
        fields = _own_fields(caller, new)
        if new.shared or new.external:
            web.require_role(caller, "create a shared or external network", "admin")
        with self.store.change() as change:
            return change.put(Network(**fields))

    def delete_network(self, caller: Caller, network_id: str) -> None:
        with self.store.change() as change:
            network = self.get_writable(caller, Network, network_id)
            if any(port.network_id == network.id for port in self.store.all(Port)):
                raise HttpError(409, f"Network {network.id} still has ports.", code="NetworkInUse")
            for record in (network, *self.subnets_of(network)):
                change.drop(record)

    def subnets_of(self, network: Network) -> list[Subnet]:
        return [subnet for subnet_id in network.subnets if (subnet := self.store.get(Subnet, subnet_id))]

    def create_subnet(self, caller: Caller, new: NewSubnet) -> Subnet:
        cidr = addresses.parse_cidr(new.cidr, new.ip_version)
        gateway = cidr[1] if new.gateway_ip is UNSET else addresses.parse_ip(new.gateway_ip) if new.gateway_ip else None
        fields: dict[str, Any] = _own_fields(caller, new) | {
            "cidr": str(cidr),
            "gateway_ip": gateway and str(gateway),
            "allocation_pools": addresses.allocation_pools(cidr, gateway, new.allocation_pools),
            "dns_nameservers": tuple(str(addresses.parse_ip(server)) for server in new.dns_nameservers),
        }
        with self.store.change() as change:
            network = self.get_writable(caller, Network, new.network_id)
            for other in self.subnets_of(network):
                if cidr.overlaps(ipaddress.ip_network(other.cidr)):
                    raise HttpError(400, f"{cidr} overlaps {other.cidr}, another subnet of the network.")
            subnet = change.put(Subnet(**fields))
            change.put(revised(network, subnets=(*network.subnets, subnet.id)))
            return subnet

    def delete_subnet(self, caller: Caller, subnet_id: str) -> None:
        with self.store.change() as change:
            subnet = self.get_writable(caller, Subnet, subnet_id)
            if any(address.subnet_id == subnet.id for port in self.store.all(Port) for address in port.fixed_ips):
                raise HttpError(409, f"Ports still have addresses of subnet {subnet.id}.", code="SubnetInUse")
            network = self.get_visible(caller, Network, subnet.network_id)
            change.put(revised(network, subnets=tuple(other for other in network.subnets if other != subnet.id)))
            change.drop(subnet)

    def default_group_id(self, change: Change, project_id: str) -> str:
        """A project gets its default security group when it is first needed."""
        if group_id := self.store.holder((SecurityGroup, project_id)):
            return group_id
        group = SecurityGroup(id=new_id(), project_id=project_id, name="default", description="Default security group")
        return change.put(_with_first_rules(change, group)).id

    def create_group(self, caller: Caller, new: New) -> SecurityGroup:
        fields = _own_fields(caller, new)
        if new.name.lower() == "default":
            raise HttpError(409, "The default security group already exists.", code="SecurityGroupDefaultAlreadyExists")
        with self.store.change() as change:
            return change.put(_with_first_rules(change, SecurityGroup(**fields)))

    def delete_group(self, caller: Caller, group_id: str) -> None:
        with self.store.change() as change:
            group = self.get_writable(caller, SecurityGroup, group_id)
            if group.name == "default" and not is_privileged(caller):
                raise HttpError(
                    409, "Only an admin may delete a default group.", code="SecurityGroupCannotRemoveDefault"
                )
            if any(group.id in port.security_groups for port in self.store.all(Port)):
                raise HttpError(409, f"Security group {group.id} is in use.", code="SecurityGroupInUse")
            rules = self.store.all(SecurityGroupRule)
            self.drop_rules(change, [r for r in rules if group.id in (r.security_group_id, r.remote_group_id)])
            for record in (group, *(policy for policy in self.store.all(RbacPolicy) if policy.object_id == group.id)):
                change.drop(record)

    def share_group(self, caller: Caller, new: NewRbacPolicy) -> RbacPolicy:
        fields = _own_fields(caller, new)
        if new.target_tenant == "*":
            web.require_role(caller, "share with all projects", "admin")
        with self.store.change() as change:
            self.get_writable(caller, SecurityGroup, new.object_id)
            if self.store.holder((RbacPolicy, new.object_id, new.target_tenant)):
                raise HttpError(409, "The security group is shared with that project.", code="DuplicateRbacPolicy")
            return change.put(RbacPolicy(**fields))

    def unshare_group(self, caller: Caller, policy_id: str) -> None:
        with self.store.change() as change:
            policy = self.get_writable(caller, RbacPolicy, policy_id)
            users = {port.project_id for port in self.store.all(Port) if policy.object_id in port.security_groups}
            if any(policy.target_tenant in (user, "*") for user in users - {policy.project_id}):
                raise HttpError(409, "Ports of another project are in the security group.", code="RbacPolicyInUse")
            change.drop(policy)

    def drop_rules(self, change: Change, rules: Sequence[SecurityGroupRule]) -> None:
        dropped = {rule.id for rule in rules}
        for group_id in {rule.security_group_id for rule in rules}:
            if group := self.store.get(SecurityGroup, group_id):
                kept = tuple(rule_id for rule_id in group.security_group_rules if rule_id not in dropped)
                change.put(revised(group, security_group_rules=kept))
        for rule in rules:
            change.drop(rule)


def _with_first_rules(change: Change, group: SecurityGroup) -> SecurityGroup:
    """As in Neutron, a new group lets all traffic out, and a default group also lets in that of its own ports."""
    remotes = {"egress": None} | ({"ingress": group.id} if group.name == "default" else {})
    rules = [
        SecurityGroupRule(
            id=new_id(),
            project_id=group.project_id,
            security_group_id=group.id,
            direction=direction,
            ethertype=ethertype,
            remote_group_id=remote,
        )
        for direction, remote in remotes.items()
        for ethertype in ("IPv4", "IPv6")
    ]
    return msgspec.structs.replace(group, security_group_rules=tuple(change.put(rule).id for rule in rules))


def _own_fields(caller: Caller, new: New) -> dict[str, Any]:
    fields = web.given(new)
    del fields["tenant_id"]
    return fields | {"id": new_id(), "project_id": owner(caller, new.project_id or new.tenant_id)}
