"""Injected files: their limits, what a host is given, and where they are kept. tests/guests reads them as a guest."""

import base64
import contextlib

import pytest
import sqlalchemy as sa

from tests.api.helpers import act, refusal
from tests.tiers import Tier
from wharfinger.drivers.fake import FakeDriver

OLD = {"version": "2.56"}
KEY = b"-----BEGIN PRIVATE KEY----- \xff\0"


def file(contents=KEY, path="/etc/key"):
    return {"path": path, "contents": base64.b64encode(contents).decode()}


def create(user, *files, **fields):
    return user.compute.post("/servers", user.server_body(personality=list(files), **fields), **OLD)


def rebuild(user, server_id, *files):
    return act(user, server_id, "rebuild", {"imageRef": user.image_id, "personality": list(files)}, **OLD)


def limit(cloud, user, **limits):
    cloud.admin.compute.put(f"/os-quota-sets/{user.project_id}", {"quota_set": limits}, expect=200, **OLD)


def tables_with_the_key(cloud):
    """The tables in which a dump would show it."""
    with contextlib.closing(cloud.api_database()) as database:

        def search(connection):
            return {
                table
                for table in sa.inspect(connection).get_table_names()
                if file()["contents"] in str(connection.exec_driver_sql(f"SELECT * FROM {table}").all())
            }

        return database.read(search)


@pytest.fixture
def simulated_cloud(package_clouds, starts_simulator):
    """Its drivers run in the test's process."""
    return package_clouds.share(Tier.SIMULATOR, "--hosts", 2)


@pytest.fixture
def given(monkeypatch):
    """The files in each spawn and rebuild."""
    seen = []

    def noting(original):
        def note(driver, guest, node_id, spec, **options):
            seen.append({each.path: each.contents for each in spec.files})
            original(driver, guest, node_id, spec, **options)

        return note

    for name in ("spawn", "rebuild"):
        monkeypatch.setattr(FakeDriver, name, noting(getattr(FakeDriver, name)))
    return seen


def test_files_for_a_config_drive_reach_the_host_and_are_never_stored_in_the_clear(simulated_cloud, given):
    cloud, user = simulated_cloud, simulated_cloud.new_user()
    with cloud.hosts["host1"].switched("hold/spawn"), cloud.hosts["host2"].switched("hold/spawn"):
        server_id = create(user, file(), file(b"", "/empty"), config_drive=True).json()["server"]["id"]
        assert tables_with_the_key(cloud) == set()
    user.wait_for(server_id, "ACTIVE")
    assert given[-1] == {"/etc/key": KEY, "/empty": b""}
    for files, expected in (([file(path="/new")], {"/new": KEY}), ([], {})):
        assert rebuild(user, server_id, *files).status_code == 202
        user.wait_for(server_id, "ACTIVE")
        assert (given[-1], tables_with_the_key(cloud)) == (expected, set())
    assert file()["contents"] not in cloud.logs()
    user.delete(server_id)


def test_files_for_the_metadata_service_are_not_shown_and_go_with_the_server(cloud, user):
    server_id = create(user, file()).json()["server"]["id"]
    user.wait_for(server_id, "ACTIVE")
    assert file()["contents"] not in str(cloud.admin.server(server_id))
    assert tables_with_the_key(cloud) == {"servers"}
    user.delete(server_id)
    assert tables_with_the_key(cloud) == set()


def test_the_quotas_are_novas_and_a_rebuild_is_held_to_the_owners(cloud, user):
    absolute = user.compute.read("/limits", **OLD)["limits"]["absolute"]
    assert (absolute["maxPersonality"], absolute["maxPersonalitySize"]) == (5, 10240)
    largest = file(bytes(7680), "/" * 255)
    server_id = create(user, *[largest] * 5).json()["server"]["id"]
    user.wait_for(server_id, "ACTIVE")
    for files, message in (
        ([file()] * 6, "file limit exceeded"),
        ([file(bytes(7681))], "content exceeds maximum 10240"),
        ([file(path="/" * 256)], "path exceeds maximum 255"),
    ):
        assert message in refusal(create(user, *files), 403)
        assert message in refusal(rebuild(user, server_id, *files), 403)
    limit(cloud, user, injected_files=0)
    refusal(rebuild(cloud.admin, server_id, file()), 403)
    assert [server["status"] for server in user.servers()] == ["ACTIVE"]


def test_no_quota_lifts_the_limit_on_all_bytes(cloud, user):
    limit(cloud, user, injected_file_content_bytes=-1)
    half = file(bytes(64 * 1024 - 1), "/")
    assert "128 KiB" in refusal(create(user, half, half, file(b"", "/")), 400)
    user.wait_for(create(user, half, half).json()["server"]["id"], "ACTIVE")


def test_a_malformed_file_is_refused(user):
    for bad in ({"path": "/a"}, {"contents": ""}, file(path=""), file() | {"contents": "?"}, file() | {"mode": 1}, "a"):
        assert "personality" in refusal(create(user, bad), 400)
    refusal(user.compute.post("/servers", user.server_body(personality=[file()]), version="2.57"), 400)
