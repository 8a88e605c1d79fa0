import json
import uuid

from wharfinger.common.actions import Spawn
from wharfinger.common.model import Flavor, GuestSpec, Image
from wharfinger.common.protocol import messages

SERVER = str(uuid.uuid4())
WAKE = {"kind": "Wake", "version": 1, "server_id": SERVER}


def test_every_message_carries_its_version():
    assert json.loads(messages.encode([messages.Wake(SERVER)])) == [WAKE]


def test_an_unknown_field_is_ignored():
    assert messages.decode(json.dumps([WAKE | {"colour": "red"}])) == [messages.Wake(SERVER)]


def test_a_bad_item_does_not_fail_its_batch(caplog):
    bad = [WAKE | {"kind": "Levitate"}, WAKE | {"version": 2}, WAKE | {"server_id": "../x"}, 7]
    assert messages.decode(json.dumps([*bad, WAKE])) == [messages.Wake(SERVER)]
    assert len(caplog.records) == len(bad)


def test_what_is_not_a_batch_is_dropped():
    assert messages.decode("{") == messages.decode("{}") == []


def test_a_spawn_can_be_logged_without_its_secrets():
    flavor = Flavor(id="1", name="f", vcpus=1, memory_mb=1, root_gb=1)
    secrets = {"user_data": b"hunter2", "admin_password": "hunter2"}
    spec = GuestSpec(name="vm", hostname="vm", project_id="p", flavor=flavor, image=Image(id="i"), **secrets)
    assert "hunter2" not in repr(Spawn(spec))


def test_a_flavor_holds_its_disks_and_its_extra_resources():
    specs = {"resources:VCPU": "0", "resources:CUSTOM_GOLD": "1"}
    flavor = Flavor(id="1", name="f", vcpus=2, memory_mb=64, root_gb=3, ephemeral_gb=4, swap_mb=1, extra_specs=specs)
    assert flavor.resources() == {"MEMORY_MB": 64, "DISK_GB": 8, "CUSTOM_GOLD": 1}
