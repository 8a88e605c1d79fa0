"""The entry point of wharfinger-compute."""

import contextlib
import logging
from pathlib import Path

from oslo_config import cfg

from wharfinger.clients import vendordata
from wharfinger.clients.image_gateway import GatewayClient, HeldTickets
from wharfinger.common.config import loading
from wharfinger.common.config.plugin_loading import load_plugin
from wharfinger.common.protocol.messages import Ping
from wharfinger.common.service.daemon import Credential, Daemon, Process
from wharfinger.compute import logins, provider_config
from wharfinger.compute.agent import Agent
from wharfinger.compute.console_gateway import ConsoleGateway, has_consoles
from wharfinger.compute.driver_callbacks import DriverCallbacks
from wharfinger.compute.host_bus import HostBus
from wharfinger.compute.identity import JOURNAL_FILE, enrolled_signer, lock_identity
from wharfinger.compute.journal import DiskReserve, Journal
from wharfinger.drivers.base import Driver, DriverContext

LOG = logging.getLogger(__name__)

HYPERVISOR_UP = "wharfinger_hypervisor_up"


def driver_class(conf: cfg.ConfigOpts) -> type[Driver]:
    name = loading.require(conf, "DEFAULT", "compute_driver")
    # Nova's values have the form libvirt.LibvirtDriver.
    driver: type[Driver] = load_plugin("wharfinger.drivers", name.partition(".")[0], "[DEFAULT] compute_driver")
    return driver


def register(conf: cfg.ConfigOpts) -> None:
    assert isinstance(conf, loading.Config)
    logins.check(conf)
    vendordata.register(conf)
    driver_class(conf).register(conf)


def start(process: Process) -> None:
    conf, stack = process.conf, process.stack
    providers = provider_config.load(conf)
    for warning in providers.warnings:
        LOG.warning("%s", warning)
    vendor_data = vendordata.VendorData(conf)
    state_path = Path(conf.state_path)
    signer = enrolled_signer(conf)
    identity = stack.enter_context(lock_identity(state_path, conf.host, signer.host_id))
    journal = Journal(state_path / JOURNAL_FILE, DiskReserve(state_path / "reserve"))
    stack.callback(journal.close)
    callbacks, tickets = DriverCallbacks(), HeldTickets()
    context = DriverContext(
        conf=conf,
        host_id=identity.id,
        images=GatewayClient(conf, tickets),
        changed=callbacks.changed,
        superseded=callbacks.superseded,
    )
    driver = stack.enter_context(contextlib.closing(driver_class(conf)(context)))
    gate = None
    if has_consoles(driver):
        gate = stack.enter_context(contextlib.closing(ConsoleGateway(conf, driver, process.listener)))
    bus, runtime = HostBus(process.bus(), signer), process.runtime()
    agent = Agent(
        conf,
        runtime,
        bus,
        identity.id,
        driver,
        journal,
        callbacks,
        gate,
        providers,
        vendor_data,
        identity.installation_id,
        tickets,
    )
    process.telemetry.problem = lambda: agent.problem
    gauge = process.telemetry.gauge
    gauge(
        "wharfinger_host_impaired",
        "Whether a problem closes the host to new servers.",
        lambda: agent.problem is not None,
    )
    gauge(
        HYPERVISOR_UP,
        "Whether the host can reach its hypervisor.",
        lambda: isinstance(agent.answer(Ping()), Ping),
    )
    gauge("wharfinger_host_claims", "Live claims in the host's journal.", lambda: len(journal.live))
    # In reverse order: the agent's thread ends, then it announces the stop, and then the bus sends that and closes.
    stack.callback(agent.announce_stop)
    stack.callback(runtime.stop)
    runtime.start(agent)


DAEMON = Daemon(
    program="wharfinger-compute",
    credentials=frozenset({Credential.HOST_KEY, Credential.BUS}),
    register=register,
    start=start,
    monitoring_port=9779,
)
main = DAEMON.main
