"""The parent of several workers."""

import contextlib
import shutil
import signal
import sys
from pathlib import Path

import psutil
import pytest

from harness import until
from harness.machine import spawn

pytestmark = pytest.mark.process


@contextlib.contextmanager
def running(folder):
    log, config = folder / "log", folder / "conf"
    config.touch()
    command = [sys.executable, "-P", Path(__file__).with_name("two_workers.py"), "--config-file", config]
    parent = spawn(command, log, cwd=folder)
    try:
        until(lambda: log.read_text().count("has started") == 2 or parent.poll() is not None)
        assert parent.poll() is None, log.read_text()
        yield parent, log
    finally:
        (folder / "hold").unlink(missing_ok=True)
        parent.terminate()
        parent.wait(60)


def metrics_folder(parent):
    files = until(lambda: [m.path for m in psutil.Process(parent.pid).children()[0].memory_maps() if ".db" in m.path])
    return Path(files[0]).parents[1]


@pytest.mark.parametrize("failure", ["exit", "no-descriptors"])
def test_a_worker_that_fails_to_start_is_replaced_and_the_daemon_keeps_running(tmp_path, failure):
    (tmp_path / failure).touch()
    with running(tmp_path) as (parent, _):
        assert not (tmp_path / failure).exists()
        assert metrics_folder(parent).exists()
    assert parent.returncode == 0


def test_a_second_interrupt_does_not_kill_the_workers_while_they_stop(tmp_path):
    (tmp_path / "hold").touch()
    with running(tmp_path) as (parent, log):
        parent.send_signal(signal.SIGINT)
        until(lambda: len(list(tmp_path.glob("stopping-*"))) == 2)
        parent.send_signal(signal.SIGINT)
        # The parent looks at its signals between sleeps.
        sleeps = psutil.Process(parent.pid).num_ctx_switches
        before = sleeps().voluntary
        until(lambda: parent.poll() is not None or sleeps().voluntary > before + 3)
    assert (parent.returncode, log.read_text().count("has stopped")) == (0, 2)


def test_a_parent_that_fails_stops_its_workers_in_the_usual_way(tmp_path):
    with running(tmp_path) as (parent, log):
        until(lambda: len(list(metrics_folder(parent).glob("*/*.db"))) == 2)
        shutil.rmtree(metrics_folder(parent))
        assert parent.wait(60) not in (0, 78)
    assert log.read_text().count("has stopped") == 2
