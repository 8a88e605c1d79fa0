"""The keys with which a server, its flavor or its host's aggregate says what to do after a failure."""

import difflib
import enum
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Generic

from wharfinger.common.property_types import Flag, Number, T, ValueType

PREFIX = "wharfinger:"


class Holder(enum.StrEnum):
    SERVER = "a server"
    FLAVOR = "a flavor"
    AGGREGATE = "an aggregate"


@dataclass(frozen=True)
class Setting(Generic[T]):
    key: str
    type: ValueType[T]
    set_on: tuple[Holder, ...] = (Holder.SERVER, Holder.FLAVOR)

    def of(self, *holders: Mapping[str, str]) -> T | None:
        """The value in the first holder that has one. An invalid value, which an old record may have, is skipped."""
        texts = (holder[self.key] for holder in holders if self.key in holder)
        return next((self.type.parse(text) for text in texts if self.type.is_usual(text)), None)


RESTART_ON_CRASH = Setting(f"{PREFIX}restart_on_crash", Flag())
AUTO_EVACUATE = Setting(f"{PREFIX}auto_evacuate", Flag(), tuple(Holder))
EVACUATION_PRIORITY = Setting(f"{PREFIX}evacuation_priority", Number(0, 100))
# Only the owner can give up a server's data.
DISCARD_DISKS = Setting(f"{PREFIX}discard_disks", Flag(), (Holder.SERVER,))
# Masakari's key. The API accepts any value for it, as Nova does.
HA_ENABLED = Setting("HA_Enabled", Flag())

CHECKED: Mapping[str, Setting[Any]] = {
    setting.key: setting for setting in (RESTART_ON_CRASH, AUTO_EVACUATE, EVACUATION_PRIORITY, DISCARD_DISKS)
}
EVACUATION_SWITCHES = AUTO_EVACUATE, HA_ENABLED


def evacuation_opt_out(items: Mapping[str, str]) -> str | None:
    """The key that forbids automatic evacuation, if one does. As in Masakari, any value but a true one does."""
    return next((switch.key for switch in EVACUATION_SWITCHES if switch.key in items and not switch.of(items)), None)


def mistakes(items: Mapping[str, object], holder: Holder) -> Iterator[tuple[str, str]]:
    """Each key that would be ignored by mistake, with the rest of a sentence about it. Unrelated keys are free."""
    for key, value in items.items():
        if setting := CHECKED.get(key):
            if holder not in setting.set_on:
                yield key, f"can be set only on {' or '.join(setting.set_on)}"
            elif not setting.type.is_usual(str(value)):
                yield key, f"must {setting.type.must}"
        elif key.lower().startswith(PREFIX):
            names = [known.removeprefix(PREFIX) for known in CHECKED]
            for near in difflib.get_close_matches(key.lower().removeprefix(PREFIX), names, 1, 0.75):
                yield key, f"is not a known key, but {PREFIX}{near} is"
