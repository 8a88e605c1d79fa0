"""What the files of the contract suite share."""

import contextlib
import gc
import importlib.metadata
import sys

import pytest

from harness.drivers.hosts import listed
from harness.drivers.sandbox import FLAVOR, replace
from wharfinger.common.actions import Urge

LARGER = replace(FLAVOR, id="2", vcpus=2, root_gb=2)
CLEANING_UP = ("__exit__", "__del__", "close", "release")
# The project's drivers, and the package of each third party's driver that is installed.
DRIVER_PACKAGES = (
    "wharfinger.drivers",
    *{each.module.partition(".")[0] for each in importlib.metadata.entry_points(group="wharfinger.drivers")}
    - {"wharfinger"},
)


def need(sandbox, ability):
    if ability not in sandbox.driver.abilities():
        pytest.skip(f"It cannot {ability.phrase}.")


def seen(sandbox, guest):
    return next((each for each in listed(sandbox) if each.claim_id == guest.claim_id), None)


def repeated(sandbox, call):
    """As after a lost answer: once more, by a new daemon."""
    call()
    sandbox.restart_daemon()
    return call()


def marked(sandbox, mark):
    """A stopped guest with something on its disk."""
    guest = sandbox.spawn()
    sandbox.driver.power_off(guest, 0)
    sandbox.write(guest, mark)
    return guest


def no_urge():
    return Urge.NONE


class Killed(BaseException):
    """It is no Exception, so a driver cannot catch it."""


def interrupt(call, at=None):
    """Run the call until the driver's code has called other code `at` times. Returns how often it did."""
    count = 0

    def watch(frame, event, _):
        nonlocal count
        if event == "call" and _is_drivers(frame.f_back) and not _is_drivers(frame):
            if count == at and frame.f_code.co_name not in CLEANING_UP:
                raise Killed
            count += count != at

    # A finaliser that ran now could swallow the interruption.
    gc.disable()
    sys.setprofile(watch)
    try:
        with contextlib.suppress(Killed):
            call()
    finally:
        sys.setprofile(None)
        gc.enable()
    return count


def _is_drivers(frame):
    return frame is not None and frame.f_globals.get("__name__", "").startswith(DRIVER_PACKAGES)
