"""Filters and weighers from other packages: the example in the manual, and one that is badly written."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from stevedore.extension import ExtensionManager

from harness.cloud import Cloud
from tests.scheduler.world import World, request
from wharfinger.common.errors import SetupError, Unreachable
from wharfinger.common.protocol.messages import Failure, Place
from wharfinger.scheduler import plugin_loading
from wharfinger.scheduler.options import OPTIONS

MANUAL = (Path(__file__).parents[2] / "docs/operator/scheduler.md").read_text()
EXAMPLE = dict(re.findall(r"```(\w+)\n(.*?)```", MANUAL, re.DOTALL))

FAULTY = """
from wharfinger.scheduler.plugins import Filter, Weigher

class MoodyFilter(Filter):
    def passes(self, host, request):
        return {"good": True}[request.flavor.extra_specs.get("faulty:filter", "good")]

    def shortlist(self, request):
        return 7 if "faulty:shortlist" in request.flavor.extra_specs else None

class MoodyWeigher(Weigher):
    def weigh(self, hosts, request):
        answers = {None: None, "short": [1.0], "nan": [float("nan")] * len(hosts)}
        return answers[request.flavor.extra_specs.get("faulty:weigher")]
"""
FAULTY_PROJECT = """
[project]
name = "faulty"
version = "1.0"
[project.entry-points."wharfinger.scheduler.filters"]
MoodyFilter = "faulty:MoodyFilter"
NotAFilter = "faulty:MoodyWeigher"
AbsentFilter = "faulty.absent:Filter"
[project.entry-points."wharfinger.scheduler.weighers"]
MoodyWeigher = "faulty:MoodyWeigher"
"""


@pytest.fixture(scope="module")
def site_packages(tmp_path_factory, starts_processes):
    folder = tmp_path_factory.mktemp("plugins")
    packages = {"racks": (EXAMPLE["python"], EXAMPLE["toml"]), "faulty": (FAULTY, FAULTY_PROJECT)}
    for name, (module, project) in packages.items():
        (folder / name).mkdir()
        (folder / name / f"{name}.py").write_text(module)
        (folder / name / "pyproject.toml").write_text(project)
    install = [sys.executable, "-m", "pip", "install", "--no-index", "--no-build-isolation", "--no-cache-dir"]
    subprocess.run([*install, "--target", folder / "site", *(folder / name for name in packages)], check=True)
    return folder / "site"


@pytest.fixture
def world_with(site_packages, tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(site_packages)
    monkeypatch.setattr(ExtensionManager, "ENTRY_POINT_CACHE", {})
    return lambda settings: World(tmp_path, f"[filter_scheduler]\n{settings}")


def test_a_running_cloud_schedules_with_the_example_and_outlives_a_plugin_that_raises(site_packages, tmp_path):
    cloud = Cloud(tmp_path / "cloud", "--hosts", "4", config=EXAMPLE["ini"].rstrip() + ", MoodyFilter\n")
    try:
        admin = cloud.start(env={"PYTHONPATH": str(site_packages)}).admin
        rack = admin.compute.post("/os-aggregates", {"aggregate": {"name": "b"}}, expect=200).json()["aggregate"]
        actions = [{"add_host": {"host": name}} for name in ("host2", "host3")]
        for action in *actions, {"set_metadata": {"metadata": {"rack": "b"}}}:
            admin.compute.post(f"/os-aggregates/{rack['id']}/action", action, expect=200)
        for name in "host3", "host4":
            path = f"/resource_providers/{cloud.providers()[name]}/traits"
            traits = admin.placement.read(path)
            admin.placement.put(path, traits | {"traits": [*traits["traits"], "STORAGE_DISK_SSD"]}, expect=200)
        for flavor_id, specs in ("1", {"racks:rack": "b"}), ("2", {"faulty:filter": "bad"}):
            admin.compute.post(f"/flavors/{flavor_id}/os-extra_specs", {"extra_specs": specs}, expect=200)

        failed = admin.wait_for(admin.create(flavorRef="2"), "ERROR")
        assert "The scheduler plugin MoodyFilter failed." in failed["fault"]["message"]
        assert "KeyError: 'bad'" in cloud.logs()
        assert [admin.boot()["OS-EXT-SRV-ATTR:host"] for _ in range(3)] == ["host3"] * 3
    finally:
        cloud.close()


def test_a_plugin_has_options_of_its_own(world_with):
    world = world_with("enabled_filters = RackFilter\nssd_weight_multiplier = -5")
    world.add("a1", "b1")
    world.add("a2", "b2", traits=("STORAGE_DISK_SSD",), MEMORY_MB=8192)
    world.aggregate("b1", "b2", rack="b")
    assert world.ranking(request(extra_specs={"racks:rack": "b"})) == ["b1", "b2"]


@pytest.mark.parametrize(
    ("key", "mood", "name"),
    [
        ("filter", "bad", "MoodyFilter"),
        ("shortlist", "bad", "MoodyFilter"),
        *(("weigher", mood, "MoodyWeigher") for mood in ("bad", "short", "nan")),
    ],
)
def test_a_plugin_that_misbehaves_fails_one_server_and_not_its_batch(world_with, key, mood, name):
    world = world_with("enabled_filters = MoodyFilter\nweight_classes = nova.scheduler.weights.all_weighers")
    world.add("a", "b")
    failed, placed = world.place(request(extra_specs={f"faulty:{key}": mood}), request())
    assert failed.reason == f"No valid host was found. The scheduler plugin {name} failed."
    assert (failed.node_ids, failed.worth_waiting, len(placed.node_ids)) == ((), False, 2)


def test_a_plugin_is_not_blamed_when_the_database_goes_away_under_it(world_with, monkeypatch):
    world = world_with("enabled_filters = NumInstancesFilter\nweight_classes = nova.scheduler.weights.ram.RAMWeigher")
    world.add("a")
    reads = [world.database.read]

    def read_once(work):
        if not reads:
            raise Unreachable("The database is away.")
        return reads.pop()(work)

    with monkeypatch.context() as patch:
        patch.setattr(world.database, "read", read_once)
        assert world.scheduler.answer(Place((request(),))) == Failure("The database is away.")
    assert world.ranking(request()) == ["a"]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("RakFilter", "RakFilter is not installed.*RackFilter"),
        ("NotAFilter", "it is not a Filter"),
        ("AbsentFilter", "AbsentFilter cannot be loaded: No module named"),
    ],
)
def test_the_scheduler_refuses_to_start_with_a_filter_that_it_cannot_use(world_with, name, words):
    with pytest.raises(SetupError, match=words):
        world_with(f"enabled_filters = {name}")


def test_the_manual_lists_every_plugin_and_option():
    plugins = [
        ExtensionManager(kind).entry_points_names() for kind in (plugin_loading.FILTERS, plugin_loading.WEIGHERS)
    ]
    assert all(plugins)
    names = [*plugins[0], *plugins[1], *(option.name for option in OPTIONS)]
    assert [name for name in names if not re.search(rf"[` ]{name}`", MANUAL)] == []
