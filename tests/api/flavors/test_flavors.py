from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.api.helpers import names, pages, refusal, unique
from wharfinger.scheduler.filters.capabilities import FACTS


def test_create_describe_and_delete(cloud, new_flavor):
    compute, flavor = cloud.admin.compute, new_flavor(id=None, vcpus="2", description="🐳" * 9000)
    path = f"/flavors/{flavor['id']}"
    assert cloud.demo.compute.read(path)["flavor"] == flavor
    assert flavor["vcpus"] == 2
    compute.put(path, {"flavor": {"description": None}}, expect=200)
    assert compute.read(path)["flavor"] == flavor | {"description": None}
    compute.delete(path, expect=202)
    refusal(compute.get(path), 404)
    assert new_flavor(id=flavor["id"], name=flavor["name"])["vcpus"] == 1


def test_fields_by_microversion(sqlite_cloud):
    def shown(version):
        return sqlite_cloud.demo.compute.read("/flavors/1", version=version)["flavor"]

    assert (shown("2.74")["swap"], shown("2.75")["swap"]) == ("", 0)
    assert shown("2.55").keys() - shown("2.54").keys() == {"description"}
    assert shown("2.61").keys() - shown("2.60").keys() == {"extra_specs"}
    assert shown("2.101").keys() - shown("2.102").keys() == {"rxtx_factor", "OS-FLV-DISABLED:disabled"}


@pytest.mark.process
def test_of_racing_creations_one_wins(cloud):
    body = {"flavor": {"name": unique("raced"), "vcpus": 1, "ram": 1, "disk": 1}}
    with ThreadPoolExecutor(6) as pool:
        statuses = sorted(pool.map(lambda _: cloud.admin.compute.post("/flavors", body).status_code, range(6)))
    assert statuses == [200] + [409] * 5


def test_bad_flavors(cloud):
    for field, value in [("ram", 0), ("ram", 2**31), ("ram", 1.5), ("vcpus", True), ("disk", -1), ("id", "a/b")]:
        body = {"flavor": {"name": "bad", "vcpus": 1, "ram": 1, "disk": 1, field: value}}
        assert f"flavor.{field}" in refusal(cloud.admin.compute.post("/flavors", body), 400)


def test_filtered_and_sorted_pages(cloud, new_flavor):
    prefix = unique("set")
    for ram in (300, 100, 400, 200):
        new_flavor(name=f"{prefix}-{ram}", ram=ram)
    path = f"/flavors?name={prefix}&minRam=200&sort_key=memory_mb&sort_dir=desc&limit=2"
    found = [names(page) for page in pages(cloud.demo.compute, path, "flavors", version="2.102")]
    assert found == [[f"{prefix}-400", f"{prefix}-300"], [f"{prefix}-200"]]


def test_a_private_flavor_exists_only_for_those_given_access(cloud, user, new_flavor):
    flavor = new_flavor(**{"os-flavor-access:is_public": False})
    path, access = f"/flavors/{flavor['id']}", {"tenant": user.project_id}

    def is_usable():
        listed = flavor["name"] in names(user.compute.read("/flavors?is_public=None")["flavors"])
        statuses = [user.compute.get(path + tail).status_code for tail in ("", "/os-extra_specs")]
        statuses.append(user.compute.post("/servers", user.server_body(flavorRef=flavor["id"])).status_code)
        assert statuses == ([200, 200, 202] if listed else [404, 404, 400])
        return listed

    assert not is_usable()
    cloud.admin.compute.post(f"{path}/action", {"addTenantAccess": access}, expect=200)
    refusal(cloud.admin.compute.post(f"{path}/action", {"addTenantAccess": access}), 409)
    assert is_usable()
    cloud.admin.compute.post(f"{path}/action", {"removeTenantAccess": access}, expect=200)
    assert not is_usable()


@pytest.mark.process
def test_extra_specs_set_at_once_are_all_kept(cloud, new_flavor):
    compute, path = cloud.admin.compute, f"/flavors/{new_flavor()['id']}/os-extra_specs"
    with ThreadPoolExecutor(6) as pool:
        list(pool.map(lambda n: compute.post(path, {"extra_specs": {f"k{n}": n}}, expect=200), range(6)))
    compute.put(f"{path}/k0", {"k0": "new"}, expect=200)
    compute.delete(f"{path}/k1", expect=200)
    assert compute.read(path)["extra_specs"] == {"k0": "new", "k2": "2", "k3": "3", "k4": "4", "k5": "5"}


def test_extra_specs_that_choose_hosts_must_make_sense(cloud, new_flavor):
    compute, path = cloud.admin.compute, f"/flavors/{new_flavor()['id']}/os-extra_specs"
    for key, value in {
        "resources:VCPU": "many",
        "resources:CPU": "1",
        "trait:CUSTOM_A": "yes",
        "capabilities:": "red",
        "capabilities:vcpus_total": ">= many",
        "aggregate_instance_extra_specs:": "true",
        "aggregate_instance_extra_specs:rack": "<range-in> [ 9 1 ]",
    }.items():
        assert key in refusal(compute.post(path, {"extra_specs": {key: value}}), 400)
    good = {f"capabilities:{fact}": "x" for fact in FACTS} | {
        "resources:CUSTOM_A": "1",
        "trait:HW_CPU_X86_AVX": "forbidden",
        "capabilities:vcpus_total": ">= 4",
        "capabilities:cpu_info:features": "<all-in> aes avx",
        "aggregate_instance_extra_specs:disk": "<or> ssd <or> nvme",
    }
    compute.post(path, {"extra_specs": good}, expect=200)
    assert compute.read(path)["extra_specs"] == good
