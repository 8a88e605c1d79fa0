"""A private MariaDB for tests that need a database but no cloud."""

import contextlib
import itertools
import secrets
import threading
from collections.abc import Iterator
from pathlib import Path

import pymysql

from harness.cloud import require_backends
from harness.machine import free_ports
from wharfinger.standalone import mariadb
from wharfinger.standalone.layout import ADDRESS
from wharfinger.standalone.supervisor import Supervisor

# An encryption key, for an API database that a test opens by itself.
KEY = "0123456789abcdef" * 4


class Databases:
    """`fresh_url()`, or a call, gives the URL of a new empty database."""

    def __init__(self, account: mariadb.Account, port: int) -> None:
        self._account = account
        self._port = port
        self._numbers = itertools.count(1)

    def fresh_url(self) -> str:
        name = f"test{next(self._numbers)}"
        account = self._account
        with pymysql.connect(host=ADDRESS, port=self._port, user=account.user, password=account.password) as connection:
            connection.query(f"CREATE DATABASE {name} CHARACTER SET utf8mb4")
        return self._account.url(self._port) + name

    __call__ = fresh_url


@contextlib.contextmanager
def private_mariadb(folder: Path) -> Iterator[Databases]:
    require_backends([mariadb])
    supervisor = supervisor_in(folder)
    with free_ports() as port:
        account = mariadb.Account("tester", secrets.token_hex(8), None)
        server = mariadb.MariaDB(folder / "mariadb", port, [account])
        server.install(supervisor)
        with supervisor.running(server.program):
            supervisor.wait_until(lambda: None if server.answers() else "mariadb")
            yield Databases(account, port)


def supervisor_in(folder: Path) -> Supervisor:
    """A supervisor that keeps its logs and PID files in `folder`, and does not handle signals."""
    (folder / "pids").mkdir(parents=True)
    return Supervisor(folder, folder / "pids", threading.Event().wait)
