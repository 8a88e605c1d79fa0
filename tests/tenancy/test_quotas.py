import contextlib
import sqlite3

import pytest

from harness import until
from harness.keypairs import add_keypair, public_key
from tests.api.helpers import names, refusal
from tests.tenancy.steps import add_group, ask, boot, members, set_quota, usage


def limits_of(cloud, user, query=""):
    return cloud.admin.compute.read(f"/os-quota-sets/{user.project_id}?{query}")["quota_set"]


def test_a_new_project_has_the_defaults_and_the_admins_has_no_limit(cloud, user):
    defaults = {"instances": 10, "cores": 20, "ram": 51200, "metadata_items": 128, "key_pairs": 100}
    defaults |= {"server_groups": 10, "server_group_members": 10}
    assert limits_of(cloud, user) == {"id": user.project_id, **defaults}
    assert limits_of(cloud, cloud.admin) == {"id": cloud.admin.project_id, **dict.fromkeys(defaults, -1)}
    assert user.compute.read("/os-quota-sets/any/defaults")["quota_set"] == {"id": "any", **defaults}


@pytest.mark.parametrize(("resource", "size"), [("instances", 1), ("cores", 1), ("ram", 512)])
def test_a_project_at_its_limit_is_refused_until_it_deletes_a_server(cloud, user, resource, size):
    set_quota(cloud, user, **{resource: size})
    server = boot(user)
    assert refusal(ask(user), 403) == (
        f"Quota exceeded for {resource}: Requested {size}, but already used {size} of {size} {resource}"
    )
    assert usage(user) == {"instances": 1, "cores": 1, "ram": 512}
    user.delete(server["id"])
    assert usage(user) == {}
    boot(user)


def test_a_users_limit_and_the_projects_are_each_checked_at_their_own_scope(cloud, user):
    colleague = cloud.new_user(project_of=user)
    set_quota(cloud, user, instances=4)
    set_quota(cloud, user, own=True, instances=1)
    set_quota(cloud, colleague, own=True, instances=3)
    boot(colleague)
    boot(colleague)
    boot(user)
    assert "used 1 of 1 instances" in refusal(ask(user), 403)
    assert [usage(user, own=own)["instances"] for own in (True, False)] == [1, 3]

    boot(cloud.new_user(project_of=user))
    assert "used 4 of 4 instances" in refusal(ask(colleague), 403)


def test_a_users_limit_holds_in_a_project_that_has_none(cloud, user):
    set_quota(cloud, user, instances=-1, cores=-1, ram=-1)
    set_quota(cloud, user, own=True, ram=1000)
    boot(user)
    assert "used 512 of 1000 ram" in refusal(ask(user), 403)
    boot(cloud.new_user(project_of=user), flavorRef="2")


def test_a_request_for_several_servers_is_cut_to_what_fits_but_not_below_its_minimum(cloud, user):
    set_quota(cloud, user, instances=5, ram=3 * 512 + 511)
    assert "Requested 2048, but already used 0 of 2047 ram" in refusal(ask(user, min_count=4, max_count=9), 403)
    assert user.servers() == []
    boot(user, min_count=2, max_count=9)
    assert sorted(names(user.servers())) == ["vm-1", "vm-2", "vm-3"]


def test_a_refused_request_takes_no_port(cloud, user):
    port = user.network.post("/v2.0/ports", {"port": {"network_id": user.network_id}}, expect=201).json()["port"]
    set_quota(cloud, user, instances=0)
    for networks in ([{"port": port["id"]}], [{"uuid": user.network_id}]):
        refusal(ask(user, networks=networks), 403)
    assert user.network.read("/v2.0/ports")["ports"] == [port]
    set_quota(cloud, user, instances=1)
    boot(user, networks=[{"port": port["id"]}])


def test_a_server_counts_from_its_acceptance_and_while_in_error(cloud, user):
    set_quota(cloud, user, instances=1)
    hosts = list(cloud.hosts.values())
    with hosts[0].switched("hold/spawn"), hosts[1].switched("hold/spawn"), hosts[2].switched("hold/spawn"):
        building = ask(user).json()["server"]["id"]
        refusal(ask(user), 403)
    user.delete(building)
    huge = {"flavor": {"name": user.project_name, "vcpus": 1, "ram": 1, "disk": 2**30}}
    flavor = cloud.admin.compute.post("/flavors", huge, expect=200).json()["flavor"]
    boot(user, status="ERROR", flavorRef=flavor["id"])
    refusal(ask(user), 403)


def test_metadata_items_are_limited_on_each_server(cloud, user):
    items = {f"key{number}": "value" for number in range(129)}
    assert "metadata items exceeds 128" in refusal(ask(user, metadata=items), 403)
    set_quota(cloud, user, metadata_items=129)
    assert boot(user, metadata=items)["metadata"] == items


def test_keypairs_are_limited_for_each_user(cloud, user):
    set_quota(cloud, user, key_pairs=1)
    add_keypair(user, "one")
    second = {"keypair": {"name": "two", "public_key": public_key()}}
    assert "too many key pairs" in refusal(user.compute.post("/os-keypairs", second), 403)
    assert usage(user, own=True) == {"key_pairs": 1}
    add_keypair(cloud.new_user(project_of=user), "one")
    user.compute.delete("/os-keypairs/one", expect=204)
    add_keypair(user, "two")


def test_groups_and_their_members_are_limited(cloud, user):
    set_quota(cloud, user, server_groups=2, server_group_members=2)
    group, other = add_group(user, "soft-affinity"), add_group(user, "affinity")
    third = {"server_group": {"name": "third", "policy": "affinity"}}
    assert "too many server groups" in refusal(user.compute.post("/os-server-groups", third), 403)

    first = boot(user, {"group": group}, max_count=5)
    assert len(members(user, group)) == 2
    assert "too many servers in group" in refusal(ask(cloud.new_user(project_of=user), {"group": group}), 403)
    boot(user, {"group": other})
    user.delete(first["id"])
    boot(user, {"group": group})


def test_a_limit_below_use_or_above_the_projects_needs_force(cloud, user):
    boot(user, min_count=2)
    assert "already used and reserved 2" in refusal(set_quota(cloud, user, cores=5, instances=1, expect=None), 400)
    for limit in (11, -1):
        assert "less than or equal to 10" in refusal(
            set_quota(cloud, user, own=True, instances=limit, expect=None), 400
        )
    assert limits_of(cloud, user, f"user_id={user.id}").items() >= {("instances", 10), ("cores", 20)}

    set_quota(cloud, user, instances=1, force=True)
    set_quota(cloud, user, own=True, instances=-1, force="True")
    assert "used 2 of 1 instances" in refusal(ask(user), 403)


def test_deleting_quotas_brings_back_those_that_they_overrode(cloud, user):
    path, own = f"/os-quota-sets/{user.project_id}", f"user_id={user.id}"
    set_quota(cloud, user, cores="7")
    for query, afterwards in ((own, 7), ("", 20)):
        assert set_quota(cloud, user, own=True, cores=3).json()["quota_set"]["cores"] == 3
        cloud.admin.compute.delete(f"{path}?{query}", expect=202)
        assert limits_of(cloud, user, own)["cores"] == afterwards


def test_the_default_class_lies_between_the_configuration_and_a_project(cloud, user):
    def set_class(name, **limits):
        cloud.admin.compute.put(f"/os-quota-class-sets/{name}", {"quota_class_set": limits}, expect=200)

    set_class("gold", instances=0)
    assert cloud.admin.compute.read("/os-quota-class-sets/gold")["quota_class_set"]["instances"] == 0
    boot(user)
    set_class("default", instances=1)
    try:
        refusal(ask(user), 403)
        assert user.compute.read("/os-quota-sets/any/defaults")["quota_set"]["instances"] == 1
        set_quota(cloud, user, instances=2)
        boot(user)
    finally:
        set_class("default", instances=10)


def test_limits_show_the_projects_quota_and_usage(cloud, user):
    set_quota(cloud, user, cores=4)
    boot(user, {"group": add_group(user, "affinity")}, flavorRef="2")
    shown = user.compute.read("/limits")["limits"]["absolute"]
    used = {"totalInstancesUsed": 1, "totalCoresUsed": 1, "totalRAMUsed": 2048, "totalServerGroupsUsed": 1}
    assert shown.items() >= {"maxTotalCores": 4, **used}.items()
    assert cloud.admin.compute.read(f"/limits?tenant_id={user.project_id}")["limits"]["absolute"] == shown


def test_a_project_reads_only_its_own_quota_and_sets_none(cloud, user):
    path = f"/os-quota-sets/{user.project_id}"
    for theirs in (path, f"{path}/detail", f"/limits?tenant_id={user.project_id}"):
        refusal(cloud.demo.compute.get(theirs), 403)
        user.compute.get(theirs, expect=200)
    refusal(user.compute.put(path, {"quota_set": {"instances": -1}}), 403)
    refusal(user.compute.delete(path), 403)


def test_bad_limits_are_refused_and_change_nothing(cloud, user):
    before, compute = limits_of(cloud, user), cloud.admin.compute
    for bad in (-2, 2**31, 1.5, True, None, "", "ten", [1]):
        assert "instances" in refusal(set_quota(cloud, user, cores=1, instances=bad, expect=None), 400)
    for field in ("nonsense", "floating_ips", "injected_files"):
        assert field in refusal(set_quota(cloud, user, expect=None, **{field: 1}), 400)
    for name in ("x" * 256, f"{user.project_id}%20", "a%00b"):
        refusal(compute.put(f"/os-quota-sets/{name}", {"quota_set": {"cores": 1}}), 400)
        refusal(compute.put(f"/os-quota-sets/{user.project_id}?user_id={name}", {"quota_set": {"cores": 1}}), 400)
        refusal(compute.put(f"/os-quota-class-sets/{name}", {"quota_class_set": {"cores": 1}}), 400)
    assert limits_of(cloud, user) == before


@pytest.mark.process
def test_configured_defaults_apply_and_a_limit_on_the_admins_project_survives_a_restart(start_cloud):
    cloud = start_cloud("--hosts", 1, config="[DEFAULT]\nreclaim_instance_interval = 3600\n[quota]\ninstances = 1\n")
    server = boot(cloud.demo)
    refusal(ask(cloud.demo), 403)
    cloud.demo.compute.delete(f"/servers/{server['id']}", expect=204)
    until(lambda: usage(cloud.demo) == {})
    boot(cloud.demo)

    set_quota(cloud, cloud.admin, instances=0)
    cloud.restart()
    refusal(ask(cloud.admin), 403)
    cloud.assert_consistent()


def test_with_the_noop_driver_no_limit_applies_and_a_change_is_only_stored(start_cloud):
    cloud = start_cloud("--hosts", 1, config="[quota]\ndriver = nova.quota.NoopQuotaDriver\nmetadata_items = 0\n")
    user, admin = cloud.new_user(), cloud.admin.compute
    boot(user)
    assert set(set_quota(cloud, user, instances=0, key_pairs=0, server_groups=0).json()["quota_set"].values()) == {-1}
    boot(user, {"group": add_group(user, "affinity")}, metadata={"a": "1"})
    add_keypair(user, "key")
    assert admin.read("/os-quota-class-sets/default")["quota_class_set"]["cores"] == -1
    shown = user.compute.read("/limits")["limits"]["absolute"]
    assert (shown["maxTotalInstances"], shown["maxServerMeta"], shown["totalInstancesUsed"]) == (-1, -1, 2)
    with contextlib.closing(sqlite3.connect(cloud.config("api")["api_database"]["connection"].split("///")[1])) as db:
        assert db.execute("SELECT count(*) FROM quotas WHERE project_id = ?", [user.project_id]).fetchone() == (3,)
