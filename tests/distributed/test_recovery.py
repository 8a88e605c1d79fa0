"""Automatic recovery with real processes, a real broker and MariaDB."""

import contextlib
import os
import signal

import pytest

from harness import Cloud, until
from harness.databases import KEY
from tests.operator.test_recovery import ON, Recovery
from wharfinger.apidb import all_tables
from wharfinger.apidb.hosts import cells
from wharfinger.apidb.schema.tables import hosts
from wharfinger.common.db.database import Database
from wharfinger.conductor.recovery.loading import load_cloud

pytestmark = [pytest.mark.slow, pytest.mark.real]


def test_a_daemon_that_hangs_or_was_stopped_is_not_a_dead_host(tmp_path):
    with Cloud(tmp_path / "cloud", "--distributed", "--hosts", 2, "--shared-storage", config=ON) as cloud:
        operator, host = Recovery(cloud), cloud.hosts["host1"]
        server_id = operator.boot()
        with cloud.paused("host1"):
            operator.await_state("host1", "alive")
        operator.await_state("host1", "up")

        # Its replacement starts on a machine without power, so it says nothing.
        first = cloud.pid("host1")
        os.kill(first, signal.SIGTERM)
        until(lambda: cloud.pid("host1") != first, interval=0.01)
        with host.switched("off"):
            assert "stopped cleanly" in operator.await_state("host1", "exempt")["reason"]
        operator.await_state("host1", "up")
        until(lambda: operator.running_on(server_id))
        assert operator.fenced() == []

        host.set("cut")
        operator.await_state("host1", "fenced")
        assert operator.running_on(server_id) == ["host2"]


def test_the_check_of_an_idle_cloud_reads_no_host(mariadb):
    def fill(connection):
        for metadata in all_tables.METADATA:
            metadata.create_all(connection)
        cells.add_cell(connection, "cell1", "unused")
        alike = {"cell": "cell1", "address": "x", "revision": 1, "up": True, "boot_id": "x", "updated_at": 0}
        connection.execute(hosts.insert(), [{"id": str(n), "name": str(n), **alike} for n in range(2000)])

    def rows_read(connection):
        def count():
            return sum(int(n) for _, n in connection.exec_driver_sql("SHOW SESSION STATUS LIKE 'Handler_read%%'"))

        before = count()
        assert not load_cloud(connection, None, 0, None).hosts
        return count() - before

    with contextlib.closing(Database(mariadb.fresh_url(), keys=[KEY])) as database:
        database.write(fill)
        assert database.read(rows_read) < 100
