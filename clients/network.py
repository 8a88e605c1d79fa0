"""The client for the network service (Neutron v2.0)."""

import copy
import itertools
import time
import urllib.parse
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import Any, Literal, Self, TypeVar

import msgspec
import requests
from oslo_config import cfg

from wharfinger.clients.neighbour import Neighbour, Refused, is_id
from wharfinger.common.concurrency.batching import Batcher
from wharfinger.common.model import FixedIp, HostRoute, Vif

T = TypeVar("T")
NamedKind = Literal["networks", "security_groups"]

SECTION = "neutron"
# Neutron's answer when no mechanism driver will bind a port to the host.
BINDING_FAILED = (500,)
# Web servers refuse a URL of over 8 KiB.
IDS_PER_URL = 100
EXTENSIONS_KEPT_SECONDS = 600
# Without a list of fields, Neutron loads and sends all the rules of each security group.
NAME_FIELDS = ("id", "name")
QOS_MINIMUM_UNSUPPORTED = "has a QoS policy with a minimum bandwidth or packet rate, which this cloud cannot guarantee."


class Network(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    name: str = ""
    project_id: str = ""
    shared: bool = False
    external: bool = msgspec.field(default=False, name="router:external")
    mtu: int | None = None
    subnets: tuple[str, ...] = ()
    qos_policy_id: str | None = None
    port_security_enabled: bool = True
    # False for a routed network: each of its subnets is on a segment, which only some hosts reach.
    l2_adjacency: bool = True
    # The zone of the external DNS service in which its ports get records.
    dns_domain: str = ""


class Address(msgspec.Struct, frozen=True, kw_only=True):
    subnet_id: str
    ip_address: str


class Port(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    project_id: str = ""
    network_id: str
    mac: str = msgspec.field(name="mac_address")
    device_id: str = ""
    device_owner: str = ""
    description: str = ""
    # Neutron shows the binding only to an admin or a service.
    host: str = msgspec.field(default="", name="binding:host_id")
    vif_type: str = msgspec.field(default="unbound", name="binding:vif_type")
    vif_details: dict[str, object] = msgspec.field(default={}, name="binding:vif_details")
    vnic_type: str = msgspec.field(default="normal", name="binding:vnic_type")
    profile: dict[str, object] = msgspec.field(default={}, name="binding:profile")
    device_profile: str | None = None
    qos_policy_id: str | None = None
    qos_network_policy_id: str | None = None
    # The bandwidth or packet rate that its QoS policy guarantees. Neutron shows it only to an admin.
    resource_request: dict[str, object] = {}
    name: str = ""
    status: str = "DOWN"
    admin_state_up: bool = True
    port_security_enabled: bool = True
    fixed_ips: tuple[Address, ...] = ()
    security_groups: tuple[str, ...] = ()
    revision: int | None = msgspec.field(default=None, name="revision_number")
    # None if Neutron lacks the extension dns-integration.
    dns_name: str | None = None
    dns_domain: str = ""
    # With "deferred", the port gets an address when it is bound to a host.
    ip_allocation: str = "immediate"

    @property
    def awaits_address(self) -> bool:
        return self.ip_allocation == "deferred" and not self.fixed_ips


class Binding(msgspec.Struct, frozen=True, kw_only=True):
    host: str
    status: str
    vif_type: str = "unbound"
    vif_details: dict[str, object] = {}

    @property
    def is_active(self) -> bool:
        return self.status == "ACTIVE"


class _FloatingIp(msgspec.Struct):
    floating_ip_address: str
    fixed_ip_address: str = ""
    port_id: str = ""


class _Subnet(msgspec.Struct, kw_only=True):
    id: str
    network_id: str = ""
    # Neutron shows it only to an admin.
    segment_id: str | None = None
    cidr: str
    gateway_ip: str | None = None
    dns_nameservers: tuple[str, ...] = ()
    enable_dhcp: bool = True
    ipv6_address_mode: str | None = None
    host_routes: tuple[HostRoute, ...] = ()


class Rule(msgspec.Struct, frozen=True):
    id: str
    direction: str
    ethertype: str = "IPv4"
    protocol: str | None = None
    port_range_min: int | None = None
    port_range_max: int | None = None
    remote_group_id: str | None = None
    remote_ip_prefix: str | None = None


class SecurityGroup(msgspec.Struct, frozen=True):
    id: str
    name: str = ""
    description: str = ""
    project_id: str = ""
    rules: tuple[Rule, ...] = msgspec.field(default=(), name="security_group_rules")
    # It is shared with the project of the token.
    shared: bool = False


class _Named(msgspec.Struct):
    id: str
    name: str = ""


class _Device(msgspec.Struct):
    device_id: str = ""


class _Extension(msgspec.Struct):
    alias: str


class _Usage(msgspec.Struct):
    limit: int
    used: int
    reserved: int = 0


class _QosRule(msgspec.Struct):
    type: str


class _QosPolicy(msgspec.Struct):
    rules: list[_QosRule] = []


class NetworkClient:
    """Calls Neutron as the service user.

    Any call may raise Refused or Unreachable. After Unreachable, a write may or may not have happened.
    """

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._neutron = Neighbour(conf, SECTION, "v2.0")
        self._token: str | None = None
        self._extensions: tuple[float, frozenset[str]] = (float("-inf"), frozenset())
        # The projects that had no port quota when last asked. This only chooses the cheaper call, never the answer.
        self._unlimited: set[str] = set()
        self._batcher = Batcher()

    def as_user(self, token: str) -> Self:
        """A client that shares this one's connections, and sees only what the token's user does."""
        client: Self = copy.copy(self)
        client._token = token
        return client

    def has_extension(self, alias: str) -> bool:
        if time.monotonic() >= self._extensions[0]:
            aliases = frozenset(extension.alias for extension in self._all("extensions", _Extension))
            self._extensions = time.monotonic() + EXTENSIONS_KEPT_SECONDS, aliases
        return alias in self._extensions[1]

    def network(self, network_id: str) -> Network:
        """Raises Refused with 404 if the network is not visible."""
        return self._one(self._call_on("GET", "network", network_id), "network", Network)

    def networks(self, project_id: str) -> list[Network]:
        """The project's own networks, then the shared ones."""
        found = self._all("networks", Network, project_id=project_id) + self._all("networks", Network, shared="True")
        return list({network.id: network for network in found}.values())

    def allocate_network(self, project_id: str) -> str:
        """The ID of the project's auto-allocated network.

        Neutron creates it, with a subnet and router, on first use.
        """
        response = self._neutron.call("GET", f"auto-allocated-topology/{project_id}", self._token)
        return self._one(response, "auto_allocated_topology", Network).id

    def guarantees_minimum(self, qos_policy_id: str) -> bool:
        """Whether the policy guarantees a bandwidth or a packet rate. False if the policy is not visible."""
        policies = self._all("qos/policies", _QosPolicy, id=qos_policy_id)
        return any(rule.type.startswith("minimum_") for policy in policies for rule in policy.rules)

    def security_groups(self, ids: Collection[str]) -> list[SecurityGroup]:
        return self._all("security-groups", SecurityGroup, id=sorted(set(ids)))

    def security_group_ids(self, project_id: str, names: Sequence[str]) -> list[str]:
        """Resolve names or IDs of the project's groups, or else of those that are shared with the token's project.

        Raises Refused: 404 if unknown, 409 if ambiguous.
        """
        own = self._all("security-groups", SecurityGroup, project_id=project_id, fields=NAME_FIELDS) if names else []
        shared = [] if all(_matching(own, name) for name in names) else self._shared_security_groups()
        ids = []
        for name in names:
            matches = _matching(own, name) or _matching(shared, name)
            if not matches:
                raise Refused(404, f"Security group {name} could not be found.")
            if len(matches) > 1:
                raise Refused(409, f"Several security groups are named {name}. Give an ID instead.")
            ids.append(matches[0].id)
        return list(dict.fromkeys(ids))

    def free_ports(self, project_id: str) -> int | None:
        """How many more ports the project's quota allows. None if it has no limit, or if Neutron does not say."""
        try:
            # The usage costs Neutron a query for each kind of resource, so it is skipped while there is no limit.
            if project_id in self._unlimited and self._port_limit(project_id) < 0:
                return None
            details = self._neutron.call("GET", f"quotas/{project_id}/details", self._token)
        except Refused as refusal:
            if refusal.status in (403, 404):
                return None
            raise
        usage = self._convert(self._one(details, "quota", dict[str, dict[str, Any]]).get("port", {}), _Usage)
        if usage.limit < 0:
            self._unlimited.add(project_id)
            return None
        self._unlimited.discard(project_id)
        return max(usage.limit - usage.used - usage.reserved, 0)

    def is_address_taken(self, network_id: str, address: str) -> bool:
        """Only the ports that the token's user can see count. A network's owner sees all of them."""
        return bool(self._all("ports", _Device, network_id=network_id, fixed_ips=f"ip_address={address}", fields="id"))

    def names(self, kind: NamedKind, after: str | None, limit: int) -> dict[str, str]:
        """One page of the names of all networks or security groups, by ID. Raises Refused if `after` is gone."""
        query = {"fields": NAME_FIELDS, "limit": limit, "marker": after}
        # Neutron's own pages may be shorter: see its option pagination_max_limit.
        page = itertools.islice(self._neutron.list_items(kind.replace("_", "-"), kind, self._token, query), limit)
        return {named.id: named.name for named in (self._convert(item, _Named) for item in page)}

    def devices_using(self, kind: NamedKind, ids: Collection[str]) -> set[str]:
        """The device IDs of the ports that are on one of the networks, or in one of the security groups."""
        field = "network_id" if kind == "networks" else kind
        ports = self._having("ports", _Device, field, ids, fields=("id", "device_id"))
        return {port.device_id for port in ports if port.device_id}

    def port(self, port_id: str) -> Port | None:
        response = self._call_on_port("GET", port_id)
        return None if response is None else self._one(response, "port", Port)

    def ports_of(self, device_id: str) -> list[Port]:
        """Any user can write any device ID into a port of their own, so check `project_id` before acting on one."""
        self._require_all_projects_access()
        return self._all("ports", Port, device_id=device_id)

    def ports_of_any(self, device_ids: Sequence[str]) -> list[Port]:
        self._require_all_projects_access()
        return self._all("ports", Port, device_id=list(device_ids))

    def create_port(self, fields: Mapping[str, Any]) -> Port:
        return self._one(self._neutron.call("POST", "ports", self._token, json={"port": dict(fields)}), "port", Port)

    def update_port(self, port_id: str, fields: Mapping[str, Any], *, revision: int | None = None) -> Port:
        """With a revision, raises Refused with 412 if the port has changed since that revision."""
        headers = {} if revision is None else {"If-Match": f"revision_number={revision}"}
        response = self._call_on("PUT", "port", port_id, json={"port": dict(fields)}, headers=headers)
        return self._one(response, "port", Port)

    def delete_port(self, port_id: str) -> None:
        self._call_on_port("DELETE", port_id)

    def bindings(self, port_id: str) -> list[Binding] | None:
        """None if the port cannot have several bindings. Neutron answers 400 for a port that no server owns."""
        try:
            page = self._neutron.read(self._neutron.call("GET", f"ports/{port_id}/bindings", None), dict[str, Any])
        except Refused as refusal:
            if refusal.status in (400, 404):
                return None
            raise
        return [self._convert(item, Binding) for item in self._neutron.convert(page.get("bindings"), list[Any])]

    def add_binding(self, port: Port, host: str, profile: Mapping[str, object]) -> Binding:
        body = {"binding": {"host": host, "vnic_type": port.vnic_type, "profile": dict(profile)}}
        response = self._neutron.call(
            "POST", f"ports/{port.id}/bindings", None, json=body, final_statuses=BINDING_FAILED
        )
        return self._one(response, "binding", Binding)

    def activate_binding(self, port_id: str, host: str) -> None:
        self._neutron.call("PUT", f"{_binding_path(port_id, host)}/activate", None)

    def delete_binding(self, port_id: str, host: str) -> None:
        self._neutron.call("DELETE", _binding_path(port_id, host), None)

    def describe(self, port: Port, *, new: bool = False) -> Vif:
        """`new` skips the lookup of floating IPs, because a new port has none."""
        if vif := self.describe_all([port], new=new).get(port.id):
            return vif
        raise Refused(404, f"The network or a subnet of port {port.id} could not be found.")

    def describe_all(self, ports: Sequence[Port], *, new: bool = False) -> dict[str, Vif]:
        """Return the VIFs by port ID. A port whose network or subnet is gone is left out."""
        group_ids = [group_id for port in ports for group_id in port.security_groups]
        groups = self._having("security-groups", SecurityGroup, "id", group_ids, fields=NAME_FIELDS)
        names = {group.id: group.name or group.id for group in groups}
        floating = defaultdict(list)
        for item in [] if new else self._floating_ips([port.id for port in ports]):
            floating[item.port_id].append(item)
        networks = {
            item.id: item for item in self._having("networks", Network, "id", [port.network_id for port in ports])
        }
        subnet_ids = [address.subnet_id for port in ports for address in port.fixed_ips]
        subnets = {subnet.id: subnet for subnet in self._having("subnets", _Subnet, "id", subnet_ids)}
        deferred = self._having("subnets", _Subnet, "network_id", [p.network_id for p in ports if p.awaits_address])
        return {
            port.id: Vif(
                port_id=port.id,
                mac=port.mac,
                network_id=network.id,
                network_name=network.name,
                vif_type=port.vif_type,
                mtu=network.mtu,
                ips=tuple(_fixed_ip(item, subnets[item.subnet_id], floating[port.id]) for item in port.fixed_ips),
                details=port.vif_details,
                security_groups=tuple(sorted(names[key] for key in port.security_groups if key in names)),
                segments=_segments(port, subnets, deferred),
            )
            for port in ports
            if (network := networks.get(port.network_id)) and all(item.subnet_id in subnets for item in port.fixed_ips)
        }

    def _port_limit(self, project_id: str) -> int:
        return self._one(self._call_on("GET", "quota", project_id), "quota", dict[str, int]).get("port", -1)

    def _shared_security_groups(self) -> list[SecurityGroup]:
        try:
            # A Neutron that does not know this filter either refuses it or ignores it.
            found = self._all("security-groups", SecurityGroup, shared="True", fields=[*NAME_FIELDS, "shared"])
            return [group for group in found if group.shared]
        except Refused as refusal:
            if refusal.status == 400:
                return []
            raise

    def _floating_ips(self, port_ids: Sequence[str]) -> list[_FloatingIp]:
        try:
            return self._having("floatingips", _FloatingIp, "port_id", port_ids)
        except Refused as refusal:
            # This Neutron has no router extension.
            if refusal.status == 404:
                return []
            raise

    def _having(
        self, path: str, shape: type[T], field: str, ids: Collection[str], fields: tuple[str, ...] = ()
    ) -> list[T]:
        """Threads that need the same items share a call, as the ports of servers that are built together do."""
        needed = tuple(sorted(set(ids)))
        parts = (needed[start : start + IDS_PER_URL] for start in range(0, len(needed), IDS_PER_URL))
        listed = (item for part in parts for item in self._batcher.share(self._read_part, path, field, part, fields))
        return [self._convert(item, shape) for item in listed]

    def _read_part(self, path: str, field: str, ids: tuple[str, ...], fields: tuple[str, ...]) -> list[dict[str, Any]]:
        return self._all(path, dict[str, Any], **{field: ids}, **({"fields": fields} if fields else {}))

    def _call_on_port(self, method: str, port_id: str) -> requests.Response | None:
        if not is_id(port_id):
            return None
        self._require_all_projects_access()
        return self._neutron.call_if_exists(method, f"ports/{port_id}", self._token, item_id=port_id)

    def _require_all_projects_access(self) -> None:
        """Without one of these roles, Neutron reports that other projects' ports do not exist."""
        if self._token is None:
            self._neutron.require_role("service", "admin")

    def _call_on(self, method: str, kind: str, item_id: str, **request: Any) -> requests.Response:
        if not is_id(item_id):
            raise Refused(404, f"{kind.capitalize()} {item_id} could not be found.")
        return self._neutron.call(method, f"{kind}s/{item_id}", self._token, **request)

    def _one(self, response: requests.Response, key: str, shape: type[T]) -> T:
        return self._convert(self._neutron.read(response, dict[str, dict[str, Any]]).get(key, {}), shape)

    def _all(self, path: str, shape: type[T], **filters: Sequence[str]) -> list[T]:
        # Neutron ignores an empty filter, and would list everything.
        if not all(filters.values()):
            return []
        key = path.rpartition("/")[2].replace("-", "_")
        return [self._convert(item, shape) for item in self._neutron.list_items(path, key, self._token, filters)]

    def _convert(self, item: Mapping[str, Any], shape: type[T]) -> T:
        """Depending on its plugins, Neutron shows an unset value as null, an empty string or a missing field."""
        return self._neutron.convert({name: value for name, value in item.items() if value is not None}, shape)


def _matching(groups: Sequence[SecurityGroup], name: str) -> list[SecurityGroup]:
    return [group for group in groups if group.id == name] or [group for group in groups if group.name == name]


def _segments(port: Port, subnets: Mapping[str, _Subnet], deferred: Sequence[_Subnet]) -> tuple[str, ...]:
    """All addresses of a port are on one segment. Until it has one, any segment with a subnet will do."""
    possible = [subnets[address.subnet_id] for address in port.fixed_ips]
    if port.awaits_address:
        possible = [subnet for subnet in deferred if subnet.network_id == port.network_id]
    return tuple(sorted({subnet.segment_id for subnet in possible if subnet.segment_id}))


def _binding_path(port_id: str, host: str) -> str:
    return f"ports/{port_id}/bindings/{urllib.parse.quote(host, safe='')}"


def _fixed_ip(address: Address, subnet: _Subnet, floating: Sequence[_FloatingIp]) -> FixedIp:
    return FixedIp(
        address=address.ip_address,
        subnet_id=subnet.id,
        cidr=subnet.cidr,
        gateway=subnet.gateway_ip,
        dns=subnet.dns_nameservers,
        dhcp=subnet.enable_dhcp,
        ipv6_mode=subnet.ipv6_address_mode,
        routes=subnet.host_routes,
        floating=tuple(
            sorted(item.floating_ip_address for item in floating if item.fixed_ip_address == address.ip_address)
        ),
    )
