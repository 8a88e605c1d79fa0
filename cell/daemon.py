"""wharfinger-cell."""

from wharfinger.cell.conductor import CellConductor
from wharfinger.common import options
from wharfinger.common.daemon import Credential, Daemon, Process
from wharfinger.common.db.opening import open_database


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
