"""The other services' resources that the Compute API's proxy routes pass on. Each call uses the user's token."""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Generic, TypeVar

import msgspec
import requests
from oslo_config import cfg

from wharfinger.clients import image, network, volume
from wharfinger.clients.neighbour import Neighbour, Refused, is_id

T = TypeVar("T")

IRONIC = "ironic"
# The oldest microversion that the ironic driver works with.
IRONIC_HEADERS = {"X-OpenStack-Ironic-API-Version": "1.82"}
DEFAULT_POOL = cfg.StrOpt(
    "default_floating_pool",
    default="nova",
    help="The name or ID of the external network for a `POST /os-floating-ips` that names no pool.",
)


class FloatingIp(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    address: str = msgspec.field(name="floating_ip_address")
    network_id: str = msgspec.field(name="floating_network_id")
    fixed_ip_address: str | None = None
    port_id: str | None = None


class VolumeUse(msgspec.Struct, frozen=True, kw_only=True):
    server_id: str | None = None
    device: str | None = None


class _Stored(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    status: str
    size: int
    created_at: str
    name: str | None = None
    description: str | None = None


class Volume(_Stored, frozen=True, kw_only=True):
    availability_zone: str | None = None
    volume_type: str | None = None
    snapshot_id: str | None = None
    metadata: dict[str, object] = {}
    attachments: tuple[VolumeUse, ...] = ()


class Snapshot(_Stored, frozen=True, kw_only=True):
    volume_id: str


class Node(msgspec.Struct, frozen=True, kw_only=True):
    uuid: str
    provision_state: str | None = None
    instance_uuid: str | None = None
    properties: dict[str, object] = {}


class NodePort(msgspec.Struct, frozen=True, kw_only=True):
    address: str


@dataclass(frozen=True)
class Resources(Generic[T]):
    """One collection of a service's API. Any call may raise Refused or Unreachable."""

    service: Neighbour
    path: str
    shape: type[T]
    _: KW_ONLY
    # Whether a single item is under its kind's name in a body, as in Neutron and Cinder.
    wrapped: bool = True
    # What follows the path in the URL of a list that has every field.
    detail: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)

    @property
    def _plural(self) -> str:
        return self.path.replace("-", "_")

    @property
    def _singular(self) -> str:
        return self._plural.removesuffix("s")

    def get(self, token: str | None, item_id: str) -> T:
        return self._item(self._call("GET", self._path_of(item_id), token))

    def create(self, token: str, fields: Mapping[str, object]) -> T:
        return self._item(self._call("POST", self.path, token, json={self._singular: fields}))

    def update(self, token: str, item_id: str, fields: Mapping[str, object]) -> T:
        return self._item(self._call("PUT", self._path_of(item_id), token, json={self._singular: fields}))

    def patch(self, token: str, item_id: str, changes: Sequence[Mapping[str, str]]) -> T:
        """Apply one of Glance's JSON patches."""
        path = self._path_of(item_id)
        return self._item(self.service.call("PATCH", path, token, json=changes, headers=image.PATCH_HEADERS))

    def delete(self, token: str, item_id: str) -> None:
        self._call("DELETE", self._path_of(item_id), token)

    def find(self, token: str | None, filters: Mapping[str, object] | None = None) -> Iterator[T]:
        items = self.service.list_items(
            self.path + self.detail, self._plural, token, filters or {}, headers=self.headers
        )
        return map(self._convert, items)

    def having(self, token: str, ids: Collection[str]) -> Iterator[T]:
        """Those of Neutron's items with these IDs that the user can see."""
        remaining = iter(sorted(set(ids)))
        while part := list(itertools.islice(remaining, network.IDS_PER_URL)):
            yield from self.find(token, {"id": part})

    def _path_of(self, item_id: str) -> str:
        # Cinder and ironic would answer `detail` with their list.
        if not is_id(item_id) or item_id in ("detail", "summary"):
            raise Refused(404, f"{self._singular.replace('_', ' ').capitalize()} {item_id[:255]} could not be found.")
        return f"{self.path}/{item_id}"

    def _call(self, method: str, path: str, token: str | None, **request: Any) -> requests.Response:
        return self.service.call(method, path, token, headers=self.headers, **request)

    def _item(self, response: requests.Response) -> T:
        if self.wrapped:
            return self._convert(self.service.read(response, dict[str, dict[str, Any]]).get(self._singular, {}))
        return self._convert(self.service.read(response, dict[str, Any]))

    def _convert(self, item: Mapping[str, Any]) -> T:
        return self.service.convert({name: value for name, value in item.items() if value is not None}, self.shape)


class Proxied:
    """The collections. Nothing connects until a proxy route is used."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        glance = Neighbour(conf, image.SECTION, "v2")
        self.images = Resources(glance, "images", dict[str, Any], wrapped=False)

        neutron = Neighbour(conf, network.SECTION, "v2.0")
        self.default_pool: str = conf[network.SECTION].default_floating_pool
        self.networks = Resources(neutron, "networks", network.Network)
        self.ports = Resources(neutron, "ports", network.Port)
        self.floating_ips = Resources(neutron, "floatingips", FloatingIp)
        self.security_groups = Resources(neutron, "security-groups", network.SecurityGroup)
        self.rules = Resources(neutron, "security-group-rules", network.Rule)

        cinder = Neighbour(conf, volume.SECTION, "v3", optional=True)
        self.has_volumes = volume.is_configured(conf)
        self.volumes = Resources(cinder, "volumes", Volume, detail="/detail")
        self.snapshots = Resources(cinder, "snapshots", Snapshot, detail="/detail")

        ironic = Neighbour(conf, IRONIC, "v1", optional=True)
        self.has_nodes = bool(conf[IRONIC].auth_type or conf[IRONIC].endpoint_override)
        # An ironic without Keystone cannot check a user's token.
        self.ironic_checks_tokens = conf[IRONIC].auth_type not in ("none", "http_basic")
        self.nodes = Resources(ironic, "nodes", Node, wrapped=False, headers=IRONIC_HEADERS)
        self.node_ports = Resources(ironic, "ports", NodePort, wrapped=False, headers=IRONIC_HEADERS)
