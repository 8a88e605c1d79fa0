"""The volume service (Cinder v3). Its attachments are called links here, since that word has another meaning."""

import copy
import json
from collections.abc import Mapping
from typing import Any, Self, TypeVar

import msgspec
import requests
from oslo_config import cfg

from wharfinger.clients.neighbour import Neighbour, Refused, is_id
from wharfinger.common.errors import Unreachable

T = TypeVar("T")

SECTION = "cinder"
# The first in which an attachment can be completed.
HEADERS = {"OpenStack-API-Version": "volume 3.44"}
# In the metadata of each volume and snapshot that is made here, so that one whose creation went unanswered is found.
TAG = "wharfinger_id"
# Cinder's answer when a storage backend will not do it.
BACKEND_FAILED = (500,)
# With no reason given, Cinder's API has only stopped waiting for the backend, which may still be exporting.
BACKEND_SILENT = "Unable to create attachment for volume."


class Use(msgspec.Struct, frozen=True, kw_only=True):
    """A completed attachment, as its volume lists it. Nothing else tells which host an attachment is for."""

    link_id: str = msgspec.field(name="attachment_id")
    host: str | None = msgspec.field(default=None, name="host_name")


class VolumeRecord(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    status: str
    size: int
    project_id: str | None = msgspec.field(default=None, name="os-vol-tenant-attr:tenant_id")
    bootable: str = "false"
    multiattach: bool = False
    encrypted: bool = False
    volume_type: str | None = None
    availability_zone: str | None = None
    uses: tuple[Use, ...] = msgspec.field(default=(), name="attachments")
    image_metadata: dict[str, str] = msgspec.field(default={}, name="volume_image_metadata")
    metadata: dict[str, object] = {}


class SnapshotRecord(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    status: str
    size: int
    volume_id: str
    project_id: str | None = msgspec.field(default=None, name="os-extended-snapshot-attributes:project_id")
    metadata: dict[str, object] = {}


class Link(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    status: str
    volume_id: str = ""
    server_id: str = msgspec.field(default="", name="instance")
    connection: dict[str, object] = msgspec.field(default={}, name="connection_info")

    def __repr__(self) -> str:
        # The connection may hold a password.
        return f"Link(id={self.id!r}, ...)"


def is_configured(conf: cfg.ConfigOpts) -> bool:
    return bool(conf[SECTION].auth_type or conf[SECTION].endpoint_override)


class VolumeClient:
    """Acts as this service. Any call may raise Refused, or Unreachable, after which a write may have been done."""

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._cinder = Neighbour(conf, SECTION, "v3", optional=True)
        self._token: str | None = None

    def as_user(self, token: str) -> Self:
        client = copy.copy(self)
        client._token = token
        return client

    def volume(self, volume_id: str) -> VolumeRecord | None:
        return self._find("volume", volume_id, VolumeRecord)

    def snapshot(self, snapshot_id: str) -> SnapshotRecord | None:
        return self._find("snapshot", snapshot_id, SnapshotRecord)

    def make_volume(self, tag: str, fields: Mapping[str, object]) -> VolumeRecord:
        body = {"volume": {**fields, "metadata": {TAG: tag}}}
        return self._one(self._call("POST", "volumes", json=body), "volume", VolumeRecord)

    def made_for(self, tag: str) -> list[VolumeRecord]:
        found = self._all("volumes", "/detail", VolumeRecord, metadata=json.dumps({TAG: tag}))
        if not found:
            self._require_sight()
        return [volume for volume in found if volume.metadata.get(TAG) == tag]

    def delete_volume(self, volume_id: str) -> None:
        self._call_on("DELETE", "volume", volume_id)

    def make_snapshot(self, tag: str, volume_id: str, name: str) -> SnapshotRecord:
        body = {"snapshot": {"volume_id": volume_id, "name": name, "force": True, "metadata": {TAG: tag}}}
        return self._one(self._call("POST", "snapshots", json=body), "snapshot", SnapshotRecord)

    def delete_snapshots(self, tag: str) -> bool:
        """Those that were made with this tag. Returns False while one is still being made."""
        found = self._all("snapshots", "/detail", SnapshotRecord, metadata=json.dumps({TAG: tag}))
        # A filter that the service ignored must not cost anyone their other snapshots. These are of the caller's
        # project, which need not be the server's.
        own = [item for item in found if item.metadata.get(TAG) == tag]
        for snapshot in own:
            if snapshot.status in ("available", "error"):
                self._call_on("DELETE", "snapshot", snapshot.id)
        return all(snapshot.status != "creating" for snapshot in own)

    def links(self, volume_id: str, server_id: str) -> list[Link]:
        return self._all("attachments", "", Link, volume_id=volume_id, instance_id=server_id)

    def links_after(self, offset: int, limit: int) -> list[Link]:
        """One page of all that there are. A marker would fail once its attachment had been deleted."""
        return self._all("attachments", "", Link, limit=str(limit), offset=str(offset), sort="id:asc")

    def find_link(self, link_id: str) -> Link | None:
        """With its connection, which a list leaves out."""
        return self._find("attachment", link_id, Link)

    def link(self, volume_id: str, server_id: str, connector: Mapping[str, object] | None = None) -> Link:
        """Reserve the volume, and with a connector export it too.

        That takes one call, since Cinder adds no connector to a reservation while another host has the volume.
        """
        fields = {"volume_uuid": volume_id, "instance_uuid": server_id, "connector": connector}
        final = BACKEND_FAILED if connector else ()
        try:
            response = self._call("POST", "attachments", json={"attachment": fields}, final=final)
        except Refused as refusal:
            if refusal.message == BACKEND_SILENT:
                raise Unreachable(f"The backend of volume {volume_id} did not answer the volume service.") from refusal
            raise
        return self._one(response, "attachment", Link)

    def complete(self, link_id: str) -> None:
        self._call("POST", f"attachments/{link_id}/action", json={"os-complete": None})

    def unlink(self, link_id: str) -> None:
        # Cinder deletes an attachment that is in use only if the request comes with a service token.
        self._call_on("DELETE", "attachment", link_id, vouched=True, final=BACKEND_FAILED)

    def _call(self, method: str, path: str, **request: Any) -> requests.Response:
        return self._cinder.call(method, path, self._token, headers=HEADERS, **request)

    def _call_on(self, method: str, kind: str, item_id: str, **request: Any) -> requests.Response | None:
        """None if there is no such item."""
        path, response = f"{kind}s/{item_id}", None
        if is_id(item_id):
            response = self._cinder.call_if_exists(
                method, path, self._token, item_id=item_id, headers=HEADERS, **request
            )
        if response is None:
            self._require_sight()
        return response

    def _find(self, kind: str, item_id: str, shape: type[T]) -> T | None:
        response = self._call_on("GET", kind, item_id)
        return None if response is None else self._one(response, kind, shape)

    def _require_sight(self) -> None:
        """To one who is not its admin, Cinder says of every other project's volume that there is none."""
        if self._token is None:
            try:
                self._call("GET", "os-services", params={"binary": "cinder-scheduler"})
            except Refused as refusal:
                raise Unreachable(f"The user in [{SECTION}] is not an admin of the volume service.") from refusal

    def _one(self, response: requests.Response, key: str, shape: type[T]) -> T:
        return self._convert(self._cinder.read(response, dict[str, dict[str, Any]]).get(key, {}), shape)

    def _all(self, key: str, view: str, shape: type[T], **filters: str) -> list[T]:
        """In every project. These filters match a handful at most, so there is one page."""
        page = self._cinder.read(self._call("GET", key + view, params={"all_tenants": "1", **filters}), dict[str, Any])
        return [self._convert(item, shape) for item in self._cinder.convert(page.get(key), list[dict[str, Any]])]

    def _convert(self, item: Mapping[str, Any], shape: type[T]) -> T:
        return self._cinder.convert({name: value for name, value in item.items() if value is not None}, shape)
