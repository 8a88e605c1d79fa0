import contextlib
import time

import pytest

from harness import free_ports
from harness.machine import spawn
from harness.venvs import cached_venv
from tests.simulator.api.fixtures import package_clouds, real_time_afterwards, share_cloud, start_cloud
from wharfinger.common.fence_agent import Deadline
from wharfinger.conductor.fencing.devices import read_devices

PASSWORD = "s3cr #t%(x)s=;'$\u00e4"


def deadline(seconds=60):
    return Deadline(time.monotonic, time.monotonic(), seconds)


def write(path, text):
    path.write_bytes(text if isinstance(text, bytes) else text.encode())
    path.chmod(0o640)


def section(host, **settings):
    return f"[{host}]\n" + "".join(f"{name} = {value}\n" for name, value in settings.items() if value is not None)


@pytest.fixture
def folder(tmp_path):
    (path := tmp_path / "fence-devices").mkdir(0o750)
    return path


@pytest.fixture
def device(folder):
    """Makes a device as the conductor does, from a file."""

    def make(**settings):
        write(folder / "host1.conf", section("host1", **settings))
        devices = read_devices(folder)
        assert not (devices.refused)
        assert not (devices.unreadable)
        return devices.by_host["host1"]

    return make


@pytest.fixture(scope="session")
def emulators(starts_real_services):
    return cached_venv("bmc-emulators", ["sushy-tools>=2.2,<3", "pyghmi>=1.6,<2"])


@pytest.fixture(scope="module")
def port():
    with free_ports() as first:
        yield first


@contextlib.contextmanager
def serving(command, log):
    process = spawn(command, log)
    try:
        yield process
    finally:
        process.kill()
        process.wait()
