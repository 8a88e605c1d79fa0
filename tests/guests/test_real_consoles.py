"""The consoles of a QEMU guest under `wharfinger up`."""

import base64
import contextlib
from pathlib import Path

import pytest

from harness import until
from harness.drivers.guest_http import BOOT_SECONDS, loopback_address
from harness.drivers.libvirt_sandbox import emulators, require_demo_image, require_libvirt
from harness.machine import missing
from harness.waiting import TIMEOUT
from tests.api.helpers import HOST
from tests.guests.browser import browsing
from tests.guests.helpers import console_url, open_console, read_until, why_closed
from tests.scenarios import moves, steps
from tests.support.watching import listening
from wharfinger.api.console import pages

pytestmark = [pytest.mark.real, pytest.mark.slow]

# It paints its screen blue, tells its serial port what is typed at its keyboard, and does the sums that it is sent.
USER_DATA = rb"""
printf '\033[44m\033[2J\033[H\n  This is %s.\n  Type here: ' "$(cat /sys/class/dmi/id/product_name)" >/dev/tty1
echo "PRODUCT $(cat /sys/class/dmi/id/product_name)."
while read -r line; do echo "TYPED $line."; done </dev/tty1 &
while read -r line; do echo "SUM $((line))."; done </dev/ttyS0 &
"""
PIXEL = "[...document.querySelector('canvas').getContext('2d').getImageData(300, 300, 1, 1).data]"


@pytest.fixture(scope="module")
def cloud(start_module_cloud):
    require_libvirt()
    require_demo_image()
    return start_module_cloud("--driver", "libvirt", "--shared-storage")


@pytest.fixture(scope="module")
def server_id(cloud):
    server_id = steps.boot_on(cloud, "host1", user_data=base64.b64encode(USER_DATA).decode())
    until(lambda: "GUEST-READY" in log_of(cloud, server_id), BOOT_SECONDS, interval=0.5)
    return server_id


def log_of(cloud, server_id):
    return cloud.admin.act(server_id, "os-getConsoleOutput", {}, expect=200).json()["output"]


def add_up(console, first, second):
    """QEMU notices a new listener only once a second, and until then writes to the log alone."""

    def answered():
        console.send(f"{first}+{second}\r")
        with contextlib.suppress(TimeoutError):
            return read_until(console, f"SUM {first + second}.".encode(), timeout=3)

    until(answered)


def test_the_guest_knows_its_kind_of_cloud_and_qemu_listens_for_no_console(cloud, server_id):
    assert "PRODUCT OpenStack Compute." in log_of(cloud, server_id)
    server = cloud.admin.server(server_id)
    listeners = {f"{address}:{port}" for address, port in listening(emulators(server_id))}
    assert listeners == {loopback_address(server, port) for port in (22, 80)}


def test_a_browser_shows_the_screen_and_its_keys_reach_the_guest(cloud, server_id, tmp_path):
    if lack := pages.why_unusable(Path("/usr/share/novnc")):
        missing(lack)
    with browsing(console_url(cloud.admin, server_id, "vnc"), tmp_path) as page:

        def is_blue():
            red, green, blue, _ = page.evaluate(PIXEL) or (0, 0, 0, 0)
            return blue > 128 > red + green

        until(is_blue, interval=0.5)
        assert page.evaluate("document.getElementById('status').textContent").startswith("Connected")
        page.click(400, 250)
        page.type("hello")
        until(lambda: "TYPED hello." in log_of(cloud, server_id), interval=0.5)
        (tmp_path / "screen.png").write_bytes(page.screenshot())


def test_the_newest_serial_session_takes_the_port(cloud, server_id):
    url = console_url(cloud.admin, server_id)
    with open_console(url) as first:
        add_up(first, 1, 2)
        with open_console(url) as second:
            add_up(second, 3, 4)
            assert "host has closed" in why_closed(first)


def test_both_consoles_and_the_log_work_before_and_after_a_live_migration(cloud, server_id):
    for number, host in enumerate(("host1", "host2")):
        assert cloud.admin.wait_for(server_id, "ACTIVE")[HOST] == host
        urls = (console_url(cloud.admin, server_id, protocol) for protocol in ("serial", "vnc"))
        with open_console(next(urls)) as serial, open_console(next(urls)) as screen:
            add_up(serial, 40, number)
            assert f"SUM {40 + number}." in log_of(cloud, server_id)
            assert screen.recv(TIMEOUT).startswith(b"RFB ")
            if host == "host1":
                moves.live_migrate(cloud, server_id, "host2")
            else:
                steps.stop(cloud, server_id)
            assert why_closed(serial)
            assert why_closed(screen)
