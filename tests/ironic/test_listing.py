"""Ironic's nodes as the driver lists them."""

import json
import time

import msgspec
import pytest

from harness.drivers.sandbox import new_id
from tests.ironic.sandbox import IronicSandbox
from tests.ironic.service import PROPERTIES, new_shard
from wharfinger.common.errors import SetupError
from wharfinger.common.model import Inventory, Node
from wharfinger.drivers.base import HypervisorUnavailable

pytestmark = pytest.mark.real


@pytest.fixture
def sandbox(tmp_path):
    with IronicSandbox(tmp_path) as sandbox:
        yield sandbox


def by_id(driver):
    return {node.id: node for node in driver.nodes()}


def whole(total, reserved=0):
    return Inventory(total=total, reserved=reserved, min_unit=total, max_unit=total)


def test_a_clock_that_is_set_back_stalls_no_request(sandbox, monkeypatch):
    listed, true_time = by_id(sandbox.driver).keys(), time.time
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: true_time() - 24 * 3600)
        assert by_id(sandbox.driver).keys() == listed


def test_a_node_offers_its_class_or_else_its_whole_size(sandbox):
    plain, gold = sandbox.node_ids[:2]
    properties = PROPERTIES | {"cpu_arch": "aarch64", "capabilities": "boot_mode:uefi, secure_boot:true"}
    sandbox.ironic.update(gold, resource_class="bm.gold-1", properties=properties)
    sandbox.ironic.call("PUT", f"/nodes/{gold}/traits", {"traits": ["HW_CPU_X86_VMX", "CUSTOM_RAID1"]})
    nodes = by_id(sandbox.driver)
    assert nodes[plain].inventory == {"VCPU": whole(8), "MEMORY_MB": whole(16384), "DISK_GB": whole(100)}
    node = nodes[gold]
    assert node.inventory == {"CUSTOM_BM_GOLD_1": whole(1)}
    assert (node.name, node.architecture, node.traits) == (gold, "aarch64", ("CUSTOM_RAID1", "HW_CPU_X86_VMX"))
    assert node.cpu_info == {"capabilities": {"boot_mode": "uefi", "secure_boot": "true"}}


def test_a_node_that_cannot_be_deployed_keeps_its_inventory_all_reserved(sandbox):
    states = ("enroll", "manageable", "inspect wait", "cleaning", "clean wait", "clean failed", "error", "active")
    causes = [{"provision_state": state} for state in states]
    causes += [{"maintenance": True}, {"retired": True}, {"instance_uuid": new_id()}]
    causes += [{"power_state": None}, {"power_state": "error"}]
    sandbox.ironic.update(sandbox.node_id, resource_class="gold")
    node_ids = sandbox.ironic.copy(sandbox.node_id, len(causes))
    for node_id, cause in zip(node_ids, causes, strict=True):
        sandbox.ironic.force(node_id, **cause)
    nodes = by_id(sandbox.driver)
    assert nodes[sandbox.node_id].inventory == {"CUSTOM_GOLD": whole(1)}
    assert [nodes[node_id].inventory for node_id in node_ids] == [{"CUSTOM_GOLD": whole(1, reserved=1)}] * len(causes)


def test_odd_nodes_hide_no_others_and_are_complained_of_once(sandbox, caplog):
    huge, empty, named, marked, shouting, _ = sandbox.node_ids
    odd = {"cpus": "8", "memory_mb": 2**40, "local_gb": float("nan"), "cpu_arch": ["x"], "capabilities": "a:\ud800,b"}
    sandbox.ironic.force(huge, properties=json.dumps(odd))
    sandbox.ironic.update(empty, properties={}, instance_info={"wharfinger_claim": 7}, instance_uuid=new_id())
    sandbox.ironic.update(named, resource_class="größe 💡")
    sandbox.ironic.call(
        "PUT", f"/nodes/{marked}/traits", {"traits": ["CUSTOM_CAN_MIGRATE", "CUSTOM_OK", "HW_NIC_SRIOV"]}
    )
    sandbox.ironic.sql("UPDATE node_traits SET trait = 'HW_OF_A_LATER_RELEASE' WHERE trait = 'HW_NIC_SRIOV'")
    sandbox.ironic.force(shouting, uuid=f"A{shouting[1:]}")
    nodes = by_id(sandbox.driver)
    assert msgspec.json.decode(msgspec.json.encode(nodes), type=dict[str, Node]) == nodes
    assert nodes.keys() == set(sandbox.node_ids) - {shouting}
    assert [list(nodes[each].inventory) for each in (huge, empty, named)] == [["VCPU"], [], ["CUSTOM_GR_E_"]]
    assert nodes[marked].traits == ("CUSTOM_OK",)
    assert [guest.claim_id for guest in sandbox.driver.guests()] == [None]
    assert by_id(sandbox.driver) == nodes
    assert caplog.text.count("leaving out") == 6


def test_a_daemon_lists_only_its_conductor_group_and_shard(sandbox):
    grouped, elsewhere, *rest = sandbox.node_ids
    group, shard = new_shard(), new_shard()
    sandbox.ironic.force(grouped, conductor_group=group)
    sandbox.ironic.force(elsewhere, conductor_group=group, shard=shard)

    def listed(**scope):
        return by_id(sandbox.make_driver(ironic=scope)).keys()

    assert listed() == {grouped, *rest}
    assert listed(conductor_group=group.upper()) == {grouped}
    assert listed(conductor_group="") == set(rest)
    assert listed(conductor_group=group, shard="") == {grouped, elsewhere}
    sandbox.ironic.remove(shard)


@pytest.mark.slow
def test_a_pass_over_a_thousand_nodes_is_three_reads_and_half_a_listing_is_none(sandbox):
    node_ids = {*sandbox.node_ids, *sandbox.ironic.copy(sandbox.node_id, 1000 - len(sandbox.node_ids))}
    driver = sandbox.make_driver(ironic={"list_interval": 3600})

    def lose_later_pages(request, forward):
        return None if "marker=" in request.path else forward()

    with sandbox.proxy.intercepting(lose_later_pages), pytest.raises(HypervisorUnavailable):
        driver.nodes()
    sandbox.proxy.requests.clear()
    for _ in range(3):
        assert (by_id(driver).keys(), driver.guests()) == (node_ids, [])
    assert [(request.method, f"shard={sandbox.shard}" in request.path) for request in sandbox.proxy.requests] == [
        ("GET", True)
    ] * 3


@pytest.mark.slow
def test_a_password_goes_to_ironic_or_buys_a_token_for_it(sandbox, cloud):
    auth = cloud.clouds["wharfinger"]["auth"]
    sandbox.make_driver(ironic={"auth_type": "http_basic", "username": "a", "password": "b"}).nodes()
    assert sandbox.proxy.requests[-1].headers["Authorization"] == "Basic YTpi"
    sandbox.make_driver(ironic={"auth_type": "password", **auth}).nodes()
    token = {"X-Subject-Token": sandbox.proxy.requests[-1].headers["X-Auth-Token"]}
    assert cloud.admin.identity.read("/auth/tokens", headers=token)["token"]["user"]["name"] == auth["username"]
    with pytest.raises(HypervisorUnavailable) as refusal:
        sandbox.make_driver(ironic={"auth_type": "password", **auth, "password": "hunter2"}).nodes()
    assert "hunter2" not in str(refusal.value)


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"auth_type": ""}, "auth_type must be set"),
        ({"auth_type": "telepathy"}, "telepathy"),
        ({"auth_type": "password"}, "auth_url"),
        ({"endpoint_override": ""}, "endpoint_override must be set"),
        ({"timeout": 0}, "timeout must be more than 0"),
    ],
)
def test_a_configuration_that_cannot_work_is_refused(tmp_path, options, complaint):
    sandbox = IronicSandbox(tmp_path)
    sandbox.options = lambda: {"ironic": {"auth_type": "none", "endpoint_override": "http://127.0.0.1:1"}}
    with pytest.raises(SetupError, match=complaint):
        sandbox.make_driver(ironic=options)
