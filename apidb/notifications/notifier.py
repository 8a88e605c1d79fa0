"""Creating notifications in the formats that the operator has chosen."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

from wharfinger.apidb.notifications.periods import Schedule
from wharfinger.apidb.records.operation import Notification
from wharfinger.apidb.records.server import Request

Payload = dict[str, Any]


@dataclass(frozen=True, kw_only=True)
class NotificationSettings:
    """Both formats are false while notifications are off."""

    versioned: bool = False
    unversioned: bool = False
    # "vm_state", "vm_and_task_state" or None.
    on_state_change: str | None = None
    lists_volumes: bool = True
    # As in Nova, the audit fills its log even while notifications are off.
    audits_usage: bool = False
    schedule: Schedule = field(default_factory=Schedule)
    # This daemon's kind and machine.
    service: str = ""
    host: str = ""

    @property
    def enabled(self) -> bool:
        return self.versioned or self.unversioned


@dataclass(frozen=True)
class Notifier:
    """Creates the notifications of one request. A payload is built only if its format is wanted."""

    settings: NotificationSettings
    request: Request
    new_id: Callable[[], str]
    store: Callable[[Notification], None]

    def versioned(
        self, event: str, payload: Callable[[], Payload], *, compute_host: str | None = None, failed: bool = False
    ) -> None:
        if self.settings.versioned:
            self._add(event, "nova-{}:{}".format(*self._publisher(compute_host)), payload(), failed=failed)

    def unversioned(
        self,
        event: str,
        payload: Callable[[], Payload],
        *,
        compute_host: str | None = None,
        publisher: str | None = None,
        failed: bool = False,
    ) -> None:
        if self.settings.unversioned:
            self._add(event, publisher or ".".join(self._publisher(compute_host)), payload(), failed=failed)

    def as_service(self, service: str) -> "Notifier":
        """For the events that another of Nova's daemons publishes."""
        return replace(self, settings=replace(self.settings, service=service))

    def _publisher(self, compute_host: str | None) -> tuple[str, str]:
        return ("compute", compute_host) if compute_host else (self.settings.service, self.settings.host)

    def _add(self, event: str, publisher: str, payload: Payload, *, failed: bool) -> None:
        request = self.request
        self.store(
            Notification(
                id=self.new_id(),
                event=event,
                priority="ERROR" if failed else "INFO",
                publisher=publisher,
                context={
                    "request_id": request.id or None,
                    "user_id": request.user_id,
                    "project_id": request.project_id,
                },
                payload=payload,
                at=request.now,
            )
        )


def no_request(now: float) -> Request:
    """For a notification that no request caused."""
    return Request(id="", user_id=None, project_id=None, now=now)
