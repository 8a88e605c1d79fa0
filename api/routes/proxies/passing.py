"""What the proxy routes share: their microversions, their lists, and the statuses of the other service's refusals."""

import contextlib
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from wharfinger.api.call import Call
from wharfinger.api.routing import Route, server_action
from wharfinger.api.validation.checks import Check, Integer
from wharfinger.api.validation.schema import Field, Query
from wharfinger.api.versions import until
from wharfinger.clients.neighbour import Refused
from wharfinger.common.http.errors import HttpError

T = TypeVar("T")

PROXIES = until("2.35")


class Slice(Query):
    offset = Field(Integer(0), default=0)
    limit = Field(Integer(0), default=0)

    def of(self, call: Call, items: Iterable[T]) -> list[T]:
        return list(itertools.islice(items, self.offset, self.offset + page_size(call, self.limit)))


def page_size(call: Call, limit: int | None) -> int:
    return min(limit or call.settings.page_limit, call.settings.page_limit)


@contextlib.contextmanager
def refusals(*, conflict: int = 409, missing: int = 404) -> Iterator[None]:
    """Answer the other service's 409 and 404 with these statuses, and its full quota with 403. Also a decorator."""
    try:
        yield
    except Refused as refusal:
        if refusal.kind == "OverQuota":
            raise HttpError(403, refusal.message) from refusal
        # 412 is Neutron's answer if the resource has changed since it was read.
        if status := {404: missing, 409: conflict, 412: 409}.get(refusal.status):
            raise HttpError(status, refusal.message) from refusal
        raise


def address_action(
    name: str, handler: Callable[[Call, T], None], rule: str, body: Check[T], *, lockable: bool
) -> Route:
    """A server action that changes its addresses. These lasted longer than the other proxy routes."""
    return dataclasses.replace(server_action(name, handler, rule, body, lockable=lockable), versions=until("2.43"))
