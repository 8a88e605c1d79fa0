"""Runs on the released code: drives its simulator, and saves the whole cloud whenever it stores something new.

Usage: stop_at_every_step.py FOLDER STORMS. The simulator works in FOLDER/cloud, and each copy goes to FOLDER/saved/N.
It prints the steps that were never reached.
"""

import contextlib
import functools
import itertools
import json
import pickle
import shutil
import sqlite3
import sys
from pathlib import Path
from types import SimpleNamespace

import msgspec
import pytest

from tests.simulator import storm, test_moves
from tests.simulator import test_every_step as every_step
from tests.simulator.always import Always
from tests.simulator.cloud import Cloud
from tests.simulator.neighbours import Cinder
from tests.simulator.simulation import simulation
from wharfinger.apidb import kinds, requests
from wharfinger.compute import work
from wharfinger.conductor.operations import WORKFLOWS
from wharfinger.drivers.base import DriverError

ADMIN_PASSWORD = "admin-password-of-the-release"
VOLUME_SECRET = "volume-secret-of-the-release"
LAYOUT = {"hosts": 2, "cells": 1, "replicas": 1, "shelved_offload_time": -1, "reclaim_instance_interval": 10**6}
# Each row is one kind of thing that the release can leave in its database.
STORED = (
    "SELECT 'operation', kind, wait ->> 'for', wait ->> 'then', signal FROM operations WHERE active_for NOT NULL",
    "SELECT 'server', vm_state, planned ->> 'kind', claim_id IS NULL FROM servers WHERE task_state IS NULL",
    "SELECT 'claim', action ->> 'kind', releasing, fenced, outcome FROM claims",
    "SELECT 'attachment', request ->> 'type', phase, goal, reached, leased_until IS NULL FROM attachments",
)


class Saver:
    def __init__(self, folder):
        self.folder, self.seen, self.numbers = folder, set(), itertools.count()
        self.steps_reached = set()
        # The server whose operation must succeed, while nothing is made to fail.
        self.undisturbed = lambda: None

    def look(self, cloud, people):
        stored = {row for query in STORED for row in cloud.api_database.connection.execute(query)}
        if news := stored - self.seen:
            self.seen |= news
            self._save(cloud, people, self.folder / "saved" / f"{next(self.numbers):04}", news)

    def _save(self, cloud, people, target, news):
        shutil.copytree(cloud.folder, target / "files")
        for name, database in {"api": cloud.api_database, **cloud.cell_databases}.items():
            with contextlib.closing(sqlite3.connect(target / f"{name}.sqlite")) as copy, copy:
                database.connection.backup(copy)
                # The simulator makes its tables without Alembic.
                copy.execute("CREATE TABLE alembic_version (version_num VARCHAR(32) NOT NULL PRIMARY KEY)")
                copy.execute("INSERT INTO alembic_version VALUES (?)", ["api_0001" if name == "api" else "cell_0001"])
        facts = {
            "news": sorted(news, key=str),
            "secrets": [ADMIN_PASSWORD, VOLUME_SECRET],
            "must_succeed": self.undisturbed(),
            "layout": cloud.layout,
            "now": cloud.world.now,
            "hosts": {host.name: {"id": host.id, "off": host.off} for host in cloud.hosts},
            "cloud": {"wiped_claims": cloud.wiped_claims, "abandoned_disks": cloud.abandoned_disks},
            "people": _plain(people, "cloud", "world"),
            "glance": _plain(cloud.glance, "world"),
            "neutron": _plain(cloud.neutron, "world", "is_plugged", "unbindable"),
            "cinder": _plain(cloud.cinder, "world", "unreachable"),
        }
        (target / "facts.pickle").write_bytes(pickle.dumps(facts))


def _plain(thing, *left_out):
    """Its attributes, with no class that later code may have changed."""

    def plain(value):
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        return msgspec.to_builtins(value) if isinstance(value, msgspec.Struct) else value

    return {name: plain(value) for name, value in vars(thing).items() if name not in left_out}


def watch(saver, patch):
    def wrap(owner, name, wrapper):
        patch.setattr(owner, name, functools.partialmethod(wrapper, getattr(owner, name)))

    def check(always, original):
        original(always)
        saver.look(always.cloud, always.people)

    def remember_layout(cloud, original, world, folder, **layout):
        cloud.layout = layout
        original(cloud, world, folder, **layout)

    def with_secret(cinder, original, *arguments, **keywords):
        link = original(cinder, *arguments, **keywords)
        # Later simulators have an array, which numbers its mappings from 1.
        secret = {"lun": 0, "data": {"auth_password": VOLUME_SECRET}} if link and link.connection else {}
        return link and msgspec.structs.replace(link, connection=link.connection | secret)

    def begin(server, kind, operation_id, request, options=None, original=requests.begin):
        takes_one = "admin_password" in WORKFLOWS[kind.operation].state.__struct_fields__
        password = {"admin_password": ADMIN_PASSWORD} if takes_one else {}
        return original(server, kind, operation_id, request, {**(options or {}), **password})

    def noting(step, job):
        saver.steps_reached.add(_name(step))
        return step(job)

    @contextlib.contextmanager
    def same_folder(**_):
        """Guests' files name their disks by path, so the copies are opened where they were made."""
        (folder := saver.folder / "cloud").mkdir()
        yield folder
        shutil.rmtree(folder)

    wrap(Always, "check", check)
    wrap(Cloud, "__init__", remember_layout)
    wrap(Cinder, "link", with_secret)
    wrap(Cinder, "find_link", with_secret)
    patch.setattr(requests, "begin", begin)
    patch.setattr("tests.simulator.simulation.tempfile", SimpleNamespace(TemporaryDirectory=same_folder))
    for workflow in WORKFLOWS.values():
        workflow.steps = {name: functools.partial(noting, step) for name, step in workflow.steps.items()}


def _name(step):
    return f"{step.__module__.rpartition('.')[2]}.{step.__name__}"


def succeed_at_each_operation(saver):
    for name in WORKFLOWS:
        with simulation(**LAYOUT) as sim:
            trial = every_step.Trial(sim, name, point=0)
            saver.undisturbed = lambda trial=trial: trial.server_id
            trial.run()
    saver.undisturbed = lambda: None


def every_step_fails(trial, patch):
    perform = work._perform

    def failing(*arguments):
        if trial.armed and trial.world.now < until:
            raise DriverError("It broke.")
        return perform(*arguments)

    until = trial.world.now + 30
    patch.setattr(work, "_perform", failing)


def fail_at_each_operation():
    for name in WORKFLOWS:
        with simulation(**LAYOUT) as sim:
            for point in itertools.count(-1):
                trial = every_step.Trial(sim, name, point)
                with pytest.MonkeyPatch.context() as patch:
                    (every_step_fails if point < 0 else every_step.a_step_fails)(trial, patch)
                    trial.run()
                if point >= 0 and not trial.struck:
                    break


def a_live_migration_is_hurried(sim, cloud):
    server_id = sim.boot()
    cloud.world.loss_plan = lambda message: getattr(message, "action", {}).get("kind") == "SendLive"
    sim.people.ask(server_id, kinds.LIVE_MIGRATE)
    cloud.world.run(2)
    assert sim.people.say(server_id, kinds.FORCE_COMPLETE)
    cloud.world.run(2)


def an_attachment_is_refused(sim, cloud):
    server_id = sim.boot()
    cloud.cinder.unreachable.add("host1")
    assert sim.people.ask(server_id, kinds.ATTACH_VOLUME)
    sim.at_rest(server_id, 400)


def a_shelved_guest_does_not_start(sim, cloud):
    server_id = sim.boot()
    assert sim.people.ask(server_id, kinds.SHELVE)
    sim.at_rest(server_id)
    cloud.host("host1").switch("fail/start", True)
    assert sim.people.ask(server_id, kinds.UNSHELVE)
    sim.at_rest(server_id)


def take_rare_steps():
    for scenario in (
        a_live_migration_is_hurried,
        an_attachment_is_refused,
        a_shelved_guest_does_not_start,
        test_moves.test_an_abort_cannot_be_taken_back,
        test_moves.test_a_live_migration_of_unknown_outcome_keeps_both_claims_and_says_so,
        test_moves.test_an_evacuation_keeps_the_guest_that_a_live_migration_had_already_brought_over,
    ):
        with simulation(**LAYOUT) as sim:
            scenario(sim, sim.cloud)


def main(folder, storms):
    saver = Saver(Path(folder))
    steps = {_name(step) for workflow in WORKFLOWS.values() for step in workflow.steps.values()}
    watch(saver, pytest.MonkeyPatch())
    succeed_at_each_operation(saver)
    fail_at_each_operation()
    take_rare_steps()
    for seed in range(int(storms)):
        storm.simulate(seed)
    print(json.dumps(sorted(steps - saver.steps_reached)))


if __name__ == "__main__":
    main(*sys.argv[1:])
