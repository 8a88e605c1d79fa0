"""`wharfinger-scheduler`: answers the conductor's calls for hosts."""

from wharfinger.common import bus, options
from wharfinger.common.daemon import Credential, Daemon, Process
from wharfinger.common.db.opening import open_database
from wharfinger.scheduler import loading, metrics
from wharfinger.scheduler.scheduler import Scheduler


def start(process: Process) -> None:
    database = open_database(process, options.API_DATABASE)
    scheduler = Scheduler(process.conf, database, database.now)
    process.bus().listen(bus.SCHEDULER, answer=metrics.observed(scheduler.answer, process.vitals))


DAEMON = Daemon(
    program="wharfinger-scheduler",
    credentials=frozenset({Credential.API_DATABASE, Credential.BUS}),
    start=start,
    register=loading.register,
    workers=lambda conf: int(conf.scheduler.workers),
    monitoring_port=9775,
)
main = DAEMON.main
