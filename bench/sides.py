"""The two clouds that are compared, and driving either with the peer's load generator."""

import argparse
import contextlib
import json
import os
import platform
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from bench.load import Client, Phase

CHECKOUT = Path(__file__).resolve().parents[1]
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "wharfinger")


@dataclass(frozen=True)
class Side:
    clouds: Path
    cloud: str
    # A command that prints what each daemon has used so far.
    probe: str

    def client(self) -> Client:
        return Client(self.clouds, self.cloud)

    def daemons(self) -> dict[str, dict[str, float]]:
        used: dict[str, Any] = json.loads(subprocess.check_output(shlex.split(self.probe), cwd=CHECKOUT))
        return dict(used["daemons"])

    def loadgen(self, shared: Path, *words: object) -> dict[str, Phase]:
        say(f"{self.cloud}: loadgen.py {' '.join(map(str, words))}")
        command = [sys.executable, "-P", shared / "loadgen.py", *words, "--clouds", self.clouds, "--cloud", self.cloud]
        printed = json.loads(subprocess.check_output(list(map(str, command)), cwd=CHECKOUT))
        return checked({name: phase for name, phase in printed.items() if isinstance(phase, dict)})


def checked(phases: dict[str, Phase]) -> dict[str, Phase]:
    say(json.dumps(phases))
    if any(phase.get("errors") or not phase["done"] for phase in phases.values()):
        sys.exit("Some requests failed, so the figures mean nothing.")
    return phases


def say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


def machine() -> str:
    return f"Python {platform.python_version()}, {os.cpu_count()} cores."


def add_options(parser: argparse.ArgumentParser) -> None:
    def path(text: str) -> Path:
        return Path(text).resolve()

    add = parser.add_argument
    add("--shared", type=path, default=CHECKOUT.parent / "shared/peer", help="where peer-cloud and loadgen.py are")
    add("--peer-dir", type=path, default=CACHE / "peer", help="where the peer keeps its environment and data")
    add("--port", type=int, default=21000, help="the first of 20 free ports")
    add("--small", action="store_true", help="tiny sizes, to try the method: the targets do not apply")


@contextlib.contextmanager
def peer(options: argparse.Namespace, *arguments: str) -> Iterator[Side]:
    python = options.peer_dir / "venv" / "bin" / "python"
    if python.exists() and not python.resolve().samefile(sys.executable):
        sys.exit(f"{python} is another interpreter than {sys.executable}. Remove that venv, or use another --peer-dir.")
    # In this process's own environment, since the probe needs them too.
    os.environ.update(PEER_PYTHON=str(Path(sys.executable).resolve()), PEER_BASE_PORT=str(options.port))
    script, folder = ["bash", str(options.shared / "peer-cloud")], str(options.peer_dir)
    say("Starting the peer.")
    subprocess.run([*script, "up", folder, *arguments], stdout=sys.stderr, check=True)
    try:
        yield Side(options.peer_dir / "clouds.yaml", "peer", shlex.join([*script, "stats", folder]))
    finally:
        subprocess.run([*script, "down", folder], check=False)


@contextlib.contextmanager
def wharfinger(options: argparse.Namespace, hosts: int) -> Iterator[Side]:
    say("Starting Wharfinger.")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary, "cloud")
        program = Path(sysconfig.get_path("scripts"), "wharfinger")
        flags = ["--dir", folder, "--port", options.port, "--distributed", "--hosts", hosts, "--driver", "fake"]
        with subprocess.Popen([program, "up", *map(str, flags)], stdout=subprocess.PIPE, text=True) as process:
            try:
                if not any(line.startswith("ready") for line in process.stdout or ()):
                    sys.exit("Wharfinger did not start.")
                probe = shlex.join([sys.executable, "-m", "bench.probe", str(folder)])
                yield Side(folder / "clouds.yaml", "wharfinger", probe)
            finally:
                process.terminate()
                process.communicate()
