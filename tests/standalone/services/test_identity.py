import datetime
import time

import pytest

from harness import Client, until

DEFAULT = {"id": "default"}


def log_in(services, identity, scope=None, expect=201):
    auth = {"identity": identity} | ({"scope": scope} if scope else {})
    return Client(services.auth_url).post("/auth/tokens", {"auth": auth}, expect=expect)


def by_password(name, password, domain=DEFAULT):
    return {"methods": ["password"], "password": {"user": {"name": name, "password": password, "domain": domain}}}


def by_token(token):
    return {"methods": ["token"], "token": {"id": token}}


def project(project_id):
    return {"project": {"id": project_id}}


def check(checker, token, query=""):
    return checker.identity.get(f"/auth/tokens{query}", headers={"X-Subject-Token": token})


def roles(token_body):
    return {role["name"] for role in token_body["roles"]}


def test_a_token_has_the_catalog_and_the_roles_that_its_own_imply(services):
    assert roles(services.admin.token_body) == {"admin", "manager", "member", "reader"}
    assert roles(services.demo.token_body) == {"member", "reader"}
    assert services.demo.project_id != services.admin.project_id
    assert services.demo.image.url == services.urls["image"]


def test_a_wrong_password_and_an_unknown_user_look_alike(services):
    password = services.seeded.demo.password
    attempts = [
        by_password("demo", "wrong"),
        by_password("demo", ""),
        by_password("nobody", password),
        by_password("demo", password, {"name": "Elsewhere"}),
    ]
    messages = {log_in(services, attempt, expect=401).json()["error"]["message"] for attempt in attempts}
    assert messages == {"The user or the password is wrong."}


@pytest.mark.parametrize("fields", [{}, {"password": ""}, {"password": "secret", "enabled": False}])
def test_a_user_who_is_disabled_or_has_no_password_cannot_log_in(services, fields):
    name = f"locked out {fields}"
    services.admin.identity.post("/users", {"user": {"name": name, **fields}}, expect=201)
    log_in(services, by_password(name, fields.get("password", "")), expect=401)


def test_a_token_cannot_be_scoped_to_a_project_that_gives_no_role(services, alice, bob):
    log_in(services, by_token(alice.token), project(bob.project_id), expect=401)
    log_in(services, by_token(alice.token), {"system": {"all": True}}, expect=401)


def test_an_unscoped_token_lists_its_projects_and_opens_nothing_else(services, alice):
    token = log_in(services, by_token(alice.token), "unscoped").headers["X-Subject-Token"]
    projects = Client(services.auth_url, token).read("/auth/projects")["projects"]
    assert [item["id"] for item in projects] == [alice.project_id]
    image, network = (Client(services.urls[name], token) for name in ("image", "network"))
    assert image.read("/v2/images")["images"] == network.read("/v2.0/networks")["networks"] == []
    image.post("/v2/images", {}, expect=403)
    network.post("/v2.0/networks", {"network": {}}, expect=403)


@pytest.mark.parametrize(
    ("service", "path"), [("identity", "/v3/auth/projects"), ("image", "/v2/images"), ("network", "/v2.0/ports")]
)
def test_every_service_refuses_a_missing_or_altered_token(services, alice, service, path):
    altered = alice.token[:10] + alice.token[10].swapcase() + "A" + alice.token[12:]
    for token in (None, "", "nonsense", "caf\xe9", alice.token[:-1], altered):
        Client(services.urls[service], token).get(path, expect=401)
    Client(services.urls[service], alice.token).get(path, expect=200)


def test_a_token_expires_and_trading_it_does_not_prolong_it(start_services):
    services = start_services(token_expiration=3)

    def traded():
        first = services.login("wharfinger-demo")
        first.image.get("/v2/images", expect=200)
        return first, log_in(services, by_token(first.token), project(first.project_id))

    user, second = until(traded)
    expires_at = user.token_body["expires_at"]
    assert second.json()["token"]["expires_at"] == expires_at

    until(lambda: user.identity.get("/auth/projects").status_code == 401)
    assert time.time() >= datetime.datetime.fromisoformat(expires_at).timestamp()
    user.image.get("/v2/images", expect=401)
    log_in(services, by_token(second.headers["X-Subject-Token"]), expect=404)
    until(lambda: check(services.login("wharfinger"), user.token).status_code == 404)
    until(lambda: check(services.login("wharfinger"), user.token, "?allow_expired=1").status_code == 200)
    # The services' own tokens have run out too, and are replaced.
    until(lambda: services.login("wharfinger-demo").image.get("/v2/images").status_code == 200)


def test_revoking_a_token_ends_those_that_it_was_traded_for(services, alice):
    child = log_in(services, by_token(alice.token), project(alice.project_id)).headers["X-Subject-Token"]
    assert check(services.admin, child).status_code == 200
    alice.identity.delete("/auth/tokens", headers={"X-Subject-Token": alice.token}, expect=204)
    assert check(services.admin, alice.token).status_code == 404
    assert check(services.admin, child).status_code == 404


def test_a_member_can_neither_check_nor_revoke_another_users_token(alice, bob):
    assert check(alice, bob.token).status_code == 403
    alice.identity.delete("/auth/tokens", headers={"X-Subject-Token": bob.token}, expect=403)
    assert check(bob, bob.token).status_code == 200


@pytest.mark.parametrize(
    "path", ["/users/{user}", "/projects/{project}", "/projects/{project}/users/{user}/roles/{role}"]
)
def test_a_token_ends_with_its_user_its_project_or_its_last_role(services, alice, path):
    role_id = services.admin.identity.read("/roles?name=member")["roles"][0]["id"]
    services.admin.identity.delete(path.format(user=alice.id, project=alice.project_id, role=role_id), expect=204)
    assert check(services.admin, alice.token).status_code == 404


def test_only_an_admin_manages_or_browses_the_directory(services, alice, bob):
    admin_role = services.admin.identity.read("/roles?name=admin")["roles"][0]["id"]
    for method, path in [
        ("GET", "/users"),
        ("GET", "/projects"),
        ("GET", "/role_assignments"),
        ("GET", f"/users/{bob.id}"),
        ("GET", f"/users/{bob.id}/projects"),
        ("GET", f"/projects/{bob.project_id}"),
        ("POST", "/users"),
        ("POST", "/projects"),
        ("DELETE", f"/users/{bob.id}"),
        ("DELETE", f"/projects/{alice.project_id}"),
        ("PUT", f"/projects/{alice.project_id}/users/{alice.id}/roles/{admin_role}"),
    ]:
        alice.identity.request(method, path, expect=403)
    assert not {"password", "password_hash", "salt"} & alice.identity.read(f"/users/{alice.id}")["user"].keys()


def test_names_are_unique_whatever_their_case(services):
    services.admin.identity.post("/projects", {"project": {"name": "DEMO"}}, expect=409)
    services.admin.identity.post("/users", {"user": {"name": "Admin"}}, expect=409)


def test_role_assignments_are_listed_by_user_project_and_role(services, alice, bob):
    identity, reader = services.admin.identity, services.new_user("reader", project_of=alice)

    def listed(query):
        rows = identity.read(f"/role_assignments?{query}")["role_assignments"]
        return {(row["user"]["id"], row["scope"]["project"]["id"], row["role"]["name"]) for row in rows}

    member, reading = (alice.id, alice.project_id, "member"), (reader.id, alice.project_id, "reader")
    reader_role = identity.read("/roles?name=reader")["roles"][0]["id"]
    assert listed(f"scope.project.id={alice.project_id}") == {member, reading}
    assert listed(f"scope.project.id={alice.project_id}&role.id={reader_role}") == {reading}
    assert listed(f"user.id={alice.id}") == {member}
    assert listed(f"user.id={alice.id}&scope.project.id={bob.project_id}") == set()
    identity.get("/role_assignments?effective=True", expect=400)
