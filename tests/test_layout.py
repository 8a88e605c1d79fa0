"""Rules for the whole repository's folders, and for the parts of the test suite."""

import configparser
import json
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path

import pytest

from harness.machine import environment
from tests import parts

ROOT = Path(__file__).parents[1]
# The aim is about 20.
MAX_MODULES = 22
# Of the statements inside a package's functions. Importing the package runs none of them.
MIN_COVERAGE = 0.25
NEED_REAL_SERVICES = ("drivers/hyperv/", "drivers/ironic/", "drivers/libvirt/")
# Measuring coverage makes tests several times slower, so a sample of the part must reach the minimum by itself.
SAMPLE = [
    "api/servers/test_servers.py",
    "cli",
    "common/test_config.py",
    "drivers",
    "operator/test_drain_commands.py",
    "placement/test_bad_input.py",
    "scenarios/migration/test_resize.py",
]


def test_no_folder_has_more_than_about_20_modules():
    # This leaves out build/, virtual environments and the folders of `wharfinger up`.
    packages = [path.parent for path in ROOT.glob("*/__init__.py")]
    paths = [path for package in packages for path in package.rglob("*.py") if path.name != "__init__.py"]
    # Migrations are one list, which only grows.
    modules = Counter(str(path.parent.relative_to(ROOT)) for path in paths if path.parent.name != "versions")
    assert modules["placement/api"] > 0
    assert {folder: count for folder, count in modules.items() if count > MAX_MODULES} == {}


def test_each_part_has_a_tox_environment_and_full_runs_them_all():
    tox = configparser.ConfigParser(interpolation=None)
    tox.read(ROOT / "tox.ini")
    selected = set(re.findall(r"--part=([\w-]+)", tox["testenv:full"]["commands"]))
    assert selected == set(parts.PARTS)
    environments = set()
    for section in tox.sections():
        # `full-{a,b}` stands for two environments.
        start, _, choices = section.removeprefix("testenv:").removesuffix("}").partition("{")
        environments |= {start + choice for choice in choices.split(",")}
    assert {*parts.PARTS, *parts.OWN_PARTS.values()} <= environments


@pytest.mark.process
def test_the_quick_tests_cover_every_package(tmp_path):
    report = tmp_path / "coverage.json"
    command = [sys.executable, "-m", "pytest", "--part=unit", "--cov", f"--cov-report=json:{report}"]
    command += ["-p", "no:cacheprovider", f"--basetemp={tmp_path / 'tests'}"]
    command += [f"tests/{path}" for path in SAMPLE]
    env = environment(COVERAGE_FILE=str(tmp_path / "coverage"))
    done = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    covered, total = Counter(), Counter()
    for path, file in json.loads(report.read_text())["files"].items():
        if path.startswith(NEED_REAL_SERVICES):
            continue
        # The entry without a name is the module's top level.
        for summary in (function["summary"] for name, function in file["functions"].items() if name):
            covered[Path(path).parts[0]] += summary["covered_lines"]
            total[Path(path).parts[0]] += summary["num_statements"]
    packages = [marker.parent.name for marker in ROOT.glob("*/py.typed")]
    shares = {package: round(covered[package] / total[package], 2) for package in packages}
    assert min(shares.values()) >= MIN_COVERAGE, shares
