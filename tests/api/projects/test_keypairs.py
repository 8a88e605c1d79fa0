import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization

from harness.keypairs import add_keypair, public_key
from tests.api.helpers import pages, refusal
from wharfinger.apidb.servers.queries import find_server

# The fingerprint is what `ssh-keygen -l -E md5` prints.
KEY = "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAINK0gkjvKIjE4sPyEjJoXecfJKqOKwlZC/6S1d6aaixa"
FINGERPRINT = "9c:ce:79:b0:17:a2:58:52:78:3f:ba:f9:36:6d:73:b9"


def listed(user, query=""):
    return [item["keypair"]["name"] for item in user.compute.read(f"/os-keypairs?{query}")["keypairs"]]


def generate(user, name, **fields):
    body = {"keypair": {"name": name, **fields}}
    return user.compute.post("/os-keypairs", body, version="2.91", expect=201).json()["keypair"]


def test_import_show_and_delete(user):
    created = add_keypair(user, "me@laptop.home", KEY)
    assert (created["fingerprint"], created["type"], created["user_id"]) == (FINGERPRINT, "ssh", user.id)
    assert created.items() <= user.compute.read("/os-keypairs/me@laptop.home")["keypair"].items()
    user.compute.delete("/os-keypairs/me@laptop.home", expect=204)
    refusal(user.compute.delete("/os-keypairs/me@laptop.home"), 404)
    assert listed(user) == []


def test_the_first_microversion_has_other_statuses_and_no_type(user):
    body = {"keypair": {"name": "old", "public_key": KEY}}
    assert "type" not in user.compute.post("/os-keypairs", body, version="2.1", expect=200).json()["keypair"]
    user.compute.delete("/os-keypairs/old", version="2.1", expect=202)


def test_a_pasted_key_is_shown_as_given_and_tidied_for_the_guest(cloud, user):
    second = public_key()
    for number, (pasted, for_guest) in enumerate(
        [
            (f"{KEY} me@pc\r\n", f"{KEY} me@pc"),
            (f"{KEY}\r\n", KEY),
            (f"\ufeff  {KEY} Zoë's key \r\n\r\n", f"{KEY} Zoë's key"),
            (f"{KEY}\r\n\r\n{second}\r\n", f"{KEY}\n{second}"),
            (f"# Mine\n{KEY} me#1\n  # Hers\n{second}\n#", f"{KEY} me#1\n{second}"),
            (f'{KEY} me\nno-pty,command="echo \\"a b" {second}', f'{KEY} me\nno-pty,command="echo \\"a b" {second}'),
        ]
    ):
        assert add_keypair(user, f"k{number}", pasted)["fingerprint"] == FINGERPRINT
        assert user.compute.read(f"/os-keypairs/k{number}")["keypair"]["public_key"] == pasted
        with contextlib.closing(cloud.api_database()) as database, database.engine.connect() as connection:
            assert find_server(connection, user.create(key_name=f"k{number}")).boot.keypair.public_key == for_guest


def test_a_generated_private_key_matches_and_is_shown_once(cloud, user):
    ssh, certificate = generate(user, "ssh"), generate(user, "windows", type="x509")
    for made, public in [
        (ssh, serialization.load_ssh_public_key(ssh["public_key"].encode())),
        (certificate, x509.load_pem_x509_certificate(certificate["public_key"].encode()).public_key()),
    ]:
        assert serialization.load_pem_private_key(made["private_key"].encode(), None).public_key() == public
        assert "PRIVATE" not in user.compute.get(f"/os-keypairs/{made['name']}", expect=200).text
    pasted = add_keypair(user, "again", certificate["public_key"].replace("\n", "\r\n"), type="x509")
    assert pasted["fingerprint"] == certificate["fingerprint"]
    assert "public_key" in refusal(user.compute.post("/os-keypairs", {"keypair": {"name": "x"}}, version="2.92"), 400)

    message = refusal(
        user.compute.post("/os-keypairs", {"keypair": {"name": "x", "public_key": ssh["private_key"]}}), 400
    )
    assert "this is a private key" in message
    assert ssh["private_key"].splitlines()[1] not in message + cloud.logs()


@pytest.mark.parametrize("key_type", ["ssh", "x509"])
def test_what_is_no_key_is_refused(user, key_type):
    for text in (
        "",
        "\r\n",
        "hello",
        "ssh-rsa",
        "ssh-rsa AAAA",
        "ssh-foo AAAA",
        KEY[:-8],
        f"{KEY}\nrubbish",
        "é 🐳",
        "# a",
    ):
        body = {"keypair": {"name": "bad", "type": key_type, "public_key": text}}
        assert "Keypair data is invalid" in refusal(user.compute.post("/os-keypairs", body), 400), text
    assert listed(user) == []


def test_a_name_that_no_url_could_reach_is_refused(user):
    for name in ("", "a/b", "..", " a", "a ", "a\n", "é", "x" * 256):
        body = {"keypair": {"name": name, "public_key": KEY}}
        assert "keypair.name" in refusal(user.compute.post("/os-keypairs", body), 400)


def test_names_are_exact_and_paged_in_order(user):
    for name in ("key", "Key", "a b"):
        add_keypair(user, name)
    found = pages(user.compute, "/os-keypairs?limit=2", "keypairs")
    assert [[item["keypair"]["name"] for item in page] for page in found] == [["Key", "a b"], ["key"]]
    for near_miss in ("KEY", "key%20", "key%00"):
        refusal(user.compute.delete(f"/os-keypairs/{near_miss}"), 404)


@pytest.mark.process
def test_of_racing_imports_one_wins(user):
    body = {"keypair": {"name": "same", "public_key": KEY}}
    with ThreadPoolExecutor(6) as pool:
        statuses = sorted(pool.map(lambda _: user.compute.post("/os-keypairs", body).status_code, range(6)))
    assert statuses == [201] + [409] * 5


def test_only_the_user_and_an_admin_reach_a_keypair(cloud, user):
    add_keypair(cloud.admin, "given", user_id=user.id)
    colleague, theirs = cloud.new_user(project_of=user), f"?user_id={user.id}"
    assert listed(colleague) == []
    refusal(colleague.compute.get("/os-keypairs/given"), 404)
    assert "key_name" in refusal(colleague.compute.post("/servers", colleague.server_body(key_name="given")), 400)
    for method, path in [("GET", ""), ("GET", "/given"), ("DELETE", "/given")]:
        refusal(colleague.compute.request(method, f"/os-keypairs{path}{theirs}"), 403)
    refusal(
        colleague.compute.post("/os-keypairs", {"keypair": {"name": "x", "public_key": KEY, "user_id": user.id}}), 403
    )
    assert listed(user) == listed(cloud.admin, theirs[1:]) == ["given"]
