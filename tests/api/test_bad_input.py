import base64
import copy
import json

import pytest

from harness.keypairs import add_keypair, public_key
from tests.api.helpers import NO_SUCH_ID, add_image, refusal, unique

pytestmark = pytest.mark.process

JSON = {"Content-Type": "application/json"}
ODD_VALUES = [None, True, -1, 2**64, 1.5, "", " ", "\0", "\u202e🐳", "x" * 300, [], [None], [[]], {}, {"": {}}]


@pytest.fixture
def refused(cloud, user):
    """Sends a request that must fail. Afterwards, the project must never have had a server or a port."""
    yield lambda status, *arguments, **options: refusal(user.compute.post("/servers", *arguments, **options), status)
    assert user.servers("changes-since=2000-01-01") == []
    assert user.network.read(f"/v2.0/ports?project_id={user.project_id}")["ports"] == []


def test_a_body_that_is_not_json(refused):
    for data in (
        b"",
        b"{",
        b'{"server": }',
        b"{} {}",
        b"\xff\xfe{\0}\0",
        b'{"a": "\xff"}',
        b'{"a": "\\ud800"}',
        b"NaN",
    ):
        assert "Malformed JSON" in refused(400, data=data, headers=JSON), data
    for data in (b"null", b"[]", b"7"):
        assert "must be an object" in refused(400, data=data, headers=JSON)
    assert "application/json" in refused(415, data=b"<server/>", headers={"Content-Type": "application/xml"})


def test_a_body_past_the_limits(refused):
    for depth in (33, 50_000):
        assert "32 levels" in refused(400, data=b"[" * depth + b"]" * depth, headers=JSON)
    for data in (b" " * (2**20 + 1), b" " * 20_000_000, iter([b" " * 400_000] * 3)):
        assert "1048576 bytes" in refused(413, data=data, headers=JSON)
    refused(400, data=b'{"server": {"min_count": ' + b"9" * 50_000 + b"}}", headers=JSON)


def test_the_largest_server_within_the_usual_quota_fits_the_body_limit(cloud, user):
    """With each character as the longest escape that a client's JSON encoder would write."""
    data = b"\xff" * 47_880
    wrapped = base64.encodebytes(data).decode().replace("\n", "\r\n")
    assert 65_500 < len(wrapped) <= 65_535
    metadata = {f"{number:0255}": "🐳" * 255 for number in range(128)}
    tags = [f"{number:🐳>60}" for number in range(50)]
    body = json.dumps(user.server_body(user_data=wrapped, metadata=metadata, tags=tags, name="🐳" * 255), indent=4)
    reply = user.compute.post("/servers", data=body.replace("/", "\\/"), headers=JSON, expect=202)
    server = cloud.admin.wait_for(reply.json()["server"]["id"], "ACTIVE")
    assert (server["metadata"], server["tags"]) == (metadata, tags)
    assert base64.b64decode(server["OS-EXT-SRV-ATTR:user_data"]) == data


def test_a_server_that_cannot_be_made(user, refused):
    for fields, words in [
        ({"imageRef": NO_SUCH_ID}, f"Image {NO_SUCH_ID} could not be found"),
        ({"imageRef": "demo"}, "imageRef: it must be a UUID"),
        ({"imageRef": None}, "Missing imageRef"),
        ({"flavorRef": "404"}, "Flavor 404 could not be found"),
        ({"networks": [{"uuid": NO_SUCH_ID}]}, "could not be found"),
        ({"networks": [{"port": NO_SUCH_ID}]}, "could not be found"),
        ({"networks": [{}]}, "networks.0: it must have a uuid or a port"),
        ({"security_groups": [{"name": "nothing"}]}, "Security group nothing"),
        ({"key_name": "nothing"}, "no keypair with that name"),
        ({"availability_zone": "mars"}, "availability zone"),
        ({"name": None}, "server.name: it is required"),
        ({"name": "a\0b"}, "NUL"),
        ({"name": "a\r\nb"}, "control character"),
        ({"name": "x" * 256}, "255 characters"),
        ({"name": "x" * 255, "min_count": 2}, "255 characters"),
        ({"min_count": 3, "max_count": 2}, "min_count"),
        ({"max_count": 1001}, "1000"),
        ({"user_data": "not base64!"}, "base64"),
        ({"metadata": {f"k{n}": "" for n in range(1025)}}, "1024"),
        ({"tags": ["t"] * 51}, "50"),
        ({"colour\x1b[31m": "red"}, "is not a known field"),
    ]:
        assert words in refused(400, user.server_body(**fields)), fields
    assert "65536 bytes" in refused(400, user.server_body() | {"os:scheduler_hints": {"mine": ["x" * 100] * 700}})
    assert "1024 values" in refused(400, user.server_body() | {"os:scheduler_hints": {"mine": [{}] * 1025}})


def test_a_server_that_asks_for_what_is_not_built(cloud, user, refused, new_flavor):
    pinned = new_flavor()["id"]
    specs = {"extra_specs": {"hw:cpu_policy": "dedicated"}}
    cloud.admin.compute.post(f"/flavors/{pinned}/os-extra_specs", specs, expect=200)
    volume = {"source_type": "volume", "destination_type": "volume", "uuid": NO_SUCH_ID, "boot_index": 0}
    image_id = add_image(user, hw_tpm_version="2.0")
    for body in (
        user.server_body(flavorRef=pinned),
        user.server_body(imageRef=image_id),
        user.server_body(imageRef="", block_device_mapping_v2=[volume | {"device_type": "floppy"}]),
        user.server_body(trusted_image_certificates=["a"]),
    ):
        assert "does not support" in refused(400, body), body


def test_a_route_or_action_that_is_not_built(cloud):
    admin = cloud.admin
    path = f"/servers/{admin.create()}"
    assert "does not support shares" in refusal(admin.compute.delete(f"{path}/shares/1"), 501)
    assert "no route /v2.1/nonsense" in refusal(admin.compute.get("/nonsense"), 404)
    assert "This cloud supports" in refusal(admin.compute.post(f"{path}/action", {"dance": None}), 400)
    for body in ({}, [], {"os-stop": None, "os-start": None}):
        assert "only key" in refusal(admin.compute.post(f"{path}/action", body), 400)
    reply = admin.compute.patch("/servers", {})
    assert "PATCH" in refusal(reply, 405)
    assert reply.headers["Allow"] == "GET, POST"


def test_odd_text_is_kept_as_it_is(user):
    for text in (
        "🐳" * 255,
        "e\u0301 \u202eé",
        "'; DROP TABLE servers; --",
        "%s %(x)s :name \\",
        "<a>&$(id)",
        "\uffff",
    ):
        asked = {"name": text, "description": text, "metadata": {"k": text}, "tags": [text[:60]]}
        assert asked.items() <= user.boot(**asked, networks="none").items()
    with_mark = b"\xef\xbb\xbf" + json.dumps(user.server_body(), indent=1).replace("\n", "\r\n").encode()
    user.compute.post("/servers", data=with_mark, headers=JSON, expect=202)


def test_odd_text_in_a_path_finds_nothing(cloud):
    compute = cloud.admin.compute
    for collection in ("servers", "flavors", "os-keypairs", "os-hypervisors", "flavors/1/os-extra_specs"):
        for name in ("%00", "%0d%0aX:%20y", "🐳", "1%20", "x" * 10_000):
            refusal(compute.get(f"/{collection}/{name}", version="2.1"), 404)


def _mutations(document, path=()):
    """Copies of a document, each with one value replaced by an odd one."""
    node = document
    for step in path:
        parent, node = node, node[step]
    for value in ODD_VALUES if path else ():
        parent[path[-1]] = value
        yield copy.deepcopy(document)
        parent[path[-1]] = node
    for step in list(node) if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ():
        yield from _mutations(document, (*path, step))


def test_no_odd_value_in_any_field_is_a_server_error(cloud):
    admin, key_name = cloud.admin, unique("key")
    add_keypair(admin, key_name)
    described = {
        "name": "a",
        "description": "a",
        "hostname": "ab",
        "accessIPv4": "192.0.2.1",
        "OS-DCF:diskConfig": "AUTO",
    }
    disk = {"source_type": "image", "destination_type": "local", "uuid": admin.image_id, "boot_index": 0}
    server = admin.server_body(
        **described,
        block_device_mapping_v2=[disk],
        security_groups=[{"name": "default"}],
        availability_zone="nova",
        host="host1",
        key_name=key_name,
        metadata={"a": "b"},
        tags=["a"],
        user_data="YQ==",
        adminPass="a",
        config_drive=True,
        max_count=1,
    )
    flavor = {"name": unique("odd"), "id": unique("odd"), "vcpus": 1, "ram": 1, "disk": 1, "swap": 0, "rxtx_factor": 1}
    path = f"/servers/{admin.boot()['id']}"
    for method, url, body in [
        ("POST", "/servers", server | {"os:scheduler_hints": {"hint": "a"}}),
        ("PUT", path, {"server": described}),
        ("POST", f"{path}/action", {"os-getConsoleOutput": {"length": 1}}),
        ("POST", f"{path}/action", {"reboot": {"type": "HARD"}}),
        ("POST", f"{path}/action", {"lock": {"locked_reason": "a"}}),
        ("POST", "/flavors", {"flavor": flavor}),
        ("POST", "/os-keypairs", {"keypair": {"name": "a", "type": "ssh", "public_key": public_key(), "user_id": "a"}}),
    ]:
        assert admin.compute.request(method, url, body).ok
        for mutation in _mutations(body):
            reply = admin.compute.request(method, url, mutation)
            assert reply.ok or refusal(reply, 409 if reply.status_code == 409 else 400), mutation


def test_no_odd_value_in_an_action_is_a_server_error(sqlite_cloud):
    admin = sqlite_cloud.admin
    rebuild = {"imageRef": admin.image_id, "name": "a", "metadata": {"a": "b"}, "key_name": None, "user_data": "YQ=="}
    with sqlite_cloud.hosts["host1"].switched("hold/spawn"):
        # While it is being built, a request that is valid gets as far as the server's state and changes nothing.
        server_id = admin.create(host="host1")
        for body in (
            {"resize": {"flavorRef": "2", "OS-DCF:diskConfig": "AUTO"}},
            {"migrate": {"host": "host2"}},
            {"os-migrateLive": {"host": "host2", "block_migration": "auto"}},
            {"evacuate": {"host": "host2", "adminPass": "a"}},
            {"unshelve": {"host": "host2", "availability_zone": "nova"}},
            {"rebuild": rebuild | {"preserve_ephemeral": False}},
            {"rescue": {"rescue_image_ref": admin.image_id, "adminPass": "a"}},
            {"createImage": {"name": "a", "metadata": {"a": "b"}}},
            {"os-resetState": {"state": "active"}},
        ):
            refusal(admin.compute.post(f"/servers/{server_id}/action", body), 409)
            for mutation in _mutations(body):
                reply = admin.compute.post(f"/servers/{server_id}/action", mutation)
                refusal(reply, 409 if reply.status_code == 409 else 400)
    admin.delete(server_id)
