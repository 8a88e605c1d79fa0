"""Real os-vif, oslo.privsep and Open vSwitch. They change links, so their tests run in a network namespace."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from harness.drivers.libvirt_sandbox import require_demo_image, require_libvirt
from harness.machine import missing, require_programs

pytestmark = [pytest.mark.real, pytest.mark.slow]


def test_ports_in_a_network_namespace(tmp_path):
    require_libvirt()
    # Nothing can be downloaded in there.
    require_demo_image()
    require_programs("ovs-vswitchd", package="openvswitch-switch")
    require_programs("ip", package="iproute2")
    (unshare,) = require_programs("unshare", package="util-linux")
    if os.geteuid() or subprocess.run([unshare, "--net", "true"]).returncode:
        missing("Only root can make a network namespace with taps.")
    inside = Path(__file__).with_name("plugged_ports.py")
    command = [
        unshare,
        "--net",
        sys.executable,
        "-m",
        "pytest",
        "--tb=short",
        f"--basetemp={tmp_path / 'inside'}",
        inside,
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert "skipped" not in done.stdout.splitlines()[-1]
