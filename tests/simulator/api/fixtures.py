"""Fixtures for tests that run on either back end. A folder's conftest.py imports them.

A test gets a SimulatedCloud, unless its tier is `process` or `real`. `--real-processes` raises it to `process`.
"""

import contextlib
import functools
import sys

import pytest

from harness import Cloud
from tests import tiers
from tests.simulator.api.cloud import SimulatedCloud
from tests.simulator.simulation import memory_folder


class Clouds(contextlib.ExitStack):
    def __init__(self, tmp_path_factory):
        super().__init__()
        self._folders = tmp_path_factory
        self._shared = {}

    def start(self, tier, *arguments, config=""):
        if tier >= tiers.Tier.PROCESS:
            return self.enter_context(Cloud(self._folders.mktemp("up") / "cloud", *arguments, config=config))
        return self.enter_context(SimulatedCloud(self.enter_context(memory_folder()), *arguments, config=config))

    def share(self, tier, *arguments, config=""):
        sys.audit("tests.shared_cloud", *arguments)
        key = tier >= tiers.Tier.PROCESS, arguments, config
        if key not in self._shared:
            self._shared[key] = self.start(tier, *arguments, config=config)
        cloud = self._shared[key]
        if isinstance(cloud, SimulatedCloud):
            # Otherwise the first request would change the clock, perhaps in the middle of an `until`.
            cloud.use()
        return cloud


@pytest.fixture(autouse=True)
def real_time_afterwards():
    yield
    SimulatedCloud.release()


@pytest.fixture
def start_cloud(request, tmp_path_factory, starts_either_back_end):
    """`start_cloud("--hosts", 3, config="...")` gives a ready cloud, which ends with the test."""
    with Clouds(tmp_path_factory) as clouds:
        yield functools.partial(clouds.start, tiers.of(request.node))


@pytest.fixture(scope="package")
def package_clouds(tmp_path_factory):
    with Clouds(tmp_path_factory) as clouds:
        yield clouds


@pytest.fixture
def share_cloud(request, package_clouds, starts_either_back_end):
    """Like `start_cloud`, but the folder's tests that pass the same arguments get the same cloud."""
    return functools.partial(package_clouds.share, tiers.of(request.node))
