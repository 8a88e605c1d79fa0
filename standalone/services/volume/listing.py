"""Filtering, sorting and paging a list, with Cinder's query parameters."""

import ast
import functools
import urllib.parse
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import Any, TypeVar

import falcon

from wharfinger.common.http.auth import Caller
from wharfinger.common.http.errors import HttpError
from wharfinger.standalone.services import web
from wharfinger.standalone.services.records import Attachment, Snapshot, Volume
from wharfinger.standalone.services.volume.volumes import is_privileged

Item = TypeVar("Item", Volume, Snapshot, Attachment)

MAX_PAGE = 1000
NOT_FILTERS = frozenset(
    {"all_tenants", "project_id", "limit", "marker", "offset", "sort", "sort_key", "sort_dir", "with_count"}
)
# The field that each of these filters and sort keys is about.
ALIASES = {"display_name": "name", "instance_id": "instance", "attach_status": "status"}


def in_scope(request: falcon.Request, caller: Caller) -> Callable[[Volume | Snapshot], bool]:
    """A list has the caller's project, unless an admin asks for another one or for all."""
    web.require_role(caller, "list volumes and snapshots", "reader", "service")
    project_id = caller.project_id
    if is_privileged(caller) and request.get_param_as_bool("all_tenants"):
        project_id = request.get_param("project_id")
    return lambda item: project_id in (None, item.project_id)


def listed(
    request: falcon.Request, key: str, items: Iterable[Item], fields: Collection[str], view: Callable[[Item], object]
) -> dict[str, Any]:
    """`items` are oldest first. They can be filtered and sorted by `fields`."""
    filters = [_filter(request, name, fields) for name in request.params if name not in NOT_FILTERS]
    found = [item for item in items if all(passes(item) for passes in filters)]
    count = len(found)
    found.reverse()
    for name, is_descending in reversed(_sort_order(request, fields)):
        found.sort(key=functools.partial(_sortable, name), reverse=is_descending)
    offset = request.get_param_as_int("offset", min_value=0) or 0
    shown, following = web.page(found[offset:], request, MAX_PAGE, MAX_PAGE)
    document: dict[str, Any] = {key: [view(item) for item in shown]}
    if following:
        query = [pair for pair in urllib.parse.parse_qsl(following) if pair[0] != "offset"]
        url = f"{request.prefix}{request.path}?{urllib.parse.urlencode(query)}"
        document[f"{key}_links"] = [{"rel": "next", "href": url}]
    return document | ({"count": count} if request.get_param_as_bool("with_count") else {})


def _filter(request: falcon.Request, parameter: str, fields: Collection[str]) -> Callable[[Any], bool]:
    name, wanted = _field(parameter.removesuffix("~"), fields), request.get_param(parameter) or ""
    if name == "metadata":
        pairs = _dictionary(wanted).items()
        return lambda item: pairs <= item.metadata.items()
    if parameter.endswith("~"):
        return lambda item: wanted.lower() in str(getattr(item, name) or "").lower()
    return lambda item: web.matches(getattr(item, name), [wanted])


def _dictionary(text: str) -> dict[str, str]:
    """Clients send a Python literal, or JSON."""
    try:
        return web.parse(ast.literal_eval(text), dict[str, str])
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        raise HttpError(400, "The filter metadata must be a dictionary.") from None


def _sort_order(request: falcon.Request, fields: Collection[str]) -> Sequence[tuple[str, bool]]:
    text = request.get_param("sort")
    if not text and (key := request.get_param("sort_key")):
        text = f"{key}:{request.get_param('sort_dir') or ''}"
    order = [part.strip().partition(":") for part in text.split(",")] if text else []
    if any(direction not in ("", "asc", "desc") for _, _, direction in order):
        raise HttpError(400, "A sort direction must be asc or desc.")
    sortable = [name for name in fields if name != "metadata"]
    return [(_field(name, sortable), direction != "asc") for name, _, direction in order]


def _field(name: str, fields: Collection[str]) -> str:
    if (field := ALIASES.get(name, name)) not in fields:
        raise HttpError(400, f"Invalid filter or sort key {name}. Use one of {', '.join(fields)}.")
    return field


def _sortable(name: str, item: object) -> tuple[bool, object]:
    value = getattr(item, name)
    return value is not None, value
