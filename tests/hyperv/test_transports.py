"""The two ways to a host: WinRM through pypsrp, and a command's input and output."""

import contextlib
import logging
import random
import shlex
import subprocess

import pytest

from harness.certificates import CertificateAuthority
from harness.drivers.sandbox import new_guest
from tests.hyperv import powershell
from tests.hyperv.sandbox import HypervStandInSandbox
from tests.hyperv.winrm_server import WinRm
from wharfinger.common.errors import SetupError
from wharfinger.common.model import Power
from wharfinger.drivers.base import HypervisorUnavailable
from wharfinger.drivers.hyperv import files, script_text
from wharfinger.drivers.hyperv.command import CommandSession
from wharfinger.drivers.hyperv.driver import open_transport
from wharfinger.drivers.hyperv.host import Host
from wharfinger.drivers.hyperv.transport import SessionTimeout

pytestmark = pytest.mark.real

PASSWORD = "correct horse"
AWKWARD = "\"'; $(throw 1) `n _x000A_ <&> \\ \n é 漢 😀"


@pytest.fixture
def sandbox(tmp_path):
    return HypervStandInSandbox(tmp_path)


@pytest.fixture
def winrm(sandbox, tmp_path, monkeypatch):
    (tmp_path / "users").write_text(f"CLOUD:admin:{PASSWORD}\n")
    monkeypatch.setenv("NTLM_USER_FILE", str(tmp_path / "users"))
    for name in ("ours", "theirs"):
        CertificateAuthority().write_host_files(tmp_path / name)
    with WinRm(sandbox.machine, tmp_path / "ours") as server:
        yield server


def over_winrm(sandbox, server, **changes):
    login = {"username": r"CLOUD\admin", "password": PASSWORD, "cafile": sandbox.folder / "ours" / "ca-cert.pem"}
    options = {"transport": "winrm", "address": "127.0.0.1", "port": server.server_port, **login, **changes}
    return contextlib.closing(sandbox.make_driver(hyperv=options))


def host_of(driver):
    given = driver.context.conf.hyperv
    return contextlib.closing(Host(open_transport(given), given.address, given.path))


def echo(host, text):
    return host.run_text(script_text.wrap_step("$Request.text"), "echo", text=text)


def test_an_image_reaches_the_host_over_winrm_and_no_secret_reaches_the_log(sandbox, winrm, caplog):
    caplog.set_level(logging.DEBUG)
    data = random.Random(1).randbytes(2**20).ljust(3 * 2**20, b"\0")
    guest, spec = new_guest(), sandbox.spec(image=sandbox.images.add(data))
    with over_winrm(sandbox, winrm) as driver:
        driver.spawn(guest, "node", spec)
        assert driver.power(guest) is Power.RUNNING
    (base,) = sandbox.machine.root.glob("images/*.vhdx")
    subprocess.run(["qemu-img", "convert", "-f", "vhdx", base, sandbox.folder / "arrived"], check=True)
    assert (sandbox.folder / "arrived").read_bytes() == data
    assert not winrm.shells
    assert [record.name for record in caplog.records if record.name.startswith(("pypsrp", "spnego"))] == []
    assert PASSWORD not in caplog.text


@pytest.mark.slow
def test_text_and_files_come_back_whole_over_winrm_and_an_expired_shell_is_replaced(sandbox, winrm):
    data = random.Random(2).randbytes(2**20 + 1)
    (sandbox.folder / "file").write_bytes(data)
    with over_winrm(sandbox, winrm) as driver, host_of(driver) as host:
        assert b"".join(files.fetch(host, (str(sandbox.folder), "file"))) == data
        winrm.end_shells()
        assert echo(host, AWKWARD) == AWKWARD


@pytest.mark.parametrize("fault", ["unknown authority", "other authority", "other name"])
def test_a_host_whose_certificate_is_not_trusted_is_sent_nothing(sandbox, winrm, fault):
    changes = {
        "unknown authority": {"cafile": ""},
        "other authority": {"cafile": sandbox.folder / "theirs" / "ca-cert.pem"},
        "other name": {"address": "localhost"},
    }
    with over_winrm(sandbox, winrm, **changes[fault]) as driver, pytest.raises(HypervisorUnavailable) as failure:
        driver.nodes()
    assert ("match" if fault == "other name" else "CERTIFICATE_VERIFY_FAILED") in str(failure.value)
    assert winrm.requests == 0


def test_a_wrong_password_is_told_and_not_shown(sandbox, winrm):
    with over_winrm(sandbox, winrm, password="wrong horse") as driver, pytest.raises(HypervisorUnavailable) as failure:
        driver.guests()
    assert "Failed to authenticate" in str(failure.value)
    assert "horse" not in str(failure.value)
    assert winrm.requests
    assert not winrm.shells


def test_the_command_transport_drives_a_pwsh_of_its_own_past_a_banner(sandbox, monkeypatch):
    for name, value in powershell.variables().items():
        monkeypatch.setenv(name, value)
    login = shlex.join(["sh", "-c", 'printf "Welcome to $0"; exec "$@"', "{address}", powershell.program()])
    driver = sandbox.make_driver(hyperv={"command": login.replace("$", "$$")})
    with contextlib.closing(driver), host_of(driver) as host:
        assert [echo(host, text) for text in (AWKWARD, AWKWARD * 20_000)] == [AWKWARD, AWKWARD * 20_000]


def test_a_command_that_fails_has_its_complaint_told(sandbox):
    failure = pytest.raises(HypervisorUnavailable, match=r"host1 does not answer.*No route to host")
    with contextlib.closing(sandbox.make_driver()) as driver, sandbox.machine.switched("unreachable"), failure:
        driver.nodes()


def test_a_command_that_hangs_is_given_up():
    with contextlib.closing(CommandSession(["sleep", "600"])) as session, pytest.raises(SessionTimeout):
        session.run("", "x" * 2**20, timeout=0.1)


WINRM = {"transport": "winrm", "username": "u", "password": "p"}


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"address": "-oProxyCommand=x"}, "address must be"),
        ({"address": "host/path"}, "address must be"),
        ({"path": "Wharfinger"}, "path must be"),
        ({"path": r"\\server\share"}, "path must be"),
        ({"path": r"D:\VMs [new]"}, "path must be"),
        ({"path": "D:\\" + "x" * 58}, "at most 60"),
        ({"command": "no-such-program {address}"}, "installed"),
        ({"vswitch_networks": ""}, "all reach each other"),
        ({"command": "sh"}, "must have {address}"),
        ({"command": "sh '{address}"}, "cannot be read"),
        (WINRM | {"password": ""}, "username and password"),
        (WINRM | {"cafile": "/dev/null"}, "cafile cannot be used"),
    ],
)
def test_options_that_can_never_work_are_refused_at_the_start(sandbox, options, complaint):
    with pytest.raises(SetupError, match=complaint):
        sandbox.make_driver(hyperv=options)
