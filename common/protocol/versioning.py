"""The versioning rule for whatever passes between releases.

An unknown field is ignored. A kind raises its `version` only when an older reader would do harm by ignoring a field;
a reader refuses a version above its own. Each value is sent as the oldest version that can express it, so hosts that
are a release behind refuse only the orders that use what is new.
"""

import functools
import importlib.metadata
from typing import TypeVar

import msgspec

V = TypeVar("V", bound="Versioned")

# These would carry out some of today's orders unsafely, so a host that runs one gets none. It is still heard.
INCOMPATIBLE_RELEASES = frozenset({"0.1.0"})


class Versioned(msgspec.Struct, frozen=True, kw_only=True, tag_field="kind"):
    """Each kind names its own tag, which is sent and stored, so that renaming the class changes no format."""

    version: int = 1

    def oldest_version(self) -> int:
        """The oldest that a reader may know, and still do right by this value."""
        return self.version


def tag_of(kind: type[msgspec.Struct]) -> str:
    return str(kind.__struct_config__.tag)


def stamped(value: V) -> V:
    """As it is to be sent."""
    oldest = value.oldest_version()
    return value if oldest == value.version else msgspec.structs.replace(value, version=oldest)


@functools.cache
def release() -> str:
    return importlib.metadata.version("wharfinger")


def check_version(value: Versioned) -> None:
    known = known_version(type(value))
    if value.version > known:
        raise msgspec.ValidationError(f"{tag_of(type(value))} version {value.version} is newer than {known}")


@functools.cache
def known_version(kind: type[Versioned]) -> int:
    return next(int(field.default) for field in msgspec.structs.fields(kind) if field.name == "version")
