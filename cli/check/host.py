"""Checks a compute host's folders, identity and driver."""

import contextlib
import fcntl
import os
import tempfile
import uuid
from collections.abc import Iterator
from pathlib import Path

from oslo_config import cfg

from wharfinger.cli.check import bus
from wharfinger.cli.check.results import CheckResult, failed, ok, warning
from wharfinger.clients.image import ImageClient
from wharfinger.common.bus.interface import host_topic
from wharfinger.common.config import loading
from wharfinger.common.protocol.messages import Failure
from wharfinger.compute import identity, provider_config
from wharfinger.compute.daemon import driver_class
from wharfinger.drivers.base import DriverContext, DriverError, HypervisorUnavailable

FOLDERS = ("state_path", "instances_path")


def probe_state(conf: cfg.ConfigOpts) -> Iterator[CheckResult]:
    for option in FOLDERS:
        path = Path(conf[option]).absolute()
        nearest = next(folder for folder in (path, *path.parents) if os.path.exists(folder))
        if not (nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
            yield failed(f"[DEFAULT] {option}: {nearest} is not a folder that this user can write to.")
    known = identity.stored(Path(conf.state_path), conf.host)
    yield ok(f"This is {known.name}, with the ID {known.id}." if known else f"This is a new host, {conf.host}.")


def probe_provider_config(conf: cfg.ConfigOpts) -> Iterator[CheckResult]:
    config = provider_config.load(conf)
    yield from map(warning, config.warnings)
    for key, addition in config.additions.items():
        added = [*(f"{item.total} {name}" for name, item in addition.inventory.items()), *addition.traits]
        yield ok(f"{addition.path} adds to {key}: {', '.join(added)}.")


def probe_driver(conf: cfg.ConfigOpts) -> Iterator[CheckResult]:
    state_path = Path(conf.state_path)
    if _is_in_use(state_path) and (known := identity.stored(state_path, conf.host)):
        # A second driver instance would compete with the running daemon for ports and consoles.
        url = conf.transport_url
        match bus.ping(conf, url, host_topic(known.id)) if bus.accepts_login(conf, url) else None:
            case None:
                yield warning("It was not checked: wharfinger-compute runs here, and does not answer on this bus.")
            case Failure():
                yield failed("wharfinger-compute runs here, and cannot reach its hypervisor. Its log says why.")
            case _:
                yield ok("wharfinger-compute runs here, and reaches its hypervisor.")
        return
    # Use a temporary folder, so that the check stores no host name and leaves no file that the daemon's user cannot
    # write.
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, contextlib.ExitStack() as stack:
        for option in FOLDERS:
            conf.set_override(option, loading.escape(Path(scratch, option)))
            stack.callback(conf.clear_override, option)
            Path(scratch, option).mkdir()
        context = DriverContext(conf=conf, host_id=str(uuid.uuid4()), images=ImageClient(conf))
        try:
            nodes = stack.enter_context(contextlib.closing(driver_class(conf)(context))).nodes()
        except (HypervisorUnavailable, DriverError) as error:
            yield failed(f"The {conf.compute_driver} driver cannot use its hypervisor: {error}")
        else:
            yield (ok if nodes else warning)(f"The {conf.compute_driver} driver sees {len(nodes)} node(s).")


def _is_in_use(state_path: Path) -> bool:
    try:
        with (state_path / identity.LOCK_FILE).open() as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    except (FileNotFoundError, NotADirectoryError):
        pass
    return False
