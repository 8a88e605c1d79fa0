"""Bursts, and many hosts at once: the work is bounded and shared, which is shown by counts and not by clocks."""

import functools
from collections import deque

import msgspec
import pytest
import sqlalchemy as sa

from tests.simulator.users import FLAVORS
from tests.simulator.world import Bus, Life
from wharfinger.apidb.hosts import enrolments
from wharfinger.apidb.records.attachment import PortAttachment, PortRequest
from wharfinger.apidb.records.server import Request, Server, VmState
from wharfinger.apidb.schema.tables import hosts, servers
from wharfinger.apidb.servers import requests
from wharfinger.cell import records
from wharfinger.common.bus import interface as topics
from wharfinger.common.concurrency.fair_queue import FairQueue
from wharfinger.common.model import HostDescription, Image, Inventory, Node
from wharfinger.common.protocol.messages import (
    Heartbeat,
    HostSnapshot,
    HostState,
    Wake,
    description_digest,
    guests_digest,
)
from wharfinger.conductor.cells import host_sync
from wharfinger.conductor.queues import scheduler_calls, wakeups
from wharfinger.conductor.reconcilers import workers

BURST = 200


@pytest.fixture
def layout():
    return {"hosts": 2, "cells": 1, "vcpus": 1000}


@pytest.fixture
def small_conductor(sim, monkeypatch):
    """It begins two servers in a turn, so the burst is a hundred turns' work. The records are checked at the end."""
    monkeypatch.setattr(wakeups, "WAKES_PER_BATCH", 2)
    monkeypatch.setattr(wakeups, "MAX_PER_PROJECT", 40)
    monkeypatch.setattr(scheduler_calls, "REQUESTS_PER_CALL", 4)
    monkeypatch.setattr(wakeups, "_DUE", wakeups._DUE.limit(40))
    monkeypatch.setattr(wakeups, "SERVERS_PER_SWEEP", 40)
    sim.world.after_step = lambda: None
    return sim.cloud.processes["conductor1"].life.actor


def create(cloud, project_id, count, *, wake=True, port=False):
    world = cloud.world
    facts = dict.fromkeys(["user_id", "name", "hostname", "reservation_id", "flavor_id", "image_id"], "x")
    facts |= {"project_id": project_id, "flavor": FLAVORS[0], "image": Image(id="x")}
    new = [Server(id=world.new_id(), created_at=world.now, updated_at=world.now, **facts) for _ in range(count)]
    request = Request(id="req", user_id="x", project_id=project_id, now=world.now)
    builds = []
    for server in new:
        wire = PortAttachment(id=world.new_id(), server_id=server.id, position=0, request=PortRequest(network_id="net"))
        facts = {"operation_id": world.new_id(), "request": request, "attachments": [wire] * port}
        builds.append(requests.NewServer(server=server, **facts))
    cloud.write(lambda db: requests.accept_builds(db, builds))
    if wake:
        cloud.broker.cast("api", "top", topics.CONDUCTOR, [Wake(server.id) for server in new])
    world.run(0.05)


def count(cloud, *conditions):
    return cloud.read(lambda db: db.scalar(sa.select(sa.func.count()).where(*conditions)))


def active(cloud, project_id):
    return count(cloud, servers.c.project_id == project_id, servers.c.vm_state == VmState.ACTIVE)


@pytest.mark.parametrize("wake", [True, False], ids=["woken", "swept"])
def test_a_burst_is_bounded_loses_nothing_and_lets_another_project_by(sim, cloud, small_conductor, wake):
    create(cloud, "greedy", BURST)
    create(cloud, "modest", 1, wake=wake)
    longest = 0

    def served(project_id, wanted):
        nonlocal longest
        longest = max(longest, len(small_conductor._wake_queue))
        return active(cloud, project_id) == wanted

    cloud.until(lambda: served("modest", 1))
    assert count(cloud, servers.c.host.is_not(None)) < BURST / 2
    cloud.until(lambda: served("greedy", BURST))
    assert 0 < longest <= wakeups.MAX_PER_PROJECT + 1
    sim.invariants.check()


def test_while_orders_wait_to_be_sent_only_a_modest_project_begins_work(cloud, monkeypatch):
    with monkeypatch.context() as congestion:
        congestion.setattr(Bus, "backlog", lambda bus: 1000)
        create(cloud, "greedy", 10)
        create(cloud, "modest", 1)
        cloud.world.run(3)
        assert (active(cloud, "greedy"), active(cloud, "modest")) == (0, 1)
    cloud.until(lambda: active(cloud, "greedy") == 10, seconds=3)


class SlowWorker:
    """One thread, whose neighbour takes a while over each errand that still has its lease."""

    def __init__(self, life, seconds):
        self._life, self._seconds, self._jobs = life, seconds, deque()

    def submit(self, job):
        self._jobs.append(job)
        if len(self._jobs) == 1:
            self._life.later(0, self._begin)

    def _begin(self):
        done = self._jobs[0]()
        self._life.later(0 if done.unanswered else self._seconds, lambda: self._end(done))

    def _end(self, done):
        self._life.post([done])
        self._jobs.popleft()
        if self._jobs:
            self._begin()


def slow_down_ports(cloud, monkeypatch, seconds):
    monkeypatch.setattr(Life, "workers", lambda life, name, _: SlowWorker(life, seconds) if name == "ports" else life)
    monkeypatch.setattr(wakeups, "WAKES_PER_BATCH", 4)
    monkeypatch.setattr(scheduler_calls, "REQUESTS_PER_CALL", 4)
    monkeypatch.setattr(workers, "MAX_BACKLOG", 2)
    cloud.world.after_step = lambda: None
    cloud.processes["conductor1"].kill("to get its slow worker", back_after=0)
    cloud.world.run(1)


@pytest.mark.parametrize("layout", [{"hosts": 2, "cells": 1, "vcpus": 1000, "outage_timeout": 20}], ids=["impatient"])
@pytest.mark.long
def test_a_burst_for_a_slow_neighbour_fails_nothing_and_lets_another_project_by(sim, cloud, monkeypatch):
    slow_down_ports(cloud, monkeypatch, seconds=2.5 * cloud.outage_timeout / BURST)
    create(cloud, "greedy", BURST, port=True)
    cloud.world.run(2)
    create(cloud, "modest", 1, port=True)
    cloud.until(lambda: active(cloud, "modest"), seconds=2)
    cloud.until(lambda: not count(cloud, servers.c.task_state.is_not(None)))
    assert active(cloud, "greedy") == BURST
    sim.invariants.check()


def test_a_neighbour_that_hangs_does_not_hold_up_a_projects_other_work(cloud, monkeypatch):
    slow_down_ports(cloud, monkeypatch, seconds=3600)
    create(cloud, "mixed", 4, port=True)
    cloud.world.run(workers.STUCK_SECONDS + 1)
    create(cloud, "mixed", 1)
    cloud.until(lambda: active(cloud, "mixed") == 1, seconds=1)


def test_owners_get_equal_shares_and_those_left_out_go_first():
    turns = FairQueue()
    for owner, length in {"a": 9, "b": 1, "c": 3, "d": 1}.items():
        for number in range(length):
            turns.add(owner, str(number), f"{owner}{number}")
    assert turns.take(2) == ["a0", "b0"]
    assert turns.take(2) == ["c0", "d0"]
    assert turns.take(5, exclude={"a"}) == ["c1", "c2"]
    assert (len(turns), turns.owners()) == (8, {"a"})


def statements(database, work):
    sent = []
    sa.event.listen(database.real.engine, "before_cursor_execute", note := lambda *event: sent.append(event[2]))
    work()
    sa.event.remove(database.real.engine, "before_cursor_execute", note)
    return sent


def state_of(cloud, name):
    """The first state of a host, which is enrolled unless its name is."""
    world = cloud.world
    host_id = world.new_id()
    if not cloud.read(lambda db: enrolments.find(db, name)).host_id:
        cloud.write(lambda db: enrolments.enrol(db, enrolments.Enrolment(name, "cell1", (), None, host_id, "0" * 64)))
    node = Node(id=world.new_id(), name=name, hypervisor_type="fake", inventory={"VCPU": Inventory(total=1)})
    return HostState(host_id=host_id, revision=1, up=True, description=HostDescription(name=name, nodes=(node,)))


def record(cloud, states):
    cloud.write(lambda db: host_sync.record_hosts(db, [("cell1", state) for state in states], cloud.world.now))


def test_fifty_hosts_restart_for_the_statements_of_one(cloud):
    states = [state_of(cloud, f"more{number}") for number in range(51)]
    record(cloud, states)
    replace = msgspec.structs.replace
    one, *fifty = (replace(old, revision=2, description=replace(old.description, boot_id="new")) for old in states)
    costs = [len(statements(cloud.api_database, functools.partial(record, cloud, some))) for some in ([one], fifty)]
    assert costs[0] == costs[1]
    assert count(cloud, hosts.c.boot_id == "new") == 51


def test_a_refused_host_does_not_keep_out_those_that_came_with_it(cloud):
    states = [state_of(cloud, name) for name in ("first", "twin", "twin", "host1", "last")]
    cloud.broker.cast("cell1-1", "cell1", topics.UPWARD, states)
    cloud.world.after_step = lambda: None
    cloud.world.run(0.2)
    assert cloud.sites().keys() == {"host1", "host2", "first", "twin", "last"}
    assert [error.count("Another host is named") for error in cloud.errors] == [1, 1]


def test_the_database_adds_up_the_digest_that_a_host_does(sim, cloud):
    sim.boot(), sim.boot()
    reports = cloud.processes["host1"].life.actor._journal.reports()
    compared = cloud.read(lambda db: host_sync.digest(db, "cell1")).hosts
    assert [compared[host.id].guests for host in cloud.hosts] == [guests_digest(reports), 0] != [0, 0]


def test_a_busy_host_whose_survey_was_lost_is_asked_for_another(sim, cloud):
    sim.boot()
    agent = cloud.processes["host1"].life.actor
    (report,) = reports = agent._journal.reports()
    survey = HostSnapshot(host_id=report.host_id, description=agent._description, reports=tuple(reports))
    unknown = Heartbeat(host_id=report.host_id, description_digest=0, guests_digest=0)
    known = msgspec.structs.replace(unknown, description_digest=description_digest(survey.description))

    def is_asked(*news):
        replies = cloud.cell_databases["cell1"].real.write(
            lambda db: records.record_messages(db, news, cloud.world.now)
        )
        return replies.hosts_to_snapshot == [report.host_id]

    assert [is_asked(unknown, report), is_asked(known), is_asked(report, known)] == [True] * 3
    assert [is_asked(unknown, survey), is_asked(known, report)] == [False] * 2


def test_heartbeats_share_a_transaction(cloud):
    cell = cloud.processes["cell1-1"].life.actor

    def hear():
        for _ in range(100):
            cell.handle([Heartbeat(host_id=cloud.world.new_id(), description_digest=0, guests_digest=0)])
        cell.tick()

    assert statements(cloud.cell_databases["cell1"], hear).count("COMMIT") == 1


def test_a_lone_survey_is_recorded_at_once_and_a_crowd_of_them_together(cloud):
    cell = cloud.processes["cell1-1"].life.actor

    def hear(names):
        for state in (state_of(cloud, name) for name in names):
            cell.handle([HostSnapshot(host_id=state.host_id, description=state.description, reports=())])

    cell.tick()
    steps = functools.partial(hear, "a"), functools.partial(hear, "bcdefgh"), cell.tick
    assert [statements(cloud.cell_databases["cell1"], step).count("COMMIT") for step in steps] == [1, 0, 1]
