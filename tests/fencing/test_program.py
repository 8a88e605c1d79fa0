"""ClusterLabs' own fence_dummy, and programs that misbehave."""

import pytest

from harness import until
from harness.machine import is_alive, require_programs
from tests.fencing.conftest import PASSWORD, deadline
from wharfinger.common.fence_agent import DeviceError

pytestmark = pytest.mark.real


@pytest.fixture
def dummy(device, tmp_path):
    (program,) = require_programs("fence_dummy", package="fence-agents")
    (tmp_path / "power").write_text("on")
    return lambda **settings: device(agent="program", program=program, status_file=tmp_path / "power", **settings)


@pytest.fixture
def script(device, tmp_path):
    def make(text, **settings):
        (path := tmp_path / "fence_mine").write_text(f"#!/bin/sh\ncd {tmp_path}\n{text}\n")
        path.chmod(0o755)
        return device(agent="program", program=path, **settings)

    return make


def test_the_power_is_read_and_cut(dummy, tmp_path):
    outlet = dummy()
    assert (outlet.is_off(deadline()), (tmp_path / "power").read_text()) == (False, "on")
    outlet.power_off(deadline())
    assert (outlet.is_off(deadline()), (tmp_path / "power").read_text()) == (True, "off")


def test_a_setting_that_the_program_ignores_is_an_error_that_does_not_show_its_value(dummy):
    with pytest.raises(DeviceError, match=r"does not accept the setting `pasword`\.$"):
        dummy(pasword=PASSWORD).is_off(deadline())


@pytest.mark.parametrize("text", ["if then", "exit 2", "echo 'Status: OFF'; exit 1", "kill -9 $$"])
def test_a_broken_program_never_reads_as_off(script, text):
    with pytest.raises(DeviceError, match="ended with status"):
        script(text).is_off(deadline())


def test_a_program_that_is_missing_is_named(device, tmp_path):
    with pytest.raises(DeviceError, match="No such file"):
        device(agent="program", program=tmp_path / "missing").is_off(deadline())


def test_the_settings_go_only_to_its_input_and_no_secret_comes_back(script, tmp_path, monkeypatch):
    monkeypatch.setenv("OS_API_DATABASE__CONNECTION", "the conductor's own")
    outlet = script('echo "$@" > rest; env >> rest; tee input | grep password >&2; exit 1', plug=7, password=PASSWORD)
    with pytest.raises(DeviceError, match=r"status 1: password=\*\*\*\.$"):
        outlet.power_off(deadline())
    assert (tmp_path / "input").read_text() == f"plug=7\npassword={PASSWORD}\naction=off\n"
    rest = (tmp_path / "rest").read_text()
    assert "conductor's own" not in rest
    assert PASSWORD not in rest + outlet.identity


def test_a_program_that_hangs_is_killed_with_its_children(script, tmp_path):
    outlet = script("sleep 600 & echo $! > child; wait")

    def starts_its_child():
        with pytest.raises(DeviceError, match="did not answer"):
            outlet.power_off(deadline(0.5))
        return (tmp_path / "child").exists() and (tmp_path / "child").read_text()

    child = int(until(starts_its_child))
    until(lambda: not is_alive(child))
