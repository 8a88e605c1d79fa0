"""Measures clouds of several sizes, and prints them side by side.

The control plane, MariaDB and RabbitMQ are real. So are the hosts' agents and messages, and each host has its own
queue; but a cell's hosts share one process and one connection, and keep their guests and journals in memory. Servers
are seeded in SQL. A run fails unless its last audit finds nothing, and every server that was requested is active.
"""

import argparse
import dataclasses
import json
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from bench.arguments import positive
from bench.scale import benchmark
from bench.scale.benchmark import Load, Size

SMALL = Size(hosts=4, cells=1, servers=1000)
KINDS = ("api", "conductor", "scheduler", "cells", "mariadb", "rabbitmq", "hosts")
STRESS_ROWS = {
    "s": "s in all",
    "other_median_s": "another project's boot, median s",
    "other_worst_s": "another project's boot, worst s",
    "conductor_mib": "conductor's peak MiB",
    "cell_mib": "largest cell's peak MiB",
}
ROWS = {
    "boots_per_s": "boots a second",
    "boot_cpu_ms": "CPU for each boot, all processes, ms",
    "page_of_project_ms": "1,000 servers of a project, ms",
    "page_of_all_ms": "1,000 servers of all projects, ms",
    "audit_s": "audit of hosts, s",
    "audit_of_ports_s": "audit of ports, s",
    "join_s": "all hosts join, s",
    **{f"reconnect_{key}": f"all hosts restart: {text}" for key, text in STRESS_ROWS.items()},
    "burst_offered_per_s": "burst: servers accepted a second",
    "burst_built_per_s": "burst: servers built a second",
    **{f"burst_{key}": f"burst: {text}" for key, text in STRESS_ROWS.items()},
    **{f"idle_{kind}_percent": f"idle: {kind}, % of a core" for kind in KINDS},
    "tracebacks": "tracebacks in the logs",
}


def main() -> None:
    parser = _parser()
    options = parser.parse_args()
    full = Size(options.hosts, options.cells, options.servers)
    if full.servers % full.hosts or full.hosts < full.cells:
        parser.error("--servers must be a multiple of --hosts, which must be at least --cells.")
    hosts = max(full.hosts // 10, full.cells)
    tenth = Size(hosts, full.cells, full.servers // full.hosts * hosts)
    load = Load(heartbeat=options.heartbeat, idle=options.idle, boots=options.boots, burst=options.burst)
    results = []
    for name in options.sizes:
        size = {"small": SMALL, "tenth": tenth, "full": full}[name]
        print(f"{size.hosts:,} hosts in {size.cells} cells, with {size.servers:,} servers", file=sys.stderr, flush=True)
        results.append(benchmark.run(size, load))
        if options.json:
            options.json.write_text(json.dumps({"load": dataclasses.asdict(load), "clouds": results}, indent=2) + "\n")
    print(table(results))
    print(f"\nEach host sent a heartbeat, and checked its guests, every {load.heartbeat} s.")


def table(results: Sequence[dict[str, Any]]) -> str:
    rows = [["", *(f"{result['hosts']:,} hosts, {result['servers']:,} servers" for result in results)]]
    rows.append(["---"] * len(rows[0]))
    rows += [[text, *(_formatted(result["figures"][key]) for result in results)] for key, text in ROWS.items()]
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


def _formatted(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m bench scale", description=__doc__)
    for name, default, meaning in (
        ("hosts", 10_000, "hosts at the full size"),
        ("cells", 10, "cells at the full size and the tenth"),
        ("servers", 200_000, "servers at the full size"),
        ("heartbeat", 120, "seconds between a host's heartbeats"),
        ("idle", 20, "seconds for which the idle cloud is measured"),
        ("boots", 2000, "servers to boot, one to a request"),
        ("burst", 5000, "servers to request as fast as the API accepts them"),
    ):
        parser.add_argument(f"--{name}", type=positive, default=default, metavar="N", help=f"{meaning} ({default})")
    sizes = ("small", "tenth", "full")
    parser.add_argument("--sizes", nargs="+", choices=sizes, default=sizes, help="which to run; small has 4 hosts")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures, and each phase's costs")
    return parser


if __name__ == "__main__":
    main()
