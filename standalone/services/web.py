"""Helpers shared by the APIs: reading bodies, checking roles, filtering and paging."""

import urllib.parse
from collections.abc import Iterable, Sequence
from typing import Annotated, Any, TypeVar

import falcon
import msgspec

from wharfinger.common.http import app
from wharfinger.common.http.auth import Caller
from wharfinger.common.http.errors import HttpError
from wharfinger.standalone.services.records import Record

T = TypeVar("T")
R = TypeVar("R", bound=Record)

App = falcon.App[falcon.Request, falcon.Response]
Text = Annotated[str, msgspec.Meta(max_length=255)]

MAX_BODY_BYTES = 112 * 1024
MAX_MESSAGE_LENGTH = 400


def make_app(render_error: app.RenderError) -> App:
    def render_briefly(request: falcon.Request, response: falcon.Response, error: HttpError) -> None:
        # A message may quote a value of any length, and names the field after it.
        if len(error.message) > MAX_MESSAGE_LENGTH:
            error.message = f"{error.message[: MAX_MESSAGE_LENGTH // 2]}...{error.message[-MAX_MESSAGE_LENGTH // 2 :]}"
        render_error(request, response, error)

    application = app.make_app(render_briefly)
    application.req_options.strip_url_path_trailing_slash = True
    return application


def parse(document: object, shape: type[T], *, strict: bool = True) -> T:
    try:
        return msgspec.convert(document, shape, strict=strict)
    except msgspec.ValidationError as error:
        raise HttpError(400, f"Invalid input: {error}") from error


def body(request: falcon.Request, shape: type[T], envelope: str | None = None) -> T:
    document = app.read_json(request, MAX_BODY_BYTES)
    if envelope:
        if not isinstance(document, dict) or envelope not in document:
            raise HttpError(400, f"Invalid input: the body must be an object with the key `{envelope}`.")
        document = document[envelope]
    return parse(document, shape)


def given(fields: msgspec.Struct) -> dict[str, Any]:
    """The fields that the request had."""
    return {name: value for name, value in msgspec.structs.asdict(fields).items() if value is not msgspec.UNSET}


def has_role(caller: Caller, *roles: str) -> bool:
    return any(role in caller.roles for role in roles)


def require_role(caller: Caller, action: str, *roles: str) -> None:
    if not has_role(caller, *roles):
        raise HttpError(403, f"You need the role {' or '.join(roles)} to {action}.")


def matches(value: object, wanted: Iterable[str]) -> bool:
    """Whether a field has one of the values in a query."""
    if isinstance(value, bool):
        return any(value == (text.lower() in ("true", "1")) for text in wanted)
    if isinstance(value, tuple):
        return any(text in value for text in wanted)
    return value is not None and str(value) in wanted


def ordered(records: Iterable[R], request: falcon.Request, keys: Sequence[str]) -> list[R]:
    """Sorted as `sort_key` and `sort_dir` ask, or else as they came."""
    return sorted_by(records, *sort_order(request), keys)


def sort_order(request: falcon.Request) -> tuple[list[str], list[str]]:
    return request.get_param_as_list("sort_key") or [], request.get_param_as_list("sort_dir") or ["asc"]


def sorted_by(records: Iterable[R], names: Sequence[str], directions: Sequence[str], keys: Sequence[str]) -> list[R]:
    result = list(records)
    if not (set(names) <= set(keys) and set(directions) <= {"asc", "desc"}):
        raise HttpError(400, f"sort_key must be one of {', '.join(keys)}, and sort_dir asc or desc.")
    for position, name in reversed(list(enumerate(names))):
        descending = directions[min(position, len(directions) - 1)] == "desc"
        result.sort(key=lambda record: _sortable(getattr(record, name)), reverse=descending)
    return result


def page(records: list[R], request: falcon.Request, default_limit: int, largest: int) -> tuple[list[R], str | None]:
    """The records that `marker` and `limit` ask for, and the query of the next page if there is one."""
    limit = min(request.get_param_as_int("limit", min_value=0) or default_limit, largest)
    start = 0
    if marker := request.get_param("marker"):
        start = next((position for position, record in enumerate(records, 1) if record.id == marker), 0)
        if not start:
            raise HttpError(400, f"The marker {marker} could not be found.")
    shown = records[start : start + limit]
    if start + limit >= len(records):
        return shown, None
    return shown, urllib.parse.urlencode({**request.params, "limit": limit, "marker": shown[-1].id}, doseq=True)


def _sortable(value: object) -> tuple[bool, object]:
    return value is not None, value
