"""The entry point of wharfinger-cell."""

from wharfinger.cell.manager import CellConductor
from wharfinger.common.config import options
from wharfinger.common.db.opening import open_database
from wharfinger.common.service.daemon import Credential, Daemon, Process


def start(process: Process) -> None:
    database = open_database(process, options.CELL_DATABASE)
    bus, runtime = process.bus(), process.runtime(database)
    runtime.start(CellConductor(process.conf, runtime, bus, database))


DAEMON = Daemon(
    program="wharfinger-cell",
    credentials=frozenset({Credential.CELL_DATABASE, Credential.BUS}),
    start=start,
    monitoring_port=9777,
)
main = DAEMON.main
