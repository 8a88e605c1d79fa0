"""An image that asks for resources of its own."""

import pytest

from tests.api.helpers import add_image
from tests.scenarios import steps


def test_an_image_adds_a_custom_resource_to_what_its_server_holds(cloud):
    cloud.resize_host("host2", CUSTOM_LICENCE=1)
    image_id = add_image(cloud.admin, **{"resources:CUSTOM_LICENCE": "1"})
    licensed = cloud.admin.create(imageRef=image_id)
    steps.wait_until_on(cloud, licensed, "host2", resources=steps.TINY | {"CUSTOM_LICENCE": 1})
    refused = cloud.admin.wait_for(cloud.admin.create(imageRef=image_id), "ERROR")
    assert "short of CUSTOM_LICENCE" in refused["fault"]["message"]
    rebuilt = cloud.admin.act(licensed, "rebuild", {"imageRef": cloud.admin.image_id}, expect=400)
    assert "cannot change the server's resources" in rebuilt.text


@pytest.mark.parametrize(("key", "amount"), [("resources:VCPU", "0"), ("resources:CUSTOM_LICENCE", "-1")])
def test_an_image_cannot_change_the_flavors_own_resources(cloud, key, amount):
    body = cloud.admin.server_body(imageRef=add_image(cloud.admin, **{key: amount}))
    assert key in cloud.admin.compute.post("/servers", body, expect=400).text
