"""Sending committed notifications, in order and at least once. One that is sent again has the same message ID."""

import contextlib
import datetime
import functools
import logging
import threading
from collections.abc import Callable, Iterator
from typing import Any

from oslo_config import cfg

from wharfinger.apidb.notifications import options as notification_options
from wharfinger.apidb.notifications import outbox
from wharfinger.apidb.records.operation import Notification
from wharfinger.clients.image import ImageClient
from wharfinger.common.db.database import Database
from wharfinger.common.errors import SetupError, Unreachable
from wharfinger.common.logs import Outage
from wharfinger.conductor.notifications.image_urls import ImageUrls

LOG = logging.getLogger(__name__)

POLL_SECONDS = 0.5
LEASE_SECONDS = 10.0


def register(conf: cfg.ConfigOpts) -> None:
    """A single-process cloud has no broker of its own, and loads oslo.messaging only for notifications."""
    if notification_options.is_enabled(conf) and "transport_url" not in conf:
        from wharfinger.common.bus import rabbit

        rabbit.register(conf)


def send_waiting(database: Database, send: Callable[[Notification], None], now: Callable[[], float]) -> bool:
    """Send a batch, unless another conductor holds the lease. Returns whether this call took a batch."""
    batch = database.read(functools.partial(outbox.next_batch, now=now(), lease=LEASE_SECONDS))
    until = now() + LEASE_SECONDS
    if not batch:
        return False
    if not database.write(functools.partial(outbox.lease, first=batch[0], until=until)):
        return False
    sent = []
    try:
        for notification in batch:
            if now() < until - LEASE_SECONDS / 2:
                send(notification)
                sent.append(notification.id)
    finally:
        database.write(functools.partial(outbox.remove, ids=sent))
    return True


@contextlib.contextmanager
def running(conf: cfg.ConfigOpts, database: Database, images: ImageClient) -> Iterator[None]:
    """Send on a separate thread, so that an unreachable broker delays no operation."""
    broker, stopped, outage = _Broker(conf), threading.Event(), Outage(LOG, "Sending notifications")
    image_urls = ImageUrls(images.url_of, database.now)

    def send(notification: Notification) -> None:
        broker.send(image_urls.complete(notification))

    def run() -> None:
        while not stopped.wait(POLL_SECONDS):
            try:
                while not stopped.is_set() and send_waiting(database, send, database.now):
                    outage.ended()
            except Unreachable as error:
                outage.failed(error)
            except Exception:
                LOG.exception("Notifications could not be sent.")
                stopped.wait(LEASE_SECONDS)

    threading.Thread(target=run, name="notifications", daemon=True).start()
    try:
        yield
    finally:
        stopped.set()


class _Broker:
    def __init__(self, conf: cfg.ConfigOpts) -> None:
        # Imported here, so that a single-process cloud without notifications does not load oslo.messaging.
        import oslo_messaging

        from wharfinger.common.bus import rabbit

        options = conf.notifications
        try:
            url = rabbit.parse_url(conf, notification_options.transport_url(conf) or conf.transport_url)
        except SetupError as error:
            raise SetupError(f"[notifications] {error}") from None
        # The function for a notification transport differs only in registering options that are registered already.
        self._connect = functools.partial(oslo_messaging.get_rpc_transport, conf, url=url)
        self._transport = self._connect()
        self._declared: set[str] = set()
        self._target = functools.partial(oslo_messaging.Target, exchange=options.exchange)
        self._versioned_topics: list[str] = options.versioned_notifications_topics
        self._unversioned_topics: list[str] = conf[notification_options.NOVA_SECTION].topics

    def send(self, notification: Notification) -> None:
        message = {
            "message_id": notification.id,
            "publisher_id": notification.publisher,
            "event_type": notification.event,
            "priority": notification.priority,
            "payload": notification.payload,
            "timestamp": datetime.datetime.fromtimestamp(notification.at, datetime.UTC).strftime(
                "%Y-%m-%d %H:%M:%S.%f"
            ),
        }
        for topic in self._versioned_topics if notification.is_versioned else self._unversioned_topics:
            try:
                self._publish(f"{topic}.{notification.priority.lower()}", notification.context or {}, message)
            except Exception as error:
                raise Unreachable(f"The broker did not accept a notification ({type(error).__name__}).") from error

    def _publish(self, queue: str, context: dict[str, str | None], message: dict[str, Any]) -> None:
        """Uses two private methods of the transport, because no public one reports whether the broker took the message.

        The library's Notifier and its drivers only log a failure, and generate a new message ID for each attempt.
        """
        import oslo_messaging

        target = self._target(topic=queue)
        if queue in self._declared:
            # The broker confirms a message that reaches no queue, unless it is mandatory.
            mandatory = oslo_messaging.TransportOptions(at_least_once=True)
            with contextlib.suppress(oslo_messaging.MessageUndeliverable):
                self._transport._send(target, context, message, retry=0, transport_options=mandatory)  # noqa: SLF001
                return
            LOG.warning("The broker has lost the queue or binding of %s, which is now declared again.", queue)
            # The library declares a queue only once on each connection.
            stale, self._transport, self._declared = self._transport, self._connect(), set()
            stale.cleanup()
        self._transport._send_notification(target, context, message, version=2.0, retry=0)  # noqa: SLF001
        self._declared.add(queue)
