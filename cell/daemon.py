"""The entry point of wharfinger-cell."""

from oslo_config import cfg

from wharfinger.cell.manager import CellConductor
from wharfinger.common.config import options
from wharfinger.common.db.opening import open_database
from wharfinger.common.service.daemon import Credential, Daemon, Process


def register(conf: cfg.ConfigOpts) -> None:
    # A host can send an RPC call whose reply queue does not exist. Each would hold a listener's thread for a minute.
    if "oslo_messaging_rabbit" in conf:
        options.set_library_defaults(conf, "oslo_messaging_rabbit", kombu_missing_consumer_retry_timeout=0)


def start(process: Process) -> None:
    database = open_database(process, options.CELL_DATABASE)
    bus, runtime = process.bus(), process.runtime(database)
    runtime.start(CellConductor(process.conf, runtime, bus, database))


DAEMON = Daemon(
    program="wharfinger-cell",
    credentials=frozenset({Credential.CELL_DATABASE, Credential.BUS}),
    register=register,
    start=start,
    monitoring_port=9777,
)
main = DAEMON.main
