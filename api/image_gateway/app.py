"""The gateway's routes. Each needs a ticket, and passes on to Glance only an image's ID, its format and its data.

410 means that Glance refuses for good, and 409 that the snapshot has its data. A host retries after any other error.
"""

import contextlib
import functools
import logging
import re
from collections.abc import Generator, Iterator, Sequence
from wsgiref.types import WSGIApplication

import falcon

from wharfinger.apidb.hosts import enrolments
from wharfinger.clients.image import CHUNK_BYTES, ImageClient
from wharfinger.clients.neighbour import Refused
from wharfinger.common import request_ids
from wharfinger.common.concurrency.fair_pool import FairPool
from wharfinger.common.db.database import Database
from wharfinger.common.errors import Unreachable
from wharfinger.common.http import owners
from wharfinger.common.http.app import global_request_id, make_app, write_json
from wharfinger.common.http.errors import HttpError
from wharfinger.common.protocol import image_tickets
from wharfinger.common.protocol.image_tickets import Right, Ticket, TicketRefused

LOG = logging.getLogger(__name__)

FORMAT = re.compile(r"[a-z0-9]{1,16}")
# The cluster's ID, a pool, an RBD image and Glance's name for its snapshot.
RBD_LOCATION = re.compile(r"rbd://[0-9a-f-]{36}/[\w.-]{1,255}/(?P<name>[\w-]+)/snap", re.ASCII)
# For each worker. Each download holds up to 2 MiB, and above its limit on memory the server closes connections. Hosts
# that retry would then keep interrupting each other, and no large download would ever end.
DOWNLOADS, DOWNLOADS_PER_HOST = 48, 12
FILLED = "The image already has its data."


def build_app(keys: Sequence[str], database: Database, glance: ImageClient) -> WSGIApplication:
    app, images = make_app(_render_error), _Images(keys, database, glance)
    app.add_route("/", images, suffix="root")
    for part in ("size", "file", "location"):
        app.add_route(f"/v1/images/{{image_id}}/{part}", images, suffix=part)
    return app


class _Images:
    def __init__(self, keys: Sequence[str], database: Database, glance: ImageClient) -> None:
        self._keys, self._database, self._glance = keys, database, glance
        self._downloads = FairPool(DOWNLOADS, DOWNLOADS_PER_HOST)

    def on_get_root(self, request: falcon.Request, response: falcon.Response) -> None:
        """For load balancers."""
        write_json(response, {"service": "wharfinger-images"})

    def on_get_size(self, request: falcon.Request, response: falcon.Response, image_id: str) -> None:
        with self._allowed(request, Right.WATCH, image_id):
            write_json(response, {"size": self._glance.size_of(image_id)})

    def on_get_file(self, request: falcon.Request, response: falcon.Response, image_id: str) -> None:
        with self._allowed(request, Right.READ, image_id) as ticket:
            data = self._download(ticket)
            # Errors come before the first chunk, while the status can still be chosen.
            response.stream = _Download(next(data, b""), data)
        response.content_type = "application/octet-stream"

    def on_put_file(self, request: falcon.Request, response: falcon.Response, image_id: str) -> None:
        with self._allowed(request, Right.FILL, image_id):
            disk_format = _disk_format(request)
            self._require_empty(image_id)
            self._glance.upload(image_id, _body(request), disk_format)
        response.status = 204

    def on_put_location(self, request: falcon.Request, response: falcon.Response, image_id: str) -> None:
        with self._allowed(request, Right.FILL, image_id):
            # Glance serves whatever a location names, and deletes it with the image. Only a copy that was made for this
            # snapshot has its ID as a name.
            found = RBD_LOCATION.fullmatch(request.get_param("url") or "")
            if not found or found["name"] != image_id:
                raise HttpError(403, "A location must be an RBD image that is named after the snapshot's ID.")
            disk_format = _disk_format(request) or "raw"
            self._require_empty(image_id)
            self._glance.offer_location(image_id, found[0], disk_format)
        response.status = 204

    def _download(self, ticket: Ticket) -> Generator[bytes]:
        if not self._downloads.take(ticket.host_id):
            raise HttpError(429, "Too many downloads are in progress.")
        try:
            yield from self._glance.download(ticket.image_id)
        finally:
            self._downloads.give_back(ticket.host_id)

    def _require_empty(self, image_id: str) -> None:
        if self._glance.size_of(image_id) is not None:
            raise HttpError(409, FILLED)

    @contextlib.contextmanager
    def _allowed(self, request: falcon.Request, right: Right, image_id: str) -> Iterator[Ticket]:
        """A ticket is checked only when its request begins, so a transfer may take any time."""
        text = request.get_header(image_tickets.HEADER, default="")
        try:
            ticket = image_tickets.verify(text, self._keys, right, image_id, self._database.now())
            owners.belongs_to(request.env, ticket.host_id)
            if not self._database.read(functools.partial(enrolments.has_credentials, host_id=ticket.host_id)):
                raise TicketRefused(f"Host {ticket.host_id} {image_tickets.NOT_ENROLLED}.")
        except TicketRefused as refusal:
            LOG.warning("%s may not %s image %.64r: %s", request.remote_addr, right, image_id, refusal)
            raise HttpError(403, str(refusal)) from None
        try:
            with request_ids.serving(global_request_id(request)):
                yield ticket
        except LookupError as error:
            raise HttpError(410, str(error)) from error
        except Refused as refusal:
            raise Unreachable(f"The image service refused a call about image {image_id}: {refusal}") from refusal


class _Download:
    """An image's data, as the body of a reply."""

    def __init__(self, first: bytes, rest: Generator[bytes]) -> None:
        self._first, self._rest = first, rest

    def __iter__(self) -> Iterator[bytes]:
        first, self._first = self._first, b""
        yield first
        del first
        try:
            yield from self._rest
        except Unreachable as error:
            LOG.warning("%s", error)
            # The server then drops the connection, so that the host does not take a part for the whole.
            raise ConnectionResetError from error

    def close(self) -> None:
        # When the daemon stops, another thread may still be waiting for Glance.
        with contextlib.suppress(ValueError):
            self._rest.close()


def _disk_format(request: falcon.Request) -> str | None:
    if (name := request.get_param("disk_format")) is not None and not FORMAT.fullmatch(name):
        raise HttpError(400, "disk_format is not the name of a format.")
    return name


def _body(request: falcon.Request) -> Iterator[bytes]:
    """If the host disconnects, the error also breaks off the request to Glance, which then discards the part."""
    try:
        while chunk := request.stream.read(CHUNK_BYTES):
            yield chunk
    except (OSError, ValueError) as error:
        raise HttpError(400, "The image's data is incomplete.") from error


def _render_error(request: falcon.Request, response: falcon.Response, error: HttpError) -> None:
    write_json(response, {image_tickets.ERROR: error.message})
