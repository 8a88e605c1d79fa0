"""The config drive and the EC2 tree against those that Nova's own code makes for the same server."""

import base64
import json
import subprocess

import pytest

from conformance.nova.installed import nova_python
from harness.drivers.sandbox import new_id
from harness.venvs import module_command
from wharfinger.api.metadata import ec2
from wharfinger.clients import vendordata
from wharfinger.common.config import loading
from wharfinger.common.model import FixedIp, Flavor, GuestSpec, HostRoute, Image, InjectedFile, Keypair, Vif
from wharfinger.drivers import configdrive

pytestmark = [pytest.mark.real, pytest.mark.slow, pytest.mark.timeout(900)]


def port(number, driver, *ips, **fields):
    return Vif(
        port_id=new_id(),
        mac=f"fa:16:3e:00:00:0{number}",
        network_id=new_id(),
        network_name="net",
        vif_type="other" if driver == "baremetal" else "ovs",
        details={"bound_drivers": {"0": driver}},
        mtu=1450,
        ips=ips,
        **fields,
    )


def ip(number, version, **fields):
    prefix, length = (f"10.0.{number}.", 24) if version == 4 else (f"2001:db8:{number}::", 64)
    given = {"address": f"{prefix}5", "cidr": f"{prefix}0/{length}", "gateway": f"{prefix}1", "dns": (f"{prefix}2",)}
    return FixedIp(subnet_id=new_id(), **given, **fields)


SERVER_ID, VOLUME_ID = new_id(), new_id()
ROUTE = HostRoute(destination="192.0.2.0/24", nexthop="10.0.3.9")
SPEC = GuestSpec(
    metadata_like_nova=True,
    name="Wéb",
    hostname="web",
    project_id="p",
    flavor=Flavor(id="1", name="tiny", vcpus=1, memory_mb=64, root_gb=1, ephemeral_gb=1, swap_mb=1),
    image=Image(id="0000002a-0000-4000-8000-000000000000"),
    vifs=(
        port(1, "ovn", ip(1, 6, ipv6_mode="slaac"), ip(1, 4, floating=("203.0.113.5",)), tag="front"),
        port(2, "openvswitch", ip(2, 4), ip(2, 6), security_groups=("a", "b")),
        port(3, "baremetal", ip(3, 4, dhcp=False, routes=(ROUTE,)), ip(3, 6, dhcp=False)),
        port(4, "ovn"),
    ),
    volume_devices=("/dev/vde", "/dev/vdd"),
    volume_tags={VOLUME_ID: "data"},
    keypair=Keypair(name="mine", public_key="ssh-ed25519 AAAA"),
    user_data=b"#cloud-config",
    files=(InjectedFile(path="/a", contents=b"first"), InjectedFile(path="/b", contents=b"")),
    admin_password="chosen",
    metadata={"a": "b"},
    availability_zone="east",
    launch_index=2,
    number=26,
    reservation_id="r-1",
)


def as_network_info(vif):
    """What Nova makes of Neutron's port. It finds a DHCP server's port on the subnets that an agent serves."""

    def subnet(each):
        meta = {"enable_dhcp": each.dhcp, "ipv6_address_mode": each.ipv6_mode}
        if each.dhcp and vif.details["bound_drivers"]["0"] != "ovn":
            meta["dhcp_server"] = each.gateway
        return {
            "cidr": each.cidr,
            "gateway": {"address": each.gateway},
            "dns": [{"address": address} for address in each.dns],
            "ips": [{"address": each.address, "floating_ips": [{"address": address} for address in each.floating]}],
            "routes": [{"cidr": route.destination, "gateway": {"address": route.nexthop}} for route in each.routes],
            "meta": meta,
        }

    network = {"id": vif.network_id, "subnets": list(map(subnet, vif.ips)), "meta": {"mtu": vif.mtu}}
    names = {"id": vif.port_id, "address": vif.mac, "devname": f"tap{vif.port_id}"[:14]}
    return {**names, "type": vif.vif_type, "network": network}


@pytest.fixture(scope="module")
def novas():
    same = ("hostname", "project_id", "metadata", "availability_zone", "launch_index", "reservation_id")
    server = {
        "fields": {
            **{name: getattr(SPEC, name) for name in same},
            "uuid": SERVER_ID,
            "display_name": SPEC.name,
            "user_data": base64.b64encode(SPEC.user_data).decode(),
            "root_device_name": "/dev/vda",
            "default_ephemeral_device": "/dev/vdb",
            "default_swap_device": "/dev/vdc",
        },
        "flavor": SPEC.flavor.name,
        "key": {"name": "mine", "public_key": SPEC.keypair.public_key, "type": "ssh"},
        "ec2_ids": {"instance_id": "i-0000001a", "ami_id": "ami-0000002a"},
        "tags": {"mac": SPEC.vifs[0].mac, "nic": "front", "serial": VOLUME_ID, "disk": "data"},
        "volume_devices": SPEC.volume_devices,
        "security_groups": ["a", "b"],
        "files": [(file.path, file.contents.decode()) for file in SPEC.files],
        "password": SPEC.admin_password,
        "network_info": list(map(as_network_info, SPEC.vifs)),
    }
    command = module_command(nova_python().parents[1], "conformance.nova.metadata")
    return json.loads(subprocess.check_output(command, input=json.dumps(server), text=True))


@pytest.fixture
def spec():
    conf = loading.load("wharfinger-compute", ["--config-file=/dev/null"], vendordata.register)
    return vendordata.VendorData(conf).complete(SERVER_ID, SPEC)


def test_the_config_drives_have_the_same_files(novas, spec, tmp_path):
    def read(name, text):
        if not name.endswith(".json"):
            return text
        return {key: len(value) if key == "random_seed" else value for key, value in json.loads(text).items()}

    configdrive.lay_out(tmp_path, SERVER_ID, spec)
    ours = {str(path.relative_to(tmp_path)): path.read_text() for path in tmp_path.rglob("*") if path.is_file()}
    assert ours.keys() == novas["drive"].keys()
    for name, text in novas["drive"].items():
        assert read(name, ours[name]) == read(name, text), name


def test_every_path_of_the_ec2_tree_has_the_same_text(novas, spec):
    assert "/1.0/meta-data/public-keys/0/openssh-key" in novas["ec2"]
    assert {path: ec2.look_up(spec, path.split("/")[1:], None) for path in novas["ec2"]} == {
        path: text.encode() if path.endswith("user-data") else text for path, text in novas["ec2"].items()
    }
