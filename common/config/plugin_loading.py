"""Loading a stevedore plugin that an option names."""

import importlib.metadata
from typing import Any

import stevedore

from wharfinger.common.errors import SetupError


def load_plugin(group: str, name: str, option: str) -> Any:
    def explain(manager: object, entry_point: object, error: BaseException) -> None:
        raise SetupError(f"{option}: {name} cannot be loaded ({error}). Is its extra or package installed?") from error

    try:
        return stevedore.DriverManager(group, name, on_load_failure_callback=explain).driver
    except stevedore.exception.NoMatches:
        installed = ", ".join(sorted(importlib.metadata.entry_points(group=group).names))
        raise SetupError(f"{option}: there is no plugin named {name}. Installed are: {installed}.") from None
