"""`instance.exists` reports each second of a server's life once."""

import datetime
import time

import pytest

from harness import until
from tests.notifications.helpers import stored
from tests.simulator.checks import usage
from tests.simulator.users import FLAVORS
from tests.simulator.world import FaultRates
from wharfinger.apidb.notifications import options, usage_audit
from wharfinger.apidb.notifications.periods import Schedule
from wharfinger.apidb.servers import commands
from wharfinger.apidb.servers.usage import HOUR
from wharfinger.common.config import loading
from wharfinger.common.errors import SetupError


@pytest.fixture
def layout():
    return {"hosts": 2, "cells": 1, "replicas": 2, "control_config": usage.CONFIG}


def exists_events(cloud, server_id):
    found = (item for item in stored(cloud.api_database.real) if item.event == "compute.instance.exists")
    return [item.payload for item in found if item.payload["instance_id"] == server_id]


@pytest.mark.parametrize(
    ("schedule", "moment", "beginning", "ending"),
    [
        ("hour", "2026-03-01 00:00", "2026-02-28 23:00", "2026-03-01 00:00"),
        ("hour@20", "2026-03-01 00:19", "2026-02-28 22:20", "2026-02-28 23:20"),
        ("day@6", "2026-01-01 07:00", "2025-12-31 06:00", "2026-01-01 06:00"),
        ("month@0", "2026-01-31 12:00", "2025-12-01 00:00", "2026-01-01 00:00"),
        ("month@15", "2026-01-14 12:00", "2025-11-15 00:00", "2025-12-15 00:00"),
        ("year@4", "2028-02-29 12:00", "2026-04-01 00:00", "2027-04-01 00:00"),
    ],
)
def test_the_last_complete_period(schedule, moment, beginning, ending):
    period = Schedule.parse(schedule).last_complete(usage.seconds(moment))
    assert period == (usage.seconds(beginning), usage.seconds(ending))


@pytest.mark.parametrize("period", ["week", "month@29", "hour@60", "day@", "day@-1"])
def test_an_audit_that_cannot_work_stops_the_daemon(tmp_path, period):
    (path := tmp_path / "conductor.conf").write_text(f"[DEFAULT]\ninstance_usage_audit_period = {period}\n")
    with pytest.raises(SetupError, match="instance_usage_audit"):
        options.load_settings(loading.load("test", ["--config-file", str(path)], options.register), "conductor")


def test_conductors_that_crash_during_an_audit_neither_lose_nor_double_any_time(sim, cloud, monkeypatch):
    monkeypatch.setattr(usage_audit, "SERVERS_PER_PAGE", 1)
    ids, ending = [sim.boot() for _ in range(8)], sim.world.began + usage.PERIOD_ENDS_AFTER
    sim.users.ask(ids[1], commands.Shelve)
    sim.users.ask(ids[2], commands.Delete)
    sim.world.run(ending - sim.world.now + 0.6)
    # The audit has passed the first server, and has not reached the last two.
    assert [len(exists_events(cloud, ids[index])) for index in (0, 6, 7)] == [1, 0, 0]
    for server_id in (ids[0], ids[7]):
        sim.users.ask(server_id, commands.Resize, flavor=FLAVORS[1])
    sim.users.ask(ids[6], commands.Delete)
    sim.world.fault_rates = FaultRates(crash=0.1, database=0.2)
    sim.world.run(20)
    sim.world.fault_rates = FaultRates()
    sim.await_settled(60)
    usage.check_exists_events(cloud)
    for server_id in (ids[0], ids[7]):
        whole, cut_short = exists_events(cloud, server_id)
        assert usage.billed(whole)[1] == usage.billed(cut_short)[0] == ending
        assert cut_short["vcpus"] == FLAVORS[0].vcpus
    assert [event["state"] for event in exists_events(cloud, ids[1])] == ["active", "shelved_offloaded"]


def test_periods_that_end_while_no_conductor_runs_are_audited_later(sim, cloud):
    kept, deleted = sim.boot(), sim.boot()
    sim.world.skews["databases"] += 3 * HOUR
    for process in cloud.processes.values():
        process.kill("for three hours", 1)
    sim.users.ask(deleted, commands.Delete)
    sim.world.run(15)
    for server_id, count in ((kept, 3), (deleted, 4)):
        spans = [usage.billed(event) for event in exists_events(cloud, server_id)]
        assert [end for _, end in spans[:3]] == [sim.world.began + 60 + hours * HOUR for hours in range(3)]
        assert [start for start, _ in spans[1:]] == [end for _, end in spans[:-1]]
        assert len(spans) == count


@pytest.mark.long
def test_the_audit_log_counts_each_hosts_servers_even_without_notifications(start_cloud):
    minute = datetime.datetime.fromtimestamp(time.time() + 75, datetime.UTC).minute
    audit = f"[DEFAULT]\ninstance_usage_audit = true\ninstance_usage_audit_period = hour@{minute}\n"
    cloud = start_cloud("--hosts", 2, config=audit)
    cloud.admin.boot(host="host2")

    def log(path=""):
        return next(iter(cloud.admin.compute.read(f"/os-instance_usage_audit_log{path}").values()))

    done = until(lambda: (found := log())["total_instances"] and found, timeout=120, interval=1)
    counts = {host: (entry["state"], entry["instances"]) for host, entry in done["log"].items()}
    assert counts == {"host1": ("DONE", 0), "host2": ("DONE", 1)}
    assert (done["overall_status"], done["hosts_not_run"]) == ("ALL hosts done. 0 errors.", [])
    assert done["period_ending"].endswith(f":{minute:02}:00")
    never = log("/2020-01-01 00:00:00")
    assert (never["num_hosts_done"], never["num_hosts_not_run"], never["log"]) == (0, 2, {})
