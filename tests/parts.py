"""A pytest plugin that puts each test into exactly one part. `--part=NAME` selects a part, for `tox -e NAME`."""

import sys
from pathlib import Path

import pytest

from tests import tiers

TESTS = Path(__file__).parent
# The part for the slow tests of each folder. Those of other folders are in `full-other`.
SLOW_PARTS = {
    "full-api": ("api", "operator", "scenarios", "tenancy"),
    "full-distributed": ("distributed",),
    "full-drivers": ("drivers", "guests"),
    "full-hyperv-ironic": ("hyperv", "ironic"),
    "full-upgrade": ("upgrade",),
}
# These install other projects, and their environments select them by path.
OWN_PARTS = {"cloud/**/*.py": "cloud", "clients/**/*.py": "clients", "api/test_nova_*.py": "nova-schemas"}
PARTS = ["unit", "tests", *SLOW_PARTS, "full-other"]


def pytest_addoption(parser):
    parser.addoption("--part", choices=PARTS, help="select the tests of this tox environment")


def pytest_configure(config):
    if config.getoption("--part") == "unit":
        # So that the part behaves the same whether or not the module is installed.
        sys.modules["libvirt"] = None


def pytest_ignore_collect(collection_path, config):
    return (config.getoption("--part") == "unit" and collection_path in tiers.NEEDS_LIBVIRT_TO_IMPORT) or None


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    if part := config.getoption("--part"):
        own = {path for pattern in OWN_PARTS for path in TESTS.glob(pattern)}
        chosen = {item for item in items if item.path not in own and _part_of(item) == part}
        config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
        items[:] = [item for item in items if item in chosen]


def _part_of(item):
    if item.get_closest_marker("slow"):
        folder = item.path.relative_to(TESTS).parts[0]
        return next((part for part, folders in SLOW_PARTS.items() if folder in folders), "full-other")
    return "tests" if tiers.of(item) >= tiers.Tier.PROCESS or item.get_closest_marker("long") else "unit"
