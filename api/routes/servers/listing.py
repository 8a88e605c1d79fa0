"""Lists of servers, with their filters and sort keys."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import sqlalchemy as sa

from wharfinger.api.call import Call
from wharfinger.api.list_filters import PATTERN, Pattern, changed_within
from wharfinger.api.paging import SORT_DIRECTION, Paged, sort_order
from wharfinger.api.routes.servers import server_view
from wharfinger.api.routes.servers.server_view import POWER_STATES, STATUSES, TASK_STATUSES
from wharfinger.api.routing import Document, Route
from wharfinger.api.validation import field_types
from wharfinger.api.validation.checks import Check, Choice, Integer, Parsed, Text, WordOr, boolean
from wharfinger.api.validation.schema import Field
from wharfinger.api.versions import NEVER, since
from wharfinger.api.views import View
from wharfinger.apidb.paging import Column, Condition, Criterion, PythonFilter, SortKey, equals
from wharfinger.apidb.records.server import Server, VmState
from wharfinger.apidb.schema.tables import SERVERS, servers
from wharfinger.apidb.servers.disk_limits import ROOT_DEVICE
from wharfinger.common.http.errors import HttpError
from wharfinger.common.http.microversion import ALWAYS, Span, Version
from wharfinger.common.model import Power

T = TypeVar("T")
ToCriteria = Callable[[T], Sequence[Criterion]]

KNOWN_STATUSES = (
    "ACTIVE", "BUILD", "DELETED", "ERROR", "HARD_REBOOT", "MIGRATING", "PASSWORD", "PAUSED", "REBOOT", "REBUILD",
    "RESCUE", "RESIZE", "REVERT_RESIZE", "SHELVED", "SHELVED_OFFLOADED", "SHUTOFF", "SOFT_DELETED", "SUSPENDED",
    "VERIFY_RESIZE",
)  # fmt: skip


class Filter:
    """A query parameter that selects servers.

    Users without allow_all_filters may use it in the microversions `for_all`. Otherwise it is ignored, as in Nova.
    """

    def __init__(
        self, name: str, check: Check[T], to_criteria: ToCriteria[T], for_all: Span = NEVER, versions: Span = ALWAYS
    ) -> None:
        self.name, self.for_all = name, for_all
        self.field = Field(check, versions, name=name)
        self.to_criteria: ToCriteria[Any] = to_criteria


def _is(column: Column) -> ToCriteria[str]:
    return lambda text: [equals(column, text)]


def _matches(column: Column) -> ToCriteria[Pattern]:
    return lambda pattern: pattern.criteria(column)


def _has_address(*, v6: bool) -> ToCriteria[Pattern]:
    def to_criteria(pattern: Pattern) -> list[Criterion]:
        def accepts(vifs: Any) -> bool:
            return any((":" in ip.address) == v6 and pattern.is_in(ip.address) for vif in vifs for ip in vif.ips)

        return [
            *pattern.hints(sa.type_coerce(servers.c.vifs, sa.Text)),
            PythonFilter(servers.c.vifs, pattern.timed(accepts)),
        ]

    return to_criteria


def _tagged(test: Callable[[set[str], Sequence[str]], bool]) -> ToCriteria[set[str]]:
    return lambda requested: [PythonFilter(servers.c.tags, lambda tags: test(requested, tags))]


def _boot_bit(name: str) -> Column:
    """A flag is in the stored JSON only if it is set."""
    return sa.case((sa.func.json_extract(servers.c.boot, f"$.{name}").is_(None), 0), else_=1)


def _boot_flag(name: str) -> ToCriteria[bool]:
    return lambda requested: [_boot_bit(name) == int(requested)]


def _in_second(column: Column) -> ToCriteria[float]:
    return lambda moment: [column >= math.floor(moment), column < math.floor(moment) + 1]


def _all_have(value: object) -> ToCriteria[object]:
    """A filter on a field that has the same value for every server."""
    return lambda requested: [] if requested == value else [sa.false()]


def _has_status(status: str) -> Condition:
    vm_state, task_state = servers.c.vm_state, sa.func.coalesce(servers.c.task_state, "")
    ways = [(vm_state == vm) & (task_state == task) for (vm, task), word in TASK_STATUSES.items() if word == status]
    for state in [state for state, word in STATUSES.items() if word == status]:
        ways.append((vm_state == state) & task_state.not_in([task for vm, task in TASK_STATUSES if vm == state]))
    return sa.or_(sa.false(), *ways)


def _known_status(value: Any, version: Version) -> str:
    return Choice(KNOWN_STATUSES)(value.upper(), version)


def _is_reserved(name: str) -> bool:
    """Such a parameter is treated like an admin's filter: other users may send it, and it is ignored."""
    return name.startswith("_")


def _invalid_filter(name: str) -> HttpError:
    return HttpError(400, f"Invalid filter field: {name[:64]}. Servers cannot be filtered by it.")


def _refused(name: str) -> ToCriteria[str]:
    def refuse(value: str) -> list[Criterion]:
        raise _invalid_filter(name)

    return refuse


STRICT = since("2.75")
NO_FILTERS = (
    "block_device_mapping", "info_cache", "metadata", "pci_devices", "security_groups", "services", "system_metadata",
)  # fmt: skip
TEXT = field_types.TEXT
TAGS = Parsed(Text(0, 4096), lambda text: set(text.split(",")))
FLAG = Parsed(WordOr([""], boolean), bool)
ZONE = sa.case((servers.c.vm_state != VmState.SHELVED_OFFLOADED, sa.func.coalesce(*servers.c["zone", "pinned_zone"])))
LOCKED = sa.case((servers.c.locked_by.is_(None), 0), else_=1)
# Server.shown_power, as its number.
POWER_STATE = sa.case(
    (servers.c.vm_state == VmState.SHELVED_OFFLOADED, POWER_STATES[Power.STOPPED]),
    *((servers.c.power == power, code) for power, code in POWER_STATES.items()),
)
FILTERS = (
    Filter("name", PATTERN, _matches(servers.c.name), ALWAYS),
    Filter("image", TEXT, _is(servers.c.image_id), ALWAYS),
    Filter("flavor", TEXT, _is(servers.c.flavor_id), ALWAYS),
    Filter("reservation_id", TEXT, _is(servers.c.reservation_id), ALWAYS),
    Filter("ip", PATTERN, _has_address(v6=False), ALWAYS),
    Filter("ip6", PATTERN, _has_address(v6=True), since("2.5")),
    Filter("tags", TAGS, _tagged(set.issubset), ALWAYS, since("2.26")),
    Filter("tags-any", TAGS, _tagged(lambda requested, tags: not requested.isdisjoint(tags)), ALWAYS, since("2.26")),
    Filter("not-tags", TAGS, _tagged(lambda requested, tags: not requested.issubset(tags)), ALWAYS, since("2.26")),
    Filter("not-tags-any", TAGS, _tagged(set.isdisjoint), ALWAYS, since("2.26")),
    Filter("locked", boolean, lambda requested: [LOCKED.in_([int(requested)])], ALWAYS, since("2.73")),
    Filter("availability_zone", PATTERN, _matches(ZONE), since("2.83")),
    Filter("config_drive", FLAG, _boot_flag("config_drive"), since("2.83")),
    Filter("key_name", PATTERN, _matches(servers.c.key_name), since("2.83")),
    Filter("created_at", field_types.TIMESTAMP, _in_second(servers.c.created_at), since("2.83")),
    Filter("launched_at", field_types.TIMESTAMP, _in_second(servers.c.launched_at), since("2.83")),
    Filter("terminated_at", field_types.TIMESTAMP, _in_second(servers.c.deleted_at), since("2.83")),
    Filter("power_state", Integer(), lambda number: [POWER_STATE.in_([number])], since("2.83")),
    Filter("task_state", TEXT, _is(servers.c.task_state), since("2.83")),
    Filter("vm_state", TEXT, _is(servers.c.vm_state), since("2.83")),
    Filter("progress", Integer(), _all_have(0), since("2.83")),
    Filter("user_id", TEXT, _is(servers.c.user_id), since("2.83")),
    Filter("hostname", PATTERN, _matches(servers.c.hostname), since("2.90")),
    Filter("access_ip_v4", PATTERN, _matches(servers.c.access_ipv4)),
    Filter("access_ip_v6", PATTERN, _matches(servers.c.access_ipv6)),
    Filter("auto_disk_config", FLAG, _boot_flag("auto_disk_config")),
    Filter("description", PATTERN, _matches(servers.c.description)),
    Filter("display_description", PATTERN, _matches(servers.c.description)),
    Filter("display_name", PATTERN, _matches(servers.c.name)),
    Filter("host", TEXT, _is(servers.c.host)),
    Filter("node", PATTERN, _matches(servers.c.node)),
    Filter("image_ref", TEXT, _is(servers.c.image_id)),
    Filter("launch_index", Integer(), lambda index: [servers.c.launch_index == index]),
    Filter("locked_by", TEXT, _is(servers.c.locked_by)),
    Filter("uuid", TEXT, _is(servers.c.id)),
    *(Filter(name, TEXT, _all_have("")) for name in ("kernel_id", "ramdisk_id")),
    Filter("root_device_name", PATTERN, lambda pattern: [] if pattern.is_in(ROOT_DEVICE) else [sa.false()]),
    *(Filter(name, TEXT, _refused(name)) for name in NO_FILTERS),
)

# A key without a column has the same value for every server.
SORT_KEYS: dict[str, Column | None] = {
    "access_ip_v4": servers.c.access_ipv4,
    "access_ip_v6": servers.c.access_ipv6,
    "availability_zone": ZONE,
    "created_at": servers.c.number,
    "display_description": servers.c.description,
    "display_name": servers.c.name,
    "image_ref": servers.c.image_id,
    "instance_type_id": servers.c.flavor_id,
    "locked": LOCKED,
    "locked_by": servers.c.locked_by,
    "power_state": POWER_STATE,
    "terminated_at": servers.c.deleted_at,
    "uuid": servers.c.id,
    **{name: servers.c[name] for name in ("host", "hostname", "key_name", "launch_index", "launched_at", "node")},
    **{name: servers.c[name] for name in ("project_id", "task_state", "updated_at", "user_id", "vm_state")},
    **{name: _boot_bit(name) for name in ("auto_disk_config", "config_drive")},
    **dict.fromkeys(("kernel_id", "progress", "ramdisk_id", "root_device_name")),
}
IGNORED_SORT_KEYS = (
    "architecture", "cell_name", "cleaned", "default_ephemeral_device", "default_swap_device", "deleted", "deleted_at",
    "disable_terminate", "ephemeral_gb", "ephemeral_key_uuid", "id", "key_data", "launched_on", "memory_mb", "os_type",
    "reservation_id", "root_gb", "shutdown_terminate", "user_data", "vcpus", "vm_mode",
)  # fmt: skip


class ListQuery(Paged, extra=[row.field for row in FILTERS], strict=STRICT):
    sort_dir = Field(SORT_DIRECTION, many=True)
    sort_key = Field(WordOr(IGNORED_SORT_KEYS, Choice(SORT_KEYS)), many=True).changed("2.75", Choice(SORT_KEYS))
    status = Field(Parsed(TEXT, str.upper), many=True).changed("2.38", _known_status)
    all_tenants = Field(Parsed(WordOr([""], boolean), lambda value: value is not False), default=False)
    project_id = Field(TEXT)
    tenant_id = Field(TEXT)
    deleted = Field(FLAG)
    soft_deleted = Field(FLAG)
    changes_since = Field(field_types.TIMESTAMP, name="changes-since")
    changes_before = Field(field_types.TIMESTAMP, since("2.66"), name="changes-before")

    def __init__(self, parameters: Mapping[str, str | list[str]], version: Version) -> None:
        super().__init__({name: value for name, value in parameters.items() if not _is_reserved(name)}, version)


def index(call: Call, query: ListQuery) -> Document:
    return _list(call, query, server_view.SUMMARY, INDEX)


def detail(call: Call, query: ListQuery) -> Document:
    return _list(call, query, server_view.LISTED, DETAIL)


def _list(call: Call, query: ListQuery, view: View[Server], rule: str) -> Document:
    unlimited = call.may("os_compute_api:servers:allow_all_filters")
    if unlimited and STRICT.covers(call.version) and (reserved := sorted(filter(_is_reserved, call.request.params))):
        raise _invalid_filter(reserved[0])
    if query.all_tenants:
        call.authorize(f"{rule}:get_all_tenants")
    scope = sa.true() if query.all_tenants else servers.c.project_id == call.project_id
    criteria: list[Criterion] = [
        scope,
        *_deletion_conditions(call, query, unlimited),
        *changed_within(query.changes_since, query.changes_before, servers.c.updated_at),
    ]
    given = query.as_dict()
    for row in FILTERS:
        if row.name in given and (unlimited or row.for_all.covers(call.version)):
            criteria += row.to_criteria(given[row.name])
    if query.status:
        criteria.append(sa.or_(*map(_has_status, query.status)))
    # An empty ID matches no server. A script whose variable is unset must not get every project's servers.
    project_id = query.tenant_id if query.project_id is None else query.project_id
    if query.all_tenants and project_id is not None:
        criteria.append(equals(servers.c.project_id, project_id))
    if {"host", "node"}.intersection(query.sort_key) and not call.is_admin:
        raise HttpError(403, "Only administrators can sort servers by host or node.")
    order = sort_order(query.sort_key, query.sort_dir, SORT_KEYS, SortKey(servers.c.number, descending=True))
    visible = sa.true() if query.marker and call.is_admin else scope
    page = query.read_page(call, SERVERS, criteria, order, lambda marker: equals(servers.c.id, marker) & visible)
    return {"servers": view.all(call, page), **query.links(call, "servers_links", page, lambda server: server.id)}


def _deletion_conditions(call: Call, query: ListQuery, unlimited: bool) -> list[Condition]:
    """Deleted servers are listed for an admin who asks for them, and for anyone who asks what has changed.

    Soft-deleted ones count as deleted, but anyone may ask for them by their status.
    """
    if query.status == ["DELETED"]:
        if not call.is_admin:
            raise HttpError(403, "Only administrators may list deleted instances")
        return []
    gone, restorable = servers.c.deleted_at.is_not(None), servers.c.vm_state == VmState.SOFT_DELETED
    if unlimited and query.deleted:
        return [gone | restorable if query.soft_deleted is not False else gone]
    asks_for_changes = query.changes_since is not None or query.changes_before is not None
    if asks_for_changes and not (unlimited and query.deleted is not None):
        return []
    requested = "SOFT_DELETED" in query.status or (unlimited and query.soft_deleted)
    return [servers.c.deleted_at.is_(None), *(() if requested else [~restorable])]


INDEX, DETAIL = "os_compute_api:servers:index", "os_compute_api:servers:detail"
ROUTES = [
    Route("GET", "/servers", index, rule=INDEX, query=ListQuery),
    Route("GET", "/servers/detail", detail, rule=DETAIL, query=ListQuery),
]
