"""Measures real Nova and then Wharfinger, each with four fake hosts, on this interpreter and with one load generator.

Each side's figure is its best over several settings. Without the peer, only Wharfinger is measured. The exit status is
1 if a full-size comparison misses a target.
"""

import argparse
import functools
import json
import sys
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from bench import cloning, load, sides
from bench.load import Client, Phase

HOSTS = 4
# The peer's fake hosts and ours have room for thousands of these.
FLAVOR = {"name": "bench", "vcpus": 1, "ram": 64, "disk": 1}
BUSY_POLL = 1.0
# A short poll finds a quick boot sooner, and slows one whose polls are dear.
IDLE_POLLS = (0.01, 0.1)


class Plan(NamedTuple):
    boots: int
    concurrencies: Sequence[int]
    idle_boots: int = 11
    listed: int = 1000
    lists: int = 5


class Figure(NamedTuple):
    value: float
    method: str


class Row(NamedTuple):
    title: str
    # How many times better Wharfinger is to be, if that is set.
    target: int | None
    more_is_better: bool = False


NOVA, OURS, SMALL = Plan(48, (4, 8, 16)), Plan(3000, (128, 256, 512), lists=21), Plan(8, (4,), 2, 20, 2)
ROWS = {
    "boots": Row("boots a second, create to ACTIVE", 40, more_is_better=True),
    "deletes": Row("deletes a second", 25, more_is_better=True),
    "idle": Row("one boot on an idle cloud, median ms", 10),
    "show": Row("show one server, median ms", 15),
    "list": Row("detailed list of 1,000 servers, median ms", 50),
    "memory": Row("memory of one compute daemon, MiB resident", 2),
    "cpu": Row("CPU for each boot and its polls, ms", None),
    "sql": Row("SQL statements for each boot and its polls", None),
}


class Trial:
    def __init__(self, side: sides.Side, plan: Plan, shared: Path) -> None:
        self._side, self._plan, self._shared = side, plan, shared
        self._client = side.client()
        self._image_id = self._client.any_image()
        self._flavor_id = self._client.read("POST", "/flavors", {"flavor": FLAVOR})["flavor"]["id"]

    def measure(self, multiply: Callable[[str, int], None] | None = None) -> dict[str, Figure]:
        """`multiply` gives a server so many copies, in place of booting them."""
        plan = self._plan
        # Workers load code and open connections on their first requests.
        self._run(2 * HOSTS, 2 * HOSTS, 0.1)
        idle = {f"poll {poll} s": self._run(plan.idle_boots, 1, poll) for poll in IDLE_POLLS}
        busy = {f"{count} at once": self._run(plan.boots, count, BUSY_POLL) for count in plan.concurrencies}
        resident = [used["rss_mib"] for name, used in self._side.daemons().items() if "compute-host" in name]
        figures = {
            "boots": _best(busy, "boot", "per_s"),
            "deletes": _best(busy, "delete", "per_s"),
            "idle": _best(idle, "boot", "p50_ms"),
            "show": Figure(_best(idle, "show", "p50_ms").value, ""),
            "list": Figure(self._time_list(multiply or self._boot_more), ""),
            "memory": Figure(max(resident), ""),
        }
        if each := busy[figures["boots"].method]["boot"].get("each"):
            figures |= {"cpu": Figure(each["cpu_ms"]["total"], ""), "sql": Figure(each["Questions"], "")}
        return figures

    def _time_list(self, multiply: Callable[[str, int], None]) -> float:
        # The run itself boots the last.
        multiply(self._client.boot(self._image_id, self._flavor_id, 0.1), self._plan.listed - 2)
        listing = self._run(1, 1, 0.1, self._plan.lists)["detail"]
        if listing["items"] != self._plan.listed:
            sys.exit(f"The list has {listing['items']} servers, not {self._plan.listed}.")
        return float(listing["p50_ms"])

    def _boot_more(self, like: str, count: int) -> None:
        server = {"name": like, "imageRef": self._image_id, "flavorRef": self._flavor_id, "networks": "none"}
        self._client.read("POST", "/servers", {"server": {**server, "min_count": count}})
        _await_builds(self._client)

    def _run(self, count: int, concurrency: int, poll: float, lists: int = 0) -> dict[str, Phase]:
        if not (self._shared / "loadgen.py").exists():
            return sides.checked(load.life_cycle(self._client, self._flavor_id, count, concurrency, poll, lists))
        scenario = ["detail", "--repeat", lists] if lists else ["boot"]
        # The peer's probe takes a second or two, so it is left out where it tells nothing.
        probe = ["--probe", self._side.probe] if poll == BUSY_POLL else []
        given = ["--image", self._image_id, "--flavor", self._flavor_id, *probe]
        return self._side.loadgen(self._shared, *scenario, "-n", count, "-c", concurrency, "--poll", poll, *given)


def _await_builds(client: Client) -> None:
    while client.read("GET", "/servers?status=BUILD&limit=1")["servers"]:
        time.sleep(0.5)
    if client.read("GET", "/servers?status=ERROR&limit=1")["servers"]:
        sys.exit("A server that was to be listed failed to build.")


def _best(runs: Mapping[str, Mapping[str, Phase]], phase: str, figure: str) -> Figure:
    figures = [Figure(run[phase][figure], method) for method, run in runs.items()]
    return max(figures) if figure == "per_s" else min(figures)


def report(theirs: Mapping[str, Figure], ours: Mapping[str, Figure]) -> bool:
    """Returns whether no target is missed."""
    print(f"{sides.machine()}\n\n| | Nova | Wharfinger | ratio | target |\n| --- | --- | --- | --- | --- |")
    met = True
    for name, own in ours.items():
        row, real, ratio = ROWS[name], theirs.get(name), ""
        if real:
            times = own.value / real.value if row.more_is_better else real.value / own.value
            met &= times >= (row.target or 0)
            ratio = f"{times:.1f}"
        print(f"| {row.title} | {_shown(real)} | {_shown(own)} | {ratio} | {row.target or ''} |")
    return met


def _shown(figure: Figure | None) -> str:
    if figure is None:
        return "not measured"
    number = f"{figure.value:,.0f}" if figure.value >= 100 else f"{figure.value:.3g}"
    return f"{number} ({figure.method})" if figure.method else number


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.servers", description=__doc__)
    sides.add_options(parser)
    parser.add_argument("--no-peer", action="store_true", help="measure only Wharfinger")
    parser.add_argument("--json", type=Path, metavar="FILE", help="write the figures there too")
    options = parser.parse_args()
    theirs: dict[str, Figure] = {}
    if not (options.shared / "peer-cloud").exists():
        sides.say(f"There is no {options.shared / 'peer-cloud'}, so Nova is left out.")
    elif not options.no_peer:
        with sides.peer(options, "--hosts", str(HOSTS)) as side:
            clone = functools.partial(cloning.clone_server, options.port + 1)
            theirs = Trial(side, SMALL if options.small else NOVA, options.shared).measure(clone)
    with sides.wharfinger(options, HOSTS) as side:
        ours = Trial(side, SMALL if options.small else OURS, options.shared).measure()
    if options.json:
        options.json.write_text(json.dumps({"nova": theirs, "wharfinger": ours}, indent=2) + "\n")
    sys.exit(0 if report(theirs, ours) or options.small else 1)


if __name__ == "__main__":
    main()
