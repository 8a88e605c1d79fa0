"""How soon the servers of a fake host run again after it loses power, with the settings that the manual recommends."""

import argparse
import contextlib
import json
import statistics
import tempfile
import time
from pathlib import Path

from harness import Cloud, until
from harness.cloud import NO_QUOTAS
from wharfinger.apidb.hosts import fences
from wharfinger.apidb.schema.tables import OPERATIONS

# As in docs/operator/recovery.md.
RECOMMENDED = """[DEFAULT]
report_interval = 3
service_down_time = 12

[recovery]
auto_evacuate = true
"""
HOSTS = 4
PHASES = {
    "fenced": "From the power cut to the confirmed fence",
    "running": "From the confirmed fence until all servers run and are ACTIVE",
    "total": "From the power cut until then",
}


def measure(cloud: Cloud, name: str, count: int) -> dict[str, float]:
    admin = cloud.admin
    server_ids = {admin.create(host=name) for _ in range(count)}
    for server_id in server_ids:
        admin.wait_for(server_id, "ACTIVE")
    others = [host for host in cloud.hosts.values() if host.name != name]

    def all_run() -> bool:
        return server_ids <= {key for host in others for key, guest in host.guests().items() if guest["running"]}

    cut_at = time.time()
    cloud.hosts[name].set("off")
    until(all_run, 300, interval=0.25)
    for server_id in server_ids:
        admin.wait_for(server_id, "ACTIVE")
    # The recorded times do not depend on how often this program looks.
    with contextlib.closing(cloud.api_database()) as database:
        fence = database.read(lambda connection: fences.find_fence(connection, name))
        operations = database.read(lambda connection: OPERATIONS.having(connection, "server_id", server_ids))
    active_at = max(operation.finished_at or 0 for operation in operations if operation.kind == "evacuate")
    assert fence
    assert fence.finished_at
    admin.delete(*server_ids)
    return {"fenced": fence.finished_at - cut_at, "running": active_at - fence.finished_at, "total": active_at - cut_at}


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench recovery", description=__doc__)
    parser.add_argument("--servers", type=int, default=50, help="on the host that fails (default: %(default)s)")
    parser.add_argument("--runs", type=int, default=3, choices=range(1, HOSTS), help="default: %(default)s")
    parser.add_argument("--one-process", action="store_true", help="use SQLite, and not MariaDB and RabbitMQ")
    parser.add_argument("--json", type=Path, help="also write each run's figures to this file")
    options = parser.parse_args()
    layout = ["--hosts", HOSTS, "--shared-storage", *([] if options.one_process else ["--distributed"])]
    with (
        tempfile.TemporaryDirectory() as folder,
        Cloud(Path(folder, "cloud"), *layout, config=RECOMMENDED + NO_QUOTAS) as cloud,
    ):
        runs = [measure(cloud, name, options.servers) for name in list(cloud.hosts)[: options.runs]]
    print(f"| {options.servers} servers, {len(runs)} run(s) | median | slowest |\n| --- | --- | --- |")
    for key, title in PHASES.items():
        seconds = [run[key] for run in runs]
        print(f"| {title} | {statistics.median(seconds):.1f} s | {max(seconds):.1f} s |")
    if options.json:
        options.json.write_text(json.dumps(runs))


if __name__ == "__main__":
    main()
