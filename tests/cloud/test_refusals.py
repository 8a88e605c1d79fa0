"""What a member may not have, and requests that make no sense."""

import copy

import pytest

from harness import until
from tests.api.helpers import NO_SUCH_ID, refusal
from tests.cloud import consistency
from tests.cloud.steps import device, on_volume, refused

ODD_VALUES = (None, True, -1, 1 << 70, 1.5, "", "../x", "\u0000", "é" * 300, [], [None], {}, {"a": 1}, NO_SUCH_ID)


def test_a_member_cannot_use_what_is_another_projects(cloud, user):
    other = cloud.new_user()
    port_id, volume_id, network_id = other.add_port(), other.add_volume(bootable=True), other.add_network()
    image_id, group_id = other.add_image(visibility="private"), other.add("security_group", name="theirs")["id"]
    snapshot = other.volume.post("/snapshots", {"snapshot": {"volume_id": volume_id}}, expect=202).json()["snapshot"]
    for fields in (
        {"networks": [{"port": port_id}]},
        {"networks": [{"uuid": network_id}]},
        {"security_groups": [{"name": group_id}]},
        {"imageRef": image_id},
        on_volume(volume_id),
        {"block_device_mapping_v2": [device("snapshot", snapshot["id"])]},
        {"block_device_mapping_v2": [device("image", image_id, volume_size=1)]},
        {"imageRef": user.add_image(block_device_mapping=f'[{{"source_type": "volume", "uuid": "{volume_id}"}}]')},
    ):
        assert "could not be found" in refused(user, 400, **fields)

    server_id = user.boot()["id"]
    user.attach(server_id, volume_id, 404)
    for wish in ({"port_id": port_id}, {"net_id": network_id}):
        user.compute.post(f"/servers/{server_id}/os-interface", {"interfaceAttachment": wish}, expect=404)
    user.act(server_id, "addSecurityGroup", {"name": group_id}, expect=404)
    user.act(server_id, "rebuild", {"imageRef": image_id}, expect=400)
    user.act(server_id, "rescue", {"rescue_image_ref": image_id}, expect=400)
    other.attach(server_id, volume_id, 404)
    # Not even an admin, who sees them all, can mix two projects.
    cloud.admin.attach(server_id, volume_id, 400)
    consistency.assert_agree(cloud, other)


def test_the_owner_of_a_shared_network_cannot_take_a_port_that_another_has_on_it(cloud):
    assert "another project" in refused(cloud.admin, 400, networks=[{"port": cloud.demo.add_port()}])


def test_what_is_not_supported_is_refused_by_name(cloud, user):
    admin, server_id = cloud.admin.volume, user.boot(networks="none")["id"]
    many, sealed = (
        admin.post("/types", {"volume_type": {"name": f"{name}-{user.id}", "extra_specs": specs}}, expect=200).json()
        for name, specs in (("many", {"multiattach": "<is> True"}), ("sealed", {}))
    )
    cipher = {"encryption": {"provider": "luks", "control_location": "front-end", "cipher": "aes-xts", "key_size": 256}}
    admin.post(f"/types/{sealed['volume_type']['id']}/encryption", cipher, expect=200)

    encrypted = user.add_volume(volume_type=sealed["volume_type"]["id"])
    assert "encrypted" in refusal(user.attach(server_id, encrypted, None), 400)
    made = [device("blank", volume_size=1, volume_type=sealed["volume_type"]["name"])]
    failed = user.wait_for(user.create(block_device_mapping_v2=made, networks="none"), "ERROR")
    assert "encrypted" in failed["fault"]["message"]
    until(lambda: list(user.volumes()) == [encrypted], interval=0.3)

    shared = user.add_volume(volume_type=many["volume_type"]["id"])
    user.attach(server_id, shared)
    user.wait_for_volume(shared, "in-use")
    swap = {"volumeAttachment": {"volumeId": encrypted}}
    assert "swapping" in refusal(user.compute.put(f"/servers/{server_id}/os-volume_attachments/{shared}", swap), 400)

    root = user.add_volume(bootable=True)
    rebuild = {"rebuild": {"imageRef": user.add_image()}}
    on_a_volume = user.boot(**on_volume(root), networks="none")["id"]
    assert "volume" in refusal(user.compute.post(f"/servers/{on_a_volume}/action", rebuild), 400)


def test_disks_that_cannot_be_had_are_refused_with_the_reason(user):
    plain, large = user.add_volume(), user.add_image(min_disk=5)
    for reason, mapping in {
        "not bootable": [device("volume", plain, root=True)],
        "given twice": [device("volume", plain)] * 2,
        "same boot_index": [device("image", large, root=True, volume_size=5)] * 2,
        "needs a volume_size": [device("image", user.image_id, root=True)],
        "minDisk": [device("image", large, root=True, volume_size=1)],
        "nonesuch": [device("image", user.image_id, root=True, volume_size=1, volume_type="nonesuch")],
    }.items():
        image = {} if mapping[0]["boot_index"] else {"imageRef": None}
        assert reason in refused(user, 400, block_device_mapping_v2=mapping, **image)
    until(lambda: (user.servers(), list(user.volumes())) == ([], [plain]), interval=0.3)


def spoiled(document):
    """Copies of it in which one part, at any depth, has an odd value or is missing."""
    yield from ODD_VALUES
    if isinstance(document, dict | list):
        for key in document if isinstance(document, dict) else range(len(document)):
            del (without := copy.copy(document))[key]
            yield without
            for value in spoiled(document[key]):
                (changed := copy.copy(document))[key] = value
                yield changed


@pytest.mark.parametrize("part", ["create", "devices"])
def test_no_odd_value_gets_a_server_error(cloud, user, part):
    """Each request also names something that is not there, so that few are carried out."""
    volume_id = user.add_volume()
    server_id = user.boot(block_device_mapping_v2=[device("volume", volume_id)])["id"]
    server, create = f"/servers/{server_id}", user.server_body(networks="none")["server"]
    entry = device("snapshot", NO_SUCH_ID, volume_size=1, volume_type="a", disk_bus="scsi", device_name="vdb")
    attachment = {"volumeId": NO_SUCH_ID, "device": "/dev/vdb", "delete_on_termination": True}
    event = {"name": "volume-extended", "server_uuid": server_id, "tag": NO_SUCH_ID, "status": "completed"}
    wish = {"net_id": NO_SUCH_ID, "fixed_ips": [{"ip_address": "10.0.0.9"}]}
    requests = {
        "create": [
            (user, "POST", "/servers", {"server": create | {name: value}})
            for name, sound in (
                ("block_device_mapping_v2", [entry]),
                ("block_device_mapping", [{"volume_id": NO_SUCH_ID, "device_name": "vdb"}]),
            )
            for value in spoiled(sound)
        ],
        "devices": [
            (sender, method, path, body)
            for sender, method, path, sound in (
                (user, "POST", f"{server}/os-volume_attachments", {"volumeAttachment": attachment}),
                (user, "PUT", f"{server}/os-volume_attachments/{volume_id}", {"volumeAttachment": attachment}),
                (user, "POST", f"{server}/os-interface", {"interfaceAttachment": wish}),
                (user, "POST", f"{server}/action", {"addSecurityGroup": {"name": "none"}}),
                (user, "POST", f"{server}/action", {"removeSecurityGroup": {"name": "none"}}),
                (cloud.admin, "POST", "/os-server-external-events", {"events": [event]}),
            )
            for body in spoiled(sound)
        ]
        + [
            (user, method, f"{server}/{kind}/{name}", None)
            for method in ("GET", "DELETE")
            for kind in ("os-interface", "os-volume_attachments")
            for name in ("%00", "%2e%2e%2fx", "é" * 300, NO_SUCH_ID)
        ],
    }
    for sender, method, path, body in requests[part]:
        reply = sender.compute.request(method, path, body)
        assert reply.status_code < 500, (method, path, body, reply.text)
        assert reply.ok or refusal(reply, reply.status_code)
