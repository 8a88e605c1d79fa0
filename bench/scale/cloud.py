"""The control plane under test: `wharfinger up --distributed`, on a new folder."""

import contextlib
import getpass
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import psutil
import sqlalchemy as sa

from harness.cloud import NO_QUOTAS, Cloud
from wharfinger.common.db.database import Database
from wharfinger.standalone.folder import Folder

# The cells keep their default heartbeat interval. The benchmark chooses only that of the hosts.
REPORT_INTERVAL = 10
CONFIG = f"""
[DEFAULT]
report_interval = {REPORT_INTERVAL}
service_down_time = {{down_time}}
"""
# `wharfinger up` sizes its MariaDB for a laptop.
DATABASE_SIZES = {"innodb_buffer_pool_size": 3 * 2**30, "innodb_log_file_size": 2**30}
TIMEOUT_SECONDS = 600


@dataclass(frozen=True)
class ControlPlane:
    cloud: Cloud
    cells: list[str]
    # The API database, opened as MariaDB's administrator.
    database: Database

    def bus_url(self, cell: str) -> str:
        return self.cloud.config(cell)["DEFAULT"]["transport_url"]

    def processes(self) -> dict[str, list[psutil.Process]]:
        """The processes by kind. `others` includes the built-in services, which each boot calls."""
        names = {name: [name] for name in ("api", "conductor", "scheduler", "mariadb", "rabbitmq")}
        names["cells"] = self.cells
        names["others"] = sorted(
            {path.name for path in (self.cloud.dir / "pids").iterdir()}.difference(*names.values())
        )
        return {kind: [psutil.Process(self.cloud.pid(name)) for name in names[kind]] for kind in names}

    def count(self, *conditions: sa.ColumnElement[bool]) -> int:
        query = sa.select(sa.func.count()).where(*conditions)
        return self.database.read(lambda connection: connection.execute(query).scalar_one())


@contextlib.contextmanager
def running(cells: int, heartbeat: float) -> Iterator[ControlPlane]:
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="wharfinger-scale-")), "cloud")
        config = CONFIG.format(down_time=int(max(6 * heartbeat, 60))) + NO_QUOTAS
        cloud = stack.enter_context(Cloud(folder, "--distributed", "--hosts", 1, "--cells", cells, config=config))
        # This path is short enough for a socket, wherever the folder is.
        socket = f"/proc/{cloud.pid('mariadb')}/cwd/mariadb.sock"
        url = f"mysql+pymysql://{getpass.getuser()}@localhost/api?unix_socket={socket}"
        database = stack.enter_context(contextlib.closing(Database(url, keys=[Folder(folder).encryption_key()])))
        database.read(_enlarge)
        yield ControlPlane(cloud, [f"cell{number + 1}" for number in range(cells)], database)


def wait_until(condition: Callable[[], object], what: str, interval: float = 0.25) -> None:
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit(f"Timed out waiting for {what}.")
        time.sleep(interval)


def _enlarge(connection: sa.Connection) -> None:
    for name, size in DATABASE_SIZES.items():
        # Before MariaDB 10.9 the log's size is fixed, which only makes seeding slower.
        with contextlib.suppress(sa.exc.OperationalError):
            connection.exec_driver_sql(f"SET GLOBAL {name} = {size}")
