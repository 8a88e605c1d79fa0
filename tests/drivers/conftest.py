import contextlib

import pytest

from harness.drivers.hosts import Hosts
from tests.drivers.all_beds import BEDS, as_params
from tests.drivers.volumes import FileVolumes


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Each file of the contract suite starts its beds afresh, so the quick tests run only the first on real ones."""
    for item in items:
        if item.path.name.startswith("test_contract_") and item.get_closest_marker("real"):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="module", params=as_params(BEDS))
def shared_hosts(request, tmp_path_factory):
    with request.param(tmp_path_factory.mktemp(request.param.name)) as bed, contextlib.ExitStack() as stack:
        yield Hosts(bed, stack)


@pytest.fixture
def hosts(shared_hosts):
    yield shared_hosts
    shared_hosts.clear()


@pytest.fixture
def bed(hosts):
    """Each driver's bed in turn, unless the test's file has a `bed` of its own."""
    return hosts.first


@pytest.fixture
def store():
    with contextlib.closing(FileVolumes()) as volumes:
        yield volumes
