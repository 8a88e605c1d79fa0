"""Bad input gets a clear error and changes nothing, on both databases."""

import json

import pytest

from harness import trusted_placement
from tests.placement.service import error_of, holding, new_id, serve

HOST, TENANT, CONSUMER = new_id(), new_id(), new_id()
PROVIDER = f"/resource_providers/{HOST}"
HUGE = 10**40


def stock(**fields):
    return {"resource_class": "DISK_GB", "total": 1, **fields}


CASES = {
    "cut-off JSON": ("POST", "/resource_providers", b'{"name": ', 400, "Malformed JSON"),
    "no body": ("POST", "/resource_providers", b"", 400, "Malformed JSON"),
    "not UTF-8": ("POST", "/resource_providers", b'{"name": "\xff"}', 400, "Malformed JSON"),
    "half a character": ("POST", "/resource_providers", b'{"name": "\\ud800"}', 400, "Malformed JSON"),
    "deep JSON": ("POST", "/resource_providers", b"[" * 100_000, 400, "nested deeper"),
    "a large body": ("POST", "/resource_providers", b" " * 2_000_000, 413, "limit of 1048576 bytes"),
    "a list": ("POST", "/resource_providers", [], 400, "is not of type 'object'"),
    "a long name": ("POST", "/resource_providers", {"name": "x" * 500_000}, 400, "is too long"),
    "a taken name": ("POST", "/resource_providers", {"name": "host"}, 409, "name: host already exists"),
    "a UUID in capitals": ("POST", "/resource_providers", {"name": "b", "uuid": HOST.upper()}, 409, HOST),
    "a huge total": ("POST", f"{PROVIDER}/inventories", stock(total=HUGE), 400, "maximum"),
    "a total of true": ("POST", f"{PROVIDER}/inventories", stock(total=True), 400, "'integer'"),
    "a ratio of NaN": ("POST", f"{PROVIDER}/inventories", stock(allocation_ratio=float("nan")), 400, "Malformed"),
    "a negative ratio": ("POST", f"{PROVIDER}/inventories", stock(reserved=2, allocation_ratio=-1), 400, "minimum"),
    "a class with a newline": ("POST", "/resource_classes", {"name": "CUSTOM_A\n"}, 400, "does not match"),
    "a trait with a newline": ("PUT", "/traits/CUSTOM_A%0A", None, 400, "The trait is invalid"),
    "a class with a quote": ("PUT", "/resource_classes/CUSTOM_%22", None, 400, "does not match"),
    "a class with a space": ("POST", f"{PROVIDER}/inventories", stock(resource_class="CUSTOM_B "), 400, "not match"),
    "a trait with a space": (
        "PUT", f"{PROVIDER}/traits", {"traits": ["CUSTOM_B "], "resource_provider_generation": 2}, 400, "No such trait",
    ),
    "deleting with a space": ("DELETE", "/traits/CUSTOM_B%20", None, 404, "No such trait"),
    "a UUID with a space": ("DELETE", f"{PROVIDER}%20", None, 404, "No resource provider"),
    "a consumer with a space": ("DELETE", f"/allocations/{TENANT}%20", None, 404, "No allocations"),
    "a huge claim": ("PUT", f"/allocations/{CONSUMER}", holding({HOST: {"VCPU": HUGE}}), 409, "constraints"),
    "a huge generation": ("PUT", f"/allocations/{CONSUMER}", holding({}, HUGE), 409, "generation conflict"),
    "a key of hyphens": ("POST", "/allocations", {"-" * 36: holding({})}, 400, "Malformed consumer_uuid"),
    "a consumer twice": ("POST", "/allocations", dict.fromkeys([HOST, HOST.upper()], holding({})), 400, "twice"),
    "SQL for a UUID": ("GET", "/resource_providers/'%20OR%20''='", None, 404, "No resource provider"),
    "a long consumer": ("DELETE", f"/allocations/{'x' * 5000}", None, 404, "No allocations"),
    "a query not in UTF-8": ("GET", "/resource_providers?name=%ff", None, 400, "not UTF-8"),
    "a bad first limit": ("GET", "/allocation_candidates?resources=VCPU:1&limit=x&limit=1", None, 400, "'x'"),
    "an endless amount": ("GET", f"/allocation_candidates?resources=VCPU:{'9' * 5000}", None, 400, "positive integer"),
}  # fmt: skip


@pytest.fixture(scope="module", params=["sqlite", pytest.param("mariadb", marks=pytest.mark.real)])
def placement(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("bad")
    url = f"sqlite:///{folder}/db" if request.param == "sqlite" else request.getfixturevalue("mariadb").fresh_url()
    trusted_placement.migrated(url).close()
    with serve(folder, url) as client:
        client.post("/resource_providers", {"uuid": HOST, "name": "host"}, expect=200)
        client.stock(HOST, VCPU=8)
        client.allocate(TENANT, {HOST: {"VCPU": 1}})
        client.put("/traits/CUSTOM_B", expect=201)
        client.put("/resource_classes/CUSTOM_B", expect=201)
        yield client


def state(placement):
    paths = "/resource_providers", f"{PROVIDER}/inventories", f"{PROVIDER}/allocations", "/resource_classes", "/traits"
    return [placement.read(path) for path in paths]


@pytest.mark.parametrize(("method", "path", "body", "status", "words"), CASES.values(), ids=CASES)
def test_it_is_refused(placement, method, path, body, status, words):
    before = state(placement)
    data = body if body is None or isinstance(body, bytes) else json.dumps(body)
    reply = placement.request(method, path, data=data, headers={"Content-Type": "application/json"}, expect=status)
    assert words in error_of(reply)["detail"]
    assert len(reply.content) < 3000
    assert state(placement) == before


@pytest.mark.parametrize("query", [f"resources=VCPU:{HUGE}", f"resources=VCPU:{HUGE**10}&resources1=VCPU:1"])
def test_an_impossible_amount_has_no_candidates(placement, query):
    assert placement.candidates(query) == []


def test_extreme_but_valid_values_are_kept_as_they_came(placement):
    name, key = "<b>'; DROP TABLE x; -- \"%s\\\0 \N{SHIP}", new_id()
    placement.post("/resource_providers", {"uuid": key, "name": name}, expect=200)
    path = f"/resource_providers/{key}/inventories"
    placement.post(path, stock(total=2.0**31 - 1, allocation_ratio=3e38), expect=201)
    placement.put(f"/allocations/{CONSUMER}", holding({key: {"DISK_GB": 2.0}}, project_id=name), expect=204)
    assert placement.hosts_for(f"resources=DISK_GB:1&resources1=DISK_GB:1&limit={HUGE}") == {key}
    assert placement.read("/resource_providers", params={"name": name})["resource_providers"][0]["name"] == name
    assert placement.read("/usages", params={"project_id": name}, version="1.9") == {"usages": {"DISK_GB": 2}}


def test_an_error_page_shows_markup_as_text(placement):
    reply = placement.delete("/resource_providers/<script>", headers={"Accept": "text/html"}, expect=404)
    assert "&lt;script&gt;" in reply.text
