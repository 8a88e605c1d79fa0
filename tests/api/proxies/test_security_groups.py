import pytest

from tests.api.helpers import NO_SUCH_ID, names, refusal

GROUPS, RULES = "/os-security-groups", "/os-security-group-rules"
SSH = {"ip_protocol": "tcp", "from_port": 22, "to_port": 22}


def described(name):
    return {"security_group": {"name": name, "description": f"For {name}"}}


@pytest.fixture
def group_id(old):
    return old("POST", GROUPS, described("web"), expect=200).json()["security_group"]["id"]


@pytest.fixture
def add_rule(old, group_id):
    return lambda **fields: old("POST", RULES, {"security_group_rule": {"parent_group_id": group_id, **fields}})


def test_a_group_is_renamed_listed_and_deleted_once_no_server_has_it(cloud, user, old, group_id):
    path = f"{GROUPS}/{group_id}"
    group = old("PUT", path, described("app"), expect=200).json()["security_group"]
    assert group == {"id": group_id, "name": "app", "description": "For app", "tenant_id": user.project_id, "rules": []}
    assert old("GET", path).json()["security_group"] == group
    assert names(old("GET", f"{GROUPS}?all_tenants=1").json()["security_groups"]) == ["app", "default"]
    assert len(old("GET", f"{GROUPS}?offset=1&limit=5").json()["security_groups"]) == 1
    for query, is_listed in (("", False), ("all_tenants", True)):
        assert (group in cloud.admin.compute.read(f"{GROUPS}?{query}", version=None)["security_groups"]) == is_listed

    server_id = user.boot(security_groups=[{"name": "app"}])["id"]
    assert "in use" in refusal(old("DELETE", path), 400)
    user.act(server_id, "removeSecurityGroup", {"name": "app"})
    old("DELETE", path, expect=202)
    refusal(old("GET", path), 404)
    refusal(old("GET", f"{GROUPS}/1"), 400)


def test_rules_reach_the_network_service_and_read_back_as_they_were_given(user, old, group_id, add_rule):
    in_neutron = ("ethertype", "protocol", "port_range_min", "port_range_max", "remote_ip_prefix")
    made = []
    for asked, expected in [
        (SSH, ("IPv4", "tcp", 22, 22, "0.0.0.0/0")),
        ({"ip_protocol": "UDP", "from_port": "53", "to_port": "54", "cidr": "::/0"}, ("IPv6", "udp", 53, 54, "::/0")),
        ({**SSH, "cidr": "192.0.2.0%2F24"}, ("IPv4", "tcp", 22, 22, "192.0.2.0/24")),
        ({"ip_protocol": "icmp", "from_port": 8, "to_port": -1}, ("IPv4", "icmp", 8, None, "0.0.0.0/0")),
        ({"ip_protocol": "tcp", "from_port": 1, "to_port": 65535}, ("IPv4", "tcp", None, None, "0.0.0.0/0")),
        ({"group_id": group_id}, ("IPv4", None, None, None, None)),
    ]:
        made.append(rule := add_rule(**asked).json()["security_group_rule"])
        stored = user.network.read(f"/v2.0/security-group-rules/{rule['id']}")["security_group_rule"]
        assert (stored["direction"], tuple(stored[name] for name in in_neutron)) == ("ingress", expected)
        assert [str(rule[end]) for end in ("from_port", "to_port")] == [
            str(asked.get(e)) for e in ("from_port", "to_port")
        ]
    assert (made[-1]["group"], made[-1]["ip_range"]) == ({"name": "web", "tenant_id": user.project_id}, {})

    assert "already exists" in refusal(add_rule(**SSH), 400)
    old("DELETE", f"{RULES}/{made[0]['id']}", expect=202)
    refusal(old("DELETE", f"{RULES}/{made[0]['id']}"), 404)
    assert old("GET", f"{GROUPS}/{group_id}").json()["security_group"]["rules"] == made[1:]


def test_a_rule_that_is_unclear_opens_nothing(old, group_id, add_rule):
    for fields in [
        {},
        {"ip_protocol": "tcp"},
        *(SSH | {"cidr": cidr} for cidr in ("192.0.2.1", "192.0.2.1/0", "192.0.2.0/33", "x")),
        *(SSH | change for change in ({"from_port": 23}, {"from_port": 0}, {"to_port": 65536}, {"ip_protocol": "gre"})),
        {"ip_protocol": "icmp", "from_port": 256, "to_port": 0},
        # Nova would let in all of the group's traffic for each of these.
        *({"group_id": group_id, **rest} for rest in ({"ip_protocol": "gre"}, {"ip_protocol": "tcp", "to_port": 1})),
    ]:
        refusal(add_rule(**fields), 400)
    for name in ("group_id", "parent_group_id"):
        refusal(add_rule(**SSH, **{name: NO_SUCH_ID}), 404)
    assert old("GET", f"{GROUPS}/{group_id}").json()["security_group"]["rules"] == []


def test_a_deleted_group_takes_the_rules_that_name_it(old, group_id, add_rule):
    other_id = old("POST", GROUPS, described("db")).json()["security_group"]["id"]
    assert add_rule(group_id=other_id).json()["security_group_rule"]["group"]["name"] == "db"
    assert old("GET", f"{GROUPS}/{group_id}").json()["security_group"]["rules"][0]["group"]["name"] == "db"
    old("DELETE", f"{GROUPS}/{other_id}", expect=202)
    assert old("GET", f"{GROUPS}/{group_id}").json()["security_group"]["rules"] == []
