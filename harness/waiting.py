"""Polling for a condition."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

TIMEOUT = 120


def until(condition: Callable[[], T | None], timeout: float = TIMEOUT, interval: float = 0.05) -> T:
    """Return the condition's first true value. A failed `assert` in it means "not yet", and is raised at the end."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            if value := condition():
                return value
            failure = AssertionError(f"Still {value!r} after {timeout} s.")
        except AssertionError as error:
            failure = error
        if time.monotonic() > deadline:
            raise failure
        time.sleep(interval)
