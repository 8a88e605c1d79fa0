"""The clients' functional tests that make volumes or floating IPs, on the cloud of tests/cloud."""

import pytest

from harness import until
from tests.clients.left_out import COMMAND, NEEDS_NEIGHBOURS, SDK_COMPUTE
from tests.cloud import consistency
from tests.cloud.conftest import cloud, site  # noqa: F401


@pytest.fixture(autouse=True)
def devstack(cloud):  # noqa: F811
    """Furnishes the cloud as they expect. Afterwards the services must hold nothing of their servers."""
    admin = cloud.admin
    if not admin.network.read("/v2.0/networks?name=public")["networks"]:
        admin.add_image(name="cirros-0.6.3-x86_64-uec", visibility="public")
        public = admin.add_network("198.51.100.0/24", name="public", **{"router:external": True})
        router = admin.add("router", external_gateway_info={"network_id": public})["id"]
        (subnet,) = admin.network.read(f"/v2.0/networks/{admin.network_id}")["network"]["subnets"]
        admin.network.put(f"/v2.0/routers/{router}/add_router_interface", {"subnet_id": subnet}, expect=200)
    yield
    for user in (admin, cloud.demo):
        until(lambda user=user: not user.servers() and not user.volumes())
        consistency.assert_agree(cloud, user)
    assert "The books balance." in cloud.openstack("wharfinger", "audit")


def test_sdk_compute(run_suite):
    run_suite("openstack.tests.functional.compute", take=SDK_COMPUTE[NEEDS_NEIGHBOURS])


def test_command(run_suite):
    run_suite("openstackclient.tests.functional.compute", take=COMMAND[NEEDS_NEIGHBOURS])
