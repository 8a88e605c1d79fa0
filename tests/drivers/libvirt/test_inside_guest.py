"""Interrupts and passwords for real guests. The agent is a script, which prints what it is asked."""

import base64
import logging

import pytest

from harness import until
from harness.drivers.libvirt_sandbox import LibvirtSandbox
from harness.drivers.sandbox import new_id, replace
from wharfinger.drivers.base import DriverError

pytestmark = [pytest.mark.real, pytest.mark.slow]

AGENT = rb"""
serve() {
    while :; do
        read -r line || { sleep 0.1; continue; }
        case $line in
        *guest-sync*) echo "{\"return\": $(echo "$line" | tr -cd 0-9)}" ;;
        *nobody*) echo '{"error": {"class": "GenericError", "desc": "cannot set s3cret"}}' ;;
        *) echo "ASKED $line" >/dev/console; echo '{"return": {}}' ;;
        esac
    done
}
serve <>"$(ls /dev/vport*)" >&0 &
while :; do grep NMI: /proc/interrupts | tr -s ' ' >/dev/console; sleep 0.5; done &
"""


def test_a_guest_gets_a_password_and_each_interrupt_once(tmp_path, caplog):
    caplog.set_level(logging.DEBUG)
    with LibvirtSandbox(tmp_path) as sandbox:

        def console():
            return sandbox.driver.console_log(guest, 2**20)

        image = replace(sandbox.demo_image, properties={"hw_qemu_guest_agent": "yes"})
        guest = sandbox.spawn(sandbox.spec(image=image, user_data=AGENT))
        with pytest.raises(DriverError, match="runs no QEMU guest agent"):
            sandbox.driver.set_password(guest, "root", "early")
        sandbox.wait_for_boot(guest)
        until(lambda: "state='connected'" in sandbox.domain(guest).XMLDesc())

        sandbox.driver.set_password(guest, "root", password := 's3cret "ü')
        until(lambda: f'"username":"root","password":"{base64.b64encode(password.encode()).decode()}"' in console())
        with pytest.raises(DriverError, match=r"did not change the password of nobody\.$"):
            sandbox.driver.set_password(guest, "nobody", "s3cret")
        assert "s3cret" not in caplog.text

        until(lambda: "NMI: 0 " in console())
        sandbox.driver.inject_nmi(guest, first := new_id())
        until(lambda: "NMI: 1 " in console())
        sandbox.restart_daemon()
        sandbox.driver.inject_nmi(guest, first)
        seen = console().count("NMI: 1 ")
        until(lambda: console().count("NMI: 1 ") > seen + 2)
        sandbox.driver.inject_nmi(guest, new_id())
        until(lambda: "NMI: 2 " in console())

        sandbox.driver.power_off(guest, 0)
        with pytest.raises(DriverError, match="not running"):
            sandbox.driver.inject_nmi(guest, new_id())
