"""The systemd files, by systemd's own offline tools. No unit is started."""

import configparser
import contextlib
import json
import os
import shlex
import shutil
import signal
import subprocess
from pathlib import Path

import pytest

from harness import require_programs, script
from tests.daemons.helpers import KINDS, ROOT
from wharfinger.common.config import options
from wharfinger.common.service.signals import EXIT_SETUP

UNITS = ROOT / "etc" / "systemd"
# On systemd's scale from 0 to 100, where a unit with no hardening has 96.
MOST_EXPOSURE = 20


def run(program, *arguments):
    command = [*require_programs(program, package="systemd"), *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=120)


def unit_name(kind, instance=""):
    return f"wharfinger-{kind}{f'@{instance}' if kind == 'cell' else ''}.service"


def service(kind):
    parser = configparser.ConfigParser(interpolation=None, strict=False)
    parser.read(UNITS / unit_name(kind))
    return parser["Service"]


@pytest.fixture
def installed(tmp_path):
    """The units, for this Python environment."""
    for path in (*UNITS.glob("*.service"), *UNITS.glob("*.target")):
        text = path.read_text().replace("/opt/wharfinger/bin", str(Path(script("wharfinger")).parent))
        (tmp_path / path.name).write_text(text)
    return tmp_path


def verify(folder):
    """It warns of an unknown key, and still succeeds. What it says of the machine's own units is left out."""
    names = [*(unit_name(kind, "cell1") for kind in KINDS), "wharfinger.target"]
    done = run("systemd-analyze", "verify", "--man=no", "--generators=no", *(folder / name for name in names))
    return done.returncode, [line for line in (done.stdout + done.stderr).splitlines() if "wharfinger" in line]


@pytest.mark.real
def test_systemd_finds_no_fault(installed):
    assert verify(installed) == (0, [])


@pytest.mark.real
def test_systemd_would_find_a_misspelt_setting(installed):
    path = installed / unit_name("cell")
    path.write_text(path.read_text().replace("ProtectHome", "ProtectHouse"))
    assert "ProtectHouse" in "".join(verify(installed)[1])


@pytest.mark.real
@pytest.mark.parametrize("kind", KINDS)
def test_each_unit_is_hardened(installed, kind):
    unit = installed / unit_name(kind, "cell1")
    done = run("systemd-analyze", "security", "--offline=yes", f"--threshold={MOST_EXPOSURE}", "--json=short", unit)
    assert done.returncode == 0, done.stdout + done.stderr
    secure = {row["json_field"] for row in json.loads(done.stdout) if row["set"]}
    assert {"UserOrDynamicUser", "NoNewPrivileges", "ProtectSystem", "ProtectHome", "PrivateDevices"} <= secure


@pytest.mark.parametrize("kind", KINDS)
def test_each_unit_agrees_with_its_daemon(kind):
    settings = service(kind)
    assert Path(settings["ExecStart"].split()[0]).name == f"wharfinger-{kind}"
    assert (settings["Type"], settings.getint("RestartPreventExitStatus")) == ("notify", EXIT_SETUP)
    # So that the log says where it is stuck before it is killed.
    [stall_time] = (option.default for option in options.MONITORING if option.name == "stall_time")
    assert settings.getint("WatchdogSec") >= 2 * stall_time


@pytest.mark.real
@pytest.mark.skipif(os.geteuid() != 0, reason="Only root can give files away.")
def test_each_config_file_is_given_to_its_daemon_alone(tmp_path):
    etc, kinds = tmp_path / "etc", [kind for kind in KINDS if kind != "cell"]
    for folder, name in (("sysusers.d", "wharfinger.sysusers"), ("tmpfiles.d", "wharfinger.tmpfiles")):
        (etc / folder).mkdir(parents=True)
        shutil.copy(UNITS / name, etc / folder / "wharfinger.conf")
    (etc / "wharfinger").mkdir()
    for kind in kinds:
        shutil.copy(ROOT / "etc" / f"wharfinger-{kind}.conf", etc / "wharfinger")
    (devices := etc / "wharfinger" / "fence-devices").mkdir()
    (devices / "rack.conf").touch()
    (enrolment := etc / "wharfinger/wharfinger-compute.conf.d/enrolment.conf").parent.mkdir()
    enrolment.touch()
    for program, *flags in (("systemd-sysusers",), ("systemd-tmpfiles", "--create")):
        done = run(program, f"--root={tmp_path}", *flags)
        assert done.returncode == 0, done.stderr

    groups = {row[0]: row for row in (line.split(":") for line in (etc / "group").read_text().splitlines())}
    for kind in kinds:
        status = (etc / "wharfinger" / f"wharfinger-{kind}.conf").stat()
        _, _, number, others = groups[service(kind)["User"]]
        assert (status.st_mode & 0o777, status.st_uid, status.st_gid, others) == (0o640, 0, int(number), "")
    for status, mode in ((devices.stat(), 0o750), ((devices / "rack.conf").stat(), 0o640)):
        assert (status.st_mode & 0o777, status.st_gid) == (mode, int(groups["wharfinger-conductor"][2]))
    assert (enrolment.stat().st_mode & 0o777, enrolment.stat().st_gid) == (0o640, int(groups["wharfinger-compute"][2]))
    assert groups["libvirt"][3] == "wharfinger-compute"
    assert (etc / "wharfinger" / "cells").stat().st_mode & 0o777 == 0o700
    assert (etc / "wharfinger" / "wharfinger.conf").stat().st_mode & 0o777 == 0o644


@pytest.mark.process
def test_stopping_the_compute_unit_ends_the_daemons_jobs_and_leaves_a_relay(tmp_path):
    settings = service("compute")
    assert settings["KillMode"] == "process"
    with contextlib.ExitStack() as stack:
        # systemd starts the daemon in a process group of its own.
        relay = stack.enter_context(subprocess.Popen(["sh"], stdin=subprocess.PIPE, start_new_session=True))
        daemon = stack.enter_context(subprocess.Popen(["sh"], stdin=subprocess.PIPE, process_group=0))
        job = stack.enter_context(subprocess.Popen(["sh"], stdin=subprocess.PIPE, process_group=daemon.pid))
        environment = {"MAINPID": str(daemon.pid), "RUNTIME_DIRECTORY": str(tmp_path)}

        def run_hook(name):
            subprocess.run(shlex.split(settings[name].replace("$$", "$")), env=environment, check=True)

        # After a start that failed, there is no group to end.
        run_hook("ExecStopPost")
        run_hook("ExecStartPost")
        daemon.kill()
        daemon.wait()
        run_hook("ExecStopPost")
        assert (job.wait(), relay.poll()) == (-signal.SIGKILL, None)
