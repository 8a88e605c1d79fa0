"""What is stored or sent has a name of its own, which no rename in the code changes."""

import ast
import inspect
import json
import types
from pathlib import Path
from typing import get_args

import pytest

from tests.simulator.simulation import simulation
from tests.simulator.users import FLAVORS
from tests.upgrade import release
from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.servers import commands
from wharfinger.common.actions import Action
from wharfinger.common.protocol.directions import HostToCell, Message
from wharfinger.common.protocol.messages import Order
from wharfinger.common.protocol.versioning import tag_of
from wharfinger.conductor.engine import waits
from wharfinger.conductor.operations import WORKFLOWS


def descendants(kind):
    own = [child for child in kind.__subclasses__() if child.__module__.startswith("wharfinger.")]
    return own + [grandchild for child in own for grandchild in descendants(child)]


KINDS = {"actions": get_args(Action), "messages": get_args(Message), "waits": descendants(waits.Wait)}
# An old host still sends these while it awaits its upgrade, and the first two are stored too.
FROM_OLD_HOSTS = {"Report", "Survey", "Heartbeat"}


@pytest.fixture(scope="module")
def released(starts_real_services):
    return json.loads(release.run(Path(__file__).with_name("stored_names.py")))


@pytest.mark.parametrize("group", KINDS)
def test_each_kind_spells_out_its_tag(group):
    def has_tag(kind):
        (definition,) = ast.parse(inspect.getsource(kind)).body
        return any(keyword.arg == "tag" and isinstance(keyword.value, ast.Constant) for keyword in definition.keywords)

    assert [kind for kind in KINDS[group] if not has_tag(kind)] == []


def test_the_released_tags_are_still_known(released):
    known = {group: set(map(tag_of, kinds)) for group, kinds in KINDS.items()}
    assert known["actions"] >= set(released["actions"])
    assert known["waits"] >= set(released["waits"])
    assert set(map(tag_of, get_args(HostToCell))) & set(released["messages"]) >= FROM_OLD_HOSTS


def test_a_released_step_is_dropped_only_with_an_upgrade_of_its_operation(released):
    for kind, steps in released["steps"].items():
        workflow = WORKFLOWS[kind]
        for step in set(steps) - workflow.steps.keys():
            routes = dict.fromkeys(["then", "otherwise", "overdue"], step)
            operation = types.SimpleNamespace(version=1, state={}, wait={"for": "Answered", **routes})
            workflow.bring_up_to_date(operation)
            assert {operation.wait[route] for route in routes} <= workflow.steps.keys(), (kind, step)


def test_a_new_operation_is_given_the_version_of_its_workflow():
    versions = {(command.kind, command.version) for command in commands.ALL}
    assert versions == {(name, workflow.version) for name, workflow in WORKFLOWS.items()}


@pytest.mark.simulator
def test_an_operation_whose_step_a_later_release_renamed_is_upgraded_and_finished(monkeypatch):
    workflow = WORKFLOWS["resize"]

    def rename(operation):
        renamed = {key: "switch_on" for key, value in operation.wait.items() if value == "start"}
        operation.wait = operation.wait | renamed

    with simulation(hosts=2, cells=1, replicas=1) as sim:
        server_id = sim.boot()
        sim.world.loss_plan = lambda message: isinstance(message, Order) and message.action["kind"] == "Receive"
        sim.users.ask(server_id, commands.Resize, flavor=FLAVORS[1])
        sim.cloud.until(lambda: (sim.cloud.operations()[-1].wait or {}).get("then") == "start")
        version = sim.cloud.operations()[-1].version

        steps = {"switch_on" if name == "start" else name: step for name, step in workflow.steps.items()}
        monkeypatch.setattr(workflow, "steps", steps)
        monkeypatch.setattr(workflow, "_upgrades", [*workflow._upgrades, rename])
        sim.world.loss_plan = lambda message: False

        assert sim.at_rest(server_id).vm_state is VmState.RESIZED
        assert sim.cloud.operations()[-1].version == version + 1
