"""What a distributed cloud's processes have used so far, in the form that loadgen.py's --probe takes."""

import configparser
import contextlib
import json
import re
import sys
from pathlib import Path
from typing import Any

import psutil

from wharfinger.common.db.database import Database


def read(folder: Path) -> dict[str, Any]:
    return {"daemons": daemons(folder), "counters": {"Questions": statements(folder)}}


def daemons(folder: Path) -> dict[str, dict[str, float]]:
    """loadgen.py adds up those whose names differ only after `-host`."""
    used = {}
    for path in sorted((folder / "pids").iterdir()):
        leader = psutil.Process(int(path.read_text()))
        tree = [leader, *leader.children(recursive=True)]
        used[re.sub(r"^host", "compute-host", path.name)] = {
            "cpu_s": sum(sum(process.cpu_times()[:4]) for process in tree),
            "rss_mib": sum(process.memory_info().rss for process in tree) / 2**20,
        }
    return used


def statements(folder: Path) -> int:
    """All that MariaDB has been sent, for any database."""
    config = configparser.ConfigParser(interpolation=None)
    config.read(folder / "etc" / "conductor.conf")
    with contextlib.closing(Database(config["api_database"]["connection"])) as database:
        query = "SHOW GLOBAL STATUS LIKE 'Questions'"
        return int(database.read(lambda connection: connection.exec_driver_sql(query).one()[1]))


if __name__ == "__main__":
    print(json.dumps(read(Path(sys.argv[1]))))
