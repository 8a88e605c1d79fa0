"""The interface of a fence agent: a plugin of the group `wharfinger.fence_agents`, which talks to one kind of device.

docs/operator/fencing.md describes it for the authors of plugins.
"""

import abc
import configparser
import re
from collections.abc import Callable, Mapping
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import msgspec

S = TypeVar("S", bound=msgspec.Struct)

BOOLEANS = configparser.ConfigParser.BOOLEAN_STATES
# The values of settings with such names are removed from error messages.
SECRET_SETTING = re.compile(r"pass|pwd|secret|token|key|community|credential")


class DeviceError(Exception):
    """The device did not do what was asked, or its answer is unknown. Operators see the message."""


class Deadline:
    """The time by which a call to a device must end. Another conductor may take over the fence after it."""

    def __init__(self, now: Callable[[], float], start: float, seconds: float) -> None:
        self._now, self._start, self._seconds = now, start, seconds

    def remaining(self) -> float:
        """The seconds that are left. Raises DeviceError if there are none, or if the clock has been set back."""
        elapsed = self._now() - self._start
        if abs(elapsed) >= self._seconds:
            raise self.missed()
        return self._seconds - max(elapsed, 0)

    def missed(self) -> DeviceError:
        return DeviceError(f"The device did not answer within {self._seconds:g} s.")


class FenceAgent(abc.ABC):
    """One host's device. Calls come from worker threads, and can overlap if one outlasts its deadline."""

    @abc.abstractmethod
    def __init__(self, settings: Mapping[str, str]) -> None:
        """Check the host's settings, and raise ValueError for a wrong or unknown one. Do not contact the device."""

    @property
    @abc.abstractmethod
    def identity(self) -> str:
        """Names the outlet or machine whose power is cut, with no secret. No two hosts may have the same."""

    @abc.abstractmethod
    def is_off(self, deadline: Deadline) -> bool:
        """Ask the device, and change nothing. A machine that is still powering off is not off."""

    @abc.abstractmethod
    def power_off(self, deadline: Deadline) -> None:
        """Cut the power at once, with no shutdown. It may return before the power is off, and can be repeated.

        Call `deadline.remaining()` just before the command is sent. After a stall, the host may have been repaired.
        """


def read_settings(settings: Mapping[str, str], shape: type[S]) -> S:
    """Convert the settings to a Struct with a field for each. Raises ValueError, whose message has no value."""
    fields = {field.name: field for field in msgspec.structs.fields(shape)}
    if unknown := sorted(settings.keys() - fields.keys()):
        raise ValueError(f"`{unknown[0]}` is not a setting of this agent, which has {', '.join(fields)}.")
    values = {}
    for name, field in fields.items():
        if text := settings.get(name):
            try:
                values[name] = msgspec.convert(
                    BOOLEANS.get(text.lower(), text) if field.type is bool else text, field.type, strict=False
                )
            except msgspec.ValidationError:
                raise ValueError(f"`{name}` must be {_expected(field.type)}.") from None
        elif field.required:
            raise ValueError(f"`{name}` is required.")
    return shape(**values)


def _expected(kind: Any) -> str:
    if get_origin(kind) is Annotated:
        return get_args(kind)[1].description or "a valid value"
    if get_origin(kind) is Literal:
        return " or ".join(map(str, get_args(kind)))
    return "true or false" if kind is bool else "a valid value"
