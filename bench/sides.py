"""The two clouds that are compared, behind one interface."""

import contextlib
import dataclasses
import gc
import json
import os
import platform
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from bench import usage
from bench.load.client import Endpoint, login
from bench.load.phases import Phase, Recorder, Usage
from bench.peer import cloud as peer_cloud
from bench.peer.config import CLOUD_NAME
from harness import Cloud


@dataclass(frozen=True)
class Side:
    # It has a clouds.yaml, and the folder `pids` with a file for each daemon.
    folder: Path
    cloud_name: str
    database_url: str

    def login(self) -> dict[str, Endpoint]:
        return login(self.folder / "clouds.yaml", self.cloud_name)

    def read_usage(self) -> Usage:
        return usage.read_usage(self.folder / "pids", self.database_url)

    def compute_daemon_mib(self) -> float:
        return usage.compute_daemon_mib(self.folder / "pids")

    def checked_phases(self, title: str, recorder: Recorder) -> dict[str, Phase]:
        """Log a scenario's phases, and end the benchmark if any task failed."""
        phases = recorder.phases
        log(f"{self.cloud_name}, {title}: {json.dumps({name: dataclasses.asdict(phases[name]) for name in phases})}")
        if any(phase.errors or not phase.done for phase in phases.values()):
            sys.exit("Some requests failed, so the figures are not valid.")
        return phases


def log(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def describe_machine() -> str:
    return f"Python {platform.python_version()}, {os.cpu_count()} cores."


@contextlib.contextmanager
def peer(hosts: int, *, wide_trees: bool = False) -> Iterator[Side]:
    log("Starting Nova, Placement and Keystone.")
    with peer_cloud.running(hosts, wide_trees=wide_trees) as layout:
        yield _ready(Side(layout.folder, CLOUD_NAME, layout.database_url()))


@contextlib.contextmanager
def wharfinger(hosts: int) -> Iterator[Side]:
    log("Starting Wharfinger.")
    with (
        tempfile.TemporaryDirectory() as folder,
        Cloud(Path(folder, "cloud"), "--distributed", "--hosts", hosts) as cloud,
    ):
        yield _ready(Side(cloud.dir, "wharfinger", cloud.config("conductor")["api_database"]["connection"]))


def _ready(side: Side) -> Side:
    # The load generator runs in this process. Garbage collections that scanned every import would delay its requests.
    gc.freeze()
    return side
