"""Fills a cloud of one size with hosts and servers, and runs each phase of the measurement on it."""

import contextlib
import dataclasses
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import psutil
import sqlalchemy as sa

from bench.scale import cloud, host_process
from bench.scale.cloud import wait_until
from bench.scale.hosts import NAME_PREFIX
from bench.scale.meter import Meter
from bench.scale.seeding import Seeding
from bench.scale.users import User
from wharfinger.apidb.hosts import enrolments
from wharfinger.apidb.hosts.enrolments import Enrolment
from wharfinger.apidb.records.server import VmState
from wharfinger.apidb.schema.tables import SERVERS, hosts, servers
from wharfinger.common.protocol.messages import Report

BOOTS_AT_ONCE = 256
SERVERS_PER_REQUEST = 500
SIMULATED = hosts.c.name.startswith(NAME_PREFIX)


@dataclass(frozen=True)
class Size:
    hosts: int
    cells: int
    servers: int


@dataclass(frozen=True, kw_only=True)
class Load:
    heartbeat: float
    idle: float
    boots: int
    burst: int


def run(size: Size, load: Load) -> dict[str, Any]:
    began = time.monotonic()
    with cloud.running(size.cells, load.heartbeat) as control:
        with host_process.running(
            [control.bus_url(cell) for cell in control.cells], size.hosts, load.heartbeat
        ) as host_processes:
            benchmark = Benchmark(size, load, control, host_processes)
            for step in (
                benchmark.enrol,
                benchmark.join,
                benchmark.fill,
                benchmark.idle,
                benchmark.page,
                benchmark.boot,
                benchmark.reconnect,
                benchmark.burst,
            ):
                step()
            benchmark.audit()
        errors = control.cloud.logs().count("Traceback")
    return {
        **dataclasses.asdict(size),
        "figures": benchmark.figures | {"tracebacks": errors, "whole_run_s": time.monotonic() - began},
        "phases": {name: dataclasses.asdict(phase) for name, phase in benchmark.meter.phases.items()},
    }


class Benchmark:
    def __init__(
        self, size: Size, load: Load, control: cloud.ControlPlane, host_processes: host_process.HostProcesses
    ) -> None:
        self._size, self._load, self._cloud, self._hosts = size, load, control, host_processes
        self._admin, self._other = User(control.cloud.dir, "wharfinger"), User(control.cloud.dir, "wharfinger-demo")
        self._servers = 0
        self._other_project = ""
        processes = control.processes() | {"hosts": [psutil.Process(pid) for pid in host_processes.pids]}
        self.meter = Meter(processes | {"users": [psutil.Process()]})
        self.figures: dict[str, float] = {}
        # `wharfinger up` starts one ordinary fake host, which must get no servers.
        self._admin.disable_hosts()

    def enrol(self) -> None:
        def work(connection: sa.Connection) -> None:
            for cell, listed in zip(self._cloud.cells, self._hosts.call_all("enrolments"), strict=True):
                for name, host_id, public_key in listed:
                    enrolments.enrol(connection, Enrolment(name, cell, host_id=host_id, public_key=public_key))

        self._cloud.database.write(work)
        # So that each cell has the keys, as it would by the time that a real host is installed.
        time.sleep(cloud.REPORT_INTERVAL + 2)

    def join(self) -> None:
        with self.meter.phase("join") as phase:
            self._hosts.call_all("start")
            wait_until(lambda: self._cloud.count(SIMULATED) == self._size.hosts, "the hosts to join")
        self.figures["join_s"] = phase.seconds

    def fill(self) -> None:
        template_id, per_host = self._other.boot(0.1), self._size.servers // self._size.hosts
        cells, database = self._cloud.cells, self._cloud.database
        self._other_project = database.read(lambda db: SERVERS.having(db, "id", [template_id]))[0].project_id

        def seed(connection: sa.Connection) -> None:
            seeding = Seeding(connection, template_id, cells)
            seeding.copy(per_host)
            # Until the hosts have their guests, a heartbeat would report the seeded guests as missing.
            self._hosts.call_all("pause_heartbeats")
            time.sleep(1)
            seeding.count_usage(per_host)

        def template_report() -> Report | None:
            return database.read(lambda connection: Seeding(connection, template_id, cells).template_report())

        wait_until(template_report, "the first server's report")
        with self.meter.phase("fill"):
            database.write(seed)
            self._hosts.call_all("add_guests", template_report(), per_host)
            database.read(lambda connection: Seeding(connection, template_id, cells).analyse())
        self._servers = 1 + per_host * self._size.hosts

    def idle(self) -> None:
        with self.meter.phase("idle") as phase:
            time.sleep(self._load.idle)
        for kind, used in phase.cpu_seconds.items():
            self.figures[f"idle_{kind}_percent"] = 100 * used / phase.seconds

    def page(self) -> None:
        length = min(self._servers, 1000)
        with self.meter.phase("pages"):
            self.figures["page_of_project_ms"] = 1000 * self._other.page_seconds("limit=1000", length)
            self.figures["page_of_all_ms"] = 1000 * self._admin.page_seconds("limit=1000&all_tenants=1", length)

    def boot(self) -> None:
        # The scheduler first reads what the seeding has changed.
        self._admin.boot(0.1)
        with self.meter.phase("boots") as phase:
            self._admin.boot_many(self._load.boots, BOOTS_AT_ONCE)
        self._servers += 1 + self._load.boots
        self.figures["boots_per_s"] = self._load.boots / phase.seconds
        self.figures["boot_cpu_ms"] = 1000 * sum(phase.cpu_seconds.values()) / self._load.boots

    def reconnect(self) -> None:
        with self._stress("reconnect"):
            began = time.time()
            self._hosts.call_all("start")
            known = SIMULATED, hosts.c.up, hosts.c.updated_at >= began
            wait_until(lambda: self._cloud.count(*known) == self._size.hosts, "the hosts' restarts to be recorded")

    def burst(self) -> None:
        count = self._load.burst
        with self._stress("burst"):
            began = time.monotonic()
            for first in range(0, count, SERVERS_PER_REQUEST):
                self._admin.create(min(count - first, SERVERS_PER_REQUEST))
            self.figures["burst_offered_per_s"] = count / (time.monotonic() - began)
            pending = servers.c.due_at.is_not(None), servers.c.project_id != self._other_project
            wait_until(lambda: not self._cloud.count(*pending), "the burst", 0.5)
            self.figures["burst_built_per_s"] = count / (time.monotonic() - began)
        self._servers += count

    def audit(self) -> None:
        """This runs last, so that it also shows that nothing was lost."""
        with self.meter.phase("audit") as phase:
            compared = self._admin.audit("/audit")
        self.figures["audit_s"] = phase.seconds
        with self.meter.phase("audit of ports") as phase:
            self._admin.audit("/audit/neighbours")
        self.figures["audit_of_ports_s"] = phase.seconds
        counts = compared["claims"], compared["guests"], self._cloud.count(servers.c.vm_state == VmState.ACTIVE)
        if set(counts) != {self._servers}:
            raise SystemExit(
                f"{self._servers} servers were requested, but claims, guests and active servers number {counts}."
            )

    @contextlib.contextmanager
    def _stress(self, name: str) -> Iterator[None]:
        with self._other.booting_meanwhile() as seconds, self.meter.phase(name) as phase:
            yield
        self._servers += len(seconds)
        self.figures |= {
            f"{name}_s": phase.seconds,
            f"{name}_other_median_s": statistics.median(seconds),
            f"{name}_other_worst_s": max(seconds),
            f"{name}_conductor_mib": phase.peak_mib["conductor"],
            f"{name}_cell_mib": phase.peak_mib["cells"],
        }
