"""Reads the CPU time, memory and SQL statements that a cloud has used. Both compared clouds are measured with this."""

import re
from collections import defaultdict
from pathlib import Path

import psutil
import sqlalchemy as sa

from bench.load.phases import Usage


def read_usage(pids: Path, database_url: str) -> Usage:
    """`pids` has a file for each daemon. The compute daemons are added up, under the name `compute`."""
    statements = _count_statements(database_url)
    cpu_ms: dict[str, float] = defaultdict(float)
    for path in sorted(pids.iterdir()):
        name = re.sub(r"^host\d+$", "compute", path.name)
        # The user and system time of each process, and of its children that have ended.
        cpu_ms[name] += 1000 * sum(sum(process.cpu_times()[:4]) for process in _process_tree(path))
    return Usage(dict(cpu_ms), statements)


def compute_daemon_mib(pids: Path) -> float:
    """The resident memory of the largest compute daemon, with its child processes."""
    return max(sum(each.memory_info().rss for each in _process_tree(path)) for path in pids.glob("host*")) / 2**20


def _process_tree(pid_file: Path) -> list[psutil.Process]:
    leader = psutil.Process(int(pid_file.read_text()))
    return [leader, *leader.children(recursive=True)]


def _count_statements(database_url: str) -> int:
    """All that MariaDB has received, for any database, including commits and rollbacks."""
    with sa.create_engine(database_url, poolclass=sa.NullPool).connect() as connection:
        return int(connection.exec_driver_sql("SHOW GLOBAL STATUS LIKE 'Questions'").one()[1])
