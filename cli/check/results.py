"""What a probe finds. It may instead raise SetupError or Unreachable, which counts as a failure."""

import enum
from collections.abc import Callable, Iterable
from typing import NamedTuple


class Grade(enum.StrEnum):
    OK = "ok"
    # The daemon would run, but the operator should know.
    WARNING = "warning"
    FAILED = "FAILED"


class Verdict(NamedTuple):
    grade: Grade
    text: str


Probe = Callable[[], Iterable[Verdict]]


def ok(text: str) -> Verdict:
    return Verdict(Grade.OK, text)


def warning(text: str) -> Verdict:
    return Verdict(Grade.WARNING, text)


def failed(text: str) -> Verdict:
    return Verdict(Grade.FAILED, text)
