"""Calls to Wharfinger's own routes, which are found through the catalog's compute endpoint."""

import urllib.parse
from collections.abc import Mapping
from typing import Any

from keystoneauth1.adapter import Adapter
from osc_lib.exceptions import CommandError

from wharfinger.osc.columns import printable

PREFIX = "/wharfinger"
# Wharfinger sets this header on every reply. A 404 without it comes from a compute service that is not Wharfinger.
VERSION_HEADER = "X-Wharfinger-Version"


class ApiError(CommandError):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(printable(" ".join(message.splitlines())))
        self.status = status


class Client:
    def __init__(self, compute: Adapter) -> None:
        self._compute = compute

    def get(self, path: str, **query: object) -> Any:
        """Parameters that are None are left out."""
        return self._request("GET", path, params={name: value for name, value in query.items() if value is not None})

    def post(self, path: str, body: Mapping[str, object]) -> Any:
        return self._request("POST", path, json=body)

    def delete(self, path: str) -> Any:
        return self._request("DELETE", path)

    def _request(self, method: str, path: str, **arguments: Any) -> Any:
        reply = self._compute.request(PREFIX + path, method, raise_exc=False, **arguments)
        if reply.ok:
            return reply.json() if reply.content else None
        if reply.status_code == 404 and VERSION_HEADER not in reply.headers:
            raise ApiError(404, f"The compute service at {self._compute.get_endpoint()} is not Wharfinger.")
        try:
            (fault,) = reply.json().values()
            message = fault["message"]
        except (ValueError, AttributeError, KeyError, TypeError):
            message = f"The compute service answered {reply.status_code} {reply.reason}."
        raise ApiError(reply.status_code, message)


def segment(name: str) -> str:
    """Quote the operator's text as one segment of a URL path."""
    return urllib.parse.quote(name, safe="")
