"""Checks a compute host's folders, identity and driver."""

import contextlib
import fcntl
import http.client
import os
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

from oslo_config import cfg
from prometheus_client.parser import text_string_to_metric_families

from wharfinger.cli.check.results import CheckResult, failed, ok, warning
from wharfinger.clients.image_gateway import GatewayClient, HeldTickets
from wharfinger.common.config import loading
from wharfinger.compute import identity, provider_config
from wharfinger.compute.daemon import DAEMON, HYPERVISOR_UP, driver_class
from wharfinger.drivers.base import DriverContext, DriverError, HypervisorUnavailable

FOLDERS = ("state_path", "instances_path")
METRICS_SECONDS = 10


def probe_state(conf: cfg.ConfigOpts) -> Iterator[CheckResult]:
    for option in FOLDERS:
        path = Path(conf[option]).absolute()
        nearest = next(folder for folder in (path, *path.parents) if os.path.exists(folder))
        if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
            yield failed(f"[DEFAULT] {option}: {nearest} is not a folder that this user can write to.")
    host_id = identity.enrolled_signer(conf).host_id
    known = identity.stored(Path(conf.state_path), conf.host, host_id)
    yield ok(f"This is {'' if known else 'a new host, '}{conf.host}, with the ID {host_id}.")


def probe_provider_config(conf: cfg.ConfigOpts) -> Iterator[CheckResult]:
    config = provider_config.load(conf)
    yield from map(warning, config.warnings)
    for key, addition in config.additions.items():
        added = [*(f"{item.total} {name}" for name, item in addition.inventory.items()), *addition.traits]
        yield ok(f"{addition.path} adds to {key}: {', '.join(added)}.")


def probe_driver(conf: cfg.ConfigOpts) -> Iterator[CheckResult]:
    if _is_in_use(Path(conf.state_path)):
        # A second driver instance would compete with the running daemon for ports and consoles.
        yield _ask_daemon(conf)
        return
    # Use a temporary folder, so that the check stores no host name and leaves no file that the daemon's user cannot
    # write.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, contextlib.ExitStack() as stack:
        for option in FOLDERS:
            conf.set_override(option, loading.escape(Path(scratch, option)))
            stack.callback(conf.clear_override, option)
            Path(scratch, option).mkdir()
        context = DriverContext(conf=conf, host_id=str(uuid.uuid4()), images=GatewayClient(conf, HeldTickets()))
        try:
            nodes = stack.enter_context(contextlib.closing(driver_class(conf)(context))).nodes()
        except (HypervisorUnavailable, DriverError) as error:
            yield failed(f"The {conf.compute_driver} driver cannot use its hypervisor: {error}")
        else:
            yield (ok if nodes else warning)(f"The {conf.compute_driver} driver sees {len(nodes)} node(s).")


def _ask_daemon(conf: cfg.ConfigOpts) -> CheckResult:
    port = DAEMON.monitoring_port if conf.monitoring.port is None else conf.monitoring.port
    connection = http.client.HTTPConnection(conf.monitoring.listen, port, METRICS_SECONDS)
    with contextlib.closing(connection), contextlib.suppress(OSError, ValueError, http.client.HTTPException):
        connection.request("GET", "/metrics")
        for family in text_string_to_metric_families(connection.getresponse().read().decode()):
            if family.name == HYPERVISOR_UP and family.samples[0].value:
                return ok("wharfinger-compute runs here, and reaches its hypervisor.")
            if family.name == HYPERVISOR_UP:
                return failed("wharfinger-compute runs here, and cannot reach its hypervisor. Its log says why.")
    return warning("It was not checked: wharfinger-compute runs here, and does not answer on its [monitoring] port.")


def _is_in_use(state_path: Path) -> bool:
    try:
        with (state_path / identity.LOCK_FILE).open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except (FileNotFoundError, NotADirectoryError):
        pass
    return False
