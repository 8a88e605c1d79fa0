"""The folder of fence devices."""

import pytest

from tests.fencing.conftest import PASSWORD, deadline, section, write
from wharfinger.common.fence_agent import Deadline, DeviceError
from wharfinger.conductor.fencing.devices import REREAD_SECONDS, Device, DeviceFolder, read_devices

LOGIN = {"username": "admin", "password": PASSWORD}
IPMI = {"agent": "ipmi", "address": "bmc1.invalid", **LOGIN}
REDFISH = IPMI | {"agent": "redfish"}
GOOD = section("good.example.com", **IPMI | {"address": "bmc2.invalid"})
RACK = f"# Rack\n[DEFAULT]\nagent = ipmi\nusername = admin\nPassword = {PASSWORD}\n\n[a]\naddress = a\n[b]\naddress: b"


@pytest.mark.parametrize(
    "contents",
    [
        RACK,
        RACK.replace("\n", "\r\n").encode("utf-8-sig"),
        RACK.replace("\n", " \r").encode("utf-16"),
        RACK.replace("\nusername", "\n\tusername").replace(PASSWORD, f'"{PASSWORD}"'),
    ],
    ids=["plain", "windows", "utf-16", "indented and quoted"],
)
def test_hosts_share_the_defaults_of_their_file(folder, contents):
    write(folder / "rack.conf", contents)
    write(folder / "rack.conf.bak", "not read")
    devices = read_devices(folder)
    assert {host: device.identity for host, device in devices.by_host.items()} == {"a": "a", "b": "b"}
    assert devices.by_host["a"]._settings["password"] == PASSWORD
    assert not devices.unreadable


@pytest.mark.parametrize(
    ("contents", "complaint"),
    [
        (f"password = {PASSWORD}\n[host1]", "line 1 comes before"),
        ("[host1]\npassword s3cr", "line 2 is neither"),
        (f"[host1]\npassword {PASSWORD}", "line 2 is neither"),
        (section("host1", **IPMI) * 2, "line 6 repeats the host host1"),
        (section("host1", **IPMI) + f"password = {PASSWORD}", "line 6 repeats a setting"),
        (b"[host1]\npassword = s3cr\xe9", "not in UTF-8"),
        (section("host1", **LOGIN), "`agent` is required"),
        (section("host1", agent="ilo"), "no plugin named ilo. Installed are: fake, ipmi"),
        (section("host1", **IPMI, pasword=PASSWORD), "`pasword` is not a setting"),
        (section("host1", **IPMI | {"password": ""}), "`password` is required"),
        (section("host1", **IPMI | {"password": PASSWORD * 2}), "at most 20 bytes"),
        (section("host1", **IPMI | {"address": "-oops"}), "`address` must be"),
        (section("host1", **IPMI, cipher_suite=0), "`cipher_suite` must be one of 3, 8, 12, 17"),
        (section("host1", **IPMI, port=PASSWORD), "`port` must be"),
        (section("host1", **REDFISH | {"address": "http://bmc1.invalid"}), "unencrypted"),
        (section("host1", **REDFISH | {"address": "https://admin:s3cr@bmc1.invalid"}), "without a login"),
        (section("host1", **REDFISH | {"address": "https://admin:s3cr/t@bmc1.invalid"}), "without a login"),
        (section("host1", **REDFISH, system="https://other.invalid/x"), "not a URL"),
        (section("host1", agent="program", program="fence_apc"), "full path"),
        (section("host1", agent="program", program="/bin/true", action="reboot"), "`action` cannot be set"),
        (section("host1", **IPMI) + section("host2", **REDFISH), "host1 and host2 have the same fence device"),
    ],
)
def test_a_mistake_is_named_without_the_password_and_spares_other_files(folder, contents, complaint):
    write(folder / "bad.conf", contents)
    write(folder / "good.conf", GOOD)
    devices = read_devices(folder)
    assert list(devices.by_host) == ["good.example.com"]
    assert complaint in devices.why_none("host1")
    assert "s3cr" not in devices.why_none("host1")


def test_a_host_in_two_files_has_no_device(folder):
    write(folder / "a.conf", section("host1", **IPMI))
    write(folder / "b.conf", section("host1", **IPMI | {"address": "other"}))
    assert "b.conf has a section for that host too" in read_devices(folder).refused["host1"]


@pytest.mark.parametrize(("name", "mode"), [("good.conf", 0o644), ("good.conf", 0o660), (".", 0o777)])
def test_what_others_can_read_or_change_is_not_used(folder, name, mode):
    write(folder / "good.conf", GOOD)
    (folder / name).chmod(mode)
    devices = read_devices(folder)
    assert not devices.by_host
    assert "other users can" in devices.why_none("good.example.com")


def test_changes_need_no_restart(folder):
    def hosts():
        nonlocal now
        now += REREAD_SECONDS
        return sorted(current().by_host)

    now, current = 0, DeviceFolder(str(folder), lambda: now)
    folder.rmdir()
    assert hosts() == []
    folder.mkdir(0o700)
    write(folder / "rack.conf", RACK)
    assert hosts() == ["a", "b"]
    write(folder / "rack.conf", GOOD)
    assert hosts() == ["good.example.com"]
    (folder / "rack.conf").unlink()
    assert hosts() == []


def test_a_plugins_own_error_loses_its_password_and_only_true_is_off():
    class Careless:
        identity = "careless"

        def is_off(self, deadline):
            return "on"

        def power_off(self, deadline):
            raise KeyError(f"no login for {PASSWORD}\x1b")

    device = Device(Careless(), LOGIN)
    assert not device.is_off(deadline())
    with pytest.raises(DeviceError, match=r"KeyError: .no login for \*\*\*"):
        device.power_off(deadline())


@pytest.mark.parametrize("now", [120, -3500])
def test_a_deadline_has_passed_if_the_clock_was_set_back(now):
    with pytest.raises(DeviceError):
        Deadline(lambda: now, 100, 20).remaining()
