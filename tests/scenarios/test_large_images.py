"""Glance allows far more properties than a server's records and orders should carry."""

from tests.scenarios import steps
from tests.scenarios.test_images import snapshot


def add_properties(cloud, image_id, names):
    patch = [{"op": "add", "path": f"/{name}", "value": "x" * 65_000} for name in names]
    headers = {"Content-Type": "application/openstack-images-v2.1-json-patch"}
    for change in patch:
        cloud.admin.image.request("PATCH", f"/v2/images/{image_id}", [change], headers=headers, expect=200)


def test_an_image_with_too_much_in_its_properties_is_refused_up_front(cloud):
    admin, server_id = cloud.admin, steps.boot_on(cloud, "host1")
    image_id = snapshot(cloud, server_id)
    add_properties(cloud, image_id, "ab")
    admin.boot(imageRef=image_id)
    add_properties(cloud, image_id, "c")
    for path, body in [
        ("/servers", admin.server_body(imageRef=image_id)),
        (f"/servers/{server_id}/action", {"rebuild": {"imageRef": image_id}}),
        (f"/servers/{server_id}/action", {"rescue": {"rescue_image_ref": image_id}}),
    ]:
        assert "more than 131,072 characters" in admin.compute.post(path, body, expect=400).text
