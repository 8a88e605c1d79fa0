import contextlib

import pytest

from harness.drivers.hosts import Hosts
from tests.drivers.all_sandboxes import SANDBOXES, as_params
from tests.drivers.volumes import FileVolumes


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Each file of the contract suite starts new sandboxes, so CI runs only the first file on real ones."""
    for item in items:
        if item.path.name.startswith("test_contract_") and item.get_closest_marker("real"):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="module", params=as_params(SANDBOXES))
def shared_hosts(request, tmp_path_factory):
    with request.param(tmp_path_factory.mktemp(request.param.name)) as sandbox, contextlib.ExitStack() as stack:
        yield Hosts(sandbox, stack)


@pytest.fixture
def hosts(shared_hosts):
    yield shared_hosts
    shared_hosts.clear()


@pytest.fixture
def sandbox(hosts):
    """Each driver's sandbox in turn, unless the test's file has a `sandbox` of its own."""
    return hosts.first


@pytest.fixture
def store():
    with contextlib.closing(FileVolumes()) as volumes:
        yield volumes
