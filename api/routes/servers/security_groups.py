"""The security groups of a server's ports. They are the network service's, and are changed with the user's token."""

from collections.abc import Callable, Sequence

from wharfinger.api.call import Call
from wharfinger.api.routes.servers.requested_networks import ports_of_server
from wharfinger.api.routing import Document, Route, server_action
from wharfinger.api.server_changes import reread_ports
from wharfinger.api.validation.checks import Text
from wharfinger.api.validation.schema import wrapped
from wharfinger.clients.neighbour import Refused
from wharfinger.clients.network import Port, Rule, SecurityGroup
from wharfinger.common.http.errors import HttpError

RULE = "os_compute_api:os-security-groups"
# The network service allows spaces around a name.
NAMED = wrapped("name", Text(1, 255, r"(?s)\s*\S.*", must="not be blank"))
CHANGED_MEANWHILE = 412
TRIES = 5


def index(call: Call) -> Document:
    client = call.backend.networks.as_user(call.token)
    groups = client.security_groups([group for port in ports_of_server(call) for group in port.security_groups])
    return {"security_groups": describe_groups(call, groups)}


def describe_groups(call: Call, groups: Sequence[SecurityGroup]) -> list[dict[str, object]]:
    known = {group.id: group for group in groups}
    remote = {rule.remote_group_id for group in groups for rule in group.rules if rule.remote_group_id} - known.keys()
    known |= {other.id: other for other in call.backend.proxied.security_groups.having(call.token, remote)}
    return [_show(group, known) for group in groups]


def add(call: Call, name: str) -> None:
    group_id, ports = _group_id(call, name), ports_of_server(call)
    if not ports:
        raise HttpError(404, f"Instance {call.server.id} has no port.")
    if not all(port.port_security_enabled and (port.fixed_ips or port.awaits_address) for port in ports):
        raise HttpError(400, "A security group needs every port of the server to have port security and an address.")
    _change(call, ports, lambda groups: list(dict.fromkeys([*groups, group_id])))


def remove(call: Call, name: str) -> None:
    group_id = _group_id(call, name)
    ports = [port for port in ports_of_server(call) if group_id in port.security_groups]
    if not ports:
        raise HttpError(404, f"Security group {name} is not associated with instance {call.server.id}.")
    _change(call, ports, lambda groups: [group for group in groups if group != group_id])


def _group_id(call: Call, name: str) -> str:
    try:
        client = call.backend.networks.as_user(call.token)
        return client.security_group_ids(call.server.project_id, [name])[0]
    except Refused as refusal:
        raise HttpError(refusal.status, refusal.message) from None


def _change(call: Call, ports: list[Port], revise: Callable[[tuple[str, ...]], list[str]]) -> None:
    try:
        for port in ports:
            _update(call, port, revise)
    finally:
        reread_ports(call, [call.server.id])


def _update(call: Call, port: Port, revise: Callable[[tuple[str, ...]], list[str]]) -> None:
    """Update the port only if its revision is unchanged, so that concurrent requests do not undo each other."""
    client = call.backend.networks.as_user(call.token)
    for _ in range(TRIES):
        try:
            client.update_port(port.id, {"security_groups": revise(port.security_groups)}, revision=port.revision)
        except Refused as refusal:
            if refusal.status != CHANGED_MEANWHILE:
                raise
            port = client.port(port.id) or port
        else:
            return
    raise HttpError(409, f"Port {port.id} keeps being changed by others.")


def _show(group: SecurityGroup, others: dict[str, SecurityGroup]) -> dict[str, object]:
    rules = [describe_rule(rule, group, others) for rule in group.rules if rule.direction == "ingress"]
    facts = {"id": group.id, "name": group.name, "description": group.description, "tenant_id": group.project_id}
    return {**facts, "rules": rules}


def describe_rule(rule: Rule, group: SecurityGroup, others: dict[str, SecurityGroup]) -> dict[str, object]:
    remote = others.get(rule.remote_group_id or "")
    whole = (1, 65535) if rule.protocol in ("tcp", "udp") else (-1, -1) if rule.protocol else (None, None)
    return {
        "id": rule.id,
        "parent_group_id": group.id,
        "ip_protocol": rule.protocol,
        "from_port": whole[0] if rule.port_range_min is None else rule.port_range_min,
        "to_port": whole[1] if rule.port_range_max is None else rule.port_range_max,
        "group": {"name": remote.name, "tenant_id": remote.project_id} if remote else {},
        "ip_range": {} if rule.remote_group_id else {"cidr": rule.remote_ip_prefix or _anywhere(rule)},
    }


def _anywhere(rule: Rule) -> str:
    return "::/0" if rule.ethertype == "IPv6" else "0.0.0.0/0"


ROUTES = [
    Route("GET", "/servers/{server_id}/os-security-groups", index, rule=f"{RULE}:list"),
    server_action("addSecurityGroup", add, f"{RULE}:add", NAMED, lockable=False),
    server_action("removeSecurityGroup", remove, f"{RULE}:remove", NAMED, lockable=False),
]
