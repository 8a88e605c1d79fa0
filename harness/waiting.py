"""Polling for a condition."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")

TIMEOUT = 120


def until(condition: Callable[[], T | None], timeout: float = TIMEOUT, interval: float | None = None) -> T:
    """Return the condition's first true value. A failed `assert` in it means "not yet", and is raised at the end.

    Any other exception, such as the ServerError for a 500, ends the wait. By default, a long wait polls less often.
    """
    began = time.monotonic()
    while True:
        try:
            if value := condition():
                return value
            failure = AssertionError(f"Still {value!r} after {timeout} s.")
        except AssertionError as error:
            failure = error
        if (waited := time.monotonic() - began) > timeout:
            raise failure
        time.sleep(interval or min(max(waited / 10, 0.05), 0.5))
