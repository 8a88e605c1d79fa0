"""Servers in every state, and operations stopped at every step, as the release stored them."""

import functools
import json
import tempfile
from pathlib import Path

import pytest

from tests.conductor.operations.test_every_step import VERDICTS
from tests.upgrade import release
from tests.upgrade.saved import Saved, sync_in_mariadb, sync_in_sqlite
from wharfinger.apidb.records.operation import Result
from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.servers import commands

pytestmark = pytest.mark.real

# They end their operation at once, so they store nothing.
LAST_STEPS = {"rebuild.refuse", "evacuate.fail", "plug.go_on_later"}


def save_clouds(folder, storms):
    unreached = json.loads(release.run(Path(__file__).with_name("stop_at_every_step.py"), folder, storms))
    assert set(unreached) <= LAST_STEPS
    return [Saved(path) for path in sorted(Path(folder, "saved").iterdir())]


@pytest.fixture
def folder():
    with tempfile.TemporaryDirectory(dir="/dev/shm") as path:
        yield path


def carry_on(saved, sync):
    """The simulator checks the promise after every step, and at the end that nothing has leaked or been lost."""
    with saved.opened(sync) as sim:
        cloud = sim.cloud
        for host in cloud.hosts:
            for switch in host.path.glob("fail/*"):
                switch.unlink()
        if server_id := saved.facts["must_succeed"]:
            pending = {item.id: item.kind for item in cloud.operations() if item.active_for == server_id}
            while sim.at_rest(server_id).vm_state is VmState.RESIZED:
                sim.users.say(server_id, VERDICTS[next(iter(pending.values()))])
            results = {item.result for item in cloud.operations() if item.id in pending}
            assert results <= {Result.DONE}, cloud.operations()[-1]
        for host in cloud.hosts:
            if host.off:
                host.switch("off", False)
            sim.users.set_service(host, forced_down=False, disabled=False)
        # A resize that the release began keeps its source's volume attachments until it is confirmed or reverted.
        for server_id in [item.active_for for item in cloud.operations() if item.kind in VERDICTS and item.active_for]:
            if cloud.server(server_id).volumes and sim.at_rest(server_id, 150).vm_state is VmState.RESIZED:
                sim.users.say(server_id, commands.CONFIRM)
        sim.await_settled(150)


def carry_all_on(clouds, sync):
    failures = []
    for saved in clouds:
        try:
            carry_on(saved, sync)
        except AssertionError as error:
            failures.append(f"{saved}: {error}")
    assert not failures, "\n".join([f"{len(failures)} of {len(clouds)} failed.", *failures[:10]])


def test_each_operation_goes_on_from_each_step(folder):
    clouds = save_clouds(folder, storms=0)
    states = {news[1] for saved in clouds for news in saved.facts["news"] if news[0] == "server"}
    assert states == set(VmState) - {VmState.BUILDING}
    carry_all_on(clouds, sync_in_sqlite)


@pytest.mark.slow
def test_what_storms_left_is_settled(folder):
    carry_all_on(save_clouds(folder, storms=12), sync_in_sqlite)


@pytest.mark.real
@pytest.mark.slow
@pytest.mark.timeout(1800)
def test_each_operation_goes_on_from_each_step_after_the_migrations_on_mariadb(folder, mariadb):
    carry_all_on(save_clouds(folder, storms=0), functools.partial(sync_in_mariadb, mariadb))
