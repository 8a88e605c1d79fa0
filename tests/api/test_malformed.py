"""Seeded requests that are wrong in their body, query, path or headers, on every route. None gets a server error.

Most of each request is valid, and names things that exist, so that the rest of it reaches the handler.
"""

import collections
import json
import random
from urllib.parse import quote

import pytest

from harness import until
from tests.api.examples import ROUTES, Examples, belongings, passes
from tests.api.helpers import NO_SUCH_ID, refusal, unique
from wharfinger.api.versions import SERVED, overlap
from wharfinger.common.http.microversion import Version

pytestmark = pytest.mark.process

ODD_TEXTS = [
    *("", " ", "a ", ".", "..", "/", "\0", "\r\nX: y", "\u202e🐳", "🐳" * 255, "İß", "\uffff", "x" * 255, "x" * 5000),
    *("'; --", "%s %(x)s {0} :a \\", "%", "(", "(a*)*b", "a{999}", ".*", "a:b:c:d", "::", "None", "latest"),
    *("0", "-1", "²", "\u0661", "1e9", "nan", "inf", str(2**31 - 1), str(2**63 - 1), str(2**63), "9" * 5000),
    *("0001-01-01T00:00:00+23:59", "9999-12-31T23:59:59-23:59", "1969-01-01", "9999-12-31 23:59:59", "2001-02-30"),
]
ODD_VALUES = [
    *ODD_TEXTS,
    *(None, True, False, 0, -1, 2**31 - 1, 2**31, 2**64, -(2**64), 1.5, 1e308, 5e-324),
    *([], [None], [[]], ["a", "a"], {}, {"": {}}, {"a": None}, {"🐳": ["\0"]}),
]
ODD_BYTES = ["%ff", "%ed%a0%80", "%c0%af", "%2F", "%", "%u00e9"]
HEADERS = [
    *("OpenStack-API-Version", "X-OpenStack-Nova-API-Version", "X-OpenStack-Request-ID", "X-Service-Token"),
    *("Content-Type", "Content-Encoding", "Accept", "Accept-Language", "Cookie", "Host", "Range", "If-Match"),
]
HEADER_VALUES = [
    *("", "compute", "compute ", "compute 2.1 2", "compute 2.", f"compute 2.{'9' * 5000}", "compute 2.1,", ",", ";;="),
    *("\xff\xfe", "application/json; charset=utf-16", "*/*;q=x", "a:b", "[", "x" * 10_000),
]
ACTIONS = ("/servers/{server_id}/action", "/os-volumes_boot/{server_id}/action")
TRIES = 4


class Mistakes(Examples):
    def __init__(self, rng, things):
        super().__init__(**things)
        self.rng = rng

    def wants(self, field):
        return self.rng.random() < (0.97 if field.required else 0.3)

    def candidates(self, check, name):
        usual = super().candidates(check, name)
        if self.rng.random() < (0.15 if name in self.things else 0.6):
            # The odd values that pass the check are those that test the handler.
            pool = [*ODD_VALUES, *self.things.values(), *list(getattr(check, "words", ())) * 10]
            return [*self.rng.sample(pool, 12), *usual]
        return usual

    def value(self, check, version, name=""):
        return self.rng.choice(ODD_VALUES) if self.rng.random() < 0.04 else super().value(check, version, name)

    def segment(self, name, version):
        if self.rng.random() < (0.1 if name == "server_id" else 0.3):
            return self._escaped(self.rng.choice(ODD_TEXTS))
        return super().segment(name, version)

    def _escaped(self, text):
        return self.rng.choice(ODD_BYTES) if self.rng.random() < 0.05 else quote(str(text), safe="")

    def query(self, route, version):
        fields = list(route.query.fields_at(version).values())
        chosen = self.rng.choices(fields, k=self.rng.randrange(4)) if fields else []
        return "&".join(f"{field.name}={self._escaped(self._text(field, version))}" for field in chosen)

    def _text(self, field, version):
        texts = [str(value) for value in self.candidates(field.check, field.name)]
        valid = (text for text in texts if passes(field.check, text, version))
        return self.rng.choice(ODD_TEXTS) if self.rng.random() < 0.1 else next(valid, "")

    def data(self, route, version):
        data = json.dumps(self.body(route, version)).encode() if route.body or route.action else b""
        if self.rng.random() < 0.05:
            cut = self.rng.randrange(len(data) + 1)
            return (
                data[:cut] + self.rng.choice([b"", b"\xff", b"\\ud800", b"1e999", b"[" * 99, b"\0"]) + data[cut + 1 :]
            )
        return data

    def send(self, client, route):
        rng, (first, last) = self.rng, overlap(route.versions, SERVED)
        version = rng.choice([first, last, Version(2, rng.randint(first.minor, last.minor))])
        headers = {rng.choice(HEADERS): rng.choice(HEADER_VALUES)} if rng.random() < 0.1 else {}
        url = f"{self.path(route, version)}?{self.query(route, version)}"
        return client.request(route.method, url, data=self.data(route, version), version=str(version), headers=headers)


def restore_hosts(admin):
    for drain in admin.read("/wharfinger/drains")["drains"]:
        admin.post(f"/wharfinger/drains/{drain['id']}/cancel")
    for service in admin.read("/os-services?binary=nova-compute")["services"]:
        admin.put(f"/os-services/{service['id']}", {"status": "enabled", "forced_down": False}, expect=200)


def play_round(cloud, seed, answers):
    rng, admin, user = random.Random(seed), cloud.admin.compute, cloud.new_user()
    named = {"aggregate": {"name": unique("aggregate")}}
    things = belongings(cloud, user) | {
        "aggregate_id": admin.post("/os-aggregates", named, expect=200).json()["aggregate"]["id"],
        "service_id": admin.read("/os-services?host=host1")["services"][0]["id"],
    }
    mistakes, mighty = Mistakes(rng, things), cloud.new_user("admin", project_of=user)
    # This project's quota keeps a request for a thousand servers small, so it is another's that is changed.
    mistakes.things["tenant_id"] = cloud.demo.project_id

    def order(route):
        """What spoils a thing comes late."""
        replaces_the_server = route.path in ACTIONS or route.rule == "os_compute_api:servers:delete"
        deletes_the_image = (route.method, route.path) == ("DELETE", "/images/{image_id}")
        return deletes_the_image, replaces_the_server, route.method == "DELETE", rng.random()

    for route in sorted(ROUTES, key=order):
        for _ in range(TRIES):
            if (route.method, route.path) == ("DELETE", "/os-services/{service_id}"):
                # Later rounds need the host.
                mistakes.things["service_id"] = NO_SUCH_ID
            reply = mistakes.send((mighty if rng.random() < 0.8 else user).compute, route)
            sent = reply.request
            story = f"Seed {seed}: {sent.method} {sent.url:.300} {sent.body!r:.1000} {reply.text:.300}"
            assert reply.status_code < 500 or reply.status_code == 501, story
            if not reply.ok and reply.status_code != 401:
                refusal(reply, reply.status_code)
            answers[reply.status_code] += 1
            if reply.ok and route.method != "GET" and route.path.startswith(("/os-serv", "/os-hosts", "/wharfinger")):
                restore_hosts(admin)
            if route.path in ACTIONS and reply.status_code == 202:
                # Otherwise its new state would turn most later actions away.
                for server in user.servers():
                    admin.delete(f"/servers/{server['id']}")
                until(lambda: not user.servers())
                mistakes.things["server_id"] = user.boot()["id"]
    for server in cloud.admin.servers("all_tenants=1"):
        admin.post(f"/servers/{server['id']}/action", {"forceDelete": None})
    until(lambda: not cloud.admin.servers("all_tenants=1"))
    for aggregate in admin.read("/os-aggregates")["aggregates"]:
        for host in aggregate["hosts"]:
            admin.post(f"/os-aggregates/{aggregate['id']}/action", {"remove_host": {"host": host}}, expect=200)


@pytest.mark.timeout(1800)
@pytest.mark.parametrize(
    ("shape", "seeds"),
    [
        pytest.param([], [0], id="sqlite"),
        pytest.param([], [1, 2, *range(100, 108)], id="sqlite-long", marks=pytest.mark.slow),
        pytest.param(
            ["--distributed"], [3, 4, *range(200, 208)], id="mariadb", marks=[pytest.mark.real, pytest.mark.slow]
        ),
    ],
)
def test_no_malformed_request_gets_a_server_error(start_cloud, shape, seeds):
    cloud, answers = start_cloud("--hosts", 2, *shape), collections.Counter()
    for host in cloud.hosts.values():
        # A request for a fence may be accepted, and later rounds need the host.
        host.set("fail/fence")
    for seed in seeds:
        play_round(cloud, seed, answers)
    print(sorted(answers.items()))
    accepted = sum(count for status, count in answers.items() if status < 300)
    assert min(accepted, answers[400]) > answers.total() / 10, "Too few requests got far enough, or were wrong."
    assert "Traceback" not in cloud.logs()
    cloud.assert_consistent()
