"""Reading unified limits from Keystone.

The options are those of oslo.limit. That library keeps its configuration and connection in globals, and calls Keystone
while it counts usage, which here happens inside a transaction.
"""

from collections.abc import Mapping
from typing import Any, TypeVar

import msgspec
from oslo_config import cfg

from wharfinger.clients import neighbour
from wharfinger.common.errors import SetupError, Unreachable

T = TypeVar("T")

SECTION = "oslo_limit"
OPTIONS = [
    cfg.StrOpt("endpoint_id", help="The Compute API's endpoint in Keystone. Limits belong to its service and region."),
    cfg.StrOpt("endpoint_service_type", help="Without `endpoint_id`: the type of that endpoint's service."),
    cfg.StrOpt("endpoint_service_name", help="Without `endpoint_id`: the name of that endpoint's service."),
    cfg.StrOpt("endpoint_region_name", help="Without `endpoint_id`: that endpoint's region."),
    cfg.StrOpt(
        "endpoint_interface",
        default="public",
        choices=[name + suffix for suffix in ("", "URL") for name in ("public", "internal", "admin")],
        help="Without `endpoint_id`: that endpoint's interface.",
    ),
]


class _Service(msgspec.Struct):
    id: str


class _Endpoint(msgspec.Struct):
    service_id: str
    region_id: str | None = None


class _Model(msgspec.Struct):
    name: str


class _RegisteredLimit(msgspec.Struct):
    resource_name: str
    default_limit: int


class _Limit(msgspec.Struct):
    resource_name: str
    resource_limit: int


def register(conf: cfg.ConfigOpts) -> None:
    neighbour.register(conf, SECTION)
    conf.register_opts(OPTIONS, SECTION)


class LimitsClient:
    """Every failure is Unreachable: Keystone's refusal of our login says nothing about the user's request."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._options = options = conf[SECTION]
        self._keystone = neighbour.Neighbour(conf, SECTION, "v3")
        self._known_scope: dict[str, str | None] | None = None
        if not (options.endpoint_id or options.endpoint_service_type or options.endpoint_service_name):
            raise SetupError(f"[{SECTION}] endpoint_id, endpoint_service_type or endpoint_service_name must be set.")
        if options.endpoint_id and not neighbour.is_id(options.endpoint_id):
            raise SetupError(f"[{SECTION}] endpoint_id must be the ID of an endpoint.")

    def registered(self, timeout: float | None = None) -> dict[str, int]:
        found = self._get("registered_limits", "registered_limits", list[_RegisteredLimit], self._scope(), timeout)
        return {limit.resource_name: limit.default_limit for limit in found}

    def of_project(self, project_id: str, timeout: float | None = None) -> dict[str, int]:
        """Only the limits that override registered ones."""
        if not neighbour.is_id(project_id):
            return {}
        found = self._get("limits", "limits", list[_Limit], {"project_id": project_id, **self._scope()}, timeout)
        return {limit.resource_name: limit.resource_limit for limit in found}

    def _scope(self) -> dict[str, str | None]:
        """The service and region whose limits apply. With `cached_property`, threads would queue for their timeouts."""
        if self._known_scope:
            return self._known_scope
        # Keystone would hide other projects' limits from any other login, without an error.
        if not self._keystone.is_system_scoped():
            self._keystone.require_role("admin", "service")
        if (model := self._get("limits/model", "model", _Model).name) != "flat":
            raise Unreachable(f"Keystone's enforcement model for limits is {model}, and only flat is supported.")
        endpoint = self._endpoint()
        self._known_scope = {"service_id": endpoint.service_id, "region_id": endpoint.region_id}
        return self._known_scope

    def _endpoint(self) -> _Endpoint:
        options = self._options
        if options.endpoint_id:
            return self._get(f"endpoints/{options.endpoint_id}", "endpoint", _Endpoint)
        named = {"type": options.endpoint_service_type, "name": options.endpoint_service_name}
        service = _only("services", self._get("services", "services", list[_Service], named))
        place = {"region_id": options.endpoint_region_name, "interface": options.endpoint_interface.removesuffix("URL")}
        return _only(
            "endpoints", self._get("endpoints", "endpoints", list[_Endpoint], {"service_id": service.id, **place})
        )

    def _get(
        self,
        path: str,
        key: str,
        shape: type[T],
        filters: Mapping[str, str | None] | None = None,
        timeout: float | None = None,
    ) -> T:
        """Without a `timeout`, that of the options applies."""
        sooner: dict[str, Any] = {"timeout": timeout} if timeout else {}
        try:
            response = self._keystone.call("GET", path, None, params=filters, **sooner)
        except neighbour.Refused as refusal:
            raise Unreachable(f"Keystone refuses GET {path} for [{SECTION}]: {refusal}") from refusal
        document = self._keystone.read(response, dict[str, Any])
        if document.get("truncated"):
            raise Unreachable(f"Keystone lists only some of its {key}. Raise its list_limit.")
        return self._keystone.convert(document.get(key), shape)


def _only(kind: str, found: list[T]) -> T:
    if len(found) != 1:
        raise Unreachable(f"The endpoint options in [{SECTION}] match {len(found)} {kind}, instead of one.")
    return found[0]
