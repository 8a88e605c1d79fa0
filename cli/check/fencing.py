"""Reads the power of each host through its fence device, and names the hosts that have none. It cuts no power."""

import contextlib
import queue
import threading
import time
from collections.abc import Iterator, Mapping
from pathlib import Path

import sqlalchemy as sa
from oslo_config import cfg

from wharfinger.apidb.hosts import fences
from wharfinger.apidb.hosts.sites import Reach
from wharfinger.apidb.schema.tables import hosts
from wharfinger.cli.check import database
from wharfinger.cli.check.results import CheckResult, failed, ok, warning
from wharfinger.common.config.options import API_DATABASE
from wharfinger.common.db.database import Database
from wharfinger.common.fence_agent import Deadline, DeviceError
from wharfinger.conductor.fencing.devices import Device, read_devices

PARALLEL = 64
GRACE_SECONDS = 2.0


def probe(conf: cfg.ConfigOpts) -> Iterator[CheckResult]:
    devices = read_devices(Path(conf.fencing.devices_path))
    yield from map(failed, dict.fromkeys([*devices.unreadable, *devices.refused.values()]))
    heard, up = _load_hosts(conf), set()
    if heard is not None:
        up = {name for name, reach in heard.items() if reach is Reach.UP}
        if strangers := sorted(devices.by_host.keys() - heard.keys()):
            yield warning(f"These have a fence device, but are not hosts with a hypervisor: {', '.join(strangers)}.")
        if without := sorted(heard.keys() - devices.by_host.keys() - devices.refused.keys()):
            # A cloud that uses no fencing has nothing to correct.
            severity = warning if devices.by_host or devices.refused else ok
            yield severity(f"These hosts have no fence device in {conf.fencing.devices_path}: {', '.join(without)}.")
    for host, reading in _read_all(devices.by_host, conf.fencing.device_timeout):
        if isinstance(reading, DeviceError):
            yield failed(f"{host}: {reading}")
        elif reading and host in up:
            yield failed(f"{host} is up, but its device reads off. Is {devices.by_host[host].identity} its machine?")
        else:
            yield ok(f"{host}: the power is {'off' if reading else 'on'}.")


def _load_hosts(conf: cfg.ConfigOpts) -> dict[str, Reach] | None:
    """What the heartbeats say of each host that could be fenced. None if the database cannot be used."""
    if not database.is_usable(conf, "conductor"):
        return None

    def load(connection: sa.Connection) -> list[fences.FencedHost]:
        host_ids = connection.scalars(sa.select(hosts.c.id).where(fences.HAS_HYPERVISOR)).all()
        return list(fences.load_hosts(connection, host_ids).values())

    with contextlib.closing(Database.from_config(conf, API_DATABASE)) as api_database:
        return {host.name: host.heard(api_database.now(), conf.service_down_time) for host in api_database.read(load)}


def _read_all(devices: Mapping[str, Device], seconds: float) -> Iterator[tuple[str, bool | DeviceError]]:
    """Yields each reading as it arrives. A call that outlasts its deadline is abandoned, with its thread."""
    readings: queue.SimpleQueue[tuple[str, bool | DeviceError]] = queue.SimpleQueue()
    waiting = sorted(devices, reverse=True)
    running: dict[str, tuple[float, Deadline]] = {}

    def read(host: str, deadline: Deadline) -> None:
        try:
            readings.put((host, devices[host].is_off(deadline)))
        except DeviceError as error:
            readings.put((host, error))

    while waiting or running:
        while waiting and len(running) < PARALLEL:
            host, now = waiting.pop(), time.monotonic()
            running[host] = now + seconds + GRACE_SECONDS, Deadline(time.monotonic, now, seconds)
            threading.Thread(target=read, args=(host, running[host][1]), daemon=True).start()
        oldest, (limit, deadline) = next(iter(running.items()))
        try:
            host, reading = readings.get(timeout=max(limit - time.monotonic(), 0))
        except queue.Empty:
            host, reading = oldest, deadline.missed()
        if running.pop(host, None):
            yield host, reading
