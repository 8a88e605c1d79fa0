"""The metadata service, asked as Neutron's proxy would ask it."""

import base64

import pytest

from harness import run_script
from harness.keypairs import add_keypair
from tests.api.helpers import NO_SUCH_ID
from tests.guests.helpers import headers_for, metadata_service, signed
from tests.support.watching import refusal

USER_DATA = bytes(range(256))
PASSWORD = "only-on-the-drive"
META = "/openstack/latest/meta_data.json"


@pytest.fixture(scope="module")
def owner(cloud):
    user = cloud.new_user()
    yield user
    user.delete(*(server["id"] for server in user.servers()))


@pytest.fixture(scope="module")
def server(owner):
    add_keypair(owner, "my key")
    user_data = base64.b64encode(USER_DATA).decode()
    return owner.boot(name="Wéb 1", key_name="my key", user_data=user_data, adminPass=PASSWORD, metadata={"a": "<b>"})


@pytest.fixture
def get(cloud, server):
    def ask(path, expect=200, of=server, **changes):
        return metadata_service(cloud).get(path, headers=headers_for(cloud, of) | changes, expect=expect)

    return ask


def test_a_guest_reads_who_it_is_and_how_it_is_connected(get, owner, server):
    meta = get(META).json()
    assert (meta["uuid"], meta["name"], meta["project_id"]) == (server["id"], "Wéb 1", owner.project_id)
    assert (meta["hostname"], meta["availability_zone"]) == ("web-1.novalocal", "nova")
    assert (meta["meta"], list(meta["public_keys"])) == ({"a": "<b>"}, ["my key"])
    assert meta["random_seed"] != get(META).json()["random_seed"]
    (link,) = get("/openstack/2018-08-27/network_data.json").json()["links"]
    assert link["ethernet_mac_address"] == server["addresses"]["private"][0]["OS-EXT-IPS-MAC:mac_addr"]
    assert get("/openstack/latest/user_data").content == get("/latest/user-data").content == USER_DATA


def test_whatever_is_listed_can_be_read_and_holds_no_password(get):
    def crawl(folder):
        for line in get(folder).text.splitlines():
            name = f"{line.partition('=')[0]}/" if "=" in line else line
            yield from crawl(folder + name) if name.endswith("/") else [(folder + name, get(folder + name).text)]

    found = dict(crawl("/2009-04-04/"))
    assert found["/2009-04-04/meta-data/public-keys/0/openssh-key"].startswith("ssh-ed25519 ")
    assert found["/2009-04-04/meta-data/instance-type"] == "m1.tiny"
    for version in get("/openstack").text.splitlines():
        found |= crawl(f"/openstack/{version}/")
    assert META in found
    assert not [path for path, text in found.items() if PASSWORD in text]


def test_a_version_lacks_what_a_later_one_added(get):
    def fields(version):
        return set(get(f"/openstack/{version}/meta_data.json").json())

    assert get("/openstack/2012-08-10").text.split() == ["meta_data.json", "user_data"]
    assert get("/openstack/2015-10-15").text.split()[2:] == ["password", "vendor_data.json", "network_data.json"]
    assert fields("latest") - fields("2012-08-10") == {"random_seed", "project_id", "devices", "dedicated_cpus"}
    assert fields("2020-10-14") - fields("2018-08-27") == {"dedicated_cpus"}
    for path in ("2012-08-10/password", "2013-04-04/vendor_data.json", "2016-06-30/vendor_data2.json", "content"):
        get(f"/openstack/{path}", 404)
    assert get("/openstack/2012-08-10/network_data.json").json()["links"]
    get("/2007-03-01/meta-data/instance-type", 404)
    assert get("/2007-12-15/meta-data/block-device-mapping/root").text == "/dev/vda"


def test_injected_files_are_served_only_to_a_server_without_a_config_drive(get, owner):
    def personality(contents):
        return [{"path": "/etc/../k\u00e9y", "contents": base64.b64encode(contents).decode()}]

    def create(**fields):
        body = owner.server_body(personality=personality(USER_DATA), **fields)
        return owner.wait_for(owner.compute.post("/servers", body, version="2.56").json()["server"]["id"], "ACTIVE")

    def served(server):
        listed = get(META, of=server).json().get("files", [])
        return {file["path"]: get(f"/openstack{file['content_path']}", of=server).content for file in listed}

    bare, with_drive = create(), create(config_drive=True)
    assert (served(bare), served(with_drive)) == ({"/etc/../k\u00e9y": USER_DATA}, {})
    get("/openstack/content/0000", 404, of=with_drive)
    for fields, expected in (({"personality": personality(b"new")}, [b"new"]), ({}, [])):
        rebuild = {"rebuild": {"imageRef": owner.image_id, **fields}}
        owner.compute.post(f"/servers/{bare['id']}/action", rebuild, version="2.56", expect=202)
        owner.wait_for(bare["id"], "ACTIVE")
        assert list(served(bare).values()) == expected


def test_a_change_shows_at_once_and_a_deleted_server_has_nothing(get, owner):
    bare = owner.boot(networks="none")
    for path in ("/openstack/latest/user_data", "/latest/user-data", "/latest/meta-data/public-keys/"):
        get(path, 404, of=bare)
    assert get("/latest/meta-data/local-ipv4", of=bare, **{"X-Forwarded-For": "2001:db8::5"}).text == "2001:db8::5"
    assert get("/openstack/latest/network_data.json", of=bare).json() == {}
    owner.compute.put(f"/servers/{bare['id']}", {"server": {"hostname": "renamed"}}, expect=200)
    assert (
        get(META, of=bare).json()["hostname"] == get("/latest/meta-data/hostname", of=bare).text == "renamed.novalocal"
    )
    owner.delete(bare["id"])
    get(META, 404, of=bare)


@pytest.mark.parametrize(
    "path", ["/openstack/1999/user_data", "/openstack/latest/x", f"{META}/x", "/latest/user-data/x", "/x", "/%00/%ff"]
)
def test_an_unknown_path_is_not_found(get, path):
    get(path, 404)


def test_only_a_request_that_neutron_has_signed_for_that_server_is_answered(cloud, get, server):
    for name in headers_for(cloud, server):
        assert name in get(META, 400, **{name: None}).text
    anothers = headers_for(cloud, server | {"id": NO_SUCH_ID})["X-Instance-ID-Signature"]
    forged = [signed(secret, server["id"], "")["X-Instance-ID-Signature"] for secret in ("", "guessed")]
    for signature in (*forged, anothers, "é"):
        get(META, 403, **{"X-Instance-ID-Signature": signature})
    metadata_service(cloud).post(META, {}, headers=headers_for(cloud, server), expect=404)
    metadata_service(cloud).put("/latest/api/token", headers=headers_for(cloud, server), expect=404)


def test_a_port_of_another_project_that_names_the_server_learns_nothing(cloud, get, server):
    theirs = get(META, 404, **{"X-Tenant-ID": cloud.demo.project_id})
    for server_id in (NO_SUCH_ID, server["id"].upper(), "x" * 5000):
        assert get(META, 404, of=server | {"id": server_id}).text == theirs.text


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ("metadata_proxy_shared_secret =", "metadata_proxy_shared_secret must be set"),
        ("service_metadata_proxy = false", "service_metadata_proxy must be true"),
    ],
)
def test_it_will_not_start_without_signatures(cloud, tmp_path, setting, complaint):
    own = f"[DEFAULT]\nmetadata_listen_port = 0\nlog_dir = {tmp_path}\n[monitoring]\nport = 0\n"
    # The login is another daemon's business, and no mistake.
    (tmp_path / "more.conf").write_text(f"{own}[neutron]\nauth_type = password\n{setting}\n")
    done = run_script("wharfinger-metadata", "--config-file", cloud.config_file("metadata"), "--config-dir", tmp_path)
    assert complaint in refusal(done, 78)


def test_a_guest_stores_one_password_until_its_owner_clears_it(cloud, get, owner):
    own, path = owner.boot(), "/openstack/2013-04-04/password"
    stored = f"/servers/{own['id']}/os-server-password"

    def post(data, **changes):
        return metadata_service(cloud).post(path, data=data, headers=headers_for(cloud, own) | changes).status_code

    assert [post(b""), post(b"\x1b[2J"), post(b"\xff"), post(b"A" * 1021)] == [400] * 4
    assert post(b"QQ==", **{"X-Tenant-ID": cloud.demo.project_id}) == 404
    assert owner.compute.read(stored) == {"password": ""}
    assert [post(b"A" * 1020), post(b"QQ==")] == [200, 409]
    assert owner.compute.read(stored)["password"] == get(path, of=own).text == "A" * 1020
    assert get(path).text == ""
    owner.compute.delete(stored, expect=204)
    assert post(b"QQ==\n") == 200
    assert owner.compute.read(stored) == {"password": "QQ==\n"}
