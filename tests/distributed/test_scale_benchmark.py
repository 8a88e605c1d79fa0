"""`python -m bench.scale` at a tiny size. It fails by itself if a server is lost or the books do not balance."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import free_ports
from tests.support.cloud import require_backends

TINY = "--sizes full --hosts 20 --cells 2 --servers 100 --boots 10 --burst 150 --idle 1 --heartbeat 2"


@pytest.mark.slow
@pytest.mark.real
def test_it_runs_every_phase(tmp_path):
    require_backends()
    with free_ports() as port:
        command = [sys.executable, "-m", "bench.scale", *TINY.split(), "--port", str(port), "--json", tmp_path / "out"]
        done = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert "| 20 hosts, 100 servers |" in done.stdout
    (cloud,) = json.loads((tmp_path / "out").read_text())["clouds"]
    assert cloud["figures"]["tracebacks"] == 0
    assert cloud["phases"]["burst"]["cpu_seconds"]["conductor"] > 0
