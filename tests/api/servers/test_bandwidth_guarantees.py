"""Bandwidth guarantees are refused. The built-in network service has none."""

import json

import pytest
import requests

from tests.standalone.services.helpers import make
from wharfinger.common.http.server import serving
from wharfinger.common.service.daemon import listen_on

# The rules that the user is shown, by the name of the port that has the policy.
POLICIES = {"limited": ["bandwidth_limit"], "guaranteed": ["minimum_bandwidth"], "hidden": None}


class Neighbours:
    """A proxy that gives the built-in Neutron's ports a QoS policy."""

    neutron_url = None

    def __call__(self, environ, start_response):
        path, query, status = environ["PATH_INFO"], environ["QUERY_STRING"], 200
        if path == "/v2.0/qos/policies":
            rules = POLICIES[query.removeprefix("id=")]
            answer = {"policies": [{"rules": [{"type": kind} for kind in rules]}] if rules else []}
        else:
            status, answer = self._forward(environ, f"{self.neutron_url}{path}?{query}")
        start_response(f"{status} Whatever", [("Content-Type", "application/json")])
        return [json.dumps(answer).encode()] if status != 204 else []

    def _forward(self, environ, url):
        headers = {"X-Auth-Token": environ["HTTP_X_AUTH_TOKEN"], "Content-Type": "application/json"}
        body = environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
        reply = requests.request(environ["REQUEST_METHOD"], url, data=body, headers=headers, timeout=60)
        answer = reply.json() if reply.content else {}
        if (port := answer.get("port", {})).get("name") in POLICIES:
            port["qos_policy_id"] = port["name"]
            port["resource_request"] = None if port["name"] == "limited" else {"request_groups": [{}]}
        return reply.status_code, answer


@pytest.fixture(scope="module")
def user(start_module_cloud):
    neighbours = Neighbours()
    with listen_on("127.0.0.1", 0) as listener, serving(neighbours, listener, threads=4):
        endpoint = f"endpoint_override = http://127.0.0.1:{listener.getsockname()[1]}"
        cloud = start_module_cloud(config=f"[neutron]\n{endpoint}\n")
        neighbours.neutron_url = cloud.demo.network.url
        yield cloud.demo


def with_port(user, name):
    return {"networks": [{"port": make(user, "port", network_id=user.network_id, name=name)["id"]}]}


def refusal(user, **fields):
    return user.compute.post("/servers", user.server_body(**fields), expect=400).text


def test_a_port_with_a_minimum_bandwidth_is_refused_and_one_with_a_limit_is_not(user):
    assert "minimum bandwidth" in refusal(user, **with_port(user, "guaranteed"))
    assert user.boot(**with_port(user, "limited"))["status"] == "ACTIVE"


def test_a_minimum_bandwidth_that_the_user_cannot_see_fails_the_build(user):
    server_id = user.create(**with_port(user, "hidden"))
    assert "minimum bandwidth" in user.wait_for(server_id, "ERROR")["fault"]["message"]
