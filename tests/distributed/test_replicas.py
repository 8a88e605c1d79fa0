"""Two of each daemon, and the ways in which a distributed cloud ends."""

import signal

import pytest

from harness import Client, Cloud, is_alive, until
from harness.cloud import NO_QUOTAS
from tests.distributed.burst import survives
from tests.support.watching import listening

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def cloud(tmp_path_factory):
    """The last test stops it."""
    # MariaDB's and RabbitMQ's scripts must cope with such a name.
    folder = tmp_path_factory.mktemp("up") / """my "clöud's" $HOME 100%"""
    with Cloud(folder, "--distributed", "--replicas", 2, "--hosts", 2, config=NO_QUOTAS) as cloud:
        yield cloud


def test_each_replica_is_a_process_and_each_api_has_a_listed_port(cloud):
    kinds = ("api", "placement", "scheduler", "conductor", "cell1")
    assert all(is_alive(cloud.pid(name)) for kind in kinds for name in (kind, f"{kind}-2"))
    assert listening(cloud.children()) == {("127.0.0.1", port) for port in cloud.ports.values()}
    server_id = cloud.admin.boot()["id"]
    second = Client(f"http://127.0.0.1:{cloud.ports['api-2']}/v2.1", cloud.admin.token, "compute")
    second.delete(f"/servers/{server_id}", expect=204)
    cloud.assert_consistent()
    assert cloud.admin.servers() == []


def test_replicas_share_a_burst_while_one_of_each_is_killed(cloud):
    survives(cloud, lambda: [cloud.kill(name) for name in ("conductor", "scheduler-2", "cell1")])


@pytest.mark.slow
def test_everything_ends_with_up_however_it_ends_and_the_next_run_carries_on(cloud):
    def end(signum):
        children = cloud.children()
        assert children
        status = cloud.stop(signum)
        until(lambda: not any(map(is_alive, children)))
        return status, list((cloud.dir / "pids").iterdir())

    server_id = cloud.admin.boot()["id"]
    end(signal.SIGKILL)

    cloud.launch([])
    until(lambda: "Starting MariaDB" in cloud.output() and (cloud.dir / "pids" / "mariadb").exists())
    assert end(signal.SIGINT) == (0, [])
    assert not cloud.is_ready()

    cloud.start([])
    assert cloud.admin.server(server_id)["status"] == "ACTIVE"
    cloud.admin.delete(server_id, cloud.admin.boot()["id"])
    cloud.assert_consistent()
    assert end(signal.SIGTERM) == (0, [])
    assert "has stopped" in cloud.log_file("conductor-2").read_text()
