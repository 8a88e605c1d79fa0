"""The files and functions that contributors are sent to exist, and the tour's examples work."""

import ast
import functools
import re

import pytest

from tests.docs.test_links import READMES, ROOT, prose
from tests.simulator.simulation import simulation
from wharfinger.apidb.records.operation import Result
from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.servers import commands
from wharfinger.conductor.operations import WORKFLOWS
from wharfinger.scheduler import plugin_loading

TOUR = ROOT / "docs/contributor/tour.md"
PAGES = [*sorted(TOUR.parent.glob("*.md")), *(page for page in READMES if page.parent != ROOT)]
FOLDERS = {path.parent.name for path in ROOT.glob("*/__init__.py")} | {"docs", "etc", "tools"}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))


@functools.cache
def defined_in(path):
    """The module's own name, its top-level names, and the methods of its classes as CLASS.METHOD."""
    names = {path.name, path.stem}
    for node in ast.parse(path.read_text()).body:
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            names |= {node.name, *(f"{node.name}.{item.name}" for item in node.body if hasattr(item, "name"))}
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            names |= set(map(ast.unparse, getattr(node, "targets", None) or [node.target]))
    return names | {f"{path.stem}.{name}" for name in names}


@each_page
def test_a_name_that_links_to_a_module_is_defined_there(page):
    linked = re.findall(r"\[`([\w.]+)`\]\(([^)]+\.py)\)", prose(page))
    assert [(name, path) for name, path in linked if name not in defined_in((page.parent / path).resolve())] == []


@each_page
def test_the_paths_that_it_names_exist(page):
    text = prose(page)
    named = set(re.findall(r"`(\w+/[\w./-]*)`", text)) - set(re.findall(r"Create `(.+?)`", text))
    ours = [path for path in named if path.partition("/")[0] in FOLDERS]
    assert [path for path in ours if not ((ROOT / path).exists() or (page.parent / path).exists())] == []


def run_example(containing, namespace):
    blocks = re.findall(r"^```python\n(.*?)^```", TOUR.read_text(), re.MULTILINE | re.DOTALL)
    (code,) = (block for block in blocks if containing in block)
    exec(code, namespace)
    return namespace


@pytest.mark.simulator
def test_the_tours_operation_runs(monkeypatch):
    command = run_example("class PowerCycle", dict(vars(commands)))["PowerCycle"]
    monkeypatch.setattr(commands, "PowerCycle", command, raising=False)
    monkeypatch.setitem(WORKFLOWS, command.kind, run_example("Workflow(", {})["POWER_CYCLE"])
    with simulation(hosts=1, cells=1) as sim:
        server_id = sim.boot()
        assert sim.users.ask(server_id, command)
        assert sim.at_rest(server_id).vm_state is VmState.ACTIVE
        (operation,) = (item for item in sim.cloud.operations() if item.kind == command.kind)
    assert operation.result is Result.DONE
    assert [entry.step for entry in operation.history] == ["power_off", "power_on", "finish"]


def test_the_tours_filter_passes_its_test(monkeypatch, tmp_path):
    plugin = run_example("class MaintenanceFilter", {})["MaintenanceFilter"]
    # This stands for the entry point, which only an installation can add.
    monkeypatch.setattr(plugin_loading, "_filter_classes", lambda conf: {plugin.__name__: plugin})
    name = "test_hosts_in_maintenance_are_refused"
    run_example(name, {})[name](tmp_path)
