"""`wharfinger up`: a whole cloud on this machine, from one folder.

The flags, the ports and the programs needed are checked before the folder is made or changed.
"""

import contextlib
import importlib.metadata
import os
import shlex
import signal
import socket
import time
from collections.abc import Mapping

from wharfinger.common.errors import SetupError
from wharfinger.common.service.daemon import listen_on
from wharfinger.common.service.signals import STOP_SIGNALS, Signals
from wharfinger.standalone import configs, hypervisors, ironic, libvirtd, mariadb, one_process, provision, rabbitmq
from wharfinger.standalone.delays import Delays
from wharfinger.standalone.folder import Folder
from wharfinger.standalone.layout import ADDRESS, Flags, Layout, first_layout, next_layout
from wharfinger.standalone.plan import Plan, consoles_port, disks_port, members, monitoring_port
from wharfinger.standalone.readiness import Readiness, cut_off, powered_off
from wharfinger.standalone.supervisor import Stopped, Supervisor

DRIVERS = "wharfinger.drivers"
PORT_WAIT_SECONDS = 5.0
FIRST_STEP = "  openstack server create --image demo --flavor m1.tiny --network private --wait vm1\n"
LOOPBACK_HINT = (
    "  openstack server show vm1 -c properties\n"
    "Its property loopback:80 is where vm1 answers HTTP once it has booted; loopback:22 leads to an image's SSH.\n"
)


def run(path: str, flags: Flags) -> None:
    """Returns once a signal has stopped the cloud."""
    hangup = () if signal.getsignal(signal.SIGHUP) is signal.SIG_IGN else (signal.SIGHUP,)
    signals = Signals([*STOP_SIGNALS, *hangup])
    folder = Folder(path)
    failures: list[str] = []
    with contextlib.suppress(Stopped), contextlib.ExitStack() as stack:
        plan, listeners = _acquire(folder, flags, stack)
        supervisor = Supervisor(folder.logs, folder.pids, signals.wait)
        _start(plan, listeners, stack, supervisor, failures)
        _say(_ready_text(plan))
        supervisor.watch()
    if failures:
        raise SetupError(failures[0])


def _acquire(folder: Folder, flags: Flags, stack: contextlib.ExitStack) -> tuple[Plan, dict[str, socket.socket]]:
    """Lock the folder and bind the ports."""
    if existed := folder.root.exists():
        stack.enter_context(folder.locked())
    old = folder.load_layout()
    layout, why_driver = _choose_layout(flags, old)
    _check_programs(layout)
    if layout.driver == "ironic":
        ironic.check(layout.ironic_url, first_run=old is None)
    listeners = _listen(layout, stack, wait_for_ports=any(folder.pids.glob("*")))
    if not existed:
        folder.root.mkdir(parents=True, exist_ok=True)
        stack.enter_context(folder.locked())
    ports = {name: listener.getsockname()[1] for name, listener in listeners.items()}
    folder.lay_out(layout, ports)
    if why_driver:
        _say(f"Using the {layout.driver} driver: {why_driver}.")
    return Plan(folder, layout, ports), listeners


def _choose_layout(flags: Flags, old: Layout | None) -> tuple[Layout, str | None]:
    """The layout, and the reason for its driver unless the user named it."""
    if old:
        return next_layout(flags, old), None if flags.driver else "this cloud was made with it"
    if flags.driver:
        return first_layout(flags, flags.driver), None
    if obstacle := libvirtd.why_unusable():
        return first_layout(flags, "fake"), f"{obstacle.rstrip('.')}, so servers will not really run"
    return first_layout(flags, "libvirt"), "libvirt is installed"


def _check_programs(layout: Layout) -> None:
    drivers = importlib.metadata.entry_points(group=DRIVERS).names
    if layout.driver not in drivers:
        raise SetupError(f"There is no driver named {layout.driver!r}. Choose from: {', '.join(sorted(drivers))}.")
    if layout.driver == "libvirt" and (obstacle := libvirtd.why_unusable()):
        raise SetupError(f"The libvirt driver cannot be used: {obstacle.rstrip('.')}.")
    if layout.distributed:
        mariadb.find_programs()
        rabbitmq.find_programs()


def _listen(layout: Layout, stack: contextlib.ExitStack, *, wait_for_ports: bool) -> dict[str, socket.socket]:
    """Hold every port until its daemon takes over.

    Set `wait_for_ports` if children of a killed run may still be exiting.
    """
    deadline = time.monotonic() + (PORT_WAIT_SECONDS if wait_for_ports else 0)
    free = {name: 0 for kind in ("api", "placement") for name in layout.copies(kind)[1:]}
    free |= {monitoring_port(member.name): 0 for member in members(layout) if member.kind != "services"}
    if layout.driver in ("fake", "libvirt"):
        free |= {consoles_port(host): 0 for host in layout.host_names}
    if layout.driver == "libvirt":
        free |= {disks_port(host): 0 for host in layout.host_names}
    listeners = {}
    for name, port in (layout.fixed_ports | free).items():
        while name not in listeners:
            try:
                listeners[name] = stack.enter_context(listen_on(ADDRESS, port))
            except SetupError as error:
                if time.monotonic() >= deadline:
                    raise SetupError(f"{error} Choose another --port.") from None
                time.sleep(0.05)
    return listeners


def _start(
    plan: Plan,
    listeners: Mapping[str, socket.socket],
    stack: contextlib.ExitStack,
    supervisor: Supervisor,
    failures: list[str],
) -> None:
    def fail(reason: str) -> None:
        failures.append(reason)
        os.kill(os.getpid(), signal.SIGTERM)

    _bypass_proxies()
    driver_options = hypervisors.start(plan, stack)
    seeded = provision.prepare_services(plan, supervisor, _say)
    configs.write_configs(plan, seeded, driver_options)
    configs.write_clouds_yaml(plan, seeded)
    supervisor.check(0)
    began, delays = time.time(), Delays(plan, _say)
    if plan.layout.distributed:
        from wharfinger.standalone import distributed  # Only this mode pays for importing oslo.messaging.

        _say(f"Starting MariaDB, RabbitMQ and {len(plan.members)} daemons.")
        open_bus = distributed.start(plan, seeded.admin.project_id, listeners, stack, supervisor)
    else:
        open_bus = one_process.start(plan, seeded.admin.project_id, listeners, stack, fail)
    with contextlib.ExitStack() as probes:
        readiness = Readiness(plan, began, open_bus, probes)
        supervisor.wait_until(lambda: delays.explain(readiness.missing()))


def _bypass_proxies() -> None:
    for name in ("no_proxy", "NO_PROXY"):
        hosts = os.environ.get("no_proxy") or os.environ.get("NO_PROXY") or ADDRESS
        os.environ[name] = hosts if hosts == "*" or ADDRESS in hosts.split(",") else f"{hosts},{ADDRESS}"


def _ready_text(plan: Plan) -> str:
    layout = plan.layout
    absent = {"powered off": ", ".join(powered_off(plan)), "cut off": ", ".join(cut_off(plan))}
    notes = "".join(f" ({why}: {names})" for why, names in absent.items() if names)
    return (
        f"ready: {_count(len(layout.hosts), f'{layout.driver} host')} in {_count(len(layout.cells), 'cell')}"
        f"{notes}, Compute API at {plan.catalog['compute']}\n"
        "In another shell:\n"
        f"  export OS_CLIENT_CONFIG_FILE={shlex.quote(str(plan.folder.clouds_yaml))} OS_CLOUD=wharfinger\n"
        f"{ironic.first_steps(layout) if layout.driver == 'ironic' else FIRST_STEP}"
        f"{LOOPBACK_HINT if layout.driver == 'libvirt' else ''}"
        f"Logs are in {plan.folder.logs}. Ctrl-C stops the cloud."
    )


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'' if number == 1 else 's'}"


def _say(text: str) -> None:
    # The cloud runs on when whoever waited for `ready` has stopped reading.
    with contextlib.suppress(BrokenPipeError):
        os.write(1, f"{text}\n".encode())
