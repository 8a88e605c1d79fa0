"""Installs Nova, and runs queries in its environment. Nova's schemas and rules are never copied into this project."""

import json
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from harness.venvs import cached_venv, module_command


def _venv() -> Path:
    return cached_venv("nova", ["nova==34.*"])


def nova_python() -> Path:
    return _venv() / "bin/python"


def ask_nova(query: str, cases: Sequence[dict[str, Any]]) -> list[Any]:
    """Call the function named `query` in queries.py once for each case, and return the results."""
    command = [*module_command(_venv(), "conformance.nova.queries"), query]
    return list(json.loads(subprocess.check_output(command, input=json.dumps(cases), text=True)))


def load_schemas(*kinds: str) -> list[dict[str, Any]]:
    """Nova's schemas of these kinds, by default those of responses. `queries.schemas` describes the entries."""
    (entries,) = ask_nova("schemas", [{}])
    return [entry for entry in entries if entry["kind"] in (kinds or ["response"])]
