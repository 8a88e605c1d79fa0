"""Schedulers and conductors in the service list."""

import datetime
import time

import pytest

from harness import until
from tests.api.helpers import refusal

ALL_UP = {"nova-scheduler": "up", "nova-conductor": "up"}


def listed(cloud, query="", **options):
    services = cloud.admin.compute.read(f"/os-services?{query}", **options)["services"]
    return {service["binary"]: service for service in services if service["binary"] != "nova-compute"}


def states(cloud):
    return {binary: service["state"] for binary, service in listed(cloud).items()}


def test_they_are_listed_as_nova_lists_them(cloud):
    compute = cloud.admin.compute
    until(lambda: states(cloud) == ALL_UP)
    scheduler, host = listed(cloud)["nova-scheduler"], compute.read("/os-services?host=host1")["services"][0]
    assert scheduler.keys() == host.keys()
    assert (scheduler["host"], scheduler["zone"], scheduler["status"]) == ("scheduler", "internal", "enabled")
    assert list(listed(cloud, "binary=nova-conductor")) == list(listed(cloud, "host=conductor")) == ["nova-conductor"]
    numbers = [service["id"] for service in compute.read("/os-services", version="2.52")["services"]]
    assert len(set(map(int, numbers))) == len(numbers) == 4

    zones = {zone["zoneName"]: zone for zone in compute.read("/os-availability-zone/detail")["availabilityZoneInfo"]}
    assert zones["internal"]["hosts"]["scheduler"]["nova-scheduler"]["available"] is True
    assert "internal" not in compute.get("/os-availability-zone").text
    hosts = compute.read("/os-hosts?zone=internal", version="2.42")["hosts"]
    assert {host["service"] for host in hosts} == {"scheduler", "conductor"}


def test_one_cannot_be_updated_and_returns_after_a_delete(cloud):
    compute = cloud.admin.compute
    until(lambda: states(cloud) == ALL_UP)
    path, named = (
        f"/os-services/{listed(cloud)['nova-conductor']['id']}",
        {"host": "conductor", "binary": "nova-conductor"},
    )
    for reply in (
        compute.put(path, {"status": "disabled"}),
        compute.put("/os-services/disable", named, version="2.52"),
    ):
        assert "Only nova-compute services can be updated" in refusal(reply, 400)
    refusal(cloud.demo.compute.delete(path), 403)
    compute.delete(path, expect=204)
    until(lambda: states(cloud) == ALL_UP)


@pytest.fixture(
    params=[
        pytest.param("simulated", marks=pytest.mark.only_simulated),
        pytest.param("distributed", marks=[pytest.mark.real, pytest.mark.slow]),
    ]
)
def pausable(request, start_cloud):
    return start_cloud("--hosts", 1, *["--distributed"] * (request.param == "distributed"))


def test_each_is_down_exactly_while_it_hangs(pausable):
    cloud = pausable
    until(lambda: states(cloud) == ALL_UP)
    with cloud.paused("scheduler"):
        until(lambda: states(cloud) == ALL_UP | {"nova-scheduler": "down"})
        number = listed(cloud, version="2.52")["nova-scheduler"]["id"]
        cloud.admin.compute.delete(f"/os-services/{number}", version="2.52", expect=204)
        assert list(states(cloud)) == ["nova-conductor"]
    until(lambda: states(cloud) == ALL_UP)

    with cloud.paused("conductor"):
        # Nobody records the scheduler's heartbeats now.
        until(lambda: states(cloud)["nova-conductor"] == "down" and seconds_silent(cloud) > 10)
        assert states(cloud)["nova-scheduler"] == "up"
        with cloud.paused("scheduler"):
            assert set(states(cloud).values()) == {"down"}
    until(lambda: states(cloud) == ALL_UP)


def seconds_silent(cloud):
    heard_at = datetime.datetime.fromisoformat(f"{listed(cloud)['nova-scheduler']['updated_at']}Z")
    return time.time() - heard_at.timestamp()
