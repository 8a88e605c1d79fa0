"""Turning the image's ID in an unversioned payload into its URL.

That is done as the notification is sent, because finding Glance may need a call to Keystone.
"""

from collections.abc import Callable

from msgspec.structs import replace

from wharfinger.apidb.records.operation import Notification
from wharfinger.common.errors import Unreachable

FIELD = "image_ref_url"
RETRY_SECONDS = 60


class ImageUrls:
    def __init__(self, url_of: Callable[[str], str], now: Callable[[], float]) -> None:
        self._url_of, self._now = url_of, now
        self._failed_at: float | None = None

    def complete(self, notification: Notification) -> Notification:
        """As in Nova, the bare ID is sent while Glance's address is unknown."""
        is_resting = self._failed_at is not None and 0 <= self._now() - self._failed_at < RETRY_SECONDS
        if FIELD not in notification.payload or is_resting:
            return notification
        try:
            return replace(
                notification, payload=notification.payload | {FIELD: self._url_of(notification.payload[FIELD])}
            )
        except Unreachable:
            self._failed_at = self._now()
            return notification
