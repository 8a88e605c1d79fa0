"""Volumes and snapshots: who may do what to them, and in which status."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from wharfinger.common.http.auth import Caller
from wharfinger.common.http.errors import HttpError
from wharfinger.standalone.services import image_api, web
from wharfinger.standalone.services.directory import fixed_id
from wharfinger.standalone.services.records import Image, Snapshot, Volume, new_id, precise_timestamp
from wharfinger.standalone.services.store import Store
from wharfinger.standalone.services.volume.backend import Backend
from wharfinger.standalone.services.volume.files import GIB, IMAGE_FORMATS

Item = TypeVar("Item", Volume, Snapshot)
Metadata = dict[Annotated[str, msgspec.Meta(min_length=1, max_length=255)], web.Text]
Size = Annotated[int, msgspec.Meta(ge=1)]


class VolumeType(NamedTuple):
    id: str
    name: str
    multiattach: bool


DEFAULT_TYPE = VolumeType(fixed_id("volume type"), "__DEFAULT__", multiattach=False)
MULTIATTACH_TYPE = VolumeType(fixed_id("multiattach volume type"), "multiattach", multiattach=True)
TYPES = (DEFAULT_TYPE, MULTIATTACH_TYPE)
DELETABLE = ("available", "error")
# The fields of an image that a volume keeps among the image's properties.
IMAGE_FIELDS = ("checksum", "container_format", "disk_format", "min_disk", "min_ram", "size")


class NewVolume(msgspec.Struct):
    size: Size | None = None
    name: web.Text | None = None
    description: web.Text | None = None
    metadata: Metadata | None = None
    availability_zone: web.Text | None = None
    volume_type: web.Text | None = None
    snapshot_id: str | None = None
    source_volid: str | None = None
    image_id: str | None = msgspec.field(default=None, name="imageRef")
    # Clients send these even when they are not used.
    multiattach: bool | None = None
    backup_id: str | None = None
    group_id: str | None = None
    consistencygroup_id: str | None = None


class NewSnapshot(msgspec.Struct):
    volume_id: str
    name: web.Text | None = None
    description: web.Text | None = None
    metadata: Metadata | None = None
    force: bool | None = None


def is_privileged(caller: Caller) -> bool:
    return web.has_role(caller, "admin", "service")


def require_writer(caller: Caller) -> None:
    web.require_role(caller, "change volumes and snapshots", "member", "service")


def can_see(caller: Caller, item: Volume | Snapshot) -> bool:
    return is_privileged(caller) or (web.has_role(caller, "reader") and item.project_id == caller.project_id)


def require_status(item: Volume | Snapshot, verb: str, *statuses: str) -> None:
    if item.status not in statuses:
        kind, allowed = type(item).__name__.lower(), " or ".join(statuses)
        raise HttpError(400, f"Invalid {kind}: {item.id} is {item.status}, and must be {allowed} to be {verb}.")


def changed(item: Item, **fields: Any) -> Item:
    return replace(item, updated_at=precise_timestamp(), **fields)


class Volumes:
    def __init__(self, store: Store, backend: Backend, zones: Sequence[str], max_size: int) -> None:
        self.store = store
        self.zones = zones
        self.max_size = max_size
        self._backend = backend

    def require(self, caller: Caller, kind: type[Item], item_id: str) -> Item:
        item = self.store.get(kind, item_id)
        if item is None or not can_see(caller, item):
            raise HttpError(404, f"{kind.__name__} {item_id} could not be found.")
        return item

    def update(self, caller: Caller, kind: type[Item], item_id: str, edit: Callable[[Item], Mapping[str, Any]]) -> Item:
        """`edit` returns the fields to change."""
        with self.store.change() as change:
            item = self.require(caller, kind, item_id)
            require_writer(caller)
            return change.put(changed(item, **edit(item)))

    def create(self, caller: Caller, new: NewVolume, *, follow_image_to_snapshot: bool) -> Volume:
        require_writer(caller)
        if new.backup_id or new.group_id or new.consistencygroup_id:
            raise HttpError(400, "The built-in volume service has no backups or groups.")
        if new.multiattach:
            raise HttpError(400, f"Invalid input: for multiattach, use the volume type {MULTIATTACH_TYPE.name}.")
        kind = next((each for each in TYPES if new.volume_type in (each.id, each.name)), None)
        if new.volume_type and not kind:
            raise HttpError(404, f"Volume type {new.volume_type} could not be found.")
        if sum(map(bool, (new.snapshot_id, new.source_volid, new.image_id))) > 1:
            raise HttpError(400, "Invalid input: give at most one of snapshot_id, source_volid and imageRef.")
        if new.availability_zone and new.availability_zone not in self.zones:
            raise HttpError(400, f"Availability zone '{new.availability_zone}' is invalid.")
        image = self._image(caller, new.image_id) if new.image_id else None
        if image and follow_image_to_snapshot and (snapshot_id := _root_snapshot_of(image)):
            image, new = None, replace(new, image_id=None, snapshot_id=snapshot_id)
        with self.store.change() as change:
            volume = self._from_image(caller, new, image) if image else self._from_source(caller, new)
            volume = change.put(replace(volume, multiattach=kind.multiattach) if kind else volume)
        self._backend.create(volume)
        return volume

    def extend(self, caller: Caller, volume_id: str, size: int, *, allow_in_use: bool) -> Volume:
        def grow(volume: Volume) -> dict[str, int]:
            require_status(volume, "extended", "available", *(["in-use"] if allow_in_use else []))
            if self._within_limit(size) <= volume.size:
                raise HttpError(400, f"Invalid input: the new size must be more than {volume.size}.")
            if self._backend.files:
                try:
                    self._backend.files.extend(volume.id, size)
                except OSError as error:
                    raise HttpError(400, f"Volume {volume.id} cannot be extended: {error.strerror}.") from error
            return {"size": size}

        return self.update(caller, Volume, volume_id, grow)

    def set_read_only(self, caller: Caller, volume_id: str, read_only: bool) -> None:
        def edit(volume: Volume) -> dict[str, bool]:
            require_status(volume, "changed", "available")
            return {"read_only": read_only}

        self.update(caller, Volume, volume_id, edit)

    def delete(self, caller: Caller, volume_id: str, *, cascade: bool = False, force: bool = False) -> None:
        with self.store.change() as change:
            volume = self.require(caller, Volume, volume_id)
            self._check_deletable(caller, volume, force)
            if volume.attachments:
                raise HttpError(400, f"Invalid volume: {volume.id} has attachments.")
            if volume.snapshots and not cascade:
                raise HttpError(400, f"Invalid volume: {volume.id} has snapshots. Delete them first.")
            snapshots = [item for key in volume.snapshots if (item := self.store.get(Snapshot, key))]
            for snapshot in snapshots:
                if not can_see(caller, snapshot):
                    raise HttpError(400, f"Invalid volume: {volume.id} has a snapshot of another project.")
                if not force:
                    require_status(snapshot, "deleted", *DELETABLE, "deleting")
                change.put(changed(snapshot, status="deleting"))
            change.put(changed(volume, status="deleting"))
        for snapshot in snapshots:
            self._backend.delete(snapshot)
        self._backend.delete(volume)

    def create_snapshot(self, caller: Caller, new: NewSnapshot) -> Snapshot:
        """The snapshot belongs to the caller's project, whoever owns the volume."""
        with self.store.change() as change:
            volume = self.require(caller, Volume, new.volume_id)
            require_writer(caller)
            require_status(volume, "snapshotted", "available", *(["in-use"] if new.force else []))
            snapshot = Snapshot(
                **_common_fields(caller, new),
                size=volume.size,
                volume_id=volume.id,
                image_metadata=volume.image_metadata,
            )
            change.put(snapshot)
            change.put(replace(volume, snapshots=(*volume.snapshots, snapshot.id)))
        self._backend.create(snapshot)
        return snapshot

    def delete_snapshot(self, caller: Caller, snapshot_id: str, *, force: bool = False) -> None:
        with self.store.change() as change:
            snapshot = self.require(caller, Snapshot, snapshot_id)
            self._check_deletable(caller, snapshot, force)
            change.put(changed(snapshot, status="deleting"))
        self._backend.delete(snapshot)

    def _check_deletable(self, caller: Caller, item: Volume | Snapshot, force: bool) -> None:
        require_writer(caller)
        if force:
            web.require_role(caller, "force a deletion", "admin")
        else:
            require_status(item, "deleted", *DELETABLE)

    def _image(self, caller: Caller, reference: str) -> Image:
        """The `cinder` command leaves it to the service to look up an image's name."""
        by_id = self.store.get(Image, reference)
        named = [by_id] if by_id else [image for image in self.store.all(Image) if image.name == reference]
        found = [image for image in named if image_api.can_see(caller, image)]
        if not found:
            raise HttpError(400, f"Image {reference} could not be found.")
        if len(found) > 1:
            raise HttpError(409, f"Several images have the name {reference}. Give an ID.")
        return found[0]

    def _from_image(self, caller: Caller, new: NewVolume, image: Image) -> Volume:
        if not image.size:
            raise HttpError(400, f"Invalid input: image {image.id} has no data.")
        if self._backend.files and image.disk_format not in IMAGE_FORMATS:
            raise HttpError(400, f"The built-in volume service copies only {' and '.join(IMAGE_FORMATS)} images.")
        facts = {name: str(value) for name in IMAGE_FIELDS if (value := getattr(image, name)) is not None}
        facts |= {"image_id": image.id} | ({"image_name": image.name} if image.name else {})
        volume = self._blank(caller, new, at_least=max(image.min_disk, -(-image.size // GIB)))
        return replace(volume, image_id=image.id, bootable=True, image_metadata=image.properties | facts)

    def _from_source(self, caller: Caller, new: NewVolume) -> Volume:
        source: Volume | Snapshot
        if new.snapshot_id:
            source = self.require(caller, Snapshot, new.snapshot_id)
            require_status(source, "copied", "available")
            origin = self.store.get(Volume, source.volume_id)
            assert origin, "A volume outlives its snapshots."
        elif new.source_volid:
            source = origin = self.require(caller, Volume, new.source_volid)
            require_status(source, "copied", "available", "in-use")
        else:
            return self._blank(caller, new, at_least=1)
        if new.availability_zone and new.availability_zone != origin.availability_zone:
            raise HttpError(400, f"Invalid input: a copy must be in its source's zone, {origin.availability_zone}.")
        return replace(
            self._blank(caller, replace(new, size=new.size or source.size), at_least=source.size),
            availability_zone=origin.availability_zone,
            snapshot_id=new.snapshot_id or None,
            source_volid=new.source_volid or None,
            bootable=origin.bootable,
            multiattach=origin.multiattach,
            image_metadata=source.image_metadata,
        )

    def _blank(self, caller: Caller, new: NewVolume, *, at_least: int) -> Volume:
        if new.size is None or new.size < at_least:
            raise HttpError(400, f"Invalid input: this volume needs a size of at least {at_least} GiB.")
        zone = new.availability_zone or self.zones[0]
        return Volume(**_common_fields(caller, new), size=self._within_limit(new.size), availability_zone=zone)

    def _within_limit(self, size: int) -> int:
        if size > self.max_size:
            raise HttpError(413, f"A volume can have at most {self.max_size} GiB.")
        return size


def _common_fields(caller: Caller, new: NewVolume | NewSnapshot) -> dict[str, Any]:
    owner = {"project_id": caller.project_id or "", "user_id": caller.user_id}
    return {"id": new_id(), **owner, "name": new.name, "description": new.description, "metadata": new.metadata or {}}


def _root_snapshot_of(image: Image) -> str | None:
    """The image of a volume-backed server has no data, and names the snapshots of the server's volumes."""
    try:
        devices = json.loads(image.properties.get("block_device_mapping", "[]"))
        roots = (each for each in devices if (each.get("boot_index"), each.get("source_type")) == (0, "snapshot"))
        return next((str(each["snapshot_id"]) for each in roots), None)
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return None
