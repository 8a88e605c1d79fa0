"""Every daemon as a process of its own, on a private MariaDB and RabbitMQ."""

import contextlib
import functools
import socket
import sys
from collections.abc import Mapping

from wharfinger.common import logs
from wharfinger.common.bus import rabbit
from wharfinger.common.bus.interface import OpenBus
from wharfinger.common.config import loading
from wharfinger.standalone import provision
from wharfinger.standalone.layout import BACKEND_PORTS
from wharfinger.standalone.mariadb import MariaDB
from wharfinger.standalone.plan import MODULES, Member, Plan
from wharfinger.standalone.rabbitmq import RabbitMQ
from wharfinger.standalone.supervisor import Command, Program, Supervisor


def start(
    plan: Plan,
    admin_project_id: str,
    listeners: Mapping[str, socket.socket],
    stack: contextlib.ExitStack,
    supervisor: Supervisor,
) -> OpenBus:
    # Load the configuration first, so that a mistake in local.conf is reported before MariaDB and RabbitMQ start.
    samples = {member.kind: member for member in plan.members}
    confs = {
        kind: member.daemon.configure(plan.folder.config_arguments(member.name), rabbit.register)
        for kind, member in samples.items()
    }
    conf = confs["scheduler"]
    conf.set_default("log_file", loading.escape(plan.folder.logs / "wharfinger.log"))
    logs.setup(conf)

    listeners["rabbitmq"].close()
    listeners["erlang"].close()
    broker = RabbitMQ(plan.folder.data / "rabbitmq", plan.ports, listeners["epmd"], list(plan.bus_accounts.values()))
    stack.enter_context(supervisor.running(*broker.programs))
    database = MariaDB(plan.folder.data / "mariadb", plan.ports["mariadb"], list(plan.database_accounts.values()))
    database.install(supervisor)
    listeners["mariadb"].close()
    stack.enter_context(supervisor.running(database.program))
    supervisor.wait_until(lambda: None if database.answers() else "mariadb")
    provision.prepare_databases(plan, admin_project_id)

    # Daemons would wait for the broker by themselves, but with a pause and a warning.
    supervisor.wait_until(lambda: None if broker.answers() else "rabbitmq")
    for name in listeners.keys() - BACKEND_PORTS.keys():
        _reserve_port(listeners[name], stack)
    daemons = [Program(member.name, functools.partial(_command, plan, member)) for member in plan.members]
    stack.enter_context(supervisor.running(*daemons))
    return functools.partial(rabbit.RabbitBus, conf)


def _reserve_port(listener: socket.socket, stack: contextlib.ExitStack) -> None:
    """Stop listening but stay bound. The daemon can then bind the port, but the kernel does not hand it out as free."""
    address = listener.getsockname()
    listener.close()
    placeholder = stack.enter_context(socket.socket())
    placeholder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    placeholder.bind(address)


def _command(plan: Plan, member: Member) -> Command:
    # Not the console script, which need not be on PATH. With -P, no folder of the user's shadows a module.
    launch = f"from {MODULES[member.kind]} import DAEMON; DAEMON.main()"
    return Command([sys.executable, "-P", "-c", launch, *plan.folder.config_arguments(member.name)])
