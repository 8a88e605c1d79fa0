"""Placement beside the rest of a cloud: servers' claims, real tokens, the `openstack` client, and WSGI."""

import json
import subprocess
import sys

import pytest

from harness import until
from harness.machine import environment
from tests.placement.service import Placement, error_of, holding, new_id

BANDWIDTH = "NET_BW_EGR_KILOBIT_PER_SEC"


@pytest.fixture(scope="module")
def cloud(start_module_cloud):
    return start_module_cloud("--hosts", 2)


@pytest.fixture(scope="module")
def placement(cloud):
    return Placement(cloud.admin.placement.url, cloud.admin.token)


def test_no_write_changes_what_a_server_holds_of_a_compute_node(cloud, placement):
    server = cloud.demo.boot(name="web-1")["id"]
    path = f"/allocations/{server}"
    before = placement.read(path)
    ((node, resources),) = placement.held_by(server).items()
    (other,) = {cloud.providers()[name] for name in cloud.hosts} - {node}
    generation = before["consumer_generation"]
    changes = [{}, {other: resources}, {node: resources | {"VCPU": 2}}, {node: resources, other: {"VCPU": 1}}]
    bodies = [holding(held, generation) for held in changes]
    reshape = {"inventories": {node: placement.read(f"/resource_providers/{node}/inventories")}}
    service = Placement(placement.url, cloud.new_user("service").token)
    replies = [
        placement.delete(path),
        *(placement.put(path, body) for body in bodies),
        placement.post("/allocations", {server: bodies[0], new_id(): holding({node: resources})}),
        service.post("/reshaper", reshape | {"allocations": {server: bodies[0]}}),
    ]
    for error in map(error_of, replies):
        assert (error["status"], error["code"]) == (409, "placement.allocation.held_by_server")
        assert f"server {server} (web-1)" in error["detail"]
        assert "resize, migrate or delete it" in error["detail"]
    assert placement.read(path) == before
    cloud.demo.delete(server)
    cloud.assert_consistent()


def test_a_server_that_holds_nothing_cannot_be_given_a_compute_node(cloud, placement):
    flavor = {"flavor": {"name": "vast", "vcpus": 10**6, "ram": 64, "disk": 1}}
    server = cloud.admin.create(
        flavorRef=cloud.admin.compute.post("/flavors", flavor, expect=200).json()["flavor"]["id"]
    )
    cloud.admin.wait_for(server, "ERROR")
    assert server in placement.allocate(server, {cloud.providers()["host1"]: {"VCPU": 1}}, expect=409).text
    cloud.admin.delete(server)


def test_bandwidth_may_be_added_to_a_server_and_goes_with_it(cloud, placement):
    server = cloud.demo.boot()["id"]
    claimed = placement.held_by(server)
    nic = placement.provider(*claimed, **{BANDWIDTH: 1000})
    generation = placement.read(f"/allocations/{server}")["consumer_generation"]
    placement.allocate(server, claimed | {nic: {BANDWIDTH: 100}}, generation)
    assert placement.usages(nic) == {BANDWIDTH: 100}
    assert placement.read(f"/allocations/{server}")["project_id"] == cloud.demo.project_id
    cloud.demo.delete(server)
    until(lambda: placement.held_by(server) == {})
    placement.delete(f"/resource_providers/{nic}", expect=204)
    cloud.assert_consistent()


def test_the_scheduler_respects_what_others_allocate_from_a_node(cloud, placement):
    node, consumer = cloud.providers()["host1"], new_id()
    summary = placement.read("/allocation_candidates?resources=VCPU:1")["provider_summaries"][node]["resources"]["VCPU"]
    placement.allocate(consumer, {node: {"VCPU": summary["capacity"] - summary["used"]}})
    servers = [cloud.demo.boot()["id"] for _ in range(3)]
    assert [list(cloud.allocations(server)) for server in servers] == [["host2"]] * 3
    placement.delete(f"/allocations/{consumer}", expect=204)
    cloud.demo.delete(*servers)


def test_a_compute_node_is_not_deleted_from_under_its_host(cloud, placement):
    reply = placement.delete(f"/resource_providers/{cloud.providers()['host1']}", expect=409)
    assert "It is the compute node host1" in reply.text


def test_a_compute_nodes_totals_are_its_own_but_its_ratios_are_the_operators(cloud, placement):
    path = f"/resource_providers/{cloud.providers()['host1']}/inventories"
    before = placement.read(path)
    generation, vcpu = (
        {"resource_provider_generation": before["resource_provider_generation"]},
        before["inventories"]["VCPU"],
    )
    replies = [
        placement.put(f"{path}/VCPU", generation | vcpu | {"total": vcpu["total"] + 1}),
        placement.put(path, generation | {"inventories": {"PCI_DEVICE": {"total": 1}}}),
        placement.delete(f"{path}/VCPU"),
        placement.delete(path),
    ]
    for error in map(error_of, replies):
        assert error["status"] == 409
        assert "which only its host can change" in error["detail"]
    assert placement.read(path) == before
    placement.put(f"{path}/VCPU", generation | vcpu | {"allocation_ratio": 2.0}, expect=200)


def test_a_compute_node_is_not_put_under_another_provider(cloud, placement):
    nodes = cloud.providers()
    body = {"name": "host2", "parent_provider_uuid": nodes["host1"]}
    assert "root of its tree" in placement.put(f"/resource_providers/{nodes['host2']}", body, expect=409).text


def test_a_migrations_claim_is_guarded_too_and_what_was_added_to_it_goes_with_it(cloud, placement):
    server = cloud.admin.boot()["id"]
    cloud.admin.act(server, "migrate", None)
    cloud.admin.wait_for(server, "VERIFY_RESIZE")
    (migration,) = cloud.admin.compute.read(f"/os-migrations?instance_uuid={server}")["migrations"]
    path, claimed = f"/allocations/{migration['uuid']}", placement.held_by(migration["uuid"])
    assert error_of(placement.delete(path))["code"] == "placement.allocation.held_by_server"
    nic = placement.provider(*claimed, **{BANDWIDTH: 1000})
    placement.allocate(
        migration["uuid"], claimed | {nic: {BANDWIDTH: 100}}, placement.read(path)["consumer_generation"]
    )
    cloud.admin.act(server, "revertResize", None)
    cloud.admin.wait_for(server, "ACTIVE")
    until(lambda: placement.held_by(migration["uuid"]) == {})
    placement.delete(f"/resource_providers/{nic}", expect=204)
    cloud.admin.delete(server)
    cloud.assert_consistent()


def test_only_a_valid_token_says_who_is_calling(cloud, placement):
    claims = {"X-Roles": "admin", "X-User-Id": "admin"}
    Placement(placement.url, None).get("/", expect=200)
    Placement(placement.url, "admin").get("/resource_providers", headers=claims, expect=401)
    cloud.demo.placement.get("/resource_providers", headers=claims, expect=403)


def test_the_openstack_client_finds_candidates(cloud):
    command = "--os-placement-api-version 1.39 allocation candidate list --resource VCPU=1"
    listed = cloud.openstack_json(*command.split())
    assert {row["resource provider"] for row in listed} == {cloud.providers()[name] for name in cloud.hosts}


def test_a_wsgi_application_that_failed_to_start_tries_again(cloud, tmp_path):
    program = """
import pathlib, webob
from wharfinger.common.errors import SetupError
from wharfinger.placement.wsgi import application
policy = pathlib.Path("placement-policy.yaml")
policy.write_text("[")
try:
    webob.Request.blank("/").get_response(application)
except SetupError:
    policy.write_text("")
    print(webob.Request.blank("/").get_response(application).status_code)
"""
    (config := tmp_path / "conf").write_text(cloud.config_file("placement").read_text())
    env = environment(WHARFINGER_PLACEMENT_CONFIG=str(config))
    output = subprocess.check_output([sys.executable, "-P", "-c", program], env=env, text=True, cwd=tmp_path)
    assert output.splitlines()[-1] == "200"


def test_it_is_a_wsgi_application(cloud):
    program = (
        "import sys, webob; from wharfinger.placement.wsgi import application;"
        "request = webob.Request.blank('/resource_providers?name=host1', base_url='http://cloud.example/placement');"
        "request.headers['X-Auth-Token'] = input(); print(request.get_response(application).text)"
    )
    env = environment(WHARFINGER_PLACEMENT_CONFIG=str(cloud.config_file("placement")))
    output = subprocess.check_output([sys.executable, "-P", "-c", program], input=cloud.admin.token, env=env, text=True)
    (provider,) = json.loads(output.splitlines()[-1])["resource_providers"]
    assert provider["links"][0]["href"] == f"/placement/resource_providers/{cloud.providers()['host1']}"
