"""`wharfinger host`, on a running cloud."""

import shutil

from tests.cli.test_manage import manage_with, said
from tests.scenarios import steps
from tests.support.watching import refusal


def test_a_host_is_enrolled_reinstalled_and_unenrolled(start_cloud):
    cloud = start_cloud("--hosts", 2)
    manage, compute = manage_with(cloud.config_file("conductor")), cloud.admin.compute
    for zone in ("east", "west"):
        compute.post("/os-aggregates", {"aggregate": {"name": zone, "availability_zone": zone}}, expect=200)

    def enrol(name, *more, cell="cell1"):
        return manage("host", "enrol", name, "--cell", cell, *more)

    steps.boot_on(cloud, "host2")
    assert "no cell named 'cell9'" in refusal(enrol("host1", cell="cell9"))
    assert "no aggregate named 'north'" in refusal(enrol("host1", "--aggregate", "north"))
    assert "more than one availability zone" in refusal(enrol("host9", "--aggregate=east", "--aggregate=west"))
    assert "host2 has servers" in refusal(enrol("host2", "--aggregate", "east"))
    assert "printable characters" in refusal(enrol("host1", "--peer-group", ""))
    assert "once its wharfinger-compute runs" in said(enrol("host9", "--aggregate", "west", "--peer-group", "row"))
    assert "already" in said(enrol("host1", "--aggregate", "east"))
    assert [line.split() for line in said(manage("host", "list")).splitlines()[1:]] == [
        ["host1", "cell1", "yes", "-", "east"],
        ["host9", "cell1", "no", "row", "west"],
    ]

    old_id = steps.services(cloud)["host1"]["id"]
    compute.delete(f"/os-services/{old_id}", expect=204)
    cloud.stop()
    shutil.rmtree(cloud.hosts["host1"].folder)
    cloud.start()
    assert steps.services(cloud)["host1"]["id"] != old_id
    assert cloud.admin.boot(availability_zone="east")["OS-EXT-SRV-ATTR:host"] == "host1"
    said(manage("host", "unenrol", "host9"))
    assert "No host is enrolled" in refusal(manage("host", "unenrol", "host9"))
