"""The scheduler alone: `wharfinger-scheduler` on a private MariaDB and RabbitMQ, with this program as its conductor.

Calls go one at a time, and only they are timed. Between them the claims of the call before last are committed, so the
scheduler always has both unclaimed proposals and new entries in its change feed.
"""

import argparse
import contextlib
import json
import logging
import random
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

import msgspec
import psutil

from bench.seeded_database import FLAVORS, IMAGE, OWNER, SERVERS_PER_HOST, ZONES, SeededDatabase, WrongProposal
from harness import until
from harness.site import Site
from wharfinger.apidb import all_tables
from wharfinger.apidb.catalog.group_policy import Policy
from wharfinger.common.bus import interface as topics
from wharfinger.common.db import migrate
from wharfinger.common.db.database import Database
from wharfinger.common.errors import Unreachable
from wharfinger.common.model import Image
from wharfinger.common.protocol.directions import Message
from wharfinger.common.protocol.messages import HostRequest, Ping, Place, Proposal, Proposals
from wharfinger.conductor.queues.scheduler_calls import CALL_SECONDS, REQUESTS_PER_CALL
from wharfinger.scheduler.daemon import DAEMON
from wharfinger.standalone import provision

BATCHES = 20
SINGLES = 100
REFUSALS = 20
# Builds end this many calls after their claims.
BUILD_CALLS = 3
# The percentage of servers that are in a group of each policy.
GROUPED = {Policy.ANTI_AFFINITY: 12, Policy.AFFINITY: 6, Policy.SOFT_ANTI_AFFINITY: 8, Policy.SOFT_AFFINITY: 4}
GROUP_SIZE = 4
IMAGES = [IMAGE, Image(id="tuned", properties={"hw_architecture": "x86_64", "hw_disk_bus": "scsi"})]
# ImagePropertiesFilter rejects every host for this image, one by one.
UNSUPPORTED_IMAGE = Image(id="foreign", properties={"hw_architecture": "s390x"})


@dataclass(frozen=True)
class Figures:
    hosts: int
    servers: int
    start_s: float
    peak_mib: float
    placed_per_s: float
    batched_cpu_ms: float
    single_ms: float
    single_cpu_ms: float
    refusal_ms: float
    refusal_cpu_ms: float


LABELS = {
    "hosts": "hosts",
    "servers": "servers",
    "start_s": "from its start to its first proposal, s",
    "peak_mib": "peak RSS, MiB",
    "placed_per_s": f"servers placed a second, {REQUESTS_PER_CALL} to a call",
    "batched_cpu_ms": "the scheduler's CPU for each, ms",
    "single_ms": "a call for one server, ms",
    "single_cpu_ms": "the scheduler's CPU for it, ms",
    "refusal_ms": "a call that a filter rejects on every host, ms",
    "refusal_cpu_ms": "the scheduler's CPU for it, ms",
}


class Cost(NamedTuple):
    """For each server, in milliseconds."""

    wall: float
    cpu: float


def random_requests(seeded: SeededDatabase, count: int, rng: random.Random) -> list[HostRequest]:
    """Random requests, half of which name a zone. A group's members are identical, and are spread over many calls."""
    policies = [policy for policy, share in GROUPED.items() for _ in range(count * share // 100 // GROUP_SIZE)]
    groups: list[tuple[str | None, int]] = [(group_id, GROUP_SIZE) for group_id in seeded.new_groups(policies)]
    groups += [(None, 1)] * (count - len(groups) * GROUP_SIZE)
    flavors, shares = zip(*FLAVORS, strict=True)
    requests: list[HostRequest] = []
    for group_id, size in groups:
        (flavor,) = rng.choices(flavors, shares)
        first = HostRequest(
            server_id="",
            project_id=OWNER["project_id"],
            flavor=flavor,
            image=rng.choice(IMAGES),
            resources=flavor.resources(),
            availability_zone=rng.choice(ZONES) if rng.random() < 0.5 else None,
            group_id=group_id,
            request_id=f"req-{seeded.new_id()}",
        )
        requests += (msgspec.structs.replace(first, server_id=seeded.new_id()) for _ in range(size))
    rng.shuffle(requests)
    return requests


class Caller:
    def __init__(
        self, seeded: SeededDatabase, call: Callable[[Message], Message], cpu_seconds: Callable[[], float]
    ) -> None:
        self._database = seeded
        self._call = call
        self._cpu_seconds = cpu_seconds
        self._seconds = 0.0

    def place(self, requests: Sequence[HostRequest], per_call: int) -> Cost:
        seeded = self._database
        unclaimed: deque[list[tuple[HostRequest, Proposal]]] = deque()
        building: deque[Sequence[HostRequest]] = deque()
        cost = self._meter()
        for start in range(0, len(requests), per_call):
            building.append(batch := requests[start : start + per_call])
            seeded.accept(batch)
            unclaimed.append(list(zip(batch, self._call_scheduler(batch), strict=True)))
            if len(unclaimed) > 1:
                seeded.claim(unclaimed.popleft())
            if len(building) > 1 + BUILD_CALLS:
                seeded.finish(building.popleft())
        seeded.claim(unclaimed.pop())
        for batch in building:
            seeded.finish(batch)
        return cost(len(requests))

    def place_impossible(self, requests: Sequence[HostRequest]) -> Cost:
        cost = self._meter()
        for request in requests:
            (proposal,) = self._call_scheduler([msgspec.structs.replace(request, image=UNSUPPORTED_IMAGE)])
            if "refused by ImagePropertiesFilter" not in proposal.reason or proposal.worth_waiting:
                raise WrongProposal(f"No host supports the image, but the scheduler returned {proposal}.")
        return cost(len(requests))

    def _meter(self) -> Callable[[int], Cost]:
        wall, cpu = self._seconds, self._cpu_seconds()
        return lambda count: Cost((self._seconds - wall) * 1000 / count, (self._cpu_seconds() - cpu) * 1000 / count)

    def _call_scheduler(self, requests: Sequence[HostRequest]) -> Sequence[Proposal]:
        self._database.record_cell_heartbeats()
        began = time.perf_counter()
        reply = self._call(Place(tuple(requests)))
        self._seconds += time.perf_counter() - began
        if not isinstance(reply, Proposals):
            raise WrongProposal(f"The scheduler answered {reply}.")
        return reply.proposals


@contextlib.contextmanager
def empty_site() -> Iterator[tuple[Site, Database]]:
    with tempfile.TemporaryDirectory() as folder, contextlib.ExitStack() as stack:
        site = Site(Path(folder), stack)
        stack.enter_context(site.backends())
        database = stack.enter_context(
            contextlib.closing(Database(site.plan.database_url("conductor"), keys=[site.folder.encryption_key()]))
        )
        migrate.upgrade(database, all_tables.MIGRATIONS)
        provision.grant_tables(site.plan)
        yield site, database


def measure(hosts: int) -> Figures:
    rng = random.Random(hosts)
    with empty_site() as (site, database):
        seeded = SeededDatabase(database, hosts, rng)
        seeded.seed()
        first, *singles = random_requests(seeded, 1 + SINGLES, rng)
        conf, open_bus = DAEMON.configure_alone(site.arguments("scheduler"))
        bus = site.stack.enter_context(contextlib.closing(open_bus(conf.transport_url)))

        def answers() -> bool:
            with contextlib.suppress(Unreachable):
                return isinstance(bus.call(topics.SCHEDULER, Ping(), 1), Ping)
            return False

        began = time.perf_counter()
        process = psutil.Process(site.start("scheduler").pid)
        caller = Caller(
            seeded, lambda query: bus.call(topics.SCHEDULER, query, CALL_SECONDS), lambda: sum(process.cpu_times()[:2])
        )
        until(answers)
        start_s = time.perf_counter() - began + caller.place([first], 1).wall / 1000
        batched = caller.place(random_requests(seeded, BATCHES * REQUESTS_PER_CALL, rng), REQUESTS_PER_CALL)
        single = caller.place(singles, 1)
        plain = [request for request in singles if not (request.group_id or request.availability_zone)]
        refusal = caller.place_impossible(
            [msgspec.structs.replace(one, server_id=seeded.new_id()) for one in plain[:REFUSALS]]
        )
        size = hosts, hosts * SERVERS_PER_HOST
        return Figures(*size, start_s, peak_mib(process.pid), 1000 / batched.wall, batched.cpu, *single, *refusal)


def peak_mib(pid: int) -> float:
    status = dict(line.split(":", 1) for line in Path(f"/proc/{pid}/status").read_text().splitlines())
    return int(status["VmHWM"].split()[0]) / 1024


def as_table(columns: Sequence[Figures]) -> str:
    width = max(map(len, LABELS.values()))
    lines = []
    for field, label in LABELS.items():
        values = [getattr(figures, field) for figures in columns]
        lines.append(label.ljust(width) + "".join(f"{value:>10,.{0 if value >= 100 else 2}f}" for value in values))
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench scheduler", description=__doc__)
    parser.add_argument("--hosts", type=int, nargs="+", default=[1000, 10_000], help="the sizes to measure")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the figures to this file")
    arguments = parser.parse_args()
    if min(arguments.hosts) < 500:
        parser.error("The servers that are placed need at least 500 hosts.")
    # The bus would log an error each time that a broker is stopped.
    logging.disable(logging.ERROR)
    columns = [measure(hosts) for hosts in arguments.hosts]
    print(as_table(columns))
    if arguments.json:
        arguments.json.write_text(json.dumps([asdict(figures) for figures in columns], indent=2) + "\n")


if __name__ == "__main__":
    main()
