import time

TIMEOUT = 120


def until(condition, timeout=TIMEOUT, interval=0.05):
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
