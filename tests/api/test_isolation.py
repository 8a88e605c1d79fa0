"""Every route, tried by another project's member and by a reader: nothing leaks, and nothing changes.

The requests come from the table of routes and name all that the victim has, so a new route is tested by being added.
"""

import contextlib
import re
from urllib.parse import unquote

import pytest
import sqlalchemy as sa

from tests.api.examples import ROUTES, Examples, belongings, edges, passes
from tests.api.helpers import LIVE, unique
from tests.guests.helpers import console_url, token_in

WIDE = {"all_tenants": "1", "all_projects": "1", "detailed": "1", "start": "2001-01-01", "changes-since": "2001-01-01"}
# What anyone may make for themselves.
OWN_KEYPAIRS = {("POST", "/os-keypairs"), ("DELETE", "/os-keypairs/{name}")}
OWN_THINGS = {*OWN_KEYPAIRS, *(("POST", f"/os-{name}") for name in ("server-groups", "security-groups", "volumes"))}
OPERATORS_TABLES = re.compile(r"flavor.*|aggregate.*|quota.*|drain.*")


class Victim:
    def __init__(self, cloud):
        self.cloud, self.user = cloud, cloud.new_user()
        user, admin = self.user, cloud.admin
        self.things = belongings(cloud, user)
        server_id = self.things["server_id"]
        admin.act(server_id, "os-migrateLive", LIVE)
        server = user.wait_for(server_id, "ACTIVE")
        (move,) = admin.compute.read(f"/os-migrations?instance_uuid={server_id}")["migrations"]
        admin.compute.put(f"/os-quota-sets/{user.project_id}", {"quota_set": {"ram": 7654321}}, expect=200)
        named = {"aggregate": {"name": unique("aggregate")}}
        aggregate = admin.compute.post("/os-aggregates", named, expect=200).json()["aggregate"]
        self.things |= {
            "migration_id": move["id"],
            "aggregate_id": aggregate["id"],
            "service_id": admin.compute.read("/os-services?binary=nova-compute")["services"][0]["id"],
            "token": token_in(console_url(user, server_id)),
        }
        key = user.compute.read(f"/os-keypairs/{self.things['key_name']}")["keypair"]
        self.ids = [self.things[name] for name in ("server_id", "project_id", "user_id", "group_id", "flavor_id")]
        self.operators_secrets = [*cloud.hosts, aggregate["name"]]
        self.users_secrets = [key["fingerprint"], key["public_key"]]
        self.projects_secrets = [
            *self.ids,
            *(self.things[name] for name in ("key_name", "tag", "port_id", "request_id", "image_id")),
            *(server["name"], server["description"], *server["metadata"].values()),
            *(server["flavor"]["original_name"], *server["flavor"]["extra_specs"].values()),
            user.compute.read(f"/os-server-groups/{self.things['group_id']}")["server_group"]["name"],
            server["addresses"]["private"][0]["OS-EXT-IPS-MAC:mac_addr"],
            move["uuid"],
            *(self.things[name] for name in ("security_group_id", "rule_id")),
            f'"{self.things["address"]}"',
            user.volume.read(f"/volumes/{self.things['volume_id']}")["volume"]["name"],
            self.things["volume_id"],
            user.image.read(f"/v2/images/{self.things['image_id']}")[self.things["key"]],
            ":7654321",
        ]

    def state(self):
        """Each row of the API database that is the victim's or the operator's, and what the neighbours hold."""
        self.cloud.assert_consistent()
        tables, rows = sa.MetaData(), set()
        with contextlib.closing(self.cloud.api_database()) as database, database.engine.connect() as connection:
            tables.reflect(connection)
            for name, table in tables.tables.items():
                texts = (f"{name} {row}" for row in connection.execute(table.select()))
                whole = OPERATORS_TABLES.fullmatch(name)
                rows |= {text for text in texts if whole or any(mark in text for mark in self.ids)}
        services = self.cloud.admin.compute.read("/os-services?binary=nova-compute")["services"]
        return (
            {row for row in rows if not row.startswith("guards ")},
            [(service["id"], service["status"], service["forced_down"]) for service in services],
            [
                self.user.network.read(f"/v2.0/{collection}?project_id={self.user.project_id}")
                for collection in ("ports", "floatingips", "security-groups")
            ],
            [self.user.volume.read(f"/{collection}/detail") for collection in ("volumes", "snapshots")],
            self.user.image.read(f"/v2/images?owner={self.user.project_id}"),
        )


@pytest.fixture
def victim(cloud):
    victim = Victim(cloud)
    yield victim
    cloud.admin.compute.delete(f"/os-aggregates/{victim.things['aggregate_id']}", expect=200)
    cloud.admin.compute.delete(f"/flavors/{victim.things['flavor_id']}", expect=202)


class Prying(Examples):
    def wants(self, field):
        return field.required or field.name == "user_id"


def attempts(user, things, routes=ROUTES):
    """At each route's first and last microversion: plainly, with each parameter that names a thing, and widened."""
    for route in routes:
        for version in edges(route):
            fields = route.query.fields_at(version)
            usable = {name: value for name, value in (things | WIDE).items() if name in fields}
            usable = {name: value for name, value in usable.items() if passes(fields[name].check, value, version)}
            wide = {name: value for name, value in usable.items() if name in WIDE}
            aimed = [{name: value} | more for name, value in usable.items() for more in ({}, wide)]
            for query in ({}, *aimed):
                yield route, Examples(**things).send(user.compute, route, version, query)
            if route.body and Prying(**things).body(route, version) != Examples(**things).body(route, version):
                yield route, Prying(**things).send(user.compute, route, version)


def leaks(reply, secrets):
    """A reply may repeat what its request said."""
    sent = f"{unquote(reply.request.url)} {reply.request.body}"
    return {secret for secret in secrets if secret in f"{reply.text} {reply.headers}" and secret not in sent}


def check(route, reply, secrets, may_change):
    asked = f"{route.method} {reply.request.url} {reply.request.body}: {reply.status_code} {reply.text[:300]}"
    assert not leaks(reply, secrets), asked
    if route.method != "GET" and (route.method, route.path) not in may_change:
        creates_a_server = route.rule == "os_compute_api:servers:create"
        assert reply.status_code in (403, 404) or (creates_a_server and reply.status_code == 400), asked


def test_another_projects_member_learns_and_changes_nothing(cloud, victim, user):
    secrets = [*victim.projects_secrets, *victim.users_secrets, *victim.operators_secrets]
    own = victim.things | {"server_id": user.boot()["id"]}
    before = victim.state()
    for route, reply in attempts(user, victim.things):
        check(route, reply, secrets, OWN_THINGS)
    parts_of_servers = [route for route in ROUTES if re.match(r"/servers/{\w+}/.*{", route.path)]
    for _, reply in attempts(user, own, parts_of_servers):
        assert not leaks(reply, set(secrets) - {own["tag"]}), reply.text
    assert victim.state() == before


def test_a_reader_changes_nothing_and_learns_only_of_the_project(cloud, victim):
    reader = cloud.new_user("reader", project_of=victim.user)
    before = victim.state()
    for route, reply in attempts(reader, victim.things):
        check(route, reply, [*victim.users_secrets, *victim.operators_secrets], OWN_KEYPAIRS)
    assert victim.state() == before


def test_the_same_attempts_succeed_with_the_right(cloud, victim):
    """So the two tests above could fail."""
    secrets = {*victim.projects_secrets, *victim.users_secrets, *victim.operators_secrets}
    reads = [route for route in ROUTES if route.method == "GET"]
    assert {
        leak for _, reply in attempts(cloud.admin, victim.things, reads) for leak in leaks(reply, secrets)
    } == secrets

    proxied = ("floating-ips", "security-groups:rule", "volumes:snapshots")
    for kind in ("server-tags", "keypairs", "server-groups", "quota-sets", *proxied):
        rule = f"os-{kind}:delete"
        before = victim.state()
        routes = [route for route in ROUTES if route.rule == f"os_compute_api:{rule}"]
        assert any(reply.ok for _, reply in list(attempts(cloud.admin, victim.things, routes)))
        assert victim.state() != before, rule
