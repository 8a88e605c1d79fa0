"""Each registered operation, with each kind of fault at each point where it could occur."""

import itertools

import pytest

from tests.simulator.simulation import simulation
from tests.simulator.users import FLAVORS
from wharfinger.apidb.records.operation import Result
from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.servers import commands
from wharfinger.common.model import Image
from wharfinger.common.protocol.messages import Order, Report
from wharfinger.compute import driver_calls
from wharfinger.conductor.operations import WORKFLOWS
from wharfinger.drivers.base import DriverError

LEADS_TO = {
    VmState.STOPPED: commands.Stop,
    VmState.PAUSED: commands.Pause,
    VmState.SUSPENDED: commands.Suspend,
    VmState.RESCUED: commands.Rescue,
    VmState.SHELVED: commands.Shelve,
    VmState.SOFT_DELETED: commands.SoftDelete,
}
OPTIONS = {"resize": {"flavor": FLAVORS[1]}, "rebuild": {"image": Image(id="other")}}
OPTIONS["change-password"] = {"admin_password": "new password"}
DEVICES = {"new_ports": 1, "volumes": ["brought"]}
VERDICTS = {"resize": commands.REVERT, "migrate": commands.CONFIRM}


class Trial:
    """One run of an operation on a new server, in which the mishap strikes at its `point`th opportunity."""

    def __init__(self, sim, name, point):
        self.sim, self.cloud, self.users, self.world = sim, sim.cloud, sim.users, sim.world
        self.kind, self.point = commands.BY_KIND[name], point
        self.passed = itertools.count()
        self.server_id = None
        self.armed = self.struck = False

    def strikes(self):
        now = self.armed and next(self.passed) == self.point
        self.struck |= now
        return now

    def run(self):
        """Returns the operation as it ended."""
        self._prepare()
        self.armed = True
        if self.kind is commands.Build:
            self.server_id = self.users.create(**DEVICES)
        else:
            assert self.users.ask(self.server_id, self.kind, **OPTIONS.get(self.kind.kind, {}))
        if self.kind is commands.ExtendVolume:
            # It is only queued, so the server shows no task yet.
            self.cloud.until(lambda: self.cloud.server(self.server_id).due_at is None)
        while self.sim.at_rest(self.server_id).state_before_reset is VmState.RESIZED:
            self.users.say(self.server_id, VERDICTS[self.kind.kind])
        self.armed = False
        if self.cloud.host("host1").off:
            self.users.set_service(self.cloud.host("host1"), forced_down=False)
            self.cloud.host("host1").switch("off", False)
        self.sim.await_settled(150)
        operations = [item for item in self.cloud.operations() if item.server_id == self.server_id]
        self.users.ask(self.server_id, commands.Delete)
        return next((item for item in reversed(operations) if item.kind == self.kind.kind), None)

    def _prepare(self):
        self.cloud.until(lambda: all(process.life for process in self.cloud.processes.values()))
        if self.kind is commands.Build:
            return
        self.server_id = self.sim.boot(**DEVICES)
        if VmState.ACTIVE not in self.kind.allowed_in:
            self._do(next(LEADS_TO[state] for state in self.kind.allowed_in if state in LEADS_TO))
        if self.kind is commands.Backup:
            # One for the rotation to delete.
            self._do(commands.Backup)
        if self.kind is commands.Unshelve:
            self._do(commands.Offload)
        if self.kind is commands.Evacuate:
            self.cloud.power_off(self.cloud.host("host1"))
            self.users.set_service(self.cloud.host("host1"), forced_down=True)

    def _do(self, kind):
        assert self.users.ask(self.server_id, kind)
        self.sim.at_rest(self.server_id)


def a_daemon_dies(trial, patch):
    trial.world.crash_plan = lambda point: trial.strikes()
    # The first to die is the API itself, while it makes the image and before it has answered.
    unanswered = trial.point == 0 and trial.kind in (commands.Snapshot, commands.Backup, commands.Shelve)
    return {Result.FAILED if unanswered else Result.DONE}


def a_message_is_lost(trial, patch):
    trial.world.loss_plan = lambda message: isinstance(message, Order | Report) and trial.strikes()
    return {Result.DONE}


def the_host_does_a_step_twice(trial, patch):
    perform = driver_calls._perform

    def twice(*arguments):
        if trial.strikes():
            perform(*arguments)
        return perform(*arguments)

    patch.setattr(driver_calls, "_perform", twice)
    return {Result.DONE}


def a_step_fails(trial, patch):
    """First before it has done anything, and then after it has done everything."""
    perform = driver_calls._perform

    def failing(*arguments):
        if trial.strikes():
            raise DriverError("It broke.")
        offer = perform(*arguments)
        if trial.strikes():
            raise DriverError("It broke.")
        return offer

    patch.setattr(driver_calls, "_perform", failing)
    return {Result.DONE, Result.FAILED}


def the_server_is_deleted(trial, patch):
    def delete(point):
        if trial.strikes():
            trial.world.after(0, lambda: trial.users.ask(trial.server_id, commands.Delete))
        return False

    trial.world.crash_plan = delete
    return {Result.DONE, Result.PREEMPTED, None}


def its_state_is_reset(trial, patch):
    def reset(point):
        if trial.strikes():
            trial.world.after(0, lambda: trial.users.reset_state(trial.server_id, VmState.ERROR))
        return False

    trial.world.crash_plan = reset
    return {Result.DONE}


FAULTS = [a_daemon_dies, a_message_is_lost, the_host_does_a_step_twice, a_step_fails, the_server_is_deleted]


@pytest.mark.long
@pytest.mark.simulator
@pytest.mark.parametrize("fault", [*FAULTS, pytest.param(its_state_is_reset, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", WORKFLOWS)
def test_the_promise_holds_wherever_a_fault_occurs(name, fault, monkeypatch):
    layout = {"hosts": 2, "cells": 1, "replicas": 1, "shelved_offload_time": -1, "reclaim_instance_interval": 10**6}
    with simulation(**layout) as sim:
        for point in itertools.count():
            trial = Trial(sim, name, point)
            with monkeypatch.context() as patch:
                allowed = fault(trial, patch)
                operation = trial.run()
            assert (operation and operation.result) in allowed, (point, operation)
            if not trial.struck:
                break
        sim.await_settled(150)
        assert point > 0
        assert sim.cloud.claims() == []
