"""The requested destination of new servers: zone, host, server group and scheduler hints."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import msgspec

from wharfinger.api.call import Call
from wharfinger.api.errors import not_found
from wharfinger.api.validation import field_types
from wharfinger.api.validation.checks import Invalid, ListOf, Nullable, Parsed, Unsupported, anything
from wharfinger.api.validation.schema import Field, Object
from wharfinger.apidb.catalog.server_groups import match_groups
from wharfinger.apidb.hosts.zones import zone_exists, zone_of_node
from wharfinger.apidb.schema.tables import SERVERS
from wharfinger.common.http.errors import HttpError
from wharfinger.common.http.microversion import Version

HINT_BYTES = 65536
MAX_HINT_VALUES = 1024
MAX_HINT_SERVERS = 256
AFFINITY_HINTS = ("same_host", "different_host")


def _server_ids(value: Any, version: Version) -> list[str]:
    return ListOf(field_types.UUID, MAX_HINT_SERVERS)(value if isinstance(value, list) else [value], version)


def _group(value: Any, version: Version) -> str | None:
    """Clients that let any hint be repeated send a list of one."""
    if value in (None, "", []):
        return None
    (group,) = ListOf(field_types.NAME, maximum=1, minimum=1)(value, version) if isinstance(value, list) else [value]
    return field_types.NAME(group, version)


class _Hints(Object, others=anything):
    """A hint that is not named here is for whichever plugin knows it, and may have any form."""

    group = Field(_group)
    same_host = Field(Nullable(_server_ids))
    different_host = Field(Nullable(_server_ids))
    target_cell = Field(Unsupported("placing by cell"))
    different_cell = Field(Unsupported("placing by cell"))
    build_near_host_ip = Field(Unsupported("placing by address"))
    cidr = Field(Unsupported("placing by address"))
    query = Field(Unsupported("placing by a JSON query"))


def _check_size(hints: _Hints) -> dict[str, Any]:
    """Limit the hints: each server stores them, and each value takes time whenever the server is shown."""
    given = hints.as_dict()
    if sum(len(hint) if isinstance(hint, list) and hint else 1 for hint in given.values()) > MAX_HINT_VALUES:
        raise Invalid(f"must have at most {MAX_HINT_VALUES} values")
    if len(msgspec.json.encode(given)) > HINT_BYTES:
        raise Invalid(f"must have at most {HINT_BYTES} bytes")
    return given


SCHEDULER_HINTS = Parsed(_Hints, _check_size)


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
