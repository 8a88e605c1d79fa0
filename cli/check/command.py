"""Choosing a daemon's probes, running them, and printing what they find."""

import functools
import importlib
import logging
import queue
import threading
from collections.abc import Iterator, Sequence

from oslo_config import cfg

from wharfinger.apidb.notifications import options as notification_options
from wharfinger.cli.check import (
    bus,
    database,
    encryption,
    enrolment,
    fencing,
    guests,
    host,
    host_records,
    images,
    libvirt_host,
    neighbours,
    scheduler,
    selinux,
    serving,
)
from wharfinger.cli.check.results import CheckResult, Probe, Severity, failed, ok, warning
from wharfinger.common.errors import SetupError, Unreachable
from wharfinger.common.log_masking import Masker
from wharfinger.common.service import programs
from wharfinger.common.service.daemon import Credential, Daemon

PROBE_SECONDS = 90


def run(kind: str, config_arguments: Sequence[str]) -> None:
    """Raises SetupError, once all is printed, if anything failed."""
    # Libraries would log each failure again, at length and unmasked.
    logging.disable()
    try:
        failures = _check(kind, config_arguments)
    finally:
        logging.disable(logging.NOTSET)
    if failures:
        raise SetupError(f"The check failed: {', '.join(dict.fromkeys(failures))}.")


def _check(kind: str, config_arguments: Sequence[str]) -> list[str]:
    daemon: Daemon = importlib.import_module(programs.MODULES[kind]).DAEMON
    try:
        conf, _ = daemon.configure_alone(config_arguments)
    except SetupError as error:
        _show("configuration", failed(str(error)))
        return ["configuration"]
    _show("configuration", ok(f"Read {', '.join(conf.config_file) or 'no file'}."))
    for text in conf.load_warnings:
        _show("configuration", warning(text))
    masker, failures = Masker([conf]), []
    for subject, probe in _probes(kind, daemon, conf):
        for severity, text in _run_probe(probe):
            _show(subject, CheckResult(severity, masker.mask(text)))
            failures += [subject] if severity is Severity.FAILED else []
    return failures


def _probes(kind: str, daemon: Daemon, conf: cfg.ConfigOpts) -> Iterator[tuple[str, Probe]]:
    for credential in daemon.credentials & {Credential.API_DATABASE, Credential.CELL_DATABASE}:
        yield "database", functools.partial(database.probe, conf, credential.value[0], kind, daemon.workers(conf))
    if Credential.ENCRYPTION_KEYS in daemon.credentials:
        yield "encryption", functools.partial(encryption.probe, conf)
    if Credential.BUS in daemon.credentials:
        yield "bus", functools.partial(bus.probe, conf, kind)
    if kind == "conductor":
        yield "fencing", functools.partial(fencing.probe, conf)
        yield "cells", functools.partial(bus.probe_cells, conf)
        yield "hosts", functools.partial(enrolment.probe, conf)
        yield "host records", functools.partial(host_records.probe, conf)
        if notification_options.is_enabled(conf) and (url := notification_options.transport_url(conf)):
            yield "notifications", functools.partial(bus.check_logins, conf, url)
    if daemon.address:
        yield "address", functools.partial(serving.probe_address, *daemon.address(conf))
        yield "https", functools.partial(serving.probe_certificate, conf)
    if kind in ("api", "placement"):
        yield "policy", functools.partial(serving.probe_policy, conf, kind)
        yield "keystone", functools.partial(neighbours.probe_keystone, conf)
    if kind == "api":
        yield "limits", functools.partial(neighbours.probe_limits, conf)
    for section in neighbours.LISTS:
        if section in conf and "auth_type" in conf[section]:
            yield section, functools.partial(neighbours.probe, conf, section)
    if kind == "metadata":
        yield "secret", functools.partial(guests.probe_secret, conf)
    if kind in ("metadata", "compute"):
        yield "vendor data", functools.partial(guests.probe_vendor_data, conf)
    if kind == "console":
        yield "novnc", functools.partial(guests.probe_novnc, conf)
    if kind in images.PROBES:
        yield "gateway", functools.partial(images.PROBES[kind], conf)
    if kind == "scheduler":
        yield "plugins", functools.partial(scheduler.probe, conf)
    if kind == "compute":
        yield "state", functools.partial(host.probe_state, conf)
        yield "providers", functools.partial(host.probe_provider_config, conf)
        if (conf.compute_driver or "").partition(".")[0] == "libvirt":
            yield "libvirt", functools.partial(libvirt_host.probe, conf)
            yield "selinux", functools.partial(selinux.probe, conf)
        yield "driver", functools.partial(host.probe_driver, conf)
    if port := conf.monitoring.port:
        yield "monitoring", functools.partial(serving.probe_address, conf.monitoring.listen, port)


def _run_probe(probe: Probe) -> Iterator[CheckResult]:
    """Run a probe on a thread that can be abandoned: a hypervisor or broker may accept a call and never answer."""
    found: queue.SimpleQueue[CheckResult | None] = queue.SimpleQueue()

    def collect() -> None:
        try:
            for result in probe():
                found.put(result)
        except (SetupError, Unreachable) as error:
            found.put(failed(str(error)))
        except Exception as error:  # noqa: BLE001 - whatever a library raises is a finding, and the other probes go on
            found.put(failed(f"{type(error).__name__}: {error}"))
        found.put(None)

    threading.Thread(target=collect, name="probe", daemon=True).start()
    try:
        yield from iter(functools.partial(found.get, timeout=PROBE_SECONDS), None)
    except queue.Empty:
        yield failed(f"There was no answer within {PROBE_SECONDS} s.")


def _show(subject: str, result: CheckResult) -> None:
    print(f"{result.severity:8} {subject:14} {' '.join(result.text.split())}", flush=True)
