"""Microversions: negotiating a request's version, and ranges of versions."""

from collections.abc import Sequence
from typing import NamedTuple

import falcon
import microversion_parse

from wharfinger.common.http.errors import HttpError

HEADER = "OpenStack-API-Version"


class Version(NamedTuple):
    major: int
    minor: int

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"

    @classmethod
    def parse(cls, text: str) -> "Version":
        major, dot, minor = text.strip().partition(".")
        if not (dot and text.isascii() and major.isdigit() and minor.isdigit()):
            raise ValueError(text)
        return cls(int(major), int(minor))


class Span(NamedTuple):
    """The microversions from `first` to `last`, both included."""

    first: Version
    last: Version

    def covers(self, version: Version) -> bool:
        return self.first <= version <= self.last


def span(first: str = "0.0", last: str = "999.0") -> Span:
    return Span(Version.parse(first), Version.parse(last))


ALWAYS = span()


def negotiate(request: falcon.Request, service: str, served: Span, legacy_headers: Sequence[str] = ()) -> Version:
    headers = {name: value for name in (HEADER, *legacy_headers) if (value := request.get_header(name))}
    requested = microversion_parse.get_version(headers, service_type=service, legacy_headers=list(legacy_headers))
    if requested is None:
        return served.first
    if requested == "latest":
        return served.last
    try:
        version = Version.parse(requested)
    except ValueError:
        raise HttpError(400, f"invalid version string: {requested}; it must be MAJOR.MINOR or latest.") from None
    if not served.covers(version):
        raise HttpError(406, f"Unacceptable version header: {version}; {served.first} to {served.last} are served.")
    return version
