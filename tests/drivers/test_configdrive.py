"""The config drive, read back from its ISO image."""

import json
import subprocess

import pytest

from harness import require_programs
from harness.drivers.sandbox import FLAVOR, new_id, vif
from wharfinger.common.model import FixedIp, GuestSpec, Image
from wharfinger.drivers import configdrive

pytestmark = pytest.mark.real


@pytest.fixture
def drive(tmp_path):
    require_programs("xorriso", package="xorriso")

    def write_and_read(**fields):
        spec = GuestSpec(name="vm", hostname="vm", project_id="p", flavor=FLAVOR, image=Image(id="i"), **fields)
        configdrive.write(tmp_path / "cd", new_id(), spec)
        assert [path.name for path in tmp_path.iterdir()] == ["cd"]
        assert (tmp_path / "cd").read_bytes()[32808:32840].rstrip() == b"config-2"
        extract = ["xorriso", "-osirrox", "on", "-indev", "cd", "-extract", "/openstack/latest", "out"]
        subprocess.run(extract, cwd=tmp_path, check=True, capture_output=True)
        return {path.name: path.read_bytes() for path in (tmp_path / "out").iterdir()}

    return write_and_read


def test_user_data_arrives_byte_for_byte(drive):
    assert drive(user_data=bytes(range(256)))["user_data"] == bytes(range(256))


def test_what_was_not_given_is_left_out(drive):
    files = drive()
    assert "user_data" not in files
    assert not {"public_keys", "keys", "admin_pass", "meta"} & json.loads(files["meta_data.json"]).keys()


def test_addresses_come_by_dhcp_or_are_spelled_out(drive):
    def address(address, cidr, **fields):
        return FixedIp(address=address, cidr=cidr, subnet_id=new_id(), dns=("192.0.2.53",), **fields)

    first = vif(mtu=1450, ips=(address("192.0.2.5", "192.0.2.0/24"),))
    second = vif(
        "fa:16:3e:00:00:02",
        ips=(
            address("198.51.100.5", "198.51.100.0/25", gateway="198.51.100.1", dhcp=False),
            address("2001:db8::5", "2001:db8::/64", dhcp=False),
        ),
    )
    data = json.loads(drive(vifs=(first, second))["network_data.json"])
    macs = {link["id"]: link["ethernet_mac_address"] for link in data["links"]}
    assert [(macs[each["link"]], each["type"], each.get("netmask")) for each in data["networks"]] == [
        (first.mac, "ipv4_dhcp", None),
        (second.mac, "ipv4", "255.255.255.128"),
        (second.mac, "ipv6", "ffff:ffff:ffff:ffff::"),
    ]
    assert data["links"][0]["mtu"] == 1450
    assert data["networks"][1]["routes"] == [{"network": "0.0.0.0", "netmask": "0.0.0.0", "gateway": "198.51.100.1"}]
    assert data["services"] == [{"type": "dns", "address": "192.0.2.53"}]


def test_the_folder_for_ec2_has_what_afterburn_reads(drive, tmp_path):
    port = vif(ips=(FixedIp(address="192.0.2.5", cidr="192.0.2.0/24", subnet_id=new_id()),))
    drive(vifs=(port,), number=26, user_data=b"data", admin_password="secret")
    extract = ["xorriso", "-osirrox", "on", "-indev", "cd", "-extract", "/ec2/latest", "ec2"]
    subprocess.run(extract, cwd=tmp_path, check=True, capture_output=True)
    text = (tmp_path / "ec2" / "meta-data.json").read_text()
    facts = [json.loads(text)[name] for name in ("hostname", "instance-id", "instance-type", "local-ipv4")]
    assert json.loads(text)["security-groups"] == []
    assert facts == ["vm", "i-0000001a", FLAVOR.name, "192.0.2.5"]
    assert ((tmp_path / "ec2" / "user-data").read_bytes(), "secret" in text) == (b"data", False)
