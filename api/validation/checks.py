"""Validators for the values in a request. Each returns the normalized value. No error message quotes a value."""

import re
from collections.abc import Callable, Collection, Sized
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from wharfinger.common.http.microversion import Span, Version
from wharfinger.common.model import LARGEST_AMOUNT

S = TypeVar("S")
T = TypeVar("T")
W = TypeVar("W", bound=str)

Check = Callable[[Any, Version], T]


class Invalid(Exception):
    """The problem completes a sentence about the value, such as "must be a string"."""

    def __init__(self, problem: str, *path: str) -> None:
        super().__init__(problem)
        self.problem = problem
        self.path = path


def check_nested(name: str, check: Check[T], value: Any, version: Version) -> T:
    try:
        return check(value, version)
    except Invalid as invalid:
        raise Invalid(invalid.problem, name[:64], *invalid.path) from None


def anything(value: Any, version: Version) -> object:
    return value


def null(value: Any, version: Version) -> None:
    if value is not None:
        raise Invalid("must be null")


def boolean(value: Any, version: Version) -> bool:
    word = str(value).strip().lower() if isinstance(value, bool | str) else None
    if word in ("true", "1", "on", "yes", "t", "y"):
        return True
    if word in ("false", "0", "off", "no", "f", "n"):
        return False
    raise Invalid("must be true or false")


class Text:
    def __init__(self, min_length: int = 0, max_length: int = 255, pattern: str | None = None, must: str = "") -> None:
        self._min_length, self._max_length, self._must = min_length, max_length, must
        self._pattern = re.compile(pattern) if pattern else None

    def __call__(self, value: Any, version: Version) -> str:
        if not isinstance(value, str):
            raise Invalid("must be a string")
        if not self._min_length <= len(value) <= self._max_length:
            raise Invalid(f"must have from {self._min_length} to {self._max_length} characters")
        if "\0" in value:
            raise Invalid("must not contain a NUL character")
        if self._pattern and not self._pattern.fullmatch(value):
            raise Invalid(f"must {self._must}")
        return value


@dataclass(frozen=True)
class Integer:
    """A whole number, which JSON may also write as 1.0, or its digits in a string."""

    minimum: int = 0
    maximum: int = LARGEST_AMOUNT

    def __call__(self, value: Any, version: Version) -> int:
        is_whole = isinstance(value, float) and value.is_integer()
        if is_whole or (isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,30}", value.strip())):
            value = int(value)
        if type(value) is not int or not self.minimum <= value <= self.maximum:
            raise Invalid(f"must be a whole number from {self.minimum} to {self.maximum}")
        return value


@dataclass(frozen=True)
class Choice(Generic[W]):
    """Returns the item of `words`, so a choice among an enum's members returns a member."""

    words: Collection[W]

    def __call__(self, value: Any, version: Version) -> W:
        for word in self.words:
            if word == value:
                return word
        raise Invalid(f"must be one of {', '.join(self.words)}")


@dataclass(frozen=True)
class Parsed(Generic[S, T]):
    """Applies `parse` to a value that has passed `check`. `parse` raises ValueError or Invalid for a bad value."""

    check: Check[S]
    parse: Callable[[S], T]
    must: str = "be valid"

    def __call__(self, value: Any, version: Version) -> T:
        try:
            return self.parse(self.check(value, version))
        except (ValueError, OverflowError):
            raise Invalid(f"must {self.must}") from None


@dataclass(frozen=True)
class Nullable(Generic[T]):
    check: Check[T]

    def __call__(self, value: Any, version: Version) -> T | None:
        return None if value is None else self.check(value, version)


@dataclass(frozen=True)
class IgnoredOutside(Generic[T]):
    """Checks an action's body only in `versions`. In other microversions the action has no body, and any is ignored."""

    versions: Span
    check: Check[T]

    def __call__(self, value: Any, version: Version) -> T | None:
        return self.check(value, version) if self.versions.covers(version) else None


@dataclass(frozen=True)
class WordOr(Generic[T]):
    """Accepts one of `words` unchanged, or else a value that passes `check`."""

    words: Collection[str]
    check: Check[T]

    def __call__(self, value: Any, version: Version) -> str | T:
        return value if isinstance(value, str) and value in self.words else self.check(value, version)


@dataclass(frozen=True)
class Unsupported:
    """A field of a feature that is not implemented. Clients may still send it empty."""

    feature: str

    def __call__(self, value: Any, version: Version) -> None:
        if value not in (None, "", [], {}):
            raise Invalid(f"asks for {self.feature}, which this cloud does not support")


def _check_count(items: Sized, minimum: int, maximum: int) -> None:
    if len(items) < minimum:
        raise Invalid(f"must have from {minimum} to {maximum} items")
    if len(items) > maximum:
        raise Invalid(f"must have at most {maximum} items")


@dataclass(frozen=True)
class ListOf(Generic[T]):
    check: Check[T]
    maximum: int
    minimum: int = 0

    def __call__(self, value: Any, version: Version) -> list[T]:
        if not isinstance(value, list):
            raise Invalid("must be a list")
        _check_count(value, self.minimum, self.maximum)
        return [check_nested(str(index), self.check, item, version) for index, item in enumerate(value)]


@dataclass(frozen=True)
class MapOf(Generic[T]):
    key: Check[str]
    check: Check[T]
    maximum: int
    minimum: int = 0

    def __call__(self, value: Any, version: Version) -> dict[str, T]:
        if not isinstance(value, dict):
            raise Invalid("must be an object")
        _check_count(value, self.minimum, self.maximum)
        for key in value:
            try:
                self.key(key, version)
            except Invalid as invalid:
                raise Invalid(f"has a key that {invalid.problem}") from None
        return {key: check_nested(key, self.check, item, version) for key, item in value.items()}
