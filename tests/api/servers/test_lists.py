import urllib.parse

import pytest

from tests.api.helpers import NO_SUCH_ID, names, pages, refusal
from wharfinger.api.routes.servers.listing import FILTERS, SORT_KEYS


def found(user, **query):
    return sorted(names(user.servers(urllib.parse.urlencode(query))))


def test_a_name_is_searched_as_text_or_as_a_regular_expression(user):
    for name in ("web1", "WEB2", "a_b", "a%b", "c++ (old", "Ünï 🐳"):
        user.create(name=name, networks="none")
    for pattern, expected in {
        "web": ["WEB2", "web1"],
        "^web1$": ["web1"],
        "_": ["a_b"],
        "%": ["a%b"],
        "c++ (old": ["c++ (old"],
        "ünï": ["Ünï 🐳"],
        "uni": [],
        "🐳": ["Ünï 🐳"],
        "' OR 1=1 --": [],
    }.items():
        assert found(user, name=pattern) == expected, pattern


def test_filters_by_status_tag_address_and_flavor(user):
    running = user.boot(name="running", tags=["a", "b"])
    stopped = user.boot(name="stopped", tags=["b"], flavorRef="2", networks="none")
    user.act(stopped["id"], "os-stop")
    user.wait_for(stopped["id"], "SHUTOFF")
    assert found(user, status="shutoff") == found(user, flavor="2") == found(user, **{"not-tags": "a,b"}) == ["stopped"]
    assert found(user, tags="a,b") == found(user, ip=running["addresses"]["private"][0]["addr"]) == ["running"]
    assert found(user, **{"tags-any": "a,b"}) == ["running", "stopped"]
    assert found(user, flavor="2 ") == found(user, status="PAUSED") == []


def test_deleted_servers_are_listed_among_changes(cloud, user):
    server = user.boot()
    user.delete(server["id"])
    assert user.servers() == user.servers("deleted=True") == user.servers("changes-since=2999-01-01T00:00:00Z") == []
    (changed,) = user.servers(f"changes-since={server['created']}")
    assert changed["status"] == "DELETED"
    assert user.servers(f"changes-since={changed['updated']}&changes-before={changed['updated']}") == [changed]
    assert names(cloud.admin.servers(f"all_tenants=1&deleted=True&project_id={user.project_id}")) == ["vm"]


def test_the_order_is_newest_first_or_by_code_point(user):
    created = ["b", "É", "a", "B", "e"]
    for name in created:
        user.create(name=name, networks="none")
    assert names(user.servers()) == created[::-1]
    assert names(user.servers("sort_key=display_name&sort_dir=asc")) == sorted(created)


def test_filtering_and_sorting_by_config_drive(user):
    for name, config_drive in (("a", False), ("b", True), ("c", False)):
        user.create(name=name, config_drive=config_drive, networks="none")
    assert (found(user, config_drive="True"), found(user, config_drive="False")) == (["b"], ["a", "c"])
    listed = pages(user.compute, "/servers?sort_key=config_drive&sort_dir=asc&limit=2", "servers")
    assert [names(page) for page in listed] == [["a", "c"], ["b"]]


@pytest.mark.parametrize("direction", ["asc", "desc"])
def test_pages_add_up_to_the_list_in_every_order(cloud, direction):
    admin = cloud.admin
    for name, description in [("a", None), ("b", "x"), ("a", "x"), ("c", None)]:
        admin.boot(name=name, description=description, networks="none")
    for key in SORT_KEYS:
        path = f"/servers?sort_key={key}&sort_dir={direction}"
        whole = admin.compute.read(path)["servers"]
        assert list(pages(admin.compute, f"{path}&limit=3", "servers")) == [whole[:3], whole[3:]], key


def test_pages_of_a_search(user):
    user.create(name="n", min_count=5, networks="none")
    listed = pages(user.compute, "/servers?name=[135]$&limit=2", "servers")
    assert [names(page) for page in listed] == [["n-5", "n-3"], ["n-1"]]


def test_every_filter_answers_or_refuses_an_odd_value(cloud):
    cloud.admin.create(networks="none")
    for row in FILTERS:
        for value in ("1", "\0", "🐳(", "9999-12-31T23:59:59-23:59"):
            reply = cloud.admin.compute.get("/servers", params={row.name: value})
            assert reply.status_code == 200 or row.name in refusal(reply, 400)


def test_bad_queries(cloud):
    for query, words in {
        "limit=-1": "limit",
        f"limit={'9' * 5000}": "limit",
        f"marker={NO_SUCH_ID}": "marker",
        "sort_key=colour": "sort_key",
        "sort_dir=up": "sort_dir",
        "status=SLEEPING": "status",
        "changes-since=yesterday": "ISO 8601",
        "changes-since=2030-01-01&changes-before=2020-01-01": "less than",
        "name=(a{1000}){1000}": "too complex",
        "name=a(?=b)": "look ahead",
    }.items():
        assert words in refusal(cloud.demo.compute.get(f"/servers?{query}"), 400), query
