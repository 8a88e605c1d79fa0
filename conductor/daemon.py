"""The entry point of wharfinger-conductor."""

from oslo_config import cfg

from wharfinger.apidb import key_check
from wharfinger.apidb.notifications import options as notification_options
from wharfinger.clients.image import ImageClient
from wharfinger.clients.network import NetworkClient
from wharfinger.clients.volume import VolumeClient
from wharfinger.common.config import options
from wharfinger.common.db.opening import open_database
from wharfinger.common.service.daemon import Credential, Daemon, Process
from wharfinger.conductor import metrics
from wharfinger.conductor import options as conductor_options
from wharfinger.conductor.manager import Conductor
from wharfinger.conductor.notifications import sender
from wharfinger.conductor.options import load_settings


def register(conf: cfg.ConfigOpts) -> None:
    conductor_options.register(conf)
    sender.register(conf)


def start(process: Process) -> None:
    conf = process.conf
    database = open_database(process, options.API_DATABASE, key_check.enforce)
    bus, runtime = process.bus(), process.runtime(database)
    images = ImageClient(conf)
    neighbours = NetworkClient(conf), images, VolumeClient(conf)
    operation_metrics = metrics.OperationMetrics(process.telemetry)
    conductor = Conductor(
        load_settings(conf), runtime, bus, process.open_bus, database, *neighbours, operation_metrics.count
    )
    process.telemetry.collectors += metrics.collectors(conf, database, conductor.recovery.states)
    process.stack.callback(conductor.close)
    # Registered again, so that the thread stops before the cell connections that it opens are closed.
    process.stack.callback(runtime.stop)
    if notification_options.is_enabled(conf):
        process.stack.enter_context(sender.running(conf, database, images))
    runtime.start(conductor)


DAEMON = Daemon(
    program="wharfinger-conductor",
    credentials=frozenset(
        {Credential.API_DATABASE, Credential.ENCRYPTION_KEYS, Credential.TICKET_KEYS, Credential.BUS}
    ),
    register=register,
    start=start,
    workers=lambda conf: conf.conductor.workers,
    monitoring_port=9776,
)
main = DAEMON.main
