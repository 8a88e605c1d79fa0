"""Installs the real Placement and gabbi, and gives the commands that start either implementation of the API."""

import sys
from pathlib import Path

from harness import trusted_placement
from harness.venvs import cached_venv, module_command


def placement_venv() -> Path:
    return cached_venv("placement", ["openstack-placement==16.*", "gabbi==4.2.*", "oslotest"])


def reference_command() -> list[str]:
    return module_command(placement_venv(), "conformance.placement.reference_server")


def wharfinger_command() -> list[str]:
    return [sys.executable, "-P", trusted_placement.__file__]
