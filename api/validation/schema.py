"""Request bodies and queries as classes. Each field is written once, and mypy takes its type from its validator.

class Lock(Object):
    reason = Field(TEXT, since("2.73"), name="locked_reason")      # str | None
    minutes = Field(Integer(1), default=60)                        # int
"""

import copy
import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Generic, Literal, NamedTuple, TypeVar, cast, overload

from msgspec import UNSET, UnsetType

from wharfinger.api.validation.checks import Check, Invalid, Parsed, check_nested
from wharfinger.api.versions import LEGACY, NEVER, since
from wharfinger.common.http.microversion import ALWAYS, Span, Version

T = TypeVar("T")
D = TypeVar("D")
V = TypeVar("V")

MAX_REPEATS = 32


class Rule(NamedTuple):
    """What a field accepts at one microversion."""

    name: str
    attribute: str
    check: Check[Any]
    required: bool
    many: bool


class Field(Generic[V]):
    """A field of a body or query, in the microversions of any of `versions`, or in all if there are none.

    `name` is its name in the request, if that is not the attribute's. `required` is True, or the microversions that
    require it. A field that was left out reads as `default`; `msgspec.UNSET` tells that apart from a null. In a query,
    `many` keeps all values of a repeated parameter, not only the last.
    """

    @overload
    def __init__(self: "Field[T]", check: Check[T], *, name: str = "", required: Literal[True]) -> None: ...
    @overload
    def __init__(self: "Field[Sequence[T]]", check: Check[T], *, many: Literal[True]) -> None: ...
    @overload
    def __init__(
        self: "Field[T | D]", check: Check[T], *versions: Span, name: str = "", required: Span = NEVER, default: D
    ) -> None: ...
    @overload
    def __init__(
        self: "Field[T | None]", check: Check[T | None], *versions: Span, name: str = "", required: bool | Span = False
    ) -> None: ...
    def __init__(
        self,
        check: Check[Any],
        *versions: Span,
        name: str = "",
        required: bool | Span = False,
        default: object = None,
        many: bool = False,
    ) -> None:
        self.name = self.attribute = name
        self.versions = versions or (ALWAYS,)
        # By the first microversion in which each applies.
        self.checks = {ALWAYS.first: check}
        self._required = required if isinstance(required, Span) else ALWAYS if required else NEVER
        self._default = cast(V, () if many else default)
        self._many = many

    def changed(self, first: str, check: Check[T]) -> "Field[V | T]":
        """From the microversion `first` on, `check` takes the place of the earlier validator."""
        self.checks[Version.parse(first)] = check
        return cast("Field[V | T]", self)

    def only(self, versions: Span) -> "Field[V]":
        """A copy for other microversions."""
        field = copy.copy(self)
        field.versions = (versions,)
        return field

    def at(self, version: Version) -> Rule | None:
        if not any(versions.covers(version) for versions in self.versions):
            return None
        check = self.checks[max(first for first in self.checks if first <= version)]
        return Rule(self.name, self.attribute, check, self._required.covers(version), self._many)

    def __set_name__(self, owner: type, attribute: str) -> None:
        self.name, self.attribute = self.name or attribute, attribute

    def __get__(self, instance: object, owner: type) -> V:
        # Python calls this only for a field that was left out: a given value is in the instance's __dict__.
        return self._default


class _Fields:
    """A subclass has its own fields, those of its bases, and any in `extra`, which only `as_dict` returns."""

    fields: ClassVar[Mapping[str, Field[Any]]] = {}
    # The name in the request, by attribute.
    _names: ClassVar[Mapping[str, str]] = {}

    def __init_subclass__(cls, extra: Iterable[Field[Any]] = ()) -> None:
        fields = {field.name: field for field in (*vars(cls).values(), *extra) if isinstance(field, Field)}
        for base in cls.__bases__:
            fields |= {name: field for name, field in getattr(base, "fields", {}).items() if name not in fields}
        cls.fields, cls._names = fields, {field.attribute: name for name, field in fields.items()}

    @classmethod
    @functools.cache
    def fields_at(cls, version: Version) -> Mapping[str, Rule]:
        return {name: rule for name, field in cls.fields.items() if (rule := field.at(version))}

    @classmethod
    def _unknown(cls, name: str, version: Version) -> Invalid:
        if name not in cls.fields:
            return Invalid("is not a known field", name[:64])
        spans = cls.fields[name].versions
        if later := [first for first, _ in spans if first > version]:
            return Invalid(f"needs microversion {min(later)} or later", name)
        return Invalid(f"was removed after microversion {max(last for _, last in spans)}", name)

    def as_dict(self) -> dict[str, Any]:
        """The validated values of the fields that were given, under their names in the request."""
        return {self._names.get(key, key.removeprefix("?")): value for key, value in vars(self).items()}


class Object(_Fields):
    """A JSON object. The class is its own validator. Unknown fields are refused, or checked with `others`."""

    others: Check[object] | None = None

    def __init_subclass__(cls, extra: Iterable[Field[Any]] = (), others: Check[object] | None = None) -> None:
        super().__init_subclass__(extra)
        cls.others = staticmethod(others) if others else None

    def __init__(self, value: Any, version: Version) -> None:
        if not isinstance(value, dict):
            raise Invalid("must be an object")
        rules, given, others = self.fields_at(version), self.__dict__, self.others
        for name, item in value.items():
            if rule := rules.get(name):
                given[rule.attribute] = check_nested(name, rule.check, item, version)
            elif others:
                # The mark keeps a name that the user chose from hiding an attribute.
                given[f"?{name}"] = check_nested(name, others, item, version)
            elif version != LEGACY:
                raise self._unknown(name, version)
        for name in self._required_at(version):
            if name not in value:
                raise Invalid("is required", name)

    @classmethod
    @functools.cache
    def _required_at(cls, version: Version) -> list[str]:
        return [name for name, rule in cls.fields_at(version).items() if rule.required]


def wrapped(name: str, check: Check[T]) -> Check[T]:
    """An object with one required field, as most bodies are. Returns the value of that field."""

    class Wrapper(Object):
        content = Field(check, name=name, required=True)

    return Parsed(Wrapper, lambda wrapper: wrapper.content)


def given_or(value: T | UnsetType, otherwise: T) -> T:
    return otherwise if value is UNSET else value


class Query(_Fields):
    """A URL's parameters. Outside `strict`, an unknown one is ignored, as the API promised its older clients.

    Within `strict`, the parameters in `once` cannot be repeated.
    """

    _strict: ClassVar[Span] = since("2.102")
    _once: ClassVar[Collection[str]] = ()

    def __init_subclass__(
        cls, extra: Iterable[Field[Any]] = (), strict: Span | None = None, once: Collection[str] = ()
    ) -> None:
        super().__init_subclass__(extra)
        cls._strict, cls._once = strict or cls._strict, once or cls._once

    def __init__(self, parameters: Mapping[str, str | list[str]], version: Version) -> None:
        rules = self.fields_at(version)
        for name, given in parameters.items():
            if rule := rules.get(name):
                texts = given if isinstance(given, list) else [given]
                if len(texts) > MAX_REPEATS:
                    raise Invalid(f"must be given at most {MAX_REPEATS} times", name)
                if len(texts) > 1 and name in self._once and self._strict.covers(version):
                    raise Invalid("must be given only once", name)
                values = [check_nested(name, rule.check, text, version) for text in texts]
                self.__dict__[rule.attribute] = values if rule.many else values[-1]
            elif self._strict.covers(version):
                raise self._unknown(name, version)
