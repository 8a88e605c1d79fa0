"""Transactions on a real Galera cluster of three nodes."""

import contextlib
import functools
import os
import secrets
import signal
import threading
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import pytest
import sqlalchemy as sa

from harness import free_ports, until
from harness.databases import supervisor_in
from tests.distributed import clusters
from wharfinger.apidb import all_tables
from wharfinger.apidb.drain import drains
from wharfinger.apidb.hosts import inconsistencies, removal
from wharfinger.apidb.schema.named_locks import take_named_lock
from wharfinger.apidb.schema.server_locks import wake_servers
from wharfinger.apidb.schema.tables import hosts
from wharfinger.common.db import migrate
from wharfinger.common.db.database import Database
from wharfinger.common.errors import Unreachable
from wharfinger.placement import feed
from wharfinger.standalone.mariadb import Account

pytestmark = [pytest.mark.real, pytest.mark.slow]


@pytest.fixture(scope="module")
def galera(tmp_path_factory):
    """A Database for each node, and one through HAProxy. The last test kills a node."""
    clusters.require_galera()
    folder, password = tmp_path_factory.mktemp("galera"), secrets.token_hex(8)
    accounts = [Account("administrator", password, None), Account("tester", password, "api")]
    supervisor = supervisor_in(folder)
    with contextlib.ExitStack() as stack:
        ports = clusters.node_ports(first := stack.enter_context(free_ports()))
        cluster = clusters.Galera(stack, ports, folder / "mariadb", first + len(ports), accounts)
        cluster.install(supervisor)
        stack.enter_context(supervisor.running(cluster.program))
        until(cluster.answers)

        def connect(port):
            return stack.enter_context(contextlib.closing(Database(accounts[0].url(port) + "api")))

        proxied = connect(first + len(ports))
        migrate.upgrade(proxied, all_tables.MIGRATIONS)
        proxied.write(fill)
        nodes = [connect(ports[f"mariadb-{node}"]) for node in clusters.NODES]
        yield SimpleNamespace(nodes=nodes, proxied=proxied, pids=folder / "pids")


def fill(connection):
    """IGNORE leaves the other columns blank."""
    connection.exec_driver_sql("INSERT IGNORE INTO cells (name) VALUES ('cell')")
    connection.exec_driver_sql("INSERT IGNORE INTO hosts (id, cell) VALUES ('host', 'cell')")
    connection.exec_driver_sql("INSERT IGNORE INTO drains (id) VALUES ('drain')")
    connection.exec_driver_sql("INSERT IGNORE INTO servers (id, due_at) VALUES ('server', 1)")
    take_named_lock(connection, "project")


def count(connection):
    return connection.scalar(sa.select(hosts.c.failed_builds))


def add_one(connection):
    """Only the guard keeps this from losing an update."""
    take_named_lock(connection, "project")
    connection.execute(hosts.update().values(failed_builds=count(connection) + 1))


@pytest.mark.parametrize(
    "lock",
    [
        functools.partial(inconsistencies.dismiss, host_id="host", server_id="none", kinds=[], now=2),
        functools.partial(removal.finish_removal, host_id="host"),
        functools.partial(drains.lock_drain, drain_id="drain"),
        functools.partial(wake_servers, server_ids=["server"], now=2, only_waiting=True),
        functools.partial(take_named_lock, kind="project"),
        functools.partial(feed.advance, numbers=[1]),
    ],
    ids=lambda lock: lock.func.__name__,
)
def test_a_lock_on_one_node_keeps_out_a_writer_on_another(galera, lock):
    """Galera lets both take it, and then has the later one run again."""
    attempts = []

    def overtaken(connection):
        attempts.append(None)
        lock(connection)
        if len(attempts) == 1:
            galera.nodes[1].write(lock)
        connection.exec_driver_sql("INSERT INTO guards VALUES ('written', UUID(), 0)")

    galera.nodes[0].write(overtaken, idle_seconds=120)
    assert len(attempts) == 2


def test_a_read_sees_what_another_node_has_committed(galera):
    for number in range(300):
        galera.nodes[0].write(lambda db, number=number: db.execute(hosts.update().values(failed_builds=number)))
        assert (galera.nodes[1].read if number % 2 else galera.nodes[2].snapshot)(count) == number


def test_haproxys_checks_do_not_count_as_failed_connections(galera):
    """MariaDB blocks a machine for those, unless they come over loopback as they do here."""

    def status(name):
        return int(galera.nodes[0].read(lambda db: db.exec_driver_sql(f"SHOW GLOBAL STATUS LIKE '{name}'").one()[1]))

    failed, made = status("Aborted_connects"), status("Connections")
    until(lambda: status("Connections") > made + 2)
    assert status("Aborted_connects") == failed


def test_a_node_that_is_not_ready_is_passed_over(galera):
    node_of = functools.partial(galera.proxied.read, lambda db: db.scalar(sa.text("SELECT @@wsrep_node_name")))
    before, bad = galera.proxied.read(count), galera.nodes[int(node_of()[-1]) - 1]
    with bad.engine.connect() as operator:
        operator.exec_driver_sql("SET GLOBAL wsrep_reject_queries = ALL")
        try:
            for _ in range(20):
                galera.proxied.write(add_one)
            with ThreadPoolExecutor(10) as pool:
                assert set(pool.map(galera.proxied.read, [count] * 500)) == {before + 20}
        finally:
            operator.exec_driver_sql("SET GLOBAL wsrep_reject_queries = NONE")
    assert galera.proxied.read(count) == before + 20


def test_writers_on_all_nodes_lose_nothing_while_one_is_killed(galera):
    before, done, in_doubt, ended = galera.proxied.read(count), [], [], threading.Event()

    def write(database):
        while not ended.wait(0.02):
            try:
                done.append(database.write(add_one) or database)
            except Unreachable:
                in_doubt.append(database)
                if database is galera.nodes[0]:
                    return

    with ThreadPoolExecutor(4) as pool:
        writers = [pool.submit(write, database) for database in (*galera.nodes, galera.proxied)]
        try:
            until(lambda: all(done.count(database) > 20 for database in galera.nodes))
            os.kill(int((galera.pids / "mariadb-1").read_text()), signal.SIGKILL)
            so_far = len(done)
            until(lambda: done[so_far:].count(galera.proxied) > 20)
        finally:
            ended.set()
    for writer in writers:
        writer.result()
    assert len(done) <= galera.proxied.read(count) - before <= len(done) + len(in_doubt)
