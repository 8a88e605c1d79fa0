"""The image service (Glance v2)."""

import csv
import http
import operator
from collections.abc import Iterator
from typing import Annotated, Any, Literal

import falcon
import msgspec
from oslo_utils import timeutils

from wharfinger.common.http.app import write_json
from wharfinger.common.http.auth import Caller
from wharfinger.common.http.errors import HttpError
from wharfinger.common.model import Id
from wharfinger.standalone.services import image_fields, web
from wharfinger.standalone.services.images import CHUNK_BYTES, Images, not_found
from wharfinger.standalone.services.records import Image, Member, new_id, timestamp

OPEN_PATHS = ("", "/", "/versions")
DRAFT_PATCH = "application/openstack-images-v2.0-json-patch"
DEFAULT_PAGE = 25
MAX_PAGE = 1000
MAX_MEMBERS = 128
SORT_KEYS = ("name", "id", "size", "disk_format", "container_format", "created_at", "updated_at")
NOT_FILTERS = frozenset({"limit", "marker", "sort", "sort_key", "sort_dir", "member_status"})
# Glance knows these. Taken for the names of properties, they would quietly match nothing.
UNSUPPORTED = frozenset({"size_min", "size_max"})
TIME_OPERATORS = {
    "eq": operator.eq,
    "neq": operator.ne,
    "gt": operator.gt,
    "gte": operator.ge,
    "lt": operator.lt,
    "lte": operator.le,
}


def application(images: Images, max_size: int) -> web.App:
    app = web.make_app(_render_error)
    app.add_route("/", _Versions(300))
    app.add_route("/versions", _Versions(200))
    app.add_route("/v2/schemas/{name}", _Schemas())
    resource = _Images(images, max_size)
    app.add_route("/v2/images", resource)
    app.add_route("/v2/images/{image_id}", resource, suffix="one")
    app.add_route("/v2/images/{image_id}/file", resource, suffix="file")
    app.add_route("/v2/images/{image_id}/tasks", resource, suffix="tasks")
    app.add_route("/v2/images/{image_id}/tags/{tag:path}", resource, suffix="tag")
    app.add_route("/v2/images/{image_id}/members", members := _Members(images))
    app.add_route("/v2/images/{image_id}/members/{member_id}", members, suffix="one")
    return app


def _render_error(request: falcon.Request, response: falcon.Response, error: HttpError) -> None:
    title = http.HTTPStatus(error.status).phrase
    write_json(response, {"message": error.message, "code": f"{error.status} {title}", "title": title})


class _Versions:
    def __init__(self, status: int) -> None:
        self._status = status

    def on_get(self, request: falcon.Request, response: falcon.Response) -> None:
        version = {"id": "v2.7", "status": "CURRENT", "links": [{"rel": "self", "href": f"{request.prefix}/v2/"}]}
        write_json(response, {"versions": [version]}, self._status)


class _Schemas:
    def on_get(self, request: falcon.Request, response: falcon.Response, name: str) -> None:
        if name not in image_fields.SCHEMAS:
            raise HttpError(404, f"There is no schema {name}.")
        write_json(response, image_fields.SCHEMAS[name])


class _Images:
    def __init__(self, images: Images, max_size: int) -> None:
        self._images = images
        self._max_size = max_size

    def on_get(self, request: falcon.Request, response: falcon.Response) -> None:
        caller = Caller.of(request.env)
        if unsupported := sorted(UNSUPPORTED & request.params.keys()):
            raise HttpError(400, f"The built-in image service does not support {', '.join(unsupported)} in a query.")
        filters = {name: request.get_param_as_list(name) or [] for name in request.params if name not in NOT_FILTERS}
        listed = [
            image
            for image in self._images.store.all(Image)
            if can_see(caller, image)
            and _is_listed(caller, self._view(image), filters)
            and _is_listed_for_member(caller, image, request.get_param("member_status") or "accepted")
        ]
        # Times are in whole seconds, so the order of creation breaks ties.
        names, directions = _sort_order(request)
        if not names or directions[-1] == "desc":
            listed.reverse()
        shown, following = web.page(
            web.sorted_by(listed, names, directions, SORT_KEYS), request, DEFAULT_PAGE, MAX_PAGE
        )
        document = {
            "images": [self._view(image) for image in shown],
            "first": "/v2/images",
            "schema": "/v2/schemas/images",
        }
        write_json(response, document | ({"next": f"/v2/images?{following}"} if following else {}))

    def on_post(self, request: falcon.Request, response: falcon.Response) -> None:
        caller = Caller.of(request.env)
        web.require_role(caller, "create an image", "member", "service")
        fields = web.body(request, dict[str, Any])
        blank = Image(id=web.parse(fields.pop("id", None) or new_id(), Id), owner=caller.project_id)
        image = self._images.create(image_fields.with_fields(caller, blank, fields))
        response.location = f"{request.prefix}/v2/images/{image.id}"
        write_json(response, self._view(image), 201)

    def on_get_one(self, request: falcon.Request, response: falcon.Response, image_id: str) -> None:
        write_json(response, self._view(_get_visible(self._images, Caller.of(request.env), image_id)))

    def on_patch_one(self, request: falcon.Request, response: falcon.Response, image_id: str) -> None:
        caller = _require_owner(self._images, request, image_id)
        if _media_type(request) == DRAFT_PATCH:
            patches = [image_fields.from_draft(change) for change in web.body(request, list[dict[str, Any]])]
        else:
            patches = web.body(request, list[image_fields.Patch])
        image = self._images.update(image_id, lambda image: image_fields.patched(caller, image, patches))
        write_json(response, self._view(image))

    def on_delete_one(self, request: falcon.Request, response: falcon.Response, image_id: str) -> None:
        _require_owner(self._images, request, image_id)
        self._images.delete(image_id)
        response.status = 204

    def on_get_tasks(self, request: falcon.Request, response: falcon.Response, image_id: str) -> None:
        """Only an import has tasks, and there are no imports here."""
        _get_visible(self._images, Caller.of(request.env), image_id)
        write_json(response, {"tasks": []})

    def on_put_tag(self, request: falcon.Request, response: falcon.Response, image_id: str, tag: str) -> None:
        caller = _require_owner(self._images, request, image_id)
        self._images.update(image_id, lambda old: image_fields.with_fields(caller, old, {"tags": [*old.tags, tag]}))
        response.status = 204

    def on_delete_tag(self, request: falcon.Request, response: falcon.Response, image_id: str, tag: str) -> None:
        _require_owner(self._images, request, image_id)
        self._images.update(image_id, lambda old: image_fields.without_tag(old, tag))
        response.status = 204

    def on_put_file(self, request: falcon.Request, response: falcon.Response, image_id: str) -> None:
        _require_owner(self._images, request, image_id)
        if _media_type(request) != "application/octet-stream":
            raise HttpError(415, "Send an image's data as application/octet-stream.")
        self._images.upload(image_id, self._read_upload(request))
        response.status = 204

    def on_get_file(self, request: falcon.Request, response: falcon.Response, image_id: str) -> None:
        image = _get_visible(self._images, Caller.of(request.env), image_id)
        if image.size is None:
            response.status = 204
            return
        response.set_stream(self._images.open(image), image.size)
        response.content_type = "application/octet-stream"
        response.set_header("Content-MD5", image.checksum or "")

    def _read_upload(self, request: falcon.Request) -> Iterator[bytes]:
        too_large = HttpError(413, f"The image is larger than the limit of {self._max_size} bytes.")
        broken = HttpError(400, "The image's data was incomplete.")
        expected_size = request.content_length
        if expected_size is None:
            declared = request.get_header("X-OpenStack-Image-Size") or ""
            expected_size = int(declared) if declared.isdecimal() and len(declared) < 20 else None
        if (expected_size or 0) > self._max_size:
            raise too_large
        size = 0
        try:
            # The server ends this stream where the body does, be it chunked or not.
            while chunk := request.stream.read(CHUNK_BYTES):
                if (size := size + len(chunk)) > self._max_size:
                    raise too_large
                yield chunk
        except (OSError, ValueError) as error:
            raise broken from error
        if expected_size not in (None, size):
            raise broken

    def _view(self, image: Image) -> dict[str, Any]:
        fields = msgspec.structs.asdict(image)
        del fields["members"]
        return {
            **fields.pop("properties"),
            **fields,
            "status": self._images.status(image),
            "os_hash_algo": image.os_hash_value and "sha512",
            "self": f"/v2/images/{image.id}",
            "file": f"/v2/images/{image.id}/file",
            "schema": "/v2/schemas/image",
        }


class _NewMember(msgspec.Struct):
    member: Annotated[str, msgspec.Meta(min_length=1, max_length=255)]


class _MemberStatus(msgspec.Struct):
    status: Literal["pending", "accepted", "rejected"]


class _Members:
    def __init__(self, images: Images) -> None:
        self._images = images

    def on_get(self, request: falcon.Request, response: falcon.Response, image_id: str) -> None:
        shown = [self._view(image_id, *item) for item in self._visible(request, image_id).items()]
        write_json(response, {"members": shown, "schema": "/v2/schemas/members"})

    def on_post(self, request: falcon.Request, response: falcon.Response, image_id: str) -> None:
        self._visible(request, image_id)
        _require_owner(self._images, request, image_id)
        member_id = web.body(request, _NewMember).member

        def add(image: Image) -> Image:
            if member_id in image.members:
                raise HttpError(409, f"Project {member_id} is already a member of image {image_id}.")
            if len(image.members) >= MAX_MEMBERS:
                raise HttpError(413, f"An image can have at most {MAX_MEMBERS} members.")
            return msgspec.structs.replace(image, members=image.members | {member_id: Member()})

        write_json(response, self._view(image_id, member_id, self._images.update(image_id, add).members[member_id]))

    def on_get_one(self, request: falcon.Request, response: falcon.Response, image_id: str, member_id: str) -> None:
        write_json(response, self._view(image_id, member_id, self._one(request, image_id, member_id)))

    def on_put_one(self, request: falcon.Request, response: falcon.Response, image_id: str, member_id: str) -> None:
        caller, old = Caller.of(request.env), self._one(request, image_id, member_id)
        web.require_role(caller, "answer for this project", "member" if caller.project_id == member_id else "admin")
        new = Member(web.body(request, _MemberStatus).status, old.created_at, timestamp())

        def answer(image: Image) -> Image:
            members = {key: new if key == member_id else member for key, member in image.members.items()}
            return msgspec.structs.replace(image, members=members)

        self._images.update(image_id, answer)
        write_json(response, self._view(image_id, member_id, new))

    def on_delete_one(self, request: falcon.Request, response: falcon.Response, image_id: str, member_id: str) -> None:
        self._one(request, image_id, member_id)
        _require_owner(self._images, request, image_id)

        def remove(image: Image) -> Image:
            members = {key: member for key, member in image.members.items() if key != member_id}
            return msgspec.structs.replace(image, members=members)

        self._images.update(image_id, remove)
        response.status = 204

    def _visible(self, request: falcon.Request, image_id: str) -> dict[str, Member]:
        """A member sees only itself."""
        caller = Caller.of(request.env)
        image = _get_visible(self._images, caller, image_id)
        if image.visibility != "shared":
            raise HttpError(403, "Only shared images have members.")
        sees_all = image.owner == caller.project_id or web.has_role(caller, "admin", "service")
        return {key: member for key, member in image.members.items() if sees_all or key == caller.project_id}

    def _one(self, request: falcon.Request, image_id: str, member_id: str) -> Member:
        if member := self._visible(request, image_id).get(member_id):
            return member
        raise HttpError(404, f"Project {member_id} is not a member of image {image_id}.")

    def _view(self, image_id: str, member_id: str, member: Member) -> dict[str, Any]:
        names = {"image_id": image_id, "member_id": member_id, "schema": "/v2/schemas/member"}
        return msgspec.structs.asdict(member) | names


def _get_visible(images: Images, caller: Caller, image_id: str) -> Image:
    image = images.require(image_id)
    if not can_see(caller, image):
        raise not_found(image_id)
    return image


def _require_owner(images: Images, request: falcon.Request, image_id: str) -> Caller:
    caller = Caller.of(request.env)
    if _get_visible(images, caller, image_id).owner != caller.project_id:
        web.require_role(caller, "change another project's image", "admin", "service")
    web.require_role(caller, "change an image", "member", "service")
    return caller


def _media_type(request: falcon.Request) -> str:
    return (request.content_type or "").partition(";")[0]


def can_see(caller: Caller, image: Image) -> bool:
    if web.has_role(caller, "admin", "service"):
        return True
    open_to_all = image.visibility in ("public", "community")
    is_member = image.visibility == "shared" and caller.project_id in image.members
    return web.has_role(caller, "reader") and (open_to_all or image.owner == caller.project_id or is_member)


def _is_listed_for_member(caller: Caller, image: Image, status: str) -> bool:
    member = image.members.get(caller.project_id or "")
    if not member or image.visibility != "shared" or image.owner == caller.project_id:
        return True
    return status in ("all", member.status) or web.has_role(caller, "admin", "service")


def _sort_order(request: falcon.Request) -> tuple[list[str], list[str]]:
    """`sort=KEY:DIRECTION,...` is Glance's newer form, in which a key is descending by default."""
    if not (text := request.get_param("sort")):
        return web.sort_order(request)
    if request.params.keys() & {"sort_key", "sort_dir"}:
        raise HttpError(400, "sort cannot be combined with sort_key or sort_dir.")
    parts = [part.partition(":") for part in text.split(",")]
    return [name.strip() for name, _, _ in parts], [direction.strip() or "desc" for _, _, direction in parts]


def _is_listed(caller: Caller, view: dict[str, Any], filters: dict[str, list[str]]) -> bool:
    """Hidden images, and other projects' community images, are listed only when asked for."""
    if view["visibility"] == "community" and view["owner"] != caller.project_id and "visibility" not in filters:
        return False
    filters = {"os_hidden": ["false"]} | filters
    return all(_passes(view, name, wanted) for name, values in filters.items() for wanted in values)


def _passes(view: dict[str, Any], name: str, wanted: str) -> bool:
    if (name, wanted) == ("visibility", "all"):
        return True
    if name in ("created_at", "updated_at"):
        return _compare_times(name, view[name], wanted)
    try:
        choices = next(csv.reader([wanted[3:]])) if wanted.startswith("in:") else [wanted.removeprefix("eq:")]
    except csv.Error:
        raise HttpError(400, f"The list in the filter {name} cannot be read.") from None
    return web.matches(view.get("tags" if name == "tag" else name), choices)


def _compare_times(name: str, time: str, condition: str) -> bool:
    word, _, other = condition.partition(":")
    try:
        return bool(TIME_OPERATORS[word](timeutils.parse_isotime(time), timeutils.parse_isotime(other)))
    except (KeyError, ValueError):
        raise HttpError(400, f"A filter on {name} must have the form gte:2026-01-31T12:00:00Z.") from None
