import json
from typing import get_args

import pytest

from wharfinger.common import actions
from wharfinger.common.actions import Spawn
from wharfinger.common.bus.in_process import LocalBroker
from wharfinger.common.bus.interface import CELL, CONDUCTOR, REPORTS, SCHEDULER, TRAFFIC, UPWARD, host_topic, read_casts
from wharfinger.common.errors import Unreachable
from wharfinger.common.model import Flavor, GuestSpec, Image
from wharfinger.common.protocol import messages, operator_calls
from wharfinger.common.protocol.directions import HostToCell, Message, encode
from wharfinger.common.protocol.signing import Signer
from wharfinger.common.protocol.versioning import Versioned

SERVER = "5f0c2a9e-7b1d-4c36-8e52-0d9a6b3f7c14"
WAKE = {"kind": "Wake", "version": 1, "server_id": SERVER}


def test_every_message_carries_its_version():
    assert json.loads(encode([messages.Wake(SERVER)])) == [WAKE]


def test_an_unknown_field_is_ignored():
    assert read_casts(CONDUCTOR, json.dumps([WAKE | {"colour": "red"}])) == [messages.Wake(SERVER)]


def test_a_bad_item_does_not_fail_its_batch(caplog):
    bad = [WAKE | {"kind": "Levitate"}, WAKE | {"version": 2}, WAKE | {"server_id": "../x"}, 7]
    assert read_casts(CONDUCTOR, json.dumps([*bad, WAKE])) == [messages.Wake(SERVER)]
    assert len(caplog.records) == len(bad)


def test_what_is_not_a_batch_is_dropped():
    assert read_casts(CONDUCTOR, "{") == read_casts(CONDUCTOR, "{}") == []


ORDER = messages.Order(
    claim_id=SERVER, server_id=SERVER, node_id=SERVER, disks_id=SERVER, boot_id="", epoch=1, action={}
)
HEARTBEAT = messages.Heartbeat(host_id=SERVER, description_digest=0, guests_digest=0)
SIGNED = Signer(SERVER, "1" * 64).sign(encode([HEARTBEAT]))
HOST_STATE = messages.HostState(host_id=SERVER, revision=1, up=False, description=None)


@pytest.mark.parametrize(
    ("message", "accepted_on"),
    [
        (messages.Wake(SERVER), CONDUCTOR),
        (ORDER, host_topic(SERVER)),
        (SIGNED, REPORTS),
        (messages.HostKeys({}), CELL),
        (HOST_STATE, UPWARD),
    ],
)
def test_a_cast_reaches_only_the_listener_that_it_is_meant_for(caplog, message, accepted_on):
    bus, topics = LocalBroker().open("bus"), [CONDUCTOR, SCHEDULER, CELL, REPORTS, UPWARD, host_topic(SERVER)]
    inboxes = {topic: [] for topic in topics}
    for topic, inbox in inboxes.items():
        bus.listen(topic, inbox.extend)
        bus.cast(topic, [message])
    assert inboxes == {topic: [message] if topic == accepted_on else [] for topic in topics}
    topics.remove(accepted_on)
    assert all(f" on {topic}" in warning for topic, warning in zip(topics, caplog.messages, strict=True))


def test_a_host_is_not_asked_what_only_a_conductor_answers_and_may_not_answer_as_one():
    bus, asked = LocalBroker().open("bus"), []
    bus.listen(host_topic(SERVER), answer=lambda query: asked.append(query) or messages.Proposals(()))
    assert isinstance(bus.call(host_topic(SERVER), operator_calls.NextHost(SERVER), 1), messages.Failure)
    assert asked == []
    with pytest.raises(Unreachable, match="could not be read"):
        bus.call(host_topic(SERVER), messages.Ping(), 1)


def test_every_message_may_be_sent_on_some_topic():
    defined = {kind for kind in Versioned.__subclasses__() if kind.__module__.startswith("wharfinger.common.protocol.")}
    carried = {kind for traffic in TRAFFIC.values() for part in traffic for kind in get_args(part)}
    carried |= set(get_args(HostToCell))
    assert carried == defined == set(get_args(Message))


def test_a_spawn_can_be_logged_without_its_secrets():
    flavor = Flavor(id="1", name="f", vcpus=1, memory_mb=1, root_gb=1)
    secrets = {"user_data": b"hunter2", "admin_password": "hunter2"}
    spec = GuestSpec(name="vm", hostname="vm", project_id="p", flavor=flavor, image=Image(id="i"), **secrets)
    assert "hunter2" not in repr(Spawn(spec))


def test_a_flavor_holds_its_disks_and_its_extra_resources():
    specs = {"resources:VCPU": "0", "resources:CUSTOM_GOLD": "1"}
    flavor = Flavor(id="1", name="f", vcpus=2, memory_mb=64, root_gb=3, ephemeral_gb=4, swap_mb=1, extra_specs=specs)
    assert flavor.resources() == {"MEMORY_MB": 64, "DISK_GB": 8, "CUSTOM_GOLD": 1}


@pytest.mark.parametrize(
    ("stored", "starts"),
    [({"kind": "PowerOn"}, True), ({"kind": "Look", "start": True}, False), ({"kind": "OfALaterRelease"}, True)],
)
def test_an_order_starts_a_guest_if_its_type_does_or_is_unknown(stored, starts):
    assert actions.starts_guest(actions.inspect(stored)) is starts
