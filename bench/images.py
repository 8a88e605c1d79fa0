"""What the image gateway costs: the CPU time and memory of one worker, for uploads and downloads.

Glance is the built-in image service, and there is no TLS.
"""

import argparse
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from bench.arguments import positive
from harness import Cloud, free_ports, image_gateway, script, until
from harness.machine import spawn
from wharfinger.api.image_gateway.app import DOWNLOADS_PER_HOST
from wharfinger.clients.image_gateway import GatewayClient

MIB = 1 << 20


def download(host: GatewayClient, image_id: str, mib: int) -> None:
    if sum(map(len, host.download(image_id))) != mib * MIB:
        raise SystemExit("A download had the wrong size.")


def measure(gateway: psutil.Process, title: str, mib: int, work: Callable[[], object]) -> None:
    began, cpu = time.monotonic(), sum(gateway.cpu_times()[:2])
    work()
    rate, cost = mib / (time.monotonic() - began), (sum(gateway.cpu_times()[:2]) - cpu) * 1024 / mib
    peak = Path(f"/proc/{gateway.pid}/status").read_text().partition("VmHWM:")[2].split()[0]
    print(f"| {title} | {rate:.0f} | {cost:.1f} | {int(peak) >> 10} |", flush=True)


def run(cloud: Cloud, gateway: psutil.Process, url: str, mib: int) -> None:
    fields = {"name": "bench", "disk_format": "raw", "container_format": "bare"}
    image_id = cloud.admin.image.post("/v2/images", fields, expect=201).json()["id"]
    host = image_gateway.client(image_gateway.access(cloud, image_id, url=url))
    # The gateway logs in to Keystone on its first request.
    host.size_of(image_id)
    print("| Transfer | MiB/s | Gateway's CPU seconds per GiB | Its peak memory, MiB |")
    print("| --- " * 4 + "|")
    measure(gateway, f"One upload of {mib} MiB", mib, lambda: host.upload(image_id, [bytes(MIB)] * mib))
    measure(gateway, f"One download of {mib} MiB", mib, lambda: download(host, image_id, mib))
    with ThreadPoolExecutor(count := DOWNLOADS_PER_HOST) as threads:
        measure(
            gateway,
            f"{count} downloads at once",
            mib * count,
            lambda: list(threads.map(lambda _: download(host, image_id, mib), range(count))),
        )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench images", description=__doc__)
    parser.add_argument("--mib", type=positive, default=256, help="the size of the image")
    options = parser.parse_args()
    with (
        tempfile.TemporaryDirectory() as folder,
        Cloud(Path(folder, "cloud"), "--hosts", 1) as cloud,
        free_ports() as port,
    ):
        own, log = Path(folder, "own.conf"), Path(folder, "log")
        own.write_text(f"[monitoring]\nport = 0\n[image_gateway]\nlisten_port = {port}\n")
        files = [f"--config-file={path}" for path in (cloud.config_file("images"), own)]
        with spawn([script("wharfinger-images"), *files], log) as process:
            try:
                until(lambda: "has started" in log.read_text())
                run(cloud, psutil.Process(process.pid), f"http://127.0.0.1:{port}", options.mib)
            finally:
                process.terminate()


if __name__ == "__main__":
    main()
