"""Several processes on one MariaDB."""

import contextlib
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import free_ports, trusted_placement, until
from harness.machine import spawn
from tests.placement.service import Placement, holding, new_id

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def workers(mariadb, tmp_path_factory):
    """Each has a port of its own, so that a test can say which one it asks."""
    url = mariadb.fresh_url()
    trusted_placement.migrated(url).close()
    with contextlib.ExitStack() as stack:
        first = stack.enter_context(free_ports())
        clients = []
        for port in range(first, first + 3):
            folder = tmp_path_factory.mktemp("worker")
            process = spawn(
                [sys.executable, "-P", trusted_placement.__file__, port, folder, "default", url], folder / "log"
            )
            stack.enter_context(process)
            stack.callback(process.terminate)
            clients.append(Placement(f"http://127.0.0.1:{port}"))
        until(lambda: all(map(answers, clients)))
        yield clients


def answers(client):
    with contextlib.suppress(OSError):
        return client.get("/").ok


def race(workers, count, send):
    """The statuses of `send(worker, number)`, many at a time."""
    with ThreadPoolExecutor(18) as pool:
        return list(pool.map(lambda number: send(workers[number % len(workers)], number).status_code, range(count)))


def test_racing_claims_fill_providers_exactly(workers):
    hosts = [workers[0].provider(VCPU=20) for _ in range(4)]
    pool = workers[0].provider(DISK_GB=70)
    consumers = [new_id() for _ in range(160)]

    def claim(worker, number):
        return worker.allocate(consumers[number], {hosts[number % 4]: {"VCPU": 1}, pool: {"DISK_GB": 1}}, expect=None)

    statuses = race(workers, 160, claim)
    assert Counter(statuses) == {204: 70, 409: 90}
    winners = {consumer for consumer, status in zip(consumers, statuses, strict=True) if status == 204}
    assert workers[1].read(f"/resource_providers/{pool}/allocations")["allocations"].keys() == winners
    for host in hosts:
        held = workers[2].read(f"/resource_providers/{host}/allocations")["allocations"]
        assert len(held) == workers[0].usages(host)["VCPU"] <= 20
    assert sum(workers[0].usages(host)["VCPU"] for host in hosts) == 70


def test_one_writer_wins_each_generation_of_a_consumer(workers):
    hosts, consumer = [workers[0].provider(VCPU=100) for _ in range(12)], new_id()
    for generation in None, 1, 2, 3:
        bodies = [holding({host: {"VCPU": 5}}, generation) for host in hosts]
        statuses = race(workers, 12, lambda worker, n, bodies=bodies: worker.put(f"/allocations/{consumer}", bodies[n]))
        assert Counter(statuses) == {204: 1, 409: 11}
        assert workers[1].held_by(consumer) == {hosts[statuses.index(204)]: {"VCPU": 5}}
        assert sum(workers[2].usages(host)["VCPU"] for host in hosts) == 5


def test_one_writer_wins_a_name_or_the_generation_of_a_provider(workers):
    statuses = race(workers, 12, lambda worker, _: worker.post("/resource_providers", {"name": "contested"}))
    assert Counter(statuses) == {200: 1, 409: 11}
    assert Counter(race(workers, 12, lambda worker, _: worker.put("/traits/CUSTOM_CONTESTED"))) == {201: 1, 204: 11}
    path = f"/resource_providers/{workers[0].provider()}/inventories"
    bodies = [{"resource_provider_generation": 1, "inventories": {"VCPU": {"total": n + 1}}} for n in range(12)]
    statuses = race(workers, 12, lambda worker, number: worker.put(path, bodies[number]))
    assert Counter(statuses) == {200: 1, 409: 11}
    assert workers[1].read(path)["inventories"]["VCPU"]["total"] == statuses.index(200) + 1


def test_two_providers_never_become_each_others_parent(workers):
    keys = [workers[0].provider() for _ in range(20)]

    def adopt(worker, number):
        body = {"name": keys[number], "parent_provider_uuid": keys[number ^ 1]}
        return worker.put(f"/resource_providers/{keys[number]}", body)

    statuses = race(workers, 20, adopt)
    assert [sorted(statuses[first : first + 2]) for first in range(0, 20, 2)] == [[200, 400]] * 10


def test_every_worker_sees_each_write_as_soon_as_it_is_answered(workers):
    def story(writer, number):
        def seen_by_all(expected):
            for reader in workers:
                assert (host in reader.hosts_for("resources=VGPU:1")) == expected

        host, consumer = writer.provider(VGPU=1), new_id()
        seen_by_all(True)
        writer.allocate(consumer, {host: {"VGPU": 1}})
        seen_by_all(False)
        writer.delete(f"/allocations/{consumer}", expect=204)
        seen_by_all(True)
        reply = writer.delete(f"/resource_providers/{host}")
        seen_by_all(False)
        return reply

    assert race(workers, 24, story) == [204] * 24
