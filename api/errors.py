"""Error responses in Nova's format."""

from dataclasses import dataclass
from typing import NoReturn

import falcon

from wharfinger.common.http.app import write_json
from wharfinger.common.http.errors import HttpError

MAX_MESSAGE_LENGTH = 1000
FAULT_NAMES = {
    400: "badRequest",
    401: "unauthorized",
    403: "forbidden",
    404: "itemNotFound",
    405: "badMethod",
    409: "conflictingRequest",
    413: "overLimit",
    415: "badMediaType",
    429: "overLimit",
    501: "notImplemented",
    503: "serviceUnavailable",
}


def render_error(request: falcon.Request, response: falcon.Response, error: HttpError) -> None:
    # A message may name an ID from the request, and is printed on the user's terminal.
    message = "".join(character if character.isprintable() else "?" for character in error.message[:MAX_MESSAGE_LENGTH])
    write_json(response, {FAULT_NAMES.get(error.status, "computeFault"): {"code": error.status, "message": message}})


def not_found(kind: str, name: str, status: int = 404) -> HttpError:
    """The status is 400 for something that the request's body names."""
    return HttpError(status, f"{kind} {name[:255]} could not be found.")


@dataclass(frozen=True)
class NotSupported:
    """A handler that refuses the request, and names the unsupported feature."""

    feature: str
    status: int = 501

    def __call__(self, call: object) -> NoReturn:
        if self.status == 410:
            raise HttpError(410, f"The Compute API no longer has {self.feature}.")
        raise HttpError(self.status, f"This cloud does not support {self.feature}.")
