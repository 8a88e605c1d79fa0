"""Version documents, microversions, and the project ID that a path may have."""

import re

import falcon
import microversion_parse

from wharfinger.common.http.app import write_json
from wharfinger.common.http.auth import Caller
from wharfinger.common.http.errors import HttpError

OPEN_PATHS = ("", "/", "/v3", "/v3/")
# If 3.66 were offered, `openstack volume snapshot create --force` would leave out `force`, and yet ask for 3.65.
OLDEST, LATEST = (3, 0), (3, 65)
HEADER = "OpenStack-API-Version"
PROJECT_IN_PATH = re.compile(r"/v3/([0-9a-f]{32})(/.*)?")


def is_at_least(request: falcon.Request, minor: int) -> bool:
    return bool(request.context.version >= (3, minor))


def require(request: falcon.Request, minor: int) -> None:
    if not is_at_least(request, minor):
        raise HttpError(404, f"This needs microversion 3.{minor} or later.")


class Middleware:
    def process_request(self, request: falcon.Request, response: falcon.Response) -> None:
        if match := PROJECT_IN_PATH.fullmatch(request.path):
            if match[1] != Caller.of(request.env).project_id:
                raise HttpError(400, "Malformed request url: its project is not that of the token.")
            request.path = f"/v3{match[2] or ''}"
        request.context.version = version = _requested(request)
        response.set_headers({HEADER: f"volume {_text(version)}", "Vary": HEADER})


class Versions:
    def __init__(self, status: int) -> None:
        self._status = status

    def on_get(self, request: falcon.Request, response: falcon.Response) -> None:
        version = {
            "id": "v3.0",
            "status": "CURRENT",
            "min_version": _text(OLDEST),
            "version": _text(LATEST),
            "links": [{"rel": "self", "href": f"{request.prefix}/v3/"}],
        }
        write_json(response, {"versions": [version]}, self._status)


def _requested(request: falcon.Request) -> tuple[int, int]:
    text = microversion_parse.get_version(dict(request.headers), service_type="volume") or _text(OLDEST)
    if text == "latest":
        return LATEST
    try:
        major, minor = microversion_parse.parse_version_string(text)[:2]
    except TypeError:
        raise HttpError(400, f"The microversion {text} is not of the form MAJOR.MINOR.") from None
    if not OLDEST <= (major, minor) <= LATEST:
        raise HttpError(406, f"Version {text} is not supported. Use {_text(OLDEST)} to {_text(LATEST)}.")
    return major, minor


def _text(version: tuple[int, int]) -> str:
    return f"{version[0]}.{version[1]}"
