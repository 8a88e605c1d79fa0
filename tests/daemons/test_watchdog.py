"""What systemd hears through a notify socket, and what /health says."""

import contextlib
import socket
import sys
import threading
from pathlib import Path

import psutil
import pytest

from harness import Client, free_ports, until
from harness.machine import spawn
from tests.daemons.helpers import KINDS, Manager, Scrape, monitor
from wharfinger.common.db.database import Database
from wharfinger.common.monitoring.progress import Loop
from wharfinger.standalone.layout import ADDRESS

STALL_TIME = 3


def assert_starves(manager):
    """While it is stalled the status counts the seconds, which shows that time has passed."""
    until(lambda: "has made no progress" in manager.status())
    fed, statuses = manager.feedings(), set()
    until(lambda: statuses.add(manager.status()) or len(statuses) > 2)
    assert manager.feedings() == fed


def assert_feeds(manager, times=2):
    fed = manager.feedings()
    until(lambda: manager.feedings() >= fed + times and "Running" in manager.status())


@pytest.mark.process
def test_a_stuck_loop_starves_the_watchdog_and_says_where_it_is(tmp_path):
    log, config = tmp_path / "log", tmp_path / "conf"
    with free_ports() as port, Manager() as manager:
        config.write_text(f"[monitoring]\nport = {port}\nstall_time = {STALL_TIME}\n")
        command = [sys.executable, "-P", Path(__file__).with_name("stuck_daemon.py"), "--config-file", config]
        daemon = spawn(command, log, manager.env, cwd=tmp_path)
        try:
            assert_feeds(manager)
            assert manager.heard()[0] == "READY=1"
            until(lambda: monitor(port).get("/health").json() == {"status": "ok"})

            (tmp_path / "wedge").touch()
            until(lambda: "in tick" in log.read_text())
            assert_starves(manager)
            assert "The main loop has made no progress" in monitor(port).get("/health", expect=503).json()["reason"]
            assert Scrape(port)("progress_age_seconds") > STALL_TIME

            (tmp_path / "wedge").unlink()
            assert_feeds(manager)
            until(lambda: monitor(port).get("/health").status_code == 200)
            monitor(port).get("/other", expect=404)
        finally:
            daemon.terminate()
        assert daemon.wait(60) == 0
        assert (manager.heard().count("READY=1"), manager.heard().count("STOPPING=1")) == (1, 1)


@pytest.mark.process
def test_one_frozen_worker_of_two_starves_the_watchdog(site):
    port = site.plan.ports["placement"] + 15
    site.cloud.configure(f"[placement]\nworkers = 2\n[monitoring]\nport = {port}\nstall_time = {STALL_TIME}")
    with Manager() as manager:
        parent = site.start("placement", env=manager.env)
        assert_feeds(manager)
        assert Scrape(port)("workers", daemon="wharfinger-placement") == 2
        worker = psutil.Process(parent.pid).children()[0]
        worker.suspend()
        assert_starves(manager)
        monitor(port).get("/health", expect=503)
        worker.resume()
        assert_feeds(manager)


@pytest.mark.process
def test_any_worker_shows_the_metrics_of_all_and_a_new_worker_continues_them(site):
    port = site.plan.ports["placement"] + 15
    site.cloud.configure(f"[placement]\nworkers = 2\n[monitoring]\nport = {port}")
    parent = site.start("placement")
    until(lambda: site.log("placement").count("has started") == 2)
    workers = psutil.Process(parent.pid).children()
    for frozen in workers:
        frozen.suspend()
        # Until the signal takes effect, the worker could still accept the connection.
        until(lambda frozen=frozen: frozen.status() == psutil.STATUS_STOPPED)
        Client(site.plan.http_url("placement")).get("/", headers={"Connection": "close"}, expect=200)
        frozen.resume()
    workers[0].kill()
    until(lambda: site.log("placement").count("has started") == 3)
    scrape = Scrape(port)
    for name, labels in [("http_requests_total", {"method": "GET", "status": "200"}), ("clock_skew_seconds", {})]:
        found = [sample.labels for sample in scrape.samples if sample.name == f"wharfinger_{name}"]
        assert found == [{**labels, "worker": "0"}, {**labels, "worker": "1"}]
    assert [scrape("http_requests_total", worker=number) for number in "01"] == [1, 1]
    assert all(family.name.startswith("wharfinger_") for family in scrape.families)
    (folder,) = {Path(each.path).parents[1] for each in workers[1].memory_maps() if each.path.endswith(".db")}
    parent.terminate()
    assert (parent.wait(60), folder.exists()) == (0, False)


def test_a_loop_that_waits_for_its_database_makes_progress_but_not_one_that_hangs_in_a_transaction(tmp_path):
    loop, seen = Loop("main"), []
    loop.threads = lambda: [threading.current_thread()]

    def makes_progress():
        loop.progress_at = 0
        loop.check()
        seen.append(loop.progress_at > 0)

    def work(connection):
        connection.connection.driver_connection.create_function("makes_progress", 0, makes_progress)
        connection.exec_driver_sql("SELECT makes_progress()").all()
        makes_progress()

    with contextlib.closing(Database(f"sqlite:///{tmp_path}/db")) as database:
        database.write(work)
    assert seen == [True, False]


@pytest.mark.real
@pytest.mark.slow
def test_no_daemon_is_restarted_for_a_database_and_broker_that_hang(site):
    """Both accept connections and never answer, which blocks a caller for longer than any refusal."""
    site.cloud.configure(f"[monitoring]\nstall_time = {STALL_TIME}")
    with contextlib.ExitStack() as stack:
        for backend in ("mariadb", "rabbitmq"):
            stack.enter_context(socket.create_server((ADDRESS, site.plan.ports[backend])))
        managers = {kind: stack.enter_context(Manager()) for kind in KINDS}
        for kind, manager in managers.items():
            site.start(kind, env=manager.env)
        until(lambda: min(manager.feedings() for manager in managers.values()))
        fed = {kind: manager.feedings() for kind, manager in managers.items()}
        until(lambda: min(manager.feedings() - fed[kind] for kind, manager in managers.items()) > STALL_TIME)
