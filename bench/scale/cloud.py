"""The control plane under test: `wharfinger up --distributed`, on a new folder."""

import configparser
import contextlib
import getpass
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil
import sqlalchemy as sa

from wharfinger.common.db.database import Database
from wharfinger.standalone.folder import Folder

# The cells echo and pulse as by default. Only the hosts' heartbeats are the benchmark's to choose.
CONFIG = """
[DEFAULT]
report_interval = 10
service_down_time = {down_time}
[quota]
instances = -1
cores = -1
ram = -1
"""
# `wharfinger up` sizes its MariaDB for a laptop.
DATABASE_SIZES = {"innodb_buffer_pool_size": 3 * 2**30, "innodb_log_file_size": 2**30}
PATIENCE_SECONDS = 600


@dataclass(frozen=True)
class Cloud:
    folder: Path
    cells: list[str]
    # The API database, opened by the server's owner.
    database: Database

    def bus_url(self, cell: str) -> str:
        config = configparser.ConfigParser(interpolation=None)
        config.read(self.folder / "etc" / f"{cell}.conf")
        return config["DEFAULT"]["transport_url"]

    def processes(self) -> dict[str, list[psutil.Process]]:
        """By their kind. Among the others are the built-in services, which each boot calls."""
        names = {name: [name] for name in ("api", "conductor", "scheduler", "mariadb", "rabbitmq")}
        names["cells"] = self.cells
        names["others"] = sorted({path.name for path in (self.folder / "pids").iterdir()}.difference(*names.values()))
        return {kind: [psutil.Process(_pid(self.folder, name)) for name in names[kind]] for kind in names}

    def count(self, *conditions: sa.ColumnElement[bool]) -> int:
        query = sa.select(sa.func.count()).where(*conditions)
        return self.database.read(lambda connection: connection.execute(query).scalar_one())


@contextlib.contextmanager
def running(cells: int, port: int, heartbeat: float) -> Iterator[Cloud]:
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="wharfinger-scale-")))
        (folder / "local.conf").write_text(CONFIG.format(down_time=int(max(6 * heartbeat, 60))))
        launch = [sys.executable, "-P", "-c", "from wharfinger.cli.main import main; raise SystemExit(main())"]
        flags = ["--dir", folder, "--port", port, "--distributed", "--driver", "fake", "--hosts", 1, "--cells", cells]
        up = stack.enter_context(subprocess.Popen([*launch, "up", *map(str, flags)], stdout=subprocess.PIPE, text=True))
        stack.callback(up.terminate)
        if not any(line.startswith("ready") for line in up.stdout or ()):
            raise SystemExit("`wharfinger up` did not start.")
        # This path is short enough for a socket, wherever the folder is.
        socket = f"/proc/{_pid(folder, 'mariadb')}/cwd/mariadb.sock"
        url = f"mysql+pymysql://{getpass.getuser()}@localhost/api?unix_socket={socket}"
        database = stack.enter_context(contextlib.closing(Database(url, keys=[Folder(folder).encryption_key()])))
        database.read(_enlarge)
        yield Cloud(folder, [f"cell{number + 1}" for number in range(cells)], database)


def wait_until(condition: Callable[[], object], what: str, interval: float = 0.25) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit(f"Gave up waiting for {what}.")
        time.sleep(interval)


def _enlarge(connection: sa.Connection) -> None:
    for name, size in DATABASE_SIZES.items():
        # Before MariaDB 10.9 the log's size is fixed, and the filling only takes longer.
        with contextlib.suppress(sa.exc.OperationalError):
            connection.exec_driver_sql(f"SET GLOBAL {name} = {size}")


def _pid(folder: Path, name: str) -> int:
    return int((folder / "pids" / name).read_text())
