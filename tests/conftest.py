import contextlib
import gc

import pytest

pytest_plugins = ["tests.tiers", "tests.parts"]
pytest.register_assert_rewrite("harness")

from harness import Cloud  # noqa: E402
from harness.databases import private_mariadb  # noqa: E402


def pytest_collection_finish():
    # Otherwise the collector scans every imported module again and again, which slows the simulator.
    gc.freeze()
    gc.set_threshold(20_000)


@contextlib.contextmanager
def _clouds(tmp_path_factory):
    with contextlib.ExitStack() as stack:

        def start(*arguments, config=""):
            return stack.enter_context(Cloud(tmp_path_factory.mktemp("up") / "cloud", *arguments, config=config))

        yield start


@pytest.fixture
def start_cloud(tmp_path_factory, starts_processes):
    """`start_cloud("--hosts", 3, config="...")` gives a ready Cloud, which ends with the test."""
    with _clouds(tmp_path_factory) as start:
        yield start


@pytest.fixture(scope="module")
def start_module_cloud(tmp_path_factory, starts_processes):
    """The same, for fixtures that last a module."""
    with _clouds(tmp_path_factory) as start:
        yield start


@pytest.fixture(scope="session")
def cloud(tmp_path_factory, starts_processes):
    """Two fake hosts in one cell, shared by all tests: leave its hosts as they were, and expect others' servers."""
    with _clouds(tmp_path_factory) as start:
        yield start("--hosts", 2)


@pytest.fixture(scope="session")
def mariadb(tmp_path_factory, starts_real_services):
    """`mariadb.fresh_url()` gives an empty database."""
    with private_mariadb(tmp_path_factory.mktemp("mariadb")) as databases:
        yield databases
