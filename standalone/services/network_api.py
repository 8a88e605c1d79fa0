"""The network service (Neutron v2.0)."""

import re
from collections.abc import Callable, Sequence
from typing import Annotated, Any, Generic

import falcon
import msgspec

from wharfinger.common.http.app import write_json
from wharfinger.common.http.auth import Caller
from wharfinger.common.http.errors import HttpError
from wharfinger.standalone.services import web
from wharfinger.standalone.services.floating_ips import Association, FloatingIps, NewFloatingIp
from wharfinger.standalone.services.networks import (
    Networks,
    New,
    NewNetwork,
    NewRbacPolicy,
    NewSubnet,
    Renaming,
    Resource,
    is_privileged,
)
from wharfinger.standalone.services.ports import NewPort, PortFields, Ports
from wharfinger.standalone.services.records import (
    FloatingIp,
    Network,
    Port,
    PortQuota,
    RbacPolicy,
    SecurityGroup,
    SecurityGroupRule,
    Subnet,
)
from wharfinger.standalone.services.security_rules import GroupFields, NewRule, SecurityRules

OPEN_PATHS = ("", "/")
MAX_PAGE = 1000
SORT_KEYS = ("id", "name", "project_id", "created_at", "updated_at")
NOT_FILTERS = frozenset({"fields", "limit", "marker", "sort_key", "sort_dir"})
PRIVILEGED_FIELDS = frozenset({"binding:host_id", "binding:vif_type", "binding:vif_details", "binding:profile"})
ERROR_TYPES = {400: "HTTPBadRequest", 403: "PolicyNotAuthorized", 404: "HTTPNotFound"}
EXTENSIONS = {
    "binding": "Port Binding",
    "dns-integration": "DNS Integration",
    "port-security": "Port Security",
    "quota_details": "Quota details management support",
    "rbac-security-groups": "Add security_group type to network RBAC",
    "revision-if-match": "If-Match constraints based on revision_number",
    "security-group": "security-group",
}
# Fields that clients expect, of features that are not here.
FIXED_FIELDS: dict[type, dict[str, Any]] = {
    Network: {"availability_zones": [], "availability_zone_hints": []},
    Subnet: {
        "host_routes": [],
        "service_types": [],
        "subnetpool_id": None,
        "ipv6_address_mode": None,
        "ipv6_ra_mode": None,
    },
    Port: {"allowed_address_pairs": [], "extra_dhcp_opts": []},
    SecurityGroup: {"stateful": True},
    SecurityGroupRule: {"remote_address_group_id": None},
    FloatingIp: {"router_id": None},
    RbacPolicy: {},
}


def application(networks: Networks, guest_ports: Sequence[int] = ()) -> web.App:
    app = web.make_app(_render_error)
    app.add_route("/", _Versions())
    rules = SecurityRules(networks)
    collections: dict[str, object] = {
        "extensions": _Extensions(),
        "networks": _Networks(
            networks, "network", Network, NewNetwork, networks.create_network, networks.delete_network
        ),
        "subnets": _Collection(networks, "subnet", Subnet, NewSubnet, networks.create_subnet, networks.delete_subnet),
        "ports": _Ports(networks, Ports(networks, guest_ports)),
        "rbac-policies": _Collection(
            networks, "rbac_policy", RbacPolicy, NewRbacPolicy, networks.share_group, networks.unshare_group
        ),
        "security-groups": _SecurityGroups(networks, rules),
        "security-group-rules": _Collection(
            networks, "security_group_rule", SecurityGroupRule, NewRule, rules.create, rules.delete
        ),
        "floatingips": _FloatingIps(networks, FloatingIps(networks)),
    }
    for path, collection in collections.items():
        app.add_route(f"/v2.0/{path}", collection)
        app.add_route(f"/v2.0/{path}/{{item_id}}", collection, suffix="one")
    quotas = _Quotas(networks)
    app.add_route("/v2.0/quotas/{project_id}", quotas)
    for path in ("details", "details.json"):
        app.add_route(f"/v2.0/quotas/{{project_id}}/{path}", quotas, suffix="details")
    return app


def _render_error(request: falcon.Request, response: falcon.Response, error: HttpError) -> None:
    kind = error.code or ERROR_TYPES.get(error.status, "HTTPError")
    write_json(response, {"NeutronError": {"type": kind, "message": error.message, "detail": ""}})


class _Versions:
    def on_get(self, request: falcon.Request, response: falcon.Response) -> None:
        version = {"id": "v2.0", "status": "CURRENT", "links": [{"rel": "self", "href": f"{request.prefix}/v2.0/"}]}
        write_json(response, {"versions": [version]})


class _Extensions:
    def on_get(self, request: falcon.Request, response: falcon.Response) -> None:
        write_json(response, {"extensions": [self._view(alias) for alias in EXTENSIONS]})

    def on_get_one(self, request: falcon.Request, response: falcon.Response, item_id: str) -> None:
        if item_id not in EXTENSIONS:
            raise HttpError(404, f"Extension {item_id} could not be found.")
        write_json(response, {"extension": self._view(item_id)})

    def _view(self, alias: str) -> dict[str, Any]:
        return {"alias": alias, "name": EXTENSIONS[alias], "description": "", "links": []}


class _Limits(msgspec.Struct, forbid_unknown_fields=True):
    port: Annotated[int, msgspec.Meta(ge=-1, lt=2**31)]
    # Whether a limit below the usage is accepted. It always is.
    force: bool = True


class _Quotas:
    """Only ports can be limited. Clients read and reset the other quotas together with a project's compute quotas."""

    KINDS = (
        ("network", Network),
        ("subnet", Subnet),
        ("port", Port),
        ("security_group", SecurityGroup),
        ("security_group_rule", SecurityGroupRule),
        ("floatingip", FloatingIp),
    )

    def __init__(self, networks: Networks) -> None:
        self._store = networks.store

    def on_get(self, request: falcon.Request, response: falcon.Response, project_id: str) -> None:
        write_json(response, {"quota": self._limits(request, project_id)})

    def on_get_details(self, request: falcon.Request, response: falcon.Response, project_id: str) -> None:
        limits = self._limits(request, project_id)
        used = {name: sum(item.project_id == project_id for item in self._store.all(kind)) for name, kind in self.KINDS}
        details = {name: {"limit": limits[name], "used": used[name], "reserved": 0} for name in limits}
        write_json(response, {"quota": details})

    def on_put(self, request: falcon.Request, response: falcon.Response, project_id: str) -> None:
        web.require_role(Caller.of(request.env), "set quotas", "admin")
        self._set_limit(project_id, web.body(request, _Limits, "quota").port)
        self.on_get(request, response, project_id)

    def on_delete(self, request: falcon.Request, response: falcon.Response, project_id: str) -> None:
        web.require_role(Caller.of(request.env), "reset quotas", "admin")
        self._set_limit(project_id, -1)
        response.status = 204

    def _limits(self, request: falcon.Request, project_id: str) -> dict[str, int]:
        if project_id != (caller := Caller.of(request.env)).project_id:
            web.require_role(caller, "see another project's quotas", "admin", "service")
        quota = self._store.get(PortQuota, project_id)
        return {name: quota.limit if quota and name == "port" else -1 for name, _ in self.KINDS}

    def _set_limit(self, project_id: str, limit: int) -> None:
        with self._store.change() as change:
            (change.drop if limit < 0 else change.put)(PortQuota(id=project_id, limit=limit))


class _Collection(Generic[Resource]):
    def __init__(
        self,
        networks: Networks,
        key: str,
        kind: type[Resource],
        new: type[msgspec.Struct],
        create: Callable[[Caller, Any], Resource],
        delete: Callable[[Caller, str], None],
    ) -> None:
        self.networks = networks
        self._key = key
        self._plural = re.sub("y$", "ie", key) + "s"
        self._kind: type[Resource] = kind
        self._new = new
        self._create: Callable[[Caller, Any], Resource] = create
        self._delete = delete
        self._attributes = {field.encode_name: field.name for field in msgspec.structs.fields(kind)}
        self._attributes["tenant_id"] = "project_id"

    def on_get(self, request: falcon.Request, response: falcon.Response) -> None:
        caller = Caller.of(request.env)
        records = self.networks.store.all(self._kind)
        for name in request.params.keys() - NOT_FILTERS:
            if wanted := [value for value in request.get_param_as_list(name) or () if value]:
                records = self.narrow(caller, records, name, wanted)
        records = web.ordered(
            (record for record in records if self.networks.can_see(caller, record)), request, SORT_KEYS
        )
        shown, following = web.page(records, request, MAX_PAGE, MAX_PAGE)
        document = {self._plural: [self._view(request, caller, record) for record in shown]}
        if following:
            document[f"{self._plural}_links"] = [{"rel": "next", "href": f"{request.prefix}{request.path}?{following}"}]
        write_json(response, document)

    def on_post(self, request: falcon.Request, response: falcon.Response) -> None:
        self.write(request, response, self._create(Caller.of(request.env), web.body(request, self._new, self._key)))
        response.status = 201

    def on_get_one(self, request: falcon.Request, response: falcon.Response, item_id: str) -> None:
        self.write(request, response, self.networks.get_visible(Caller.of(request.env), self._kind, item_id))

    def on_delete_one(self, request: falcon.Request, response: falcon.Response, item_id: str) -> None:
        self._delete(Caller.of(request.env), item_id)
        response.status = 204

    def narrow(self, caller: Caller, records: list[Resource], name: str, wanted: list[str]) -> list[Resource]:
        if name not in self._attributes:
            raise HttpError(400, f"'{name}' is not an attribute to filter by.")
        if name in PRIVILEGED_FIELDS and not is_privileged(caller):
            return []
        attribute = self._attributes[name]
        # A fast path for strings: the conductor asks for each server's ports, among thousands.
        if records and isinstance(getattr(records[0], attribute), str):
            return [record for record in records if getattr(record, attribute) in wanted]
        return [record for record in records if web.matches(getattr(record, attribute), wanted)]

    def write(self, request: falcon.Request, response: falcon.Response, record: Resource) -> None:
        write_json(response, {self._key: self._view(request, Caller.of(request.env), record)})

    def all_fields(self, record: Resource) -> dict[str, Any]:
        view = {name: getattr(record, attribute) for name, attribute in self._attributes.items()}
        return view | FIXED_FIELDS[self._kind] | {"tags": []}

    def _view(self, request: falcon.Request, caller: Caller, record: Resource) -> dict[str, Any]:
        view = self.all_fields(record)
        if self._kind is SecurityGroup:
            view["shared"] = self.networks.is_shared_with(caller.project_id, record)
        hidden = frozenset() if is_privileged(caller) else PRIVILEGED_FIELDS
        return {
            name: view[name]
            for name in request.get_param_as_list("fields") or view
            if name in view and name not in hidden
        }


class _Networks(_Collection[Network]):
    def on_put_one(self, request: falcon.Request, response: falcon.Response, item_id: str) -> None:
        fields = web.body(request, Renaming, self._key)
        self.write(request, response, self.networks.rename_network(Caller.of(request.env), item_id, fields))


class _Ports(_Collection[Port]):
    def __init__(self, networks: Networks, ports: Ports) -> None:
        super().__init__(networks, "port", Port, NewPort, ports.create, ports.delete)
        self._ports = ports

    def on_put_one(self, request: falcon.Request, response: falcon.Response, item_id: str) -> None:
        condition = re.fullmatch(r"(?:revision_number=([0-9]{1,18}))?", request.get_header("If-Match") or "")
        if not condition:
            raise HttpError(400, "If-Match must read revision_number=N.")
        revision = int(condition[1]) if condition[1] else None
        fields = web.body(request, PortFields, "port")
        self.write(request, response, self._ports.update(Caller.of(request.env), item_id, fields, revision))

    def narrow(self, caller: Caller, records: list[Port], name: str, wanted: list[str]) -> list[Port]:
        if name != "fixed_ips":
            return super().narrow(caller, records, name, wanted)
        for part, _, value in (text.partition("=") for text in wanted):
            if part not in ("ip_address", "subnet_id"):
                raise HttpError(400, "The filter fixed_ips takes ip_address=ADDRESS or subnet_id=ID.")
            records = [port for port in records if any(getattr(address, part) == value for address in port.fixed_ips)]
        return records


class _FloatingIps(_Collection[FloatingIp]):
    def __init__(self, networks: Networks, floating_ips: FloatingIps) -> None:
        super().__init__(networks, "floatingip", FloatingIp, NewFloatingIp, floating_ips.create, floating_ips.delete)
        self._floating_ips = floating_ips
        del self._attributes["floating_port_id"]

    def on_put_one(self, request: falcon.Request, response: falcon.Response, item_id: str) -> None:
        fields = web.body(request, Association, "floatingip")
        self.write(request, response, self._floating_ips.update(Caller.of(request.env), item_id, fields))


class _SecurityGroups(_Collection[SecurityGroup]):
    def __init__(self, networks: Networks, rules: SecurityRules) -> None:
        super().__init__(networks, "security_group", SecurityGroup, New, networks.create_group, networks.delete_group)
        self._rules = rules

    def on_put_one(self, request: falcon.Request, response: falcon.Response, item_id: str) -> None:
        fields = web.body(request, GroupFields, "security_group")
        self.write(request, response, self._rules.update_group(Caller.of(request.env), item_id, fields))

    def all_fields(self, record: SecurityGroup) -> dict[str, Any]:
        rules = (self.networks.store.get(SecurityGroupRule, rule_id) for rule_id in record.security_group_rules)
        shown = [msgspec.structs.asdict(rule) | {"tenant_id": rule.project_id} for rule in rules if rule]
        return super().all_fields(record) | {"security_group_rules": shown}

    def narrow(self, caller: Caller, records: list[SecurityGroup], name: str, wanted: list[str]) -> list[SecurityGroup]:
        if name != "shared":
            return super().narrow(caller, records, name, wanted)
        return [item for item in records if web.matches(self.networks.is_shared_with(caller.project_id, item), wanted)]

    def on_get(self, request: falcon.Request, response: falcon.Response) -> None:
        caller = Caller.of(request.env)
        asked = is_privileged(caller) and (request.get_param("project_id") or request.get_param("tenant_id"))
        if project_id := asked or caller.project_id:
            with self.networks.store.change() as change:
                self.networks.default_group_id(change, project_id)
        super().on_get(request, response)
