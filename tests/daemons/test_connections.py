"""How many connections the daemons open to a database, and who gets them."""

import contextlib
import importlib
import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import until
from tests.daemons.helpers import ROOT, Checked
from wharfinger.common.concurrency.fair_pool import working_for
from wharfinger.common.db.database import Database
from wharfinger.common.service.programs import MODULES

MARIADBS_DEFAULT = 151


@pytest.mark.real
def test_three_control_machines_with_the_example_files_fit_a_default_mariadb():
    total = 0
    for kind in MODULES.keys() - {"compute"}:
        daemon = importlib.import_module(MODULES[kind]).DAEMON
        conf, _ = daemon.configure_alone([f"--config-file={ROOT}/etc/{daemon.program}.conf"])
        pools = [group for group in (conf.api_database, conf.database) if group.connection]
        total += daemon.workers(conf) * sum(pool.max_pool_size + pool.max_overflow for pool in pools)
    assert 3 * total < MARIADBS_DEFAULT
    (advised,) = re.findall(r"^max_connections = (\d+)$", (ROOT / "docs/operator/install.md").read_text(), re.MULTILINE)
    # During a restart, the old workers' connections are still open.
    assert 2 * 3 * total < int(advised)
    assert f"open up to {3 * total}," in (ROOT / "docs/operator/configuration.md").read_text()


@pytest.mark.real
def test_check_compares_the_pools_with_the_servers_limit(mariadb, tmp_path):
    url = mariadb()

    def check(workers, pool):
        text = f"[DEFAULT]\nmetadata_workers = {workers}\n[api_database]\nconnection = {url}\nmax_pool_size = {pool}"
        (tmp_path / "conf").write_text(text)
        return Checked("metadata", [f"--config-file={tmp_path / 'conf'}"])

    with contextlib.closing(Database(url)) as other:
        limit = other.read(lambda connection: connection.exec_driver_sql("SELECT @@max_connections").scalar_one())
        assert f"may open 6 connections, 3 for each worker. The server allows {limit}" in check(2, 3).ok["database"]
        assert "are open. Raise its max_connections" in check(1, limit).warnings["database"]
        assert "Raise its max_connections" in check(2, limit).failures["database"]


def test_one_projects_slow_queries_leave_connections_for_another(tmp_path):
    running, finish = [], threading.Event()

    def ask(project, work):
        with working_for(project):
            return database.read(work)

    def slow(connection):
        running.append(connection)
        return finish.wait()

    database = Database(f"sqlite:///{tmp_path}/db", pool_size=4, overflow=0)
    with contextlib.closing(database), ThreadPoolExecutor(8) as threads:
        try:
            asked = [threads.submit(ask, "greedy", slow) for _ in range(8)]
            until(lambda: len(running) >= 2 and all(each.running() for each in asked))
            assert ask("other", lambda connection: len(running)) == 2
        finally:
            finish.set()
        assert all(each.result() for each in asked)


@pytest.mark.real
def test_the_time_can_be_asked_within_the_only_connection(mariadb):
    with contextlib.closing(Database(mariadb(), pool_size=1, overflow=0)) as database:
        assert database.write(lambda connection: database.now()) <= database.now()
