"""The checks of chaos can fail: each flaw is planted in a cloud that has just passed them."""

import contextlib
import json
import time
from pathlib import Path

import pytest

from harness import until
from tests.distributed.chaos import checks, hosts
from tests.distributed.chaos.history import History


@pytest.fixture(scope="module")
def cloud(start_module_cloud):
    return start_module_cloud("--hosts", 2)


@pytest.fixture
def guest(cloud):
    server_id = cloud.admin.boot(host="host1")["id"]
    until(lambda: checks.at_rest(cloud, History()))
    yield hosts.running(cloud.hosts["host1"])[0]
    cloud.admin.delete(server_id)


@contextlib.contextmanager
def a_port(cloud, guest):
    network = cloud.admin.network
    port = network.post("/v2.0/ports", {"port": {"network_id": cloud.admin.network_id}}, expect=201).json()["port"]
    yield
    network.delete(f"/v2.0/ports/{port['id']}", expect=204)


@contextlib.contextmanager
def an_image(cloud, guest):
    image = cloud.admin.image.post("/v2/images", {"name": "snapshot"}, expect=201).json()
    yield
    cloud.admin.image.delete(f"/v2/images/{image['id']}", expect=204)


@contextlib.contextmanager
def a_disk(cloud, guest):
    (stray := Path(guest["disks"]).with_name("stray")).touch()
    yield
    stray.unlink()


@contextlib.contextmanager
def an_allocation(cloud, guest):
    admin, path = cloud.admin, f"/allocations/{guest['claim_id']}"
    owner = {"project_id": admin.project_id, "user_id": admin.id, "consumer_type": "INSTANCE"}
    held = {cloud.providers()["host2"]: {"resources": {"VCPU": 1}}}
    admin.placement.put(path, {"allocations": held, "consumer_generation": None, **owner}, expect=204)
    yield
    admin.placement.delete(path, expect=204)


@contextlib.contextmanager
def an_operation(cloud, guest):
    with cloud.hosts["host1"].switched("hold/stop"):
        cloud.admin.act(guest["server"], "os-stop")
        yield


@pytest.mark.parametrize(
    ("leftover", "complaint"),
    [
        (a_port, "Only among ports"),
        (an_image, "Empty images"),
        (a_disk, "Only among disks"),
        (an_allocation, "has no guest"),
        (an_operation, "stuck"),
    ],
)
def test_a_cloud_with_a_leftover_is_not_at_rest(cloud, guest, leftover, complaint):
    with leftover(cloud, guest), pytest.raises(AssertionError, match=complaint):
        checks.at_rest(cloud, History())


def test_a_write_that_is_not_on_the_disk_is_missed(cloud, guest):
    history = History(written={guest["server"]: {"A line.": time.time()}})
    servers = checks.at_rest(cloud, history)
    with pytest.raises(AssertionError, match="has lost 'A line"):
        checks.data_survives(cloud, history, servers, checks.histories(cloud, servers))


def test_a_second_guest_is_seen(start_cloud):
    cloud = start_cloud("--hosts", 2)
    server_id = cloud.admin.boot(host="host1")["id"]
    file = cloud.hosts["host1"].guests()[server_id]
    (cloud.hosts["host2"].folder / "guests" / f"{server_id}.json").write_text(json.dumps(file))
    with pytest.raises(AssertionError, match="Two guests"):
        checks.one_guest_runs_at_most(cloud)
    with pytest.raises(AssertionError, match="Only among guests"):
        checks.at_rest(cloud, History())
