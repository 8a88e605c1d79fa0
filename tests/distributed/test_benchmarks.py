"""The benchmarks at tiny sizes. Each fails by itself if a request does, or a server is lost."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from bench.recovery import RECOMMENDED
from harness import require_programs
from harness.cloud import require_backends

pytestmark = [pytest.mark.slow, pytest.mark.real]

TINY = "--sizes full --hosts 20 --cells 2 --servers 100 --boots 10 --burst 150 --idle 1 --heartbeat 2"


def bench(folder, *arguments):
    """Returns what it printed, and its figures."""
    require_backends()
    command = [sys.executable, "-m", "bench", *map(str, arguments), "--json", folder / "out"]
    done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    return done.stdout, json.loads((folder / "out").read_text())


def test_that_of_scale_runs_every_phase(tmp_path):
    table, figures = bench(tmp_path, "scale", *TINY.split())
    assert "| 20 hosts, 100 servers |" in table
    (cloud,) = figures["clouds"]
    assert cloud["figures"]["tracebacks"] == 0
    assert cloud["phases"]["burst"]["cpu_seconds"]["conductor"] > 0


def test_that_of_images_measures_each_transfer():
    command = [sys.executable, "-m", "bench", "images", "--mib", "2"]
    table = subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True)
    assert [row.split()[2] for row in table.splitlines()[2:]] == ["upload", "download", "downloads"]


def test_that_of_servers_runs_without_the_peer(tmp_path):
    table, figures = bench(tmp_path, "--small", "--no-peer")
    assert "| deletes a second | not measured |" in table
    assert figures["nova"] == {}
    assert figures["wharfinger"].keys() == {"boots", "deletes", "idle", "show", "list", "memory", "cpu", "sql"}


@pytest.mark.timeout(1800)
def test_that_of_servers_measures_real_nova_too(tmp_path):
    require_programs("memcached", package="memcached")
    table, figures = bench(tmp_path, "--small")
    assert "not measured" not in table
    assert figures["nova"].keys() == figures["wharfinger"].keys()
    assert all(value > 0 for side in figures.values() for value, _ in side.values())


def test_that_of_recovery_uses_the_manuals_settings(tmp_path):
    assert RECOMMENDED in (Path(__file__).parents[2] / "docs/operator/recovery.md").read_text()
    _, (run,) = bench(tmp_path, "recovery", "--servers", 3, "--runs", 1)
    assert run["total"] > run["running"] > 0
