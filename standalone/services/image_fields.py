"""The fields of an image that a client may write, when creating it or with a JSON patch, and their schemas."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

import msgspec

from wharfinger.common.http.auth import Caller
from wharfinger.common.http.errors import HttpError
from wharfinger.common.model import Amount
from wharfinger.standalone.services import web
from wharfinger.standalone.services.records import Image

MAX_PROPERTIES = 128
READ_ONLY = frozenset({
    "checksum", "created_at", "direct_url", "file", "id", "locations", "os_hash_algo", "os_hash_value", "schema",
    "self", "size", "status", "stores", "updated_at", "virtual_size",
})  # fmt: skip

Properties = Annotated[
    dict[Annotated[str, msgspec.Meta(min_length=1, max_length=255)], Annotated[str, msgspec.Meta(max_length=65535)]],
    msgspec.Meta(max_length=MAX_PROPERTIES),
]


class _Fields(msgspec.Struct):
    name: web.Text | None
    owner: web.Text | None
    visibility: Literal["public", "community", "shared", "private"]
    protected: bool
    os_hidden: bool
    disk_format: Literal["ami", "ari", "aki", "vhd", "vhdx", "vmdk", "raw", "qcow2", "vdi", "iso", "ploop"] | None
    container_format: Literal["ami", "ari", "aki", "bare", "ovf", "ova", "docker", "compressed"] | None
    min_ram: Amount
    min_disk: Amount
    tags: Annotated[tuple[web.Text, ...], msgspec.Meta(max_length=MAX_PROPERTIES)]
    properties: Properties


WRITABLE = frozenset(_Fields.__struct_fields__) - {"properties"}


class _Facts(msgspec.Struct):
    id: str
    status: Literal["queued", "saving", "active"]
    size: int | None
    virtual_size: int | None
    checksum: str | None
    os_hash_algo: str | None
    os_hash_value: str | None
    created_at: str
    updated_at: str
    self: str
    file: str
    schema: str


def _field_schemas(fields: type[msgspec.Struct]) -> dict[str, dict[str, Any]]:
    """glanceclient builds its models and flags from these, and needs a `type` where msgspec has alternatives."""
    schemas = {}
    for name, field in msgspec.json.schema(fields)["$defs"][fields.__name__]["properties"].items():
        choices = field.get("anyOf", [field])
        own = next(choice for choice in choices if choice.get("type") != "null")
        schemas[name] = schema = {"type": "string", **own}
        if len(choices) > 1:
            schema["type"] = ["null", schema["type"]]
            schema |= {"enum": [None, *own["enum"]]} if "enum" in own else {}
    return schemas


_IMAGE_SCHEMA = {
    "name": "image",
    "properties": {
        **{name: schema for name, schema in _field_schemas(_Fields).items() if name in WRITABLE},
        **{name: schema | {"readOnly": name != "id"} for name, schema in _field_schemas(_Facts).items()},
    },
    "additionalProperties": {"type": "string"},
}
_PAGE = {name: {"type": "string"} for name in ("first", "next", "schema")}
_MEMBER_FIELDS = ("created_at", "image_id", "member_id", "schema", "status", "updated_at")
_MEMBER_SCHEMA = {"name": "member", "properties": {name: {"type": "string"} for name in _MEMBER_FIELDS}}
SCHEMAS = {
    "member": _MEMBER_SCHEMA,
    "members": {"name": "members", "properties": {"members": {"type": "array", "items": _MEMBER_SCHEMA}, **_PAGE}},
    "image": _IMAGE_SCHEMA,
    "images": {"name": "images", "properties": {"images": {"type": "array", "items": _IMAGE_SCHEMA}, **_PAGE}},
}


class Patch(msgspec.Struct):
    op: Literal["add", "replace", "remove"]
    path: Annotated[str, msgspec.Meta(pattern=r"\A/[^/]+\Z")]
    value: Any = None


def from_draft(change: Mapping[str, Any]) -> Patch:
    """Glance's older media type has a draft of JSON patches, with the operation as the key: {"add": "/name"}."""
    named = [{"op": op, "path": path} for op, path in change.items() if op != "value"]
    if len(named) != 1:
        raise HttpError(400, "Each change needs just one of add, replace and remove.")
    return web.parse({**named[0], "value": change.get("value")}, Patch)


def with_fields(caller: Caller, image: Image, fields: Mapping[str, Any]) -> Image:
    """Any name that is not one of the image's own is a property."""
    for name in fields:
        if name in READ_ONLY or name.startswith("os_glance"):
            raise HttpError(403, f"Attribute '{name}' is read-only.")
    document = {name: fields.get(name, getattr(image, name)) for name in WRITABLE}
    document["properties"] = image.properties | {name: fields[name] for name in fields if name not in WRITABLE}
    new = web.parse(document, _Fields)
    if new.owner != image.owner:
        web.require_role(caller, "give an image to another project", "admin")
    if new.visibility == "public" != image.visibility:
        web.require_role(caller, "make an image public", "admin")
    same_formats = (new.disk_format, new.container_format) == (image.disk_format, image.container_format)
    if image.size is not None and not same_formats:
        raise HttpError(403, "The formats of an image that has data cannot change.")
    new.tags = tuple(dict.fromkeys(new.tags))
    return msgspec.structs.replace(image, **web.given(new))


def without_tag(image: Image, tag: str) -> Image:
    if tag not in image.tags:
        raise HttpError(404, f"The image has no tag {tag}.")
    return msgspec.structs.replace(image, tags=tuple(other for other in image.tags if other != tag))


def patched(caller: Caller, image: Image, patches: Sequence[Patch]) -> Image:
    for patch in patches:
        name = patch.path[1:].replace("~1", "/").replace("~0", "~")
        is_property = name not in WRITABLE | READ_ONLY
        if patch.op != "add" and is_property and name not in image.properties:
            raise HttpError(409, f"The image has no property {name}.")
        if patch.op != "remove":
            image = with_fields(caller, image, {name: patch.value})
        elif is_property:
            kept = {key: value for key, value in image.properties.items() if key != name}
            image = msgspec.structs.replace(image, properties=kept)
        else:
            raise HttpError(403, f"Attribute '{name}' cannot be removed.")
    return image
