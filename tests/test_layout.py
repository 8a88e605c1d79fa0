"""Rules for the whole repository's folders, and for the parts of the test suite."""

import configparser
import re
from collections import Counter
from pathlib import Path

from tests import parts

ROOT = Path(__file__).parents[1]
# The aim is about 20.
MAX_MODULES = 22


def test_no_folder_has_more_than_about_20_modules():
    # This leaves out build/, virtual environments and the folders of `wharfinger up`.
    packages = [path.parent for path in ROOT.glob("*/__init__.py")]
    paths = [path for package in packages for path in package.rglob("*.py") if path.name != "__init__.py"]
    modules = Counter(str(path.parent.relative_to(ROOT)) for path in paths)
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
