from tests.api.helpers import NO_SUCH_ID, names, refusal
from tests.tenancy.steps import add_group, ask, boot, host_of, members, outcome

ALL_HOSTS = ["host1", "host2", "host3"]


def test_anti_affine_members_of_one_request_take_a_host_each_or_all_hold_nothing(cloud, user):
    group = add_group(user, "anti-affinity")
    assert ask(user, {"group": group}, min_count=4).status_code == 202
    assert outcome(cloud, user) == []
    assert ask(user, {"group": group}, min_count=3).status_code == 202
    assert outcome(cloud, user) == ALL_HOSTS
    assert sorted(members(user, group)) == sorted(server["id"] for server in user.servers())


def test_max_server_per_host_lets_that_many_share_a_host(cloud, user):
    hints = {"group": add_group(user, "anti-affinity", max_server_per_host=2)}
    for count in (6, 1):
        ask(user, hints, min_count=count)
        assert outcome(cloud, user) == sorted(ALL_HOSTS * 2)


def test_affine_members_of_one_request_share_a_host(cloud, user):
    ask(user, {"group": add_group(user, "affinity")}, min_count=6)
    placed = outcome(cloud, user)
    assert placed == placed[:1] * 6


def test_soft_anti_affinity_spreads_and_refuses_nobody(cloud, user):
    # Left to themselves, the weighers would avoid this host.
    boot(cloud.admin, host="host1", flavorRef="2", min_count=4)
    group = add_group(user, "soft-anti-affinity")
    assert sorted(host_of(cloud, boot(user, {"group": group})) for _ in range(3)) == ALL_HOSTS
    boot(user, {"group": group})


def test_soft_affinity_gathers(cloud, user):
    group = add_group(user, "soft-affinity")
    assert len({host_of(cloud, boot(user, {"group": group})) for _ in range(4)}) == 1


def test_a_deleted_member_gives_up_its_place(cloud, user):
    group = add_group(user, "anti-affinity")
    first, *rest = (boot(user, {"group": group}) for _ in ALL_HOSTS)
    freed = host_of(cloud, first)
    user.delete(first["id"])
    assert members(user, group) == [server["id"] for server in rest]
    cloud.assert_consistent()
    assert host_of(cloud, boot(user, {"group": group})) == freed


def test_even_a_forced_host_cannot_break_the_policy(cloud):
    hints = {"group": add_group(cloud.admin, "anti-affinity")}
    boot(cloud.admin, hints, availability_zone="nova:host1")
    boot(cloud.admin, hints, status="ERROR", availability_zone="nova:host1")


def test_a_group_with_members_can_be_deleted_and_is_then_forgotten(cloud, user):
    group = add_group(user, "affinity")
    server = boot(user, {"group": group})
    assert server["server_groups"] == [group]
    user.compute.delete(f"/os-server-groups/{group}", expect=204)
    assert user.server(server["id"])["server_groups"] == []
    refusal(user.compute.delete(f"/os-server-groups/{group}"), 404)
    assert "could not be found" in refusal(ask(user, {"group": group}), 400)


def test_a_hint_takes_a_name_unless_two_groups_have_it(cloud, user):
    add_group(cloud.new_user(), "affinity", "wéb 🚢")
    group = add_group(user, "affinity", "wéb 🚢")
    server = boot(user, {"group": "wéb 🚢"})
    assert (server["server_groups"], server["scheduler_hints"]) == ([group], {"group": [group]})
    add_group(user, "affinity", "wéb 🚢")
    assert "More than one" in refusal(ask(user, {"group": "wéb 🚢"}), 400)
    add_group(user, "affinity", group)
    assert boot(user, {"group": group.upper()})["server_groups"] == [group]


def test_another_projects_group_looks_like_none(cloud, user):
    group, stranger = add_group(user, "affinity", "theirs"), cloud.new_user()
    for method in ("GET", "DELETE"):
        refusal(stranger.compute.request(method, f"/os-server-groups/{group}"), 404)
    assert stranger.compute.read("/os-server-groups?all_projects=1") == {"server_groups": []}
    for asker in (stranger, cloud.admin):
        for hint in (group, "theirs"):
            assert "could not be found" in refusal(ask(asker, {"group": hint}), 400)
    assert group not in cloud.admin.compute.get("/os-server-groups", expect=200).text
    assert group in cloud.admin.compute.get("/os-server-groups?all_projects=1", expect=200).text

    reader = cloud.new_user("reader", project_of=user)
    refusal(reader.compute.delete(f"/os-server-groups/{group}"), 403)
    assert members(reader, group) == []


def test_groups_have_the_form_of_each_microversion_and_come_in_pages(cloud, user):
    def create(version, **fields):
        return user.compute.post("/os-server-groups", {"server_group": fields}, version=version)

    assert create("2.1", name="a", policies=["affinity"]).json()["server_group"]["policies"] == ["affinity"]
    refusal(create("2.14", name="b", policies=["soft-affinity"]), 400)
    assert create("2.15", name="b", policies=["soft-affinity"]).status_code == 200
    rules = create("2.64", name="c", policy="anti-affinity", rules={"max_server_per_host": "3"})
    assert rules.json()["server_group"]["rules"] == {"max_server_per_host": 3}
    for policies in ([], ["affinity", "affinity"], "affinity"):
        refusal(create("2.63", name="d", policies=policies), 400)
    for bad in (
        {"name": " d"},
        {"name": "d" * 256},
        {"policy": "near"},
        {"policies": ["affinity"]},
        {"rules": {"max_server_per_host": 0}},
        {"rules": {"other": 1}},
        {"rules": {"max_server_per_host": 2}, "policy": "affinity"},
    ):
        refusal(create("2.64", **{"name": "d", "policy": "anti-affinity", **bad}), 400)
    for query, expected in (("", "abc"), ("offset=1&limit=1", "b"), ("limit=0", "abc"), ("offset=9", "")):
        assert names(user.compute.read(f"/os-server-groups?{query}")["server_groups"]) == list(expected)


def test_hints_place_a_server_beside_another_or_away_from_it(cloud, user):
    first = boot(user)
    assert host_of(cloud, boot(user, {"same_host": first["id"].upper()})) == host_of(cloud, first)
    second = boot(user, {"different_host": [first["id"]]})
    third = boot(user, {"different_host": [first["id"], second["id"]]})
    assert sorted(host_of(cloud, server) for server in (first, second, third)) == ALL_HOSTS
    boot(user, {"different_host": [first["id"], second["id"], third["id"]]}, status="ERROR")


def test_a_hint_names_only_the_projects_own_servers(cloud, user):
    theirs = boot(cloud.demo)["id"]
    for name in ("same_host", "different_host"):
        for server_id in (theirs, NO_SUCH_ID):
            assert refusal(ask(user, {name: server_id}), 400) == f"Instance {server_id} could not be found."
    for hints in ({"group": ["a"]}, {"group": 7}, {"same_host": "vm"}, {"different_host": [NO_SUCH_ID] * 257}):
        assert next(iter(hints)) in refusal(ask(user, hints), 400)
    assert user.servers() == []
