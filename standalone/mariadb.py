"""A private MariaDB server, which reads none of the machine's own configuration."""

import hashlib
import os
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import pymysql

from wharfinger.standalone.folder import write_file
from wharfinger.standalone.layout import ADDRESS
from wharfinger.standalone.supervisor import Command, Program, Supervisor, find_program

PACKAGE = "mariadb-server"
SETTINGS = ("--skip-name-resolve", "--innodb-log-file-size=32M")


@dataclass(frozen=True)
class Account:
    user: str
    password: str = field(repr=False)
    # The one database that it may use, or None for all.
    database: str | None
    # With None, the account keeps the privileges that it already has.
    privileges: str | None = "ALL"

    def url(self, port: int) -> str:
        return f"mysql+pymysql://{self.user}:{self.password}@{ADDRESS}:{port}/{self.database or ''}"


def find_programs() -> tuple[str, str]:
    return find_program("mariadb-install-db", PACKAGE), find_program("mariadbd", PACKAGE)


class MariaDB:
    def __init__(self, home: Path, port: int, accounts: Sequence[Account]) -> None:
        self._installer, self._server = find_programs()
        self._home = home
        self._port = port
        self._accounts = accounts
        self.program = Program("mariadb", self._command, grace_seconds=20)

    def install(self, supervisor: Supervisor) -> None:
        """Create the system tables, in a temporary folder until they are complete."""
        if (self._home / "tables").exists():
            return
        shutil.rmtree(self._home, ignore_errors=True)
        self._home.mkdir(mode=0o700)
        # The installer is a shell script that splits paths at spaces, so it sees only relative ones.
        argv = [self._installer, *_common_options("./draft"), "--skip-test-db"]
        supervisor.run("mariadb", Command(argv, cwd=self._home))
        (self._home / "draft").rename(self._home / "tables")

    def answers(self) -> bool:
        last = self._accounts[-1]
        try:
            pymysql.connect(
                host=ADDRESS, port=self._port, user=last.user, password=last.password, read_timeout=1, ssl_disabled=True
            ).close()
        except pymysql.MySQLError:
            return False
        return True

    def _command(self) -> Command:
        accounts = self._home / "accounts.sql"
        write_file(accounts, "".join(f"{sql};\n" for account in self._accounts for sql in _statements(account)))
        return Command(
            [
                self._server,
                *_common_options("./tables"),
                f"--bind-address={ADDRESS}",
                f"--port={self._port}",
                f"--init-file={accounts}",
                # Relative to the tables: a socket's path may have only 107 bytes.
                "--socket=mariadb.sock",
                "--pid-file=mariadb.pid",
                "--max-connections=2000",
                "--innodb-buffer-pool-size=512M",
                "--innodb-flush-log-at-trx-commit=1",
            ],
            cwd=self._home,
        )


def _common_options(tables: str) -> list[str]:
    # Servers that share a folder for temporary tables delete each other's as they start.
    options = ["--no-defaults", f"--datadir={tables}", "--tmpdir=.", *SETTINGS]
    return [*options, "--user=root"] if os.geteuid() == 0 else options


def _statements(account: Account) -> list[str]:
    """The password goes in as its hash, since the server logs a statement that fails."""
    digest = hashlib.sha1(hashlib.sha1(account.password.encode()).digest()).hexdigest().upper()
    user = f"'{account.user}'@'{ADDRESS}'"
    scope = f"`{account.database}`" if account.database else "*"
    if account.privileges is None:
        return [f"CREATE USER IF NOT EXISTS {user} IDENTIFIED BY PASSWORD '*{digest}'"]
    return [
        *([f"CREATE DATABASE IF NOT EXISTS {scope} CHARACTER SET utf8mb4"] if account.database else []),
        f"CREATE OR REPLACE USER {user} IDENTIFIED BY PASSWORD '*{digest}'",
        f"GRANT {account.privileges} ON {scope}.* TO {user}" + " WITH GRANT OPTION" * (not account.database),
    ]
