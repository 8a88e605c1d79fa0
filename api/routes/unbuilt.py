"""Parts of the Compute API that are not built. They get 501, since clients take 404 for "already gone"."""

import re
from dataclasses import dataclass
from typing import NoReturn

import falcon

from wharfinger.api.call import ROOT
from wharfinger.common.http.errors import HttpError

# By the path's collection, at the top or under a server. These are looked at only if no route has the path.
FEATURES = {
    "extensions": "listing extensions",
    "os-assisted-volume-snapshots": "snapshots of volumes on file shares",
    "os-instance_usage_audit_log": "usage audit logs",
    "os-security-groups": "listing security groups through the Compute API",
    "os-server-password": "stored passwords",
    "shares": "shares",
    "topology": "NUMA topologies",
}
_COLLECTION = re.compile(rf"{re.escape(ROOT)}(?:/[0-9a-f-]+)?(?:/servers/[^/]+)?/([^/]+)")


@dataclass(frozen=True)
class Refusal:
    """The handler of a route that shares its path with one that is built."""

    feature: str

    def __call__(self, call: object) -> NoReturn:
        raise HttpError(501, f"This cloud does not support {self.feature}.")


def no_route(req: falcon.Request, resp: falcon.Response, **_: object) -> None:
    if (match := _COLLECTION.match(req.path)) and match[1] in FEATURES:
        Refusal(FEATURES[match[1]])(req)
    raise HttpError(404, f"This cloud has no route {req.path[:255]}.")
