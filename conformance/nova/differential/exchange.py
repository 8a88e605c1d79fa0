"""A request, the two clouds' replies to it, and the places where those differ."""

import json
import urllib.parse
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

ABSENT = "<absent>"
STATUS = "status code"
# In place of a microversion: the request goes to the legacy root, /v2.
LEGACY = 0


@dataclass(frozen=True)
class Request:
    """A word in angle brackets, such as <server>, stands for an ID that each cloud chose for itself."""

    method: str
    path: str
    body: Any = None
    query: tuple[tuple[str, str], ...] = ()
    user: str = "admin"
    # The microversion, after the "2.".
    minor: int = 104
    is_mutated: bool = False
    # Nova's database ignores case, so what this creates may later answer to another name in Nova alone.
    has_other_case: bool = False

    @property
    def action(self) -> str:
        return next(iter(self.body), "") if self.path.endswith("/action") and isinstance(self.body, dict) else ""

    @property
    def leaves_host_open(self) -> bool:
        """Whether either host may get the server. New servers are kept off host2, and a move has only one choice."""
        return self.action == "unshelve" and not (self.minor >= 91 and '"host"' in json.dumps(self.body))

    def __str__(self) -> str:
        query = urllib.parse.urlencode(self.query, safe="<>':,")
        body = "" if self.body is None else json.dumps(self.body)
        return f"{self.user} 2.{self.minor} {self.method} {self.path}{'?' * bool(query)}{query} {body}".rstrip()


class Reply(NamedTuple):
    status: int
    # With IDs and times masked. Of an error, only its name and code.
    body: Any
    message: str = ""
    location: str = ""

    @property
    def ok(self) -> bool:
        return self.status < 300


class Difference(NamedTuple):
    request: Request
    # STATUS, or the keys that lead to the value, such as "servers.name". Positions in lists are left out.
    place: str
    nova: Any
    ours: Any
    nova_message: str
    our_message: str


def differences(request: Request, nova: Reply, ours: Reply) -> list[Difference]:
    """A 500 of ours is a difference even if Nova has one too."""
    if nova.status != ours.status or ours.status == 500:
        found = [(STATUS, nova.status, ours.status)]
    else:
        found = [*_unequal("", nova.body, ours.body), *_unequal("Location", nova.location, ours.location)]
    return [Difference(request, place, theirs, mine, nova.message, ours.message) for place, theirs, mine in found]


def _texts(items: list[Any]) -> list[str]:
    return [json.dumps(item, sort_keys=True) for item in items]


def _unequal(place: str, nova: Any, ours: Any) -> Iterator[tuple[str, Any, Any]]:
    if isinstance(nova, dict) and isinstance(ours, dict):
        for key in sorted(nova.keys() | ours.keys()):
            yield from _unequal(f"{place}.{key}".lstrip("."), nova.get(key, ABSENT), ours.get(key, ABSENT))
    elif isinstance(nova, list) and isinstance(ours, list) and len(nova) == len(ours):
        if (theirs := _texts(nova)) != (mine := _texts(ours)) and sorted(theirs) == sorted(mine):
            yield f"order of {place}", nova, ours
            return
        for pair in zip(nova, ours, strict=True):
            yield from _unequal(place, *pair)
    elif nova != ours or isinstance(nova, bool) != isinstance(ours, bool):
        yield place, nova, ours
