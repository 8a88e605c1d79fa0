"""`wharfinger host accept`, on a running cloud."""

import os
import re

from harness import until
from tests.cli.test_manage import manage_with, said
from tests.scenarios import steps


def test_a_host_with_new_storage_waits_for_the_operator(start_cloud):
    cloud = start_cloud("--hosts", 1)
    manage, host = manage_with(cloud.config_file("conductor")), cloud.hosts["host1"]
    cloud.stop()
    (marker,) = host.folder.rglob(".storage-id")
    old = marker.read_text()
    marker.unlink()
    (host.folder / "known-storage").write_text("")
    cloud.start()
    assert "its storage has changed" in until(lambda: steps.services(cloud)["host1"]["disabled_reason"])
    assert re.search("warning +host records +host1 is impaired", manage("check", "conductor").stdout)

    shown = manage("host", "accept", "host1")
    assert (shown.returncode, re.findall('ed: "(.*)"', shown.stdout)) == (1, [old, marker.read_text()])
    assert "Nothing was accepted" in manage("host", "accept", "host1", "--confirm", "0" * 32).stderr
    terminal, its_input = os.openpty()
    os.write(terminal, b"no\n")
    assert "Nothing was accepted" in manage("host", "accept", "host1", input=None, stdin=its_input).stderr
    os.close(terminal), os.close(its_input)
    said(manage("host", "accept", "host1", "--confirm", re.search(r"--confirm (\w+)", shown.stderr)[1]))
    until(lambda: steps.services(cloud)["host1"]["status"] == "enabled")
    cloud.admin.boot()
    assert "nothing that differs" in said(manage("host", "accept", "host1"))
