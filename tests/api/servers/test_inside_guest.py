"""The actions changePassword and trigger_crash_dump."""

import base64

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import padding, rsa

from harness.keypairs import add_keypair
from tests.api.helpers import act, actions, add_image, refusal


def change(user, server_id, password):
    return act(user, server_id, "changePassword", {"adminPass": password})


@pytest.mark.parametrize(
    ("properties", "name"),
    [({}, "root"), ({"os_type": "windows"}, "Administrator"), ({"os_type": "windows", "os_admin_user": "Ann"}, "Ann")],
)
def test_the_reply_comes_when_the_images_administrator_has_the_password(cloud, properties, name):
    admin = cloud.admin
    server_id = admin.boot(host="host1", imageRef=add_image(admin, hw_qemu_guest_agent="yes", **properties))["id"]
    assert change(admin, server_id, "new").status_code == 202
    assert cloud.hosts["host1"].guests()[server_id]["passwords_set"] == [name]
    assert actions(admin, server_id) == ["create", "changePassword"]


def test_the_owner_can_decrypt_the_last_password_that_was_set(cloud):
    admin, key = cloud.admin, rsa.generate_private_key(65537, 2048)
    public = key.public_key().public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
    add_keypair(admin, "for-passwords", public.decode())
    image_id = add_image(admin, hw_qemu_guest_agent="yes")
    server_id = admin.boot(host="host1", imageRef=image_id, key_name="for-passwords")["id"]
    for password in ("first", "zwölf"):
        assert change(admin, server_id, password).status_code == 202
    with cloud.hosts["host1"].switched("fail/password"):
        assert "Failed to set the password" in refusal(change(admin, server_id, "third"), 409)
    assert admin.server(server_id)["status"] == "ACTIVE"
    stored = admin.compute.read(f"/servers/{server_id}/os-server-password")["password"]
    assert key.decrypt(base64.b64decode(stored), padding.PKCS1v15()).decode() == "zwölf"


def test_a_change_that_cannot_work_is_refused_before_it_begins(user):
    server_id = user.boot()["id"]
    assert "hw_qemu_guest_agent=yes" in refusal(change(user, server_id, "new"), 409)
    for password in ("a\nroot:b", "a\0", "a" * 1025):
        refusal(change(user, server_id, password), 400)
    assert actions(user, server_id) == ["create"]


def test_a_crash_dump_is_one_interrupt_and_changes_no_status(cloud):
    admin = cloud.admin
    server_id = admin.boot(host="host1")["id"]
    refusal(act(admin, server_id, "trigger_crash_dump", version="2.16"), 404)
    refusal(act(admin, server_id, "trigger_crash_dump", {}), 400)
    steps = [("pause", None, "PAUSED"), ("os-resetState", {"state": "error"}, "ERROR")]
    for count, (action, body, status) in enumerate(steps, 1):
        admin.act(server_id, action, body)
        admin.wait_for(server_id, status)
        admin.act(server_id, "trigger_crash_dump")
        admin.wait_for(server_id, status)
        assert len(cloud.hosts["host1"].guests()[server_id]["interrupts"]) == count
    assert actions(admin, server_id)[-1] == "trigger_crash_dump"
    admin.act(server_id, "os-stop")
    admin.wait_for(server_id, "SHUTOFF")
    assert "vm_state stopped" in refusal(act(admin, server_id, "trigger_crash_dump"), 409)
