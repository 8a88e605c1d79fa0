"""The client for the image service (Glance v2)."""

import logging
import time
from collections.abc import Generator, Iterable, Mapping
from typing import Any, NamedTuple

import msgspec
import requests
from oslo_config import cfg

from wharfinger.clients.neighbour import Neighbour, Refused, is_id
from wharfinger.common.errors import Unreachable
from wharfinger.common.model import Image

LOG = logging.getLogger(__name__)

SECTION = "glance"
MAX_PROPERTY_CHARACTERS = 128 * 1024
PATCH_HEADERS = {"Content-Type": "application/openstack-images-v2.1-json-patch"}
CHUNK_BYTES = 1 << 20
# Glance adds a location in the background.
LOCATION_SECONDS, POLL_SECONDS = 60, 0.2
# The property that lists an image's volumes and local disks, and an older one that lists only local disks.
MAPPING, VIRTUAL_MAPPING = "block_device_mapping", "mappings"
# A property of backups. Glance's timestamps are whole seconds, too coarse to order backups taken close together.
BACKUP_TIME = "backup_taken_at"

# Glance puts an image's free-form properties beside its own fields.
GLANCE_FIELDS = frozenset({
    "checksum", "container_format", "created_at", "direct_url", "disk_format", "file", "id", "locations", "min_disk",
    "min_ram", "name", "os_hash_algo", "os_hash_value", "os_hidden", "owner", "protected", "schema", "self", "size",
    "status", "stores", "tags", "updated_at", "virtual_size", "visibility",
})  # fmt: skip


class _Record(msgspec.Struct):
    id: str
    status: str
    owner: str | None = None
    created_at: str = ""
    name: str | None = None
    disk_format: str | None = None
    size: int | None = None
    virtual_size: int | None = None
    min_ram: int | None = None
    min_disk: int | None = None
    os_hash_algo: str | None = None
    os_hash_value: str | None = None
    os_glance_import_task: str | None = None


class _Page(msgspec.Struct):
    images: list[dict[str, Any]]
    next: str | None = None


class ImageRecord(NamedTuple):
    """An image, with its status and owner in Glance."""

    image: Image
    status: str
    owner: str = ""
    created_at: str = ""
    # A task of Glance is working on it.
    has_task: bool = False

    @property
    def is_being_stored(self) -> bool:
        return not self.has_data and (self.has_task or self.status in ("saving", "uploading", "importing"))

    @property
    def taken_at(self) -> str:
        """In UTC, as text that sorts."""
        return self.image.properties.get(BACKUP_TIME) or self.created_at.removesuffix("Z")

    @property
    def has_data(self) -> bool:
        return self.status in ("active", "deactivated")


def require_storable(image: Image) -> Image:
    """Refuse an image with oversized properties, because a copy is stored with each server and sent in its orders."""
    if not _is_storable(image):
        subject = f"image {image.id}" if image.id else "the volume's image"
        raise Refused(400, f"The properties of {subject} have more than {MAX_PROPERTY_CHARACTERS:,} characters.")
    return image


def trim_properties(image: Image) -> Image:
    """For an image that we created: if it is too large to store, drop the long properties that its owner added."""
    short = {key: value for key, value in image.properties.items() if len(value) <= 255}
    return image if _is_storable(image) else msgspec.structs.replace(image, properties=short)


def _is_storable(image: Image) -> bool:
    return sum(len(key) + len(value) for key, value in image.properties.items()) <= MAX_PROPERTY_CHARACTERS


class ImageClient:
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        self._glance = Neighbour(conf, SECTION, "v2")

    def url_of(self, image_id: str) -> str:
        """In the form that Nova's notifications have, without a version. Raises Unreachable."""
        return f"{self._glance.url()}/images/{image_id}"

    def get(self, token: str, image_id: str) -> Image:
        """Get the image as the token's user. Raises Refused: 404 if it is not visible, 400 if it is not active."""
        found = self.find(image_id, token)
        if found is None:
            raise Refused(404, f"Image {image_id} could not be found.")
        if found.status != "active":
            raise Refused(400, f"Image {image_id} is not active: it is {found.status}.")
        return require_storable(found.image)

    def find(self, image_id: str, token: str | None = None) -> ImageRecord | None:
        """Without a token, the request uses the service's credentials."""
        if not is_id(image_id):
            return None
        try:
            response = self._glance.call_if_exists("GET", f"images/{image_id}", token, item_id=image_id)
        except Refused as refusal:
            if refusal.status == 403 and token:
                return None
            raise
        return None if response is None else self._parse(self._glance.read(response, dict[str, Any]))

    def backups(self, server_id: str, owner: str) -> list[ImageRecord]:
        """List as the service user. The results may be deleted, so Glance's filtering is checked again here."""
        filters = {"instance_uuid": server_id, "image_type": "backup"}
        query = {**filters, "owner": owner, "limit": "200"}
        found: list[ImageRecord] = []
        while True:
            page = self._glance.read(self._glance.call("GET", "images", None, params=query), _Page)
            found += map(self._parse, page.images)
            if not (page.next and page.images):
                return [one for one in found if one.owner == owner and filters.items() <= one.image.properties.items()]
            query["marker"] = found[-1].image.id

    def _parse(self, document: dict[str, Any]) -> ImageRecord:
        record = self._glance.convert(document, _Record)
        image = Image(
            id=record.id,
            name=record.name or "",
            disk_format=record.disk_format or "raw",
            size=record.size or 0,
            virtual_size=record.virtual_size or 0,
            min_ram=record.min_ram or 0,
            min_disk=record.min_disk or 0,
            hash_algorithm=record.os_hash_algo,
            hash_value=record.os_hash_value,
            properties={key: value for key, value in document.items() if is_property(key, value)},
        )
        return ImageRecord(
            image, record.status, record.owner or "", record.created_at, bool(record.os_glance_import_task)
        )

    def create(self, token: str, fields: Mapping[str, object]) -> None:
        """Create an image without data, owned by the token's project."""
        self._glance.call("POST", "images", token, json=fields)

    def create_private(self, image_id: str, server_id: str, disk_format: str) -> None:
        """Create an image without data in the service user's project, where no user can see or change it."""
        names = {"id": image_id, "name": f"move-of-{server_id}", "instance_uuid": server_id}
        formats = {"disk_format": disk_format, "container_format": "bare"}
        self._glance.call("POST", "images", None, json={**names, **formats, "visibility": "private"})

    def add_member(self, token: str, image_id: str, project_id: str) -> None:
        """Let a project use a shared image. As with any such image, the project lists it only after accepting it."""
        self._glance.call("POST", f"images/{image_id}/members", token, json={"member": project_id})

    def upload_empty(self, image_id: str) -> None:
        """Upload empty data as the service user. This activates an image that consists of volume snapshots."""
        headers = {"Content-Type": "application/octet-stream"}
        self._glance.call("PUT", f"images/{image_id}/file", None, data=b"", headers=headers)

    def upload(self, image_id: str, data: Iterable[bytes], disk_format: str | None = None) -> None:
        """Upload an image's data as the service user, unless an earlier call has done so."""
        if not (found := self._require_idle(image_id)).has_data:
            headers = {"Content-Type": "application/octet-stream"}
            try:
                if disk_format not in (None, found.image.disk_format):
                    self._patch(image_id, "replace", "/disk_format", disk_format)
                self._glance.call("PUT", f"images/{image_id}/file", None, data=iter(data), headers=headers)
            except Refused as refusal:
                raise LookupError(f"The data of image {image_id} cannot be uploaded: {refusal}") from refusal

    def size_of(self, image_id: str) -> int | None:
        try:
            found = self._require_idle(image_id)
        except Refused as refusal:
            # It proves nothing about the image, and the caller removes data by the answer.
            raise Unreachable(f"The image service does not show image {image_id}: {refusal}") from refusal
        return found.image.size if found.has_data else None

    def offer_location(self, image_id: str, url: str, disk_format: str) -> None:
        """Add a location as the service user, and wait for the result. A refusal is only logged."""
        try:
            self._patch(image_id, "replace", "/disk_format", disk_format)
            try:
                self._glance.call("POST", f"images/{image_id}/locations", None, json={"url": url})
            except Refused as refusal:
                if refusal.status not in (404, 405):
                    raise
                # Before 2024.2, Glance has only this way, and only with show_multiple_locations.
                self._patch(image_id, "add", "/locations/-", {"url": url, "metadata": {}})
        except Refused as refusal:
            LOG.warning("The image service refused the location of image %s: %s", image_id, refusal)
            return
        deadline = time.monotonic() + LOCATION_SECONDS
        while (found := self.find(image_id)) and found.is_being_stored and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)

    def _require_idle(self, image_id: str) -> ImageRecord:
        found = self.find(image_id)
        if found is None:
            raise LookupError(f"Image {image_id} could not be found.")
        if found.is_being_stored:
            raise Unreachable(f"An earlier upload to image {image_id} has not ended yet.")
        return found

    def _patch(self, image_id: str, operation: str, path: str, value: object) -> None:
        change = [{"op": operation, "path": path, "value": value}]
        self._glance.call("PATCH", f"images/{image_id}", None, json=change, headers=PATCH_HEADERS)

    def delete(self, image_id: str) -> None:
        """Delete as the service user.

        It is not an error if the image is already gone, or its owner has protected it.
        """
        try:
            self._glance.call_if_exists("DELETE", f"images/{image_id}", None, item_id=image_id)
        except Refused as refusal:
            if refusal.status != 403:
                raise
            LOG.warning("The image service refused to delete image %s: %s", image_id, refusal)

    def download(self, image_id: str) -> Generator[bytes]:
        """Download the image's data as the service user. An interrupted transfer raises Unreachable."""
        if not is_id(image_id):
            raise LookupError(f"Image {image_id} could not be found.")
        # With */*, Glance returns errors as HTML, and they look like a proxy's errors.
        headers = {"Accept": "application/octet-stream, application/json"}
        try:
            response = self._glance.call("GET", f"images/{image_id}/file", None, stream=True, headers=headers)
        except Refused as refusal:
            raise LookupError(f"Image {image_id} cannot be downloaded: {refusal}") from refusal
        with response:
            if response.status_code == 204:
                raise LookupError(f"Image {image_id} has no data.")
            try:
                yield from response.iter_content(CHUNK_BYTES)
            except requests.RequestException as error:
                raise Unreachable(f"The download of image {image_id} was interrupted: {error}") from error


def is_property(key: str, value: object) -> bool:
    return isinstance(value, str) and key not in GLANCE_FIELDS and not key.startswith("os_glance")
