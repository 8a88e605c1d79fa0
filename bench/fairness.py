"""How long another project's requests take, and how large the API grows, while one member overloads the API."""

import argparse
import multiprocessing
import statistics
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import psutil

from harness import Client, Cloud, noisy_tenant

PAUSE_SECONDS = 0.05


def watch(url: str, token: str, server_id: str, api_pid: int, seconds: float) -> tuple[list[float], int]:
    """Shows, lists and renames a server. This runs in a process of its own, which the member's threads cannot delay."""
    client, api, path = Client(url, token, "compute"), psutil.Process(api_pid), f"/servers/{server_id}"
    requests = ("GET", path, None), ("GET", "/servers/detail", None), ("PUT", path, {"server": {"name": "other"}})
    times, memory, end = list[float](), 0, time.monotonic() + seconds
    while time.monotonic() < end:
        began = time.monotonic()
        client.request(*requests[len(times) % len(requests)], expect=200)
        times.append(time.monotonic() - began)
        memory = max(memory, sum(each.memory_info().rss for each in [api, *api.children(recursive=True)]))
        time.sleep(PAUSE_SECONDS)
    return times, memory


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench fairness", description=__doc__)
    parser.add_argument("--seconds", type=float, default=20, help="how long each kind lasts (default: %(default)s)")
    parser.add_argument(
        "--kinds", nargs="+", choices=noisy_tenant.KINDS, default=list(noisy_tenant.KINDS), help="default: all"
    )
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        Cloud(Path(folder, "cloud"), "--distributed") as cloud,
        ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as watcher,
    ):
        other = cloud.demo.compute.url, cloud.demo.token, cloud.demo.boot()["id"], cloud.pid("api")
        print("| load | its responses | other project's median | its slowest | the API's memory |")
        print("| --- | --- | --- | --- | --- |", flush=True)
        for name in options.kinds:
            with noisy_tenant.KINDS[name](cloud, cloud.new_user()) as statuses:
                times, memory = watcher.submit(watch, *other, options.seconds).result()
            replies = ", ".join(f"{status}: {count:,}" for status, count in sorted(statuses.items(), key=str))
            figures = f"{statistics.median(times):.3f} s | {max(times):.2f} s | {memory >> 20} MiB"
            print(f"| {name.replace('_', ' ')} | {replies} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
