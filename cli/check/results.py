"""The results of a probe. A probe may instead raise SetupError or Unreachable, which counts as a failure."""

import enum
from collections.abc import Callable, Iterable
from typing import NamedTuple


class Severity(enum.StrEnum):
    OK = "ok"
    # The daemon would run, but the operator should know.
    WARNING = "warning"
    FAILED = "FAILED"


class CheckResult(NamedTuple):
    severity: Severity
    text: str


Probe = Callable[[], Iterable[CheckResult]]


def ok(text: str) -> CheckResult:
    return CheckResult(Severity.OK, text)


def warning(text: str) -> CheckResult:
    return CheckResult(Severity.WARNING, text)


def failed(text: str) -> CheckResult:
    return CheckResult(Severity.FAILED, text)
