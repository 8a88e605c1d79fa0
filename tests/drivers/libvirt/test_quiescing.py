"""Snapshots of real guests. The agent is a script, which writes to the root disk what it is asked to do."""

import pytest

from harness import until
from harness.drivers.libvirt_sandbox import LibvirtSandbox
from harness.drivers.sandbox import new_id, replace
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
def shared_sandbox(tmp_path_factory):
    with LibvirtSandbox(tmp_path_factory.mktemp("quiescing")) as sandbox:
        yield sandbox


@pytest.fixture
def sandbox(shared_sandbox):
    yield shared_sandbox
    shared_sandbox.destroy_all()


def test_without_an_agent_only_an_image_that_requires_quiescing_refuses_a_snapshot(sandbox):
    def spawn(**properties):
        return sandbox.spawn(sandbox.spec(image=replace(sandbox.blank_image, properties=properties)))

    strict, retaining_cloud = (
        spawn(hw_qemu_guest_agent="yes", os_require_quiesce="yes"),
        spawn(hw_qemu_guest_agent="yes"),
    )
    with pytest.raises(DriverError, match="no QEMU guest agent"):
        sandbox.driver.snapshot(strict, new_id())
    sandbox.driver.power_off(strict, 0)
    for guest in (strict, retaining_cloud):
        sandbox.driver.snapshot(guest, image_id := new_id())
        assert sandbox.images.data[image_id]


@pytest.mark.slow
def test_a_guest_is_frozen_for_the_moment_of_its_snapshot_and_never_for_long(sandbox):
    def asked():
        return sandbox.driver.console_log(guest, 2**20).count("AGENT-THAWED")

    image = replace(sandbox.demo_image, properties={"hw_qemu_guest_agent": "yes", "os_require_quiesce": "yes"})
    guest = sandbox.spawn(sandbox.spec(image=image, user_data=AGENT))
    sandbox.wait_for_boot(guest)
    until(lambda: "state='connected'" in sandbox.domain(guest).XMLDesc())
    sandbox.driver.snapshot(guest, image_id := new_id())
    assert b"DISK-FROZEN" in sandbox.images.data[image_id]
    until(lambda: asked() == 1)

    sandbox.driver.freeze(guest)
    sandbox.driver.freeze(guest)
    sandbox.driver.thaw(guest)
    until(lambda: asked() == 3)

    sandbox.driver.freeze(guest)
    sandbox.restart_daemon()
    sandbox.driver.freezer.max_seconds = 0.1
    sandbox.driver.guests()
    until(lambda: asked() == 4)
    with pytest.raises(DriverError, match="did not stay frozen"):
        until(lambda: sandbox.driver.thaw(guest))
