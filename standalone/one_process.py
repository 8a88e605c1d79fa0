"""Every daemon as threads of this process, on SQLite and an in-process bus."""

import contextlib
import functools
import socket
from collections.abc import Callable, Mapping

from wharfinger.common import logs
from wharfinger.common.bus.in_process import LocalBroker
from wharfinger.common.bus.interface import OpenBus
from wharfinger.common.config import loading
from wharfinger.common.service.daemon import Process
from wharfinger.common.service.monitor import Monitor
from wharfinger.standalone import provision
from wharfinger.standalone.layout import BUILT_IN_SERVICES
from wharfinger.standalone.plan import Plan, consoles_port, disks_port, monitoring_port


def start(
    plan: Plan,
    admin_project_id: str,
    listeners: Mapping[str, socket.socket],
    stack: contextlib.ExitStack,
    fail: Callable[[str], None],
) -> OpenBus:
    confs = {member: member.daemon.configure(plan.folder.config_arguments(member.name)) for member in plan.members}
    log_conf = next(iter(confs.values()))
    log_conf.set_default("log_file", loading.escape(plan.folder.logs / "wharfinger.log"))
    logs.setup(log_conf, *confs.values())
    provision.prepare_databases(plan, admin_project_id)
    for name in BUILT_IN_SERVICES:
        listeners[name].close()
    broker = LocalBroker()
    for member, conf in confs.items():
        failed = functools.partial(_fail_with_name, fail, member.name)
        listener = listeners.get(consoles_port(member.name) if member.kind == "compute" else member.name)
        process = Process(member.name, conf, stack, broker.open, failed, listener)
        if disks := listeners.get(disks_port(member.name)):
            disks.close()
        member.daemon.start(process)
        if scrapes := listeners.get(monitoring_port(member.name)):
            monitor = Monitor(member.daemon.program, process.telemetry, conf.monitoring.stall_time, scrapes)
            stack.enter_context(monitor.running())
    return broker.open


def _fail_with_name(fail: Callable[[str], None], name: str, reason: str) -> None:
    fail(f"{name}: {reason}")
