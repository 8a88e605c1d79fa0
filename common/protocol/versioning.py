"""Versioning of the messages and actions that different releases exchange.

An unknown field is ignored. A type's `version` is increased only when an older reader would do harm by ignoring a
field. A reader rejects a version above its own. Each value is sent with the oldest version that can express it, so a
host on the previous release rejects only the orders that use a new feature.
"""

import functools
import importlib.metadata
from typing import TypeVar

import msgspec

V = TypeVar("V", bound="Versioned")

# These releases would execute some current orders unsafely, so a host that runs one gets no orders. It cannot sign,
# so it is not heard either.
INCOMPATIBLE_RELEASES = frozenset({"0.1.0"})


class Versioned(msgspec.Struct, frozen=True, kw_only=True, tag_field="kind"):
    """Each kind names its own tag, which is sent and stored, so that renaming the class changes no format."""

    version: int = 1

    def oldest_version(self) -> int:
        """The oldest version with which a reader handles this value correctly."""
        return self.version


def tag_of(kind: type[msgspec.Struct]) -> str:
    return str(kind.__struct_config__.tag)


def with_oldest_version(value: V) -> V:
    """The value as it is sent: with the oldest version that can express it."""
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
