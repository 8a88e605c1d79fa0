"""A Falcon application with request IDs, JSON bodies and uniform error handling."""

import logging
import uuid
from collections.abc import Callable, Iterable
from typing import Any

import falcon
import msgspec

from wharfinger.common import request_ids
from wharfinger.common.concurrency.fair_pool import Busy
from wharfinger.common.errors import Unreachable
from wharfinger.common.http.errors import HttpError, too_many_requests

LOG = logging.getLogger(__name__)

REQUEST_ID = "wharfinger.request_id"
MAX_JSON_DEPTH = 32

RenderError = Callable[[falcon.Request, falcon.Response, HttpError], None]


def make_app(render_error: RenderError, middleware: Iterable[Any] = ()) -> falcon.App[falcon.Request, falcon.Response]:
    """Any exception of a responder is passed as an HttpError to `render_error`, which writes the error body."""
    app = falcon.App(middleware=[_RequestIds(), *middleware])

    def handle(request: falcon.Request, response: falcon.Response, error: Exception, params: object) -> None:
        failure = _as_http_error(request, error)
        response.status = failure.status
        response.set_headers(failure.headers)
        render_error(request, response, failure)

    app.add_error_handler(Exception, handle)
    app.add_error_handler(falcon.HTTPError, handle)
    return app


def new_request_id() -> str:
    return f"req-{uuid.uuid4()}"


def request_id(request: falcon.Request) -> str:
    if REQUEST_ID not in request.env:
        request.env[REQUEST_ID] = new_request_id()
    return str(request.env[REQUEST_ID])


def global_request_id(request: falcon.Request) -> str:
    """The ID of the user's request, if another service calls on a user's behalf. Otherwise this request's own ID."""
    given: str = request.env.get("HTTP_X_OPENSTACK_REQUEST_ID", "")
    return given if given and request_ids.is_valid(given) else request_id(request)


def read_body(request: falcon.Request, limit: int) -> bytes:
    too_large = HttpError(413, f"The request body is larger than the limit of {limit} bytes.")
    if (request.content_length or 0) > limit:
        raise too_large
    try:
        chunked = request.content_length is None and request.env.get("wsgi.input_terminated")
        body: bytes = (request.stream if chunked else request.bounded_stream).read(limit + 1)
    except (OSError, ValueError) as error:
        raise HttpError(400, "The request body is incomplete.") from error
    if len(body) > limit:
        raise too_large
    return body


def read_json(request: falcon.Request, limit: int) -> Any:
    try:
        document = msgspec.json.decode(read_body(request, limit).removeprefix(b"\xef\xbb\xbf"))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise HttpError(400, f"Malformed JSON: {error}") from error
    except RecursionError:
        raise _too_deep() from None
    _check_depth(document)
    return document


def write_json(response: falcon.Response, document: object, status: int | None = None) -> None:
    response.data = msgspec.json.encode(document)
    response.content_type = falcon.MEDIA_JSON
    if status:
        response.status = status


def _check_depth(document: object) -> None:
    level = [document]
    for _ in range(MAX_JSON_DEPTH):
        groups = [item.values() if isinstance(item, dict) else item for item in level if isinstance(item, dict | list)]
        if not (level := [child for group in groups for child in group]):
            return
    raise _too_deep()


def _too_deep() -> HttpError:
    return HttpError(400, f"Malformed JSON: it is nested deeper than the limit of {MAX_JSON_DEPTH} levels.")


def _as_http_error(request: falcon.Request, error: Exception) -> HttpError:
    if isinstance(error, HttpError):
        return error
    if isinstance(error, falcon.HTTPError):
        defaults = {404: "The resource could not be found.", 405: f"The method {request.method} is not allowed here."}
        message = error.description or defaults.get(error.status_code, error.title)
        return HttpError(error.status_code, message, headers=dict(error.headers or {}))
    if isinstance(error, Busy):
        return too_many_requests()
    if isinstance(error, Unreachable):
        LOG.warning("%s: %s", request_id(request), error)
        message = "A service that this request needs is unavailable. Try again shortly."
        return HttpError(503, message, headers={"Retry-After": "2"})
    LOG.error("%s: %s %r failed.", request_id(request), request.method, _path_for_log(request), exc_info=error)
    return HttpError(500, f"An unexpected error occurred. It is in the service's log under {request_id(request)}.")


def _path_for_log(request: falcon.Request) -> str:
    template = request.uri_template or ""
    return template if "{token}" in template else request.path


def _ids_for_log(request: falcon.Request) -> str:
    """A service that calls on a user's behalf sends the ID of the user's request, which is logged too."""
    own_id, global_id = request_id(request), global_request_id(request)
    return own_id if global_id == own_id else f"{own_id} for {global_id}"


class _RequestIds:
    def process_response(self, request: falcon.Request, response: falcon.Response, *_: object) -> None:
        response.set_header("X-OpenStack-Request-ID", request_id(request))
        level = logging.DEBUG if request.method in ("GET", "HEAD") else logging.INFO
        if LOG.isEnabledFor(level):
            LOG.log(
                level,
                "%s: %s %.300r %s",
                _ids_for_log(request),
                request.method,
                _path_for_log(request),
                response.status_code,
            )
