"""The ID of the request that a thread is working for. Other OpenStack services log it with each call that they get."""

import contextlib
import re
from collections.abc import Iterator
from contextvars import ContextVar

HEADER = "X-OpenStack-Request-ID"
# The only form that oslo.middleware accepts.
_VALID = re.compile(r"req-[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")

_current: ContextVar[str] = ContextVar("request_id", default="")


def is_valid(request_id: str) -> bool:
    return _VALID.fullmatch(request_id) is not None


@contextlib.contextmanager
def serving(request_id: str) -> Iterator[None]:
    before = _current.set(request_id)
    try:
        yield
    finally:
        _current.reset(before)


def headers() -> dict[str, str]:
    """The headers for a call to another service. Empty in background work that no request has caused."""
    request_id = _current.get()
    return {HEADER: request_id} if is_valid(request_id) else {}
