"""The distribution, as somebody gets it who has no checkout."""

import configparser
import shutil
import sqlite3
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from contextlib import closing
from pathlib import Path

import pytest

from harness import Cloud
from harness import cloud as cloud_support

ROOT = Path(__file__).parents[2]
SETUP = configparser.ConfigParser()
SETUP.read(ROOT / "setup.cfg")
NOT_PRODUCT = {"bench", "build", "conformance", "harness", "tests"}
FOLDERS = sorted({path.parent.name for path in ROOT.glob("*/__init__.py")} - NOT_PRODUCT)


def source_files():
    found = (path.relative_to(ROOT) for folder in FOLDERS for path in (ROOT / folder).rglob("*") if path.is_file())
    return [path for path in found if not any(part.startswith((".", "__pycache__")) for part in path.parts)]


def run(*command, cwd):
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built from a copy, which is then deleted, so that nothing installed can lean on a checkout."""
    folder = tmp_path_factory.mktemp("wheel")
    copy = folder / "source"
    for path in [*source_files(), "setup.cfg", "pyproject.toml", "README.md", "LICENSE"]:
        (copy / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(ROOT / path, copy / path)
    run(sys.executable, "-m", "pip", "wheel", "--no-index", "--no-deps", "--no-build-isolation", copy, cwd=folder)
    shutil.rmtree(copy)
    (built,) = folder.glob("*.whl")
    return built


def install(folder, *pip_arguments):
    venv.create(folder, symlinks=True)
    run(sys.executable, "-m", "pip", "--python", folder / "bin" / "python", "install", *pip_arguments, cwd=folder)
    return folder / "bin"


@pytest.fixture(scope="module", params=["borrowed", pytest.param("downloaded", marks=pytest.mark.slow)])
def scripts(request, wheel, tmp_path_factory):
    """The `bin` of an environment that has the wheel, with its dependencies downloaded or borrowed from this one."""
    folder = tmp_path_factory.mktemp("venv")
    if request.param == "downloaded":
        return install(folder, wheel)
    scripts = install(folder, "--no-index", "--no-deps", wheel)
    # A folder that is named in a .pth file has its own .pth files ignored, and those lead to the checkout.
    (site_packages,) = folder.glob("lib/python*/site-packages")
    (site_packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    return scripts


def test_every_package_folder_is_in_setup_cfg():
    folders = {path.parent for path in source_files() if path.suffix == ".py"}
    assert set(SETUP["options"]["packages"].split()) == {".".join(("wharfinger", *each.parts)) for each in folders}


def test_every_top_level_package_is_known_to_mypy_and_import_linter():
    packages = [f"wharfinger.{folder}" for folder in FOLDERS]
    checked = tomllib.loads((ROOT / "pyproject.toml").read_text())["tool"]["mypy"]["packages"]
    assert [name for name in checked if name.startswith("wharfinger.")] == packages
    contracts = configparser.ConfigParser()
    contracts.read(ROOT / ".importlinter")
    assert contracts["importlinter"]["root_packages"].split() == packages


@pytest.mark.process
def test_the_wheel_holds_every_source_and_data_file_and_nothing_else(wheel):
    with zipfile.ZipFile(wheel) as archive:
        names = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert names == {f"wharfinger/{path}" for path in source_files()}
    assert {f"wharfinger/{folder}/py.typed" for folder in FOLDERS} <= names


@pytest.mark.real
def test_every_entry_point_loads_from_the_installed_wheel(scripts, tmp_path):
    program = """
import importlib.metadata, importlib.util, sys
EXTRAS = {"drivers.libvirt": "libvirt", "drivers.ironic": "openstack", "drivers.hyperv": "pypsrp", "osc": "osc_lib"}
EXTRAS["conductor.fencing.agents.redfish"] = "sushy"
for entry in importlib.metadata.distribution("wharfinger").entry_points:
    needs = [library for package, library in EXTRAS.items() if f"wharfinger.{package}." in f"{entry.module}."]
    if all(map(importlib.util.find_spec, needs)):
        entry.load()
        print(sys.modules[entry.module].__file__)
"""
    files = run(scripts / "python", "-c", program, cwd=tmp_path).splitlines()
    assert files
    assert all(Path(file).is_relative_to(scripts.parent) for file in files)


@pytest.mark.real
@pytest.mark.parametrize(("section", "table"), [("api_database", "servers"), ("database", "hosts")])
def test_db_sync_finds_its_migrations(scripts, tmp_path, section, table):
    (tmp_path / "db.conf").write_text(f"[{section}]\nconnection = sqlite:///{tmp_path}/db.sqlite\n")
    assert "up to date" in run(scripts / "wharfinger", "db", "sync", "--config-file", "db.conf", cwd=tmp_path)
    with closing(sqlite3.connect(tmp_path / "db.sqlite")) as database:
        assert (table,) in database.execute("SELECT name FROM sqlite_master").fetchall()


@pytest.mark.real
def test_up_boots_a_server(scripts, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cloud_support, "script", lambda name: scripts / name)
    with Cloud(tmp_path / "cloud", "--driver", "fake") as cloud:
        assert cloud.process.args[0] == str(scripts / "wharfinger")
        server = cloud.admin.boot()
        assert cloud.allocations(server["id"]).keys() == {server["OS-EXT-SRV-ATTR:host"]}
        cloud.assert_consistent()
