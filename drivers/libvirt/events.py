"""Subscribes to libvirt's events: a guest has started, stopped or crashed, or the connection was lost."""

import contextlib
import functools
import threading
from collections.abc import Callable

import libvirt

# A libvirtd that has hung counts as gone when this many pings, this many seconds apart, had no answer.
PINGS, PING_SECONDS = 12, 5

_STARTING = threading.Lock()


def start_loop() -> None:
    """libvirt has one event loop for a whole process. It serves only the connections that are opened after this."""
    with _STARTING:
        _start_once()


def subscribe(api: libvirt.virConnect, changed: Callable[[], None]) -> Callable[[], None]:
    """Returns a function that unsubscribes. The connection cannot close until that function is called."""
    api.setKeepAlive(PING_SECONDS, PINGS)
    number = api.domainEventRegisterAny(None, libvirt.VIR_DOMAIN_EVENT_ID_LIFECYCLE, lambda *_: changed(), None)
    api.registerCloseCallback(lambda *_: changed(), None)

    def unsubscribe() -> None:
        with contextlib.suppress(libvirt.libvirtError):
            api.unregisterCloseCallback()
        with contextlib.suppress(libvirt.libvirtError):
            api.domainEventDeregisterAny(number)

    return unsubscribe


@functools.cache
def _start_once() -> None:
    libvirt.virEventRegisterDefaultImpl()
    threading.Thread(target=_loop, name="libvirt-events", daemon=True).start()


def _loop() -> None:
    while True:
        libvirt.virEventRunDefaultImpl()
