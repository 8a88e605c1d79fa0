"""The unmodified `openstack` command, as an ordinary member."""

import hashlib

DEMO = "wharfinger-demo"


def test_image_create_and_list(services, tmp_path):
    (disk := tmp_path / "my disk.img").write_bytes(data := b"sectors" * 300_000)
    arguments = ["--file", disk, "--disk-format", "raw", "--property", "os_distro=debian", "--tag", "new", "mine"]
    image = services.openstack_json("image", "create", *arguments, cloud=DEMO)
    assert (image["status"], image["checksum"]) == ("active", hashlib.md5(data).hexdigest())
    assert (image["properties"]["os_distro"], image["tags"]) == ("debian", ["new"])

    listed = {row["Name"]: row["Status"] for row in services.openstack_json("image", "list", cloud=DEMO)}
    assert listed == {"demo": "active", "mine": "active"}


def test_network_list_and_port_create_and_list(services):
    (network,) = services.openstack_json("network", "list", "--internal", cloud=DEMO)
    assert network["Name"] == "private"

    port = services.openstack_json("port", "create", "--network", "private", "nic", cloud=DEMO)
    assert (port["network_id"], port["fixed_ips"][0]["subnet_id"]) == (network["ID"], *network["Subnets"])
    (listed,) = services.openstack_json("port", "list", cloud=DEMO)
    assert (listed["ID"], listed["MAC Address"]) == (port["id"], port["mac_address"])
