"""Measures the real Placement and then Wharfinger's, on this interpreter and with one load generator.

Each side is a whole cloud with one host, on its own MariaDB, behind keystonemiddleware. The exit status is 1 if a
full-size run misses a target.
"""

import argparse
import sys
from collections.abc import Mapping
from pathlib import Path

from bench import sides
from bench.load import Phase

Sizes = Mapping[str, int]
Results = Mapping[str, Mapping[str, Phase]]

FULL = {"few": 1000, "many": 10000, "claims": 2000, "claimed": 100, "repeat": 21}
SMALL = {"few": 20, "many": 50, "claims": 100, "claimed": 10, "repeat": 3}

# The title, the run and phase of loadgen.py, its figure, and how many times better Wharfinger is to be.
ROWS = [
    ("Candidates, {few:,} providers, limit 10", "few", "limit_10", "p50_ms", 50),
    ("Candidates, {few:,} providers, limit 1,000", "few", "limit_1000", "p50_ms", 15),
    ("Candidates, {many:,} providers, limit 1,000", "many", "limit_1000", "p50_ms", 50),
    ("Candidates, 8 devices and 6 groups, limit 1,000", "nested", "nested", "p50_ms", 10),
    ("Claims on {claimed} providers, 8 at a time", "claims", "claims", "per_s", 5),
]
UNITS = {"p50_ms": "ms", "per_s": "a second"}


def measure(side: sides.Side, shared: Path, sizes: Sizes) -> Results:
    # In order: the last two keep their providers.
    runs: dict[str, list[object]] = {
        "warming": ["claims", "-n", 50, "--providers", 8],
        "claims": ["claims", "-n", sizes["claims"], "--providers", sizes["claimed"]],
        "nested": ["nested", "--devices", 8, "--groups", 6],
        "few": ["candidates", "-n", sizes["few"], "--keep"],
        "many": ["candidates", "-n", sizes["many"] - sizes["few"], "--keep"],
    }
    common = ["--repeat", sizes["repeat"], "--time-cap", 3600, "-c", 8]
    return {name: side.loadgen(shared, *words, *common) for name, words in runs.items()}


def report(sizes: Sizes, theirs: Results, ours: Results) -> bool:
    """Returns whether every target is met."""
    print(f"{sides.machine()} Times are medians of {sizes['repeat']}.\n")
    print("| | Placement | Wharfinger | ratio | target |\n| --- | --- | --- | --- | --- |")
    met = True
    for title, run, phase, figure, target in ROWS:
        real, own = theirs[run][phase], ours[run][phase]
        if real.get("items") != own.get("items"):
            sys.exit(f"The answers differ in size: {real} and {own}")
        ratio = own[figure] / real[figure] if figure == "per_s" else real[figure] / own[figure]
        met &= ratio >= target
        shown = [f"{side[figure]:,.1f} {UNITS[figure]}" for side in (real, own)]
        print(f"| {title.format(**sizes)} | {shown[0]} | {shown[1]} | {ratio:.1f} | {target} |")
    return met


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.placement", description=__doc__)
    sides.add_options(parser)
    options = parser.parse_args()
    if not (options.shared / "peer-cloud").exists():
        sys.exit(f"Cannot measure: there is no {options.shared / 'peer-cloud'}. See --shared.")
    sizes = SMALL if options.small else FULL
    with sides.peer(options, "--hosts", "1", "--wide-trees") as side:
        theirs = measure(side, options.shared, sizes)
    with sides.wharfinger(options, hosts=1) as side:
        ours = measure(side, options.shared, sizes)
    sys.exit(0 if report(sizes, theirs, ours) or options.small else 1)


if __name__ == "__main__":
    main()
