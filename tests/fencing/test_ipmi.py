"""The real ipmitool against pyghmi's BMC."""

import subprocess

import pytest

from harness import until
from harness.machine import require_programs
from harness.venvs import module_command
from tests.fencing.conftest import PASSWORD, deadline, serving
from wharfinger.common.fence_agent import DeviceError

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def power(emulators, port, tmp_path_factory):
    require_programs("ipmitool", package="ipmitool")
    folder = tmp_path_factory.mktemp("bmc")
    (folder / "password").write_text(PASSWORD)
    command = [*module_command(emulators, "tests.fencing.bmc"), port, folder / "password", folder / "power"]
    with serving(command, folder / "log"):
        until((folder / "power").exists)
        yield folder / "power"


@pytest.fixture
def ipmi(device, power, port):
    power.write_text("on")
    usual = {"address": "127.0.0.1", "port": port, "username": "admin", "password": PASSWORD, "cipher_suite": 3}
    return lambda **settings: device(agent="ipmi", **usual | settings)


def test_the_power_is_read_and_cut_with_no_password_in_any_argument(ipmi, power, monkeypatch):
    commands, run = [], subprocess.run
    monkeypatch.setattr(
        subprocess, "run", lambda command, **options: commands.append(command) or run(command, **options)
    )
    bmc = ipmi()
    assert (bmc.is_off(deadline()), power.read_text()) == (False, "on")
    bmc.power_off(deadline())
    assert (bmc.is_off(deadline()), power.read_text()) == (True, "off")
    assert len(commands) == 3
    assert not any(PASSWORD in argument for command in commands for argument in command)


def test_a_wrong_password_is_an_error_and_not_a_reading(ipmi, power):
    bmc = ipmi(password="not-this-one")
    for call in (bmc.is_off, bmc.power_off):
        with pytest.raises(DeviceError, match="Unable to establish IPMI v2"):
            call(deadline())
    assert power.read_text() == "on"


def test_a_device_that_does_not_answer_is_given_up_at_the_deadline(ipmi, port):
    with pytest.raises(DeviceError, match=r"did not answer within 0\.5 s"):
        ipmi(port=port + 1).is_off(deadline(0.5))
