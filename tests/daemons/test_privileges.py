"""The files that let a libvirt host start its root helpers. Neither sudo nor a unit is run."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

from os_brick import privileged
from vif_plug_ovs import privsep

from harness import require_programs, script
from tests.daemons.helpers import ROOT
from wharfinger.common.config import loading
from wharfinger.drivers.libvirt.devices import privileged_helper
from wharfinger.drivers.libvirt.driver import LibvirtDriver

SUDOERS = ROOT / "etc" / "wharfinger.sudoers"
UNITS = ROOT / "etc" / "systemd"
# How `systemd-analyze security` names the settings that keep sudo from working, by themselves or by implication.
AGAINST_SUDO = re.compile(
    "NoNewPrivileges|CapabilityBoundingSet|LockPersonality|MemoryDeny|PrivateDevices|PrivateUsers|Restrict|SystemCall"
    "|Protect(Clock|Hostname|Kernel)"
)


def test_sudo_allows_just_the_helper_and_in_words_that_sudo_rs_knows(monkeypatch):
    checked = subprocess.run([*require_programs("visudo", package="sudo"), "-cf", SUDOERS], capture_output=True)
    assert checked.returncode == 0, checked.stderr
    program = SUDOERS.read_text().rpartition("NOPASSWD: ")[2].strip()
    # sudo-rs has neither wildcards in arguments nor regular expressions.
    assert re.fullmatch(r"[\w/-]+", program)
    monkeypatch.setattr("os.geteuid", lambda: 1000)
    conf = loading.load("wharfinger-compute", ["--config-file=/dev/null"], LibvirtDriver.register)
    helper = shlex.split(privileged_helper.helper_command(conf))
    assert helper == ["sudo", "-n", script(Path(program).name)]
    for context in (privsep.vif_plug, privileged.default):
        privileged_helper.set_library_option(context.cfg_section, "helper_command", shlex.join(helper))
        assert context.helper_command("/tmp/tmp0a_b1c2d/privsep.sock")[: len(helper)] == helper


def test_the_compute_unit_sees_the_processes_of_qemus_user():
    settings = re.findall(r"^(?:ProtectProc|ProcSubset)=(.*)", (UNITS / "wharfinger-compute.service").read_text(), re.M)
    assert set(settings) <= {"default", "all"}


def test_the_drop_in_lifts_all_that_would_stop_sudo(tmp_path):
    unit = Path(shutil.copy(UNITS / "wharfinger-compute.service", tmp_path))

    def hindrances():
        command = [*require_programs("systemd-analyze", package="systemd"), "security", "--offline=yes", "--json=short"]
        rows = json.loads(subprocess.run([*command, unit], capture_output=True, check=True).stdout)
        return {row["json_field"] for row in rows if row["set"] and AGAINST_SUDO.match(row["json_field"])}

    assert "NoNewPrivileges" in hindrances()
    (folder := tmp_path / f"{unit.name}.d").mkdir()
    shutil.copy(UNITS / "wharfinger-compute-devices.conf", folder / "devices.conf")
    assert not hindrances()


def test_the_drop_in_for_shares_lifts_all_that_gives_the_daemon_its_own_mounts():
    settings = {}
    for name in (".service", "-devices.conf", "-shares.conf"):
        lines = (UNITS / f"wharfinger-compute{name}").read_text().splitlines()
        settings |= dict(line.split("=", 1) for line in lines if re.match(r"Private|Protect|\w+Paths=", line))
    assert {"PrivateTmp", "ProtectSystem", "ReadWritePaths"} <= settings.keys()
    assert set(settings.values()) <= {"", "no", "default"}
