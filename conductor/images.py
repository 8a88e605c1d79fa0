"""Errands to the image service, about snapshots and the images of shelved servers."""

from collections.abc import Callable
from typing import Protocol

from wharfinger.apidb.records import ImageRequest
from wharfinger.clients.image import Found
from wharfinger.clients.neighbour import Refused
from wharfinger.conductor.errands import InProgress, LeasedErrand
from wharfinger.conductor.events import Errand, ErrandDone
from wharfinger.conductor.volumes import Volumes


class Images(Protocol):
    def find(self, image_id: str) -> Found | None: ...
    def delete(self, image_id: str) -> None: ...


class ImageErrand(LeasedErrand):
    refusal = "The server's image cannot be used"

    def __init__(self, images: Images, volumes: Volumes, now: Callable[[], float], errand: Errand) -> None:
        super().__init__(now, errand)
        self._images = images
        self._volumes = volumes

    def _bind(self) -> ErrandDone:
        found = self._find()
        if found is None or found.status != "active":
            raise Refused(400, f"image {self._resource_id} is {found.status if found else 'gone'}.")
        return self._done(image=found.image)

    def _free(self) -> None:
        found, request = self._find(), self._attachment.request
        assert isinstance(request, ImageRequest)
        # The user may have seen a snapshot whole before its host's answer was committed.
        if found and found.has_data and not request.shelf:
            return
        if request.of_volumes:
            self._require_lease()
            if not self._volumes.delete_snapshots(self._resource_id or "", self._errand.project_id):
                raise InProgress
        if found:
            self._require_lease()
            self._images.delete(found.image.id)

    def _find(self) -> Found | None:
        """Only the image that was made for this server: a user could have made another with its ID."""
        found = self._images.find(self._resource_id or "")
        return found if found and found.image.properties.get("instance_uuid") == self._server_id else None
