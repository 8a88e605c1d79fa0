"""/os-security-groups and /os-security-group-rules. These routes know only rules for incoming traffic."""

import ipaddress
import urllib.parse

from wharfinger.api.call import Call
from wharfinger.api.routes.proxies.passing import PROXIES, Slice, refusals
from wharfinger.api.routes.servers.security_groups import RULE, describe_groups, describe_rule
from wharfinger.api.routing import Document, Route, path_uuid
from wharfinger.api.validation.checks import Choice, Integer, Nullable, Parsed, WordOr, anything
from wharfinger.api.validation.field_types import TEXT, UUID
from wharfinger.api.validation.schema import Field, Object
from wharfinger.common.http.errors import HttpError
from wharfinger.common.http.microversion import Version

# ICMP's type and code take the place of the two ports.
ANY_ICMP, LAST_ICMP = -1, 255
LAST_PORT = 65535


def _cidr(text: str) -> str:
    text = urllib.parse.unquote(text)
    interface = ipaddress.ip_interface(text)
    # An address with /0 would open the port to everyone, which is seldom what was meant.
    if "/" not in text or "%" in text or (interface.network.prefixlen == 0 and int(interface.ip)):
        raise ValueError(text)
    return interface.with_prefixlen


def _protocol(value: object, version: Version) -> str:
    return Choice(("tcp", "udp", "icmp"))(value.lower() if isinstance(value, str) else value, version)


class GroupQuery(Slice):
    all_tenants = Field(TEXT)


class GroupFields(Object, others=anything):
    name = Field(TEXT, required=True)
    description = Field(TEXT, required=True)


class GroupBody(Object, others=anything):
    group = Field(GroupFields, name="security_group", required=True)


class RuleFields(Object, others=anything):
    parent_group_id = Field(UUID, required=True)
    group_id = Field(Nullable(UUID))
    cidr = Field(Nullable(WordOr([""], Parsed(TEXT, _cidr, must="be a network, such as 192.0.2.0/24"))))
    ip_protocol = Field(Nullable(WordOr([""], _protocol)))
    from_port = Field(Nullable(Integer(ANY_ICMP, LAST_PORT)))
    to_port = Field(Nullable(Integer(ANY_ICMP, LAST_PORT)))


class RuleBody(Object, others=anything):
    rule = Field(RuleFields, name="security_group_rule", required=True)


def index(call: Call, query: GroupQuery) -> Document:
    filters = {} if query.all_tenants is not None and call.is_admin else {"project_id": call.project_id}
    groups = query.of(call, call.backend.proxied.security_groups.find(call.token, filters))
    return {"security_groups": describe_groups(call, sorted(groups, key=lambda group: (group.project_id, group.name)))}


@refusals()
def show(call: Call) -> Document:
    group = call.backend.proxied.security_groups.get(call.token, path_uuid(call, "security_group_id"))
    return {"security_group": describe_groups(call, [group])[0]}


@refusals(conflict=403)
def create(call: Call, body: GroupBody) -> Document:
    fields = {"name": body.group.name, "description": body.group.description}
    group = call.backend.proxied.security_groups.create(call.token, fields)
    return {"security_group": describe_groups(call, [group])[0]}


@refusals(conflict=400)
def update(call: Call, body: GroupBody) -> Document:
    fields = {"name": body.group.name, "description": body.group.description}
    group = call.backend.proxied.security_groups.update(call.token, path_uuid(call, "security_group_id"), fields)
    return {"security_group": describe_groups(call, [group])[0]}


@refusals(conflict=400)
def delete(call: Call) -> None:
    call.backend.proxied.security_groups.delete(call.token, path_uuid(call, "security_group_id"))


@refusals(conflict=400)
def create_rule(call: Call, body: RuleBody) -> Document:
    proxied, asked = call.backend.proxied, body.rule
    group = proxied.security_groups.get(call.token, asked.parent_group_id)
    fields = {"security_group_id": group.id, "direction": "ingress", "ethertype": "IPv4", **_traffic(asked)}
    remote = {}
    if asked.group_id:
        remote[asked.group_id] = proxied.security_groups.get(call.token, asked.group_id)
        fields["remote_group_id"] = asked.group_id
    else:
        fields["remote_ip_prefix"] = cidr = asked.cidr or "0.0.0.0/0"
        fields["ethertype"] = "IPv6" if ":" in cidr else "IPv4"
    return {"security_group_rule": describe_rule(proxied.rules.create(call.token, fields), group, remote)}


@refusals()
def delete_rule(call: Call) -> None:
    call.backend.proxied.rules.delete(call.token, path_uuid(call, "rule_id"))


def _traffic(rule: RuleFields) -> dict[str, object]:
    """The protocol and the ports, as Neutron names them."""
    protocol, first, last = rule.ip_protocol or None, rule.from_port, rule.to_port
    if rule.group_id and first is None and last is None:
        return {"protocol": protocol}
    if not protocol or first is None or last is None:
        raise HttpError(400, "A rule needs ip_protocol, from_port and to_port. With group_id, it may have no ports.")
    if protocol == "icmp" and max(first, last) > LAST_ICMP:
        raise HttpError(400, f"For ICMP, from_port is the type and to_port the code, from {ANY_ICMP} to {LAST_ICMP}.")
    if protocol != "icmp" and not 1 <= first <= last:
        raise HttpError(400, f"Ports go from 1 to {LAST_PORT}, and from_port must not be greater than to_port.")
    ports = {"port_range_min": first, "port_range_max": last}
    return {"protocol": protocol, **{name: port for name, port in ports.items() if port != ANY_ICMP}}


GROUPS, RULES = "/os-security-groups", "/os-security-group-rules"
ROUTES = [
    Route("GET", GROUPS, index, PROXIES, rule=f"{RULE}:get", query=GroupQuery),
    Route("POST", GROUPS, create, PROXIES, rule=f"{RULE}:create", body=GroupBody),
    Route("GET", GROUPS + "/{security_group_id}", show, PROXIES, rule=f"{RULE}:show"),
    Route("PUT", GROUPS + "/{security_group_id}", update, PROXIES, rule=f"{RULE}:update", body=GroupBody),
    Route("DELETE", GROUPS + "/{security_group_id}", delete, PROXIES, rule=f"{RULE}:delete", status=202),
    Route("POST", RULES, create_rule, PROXIES, rule=f"{RULE}:rule:create", body=RuleBody),
    Route("DELETE", RULES + "/{rule_id}", delete_rule, PROXIES, rule=f"{RULE}:rule:delete", status=202),
]
