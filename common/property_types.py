"""The types of the values of image properties and extra specs, which are all stored as text."""

import re
from abc import ABC, abstractmethod
from typing import Generic, TypeVar

from oslo_utils import strutils, versionutils

T = TypeVar("T")
LARGEST = 2**31 - 1


class ValueType(ABC, Generic[T]):
    # Completes "It must ...".
    must: str

    @abstractmethod
    def parse(self, text: str) -> T | None:
        """Read stripped text that is not empty. Returns None for a value that means "unset", or raises ValueError."""

    def is_usual(self, text: str) -> bool:
        """Whether it is written in its usual form, which the API requires of an extra spec from microversion 2.86."""
        try:
            return self.parse(text) is not None
        except ValueError:
            return False


class Flag(ValueType[bool]):
    must = "be true or false"

    def parse(self, text: str) -> bool:
        """As in Nova, an unknown word means false."""
        return text.lower() in strutils.TRUE_STRINGS

    def is_usual(self, text: str) -> bool:
        return text.lower() in (*strutils.TRUE_STRINGS, *strutils.FALSE_STRINGS)


class Number(ValueType[int]):
    def __init__(self, minimum: int = 0, maximum: int = LARGEST) -> None:
        self.minimum, self.maximum = minimum, maximum
        self.must = f"be a whole number from {minimum} to {maximum}"

    def parse(self, text: str) -> int | None:
        if re.fullmatch(r"[-+]?[0-9]{1,20}", text):
            if self.minimum <= int(text) <= self.maximum:
                return int(text)
            if int(text) == 0:
                return None
        raise ValueError(text)


class AnyNumber(ValueType[int]):
    must = "be a whole number"

    def parse(self, text: str) -> int:
        return int(text)


class Choice(ValueType[str]):
    def __init__(self, words: str, **synonyms: str) -> None:
        """Each keyword is one of the words, with the other words that mean the same."""
        self.words = tuple(words.split())
        self._meanings = {word: word for word in self.words}
        self._meanings |= {synonym: word for word, others in synonyms.items() for synonym in others.split()}
        self.must = f"be one of {', '.join(self.words)}"

    def parse(self, text: str) -> str:
        if meaning := self._meanings.get(text.lower()):
            return meaning
        raise ValueError(text)

    def is_usual(self, text: str) -> bool:
        return text in self.words


class Text(ValueType[str]):
    def __init__(self, pattern: str = ".*", must: str = "be text") -> None:
        self._pattern, self.must = re.compile(pattern, re.ASCII | re.DOTALL), must

    def parse(self, text: str) -> str:
        if not self._pattern.fullmatch(text):
            raise ValueError(text)
        return text


class Name(ValueType[str]):
    """Any name, in lower case."""

    must = "be a name"

    def __init__(self, **synonyms: str) -> None:
        self._meanings = {synonym: word for word, others in synonyms.items() for synonym in others.split()}

    def parse(self, text: str) -> str:
        return self._meanings.get(text.lower(), text.lower())


class Versions(ValueType[versionutils.VersionPredicate]):
    must = "be comparisons with versions, such as >=6.0, <9"

    def parse(self, text: str) -> versionutils.VersionPredicate:
        return versionutils.VersionPredicate(text)
