"""The routes of volumes, snapshots and attachments."""

from collections.abc import Callable, Mapping
from typing import Any, Generic, TypeVar

import falcon
import msgspec

from wharfinger.common.http.app import write_json
from wharfinger.common.http.auth import Caller
from wharfinger.common.http.errors import HttpError
from wharfinger.standalone.services import web
from wharfinger.standalone.services.records import Snapshot, Volume
from wharfinger.standalone.services.volume import listing, versions, views
from wharfinger.standalone.services.volume.attachments import Attachments, NewAttachment
from wharfinger.standalone.services.volume.compute import Compute
from wharfinger.standalone.services.volume.volumes import Item, Metadata, NewSnapshot, NewVolume, Size, Volumes

T = TypeVar("T")

COMMON_FIELDS = ("id", "name", "description", "status", "size", "user_id", "metadata", "created_at", "updated_at")
VOLUME_FIELDS = (*COMMON_FIELDS, "bootable", "availability_zone", "snapshot_id", "source_volid")
SNAPSHOT_FIELDS = (*COMMON_FIELDS, "volume_id")
ATTACHMENT_FIELDS = ("id", "status", "instance", "volume_id")


class _Update(msgspec.Struct, forbid_unknown_fields=True):
    name: web.Text | msgspec.UnsetType | None = msgspec.UNSET
    description: web.Text | msgspec.UnsetType | None = msgspec.UNSET
    metadata: Metadata | msgspec.UnsetType = msgspec.UNSET


def add_routes(app: web.App, volumes: Volumes, compute: Compute) -> None:
    collections = {
        "volumes": _Volumes(volumes, compute),
        "snapshots": _Snapshots(volumes, Snapshot),
        "attachments": _Attachments(volumes, compute),
    }
    for name, collection in collections.items():
        app.add_route(f"/v3/{name}", collection)
        app.add_route(f"/v3/{name}/detail", collection, suffix="detail")
        app.add_route(f"/v3/{name}/{{item_id}}", collection, suffix="one")
        app.add_route(f"/v3/{name}/{{item_id}}/action", collection, suffix="action")
        if name != "attachments":
            app.add_route(f"/v3/{name}/{{item_id}}/metadata", collection, suffix="metadata")
            app.add_route(f"/v3/{name}/{{item_id}}/metadata/{{key:path}}", collection, suffix="key")


def _read(request: falcon.Request, shape: type[T], envelope: str) -> T:
    return _parse(web.body(request, dict[str, Any], envelope), shape)


def _parse(document: object, shape: type[T]) -> T:
    """Cinder also accepts numbers and booleans as strings."""
    return web.parse(document, shape, strict=False)


def _action(request: falcon.Request) -> tuple[str, dict[str, Any]]:
    document = web.body(request, dict[str, Any])
    if len(document) != 1:
        raise HttpError(400, "Invalid input: the body must have exactly one action.")
    ((name, arguments),) = document.items()
    return name, arguments if isinstance(arguments, dict) else {}


def _no_such_action(name: str) -> HttpError:
    return HttpError(400, f"The built-in volume service does not have the action {name}.")


def _without(metadata: Mapping[str, str], key: str) -> dict[str, str]:
    if key not in metadata:
        raise HttpError(404, f"There is no metadata with the key {key}.")
    return {name: value for name, value in metadata.items() if name != key}


class _Collection(Generic[Item]):
    """What volumes and snapshots have in common."""

    def __init__(self, volumes: Volumes, kind: type[Item]) -> None:
        self._volumes = volumes
        self._kind: type[Item] = kind
        self._key = kind.__name__.lower()

    def on_get_detail(self, request: falcon.Request, response: falcon.Response) -> None:
        self._list(request, response, lambda item: self._view(request, item))

    def on_get_one(self, request: falcon.Request, response: falcon.Response, item_id: str) -> None:
        write_json(response, {self._key: self._view(request, self._require(request, item_id))})

    def on_put_one(self, request: falcon.Request, response: falcon.Response, item_id: str) -> None:
        fields = web.given(_read(request, _Update, self._key))
        write_json(response, {self._key: self._view(request, self._update(request, item_id, lambda _: fields))})

    def on_get_metadata(self, request: falcon.Request, response: falcon.Response, item_id: str) -> None:
        write_json(response, {"metadata": self._view(request, self._require(request, item_id))["metadata"]})

    def on_post_metadata(self, request: falcon.Request, response: falcon.Response, item_id: str) -> None:
        given = _read(request, Metadata, "metadata")
        item = self._update(request, item_id, lambda old: {"metadata": old.metadata | given})
        write_json(response, {"metadata": item.metadata})

    def on_put_metadata(self, request: falcon.Request, response: falcon.Response, item_id: str) -> None:
        given = _read(request, Metadata, "metadata")
        write_json(response, {"metadata": self._update(request, item_id, lambda _: {"metadata": given}).metadata})

    def on_delete_key(self, request: falcon.Request, response: falcon.Response, item_id: str, key: str) -> None:
        self._update(request, item_id, lambda old: {"metadata": _without(old.metadata, key)})

    def _require(self, request: falcon.Request, item_id: str) -> Item:
        return self._volumes.require(Caller.of(request.env), self._kind, item_id)

    def _update(self, request: falcon.Request, item_id: str, edit: Callable[[Item], Mapping[str, Any]]) -> Item:
        return self._volumes.update(Caller.of(request.env), self._kind, item_id, edit)

    def _view(self, request: falcon.Request, item: Volume | Snapshot) -> views.Document:
        if isinstance(item, Snapshot):
            return views.snapshot(item)
        return views.volume(item, Caller.of(request.env), request.prefix)

    def _list(self, request: falcon.Request, response: falcon.Response, view: Callable[[Item], object]) -> None:
        items = filter(listing.in_scope(request, Caller.of(request.env)), self._volumes.store.all(self._kind))
        fields = VOLUME_FIELDS if self._key == "volume" else SNAPSHOT_FIELDS
        write_json(response, listing.listed(request, f"{self._key}s", items, fields, view))


class _Volumes(_Collection[Volume]):
    def __init__(self, volumes: Volumes, compute: Compute) -> None:
        super().__init__(volumes, Volume)
        self._compute = compute

    def on_get(self, request: falcon.Request, response: falcon.Response) -> None:
        def summary(volume: Volume) -> views.Document:
            view = self._view(request, volume)
            return {name: view[name] for name in ("id", "name", "links")}

        self._list(request, response, summary)

    def on_post(self, request: falcon.Request, response: falcon.Response) -> None:
        fields = web.body(request, dict[str, Any], "volume")
        new = _parse({"imageRef": fields.get("image_id"), **fields}, NewVolume)
        caller, follow = Caller.of(request.env), versions.is_at_least(request, 46)
        volume = self._volumes.create(caller, new, follow_image_to_snapshot=follow)
        write_json(response, {"volume": self._view(request, volume)}, 202)

    def on_delete_one(self, request: falcon.Request, response: falcon.Response, item_id: str) -> None:
        cascade, force = (bool(request.get_param_as_bool(name)) for name in ("cascade", "force"))
        self._volumes.delete(Caller.of(request.env), item_id, cascade=cascade, force=force)
        response.status = 202

    def on_post_action(self, request: falcon.Request, response: falcon.Response, item_id: str) -> None:
        caller, (name, arguments) = Caller.of(request.env), _action(request)
        match name:
            case "os-extend":
                size, allow_in_use = _parse(arguments.get("new_size"), Size), versions.is_at_least(request, 42)
                self._compute.announce_new_size(self._volumes.extend(caller, item_id, size, allow_in_use=allow_in_use))
                response.status = 202
            case "os-force_delete":
                self._volumes.delete(caller, item_id, force=True)
                response.status = 202
            case "os-set_bootable":
                self._update(request, item_id, lambda _: {"bootable": _parse(arguments.get("bootable"), bool)})
            case "os-update_readonly_flag":
                self._volumes.set_read_only(caller, item_id, _parse(arguments.get("readonly"), bool))
                response.status = 202
            case "os-set_image_metadata":
                given = _parse(arguments.get("metadata"), Metadata)
                volume = self._update(request, item_id, lambda old: {"image_metadata": old.image_metadata | given})
                write_json(response, {"metadata": volume.image_metadata})
            case "os-unset_image_metadata":
                key = _parse(arguments.get("key"), str)
                self._update(request, item_id, lambda old: {"image_metadata": _without(old.image_metadata, key)})
            case _:
                raise _no_such_action(name)


class _Snapshots(_Collection[Snapshot]):
    def on_get(self, request: falcon.Request, response: falcon.Response) -> None:
        self.on_get_detail(request, response)

    def on_post(self, request: falcon.Request, response: falcon.Response) -> None:
        snapshot = self._volumes.create_snapshot(Caller.of(request.env), _read(request, NewSnapshot, "snapshot"))
        write_json(response, {"snapshot": views.snapshot(snapshot)}, 202)

    def on_delete_one(self, request: falcon.Request, response: falcon.Response, item_id: str) -> None:
        self._volumes.delete_snapshot(Caller.of(request.env), item_id)
        response.status = 202

    def on_post_action(self, request: falcon.Request, response: falcon.Response, item_id: str) -> None:
        if (name := _action(request)[0]) != "os-force_delete":
            raise _no_such_action(name)
        self._volumes.delete_snapshot(Caller.of(request.env), item_id, force=True)
        response.status = 202


class _Attachments:
    def __init__(self, volumes: Volumes, compute: Compute) -> None:
        self._store = volumes.store
        self._attachments = Attachments(volumes)
        self._compute = compute

    def on_get(self, request: falcon.Request, response: falcon.Response) -> None:
        self._list(request, response, detail=False)

    def on_get_detail(self, request: falcon.Request, response: falcon.Response) -> None:
        self._list(request, response, detail=True)

    def on_post(self, request: falcon.Request, response: falcon.Response) -> None:
        attachment = self._attachments.create(self._caller(request), _read(request, NewAttachment, "attachment"))
        write_json(response, {"attachment": views.attachment(attachment)})

    def on_get_one(self, request: falcon.Request, response: falcon.Response, item_id: str) -> None:
        _, attachment = self._attachments.require(self._caller(request), item_id)
        write_json(response, {"attachment": views.attachment(attachment)})

    def on_put_one(self, request: falcon.Request, response: falcon.Response, item_id: str) -> None:
        connector = _parse(web.body(request, dict[str, Any], "attachment").get("connector"), dict[str, Any])
        attachment = self._attachments.connect(self._caller(request), item_id, connector)
        write_json(response, {"attachment": views.attachment(attachment)})

    def on_post_action(self, request: falcon.Request, response: falcon.Response, item_id: str) -> None:
        versions.require(request, 44)
        if (name := _action(request)[0]) != "os-complete":
            raise _no_such_action(name)
        self._attachments.complete(self._caller(request), item_id)
        response.status = 204

    def on_delete_one(self, request: falcon.Request, response: falcon.Response, item_id: str) -> None:
        caller = self._caller(request)
        _, attachment = self._attachments.require(caller, item_id)
        may_be_used = attachment.instance and attachment.host is not None and "service" not in caller.service_roles
        if may_be_used and self._compute.uses(attachment, request.get_header("X-Auth-Token") or ""):
            raise HttpError(409, f"Server {attachment.instance} uses this attachment. Detach the volume from it.")
        others = self._attachments.delete(caller, item_id).attachments
        write_json(response, {"attachments": [views.attachment(each, detail=False) for each in others]})

    def _caller(self, request: falcon.Request) -> Caller:
        versions.require(request, 27)
        return Caller.of(request.env)

    def _list(self, request: falcon.Request, response: falcon.Response, *, detail: bool) -> None:
        in_scope = listing.in_scope(request, self._caller(request))
        if volume_id := request.get_param("volume_id"):
            volumes = [volume] if (volume := self._store.get(Volume, volume_id)) else []
        else:
            volumes = self._store.all(Volume)
        items = [attachment for volume in volumes if in_scope(volume) for attachment in volume.attachments]
        document = listing.listed(
            request, "attachments", items, ATTACHMENT_FIELDS, lambda each: views.attachment(each, detail=detail)
        )
        write_json(response, document)
