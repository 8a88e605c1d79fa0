"""Valid requests, by subject. A round makes the subject's resources, and then sends requests about them."""

import random
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from conformance.nova.differential.exchange import LEGACY, Request
from conformance.nova.differential.mutation import UNKNOWN_ID, mutated

# The first and last microversions, and some at which requests or replies change much.
MINORS = (LEGACY, LEGACY, 1, 1, 10, 19, 26, 37, 47, 53, 57, 64, 75, 83, 90, 96, 100, 104, 104)
KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAINK0gkjvKIjE4sPyEjJoXecfJKqOKwlZC/6S1d6aaixa"
TIMES = ("2020-01-01T00:00:00Z", "2020-1-1T0:0:0", "2020-01-01 00:00:00.5", "2020-01", "2099-01-01T00:00:00+02:00")
SERVER = "/servers/<server>"
# These usually come next. Otherwise a server would spend most of a round in a status that refuses most actions.
UNDONE_BY = {
    "os-stop": ["os-start"],
    "pause": ["unpause"],
    "suspend": ["resume"],
    "rescue": ["unrescue"],
    "shelve": ["unshelve"],
    "lock": ["unlock"],
    "os-resetState": ["reboot", "rebuild"],
    "resize": ["confirmResize", "revertResize"],
    "migrate": ["confirmResize", "revertResize"],
}


class Draw:
    """The random choices for one request."""

    def __init__(self, rng: random.Random, minor: int) -> None:
        self._rng, self.minor = rng, minor

    def one(self, *choices: Any) -> Any:
        return self._rng.choice(choices)

    def some(self, fields: Mapping[str, Any], most: int = 2) -> dict[str, Any]:
        """A few of the fields. Each has a tuple of values to choose from, or one value."""
        names = self._rng.sample(list(fields), self._rng.randint(0, min(most, len(fields))))
        return {name: self.one(*fields[name]) if isinstance(fields[name], tuple) else fields[name] for name in names}

    def since(self, minor: int, fields: Mapping[str, Any], last: int = 999) -> dict[str, Any]:
        """The fields, in the microversions that have them, and now and then in others."""
        return dict(fields) if minor <= self.minor <= last or self._rng.random() < 0.05 else {}

    def get(self, path: str, parameters: Mapping[str, Any] | None = None) -> Request:
        return Request("GET", path, query=tuple(self.some(parameters or {}).items()))


@dataclass(frozen=True)
class Subject:
    requests: Callable[[Draw], Sequence[Request]]
    # The share of the requests that the member sends.
    by_member: float
    # The requests that make its resources, by the word that stands for each one's ID. Other keys are only labels.
    setup: Mapping[str, Request] = field(default_factory=dict)
    # Sent after each accepted change, to compare its effect.
    probes: Sequence[Request] = ()
    minors: Sequence[int] = MINORS
    round_length: int = 50

    def draw(self, rng: random.Random, previous: Request | None = None) -> Request:
        minor, user = rng.choice(self.minors), "member" if rng.random() < self.by_member else "admin"
        choices = self.requests(Draw(rng, max(minor, 1)))
        if previous and previous.action in UNDONE_BY and rng.random() < 0.8:
            choices = [request for request in choices if request.action in UNDONE_BY[previous.action]] or choices
        request = replace(rng.choice(choices), minor=minor, user=user)
        return mutated(request, rng) if rng.random() < 0.5 else request


def _new_flavor(name: str, size: int, **more: Any) -> Request:
    fields = {"id": name, "name": name, "vcpus": size, "ram": 64 * size, "disk": size}
    return Request("POST", "/flavors", {"flavor": fields | more})


def _flavors(draw: Draw) -> list[Request]:
    path = f"/flavors/{draw.one('small', 'small', 'private', 'private', 'new')}"
    optional = {"swap": (0, 1), "OS-FLV-EXT-DATA:ephemeral": 1, "os-flavor-access:is_public": (True, False)}
    optional |= draw.since(1, {"rxtx_factor": (2, "1.5")}, 101) | draw.since(55, {"description": "text"})
    specs = {"key": ("value", 1), "hw:cpu_policy": "shared", "hw:cpu_cores": "2", "hw:unknown": "1"}
    specs |= {"resources:VCPU": "1", "trait:CUSTOM_A": "required", "capabilities:cpu_info:arch": "x86_64"}
    filters = {"is_public": ("true", "false", "none"), "minRam": "100", "minDisk": "2", "limit": ("0", "1", "9")}
    filters |= {"marker": "small", "sort_key": ("name", "memory_mb"), "sort_dir": "desc", "name": "sm"}
    tenant = {"tenant": draw.one("<member's project>", "<admin's project>")}
    return [
        *[_new_flavor(draw.one("new", "newer", "newest", "small"), draw.one(3, 4), **draw.some(optional))] * 3,
        *[draw.get(draw.one("/flavors", "/flavors/detail"), filters)] * 3,
        draw.get(path + draw.one("", "/os-extra_specs", "/os-extra_specs/key", "/os-flavor-access")),
        Request("PUT", path, {"flavor": {"description": draw.one("text", None)}}),
        *[Request("POST", f"{path}/os-extra_specs", {"extra_specs": draw.some(specs)})] * 2,
        Request("PUT", f"{path}/os-extra_specs/key", {"key": "other"}),
        Request("POST", f"{path}/action", {draw.one("addTenantAccess", "removeTenantAccess"): tenant}),
        Request("DELETE", draw.one("/flavors/new", f"{path}/os-extra_specs/key")),
    ]


def _keypairs(draw: Draw) -> list[Request]:
    name, owner = draw.one("key", "key-2", "key 3", "me@pc"), draw.since(10, {"user_id": ("<member>", "<admin>")})
    text = draw.one(KEY, f"{KEY} me@pc\n", f"{KEY} me\n# A comment\n{KEY} you", f"# A comment\n{KEY}")
    optional = draw.some(owner | draw.since(2, {"type": ("ssh", "ssh", "x509")}))
    return [
        *[Request("POST", "/os-keypairs", {"keypair": {"name": name, "public_key": text, **optional}})] * 3,
        draw.get("/os-keypairs", owner | {"limit": ("0", "1"), "marker": "key"}),
        draw.get(f"/os-keypairs/{name}", owner),
        Request("DELETE", f"/os-keypairs/{name}", query=tuple(draw.some(owner).items())),
    ]


def _groups(draw: Draw) -> list[Request]:
    policy = draw.one("affinity", "anti-affinity", "soft-affinity", "soft-anti-affinity")
    rules = draw.some({"rules": ({"max_server_per_host": 2}, {})})
    group = {"name": "other"} | ({"policy": policy, **rules} if draw.minor >= 64 else {"policies": [policy]})
    return [
        *[Request("POST", "/os-server-groups", {"server_group": group})] * 3,
        draw.get("/os-server-groups", {"all_projects": "1", "limit": ("0", "99"), "offset": ("0", "99")}),
        Request(draw.one("GET", "GET", "DELETE"), f"/os-server-groups/{draw.one('<group>', UNKNOWN_ID, 'name')}"),
    ]


def _aggregates(draw: Draw) -> list[Request]:
    path = f"/os-aggregates/{draw.one(*['<aggregate>'] * 4, *['<zoned>'] * 4, '999999', 'name')}"
    fields = {"name": ("a", "b", "c"), "availability_zone": ("east", "west", None)}
    metadata = draw.some({"key": ("value", None), "availability_zone": ("east", "west", None)})
    host = {"host": draw.one("host1", "host2")}
    return [
        Request("POST", "/os-aggregates", {"aggregate": {"name": draw.one("d", "e", "f"), **draw.some(fields)}}),
        Request("PUT", path, {"aggregate": draw.some(fields)}),
        Request("POST", f"{path}/action", {"set_metadata": {"metadata": metadata}}),
        *[Request("POST", f"{path}/action", {draw.one("add_host", "add_host", "remove_host"): host})] * 2,
        draw.one(*map(draw.get, (path, "/os-aggregates", "/os-availability-zone")), Request("DELETE", path)),
    ]


def _quotas(draw: Draw) -> list[Request]:
    project = draw.one("<member's project>", "<member's project>", "<admin's project>")
    path, user = f"/os-quota-sets/{project}", {"user_id": "<member>"}
    limits: dict[str, Any] = dict.fromkeys(("instances", "cores", "key_pairs", "server_groups"), (-1, 0, 5, 200))
    limits |= {"force": (True, False)} | draw.since(1, {"injected_files": 3}, 56) | draw.since(1, {"fixed_ips": 3}, 35)
    return [
        *[Request("PUT", path, {"quota_set": draw.some(limits)}, tuple(draw.some(user).items()))] * 3,
        *[draw.get(path + draw.one("", "/detail", "/defaults"), user)] * 2,
        Request("DELETE", path, query=tuple(draw.some(user).items())),
        draw.get("/limits", {"tenant_id": project, "reserved": "1"}),
        draw.get("/os-quota-class-sets/default"),
    ]


def _services(draw: Draw) -> list[Request]:
    changes = {"status": ("enabled", "disabled"), "disabled_reason": "repair", "forced_down": (True, False)}
    named = {"host": "host1", "binary": "nova-compute"}
    by_id = [Request("PUT", "/os-services/<service>", draw.some(changes) or {"status": "disabled"})] * 3
    by_name = [
        Request("PUT", f"/os-services/{draw.one('enable', 'disable')}", named),
        Request("PUT", "/os-services/disable-log-reason", named | {"disabled_reason": "repair"}),
        Request("PUT", "/os-services/force-down", named | {"forced_down": draw.one(True, False)}),
    ]
    return [
        *(by_id if draw.minor >= 53 else by_name),
        Request("GET", "/os-services", query=(("host", "host1"), *draw.some({"binary": "nova-compute"}).items())),
        Request("DELETE", f"/os-services/{draw.one(UNKNOWN_ID, '999999', 'name')}"),
        draw.get(f"/os-hypervisors/{draw.one(UNKNOWN_ID, '999999', 'host1/search', 'host1/servers', 'none/search')}"),
        draw.get("/os-hypervisors", {"hypervisor_hostname_pattern": ("host1", "none"), "marker": UNKNOWN_ID}),
        Request("GET", "/os-hypervisors", query=(("hypervisor_hostname_pattern", "host1"), ("limit", "9"))),
    ]


def _descriptive(draw: Draw) -> dict[str, Any]:
    fields = {"name": "new name", "accessIPv4": "192.0.2.1", "accessIPv6": "2001:DB8::1", "OS-DCF:diskConfig": "AUTO"}
    return fields | draw.since(19, {"description": ("text", None)}) | draw.since(90, {"hostname": ("web", "a.b")})


def _new_server(minor: int = 104, hints: Mapping[str, Any] | None = None, **more: Any) -> Request:
    server = {"name": "vm", "imageRef": "<image>", "flavorRef": "small"} | ({"networks": "none"} if minor >= 37 else {})
    return Request("POST", "/servers", {"server": server | more, **(hints or {})}, user="member")


def _creation(draw: Draw) -> list[Request]:
    fields = _descriptive(draw) | {"metadata": {"key": "value"}, "key_name": "key", "user_data": "aGk="}
    fields |= {"config_drive": (True, False), "adminPass": "secret", "availability_zone": ("nova", "nova:host1")}
    fields |= {"min_count": 1, "max_count": (1, 2), "return_reservation_id": True, "flavorRef": ("private", "diskless")}
    fields |= draw.since(52, {"tags": ["a", "b"]}) | draw.since(74, {"host": "host1", "hypervisor_hostname": "host1"})
    fields |= draw.since(1, {"personality": [{"path": "/a", "contents": "aGk="}]}, 56)
    hints = draw.some({"os:scheduler_hints": ({"group": "<group>"}, {"custom": "a"}, {})}, 1)
    return [_new_server(draw.minor, hints, **draw.some(fields, 3))]


def _edits(draw: Draw) -> list[Request]:
    zone = draw.since(104, {"pinned_availability_zone": ("nova", "east", None)})
    metadata = {"metadata": draw.some({"key": "value", "other key": ""})}
    return [
        *[Request("PUT", SERVER, {"server": draw.some(_descriptive(draw) | zone)})] * 3,
        Request(draw.one("PUT", "POST"), f"{SERVER}/metadata", metadata),
        Request("PUT", f"{SERVER}/metadata/key", {"meta": {"key": "other"}}),
        Request(draw.one("GET", "DELETE"), f"{SERVER}/{draw.one('metadata/key', 'tags/a', 'tags')}"),
        Request("PUT", f"{SERVER}/tags", {"tags": draw.one([], ["a"], ["b", "a", "b"])}),
        Request("PUT", f"{SERVER}/tags/{draw.one('a', 'a,b', 'é', 'x' * 61)}"),
    ]


def _actions(draw: Draw) -> list[Request]:
    host = draw.one("host1", "host2", "none")
    rebuild = _descriptive(draw) | {"metadata": {"key": "value"}, "adminPass": "secret", "preserve_ephemeral": False}
    rebuild |= draw.since(54, {"key_name": ("key", None)}) | draw.since(57, {"user_data": ("aGk=", None)})
    live = {"host": draw.one(None, host), "block_migration": False} | draw.since(1, {"disk_over_commit": False}, 24)
    bodies: dict[str, Any] = {
        **dict.fromkeys(("os-stop", "os-start", "pause", "unpause", "suspend", "resume", "unrescue", "unlock")),
        **dict.fromkeys(("confirmResize", "revertResize", "shelve", "shelveOffload", "restore", "injectNetworkInfo")),
        "lock": draw.some(draw.since(73, {"locked_reason": "audit"})) or None,
        "reboot": {"type": draw.one("SOFT", "HARD")},
        "rescue": draw.some({"adminPass": "secret", "rescue_image_ref": "<image>"}),
        "rebuild": {"imageRef": "<image>", **draw.some(rebuild)},
        "resize": {"flavorRef": draw.one("small", "large", "large", "private", "diskless")},
        "migrate": draw.some(draw.since(56, {"host": host})) or None,
        "os-migrateLive": live | draw.some(draw.since(30, {"force": True}, 67)),
        "evacuate": draw.some({"host": host}) | draw.since(1, {"onSharedStorage": False}, 13),
        "unshelve": draw.some(draw.since(77, {"availability_zone": "nova"}) | draw.since(91, {"host": host})) or None,
        "createImage": {"name": "snapshot", **draw.some({"metadata": {"key": "value"}})},
        "createBackup": {"name": "backup", "backup_type": "daily", "rotation": 1},
        "os-resetState": {"state": draw.one("active", "error")},
    }
    actions = [Request("POST", f"{SERVER}/action", {action: body}) for action, body in bodies.items()]
    return [*actions, *(draw.one(*_edits(draw)) for _ in range(5))]


def _evacuations(draw: Draw) -> list[Request]:
    """The server's host is forced down, so the other moves are refused."""
    fields = {"host": ("host1", "host2", "host2", "none"), "adminPass": "secret"} | draw.since(29, {"force": True}, 67)
    evacuate = {"evacuate": draw.some(fields) | draw.since(1, {"onSharedStorage": False}, 13)}
    others = [request for request in _actions(draw) if request.action in ("resize", "migrate", "os-migrateLive")]
    return [*[Request("POST", f"{SERVER}/action", evacuate)] * 4, *others]


def _devices(draw: Draw) -> list[Request]:
    """The clouds have no network, no volume and no console proxy, so most of these requests are refused."""
    interface = {"net_id": UNKNOWN_ID, "port_id": UNKNOWN_ID, "fixed_ips": [{"ip_address": "192.0.2.1"}]}
    tag = draw.since(49, {"tag": "data"})
    volume = {"volumeId": UNKNOWN_ID, **draw.some({"device": "/dev/vdb"} | tag)}
    volume |= draw.some(draw.since(79, {"delete_on_termination": True}))
    protocol, kind = draw.one(("vnc", "novnc"), ("serial", "serial"), ("spice", "spice-html5"), ("vnc", "serial"))
    event = {"name": draw.one("network-changed", "network-vif-plugged", "volume-extended", "power-update")}
    event |= {"server_uuid": draw.one("<server>", UNKNOWN_ID), **draw.some({"tag": UNKNOWN_ID, "status": "failed"})}
    bodies: dict[str, Any] = {
        "os-getVNCConsole": {"type": "novnc"},
        "os-getSerialConsole": {"type": "serial"},
        "os-getSPICEConsole": {"type": "spice-html5"},
        "os-getConsoleOutput": draw.some({"length": (1, -1, None)}),
        draw.one("addSecurityGroup", "removeSecurityGroup"): {"name": "none"},
        draw.one("addFloatingIp", "removeFloatingIp"): {"address": "192.0.2.1"},
        draw.one("lock", "unlock", "unlock"): None,
    }
    return [
        *(Request("POST", f"{SERVER}/action", {action: body}) for action, body in bodies.items()),
        *[Request("POST", f"{SERVER}/os-interface", {"interfaceAttachment": draw.some(interface | tag)})] * 3,
        *[Request("POST", f"{SERVER}/os-volume_attachments", {"volumeAttachment": volume})] * 2,
        Request("PUT", f"{SERVER}/os-volume_attachments/{UNKNOWN_ID}", {"volumeAttachment": volume}),
        Request(
            draw.one("GET", "DELETE"), f"{SERVER}/{draw.one('os-interface', 'os-volume_attachments')}/{UNKNOWN_ID}"
        ),
        draw.get(f"{SERVER}/os-volume_attachments", {"limit": ("0", "1"), "offset": "1"}),
        *[Request("POST", f"{SERVER}/remote-consoles", {"remote_console": {"protocol": protocol, "type": kind}})] * 2,
        draw.get(f"/os-console-auth-tokens/{UNKNOWN_ID}"),
        *[Request("POST", "/os-server-external-events", {"events": [event]})] * 2,
    ]


def _proxies(draw: Draw) -> list[Request]:
    """The clouds have one image. The other services have nothing."""
    image = f"/images/{draw.one('<image>', '<image>', UNKNOWN_ID)}"
    filters = {"name": ("fake", "none"), "status": "ACTIVE", "limit": ("1", "9")}
    kinds = ("networks", "tenant-networks", "floating-ips", "security-groups", "volumes", "snapshots")
    collection = f"/os-{draw.one(*kinds)}"
    rule = {"parent_group_id": UNKNOWN_ID, "ip_protocol": "tcp", "from_port": 22, "to_port": 22, "cidr": "0.0.0.0/0"}
    return [
        draw.get(draw.one("/images", "/images/detail"), filters),
        draw.get(image + draw.one("", "/metadata", "/metadata/none")),
        Request("PUT", f"/images/{UNKNOWN_ID}/metadata", {"metadata": {"key": "value"}}),
        draw.get(collection.replace("security-groups", "floating-ip-pools"), {"limit": "1", "offset": "1"}),
        *[Request(draw.one("GET", "DELETE"), f"{collection}/{draw.one(UNKNOWN_ID, UNKNOWN_ID, 'name')}")] * 2,
        Request("POST", "/os-floating-ips", {"pool": "none"}),
        Request("POST", "/os-security-group-rules", {"security_group_rule": rule}),
        Request("PUT", f"/os-security-groups/{UNKNOWN_ID}", {"security_group": {"name": "a", "description": "b"}}),
        Request("POST", "/os-snapshots", {"snapshot": {"volume_id": UNKNOWN_ID, **draw.some({"force": True})}}),
    ]


def _lists(draw: Draw) -> list[Request]:
    # Before 2.26, an admin's tag filter fails inside Nova, which then treats the cell as down and lists nothing.
    tag_filters = ("tags", "tags-any", "not-tags", "not-tags-any") if draw.minor >= 26 else ()
    filters: dict[str, Any] = {"name": ("vm", "^v.$", "b"), "status": ("ACTIVE", "error", "DELETED"), "flavor": "small"}
    filters |= {"image": "<image>", "limit": ("0", "1"), "marker": "<server>", "changes-before": TIMES}
    filters |= {"sort_key": ("display_name", "created_at", "vcpus"), "sort_dir": "asc", "locked": "false"}
    filters |= dict.fromkeys(tag_filters, ("a", "a,c"))
    filters |= {"key_name": "key", "vm_state": "active", "power_state": "1", "config_drive": "True", "progress": "0"}
    filters |= {"availability_zone": "nova", "hostname": "vm", "user_id": "<member>", "uuid": "<server>", "ip": "10"}
    filters |= {
        "description": "text",
        "launch_index": "0",
        "_context": "a",
        "auto_disk_config": "True",
        "created_at": TIMES[0],
    }
    # Deleted servers are those of earlier rounds, which need not be the same.
    listed = draw.get(draw.one("/servers", "/servers/detail"), filters | {"status": ("ACTIVE", "error")})
    scope = (("all_tenants", "1"), ("project_id", "<member's project>"), ("deleted", "false"))
    history = {"changes-since": TIMES, "changes-before": TIMES, "limit": "1", "marker": UNKNOWN_ID}
    parts = ("", "/ips", "/ips/none", "/metadata", "/migrations", "/migrations/1", "/os-server-password", "/topology")
    return [
        *[listed] * 4,
        *[Request("GET", listed.path, query=listed.query + scope)] * 2,
        draw.get(SERVER + draw.one(*parts, "/os-interface", "/os-volume_attachments", "/os-security-groups")),
        draw.get(f"{SERVER}/os-instance-actions", history),
        draw.get("/os-migrations", history | {"instance_uuid": "<server>", "migration_type": "resize"}),
        draw.get(f"/os-simple-tenant-usage/{UNKNOWN_ID}", {"start": TIMES, "end": TIMES, "limit": "1"}),
    ]


_FLAVORS = {
    "small": _new_flavor("small", 1),
    "private": _new_flavor("private", 2, **{"os-flavor-access:is_public": False}),
}
_GROUP = Request("POST", "/os-server-groups", {"server_group": {"name": "a", "policy": "affinity"}}, user="member")
_HOST2 = {"host": "host2", "binary": "nova-compute"}
_FOR_SERVERS = _FLAVORS | {
    # So both clouds put new servers on the same host.
    "disable": Request("PUT", "/os-services/disable", _HOST2, minor=52),
    "large": _new_flavor("large", 3),
    "diskless": _new_flavor("diskless", 1, disk=0),
    "key": Request("POST", "/os-keypairs", {"keypair": {"name": "key", "public_key": KEY}}, user="member"),
    "<group>": _GROUP,
}
_ONE_SERVER = _FOR_SERVERS | {"<server>": _new_server()}
_MOVABLE = _ONE_SERVER | {"enable": Request("PUT", "/os-services/enable", _HOST2, minor=52)}
_DOWN = {"host": "host1", "binary": "nova-compute", "forced_down": True}
_STRANDED = _MOVABLE | {"force down": Request("PUT", "/os-services/force-down", _DOWN, minor=52)}
_SECOND = _new_server(name="db", tags=["a", "b"], key_name="key", description="text", flavorRef="large")
_AGGREGATES = {
    "<aggregate>": Request("POST", "/os-aggregates", {"aggregate": {"name": "a"}}),
    "<zoned>": Request("POST", "/os-aggregates", {"aggregate": {"name": "b", "availability_zone": "east"}}),
}
_NEWEST_FIRST = (("sort_key", "created_at"), ("sort_key", "launch_index"), *[("sort_dir", "desc")] * 2)
_NEWEST = Request("GET", "/servers/detail", query=(("all_tenants", "1"), ("limit", "1"), *_NEWEST_FIRST))

_KEYS = [Request("GET", "/os-keypairs", user=user) for user in ("admin", "member")]
_ALL_GROUPS = Request("GET", "/os-server-groups", query=(("all_projects", "1"),))
_QUOTAS = [Request("GET", f"/os-quota-sets/<{user}'s project>", minor=1) for user in ("admin", "member")]
_SHOW = Request("GET", SERVER)
_HISTORY = Request("GET", f"{SERVER}/os-instance-actions/<request>")
_MIGRATIONS = Request("GET", "/os-migrations")

SUBJECTS = {
    "flavors": Subject(_flavors, 0.2, _FLAVORS, [Request("GET", "/flavors/detail", query=(("is_public", "none"),))]),
    "keypairs": Subject(_keypairs, 0.5, probes=_KEYS),
    "groups": Subject(_groups, 0.5, {"<group>": _GROUP}, [_ALL_GROUPS]),
    "aggregates": Subject(_aggregates, 0.1, _AGGREGATES, [Request("GET", "/os-aggregates")]),
    "quotas": Subject(_quotas, 0.2, probes=_QUOTAS),
    "services": Subject(_services, 0.1, probes=[Request("GET", "/os-services", query=(("host", "host1"),))]),
    "proxies": Subject(_proxies, 0.5, minors=(LEGACY, 1, 1, 10, 35, 35, 36, 39)),
    "lists": Subject(_lists, 0.6, _ONE_SERVER | {"<second>": _SECOND}),
    "edits": Subject(_edits, 0.7, _ONE_SERVER, [_SHOW]),
    "devices": Subject(_devices, 0.5, _ONE_SERVER, [_SHOW]),
    "creation": Subject(_creation, 0.7, _FOR_SERVERS, [_NEWEST]),
    "actions": Subject(_actions, 0.4, _MOVABLE, [_SHOW, _HISTORY, _MIGRATIONS]),
    "evacuation": Subject(_evacuations, 0.1, _STRANDED, [_SHOW, _HISTORY, _MIGRATIONS], round_length=8),
}
