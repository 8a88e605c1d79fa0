"""Snapshots of real guests. The agent is a script, which writes to the root disk what it is asked to do."""

import pytest

from harness import until
from harness.drivers.beds import new_id, replace
from harness.drivers.libvirt_bed import LibvirtBed
from wharfinger.drivers.base import DriverError

pytestmark = pytest.mark.real

AGENT = rb"""
serve() {
    count=0
    while :; do
        # Until libvirt has connected, the port reads as empty.
        read -r line || { sleep 0.1; continue; }
        case $line in
        *guest-sync*) echo "{\"return\": $(echo "$line" | tr -cd 0-9)}"; continue ;;
        *fsfreeze-freeze*) state=FROZEN answer=1 count=1 ;;
        *fsfreeze-thaw*) state=THAWED answer=$count count=0 ;;
        esac
        echo "DISK-$state" | dd of=/dev/vda bs=1M seek=900 conv=fsync 2>/dev/null
        echo "AGENT-$state" >/dev/console
        echo "{\"return\": $answer}"
    done
}
serve <>"$(ls /dev/vport*)" >&0 &
"""


@pytest.fixture(scope="module")
def shared_bed(tmp_path_factory):
    with LibvirtBed(tmp_path_factory.mktemp("quiescing")) as bed:
        yield bed


@pytest.fixture
def bed(shared_bed):
    yield shared_bed
    shared_bed.destroy_all()


def test_without_an_agent_only_an_image_that_requires_quiescing_refuses_a_snapshot(bed):
    def spawn(**properties):
        return bed.spawn(bed.spec(image=replace(bed.blank_image, properties=properties)))

    strict, lenient = spawn(hw_qemu_guest_agent="yes", os_require_quiesce="yes"), spawn(hw_qemu_guest_agent="yes")
    with pytest.raises(DriverError, match="no QEMU guest agent"):
        bed.driver.snapshot(strict, new_id())
    bed.driver.power_off(strict, 0)
    for guest in (strict, lenient):
        bed.driver.snapshot(guest, image_id := new_id())
        assert bed.images.data[image_id]


@pytest.mark.slow
def test_a_guest_is_frozen_for_the_moment_of_its_snapshot_and_never_for_long(bed):
    def asked():
        return bed.driver.console_log(guest, 2**20).count("AGENT-THAWED")

    image = replace(bed.demo_image, properties={"hw_qemu_guest_agent": "yes", "os_require_quiesce": "yes"})
    guest = bed.spawn(bed.spec(image=image, user_data=AGENT))
    bed.wait_for_boot(guest)
    until(lambda: "state='connected'" in bed.domain(guest).XMLDesc())
    bed.driver.snapshot(guest, image_id := new_id())
    assert b"DISK-FROZEN" in bed.images.data[image_id]
    until(lambda: asked() == 1)

    bed.driver.freeze(guest)
    bed.driver.freeze(guest)
    bed.driver.thaw(guest)
    until(lambda: asked() == 3)

    bed.driver.freeze(guest)
    bed.restart_daemon()
    bed.driver.freezer.max_seconds = 0.1
    bed.driver.guests()
    until(lambda: asked() == 4)
    with pytest.raises(DriverError, match="did not stay frozen"):
        until(lambda: bed.driver.thaw(guest))
