"""Schedulers and conductors as Nova's services. They are always enabled, and are in the internal zone."""

from collections.abc import Callable
from typing import NamedTuple

from wharfinger.api.call import Call
from wharfinger.api.versions import since, until
from wharfinger.api.views import View, ViewField, always, to_microsecond
from wharfinger.apidb.hosts.control_services import FIRST_NUMBER, ControlService, load_control_services
from wharfinger.apidb.hosts.sites import is_silent
from wharfinger.common.bus import interface
from wharfinger.common.errors import Unreachable
from wharfinger.common.protocol.messages import Ping

PING_SECONDS = 2.0


class Listed(NamedTuple):
    service: ControlService
    up: bool


def binary(service: ControlService) -> str:
    return f"nova-{service.kind}"


def number(service: ControlService) -> int:
    return FIRST_NUMBER + service.number


VIEW = View[Listed](
    ViewField("id", lambda listed, _: number(listed.service), until("2.52")),
    ViewField("id", lambda listed, _: listed.service.id, since("2.53")),
    ViewField("binary", lambda listed, _: binary(listed.service)),
    ViewField("host", lambda listed, _: listed.service.host),
    ViewField("zone", lambda _, call: call.settings.internal_zone),
    ViewField("state", lambda listed, _: "up" if listed.up else "down"),
    ViewField("status", always("enabled")),
    ViewField("disabled_reason", always(None)),
    ViewField("forced_down", always(False), since("2.11")),
    ViewField("updated_at", lambda listed, _: to_microsecond(listed.service.heard_at)),
)


def with_states(call: Call, wanted: Callable[[ControlService], bool] = lambda service: True) -> list[Listed]:
    services, down_time = call.read(load_control_services), call.settings.service_down_time
    last_recorded = max((each.heard_at for each in services if each.kind == interface.CONDUCTOR), default=0.0)

    def is_up(service: ControlService) -> bool:
        if not is_silent(service.heard_at, call.now, down_time):
            return True
        # Only conductors record heartbeats. A scheduler that fell silent together with them has to be asked.
        in_doubt = service.kind == interface.SCHEDULER and service.heard_at > last_recorded - down_time
        return in_doubt and _answers(call, service)

    return [Listed(service, is_up(service)) for service in services if wanted(service)]


def _answers(call: Call, service: ControlService) -> bool:
    try:
        return isinstance(call.backend.bus.call(service.topic, Ping(), PING_SECONDS), Ping)
    except Unreachable:
        return False
