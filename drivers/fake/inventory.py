"""A fake host's inventory.json."""

import logging
from pathlib import Path

import msgspec
import os_resource_classes

from wharfinger.common.logs import Outage
from wharfinger.common.model import Amount, Inventory, PlacementName

LOG = logging.getLogger(__name__)

# Enough for a thousand small guests.
DEFAULT_TOTALS = {"VCPU": 1000, "MEMORY_MB": 1000 * 512, "DISK_GB": 1000 * 20}


class InventoryFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._totals = DEFAULT_TOTALS
        self._outage = Outage(LOG, f"{path}, whose last good totals stand,")

    def read(self) -> dict[str, Inventory]:
        try:
            self._totals = DEFAULT_TOTALS | self._given()
            self._outage.ended()
        except (OSError, ValueError) as error:
            self._outage.failed(error)
        return {name: Inventory(total=total, max_unit=total) for name, total in self._totals.items() if total}

    def _given(self) -> dict[str, int]:
        try:
            text = self._path.read_text(encoding="utf-8-sig")
            given = msgspec.json.decode(text, type=dict[PlacementName, Amount], strict=False)
        except FileNotFoundError:
            return {}
        for name in given:
            if name not in os_resource_classes.STANDARDS and not name.startswith("CUSTOM_"):
                raise ValueError(f"{name} is not a resource class")
        return given
