"""cloud-init's own readers, from the distribution's package. That is only unpacked: it would take over the machine."""

import base64
import contextlib
import json
import subprocess
import sys
from pathlib import Path

import pytest

from harness import require_programs
from harness.drivers.sandbox import FLAVOR, new_id, vif
from harness.keypairs import add_keypair
from harness.machine import environment, missing
from tests.guests.helpers import headers_for, metadata_service
from wharfinger.apidb.servers.queries import find_server
from wharfinger.clients import vendordata
from wharfinger.common.config import loading
from wharfinger.common.http.server import serving
from wharfinger.common.model import FixedIp, GuestSpec, HostRoute, Image
from wharfinger.common.service.daemon import listen_on
from wharfinger.drivers import configdrive

# With what its readers import that Wharfinger does not bring.
PACKAGES = ("cloud-init", "python3-configobj", "python3-six")
USER_DATA = b"#cloud-config\nruncmd: [echo \xc3\xa9]\n"


@pytest.fixture(scope="module")
def cloud_init(tmp_path_factory, starts_real_services):
    require_programs("apt-get", "dpkg", "xorriso")
    folder = tmp_path_factory.mktemp("cloud-init")
    done = subprocess.run(["apt-get", "download", *PACKAGES], cwd=folder, capture_output=True, text=True)
    if done.returncode:
        missing(f"Cannot download cloud-init: {done.stderr}")
    for package in folder.glob("*.deb"):
        subprocess.run(["dpkg", "-x", package, folder], check=True)

    def read(source, *macs):
        command = [sys.executable, "-P", Path(__file__).with_name("cloud_init_readers.py"), source, *macs]
        env = environment(PYTHONPATH=f"{folder}/usr/lib/python3/dist-packages")
        done = subprocess.run(command, env=env, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, "")
        return json.loads(done.stdout)

    return read


def unpacked_drive(folder, server_id, spec):
    configdrive.write(folder / "cd", server_id, spec)
    extract = ["xorriso", "-osirrox", "on", "-indev", "cd", "-extract", "/", "drive"]
    subprocess.run(extract, cwd=folder, check=True, capture_output=True)
    return folder / "drive"


@contextlib.contextmanager
def neutrons_proxy(cloud, server):
    """Yields the URL at which that server's guest would find its metadata."""

    def forward(environ, start_response):
        reply = metadata_service(cloud).get(environ["PATH_INFO"], headers=headers_for(cloud, server))
        start_response(f"{reply.status_code} {reply.reason}", [("Content-Type", reply.headers["Content-Type"])])
        return [reply.content]

    with listen_on("127.0.0.1", 0) as listener, serving(forward, listener, threads=2):
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"


def test_it_reads_the_same_from_the_service_as_from_the_drive(start_cloud, cloud_init, tmp_path):
    script = "#cloud-config\npackages: [chrony]\n"
    (tmp_path / "vendor.json").write_text(json.dumps({"cloud-init": script}))
    cloud = start_cloud("--hosts", 1, config=f"[api]\nvendordata_jsonfile_path = {tmp_path}/vendor.json")
    user = cloud.demo
    key = add_keypair(user, "mine")["public_key"]
    encoded = base64.b64encode(USER_DATA).decode()
    files = [{"path": "/etc/motd", "contents": encoded}]
    body = user.server_body(name="web", key_name="mine", user_data=encoded, metadata={"a": "b"}, personality=files)
    server = user.wait_for(user.compute.post("/servers", body, version="2.56").json()["server"]["id"], "ACTIVE")
    (address,) = server["addresses"]["private"]
    mac = address["OS-EXT-IPS-MAC:mac_addr"]
    with neutrons_proxy(cloud, server) as url:
        served = cloud_init(url, mac)
    with contextlib.closing(cloud.api_database()) as database:
        spec = database.read(lambda connection: find_server(connection, server["id"])).guest_spec()
    conf = loading.load("wharfinger-compute", [f"--config-file={cloud.dir}/local.conf"], vendordata.register)
    spec = vendordata.VendorData(conf).complete(server["id"], spec)

    meta, ec2, name = served["metadata"], served.pop("ec2-metadata"), "web.novalocal"
    assert (meta["instance-id"], meta["local-hostname"], meta["public_keys"]) == (server["id"], name, {"mine": key})
    assert served["userdata"] == served.pop("ec2-userdata") == served["files"]["/etc/motd"] == USER_DATA.hex()
    assert (served["vendor-script"], served["vendordata2"]) == (script, {"static": {"cloud-init": script}})
    assert [(each["name"], each["subnets"][0]["type"]) for each in served["interfaces"]] == [("eth0", "dhcp4")]
    assert (ec2["local-ipv4"], ec2["public-keys"], ec2["hostname"]) == (address["addr"], {"mine": key}, name)
    assert (ec2["placement"], ec2["security-groups"]) == ({"availability-zone": "nova"}, "default")
    assert ec2["block-device-mapping"] == {"ami": "vda", "root": "/dev/vda"}

    on_drive = cloud_init(unpacked_drive(tmp_path, server["id"], spec), mac)
    assert on_drive.pop("ec2-metadata") == ec2 | {
        "public-keys": {"0": {"_name": "0=mine", "openssh-key": key}},
        "ami-launch-index": 0,
        "security-groups": ["default"],
    }
    assert on_drive["metadata"].pop("random_seed") != meta.pop("random_seed")
    assert on_drive == served


def test_it_understands_routes_and_each_way_to_get_an_address(cloud_init, tmp_path):
    def port(number, address, cidr, **fields):
        ip = FixedIp(address=address, cidr=cidr, subnet_id=new_id(), **fields)
        return vif(f"fa:16:3e:00:00:0{number}", mtu=1450, ips=(ip,))

    modes = ("slaac", "dhcpv6-stateless", "dhcpv6-stateful")
    routes = (
        HostRoute(destination="203.0.113.0/24", nexthop="192.0.2.7"),
        HostRoute(destination="0.0.0.0/0", nexthop="192.0.2.8"),
    )
    ports = (
        port(0, "192.0.2.5", "192.0.2.0/25", gateway="192.0.2.1", dhcp=False, routes=routes),
        port(1, "2001:db8::5", "2001:db8::/64", gateway="2001:db8::1", dhcp=False),
        *(port(n, f"2001:db8:{n}::5", f"2001:db8:{n}::/64", ipv6_mode=mode) for n, mode in enumerate(modes, 2)),
    )
    given = {"flavor": FLAVOR, "image": Image(id="i"), "vifs": ports, "admin_password": "chosen"}
    spec = GuestSpec(name="vm", hostname="vm", project_id="p", **given)
    found = cloud_init(unpacked_drive(tmp_path, new_id(), spec), *(each.mac for each in ports))

    assert found["metadata"]["admin_pass"] == "chosen"
    assert {each["mtu"] for each in found["interfaces"]} == {1450}
    four, six, *automatic = (subnet for each in found["interfaces"] for subnet in each["subnets"])
    assert [(each["type"], each["address"], each["prefix"]) for each in (four, six)] == [
        ("static", "192.0.2.5", 25),
        ("static6", "2001:db8::5", 64),
    ]
    assert [(each["network"], each["prefix"], each["gateway"]) for each in (*four["routes"], *six["routes"])] == [
        ("0.0.0.0", 0, "192.0.2.8"),
        ("203.0.113.0", 24, "192.0.2.7"),
        ("::", 0, "2001:db8::1"),
    ]
    assert [each["type"] for each in automatic] == [f"ipv6_{mode}" for mode in modes]
