"""The entry point of wharfinger-scheduler, which answers the conductor's calls for hosts."""

from wharfinger.common.bus import interface
from wharfinger.common.config import options
from wharfinger.common.db.opening import open_database
from wharfinger.common.service.daemon import Credential, Daemon, Process
from wharfinger.scheduler import metrics, plugin_loading
from wharfinger.scheduler.heartbeat import HeartbeatSender
from wharfinger.scheduler.manager import Scheduler


def start(process: Process) -> None:
    database = open_database(process, options.API_DATABASE)
    scheduler = Scheduler(process.conf, database, database.now)
    bus, runtime = process.bus(), process.runtime(database)
    bus.listen(interface.SCHEDULER, answer=metrics.observed(scheduler.answer, process.telemetry))
    runtime.start(HeartbeatSender(process.conf, runtime, bus))


DAEMON = Daemon(
    program="wharfinger-scheduler",
    credentials=frozenset({Credential.API_DATABASE, Credential.BUS}),
    start=start,
    register=plugin_loading.register,
    workers=lambda conf: int(conf.scheduler.workers),
    monitoring_port=9775,
)
main = DAEMON.main
