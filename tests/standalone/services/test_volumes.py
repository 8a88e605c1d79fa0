"""The built-in volume service by itself, with volumes in files."""

import contextlib
import os
import signal
import uuid

import openstack
import pytest
from msgspec.structs import replace

from tests.standalone.services import volume_steps as volumes
from wharfinger.drivers import programs
from wharfinger.drivers.base import DriverError
from wharfinger.standalone.services.records import Snapshot, Volume
from wharfinger.standalone.services.store import Store
from wharfinger.standalone.services.volume.files import GIB, Files


def write(services, volume_id, data):
    with (services.volumes / volume_id).open("r+b") as file:
        file.write(data)


def contents(services, volume_id):
    with (services.volumes / volume_id).open("rb") as file:
        return file.read(16).rstrip(b"\0"), os.fstat(file.fileno()).st_size / GIB


def reserve(user, volume_id, server_id, expect=200, **fields):
    body = {"attachment": {"volume_uuid": volume_id, "instance_uuid": server_id, **fields}}
    return user.volume.post("/attachments", body, expect=expect).json().get("attachment")


def test_copies_have_the_data_of_their_moment(services, alice):
    volume_id = volumes.create(alice)
    write(services, volume_id, b"first")
    snapshot_id = volumes.snapshot(alice, volume_id)
    write(services, volume_id, b"second")
    volumes.act(alice, volume_id, "os-extend", new_size="2")
    assert contents(services, volumes.create(alice, snapshot_id=snapshot_id, size=3)) == (b"first", 3)
    assert contents(services, volumes.create(alice, source_volid=volume_id, size=None)) == (b"second", 2)

    assert "snapshots" in alice.volume.delete(f"/volumes/{volume_id}", expect=400).text
    alice.volume.delete(f"/volumes/{volume_id}?cascade=true", expect=202)
    volumes.wait_until_gone(alice, volume_id)
    assert alice.volume.read("/snapshots")["snapshots"] == []
    assert not {volume_id, snapshot_id} & set(os.listdir(services.volumes))


@pytest.mark.real
def test_a_copy_of_a_volume_that_was_extended_while_the_copy_waited_is_whole(tmp_path):
    files = Files(tmp_path)
    files.create("volume", 1, None)
    files.extend("volume", 2)
    files.create("copy", 1, "volume")
    assert (tmp_path / "copy").stat().st_size == 2 * GIB


def test_an_extend_that_the_file_system_refuses_says_why_and_changes_nothing(services, alice):
    volume_id = volumes.create(alice)
    (services.volumes / volume_id).unlink()
    assert "No such file" in volumes.act(alice, volume_id, "os-extend", 400, new_size=2).text
    assert volumes.show(alice, volume_id)["size"] == 1


def test_what_is_not_implemented_is_refused_by_name(alice):
    assert "cannot create backups" in alice.volume.post("/backups", {"backup": {}}, expect=400).text


def test_a_volume_that_is_written_during_every_attempt_gets_no_snapshot(tmp_path, monkeypatch):
    files = Files(tmp_path)
    files.create("volume", 1, None)
    monkeypatch.setattr(programs, "run", lambda *_, **__: (tmp_path / "volume").write_text("more"))
    with pytest.raises(DriverError, match="kept writing"):
        files.create_snapshot("snapshot", "volume")
    assert os.listdir(tmp_path) == ["volume"]


def test_attachments_move_a_volume_through_cinders_statuses(services, alice):
    volume_id, server_id = volumes.create(alice), str(uuid.uuid4())

    def status():
        return volumes.show(alice, volume_id)["status"]

    first = reserve(alice, volume_id, server_id)
    assert (status(), first["connection_info"]) == ("reserved", {})
    reserve(alice, volume_id, str(uuid.uuid4()), expect=400)
    path, connector = f"/attachments/{first['id']}", {"host": "a", "device_path": "/etc/passwd"}
    connected = alice.volume.put(path, {"attachment": {"connector": connector}}, expect=200)
    assert (status(), "passwd" in connected.text) == ("attaching", False)
    reserve(alice, volume_id, server_id, expect=400)
    alice.volume.post(f"{path}/action", {"os-complete": None}, expect=204)
    assert status() == "in-use"
    alice.volume.post("/snapshots", {"snapshot": {"volume_id": volume_id}}, expect=400)
    second = reserve(alice, volume_id, server_id)
    assert [each["host_name"] for each in volumes.show(services.admin, volume_id)["attachments"]] == ["a"]

    # There is no Compute API here to say that the attachment is unused.
    alice.volume.delete(path, expect=503)
    login = services.service_login
    service = type(alice)(services.auth_url, login["username"], login["password"], login["project_name"])
    alice.volume.delete(path, headers={"X-Service-Token": service.token}, expect=200)
    assert status() == "reserved"
    alice.volume.delete(f"/attachments/{second['id']}", expect=200)
    assert status() == "available"


def test_a_project_sees_only_its_own(services, alice, bob):
    volume_id = volumes.create(alice)
    snapshot_id, attachment = volumes.snapshot(alice, volume_id), reserve(alice, volume_id, str(uuid.uuid4()))
    for kind, item_id in (("volumes", volume_id), ("snapshots", snapshot_id), ("attachments", attachment["id"])):
        assert bob.volume.read(f"/{kind}?all_tenants=1&project_id={alice.project_id}")[kind] == []
        assert services.admin.volume.read(f"/{kind}?all_tenants=1&project_id={alice.project_id}")[kind]
        bob.volume.get(f"/{kind}/{item_id}", expect=404)
        bob.volume.delete(f"/{kind}/{item_id}", expect=404)
    volumes.request(bob, 404, snapshot_id=snapshot_id)
    bob.volume.get(f"/{alice.project_id}/volumes", expect=400)
    alice.volume.get(f"/{alice.project_id}/volumes/{volume_id}", expect=200)
    reader = services.new_user("reader", project_of=alice)
    assert volumes.show(reader, volume_id)
    reader.volume.delete(f"/snapshots/{snapshot_id}", expect=403)


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"size": 0}, 400),
        ({"size": None}, 400),
        ({"size": 10**9}, 413),
        ({"name": "n" * 256}, 400),
        ({"availability_zone": "moon"}, 400),
        ({"volume_type": "fast"}, 404),
        ({"multiattach": True}, 400),
        ({"imageRef": "../services.sqlite"}, 400),
        ({"source_volid": "../services.sqlite"}, 404),
    ],
)
def test_a_bad_request_creates_nothing(services, fields, status):
    volumes.request(services.demo, status, **fields)
    assert services.demo.volume.read("/volumes")["volumes"] == []


def test_lists_are_filtered_sorted_and_paged(alice):
    for name in "bca":
        volumes.create(alice, name=name, metadata={"is_c": str(name == "c")})

    def names(query):
        return "".join(each["name"] for each in alice.volume.read(f"/volumes/detail?{query}")["volumes"])

    assert [names(query) for query in ("", "sort=name:asc&offset=1", "metadata={'is_c': 'True'}")] == ["acb", "bc", "c"]
    for query in ("colour=red", "sort=metadata", "metadata={", "metadata=1", "limit=-1"):
        alice.volume.get(f"/volumes?{query}", expect=400)
    alice.volume.get("/volumes", version="3.999", expect=406)


def test_the_sdk_pages_through_volumes(services):
    with openstack.connect(load_yaml_config=False, load_envvars=False, **services.clouds["wharfinger"]) as connection:
        storage = connection.block_storage
        made = [storage.wait_for_status(storage.create_volume(size=1, name="sdk"), interval=0.05) for _ in range(3)]
        assert [each.id for each in storage.volumes(name="sdk", limit=2)] == [each.id for each in reversed(made)]
        assert storage.get_limits().absolute.total_volumes_used == 3


def test_work_that_a_crash_interrupted_is_finished_or_failed(start_services):
    services = start_services()
    user = services.demo
    kept, unfinished, doomed = (volumes.create(user) for _ in range(3))
    write(services, kept, b"kept")
    snapshot_id = volumes.snapshot(user, kept)
    services.stop(signal.SIGKILL)
    interrupted = [(Volume, unfinished, "creating"), (Volume, doomed, "deleting"), (Snapshot, snapshot_id, "creating")]
    with contextlib.closing(Store(services.data)) as store, store.change() as change:
        for kind, item_id, status in interrupted:
            change.put(replace(store.get(kind, item_id), status=status))
    (services.volumes / ".draft-left").touch()

    services.start()
    volumes.wait_for(user, unfinished, "available")
    volumes.wait_for(user, snapshot_id, "error", "snapshot")
    volumes.wait_until_gone(user, doomed)
    assert set(os.listdir(services.volumes)) == {kept, unfinished}
    assert contents(services, kept) == (b"kept", 1)
