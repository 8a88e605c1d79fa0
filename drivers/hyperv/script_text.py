"""Loads the PowerShell scripts. Their text is constant: all input is in their one JSON argument."""

import functools
import importlib.resources


@functools.cache
def read(name: str) -> str:
    return importlib.resources.files(__package__).joinpath("scripts", f"{name}.ps1").read_text(encoding="ascii")


def wrap_step(step: str) -> str:
    """The whole script that carries out a step."""
    return read("_library") + f"\nInvoke-Step {{\n{step}\n}}\n"
