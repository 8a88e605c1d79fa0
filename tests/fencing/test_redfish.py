"""The Redfish agent against sushy-tools' emulator, with its fake systems, over TLS and with a password."""

import logging
import socket
import subprocess
import uuid

import pytest

from harness import Cloud, until
from harness.certificates import CertificateAuthority
from tests.fencing.conftest import PASSWORD, deadline, section, serving, write
from wharfinger.common.fence_agent import Deadline, DeviceError

pytestmark = pytest.mark.slow

SYSTEMS = [str(uuid.UUID(int=number)) for number in (1, 2, 3)]
HASH = "import bcrypt, sys; print(bcrypt.hashpw(sys.stdin.buffer.read(), bcrypt.gensalt(4)).decode())"


@pytest.fixture(scope="module")
def settings(emulators, port, tmp_path_factory):
    folder = tmp_path_factory.mktemp("redfish")
    CertificateAuthority().write_host_files(folder / "tls")
    hashed = subprocess.check_output([emulators / "bin/python", "-c", HASH], input=PASSWORD, text=True)
    (folder / "users").write_text(f"admin:{hashed}")
    config = {
        "LISTEN_IP": "127.0.0.1",
        "LISTEN_PORT": port,
        "SSL_CERT": str(folder / "tls/server-cert.pem"),
        "SSL_KEY": str(folder / "tls/server-key.pem"),
        "AUTH_FILE": str(folder / "users"),
        "STATE_DIR": str(folder / "state"),
        "FAKE_SYSTEMS": [{"uuid": system, "name": f"s{system}", "power_state": "On", "nics": []} for system in SYSTEMS],
    }
    (folder / "emulator.py").write_text("".join(f"SUSHY_EMULATOR_{k} = {v!r}\n" for k, v in config.items()))

    def listens():
        with socket.socket() as probe:
            return not probe.connect_ex(("127.0.0.1", port))

    with serving([emulators / "bin/sushy-emulator", "--fake", "--config", folder / "emulator.py"], folder / "log"):
        until(listens, 120)
        login = {"username": "admin", "password": PASSWORD, "cafile": folder / "tls/ca-cert.pem"}
        yield {"agent": "redfish", "address": f"127.0.0.1:{port}", "system": SYSTEMS[0], **login}


def test_only_the_named_system_loses_its_power(device, settings, caplog):
    caplog.set_level(logging.DEBUG)
    bmc = device(**settings | {"system": f"/redfish/v1/Systems/{SYSTEMS[1]}"})
    assert not bmc.is_off(deadline())
    bmc.power_off(deadline())
    until(lambda: bmc.is_off(deadline()), interval=1)
    assert not device(**settings).is_off(deadline())
    assert "ForceOff" in caplog.text
    assert PASSWORD not in caplog.text


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"cafile": None}, "CERTIFICATE_VERIFY_FAILED"),
        ({"password": "not-this-one"}, "401"),
        ({"system": None}, "Set `system`"),
        ({"system": "other"}, "not found"),
    ],
)
def test_a_mistake_is_an_error_and_not_a_reading(device, settings, change, complaint):
    with pytest.raises(DeviceError, match=complaint):
        device(**settings | change).is_off(deadline())


@pytest.mark.filterwarnings("ignore:Unverified HTTPS")
def test_verification_can_be_turned_off(device, settings):
    assert not device(**settings | {"cafile": None, "insecure": "True"}).is_off(deadline())


def test_a_power_off_is_not_sent_if_the_deadline_passes_during_the_login(device, settings, caplog):
    caplog.set_level(logging.DEBUG)
    stalls = Deadline(lambda: 100 if "PowerState" in caplog.text else 0, 0, 60)
    with pytest.raises(DeviceError, match="did not answer"):
        device(**settings).power_off(stalls)
    assert "HTTP request: POST" not in caplog.text


def test_a_device_that_accepts_and_never_answers_is_given_up(device, settings):
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(DeviceError, match="timed out"):
        device(**settings | {"address": f"127.0.0.1:{silent.getsockname()[1]}"}).is_off(deadline(0.5))


def test_a_conductor_fences_a_host_through_it(settings, folder, tmp_path):
    write(folder / "rack.conf", section("host1", **settings | {"system": SYSTEMS[2]}))
    with Cloud(tmp_path / "cloud", config=f"[fencing]\ndevices_path = {folder}") as cloud:
        # The emulator's system is not wired to the fake host.
        cloud.hosts["host1"].set("cut")
        said = cloud.openstack("wharfinger", "host", "fence", "host1")
        assert "Host host1 is fenced" in said
        assert cloud.admin.compute.read("/wharfinger/fences/host1")["fence"]["sent_at"]
        assert PASSWORD not in cloud.logs()
