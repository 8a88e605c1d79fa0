"""Turning off keystoneauth's rate limiter, which uses the wall clock.

Even with no rate limit, an adapter sleeps until the time at which it was created. If the clock is set back, as NTP may
do soon after a boot, every request would wait for that long.
"""

import functools
from typing import Any

import requests
from keystoneauth1.session import Session


@functools.cache
def turn_off() -> None:
    """This applies to every session of the process, because keystonemiddleware's session is private."""
    original = Session.request

    def request(*args: Any, **kwargs: Any) -> requests.Response:
        kwargs.pop("rate_semaphore", None)
        return original(*args, **kwargs)

    Session.request = request  # type: ignore[method-assign]
