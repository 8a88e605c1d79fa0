"""Changing a security group: its name and its rules. The rules are only recorded, and filter no packets."""

import ipaddress
import re
from typing import Annotated, Literal

import msgspec
from msgspec import UNSET, UnsetType

from wharfinger.common.http.auth import Caller
from wharfinger.common.http.errors import HttpError
from wharfinger.standalone.services import web
from wharfinger.standalone.services.networks import Networks, owner, revised
from wharfinger.standalone.services.records import SecurityGroup, SecurityGroupRule, new_id

# Clients send a port as a number or as its digits.
PortNumber = Annotated[int, msgspec.Meta(ge=0, le=65535)] | Annotated[str, msgspec.Meta(pattern=r"\A[0-9]{1,5}\Z")]

WITH_PORTS = ("tcp", "udp", "sctp", "dccp", "udplite")
ICMP = ("icmp", "ipv6-icmp", "icmpv6")
NAMED_PROTOCOLS = (*WITH_PORTS, *ICMP, "ah", "esp", "gre", "igmp", "ipip", "ospf", "vrrp")


class GroupFields(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    name: web.Text | UnsetType = UNSET
    description: web.Text | UnsetType = UNSET


class NewRule(msgspec.Struct, kw_only=True, forbid_unknown_fields=True):
    security_group_id: str
    direction: Literal["ingress", "egress"]
    ethertype: Literal["IPv4", "IPv6"] = "IPv4"
    protocol: web.Text | int | None = None
    port_range_min: PortNumber | None = None
    port_range_max: PortNumber | None = None
    remote_group_id: str | None = None
    remote_ip_prefix: web.Text | None = None
    # There are no address groups, but clients send the field.
    remote_address_group_id: None = None
    description: web.Text = ""
    project_id: web.Text | None = None
    tenant_id: web.Text | None = None


class SecurityRules:
    def __init__(self, networks: Networks) -> None:
        self._networks = networks
        self._store = networks.store

    def update_group(self, caller: Caller, group_id: str, fields: GroupFields) -> SecurityGroup:
        with self._store.change() as change:
            group = self._networks.get_writable(caller, SecurityGroup, group_id)
            if fields.name is not UNSET and "default" in (group.name, fields.name.lower()):
                message = "The default security group cannot be renamed, and no other can take its name."
                raise HttpError(409, message, code="SecurityGroupCannotUpdateDefault")
            return change.put(revised(group, **web.given(fields)))

    def create(self, caller: Caller, new: NewRule) -> SecurityGroupRule:
        protocol = _protocol(new)
        first, last = _ports(new, protocol)
        rule = SecurityGroupRule(
            id=new_id(),
            project_id=owner(caller, new.project_id or new.tenant_id),
            description=new.description,
            security_group_id=new.security_group_id,
            direction=new.direction,
            ethertype=new.ethertype,
            protocol=protocol,
            port_range_min=first,
            port_range_max=last,
            remote_group_id=new.remote_group_id or None,
            remote_ip_prefix=_prefix(new),
        )
        with self._store.change() as change:
            group = self._networks.get_writable(caller, SecurityGroup, rule.security_group_id)
            if rule.remote_group_id:
                self._networks.get_visible(caller, SecurityGroup, rule.remote_group_id)
            if same := self._store.holder(rule.meaning):
                message = f"Security group rule already exists. Rule id is {same}."
                raise HttpError(409, message, code="SecurityGroupRuleExists")
            change.put(revised(group, security_group_rules=(*group.security_group_rules, rule.id)))
            # The group's owner may delete a rule that an admin added.
            return change.put(msgspec.structs.replace(rule, project_id=group.project_id))

    def delete(self, caller: Caller, rule_id: str) -> None:
        with self._store.change() as change:
            self._networks.drop_rules(change, [self._networks.get_writable(caller, SecurityGroupRule, rule_id)])


def _protocol(new: NewRule) -> str | None:
    name = "any" if new.protocol is None else str(new.protocol).lower()
    if name not in ("any", *NAMED_PROTOCOLS) and not (re.fullmatch("[0-9]{1,3}", name) and int(name) <= 255):
        raise HttpError(400, f"The protocol must be a number up to 255, or one of {', '.join(NAMED_PROTOCOLS)}.")
    name = {"1": "icmp", "6": "tcp", "17": "udp", "58": "ipv6-icmp"}.get(name, name)
    return None if name == "any" else "ipv6-icmp" if name in ICMP and new.ethertype == "IPv6" else name


def _ports(new: NewRule, protocol: str | None) -> tuple[int | None, int | None]:
    first, last = (None if port is None else int(port) for port in (new.port_range_min, new.port_range_max))
    if first is None and last is None:
        return None, None
    if protocol in WITH_PORTS and first and last and first <= last <= 65535:
        # Neutron stores the whole range as no range.
        return (None, None) if (first, last) == (1, 65535) else (first, last)
    if protocol in ICMP and first is not None and max(first, last or 0) <= 255:
        return first, last
    raise HttpError(400, "The ports must be a range from 1 to 65535, or an ICMP type and code, and suit the protocol.")


def _prefix(new: NewRule) -> str | None:
    if not new.remote_ip_prefix:
        return None
    if new.remote_group_id:
        raise HttpError(400, "A rule cannot have both remote_ip_prefix and remote_group_id.")
    try:
        interface = ipaddress.ip_interface(new.remote_ip_prefix)
    except ValueError:
        raise HttpError(400, f"'{new.remote_ip_prefix}' is not a valid CIDR.") from None
    if new.ethertype != f"IPv{interface.version}":
        raise HttpError(400, f"'{new.remote_ip_prefix}' is not of the rule's ethertype, {new.ethertype}.")
    return interface.with_prefixlen
