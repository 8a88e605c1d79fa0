"""Validators for request bodies and queries. Each returns the normalized value. No error message quotes a value."""

import functools
import re
from collections.abc import Callable, Collection, Mapping, Sized
from dataclasses import KW_ONLY, dataclass
from typing import Any

from wharfinger.api.versions import since
from wharfinger.common.http.microversion import ALWAYS, Span, Version
from wharfinger.common.model import LARGEST_AMOUNT

Check = Callable[[Any, Version], Any]


class Invalid(Exception):
    """The problem completes a sentence about the value, such as "must be a string"."""

    def __init__(self, problem: str, *path: str) -> None:
        super().__init__(problem)
        self.problem = problem
        self.path = path


def _check_nested(name: str, check: Check, value: Any, version: Version) -> Any:
    try:
        return check(value, version)
    except Invalid as invalid:
        raise Invalid(invalid.problem, name[:64], *invalid.path) from None


def anything(value: Any, version: Version) -> Any:
    return value


def null(value: Any, version: Version) -> None:
    if value is not None:
        raise Invalid("must be null")


def boolean(value: Any, version: Version) -> bool:
    word = str(value).lower() if isinstance(value, bool | str) else None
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
    """A number, or its digits in a string."""

    minimum: int = 0
    maximum: int = LARGEST_AMOUNT

    def __call__(self, value: Any, version: Version) -> int:
        if isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,30}", value):
            value = int(value)
        if type(value) is not int or not self.minimum <= value <= self.maximum:
            raise Invalid(f"must be a whole number from {self.minimum} to {self.maximum}")
        return value


@dataclass(frozen=True)
class Choice:
    words: Collection[str]

    def __call__(self, value: Any, version: Version) -> str:
        if not (isinstance(value, str) and value in self.words):
            raise Invalid(f"must be one of {', '.join(self.words)}")
        return value


@dataclass(frozen=True)
class Parsed:
    """Applies `parse` to a value that has passed `check`. `parse` raises ValueError or Invalid for a bad value."""

    check: Check
    parse: Callable[[Any], Any]
    must: str = "be valid"

    def __call__(self, value: Any, version: Version) -> Any:
        try:
            return self.parse(self.check(value, version))
        except (ValueError, OverflowError):
            raise Invalid(f"must {self.must}") from None


@dataclass(frozen=True)
class Nullable:
    check: Check

    def __call__(self, value: Any, version: Version) -> Any:
        return None if value is None else self.check(value, version)


@dataclass(frozen=True)
class IgnoredOutside:
    """Checks an action's body only in `versions`. In other microversions the action has no body, and any is ignored."""

    versions: Span
    check: Check

    def __call__(self, value: Any, version: Version) -> Any:
        return self.check(value, version) if self.versions.covers(version) else None


@dataclass(frozen=True)
class WordOr:
    """Accepts one of `words` unchanged, or else a value that passes `check`."""

    words: Collection[str]
    check: Check

    def __call__(self, value: Any, version: Version) -> Any:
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
class ListOf:
    check: Check
    maximum: int
    minimum: int = 0

    def __call__(self, value: Any, version: Version) -> list[Any]:
        if not isinstance(value, list):
            raise Invalid("must be a list")
        _check_count(value, self.minimum, self.maximum)
        return [_check_nested(str(index), self.check, item, version) for index, item in enumerate(value)]


@dataclass(frozen=True)
class MapOf:
    key: Check
    check: Check
    maximum: int
    minimum: int = 0

    def __call__(self, value: Any, version: Version) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise Invalid("must be an object")
        _check_count(value, self.minimum, self.maximum)
        for key in value:
            try:
                self.key(key, version)
            except Invalid as invalid:
                raise Invalid(f"has a key that {invalid.problem}") from None
        return {key: _check_nested(key, self.check, item, version) for key, item in value.items()}


@dataclass(frozen=True)
class Field:
    """A field of a body or query. A field whose rules changed has a row for each range of microversions."""

    name: str
    check: Check
    versions: Span = ALWAYS
    _: KW_ONLY
    required: bool = False
    # In a query: keep all values of a repeated parameter, not only the last.
    many: bool = False


class _FieldTable:
    def __init__(self, fields: Collection[Field]) -> None:
        self.rows = fields
        self.fields_at = functools.cache(self._choose)

    def _choose(self, version: Version) -> dict[str, Field]:
        return {field.name: field for field in self.rows if field.versions.covers(version)}

    def _unknown(self, name: str, version: Version) -> Invalid:
        spans = [field.versions for field in self.rows if field.name == name]
        if later := [first for first, _ in spans if first > version]:
            return Invalid(f"needs microversion {min(later)} or later", name)
        if spans:
            return Invalid(f"was removed after microversion {max(last for _, last in spans)}", name)
        return Invalid("is not a known field", name[:64])


class Object(_FieldTable):
    """A JSON object. Unknown fields are refused, or checked with `others` if that is given."""

    def __init__(self, *fields: Field, others: Check | None = None) -> None:
        super().__init__(fields)
        self._others = others

    def __call__(self, value: Any, version: Version) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise Invalid("must be an object")
        fields = self.fields_at(version)
        checked = {}
        for name, item in value.items():
            check = fields[name].check if name in fields else self._others
            if check is None:
                raise self._unknown(name, version)
            checked[name] = _check_nested(name, check, item, version)
        for field in fields.values():
            if field.required and field.name not in checked:
                raise Invalid("is required", field.name)
        return checked


def wrapped(name: str, *fields: Field) -> Object:
    """The usual body: one object, under the name of its kind."""
    return Object(Field(name, Object(*fields), required=True))


class Query(_FieldTable):
    """Outside `strict`, an unknown parameter is ignored, as the API promised its older clients.

    Within it, the parameters in `once` cannot be repeated.
    """

    def __init__(self, *fields: Field, strict: Span | None = None, once: Collection[str] = ()) -> None:
        super().__init__(fields)
        self._once = once
        self._strict = strict or since("2.102")

    def __call__(self, parameters: Mapping[str, str | list[str]], version: Version) -> dict[str, Any]:
        fields = self.fields_at(version)
        checked = {}
        for name, given in parameters.items():
            if field := fields.get(name):
                texts = given if isinstance(given, list) else [given]
                if len(texts) > 32:
                    raise Invalid("must be given at most 32 times", name)
                if len(texts) > 1 and name in self._once and self._strict.covers(version):
                    raise Invalid("must be given only once", name)
                values = [_check_nested(name, field.check, text, version) for text in texts]
                checked[name] = values if field.many else values[-1]
            elif self._strict.covers(version):
                raise self._unknown(name, version)
        return checked
