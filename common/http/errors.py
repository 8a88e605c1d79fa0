"""Errors that a client is meant to read."""

from collections.abc import Mapping


class HttpError(Exception):
    def __init__(
        self, status: int, message: str, *, code: str | None = None, headers: Mapping[str, str] | None = None
    ) -> None:
        super().__init__(message)
        self.status = status
        self.message = message
        # For services whose error bodies carry a machine-readable code.
        self.code = code
        self.headers = dict(headers or {})


def too_many_requests() -> HttpError:
    message = "This project has too many requests in progress. Nothing was changed. Try again shortly."
    return HttpError(429, message, headers={"Retry-After": "5"})
