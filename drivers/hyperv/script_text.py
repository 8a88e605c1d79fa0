"""The scripts. They are constant: all that varies is in their one JSON argument."""

import functools
import importlib.resources


@functools.cache
def read(name: str) -> str:
    return importlib.resources.files(__package__).joinpath("scripts", f"{name}.ps1").read_text(encoding="ascii")


def around(step: str) -> str:
    """The whole script that carries out a step."""
    return read("_library") + f"\nInvoke-Step {{\n{step}\n}}\n"
