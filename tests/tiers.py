"""A pytest plugin that marks each test with its cost, and fails a test that starts something more expensive.

A test's tier is the highest of its marks and of the `starts_*` fixtures that it uses, directly or through others.
"""

import enum
import os
import sys
import sysconfig
from pathlib import Path

import pytest


class Tier(enum.IntEnum):
    # Only code in the test's own process. Threads, loopback sockets and SQLite are allowed.
    PURE = 0
    # The simulator.
    SIMULATOR = 1
    # Programs of this Python environment, such as `wharfinger up` with the fake driver.
    PROCESS = 2
    # Programs from a system package, such as MariaDB, RabbitMQ, libvirtd or Ceph.
    REAL = 3

    @property
    def mark(self):
        return self.name.lower()


FIXTURES = {
    "starts_simulator": Tier.SIMULATOR,
    "starts_either_back_end": Tier.SIMULATOR,
    "starts_processes": Tier.PROCESS,
    "starts_real_services": Tier.REAL,
}
# Every Linux system has these.
BASIC_PROGRAMS = {"bash", "git", "sh", "uptime"}
# Python's own library runs these to describe the machine.
IGNORED_PROGRAMS = {"ldconfig", "uname"}
# With these, `wharfinger up` starts real services itself.
REAL_ARGUMENTS = {"--distributed", "libvirt"}
# These cannot be imported without libvirt's Python module, so all their tests are in the tier `real`.
NEEDS_LIBVIRT_TO_IMPORT = {
    Path(__file__).parent / name
    for name in (
        "daemons/test_privileges.py",
        "drivers/libvirt/devices/test_file_shares.py",
        "drivers/libvirt/devices/test_volume_kinds.py",
        "drivers/libvirt/devices/test_volumes.py",
        "drivers/libvirt/test_crashes.py",
        "drivers/libvirt/test_guest_hardware.py",
        "drivers/libvirt/test_hardware_record.py",
        "drivers/libvirt/test_monitoring.py",
        "drivers/libvirt/test_usage_limits.py",
        "drivers/test_properties.py",
    )
}


@pytest.fixture(scope="session")
def starts_simulator():
    pass


@pytest.fixture(scope="session")
def starts_either_back_end():
    """The simulator or, with --real-processes, `wharfinger up`."""


@pytest.fixture(scope="session")
def starts_processes():
    pass


@pytest.fixture(scope="session")
def starts_real_services():
    pass


def of(item):
    if item.path in NEEDS_LIBVIRT_TO_IMPORT:
        return Tier.REAL
    marked = [tier for tier in Tier if item.get_closest_marker(tier.mark)]
    return max([Tier.PURE, *marked, *(FIXTURES[name] for name in item.fixturenames if name in FIXTURES)])


def pytest_addoption(parser):
    parser.addoption(
        "--real-processes",
        action="store_true",
        help="select the tests that usually get a simulated cloud, and give them a real `wharfinger up`",
    )


def pytest_configure(config):
    config.pluginmanager.register(guard := _Guard())
    sys.addaudithook(guard.audit)


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    """This runs before `-m` selects the tests."""
    if config.getoption("--real-processes"):
        chosen = {item for item in items if "starts_either_back_end" in item.fixturenames and of(item) < Tier.PROCESS}
        config.hook.pytest_deselected(items=[item for item in items if item not in chosen])
        items[:] = [item for item in items if item in chosen]
        for item in items:
            item.add_marker(Tier.PROCESS.mark)
    if unsuited := {item for item in items if item.get_closest_marker("only_simulated") and of(item) >= Tier.PROCESS}:
        config.hook.pytest_deselected(items=list(unsuited))
        items[:] = [item for item in items if item not in unsuited]
    for item in items:
        item.add_marker(of(item).mark)
    return (yield)


class _Guard:
    """Sees each process and simulator that is started, through Python's audit events."""

    def __init__(self):
        self._test = None
        self._fixtures_in_setup = []
        # The most expensive thing that each live fixture has started. Later tests share it without starting it.
        self._started_by = {}
        self._failure = None

    def audit(self, event, arguments):
        if self._test is None:
            return
        if event == "tests.simulator.start":
            self._started(Tier.SIMULATOR, "the simulator")
        elif event == "tests.shared_cloud":
            self._started(Tier.REAL if "--distributed" in arguments else Tier.SIMULATOR, "a shared cloud")
        elif event == "harness.missing":
            self._started(Tier.REAL, "something that is not installed")
        elif event in ("subprocess.Popen", "os.posix_spawn"):
            program, command = os.fsdecode(arguments[0]), arguments[1]
            if Path(program).name not in IGNORED_PROGRAMS:
                self._started(_tier_of_command(program, command), program)
        elif event in ("os.fork", "os.forkpty", "os.system"):
            self._started(Tier.PROCESS, "a process")

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(self, fixturedef):
        self._fixtures_in_setup.append(fixturedef)
        try:
            return (yield)
        finally:
            self._fixtures_in_setup.pop()

    def pytest_fixture_post_finalizer(self, fixturedef):
        self._started_by.pop(fixturedef, None)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_setup(self, item):
        self._test, self._failure = item, None
        return (yield)

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item):
        # pytest has no public way to tell which of several fixtures with one name a test has received.
        for fixture in item._request._fixture_defs.values():
            if fixture in self._started_by:
                self._require(*self._started_by[fixture])
        try:
            return (yield)
        finally:
            # The code under test may have caught it, or it was raised on another thread.
            if self._failure:
                pytest.fail(self._failure, pytrace=False)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_teardown(self):
        # The fixtures that end now may belong to earlier tests.
        self._test = None

    def _started(self, tier, what):
        for fixture in self._fixtures_in_setup[-1:]:
            self._started_by[fixture] = max((tier, what), self._started_by.get(fixture, (Tier.PURE, "")))
        self._require(tier, what)

    def _require(self, tier, what):
        if (actual := of(self._test)) < tier:
            self._failure = (
                f"This test is in the tier `{actual.mark}`, but starts {what}. Mark it with `{tier.mark}`, or let its "
                "fixture use one of the `starts_*` fixtures of tests/tiers.py."
            )
            pytest.fail(self._failure)


def _tier_of_command(program, command):
    path = Path(program)
    is_ours = path.parent == Path(sysconfig.get_path("scripts")) or program == sys.executable
    if (is_ours or path.name in BASIC_PROGRAMS) and not ("up" in command and REAL_ARGUMENTS & set(map(str, command))):
        return Tier.PROCESS
    return Tier.REAL
