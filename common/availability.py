"""The keys with which a server's metadata, or its flavor's extra specs, say what to do after a failure."""

import difflib
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Generic

from wharfinger.common.property_types import Flag, T, ValueType

PREFIX = "wharfinger:"


@dataclass(frozen=True)
class Setting(Generic[T]):
    key: str
    type: ValueType[T]

    def of(self, *holders: Mapping[str, str]) -> T | None:
        """The value in the first holder that has one. An invalid value, which an old record may have, is skipped."""
        texts = (holder[self.key] for holder in holders if self.key in holder)
        return next((self.type.parse(text) for text in texts if self.type.is_usual(text)), None)


RESTART_ON_CRASH = Setting(f"{PREFIX}restart_on_crash", Flag())
# Masakari's key. The API accepts any value for it, as Nova does.
HA_ENABLED = Setting("HA_Enabled", Flag())

CHECKED: Mapping[str, Setting[Any]] = {setting.key: setting for setting in (RESTART_ON_CRASH,)}


def mistakes(items: Mapping[str, object]) -> Iterator[tuple[str, str]]:
    """Each key that would be ignored by mistake, with the rest of a sentence about it. Unrelated keys are free."""
    for key, value in items.items():
        if setting := CHECKED.get(key):
            if not setting.type.is_usual(str(value)):
                yield key, f"must {setting.type.must}"
        elif key.lower().startswith(PREFIX):
            names = [known.removeprefix(PREFIX) for known in CHECKED]
            for near in difflib.get_close_matches(key.lower().removeprefix(PREFIX), names, 1, 0.75):
                yield key, f"is not a known key, but {PREFIX}{near} is"
