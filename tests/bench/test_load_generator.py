"""The load generator, on a small cloud. These tests check what it counts, and no duration."""

import pytest

from bench.load.client import first_image_id, login
from bench.load.phases import Recorder, Usage, cost_per_task, percentile_ms
from bench.load.placement import PlacementScenarios
from bench.load.servers import Servers, life_cycle


@pytest.fixture(scope="module")
def cloud(start_module_cloud):
    return start_module_cloud("--hosts", 1)


@pytest.fixture
def services(cloud):
    return login(cloud.dir / "clouds.yaml", "wharfinger")


@pytest.fixture
def servers(services):
    return Servers(services["compute"], first_image_id(services["image"]), "1", poll=0.01)


def test_servers_are_booted_listed_and_deleted(cloud, servers):
    recorder = Recorder(2)
    life_cycle(recorder, servers, 3, lists=2)
    phases = recorder.phases
    done = {name: phase.done for name, phase in phases.items()}
    assert done == {"boot": 3, "show": 100, "detail": 2, "index": 2, "delete": 3}
    assert phases["detail"].items == 3
    assert min(phases["boot"].polls, phases["delete"].polls) >= 3
    assert cloud.admin.servers() == []


def test_a_failed_boot_is_an_error_and_is_not_counted_as_done(cloud, servers):
    recorder = Recorder(2)
    with cloud.hosts["host1"].switched("fail/spawn"):
        life_cycle(recorder, servers, 2)
    boot = recorder.phases["boot"]
    assert (boot.done, boot.per_s, boot.errors) == (0, 0, {"ERROR": 2})
    assert cloud.admin.servers() == []


def test_the_placement_scenarios_delete_what_they_create(cloud, services):
    before, recorder = cloud.providers(), Recorder(2)
    with PlacementScenarios(recorder, services["placement"]) as scenarios:
        scenarios.candidates(12, repeat=1)
        scenarios.nested(devices=3, groups=2, repeat=1)
        scenarios.claims(5, providers=2)
    assert {name: phase.items for name, phase in recorder.phases.items() if phase.items} == {
        "limit_1000": 12 + len(before),
        "limit_10": 10,
        "nested": 3 * 2,
    }
    assert recorder.phases["claims"].done == 5
    assert cloud.providers() == before


def test_percentiles_are_by_nearest_rank():
    assert [percentile_ms([0.004, 0.001, 0.003, 0.002], percent) for percent in (50, 99)] == [2, 4]


def test_a_cost_is_the_increase_in_usage_for_each_task():
    before, after = Usage({"api": 100, "mariadb": 50}, 1000), Usage({"api": 140, "mariadb": 70}, 1030)
    assert cost_per_task(before, after, 4) == Usage({"api": 10, "mariadb": 5, "total": 15}, 7.5)
