"""The functional tests that come with openstacksdk and python-openstackclient, unchanged.

They run on a cloud that is furnished as they expect of devstack. CLIENT_TESTS=REGEX picks some of them by name.
"""

import pytest

from tests.clients import left_out

# Their cores, megabytes and gigabytes. The cloud has the two smaller ones.
FLAVORS = {"m1.medium": (2, 4096, 40), "m1.large": (4, 8192, 80), "m1.xlarge": (8, 16384, 160)}


@pytest.fixture(autouse=True)
def furniture(cloud):
    admin = cloud.admin
    for name, (vcpus, ram, disk) in FLAVORS.items():
        admin.compute.post("/flavors", {"flavor": {"name": name, "vcpus": vcpus, "ram": ram, "disk": disk}}, expect=200)

    image = {"name": "cirros-0.6.3-x86_64-disk", "disk_format": "qcow2", "container_format": "bare"}
    image_id = admin.image.post("/v2/images", image | {"visibility": "public"}, expect=201).json()["id"]
    headers = {"Content-Type": "application/octet-stream"}
    admin.image.put(f"/v2/images/{image_id}/file", data=b"boots nothing", headers=headers, expect=204)


@pytest.fixture
def public_network(cloud):
    admin = cloud.admin
    network = {"name": "public", "router:external": True}
    network_id = admin.network.post("/v2.0/networks", {"network": network}, expect=201).json()["network"]["id"]
    subnet = {"network_id": network_id, "cidr": "198.51.100.0/24", "ip_version": 4}
    admin.network.post("/v2.0/subnets", {"subnet": subnet}, expect=201)


def test_sdk_compute(run_suite):
    run_suite("openstack.tests.functional.compute", left_out.SDK_COMPUTE)


def test_sdk_cloud_layer(run_suite):
    # With a public network, the SDK would want a floating IP for each server.
    run_suite("openstack.tests.functional.cloud.test_compute", left_out.SDK_CLOUD_LAYER)


@pytest.mark.usefixtures("public_network")
def test_sdk_inventory(run_suite):
    run_suite("openstack.tests.functional.cloud.test_inventory")


def test_sdk_placement(cloud, run_suite):
    # The SDK takes a project's empty usage for one of an old microversion, on which its own test fails.
    cloud.admin.boot()
    run_suite("openstack.tests.functional.placement")


@pytest.mark.usefixtures("public_network")
def test_command(run_suite):
    run_suite("openstackclient.tests.functional.compute", left_out.COMMAND)
