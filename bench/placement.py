"""Measure the real Placement API and then Wharfinger's, on this interpreter.

Each side is a complete cloud with one host, on its own MariaDB, behind keystonemiddleware. The exit status is 1 if a
full-size run misses a target.
"""

import argparse
import sys
from collections.abc import Callable, Mapping

from bench import sides
from bench.load.phases import Phase, Recorder
from bench.load.placement import PlacementScenarios

Sizes = Mapping[str, int]
# The phases of each run.
Results = Mapping[str, Mapping[str, Phase]]

CONCURRENCY = 8
FULL = {"few": 1000, "many": 10000, "claims": 2000, "claimed": 100, "repeat": 21}
SMALL = {"few": 20, "many": 50, "claims": 100, "claimed": 10, "repeat": 3}

# The title, the run, its phase, the phase's figure, and how many times better than Placement Wharfinger should be.
ROWS = [
    ("Candidates, {few:,} providers, limit 10", "few", "limit_10", "p50_ms", 50),
    ("Candidates, {few:,} providers, limit 1,000", "few", "limit_1000", "p50_ms", 15),
    ("Candidates, {many:,} providers, limit 1,000", "many", "limit_1000", "p50_ms", 50),
    ("Candidates, 8 devices and 6 groups, limit 1,000", "nested", "nested", "p50_ms", 10),
    ("Claims on {claimed} providers, 8 at a time", "claims", "claims", "per_s", 5),
]
UNITS = {"p50_ms": "ms", "per_s": "a second"}


def measure(side: sides.Side, sizes: Sizes) -> Results:
    results, repeat = {}, sizes["repeat"]

    def run(name: str, scenario: Callable[[PlacementScenarios], None], *, keep: bool = False) -> None:
        recorder = Recorder(CONCURRENCY, time_limit=3600)
        with PlacementScenarios(recorder, side.login()["placement"], keep=keep) as scenarios:
            scenario(scenarios)
        results[name] = side.checked_phases(name, recorder)

    run("warm-up", lambda scenarios: scenarios.claims(50, providers=8))
    run("claims", lambda scenarios: scenarios.claims(sizes["claims"], sizes["claimed"]))
    run("nested", lambda scenarios: scenarios.nested(8, 6, repeat))
    run("few", lambda scenarios: scenarios.candidates(sizes["few"], repeat), keep=True)
    run("many", lambda scenarios: scenarios.candidates(sizes["many"] - sizes["few"], repeat), keep=True)
    return results


def report(sizes: Sizes, theirs: Results, ours: Results) -> bool:
    """Print the table, and return whether every target is met."""
    print(f"{sides.describe_machine()} Times are medians of {sizes['repeat']}.\n")
    print("| | Placement | Wharfinger | ratio | target |\n| --- | --- | --- | --- | --- |")
    met = True
    for title, run, name, figure, target in ROWS:
        phases = theirs[run][name], ours[run][name]
        if phases[0].items != phases[1].items:
            sys.exit(f"Placement returned {phases[0].items} candidates, and Wharfinger {phases[1].items}.")
        their, our = (getattr(phase, figure) for phase in phases)
        ratio = our / their if figure == "per_s" else their / our
        met &= ratio >= target
        unit = UNITS[figure]
        print(f"| {title.format(**sizes)} | {their:,.1f} {unit} | {our:,.1f} {unit} | {ratio:.1f} | {target} |")
    return met


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench placement", description=__doc__)
    parser.add_argument("--small", action="store_true", help="use tiny counts, to try the method, and ignore targets")
    small = parser.parse_args().small
    sizes = SMALL if small else FULL
    with sides.peer(hosts=1, wide_trees=True) as side:
        theirs = measure(side, sizes)
    with sides.wharfinger(hosts=1) as side:
        ours = measure(side, sizes)
    sys.exit(0 if report(sizes, theirs, ours) or small else 1)


if __name__ == "__main__":
    main()
