"""Measure server operations on real Nova and then on Wharfinger, each with four fake hosts, on this interpreter.

Each side's figure is its best over several settings. The exit status is 1 if a full-size comparison misses a target.
"""

import argparse
import functools
import json
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from bench import sides
from bench.load.client import first_image_id
from bench.load.phases import Phase, Recorder
from bench.load.servers import Servers, life_cycle
from bench.peer.cloning import clone_server

HOSTS = 4
# The fake hosts of both sides have room for thousands of these.
FLAVOR = {"name": "bench", "vcpus": 1, "ram": 64, "disk": 1}
BUSY_POLL = 1.0
# Frequent polls notice a fast boot sooner, but slow down a cloud on which polls are expensive.
IDLE_POLLS = (0.01, 0.1)

# Adds so many servers that are like the one with the given ID.
AddServers = Callable[[str, int], None]


class Plan(NamedTuple):
    """The numbers of servers and requests for one side."""

    boots: int
    concurrencies: Sequence[int]
    idle_boots: int = 11
    listed: int = 1000
    lists: int = 5


class Figure(NamedTuple):
    value: float
    # The setting that gave the best value, if several were tried.
    setting: str = ""


class Row(NamedTuple):
    title: str
    # How many times better than Nova Wharfinger should be.
    target: int | None
    more_is_better: bool = False


NOVA, OURS, SMALL = Plan(48, (4, 8, 16)), Plan(3000, (128, 256, 512), lists=21), Plan(8, (4,), 2, 20, 2)
ROWS = {
    "boots": Row("boots a second, create to ACTIVE", 40, more_is_better=True),
    "deletes": Row("deletes a second", 25, more_is_better=True),
    "idle": Row("one boot on an idle cloud, median ms", 10),
    "show": Row("show one server, median ms", 15),
    "list": Row("detailed list of {listed:,} servers, median ms", 50),
    "memory": Row("memory of one compute daemon, MiB resident", 2),
    "cpu": Row("CPU for each boot and its polls, ms", None),
    "sql": Row("SQL statements for each boot and its polls", None),
}


class Benchmark:
    """The measurements of one side."""

    def __init__(self, side: sides.Side, plan: Plan) -> None:
        self._side, self._plan = side, plan
        services = side.login()
        self._image_id = first_image_id(services["image"])
        self._flavor_id = services["compute"].call("POST", "/flavors", {"flavor": FLAVOR})["flavor"]["id"]

    def measure(self, add_servers: AddServers | None = None) -> dict[str, Figure]:
        """`add_servers` fills the list. By default, its servers are booted."""
        plan = self._plan
        # Warm up: workers load code and open connections on their first requests.
        self._run(2 * HOSTS, 2 * HOSTS, 0.1)
        idle = {f"poll {poll} s": self._run(plan.idle_boots, 1, poll) for poll in IDLE_POLLS}
        busy = {f"{count} at once": self._run(plan.boots, count, BUSY_POLL) for count in plan.concurrencies}
        # Before the list's servers are added.
        memory = self._side.compute_daemon_mib()
        boots = max(Figure(run["boot"].per_s, setting) for setting, run in busy.items())
        cost = busy[boots.setting]["boot"].cost
        assert cost
        return {
            "boots": boots,
            "deletes": max(Figure(run["delete"].per_s, setting) for setting, run in busy.items()),
            "idle": min(Figure(run["boot"].p50_ms, setting) for setting, run in idle.items()),
            "show": min(Figure(run["show"].p50_ms) for run in idle.values()),
            "list": Figure(self._time_list(add_servers or self._boot_more)),
            "memory": Figure(memory),
            "cpu": Figure(cost.cpu_ms["total"]),
            "sql": Figure(cost.statements),
        }

    def _time_list(self, add_servers: AddServers) -> float:
        # The scenario itself boots the last server.
        add_servers(self._servers(0.1).boot("bench"), self._plan.listed - 2)
        listing = self._run(1, 1, 0.1, self._plan.lists)["detail"]
        if listing.items != self._plan.listed:
            sys.exit(f"The list has {listing.items} servers, not {self._plan.listed}.")
        return listing.p50_ms

    def _boot_more(self, server_id: str, count: int) -> None:
        servers = self._servers(0.1)
        servers.create(server_id, min_count=count)
        while servers.compute.call("GET", "/servers?status=BUILD&limit=1")["servers"]:
            time.sleep(0.5)
        if servers.compute.call("GET", "/servers?status=ERROR&limit=1")["servers"]:
            sys.exit("A server for the list failed to build.")

    def _servers(self, poll: float) -> Servers:
        """With a new token and new connections."""
        return Servers(self._side.login()["compute"], self._image_id, self._flavor_id, poll)

    def _run(self, count: int, concurrency: int, poll: float, lists: int = 0) -> dict[str, Phase]:
        recorder = Recorder(concurrency, read_usage=self._side.read_usage if poll == BUSY_POLL else None)
        life_cycle(recorder, self._servers(poll), count, lists)
        return self._side.checked_phases(f"{count} servers, {concurrency} at once, poll {poll} s", recorder)


def report(theirs: Mapping[str, Figure], ours: Mapping[str, Figure], listed: int) -> bool:
    """Print the table, and return whether no target is missed."""
    print(f"{sides.describe_machine()}\n\n| | Nova | Wharfinger | ratio | target |\n| --- | --- | --- | --- | --- |")
    met = True
    for name, our in ours.items():
        row, their, ratio = ROWS[name], theirs.get(name), ""
        if their:
            times = our.value / their.value if row.more_is_better else their.value / our.value
            met &= times >= (row.target or 0)
            ratio = f"{times:.1f}"
        title = row.title.format(listed=listed)
        print(f"| {title} | {_formatted(their)} | {_formatted(our)} | {ratio} | {row.target or ''} |")
    return met


def _formatted(figure: Figure | None) -> str:
    if figure is None:
        return "not measured"
    number = f"{figure.value:,.0f}" if figure.value >= 100 else f"{figure.value:.3g}"
    return f"{number} ({figure.setting})" if figure.setting else number


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench servers", description=__doc__)
    parser.add_argument("--small", action="store_true", help="use tiny counts, to try the method, and ignore targets")
    parser.add_argument("--no-peer", action="store_true", help="measure only Wharfinger")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures to this file")
    options = parser.parse_args()
    their_plan, our_plan = (SMALL, SMALL) if options.small else (NOVA, OURS)
    theirs: dict[str, Figure] = {}
    if not options.no_peer:
        with sides.peer(HOSTS) as side:
            theirs = Benchmark(side, their_plan).measure(functools.partial(clone_server, side.database_url))
    with sides.wharfinger(HOSTS) as side:
        ours = Benchmark(side, our_plan).measure()
    if options.json:
        options.json.write_text(json.dumps({"nova": theirs, "wharfinger": ours}, indent=2) + "\n")
    sys.exit(0 if report(theirs, ours, our_plan.listed) or options.small else 1)


if __name__ == "__main__":
    main()
