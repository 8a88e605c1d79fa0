"""The requested destination of new servers: zone, host, server group and scheduler hints."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import msgspec

from wharfinger.api.call import Call
from wharfinger.api.errors import not_found
from wharfinger.api.validation import field_types
from wharfinger.api.validation.checks import Invalid, ListOf, Nullable, Parsed, Text, anything
from wharfinger.api.validation.schema import Field, Object
from wharfinger.apidb.catalog.server_groups import match_groups
from wharfinger.apidb.hosts.zones import zone_exists, zone_of_node
from wharfinger.apidb.schema.tables import SERVERS
from wharfinger.common.http.errors import HttpError
from wharfinger.common.http.microversion import Version
from wharfinger.common.scheduler_hints import network_near, parse_query

HINT_BYTES = 65536
MAX_HINT_VALUES = 1024
MAX_HINT_SERVERS = 256
MAX_QUERY_LENGTH = 8192
AFFINITY_HINTS = ("same_host", "different_host")


def _server_ids(value: Any, version: Version) -> list[str]:
    return ListOf(field_types.UUID, MAX_HINT_SERVERS)(value if isinstance(value, list) else [value], version)


def _group(value: Any, version: Version) -> str | None:
    """Clients that let any hint be repeated send a list of one."""
    if value in (None, "", []):
        return None
    (group,) = ListOf(field_types.NAME, maximum=1, minimum=1)(value, version) if isinstance(value, list) else [value]
    return field_types.NAME(group, version)


def _unless_empty(check: Callable[[Any, Version], Any]) -> Callable[[Any, Version], Any]:
    return lambda value, version: None if value in (None, "", [], {}) else check(value, version)


def _cell_names(value: Any, version: Version) -> Any:
    return (ListOf(field_types.TEXT, MAX_HINT_VALUES) if isinstance(value, list) else field_types.TEXT)(value, version)


def _query(value: Any, version: Version) -> str:
    text = Text(1, MAX_QUERY_LENGTH)(value, version)
    try:
        parse_query(text)
    except ValueError as error:
        raise Invalid(str(error)) from None
    return text


class _Hints(Object, others=anything):
    """A hint that is not named here is for whichever plugin knows it, and may have any form."""

    group = Field(_group)
    same_host = Field(Nullable(_server_ids))
    different_host = Field(Nullable(_server_ids))
    # As in Nova, no built-in filter reads these two.
    target_cell = Field(_unless_empty(field_types.NAME))
    different_cell = Field(_unless_empty(_cell_names))
    build_near_host_ip = Field(_unless_empty(field_types.IP_ADDRESS))
    cidr = Field(_unless_empty(Text(2, 40, r"/[0-9a-f.:]+", must="be a prefix length, such as /24")))
    query = Field(_unless_empty(_query))


def _check_size(hints: _Hints) -> dict[str, Any]:
    """Limit the hints: each server stores them, and each value takes time whenever the server is shown."""
    given = hints.as_dict()
    if sum(len(hint) if isinstance(hint, list) and hint else 1 for hint in given.values()) > MAX_HINT_VALUES:
        raise Invalid(f"must have at most {MAX_HINT_VALUES} values")
    if len(msgspec.json.encode(given)) > HINT_BYTES:
        raise Invalid(f"must have at most {HINT_BYTES} bytes")
    return given


def _check_network(given: dict[str, Any]) -> dict[str, Any]:
    if address := given.get("build_near_host_ip"):
        try:
            network_near(address, given.get("cidr"))
        except ValueError:
            raise Invalid("must be a prefix length for the address in build_near_host_ip", "cidr") from None
    return given


SCHEDULER_HINTS = Parsed(Parsed(_Hints, _check_size), _check_network)


class Destination(NamedTuple):
    zone: str | None
    host: str | None
    node: str | None
    # True skips the scheduler's filters.
    forced: bool


def requested_destination(
    call: Call, availability_zone: str | None, named_host: str | None = None, named_node: str | None = None
) -> Destination:
    parts = [part.strip() or None for part in (availability_zone or "").split(":")]
    if len(parts) > 3:
        raise HttpError(400, "availability_zone must be ZONE, ZONE:HOST, ZONE:HOST:NODE or ZONE::NODE.")
    zone, host, node = [*parts, None, None][:3]
    zone = zone or call.settings.schedule_zone
    if forced := bool(host or node):
        call.authorize("os_compute_api:servers:create:forced_host")
    if named_host or named_node:
        call.authorize("compute:servers:create:requested_destination")
        if forced:
            raise HttpError(400, "A host must be given either in availability_zone or in host and hypervisor_hostname.")
        host, node = named_host, named_node
    if host or node:
        its_zone = call.read(zone_of_node, host, node, call.settings.default_zone)
        if its_zone is None:
            raise not_found("Compute host", ":".join(filter(None, (host, node))), 400)
        if forced:
            # Pinned to a zone that it is not in, the server could never be resized in place.
            return Destination(its_zone if zone else None, host, node, forced)
    if zone and not call.read(zone_exists, zone, call.settings.default_zone):
        raise HttpError(400, "The requested availability zone is not available")
    return Destination(zone, host, node, forced)


def scheduler_hints(call: Call, hints: Mapping[str, Any]) -> dict[str, Any]:
    """The request's hints, with the group as its ID. Names that begin with _nova are reserved, and are dropped."""
    given = {name: hint for name, hint in hints.items() if hint is not None and not name.startswith("_nova")}
    if "group" in given:
        given["group"] = _group_id(call, given["group"])
    if server_ids := {server_id for name in AFFINITY_HINTS for server_id in given.get(name, ())}:
        _check_visible(call, server_ids)
    return given


def _group_id(call: Call, id_or_name: str) -> str:
    groups = call.read(match_groups, call.project_id, id_or_name)
    if not groups:
        raise not_found("Instance group", id_or_name, 400)
    if len(groups) > 1:
        raise HttpError(400, f"More than one server group is named {id_or_name}. Give the group's ID.")
    return groups[0].id


def _check_visible(call: Call, server_ids: set[str]) -> None:
    """Otherwise anyone who learnt a server's ID could have a guest put beside it."""
    found = call.read(SERVERS.having, "id", server_ids)
    if unknown := server_ids - {server.id for server in found if server.project_id == call.project_id or call.is_admin}:
        raise not_found("Instance", min(unknown), 400)
