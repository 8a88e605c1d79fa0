"""Whatever is sent, the answer is a 4xx with a message, in the service's own form of error."""

import copy

import pytest

from tests.standalone.services.helpers import make, queue_image

MESSAGES = {
    "identity": lambda body: body["error"]["message"],
    "image": lambda body: body["message"],
    "network": lambda body: body["NeutronError"]["message"],
}
ODD_VALUES = [None, True, -1, 1.5, 10**30, "", "\0", "../..", "x" * 70_000, [], [None], [[]], {}, {"": {}}]


def places(document, path=()):
    yield path
    if isinstance(document, dict | list):
        for key in document if isinstance(document, dict) else range(len(document)):
            yield from places(document[key], (*path, key))


def replaced(document, path, value):
    if not path:
        return value
    document = copy.copy(document)
    document[path[0]] = replaced(document[path[0]], path[1:], value)
    return document


@pytest.mark.parametrize(
    ("service", "path"), [("identity", "/auth/tokens"), ("image", "/v2/images"), ("network", "/v2.0/ports")]
)
@pytest.mark.parametrize(
    ("body", "status"),
    [
        pytest.param(b"", 400, id="empty"),
        pytest.param(b'{"name": ', 400, id="cut off"),
        pytest.param(b'{"name": "\xff"}', 400, id="not UTF-8"),
        pytest.param(b'{"name": "\\ud800"}', 400, id="half a character"),
        pytest.param(b"[]", 400, id="a list"),
        pytest.param(b"[" * 50_000, 400, id="deep"),
        pytest.param(b" " * 1_000_000, 413, id="large"),
    ],
)
def test_a_malformed_body_is_refused(services, service, path, body, status):
    response = getattr(services.demo, service).post(path, data=body, expect=status)
    assert MESSAGES[service](response.json())


@pytest.mark.parametrize(("service", "path"), [("image", "/v2/images"), ("network", "/v2.0/networks")])
@pytest.mark.parametrize("query", ["limit=-1", "limit=many", "marker=unknown", "sort_key=colour", "sort_dir=up"])
def test_a_malformed_query_is_refused(services, service, path, query):
    response = getattr(services.demo, service).get(f"{path}?{query}", expect=400)
    assert query.partition("=")[0] in MESSAGES[service](response.json())


def test_no_value_in_any_field_breaks_a_service(services, alice):
    network_id = make(alice, "network")["id"]
    subnet = {"network_id": network_id, "cidr": "192.0.2.0/24", "ip_version": 4}
    subnet_id = make(alice, "subnet", **subnet)["id"]
    port = {"name": "p", "fixed_ips": [{"subnet_id": subnet_id}], "security_groups": [], "binding:profile": {}}
    login = {"name": "demo", "password": services.seeded.demo.password, "domain": {"id": "default"}}
    auth = {"identity": {"methods": ["password"], "password": {"user": login}}, "scope": {"project": {"id": "x"}}}
    image = {"id": None, "name": "i", "min_ram": 0, "tags": ["t"], "visibility": "private", "properties": "p"}
    pools = {"gateway_ip": None, "allocation_pools": [{"start": "192.0.2.2", "end": "192.0.2.9"}]}
    for service, method, path, good in [
        ("identity", "POST", "/auth/tokens", {"auth": auth}),
        ("identity", "POST", "/users", {"user": {"name": "odd", "password": "p", "default_project_id": None}}),
        ("image", "POST", "/v2/images", image),
        ("image", "PATCH", f"/v2/images/{queue_image(alice)}", [{"op": "add", "path": "/name", "value": "n"}]),
        ("network", "POST", "/v2.0/subnets", {"subnet": subnet | pools | {"dns_nameservers": ["192.0.2.53"]}}),
        ("network", "POST", "/v2.0/ports", {"port": port | {"network_id": network_id, "project_id": None}}),
        ("network", "PUT", f"/v2.0/ports/{make(alice, 'port', network_id=network_id)['id']}", {"port": port}),
    ]:
        for place in places(good):
            for value in ODD_VALUES:
                response = getattr(services.admin, service).request(method, path, replaced(good, place, value))
                assert response.status_code < 500, (path, place, value)
                assert response.ok or 0 < len(MESSAGES[service](response.json())) < 1000, (path, place)
