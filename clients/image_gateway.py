"""A host's client for the image gateway. The host has no login: its orders bring the gateway's URL and the tickets."""

import logging
import threading
from collections.abc import Iterable, Iterator
from http import HTTPStatus
from pathlib import Path
from typing import Any

import msgspec
import requests
from cachetools import LRUCache
from oslo_config import cfg

from wharfinger.clients.image import CHUNK_BYTES, LOCATION_SECONDS
from wharfinger.clients.neighbour import Refused, connection_pool
from wharfinger.common import request_ids
from wharfinger.common.errors import SetupError, Unreachable
from wharfinger.common.http import ca_bundle
from wharfinger.common.monitoring.progress import waiting_for_service
from wharfinger.common.protocol import image_tickets
from wharfinger.common.protocol.image_tickets import ImageAccess, Right

LOG = logging.getLogger(__name__)

SECTION = "image_gateway"
CONNECT_SECONDS = 10
# Far more than a host works on at once. If a ticket is dropped too early, the repeat of its order brings another.
MAX_TICKETS = 4096


class Forbidden(Unreachable):
    """The gateway refused the ticket. That says nothing about the image, and a repeated order brings a new ticket."""


class _Size(msgspec.Struct):
    size: int | None


class HeldTickets:
    """The last ticket that the host has received for each image and right. It is thread-safe, and only in memory."""

    def __init__(self) -> None:
        self.url: str | None = None
        self._lock = threading.Lock()
        self._tickets: LRUCache[tuple[Right, str], str] = LRUCache(MAX_TICKETS)

    def add(self, access: ImageAccess | None) -> None:
        if access:
            with self._lock:
                self.url = access.url
                for text in access.tickets:
                    if ticket := image_tickets.parse(text):
                        self._tickets[ticket.right, ticket.image_id] = text

    def get(self, right: Right, image_id: str) -> str:
        with self._lock:
            if text := self._tickets.get((right, image_id)):
                return text
        raise Forbidden(f"No order has allowed this host to {right} image {image_id}.")


class GatewayClient:
    """An ImageSource: drivers/base.py describes the methods."""

    def __init__(self, conf: cfg.ConfigOpts, tickets: HeldTickets) -> None:
        given = conf[SECTION]
        if given.cafile and not Path(given.cafile).exists():
            raise SetupError(f"[{SECTION}] cafile names a file that does not exist.")
        self._tickets, self._timeout = tickets, given.timeout
        self._session = connection_pool(conf, SECTION)
        self._session.verify = ca_bundle.trusted(given.cafile) or True

    def download(self, image_id: str) -> Iterator[bytes]:
        with self._call("GET", image_id, "file", self._tickets.get(Right.READ, image_id), stream=True) as response:
            try:
                yield from response.iter_content(CHUNK_BYTES)
            except requests.RequestException as error:
                raise Unreachable(f"The download of image {image_id} was interrupted: {error}") from error

    def upload(self, image_id: str, data: Iterable[bytes], disk_format: str | None = None) -> None:
        # Asked first, so that a repeated order sends no data.
        if self.size_of(image_id) is None:
            self._fill(image_id, "file", data=iter(data), params={"disk_format": disk_format})

    def receipt(self, image_id: str) -> str:
        return self._tickets.get(Right.WATCH, image_id)

    def size_of(self, image_id: str, receipt: str | None = None) -> int | None:
        if receipt and not image_tickets.parse(receipt):
            raise Forbidden(f"The receipt for image {image_id} is damaged.")
        response = self._call("GET", image_id, "size", receipt or self.receipt(image_id))
        try:
            return msgspec.json.decode(response.content, type=_Size).size
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise Unreachable(f"The image gateway gave an answer that cannot be read: {error}") from error

    def offer_location(self, image_id: str, url: str, disk_format: str) -> None:
        try:
            self._fill(image_id, "location", LOCATION_SECONDS, params={"url": url, "disk_format": disk_format})
        except Forbidden as refusal:
            LOG.warning("The location of image %s was not added: %s", image_id, refusal)

    def _fill(self, image_id: str, part: str, extra_seconds: int = 0, **request: Any) -> None:
        try:
            self._call("PUT", image_id, part, self._tickets.get(Right.FILL, image_id), extra_seconds, **request)
        except Refused:
            LOG.info("Image %s has its data from an earlier call.", image_id)

    @waiting_for_service()
    def _call(
        self, method: str, image_id: str, part: str, ticket: str, extra_seconds: int = 0, **request: Any
    ) -> requests.Response:
        """Raises LookupError if Glance refuses for good, Refused if the image is already filled, or Unreachable."""
        if (url := self._tickets.url) is None:
            raise Unreachable("No order has named the image gateway since this host's daemon started.")
        try:
            response = self._session.request(
                method,
                f"{url.rstrip('/')}/v1/images/{image_id}/{part}",
                headers={image_tickets.HEADER: ticket, **request_ids.headers()},
                timeout=(CONNECT_SECONDS, self._timeout + extra_seconds),
                allow_redirects=False,
                **request,
            )
            if response.status_code == (HTTPStatus.OK if method == "GET" else HTTPStatus.NO_CONTENT):
                return response
            status, message = response.status_code, _error_message(response)
        except requests.RequestException as error:
            raise Unreachable(f"The image gateway at {url} cannot be reached: {error}") from error
        if message is None:
            raise Unreachable(f"The image gateway at {url} did not answer, and another server answered {status}.")
        if status == HTTPStatus.GONE:
            raise LookupError(message)
        if status == HTTPStatus.CONFLICT:
            raise Refused(status, message)
        kind = Forbidden if status == HTTPStatus.FORBIDDEN else Unreachable
        raise kind(f"The image gateway at {url} answered {status}: {message}")


def _error_message(response: requests.Response) -> str | None:
    try:
        return msgspec.json.decode(response.content, type=dict[str, str]).get(image_tickets.ERROR)
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
