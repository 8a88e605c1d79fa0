"""What libvirt says about the ways in which a guest can end."""

import contextlib

import libvirt
import libvirt_qemu
import pytest

from harness import is_alive, until
from harness.drivers.libvirt_sandbox import LibvirtSandbox, emulators
from harness.drivers.sandbox import FLAVOR, replace
from wharfinger.common.model import Power
from wharfinger.drivers.libvirt.domain import domain_xml

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory):
    with LibvirtSandbox(tmp_path_factory.mktemp("libvirt")) as sandbox:
        yield sandbox


def write_to_port(sandbox, guest, port, value):
    """As the guest's kernel would. QEMU may end before it has answered."""
    with contextlib.suppress(libvirt.libvirtError):
        flags = libvirt_qemu.VIR_DOMAIN_QEMU_MONITOR_COMMAND_HMP
        libvirt_qemu.qemuMonitorCommand(sandbox.domain(guest), f"o /b {port} {value}", flags)


def ending(sandbox, guest):
    """What a daemon that was down at the time reports. The guest is then started again."""
    until(lambda: not sandbox.domain(guest).isActive())
    sandbox.restart_daemon()
    found = sandbox.listed(guest)
    sandbox.driver.power_on(guest)
    assert sandbox.driver.power(guest) is Power.RUNNING
    return found.power, found.lost_power


def test_a_panic_and_a_killed_qemu_are_crashes_and_an_orderly_exit_is_not(sandbox):
    guest = sandbox.spawn(sandbox.spec(restart_on_crash=True))
    write_to_port(sandbox, guest, 0x505, 1)
    assert ending(sandbox, guest) == (Power.CRASHED, False)
    with sandbox.hypervisor_away():
        (emulator,) = emulators(guest.server_id)
        emulator.kill()
        until(lambda: not is_alive(emulator))
    assert ending(sandbox, guest) == (Power.CRASHED, False)
    emulators(guest.server_id)[0].terminate()
    assert ending(sandbox, guest) == (Power.STOPPED, False)
    sandbox.driver.destroy(guest, shared_disks=True)


def test_a_watchdog_that_powers_the_guest_off_is_a_crash(sandbox, monkeypatch):
    # Only a guest's own driver can program the i6300esb. This model expires at once after one write to its port.
    render = domain_xml.render
    monkeypatch.setattr(domain_xml, "render", lambda definition: render(definition).replace("i6300esb", "ib700"))
    guest = sandbox.spawn(sandbox.spec(flavor=replace(FLAVOR, extra_specs={"hw:watchdog_action": "poweroff"})))
    assert "<panic" not in sandbox.domain(guest).XMLDesc()
    write_to_port(sandbox, guest, 0x443, 15)
    assert ending(sandbox, guest) == (Power.CRASHED, False)
    sandbox.driver.destroy(guest, shared_disks=True)
