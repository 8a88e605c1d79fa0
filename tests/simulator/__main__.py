"""python -m tests.simulator [--trace] FIRST_SEED [LAST_SEED], or --operations N to go on until that many have run."""

import argparse
import functools
import gc
import logging
import multiprocessing
import sys
from collections import Counter

from tests.simulator.faults.fences import FenceStorm
from tests.simulator.faults.recovery import RecoveryStorm
from tests.simulator.storm import simulate
from tests.simulator.world import Violation


def attempt(seed, trace=False, kind=None):
    """Returns whether every invariant held, what to say, and the counts."""
    try:
        world = simulate(seed, trace, kind)
    except Violation as violation:
        if trace:
            raise
        return False, f"Seed {seed} FAILED. {violation}", Counter()
    return True, f"Seed {seed} passed; fingerprint {world.fingerprint:08x}.", world.counts


def main():
    parser = argparse.ArgumentParser("python -m tests.simulator", description="Run seeded storms on a simulated cloud.")
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("last", type=int, nargs="?", help="the last seed")
    parser.add_argument("--operations", type=int, help="go on until this many requests have been accepted")
    parser.add_argument("--jobs", type=int, default=1, help="seeds to run at once")
    parser.add_argument("--trace", action="store_true", help="print each request, fault, order and report")
    parser.add_argument(
        "--fences", dest="kind", action="store_const", const=FenceStorm, help="also fence hosts by hand"
    )
    parser.add_argument(
        "--recovery", dest="kind", action="store_const", const=RecoveryStorm, help="turn automatic recovery on"
    )
    asked = parser.parse_args()
    logging.getLogger("wharfinger").addHandler(logging.NullHandler())
    # Otherwise the collector takes a tenth of the time.
    gc.freeze()
    gc.set_threshold(50_000, 20, 100)

    seeds = range(asked.first, (asked.last or asked.first + (asked.operations or 0)) + 1)
    totals, broken = Counter(), 0
    with multiprocessing.Pool(asked.jobs) as pool:
        run = functools.partial(attempt, trace=asked.trace, kind=asked.kind)
        runs = map(run, seeds) if asked.trace else pool.imap(run, seeds)
        for kept, verdict, counts in runs:
            print(verdict, flush=True)
            totals += counts + Counter(seeds=1)
            broken += not kept
            if asked.operations and totals["operations"] >= asked.operations:
                break
    print(", ".join(f"{count} {name}" for name, count in sorted(totals.items())))
    return f"{broken} seeds failed." if broken else 0


if __name__ == "__main__":
    sys.exit(main())
