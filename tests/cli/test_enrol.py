"""`wharfinger host`, on a running cloud. tests/distributed/test_host_access.py has what it does on a broker."""

import shutil
import uuid

from tests.cli.test_manage import manage_with, said
from tests.scenarios import steps
from tests.support.watching import refusal
from wharfinger.common.config import loading


def test_a_host_is_enrolled_reinstalled_and_revoked(start_cloud, tmp_path):
    cloud = start_cloud("--hosts", 2)
    manage, compute = manage_with(cloud.config_file("conductor")), cloud.admin.compute
    for zone in ("east", "west"):
        compute.post("/os-aggregates", {"aggregate": {"name": zone, "availability_zone": zone}}, expect=200)
    output, host1_id = tmp_path / "host9.conf", steps.services(cloud)["host1"]["id"]
    new = "host9", "--cell", "cell1", "--output", output

    def enrol(*arguments):
        return manage("host", "enrol", *arguments)

    def listed():
        return [[name, *rest] for name, _, _, *rest in map(str.split, said(manage("host", "list")).splitlines()[1:])]

    steps.boot_on(cloud, "host2")
    for arguments, cause in [
        (["host9", "--output", output], "give --cell"),
        (["host9", "--cell", "cell1"], "give --output"),
        ([*new, "--cell", "cell9"], "no cell named 'cell9'"),
        ([*new, "--aggregate=east", "--aggregate=west"], "more than one availability zone"),
        ([*new, "--id", host1_id], "host1 has the ID"),
        ([*new, "--output", tmp_path], "File exists"),
        (["host1", "--aggregate", "north"], "no aggregate named 'north'"),
        (["host1", "--id", uuid.uuid4()], "First run `wharfinger host revoke host1`"),
        (["host2", "--aggregate", "east"], "host2 has servers"),
        (["host1", "--peer-group", " "], "printable characters"),
    ]:
        assert cause in refusal(enrol(*arguments))
        assert not output.exists()
    assert "restart its wharfinger-compute" in said(enrol(*new, "--aggregate", "west", "--peer-group", "row"))
    assert loading.load("test", [f"--config-file={output}"]).host == "host9"
    assert "stay the same" in said(enrol("host1", "--aggregate", "east"))
    assert listed() == [
        ["host1", "in-use", "yes", "-", "east"],
        ["host2", "in-use", "yes", "-", "-"],
        ["host9", "issued", "no", "row", "west"],
    ]

    compute.delete(f"/os-services/{host1_id}", expect=204)
    cloud.stop()
    shutil.rmtree(cloud.hosts["host1"].folder)
    cloud.start()
    assert cloud.admin.boot(availability_zone="east")["OS-EXT-SRV-ATTR:host"] == "host1"
    said(manage("host", "revoke", "host9"))
    assert listed()[-1] == ["host9", "revoked", "no", "row", "west"]
    said(manage("host", "revoke", "host9", "--forget"))
    assert "No host is enrolled" in refusal(manage("host", "revoke", "host9"))
