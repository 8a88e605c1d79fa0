"""Transactions on a real MariaDB, when their process hangs or the server turns on them."""

import contextlib
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa

from harness import until
from tests.common.db.test_database import THINGS, Thing, bump, load, metadata, things
from wharfinger.cli.db import sync
from wharfinger.common.db import database as module
from wharfinger.common.db import migrate
from wharfinger.common.db.database import Database
from wharfinger.common.errors import Unreachable

pytestmark = pytest.mark.real


@pytest.fixture
def url(mariadb):
    return mariadb.fresh_url()


@pytest.fixture
def database(url):
    with contextlib.closing(Database(url)) as database:
        database.write(metadata.create_all)
        database.write(lambda db: THINGS.insert(db, [Thing("a"), Thing("b")]))
        yield database


@pytest.fixture
def operator(url):
    """Runs one statement in a session of its own."""

    def run(sql):
        cursor.execute(sql)
        return cursor.fetchall()

    with contextlib.closing(Database(url)) as database, contextlib.closing(database.engine.raw_connection()) as session:
        cursor = session.cursor()
        yield run


def session_id(connection):
    return connection.scalar(sa.text("SELECT CONNECTION_ID()"))


def idle_limit(connection):
    return connection.scalar(sa.text("SELECT @@idle_transaction_timeout"))


def counts(database):
    return [thing.count for thing in load(database)]


@contextlib.contextmanager
def hanging(database, *thing_ids):
    """Threads that each try to change a row, and then stand still until the end of the block."""
    holds, thawed = threading.Event(), threading.Event()

    def work(connection, thing_id):
        try:
            bump(connection, thing_id)
            holds.set()
        finally:
            assert thawed.wait(120)

    with ThreadPoolExecutor(len(thing_ids)) as pool:
        writes = [pool.submit(database.write, lambda db, key=key: work(db, key)) for key in thing_ids]
        try:
            assert holds.wait(60)
            yield writes
        finally:
            thawed.set()


@pytest.mark.parametrize("like_mysql", [False, True])
def test_a_hung_writer_loses_its_locks_and_commits_nothing_when_it_thaws(database, monkeypatch, like_mysql):
    if like_mysql:
        database.close()
        sa.event.listen(database.engine, "connect", lambda _, record: record.info.update(limits_transactions=False))
    with hanging(database, "a") as (hung,):
        database.write(lambda db: bump(db, "a"))
        monkeypatch.setattr(module, "STALE_SECONDS", 0)
    with pytest.raises(Unreachable, match="cut off"):
        hung.result()
    assert counts(database) == [1, 0]
    assert database.read(lambda db: db.scalar(sa.text("SELECT @@wait_timeout = @@global.wait_timeout")))


def test_the_threads_of_a_hung_writer_do_not_each_hold_the_lock_in_turn(database, operator):
    """Thirty turns of a second would outlast all of the other writer's attempts."""
    waiting = "SELECT COUNT(*) FROM information_schema.processlist WHERE info LIKE 'UPDATE things%'"
    with hanging(database, *"a" * 30):
        until(lambda: operator(waiting)[0][0])
        database.write(lambda db: bump(db, "a"))
        assert counts(database) == [1, 0]


def test_a_writer_that_is_only_slow_gets_more_time_and_commits_once(database, operator):
    sessions = []

    def work(connection):
        sessions.append(session_id(connection))
        bump(connection, "a")
        if len(sessions) == 1:
            until(lambda: not operator(f"SELECT 1 FROM information_schema.processlist WHERE id = {sessions[0]}"))
            return None
        return idle_limit(connection)

    assert database.write(work) > module.WRITE_IDLE_SECONDS
    assert counts(database) == [1, 0]


@pytest.mark.parametrize("busy_seconds", [600, 0])
def test_a_process_that_is_slow_throughout_gets_more_time_for_a_while(database, monkeypatch, busy_seconds):
    def slow(connection):
        bump(connection, "a")
        time.sleep(module.WRITE_IDLE_SECONDS + 0.5)

    monkeypatch.setattr(module, "BUSY_SECONDS", busy_seconds)
    database.write(slow)
    assert counts(database) == [1, 0]
    assert database.write(idle_limit) == (module.BUSY_IDLE_SECONDS if busy_seconds else module.WRITE_IDLE_SECONDS)


def test_a_snapshot_may_pause_for_longer_than_a_writer(database):
    """As the audit does, while it works through what it has read."""

    def slow(connection):
        sessions.append(session_id(connection))
        time.sleep(module.WRITE_IDLE_SECONDS + 0.5)
        return session_id(connection)

    sessions = []
    database.write(idle_limit)
    assert [database.snapshot(slow)] == sessions


def test_db_sync_waits_for_a_statement_that_a_daemon_would_give_up(url, tmp_path, monkeypatch, capsys):
    def alter(database, migrations):
        database.write(lambda db: db.exec_driver_sql("DO SLEEP(0.5)"))

    monkeypatch.setattr(module, "STATEMENT_SECONDS", 0.2)
    with contextlib.closing(Database(url)) as daemons, pytest.raises(Unreachable, match="timed out"):
        alter(daemons, None)
    monkeypatch.setattr(migrate, "upgrade", alter)
    (tmp_path / "cell.conf").write_text(f"[database]\nconnection = {url}\n")
    sync(["--config-file", str(tmp_path / "cell.conf")])
    assert "up to date" in capsys.readouterr().out


@pytest.mark.parametrize("how", ["read", "write"])
def test_a_killed_query_is_an_outage(database, operator, how):
    slow = "SELECT id FROM things WHERE BENCHMARK(1e10, MD5(id))"
    with ThreadPoolExecutor(1) as pool:
        asking = pool.submit(getattr(database, how), lambda db: db.exec_driver_sql(slow).all())
        ((victim,),) = until(lambda: operator(f"SELECT id FROM information_schema.processlist WHERE info = '{slow}'"))
        operator(f"KILL QUERY {victim}")
        with pytest.raises(Unreachable, match="1317"):
            asking.result()


@pytest.mark.parametrize("code", [1047, 1290])
def test_a_server_that_is_not_synced_or_read_only_is_left_for_a_new_connection(database, code):
    """Behind one address, a new connection is the only way to the node that works."""
    pooled = database.read(lambda outer: {session_id(outer), database.read(session_id)})

    def work(connection):
        if session_id(connection) in pooled:
            connection.exec_driver_sql(f"SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = {code}")
        connection.execute(things.update().values(count=1))

    database.write(work)
    assert counts(database) == [1, 1]
    assert not pooled & database.read(lambda outer: {session_id(outer), database.read(session_id)})


def test_connections_to_the_other_nodes_are_kept(database):
    good, bad = database.read(lambda outer: (session_id(outer), database.read(session_id)))

    def work(connection):
        if session_id(connection) == bad:
            connection.exec_driver_sql("SIGNAL SQLSTATE 'HY000' SET MYSQL_ERRNO = 1047")
        return session_id(connection)

    assert good in [database.read(work) for _ in range(4)][2:]
