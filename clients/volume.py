"""The client for the volume service (Cinder v3)."""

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
# The first microversion in which an attachment can be completed.
HEADERS = {"OpenStack-API-Version": "volume 3.44"}
# A metadata key on each volume and snapshot that we create, to find it if the response to the create call is lost.
TAG = "wharfinger_id"
# Cinder's status when a storage backend fails the request.
BACKEND_FAILED = (500,)
# This message, with no reason, means that Cinder's API timed out. The backend may still be exporting the volume.
BACKEND_TIMED_OUT = "Unable to create attachment for volume."


class CompletedAttachment(msgspec.Struct, frozen=True, kw_only=True):
    """A completed attachment, as its volume lists it.

    This is the only place where Cinder shows an attachment's host.
    """

    attachment_id: str
    host: str | None = msgspec.field(default=None, name="host_name")


class VolumeRecord(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    status: str
    size: int
    description: str | None = None
    project_id: str | None = msgspec.field(default=None, name="os-vol-tenant-attr:tenant_id")
    bootable: str = "false"
    multiattach: bool = False
    encrypted: bool = False
    volume_type: str | None = None
    availability_zone: str | None = None
    attachments: tuple[CompletedAttachment, ...] = ()
    image_metadata: dict[str, str] = msgspec.field(default={}, name="volume_image_metadata")
    metadata: dict[str, object] = {}


class SnapshotRecord(msgspec.Struct, frozen=True, kw_only=True):
    id: str
    status: str
    size: int
    volume_id: str
    project_id: str | None = msgspec.field(default=None, name="os-extended-snapshot-attributes:project_id")
    metadata: dict[str, object] = {}


class CinderAttachment(msgspec.Struct, frozen=True, kw_only=True):
    """Cinder's attachment record. `Attachment` is our own record of a server's port, volume or image."""

    id: str
    status: str
    volume_id: str = ""
    server_id: str = msgspec.field(default="", name="instance")
    connection: dict[str, object] = msgspec.field(default={}, name="connection_info")

    def __repr__(self) -> str:
        # The connection may hold a password.
        return f"CinderAttachment(id={self.id!r}, ...)"


def is_configured(conf: cfg.ConfigOpts) -> bool:
    return bool(conf[SECTION].auth_type or conf[SECTION].endpoint_override)


class VolumeClient:
    """Calls Cinder as the service user.

    Any call may raise Refused or Unreachable. After Unreachable, a write may or may not have happened.
    """

    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._cinder = Neighbour(conf, SECTION, "v3", optional=True)
        self._token: str | None = None

    def as_user(self, token: str) -> Self:
        client: Self = copy.copy(self)
        client._token = token
        return client

    def volume(self, volume_id: str) -> VolumeRecord | None:
        return self._find("volume", volume_id, VolumeRecord)

    def snapshot(self, snapshot_id: str) -> SnapshotRecord | None:
        return self._find("snapshot", snapshot_id, SnapshotRecord)

    def create_volume(self, tag: str, fields: Mapping[str, object]) -> VolumeRecord:
        body = {"volume": {**fields, "metadata": {TAG: tag}}}
        return self._one(self._call("POST", "volumes", json=body), "volume", VolumeRecord)

    def volumes_with_tag(self, tag: str) -> list[VolumeRecord]:
        found = self._all("volumes", "/detail", VolumeRecord, metadata=json.dumps({TAG: tag}))
        if not found:
            self._require_all_projects_access()
        return [volume for volume in found if volume.metadata.get(TAG) == tag]

    def delete_volume(self, volume_id: str) -> None:
        self._call_on("DELETE", "volume", volume_id)

    def create_snapshot(self, tag: str, volume_id: str, name: str) -> SnapshotRecord:
        """It gets the volume's description, which tells the snapshots of one server apart."""
        volume = self.volume(volume_id)
        fields = {"volume_id": volume_id, "name": name, "description": volume and volume.description}
        body = {"snapshot": {**fields, "force": True, "metadata": {TAG: tag}}}
        return self._one(self._call("POST", "snapshots", json=body), "snapshot", SnapshotRecord)

    def delete_snapshots(self, tag: str) -> bool:
        """Delete the snapshots that have this tag. Returns False while one is still being created."""
        found = self._all("snapshots", "/detail", SnapshotRecord, metadata=json.dumps({TAG: tag}))
        # Check the tag again, so that no other snapshot is deleted if Cinder ignored the filter. The project is not
        # checked: snapshots belong to the caller's project, which may differ from the server's.
        tagged = [item for item in found if item.metadata.get(TAG) == tag]
        for snapshot in tagged:
            if snapshot.status in ("available", "error"):
                self._call_on("DELETE", "snapshot", snapshot.id)
        return all(snapshot.status != "creating" for snapshot in tagged)

    def list_attachments(self, volume_id: str, server_id: str) -> list[CinderAttachment]:
        return self._all("attachments", "", CinderAttachment, volume_id=volume_id, instance_id=server_id)

    def list_all_attachments(self, offset: int, limit: int) -> list[CinderAttachment]:
        """One page of all attachments. It uses an offset, because a marker fails once its attachment is deleted."""
        return self._all("attachments", "", CinderAttachment, limit=str(limit), offset=str(offset), sort="id:asc")

    def find_attachment(self, attachment_id: str) -> CinderAttachment | None:
        """The result includes the connection info, which lists omit."""
        return self._find("attachment", attachment_id, CinderAttachment)

    def create_attachment(
        self, volume_id: str, server_id: str, connector: Mapping[str, object] | None = None
    ) -> CinderAttachment:
        """Reserve the volume and, if a connector is given, export it.

        This must be one call, because Cinder does not add a connector to a reservation while another host has the
        volume.
        """
        fields = {"volume_uuid": volume_id, "instance_uuid": server_id, "connector": connector}
        final_statuses = BACKEND_FAILED if connector else ()
        try:
            response = self._call("POST", "attachments", json={"attachment": fields}, final_statuses=final_statuses)
        except Refused as refusal:
            if refusal.message == BACKEND_TIMED_OUT:
                raise Unreachable(f"The backend of volume {volume_id} did not answer the volume service.") from refusal
            raise
        return self._one(response, "attachment", CinderAttachment)

    def complete(self, attachment_id: str) -> None:
        self._call("POST", f"attachments/{attachment_id}/action", json={"os-complete": None})

    def delete_attachment(self, attachment_id: str) -> None:
        # Cinder deletes an attachment that is in use only if the request comes with a service token.
        self._call_on("DELETE", "attachment", attachment_id, with_service_token=True, final_statuses=BACKEND_FAILED)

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
            self._require_all_projects_access()
        return response

    def _find(self, kind: str, item_id: str, shape: type[T]) -> T | None:
        response = self._call_on("GET", kind, item_id)
        return None if response is None else self._one(response, kind, shape)

    def _require_all_projects_access(self) -> None:
        """Require the admin role. Without it, Cinder reports that other projects' volumes do not exist."""
        if self._token is None:
            try:
                self._call("GET", "os-services", params={"binary": "cinder-scheduler"})
            except Refused as refusal:
                raise Unreachable(f"The user in [{SECTION}] is not an admin of the volume service.") from refusal

    def _one(self, response: requests.Response, key: str, shape: type[T]) -> T:
        return self._convert(self._cinder.read(response, dict[str, dict[str, Any]]).get(key, {}), shape)

    def _all(self, key: str, view: str, shape: type[T], **filters: str) -> list[T]:
        """List across all projects. These filters match only a few items, so one page is enough."""
        page = self._cinder.read(self._call("GET", key + view, params={"all_tenants": "1", **filters}), dict[str, Any])
        return [self._convert(item, shape) for item in self._cinder.convert(page.get(key), list[dict[str, Any]])]

    def _convert(self, item: Mapping[str, Any], shape: type[T]) -> T:
        return self._cinder.convert({name: value for name, value in item.items() if value is not None}, shape)
