"""Pre-caching images on an aggregate's hosts."""

from typing import Any

from wharfinger.api import field_types
from wharfinger.api.call import Call
from wharfinger.api.routes.hosts import aggregates
from wharfinger.api.routing import Route
from wharfinger.api.validation import Field, Invalid, ListOf, Object, Parsed
from wharfinger.api.versions import since
from wharfinger.common.bus import interface
from wharfinger.common.errors import Unreachable
from wharfinger.common.protocol.host_calls import CacheStatus, Precache

MAX_IMAGES = 100
TIMEOUT_SECONDS = 10


def _distinct_ids(images: list[dict[str, Any]]) -> list[str]:
    ids = [image["id"] for image in images]
    if not ids or len(set(ids)) < len(ids):
        raise Invalid("must name at least one image, and none twice")
    return ids


IMAGES = Parsed(ListOf(Object(Field("id", field_types.UUID, required=True)), MAX_IMAGES), _distinct_ids)
BODY = Object(Field("cache", IMAGES, required=True))


def cache(call: Call) -> None:
    aggregate = aggregates.from_path(call)
    images = tuple(call.backend.images.get(call.token, image_id) for image_id in call.body["cache"])
    reply = call.backend.bus.call(
        interface.CONDUCTOR, Precache(aggregate.uuid, images, call.as_request().id), TIMEOUT_SECONDS
    )
    if not isinstance(reply, CacheStatus):
        raise Unreachable(f"The conductor did not accept the request to cache the images: {reply}")


RULE = "compute:aggregates:images"
ROUTES = [Route("POST", f"{aggregates.ONE}/images", cache, since("2.81"), rule=RULE, body=BODY, status=202)]
