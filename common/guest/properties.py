"""For drivers: reads a flavor's extra specs or an image's properties, and refuses hardware requests left unread."""

import re
from collections.abc import Mapping, Sequence

from oslo_utils import strutils

from wharfinger.common.guest.hardware import ALWAYS_SATISFIED, HARDWARE_REQUEST, UnsupportedHardware, is_satisfied


class Properties:
    def __init__(self, builder: str, holder: str, settings: Mapping[str, str]) -> None:
        """For messages, `builder` names the driver, and `holder` is "flavor" or "image"."""
        self._builder, self._holder = builder, holder
        self._settings = {key: value.strip() for key, value in settings.items() if value.strip()}
        self._read: set[str] = set()

    def text(self, key: str) -> str | None:
        self._read.add(key)
        return self._settings.get(key)

    def choice(self, key: str, choices: Sequence[str]) -> str | None:
        value = self.text(key)
        if value and value.lower() not in choices:
            raise self._refusal(key, f" It can be {', '.join(choices)}.")
        return value and value.lower()

    def flag(self, key: str) -> bool | None:
        value = self.text(key)
        try:
            return None if value is None else bool(strutils.bool_from_string(value, strict=True))
        except ValueError:
            raise self._refusal(key, " It can be true or false.") from None

    def number(self, key: str) -> int:
        value = self.text(key) or "0"
        if not re.fullmatch(r"[0-9]{1,9}", value):
            raise self._refusal(key, " It must be a whole number.")
        return int(value)

    def refuse_unread(self, also_satisfied: Mapping[str, str]) -> None:
        """Refuse a hardware request that has not been read, unless the guest satisfies it anyway.

        `also_satisfied` is the driver's addition to ALWAYS_SATISFIED. Each of its keys counts as a hardware request.
        """
        for key, value in self._settings.items():
            is_request = HARDWARE_REQUEST.match(key) or any(re.fullmatch(keys, key) for keys in also_satisfied)
            if is_request and key not in self._read and not is_satisfied(key, value, ALWAYS_SATISFIED, also_satisfied):
                raise self._refusal(key)

    def _refusal(self, key: str, advice: str = "") -> UnsupportedHardware:
        setting = f"{key}={self._settings[key][:255]}"
        return UnsupportedHardware(f"{self._builder} cannot honour the {self._holder}'s {setting}.{advice}")
