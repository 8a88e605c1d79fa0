"""Any Unicode name comes back as it was given, and finds only its own thing, on MariaDB and SQLite alike."""

from urllib.parse import quote

import pytest

from tests.api.examples import ROUTES, Examples, belongings, edges
from tests.api.helpers import names, pages, refusal, unique

# Here the databases differ most, so MariaDB is among the quick tests.
pytestmark = pytest.mark.parametrize(
    "cloud", ["sqlite", pytest.param("mariadb", marks=pytest.mark.real)], indirect=True
)

# Those in a row are one name to some collation.
NAMES = [
    *("web", "WEB", "\uff57eb", "we\u200db"),
    *("caf\u00e9", "cafe\u0301", "cafe"),
    *("straße", "strasse", "İ", "i"),
    *("🐳", "🐋", "\U0010fffd", "\ufffd"),
    *("a%2Fb", "a%41", "aA", "a+b", "a b", "a?b#c;d&e", "'\"\\", "\u202e\u05d0\u05d1"),
]


def test_a_name_that_must_be_unique_differs_from_its_lookalikes(cloud, new_flavor):
    admin, prefix = cloud.admin.compute, unique("")
    wanted = [prefix + name for name in NAMES] + [prefix.ljust(255, "🐳")]
    flavors = [new_flavor(name=name, description=name) for name in wanted]
    listed = pages(admin, f"/flavors?name={prefix}&sort_key=name&limit=4", "flavors", version="2.102")
    assert [(flavor["name"], flavor["description"]) for page in listed for flavor in page] == [
        (name, name) for name in sorted(wanted)
    ]
    for flavor in flavors:
        admin.delete(f"/flavors/{flavor['id']}", expect=202)

    made = [
        admin.post("/os-aggregates", {"aggregate": {"name": n, "availability_zone": n}}, expect=200) for n in wanted
    ]
    for name, reply in zip(wanted, made, strict=True):
        path = f"/os-aggregates/{reply.json()['aggregate']['id']}"
        assert {"name": name, "availability_zone": name}.items() <= admin.read(path)["aggregate"].items()
        admin.delete(path, expect=200)


def test_a_url_that_is_not_utf8_is_refused_under_any_wsgi_server(user):
    for path in (f"/servers/{user.create()}/tags/%ff", "/servers?name=%ff"):
        assert "UTF-8" in refusal(user.compute.get(path), 400)


@pytest.mark.process
def test_a_name_in_a_path_is_the_name_in_a_body(cloud, user):
    """The HTTP server takes part in decoding a path, so this needs the real one."""
    admin, prefix, tags = cloud.admin.compute, unique(""), f"/servers/{user.create()}/tags"
    wanted = [*NAMES, "web ", " web", "a\nb"]
    for tag in wanted:
        user.compute.get(user.compute.put(f"{tags}/{quote(tag, safe='')}", expect=201).headers["Location"], expect=204)
    assert user.compute.read(tags)["tags"] == wanted
    assert [len(user.servers(f"tags={quote(tag)}")) for tag in ("web ", "🐳", "Web", "🐬")] == [1, 1, 0, 0]
    for altered, status in (("a%2Fb", 404), ("%ff", 400), ("%ed%a0%80", 400)):
        refusal(user.compute.put(f"{tags}/{altered}"), status)
    assert "UTF-8" in refusal(user.compute.get("/servers?name=%ff"), 400)

    paths = [f"/os-quota-class-sets/{quote(prefix + name, safe='')}" for name in NAMES]
    for cores, path in enumerate(paths):
        admin.put(path, {"quota_class_set": {"cores": cores}}, expect=200)
    shown = [admin.read(path)["quota_class_set"] for path in paths]
    assert [(row["id"], row["cores"]) for row in shown] == [(prefix + name, n) for n, name in enumerate(NAMES)]


def test_servers_groups_and_reasons_keep_their_text(cloud, user, service):
    cloud.admin.compute.put(f"/os-quota-sets/{user.project_id}", {"quota_set": {"server_groups": -1}}, expect=200)
    path, groups = f"/servers/{user.boot()['id']}", {}
    for name in [*NAMES, "🐳" * 255]:
        user.compute.put(path, {"server": {"name": name, "description": f" {name[:250]} "}}, expect=200)
        cloud.admin.compute.post(f"{path}/action", {"lock": {"locked_reason": name}}, expect=202)
        (shown,) = user.servers(f"name={quote(name)}")
        assert (shown["name"], shown["description"], shown["locked_reason"]) == (name, f" {name[:250]} ", name)
        cloud.admin.compute.post(f"{path}/action", {"unlock": None}, expect=202)

        disabled = {"status": "disabled", "disabled_reason": name}
        reply = cloud.admin.compute.put(f"/os-services/{service['id']}", disabled, expect=200)
        assert reply.json()["service"]["disabled_reason"] == name
        group = {"server_group": {"name": name, "policy": "soft-affinity"}}
        groups[name] = user.compute.post("/os-server-groups", group, expect=200).json()["server_group"]["id"]
    assert sorted(names(user.compute.read("/os-server-groups")["server_groups"])) == sorted(groups)
    for name in ("WEB", "cafe\u0301", "🐋"):
        reply = user.compute.post(
            "/servers", user.server_body() | {"os:scheduler_hints": {"group": [name]}}, expect=202
        )
        assert user.server(reply.json()["server"]["id"])["server_groups"] == [groups[name]]


def test_a_description_may_end_as_a_yaml_block_does(user, new_flavor):
    path = f"/servers/{user.boot()['id']}"
    reply = user.compute.put(path, {"server": {"description": "web\n"}}, expect=200)
    assert reply.json()["server"]["description"] == new_flavor(description="web\n")["description"] == "web\n"
    for text in ("a\nb", "a\n\n", "a\r\n"):
        refusal(user.compute.put(path, {"server": {"description": text}}), 400)


def test_a_trailing_space_makes_another_name_on_every_route(cloud, user):
    """MariaDB's collation overlooks it. A name with a space added must find no more than with a letter added."""
    admin = cloud.admin.compute
    things = belongings(cloud, user) | {"service_id": admin.read("/os-services")["services"][0]["id"]}
    user.act(things["server_id"], "lock")

    def outcome(route, version, name, ending):
        changed = f"{things[name]}{ending}"
        query = {"all_tenants": 1, "start": "2001-01-01", "user_id": user.id, name: changed}
        query = {key: value for key, value in query.items() if key in route.query.fields_at(version)}
        reply = Examples(**things | {name: changed}).send(admin, route, version, query)
        return reply.ok and len(reply.text)

    for route in ROUTES:
        for version in edges(route) if route.method == "GET" else ():
            for name in things.keys() & {*route.query.fields_at(version), *route.path.replace("}", "{").split("{")}:
                spaced = outcome(route, version, name, " ")
                assert spaced in (False, outcome(route, version, name, "z")), (route.path, version, name)
    for path in ("/os-server-groups/{group_id}", "/flavors/{flavor_id}", "/servers/{server_id}"):
        refusal(admin.delete(path.format(**things) + "%20"), 404)
    refusal(user.compute.delete(f"/os-keypairs/{things['key_name']}%20"), 404)
    admin.delete(f"/flavors/{things['flavor_id']}", expect=202)
