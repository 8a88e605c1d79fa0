"""Emptying hosts with the `openstack` command."""

import io
import json
import re
import shlex

import pytest
from keystoneauth1.exceptions import ConnectFailure
from osc_lib.exceptions import CommandError

from harness import until
from tests.scenarios import steps
from wharfinger.common import actions
from wharfinger.common.protocol import versioning
from wharfinger.osc import drains, watch
from wharfinger.osc.client import ApiError


@pytest.fixture
def run(operator):
    def run(*arguments, status=0):
        done = operator.cloud.openstack("wharfinger", *arguments, check=False)
        print(done.stdout, done.stderr)
        assert done.returncode == status
        return done

    yield run
    steps.set_service(operator.cloud, "host1", status="enabled")


def test_a_drain_names_the_server_that_cannot_go(operator, run):
    admin = operator.admin
    _, asleep = (admin.boot(name=name, host="host1")["id"] for name in ("web", "asleep"))
    admin.act(asleep, "suspend")
    admin.wait_for(asleep, "SUSPENDED")
    # This character would make a terminal show the rest of the row backwards.
    admin.compute.put(f"/servers/{asleep}", {"server": {"name": "a\u202eb"}}, expect=200)
    table = run("host", "drain", "host1", "--dry-run", status=3).stdout
    assert "| a?b " in table
    assert "None" not in table
    assert "Dry run of host1: 1 would move, 1 would stay. Nothing was changed." in table

    done = run("host", "drain", "host1", "--parallel", "1", "--wait", "-f", "json", status=3)
    assert [(row["Name"], row["Progress"], row["Destination"], row["Reason"]) for row in json.loads(done.stdout)] == [
        ("a\u202eb", "stuck", None, "It is suspended. Resume it first."),
        ("web", "moved", "host3", ""),
    ]
    assert "host1 [##########!!!!!!!!!!] 1 of 2 off the host, 1 stuck\n" in done.stderr
    assert "is incomplete: 1 moved, 1 left on host1." in done.stderr


def advised(text):
    """The arguments of the last command that the text advises."""
    return shlex.split(re.findall("`openstack (.*?)`", text)[-1])


def test_a_running_server_is_restarted_only_on_the_operators_word(operator, run):
    server_id = operator.admin.boot(host="host1")["id"]
    with operator.cloud.hosts["host1"].switched("fail/live"):
        (row,) = json.loads(run("host", "drain", "host1", "--wait", "-f", "json", status=3).stdout)
        assert steps.host_of(operator.cloud, server_id) == "host1"
        (row,) = json.loads(run(*advised(row["Reason"])[1:], "--wait", "-f", "json").stdout)
    assert (row["Way"], row["Destination"]) == ("cold", "host3")


def test_a_dead_host_is_evacuated_and_used_again_by_following_the_advice(operator, run):
    server_id = operator.admin.boot(host="host1")["id"]
    steps.fence(operator.cloud, "host1")
    try:
        assert "is down" in str(operator.post("/drains", 409, host="host1"))
        (foretold,) = operator.post("/evacuations", host="host1", dry_run=True, discard_disks=True)["rehearsal"][
            "servers"
        ]
        assert "local disks would be recreated" in foretold["reason"]
        (row,) = json.loads(run("host", "evacuate", "host1", "--wait", "-f", "json", status=3).stdout)
        assert steps.host_of(operator.cloud, server_id) == "host1"
        table = run(*advised(row["Reason"])[1:], "--wait").stdout
        assert "is done: 1 moved, 0 left on host1. Old guests that the host has yet to remove: 1." in table
        assert steps.host_of(operator.cloud, server_id) == "host3"
        operator.cloud.openstack(*advised(table))
        (service,) = operator.admin.compute.read("/os-services?host=host1")["services"]
        assert (service["status"], service["forced_down"]) == ("enabled", False)
    finally:
        steps.unfence(operator.cloud, "host1")


def test_a_drain_is_listed_shown_and_cancelled(operator, run):
    for _ in range(3):
        operator.admin.boot(host="host1")
    with operator.cloud.hosts["host1"].switched("hold/live"):
        assert "is running: host1 [" in run("host", "drain", "host1", "--live-only").stdout
        until(lambda: operator.read("/drains/host1")["drain"]["counts"]["moving"] == 2)
        assert "is cancelling" in run("drain", "cancel", "host1").stdout
    assert "2 moved, 1 left" in run("drain", "show", "host1", "--wait", status=3).stdout
    latest = json.loads(run("drain", "list", "--host", "host1", "-f", "json").stdout)[0]
    assert (latest["Status"], latest["Servers"], latest["Moved"]) == ("cancelled", 3, 2)


def test_host_list_shows_who_is_behind(operator, run):
    older = json.dumps({kind: version for kind, version in actions.VERSIONS.items() if kind != "Rescue"})
    change = "UPDATE hosts SET release = '{}', orders = '{}' WHERE name = 'host2'"
    with operator.tampered(
        change.format("0.0", older), change.format(versioning.release(), json.dumps(actions.VERSIONS))
    ):
        listed = json.loads(run("host", "list", "-f", "json").stdout)
    current = (versioning.release(), [])
    assert [(host["Release"], host["Behind On"]) for host in listed] == [current, ("0.0", ["Rescue"]), current]


class Replies:
    def __init__(self, *replies):
        self._replies = iter(replies)

    def get(self, path):
        reply = next(self._replies)
        if isinstance(reply, BaseException):
            raise reply
        return {"drain": reply}


class Terminal(io.StringIO):
    def isatty(self):
        return True


def at(**counts):
    counts = dict.fromkeys(["waiting", "moving", "moved", "gone", "stuck", "skipped"], 0) | counts
    return {"id": "d", "host": "h", "counts": counts, "finished_at": None if counts["moving"] else "now"}


def test_waiting_outlasts_an_outage_of_the_api_and_redraws_one_line(monkeypatch):
    monkeypatch.setattr(watch, "POLL_SECONDS", 0)
    replies, terminal = Replies(ConnectFailure(), ApiError(503, "away"), at(moved=1)), Terminal()
    assert watch.watch(replies, "drain", at(moving=1), drains.progress_line, terminal) == at(moved=1)
    shown = terminal.getvalue()
    assert (shown.count("\r"), shown.count("\n")) == (3, 1)
    assert shown.endswith(f"\rh [{'#' * 20}] 1 of 1 off the host\x1b[K\n")


@pytest.mark.parametrize("end", [KeyboardInterrupt(), ConnectFailure()])
def test_whoever_stops_waiting_is_told_that_the_drain_goes_on(monkeypatch, end):
    monkeypatch.setattr(watch, "POLL_SECONDS", 0)
    monkeypatch.setattr(watch, "OUTAGE_SECONDS", -1)
    with pytest.raises(CommandError, match="drain show --wait d"):
        watch.watch(Replies(end), "drain", at(moving=1), drains.progress_line, io.StringIO())
