"""Ironic's nodes as the driver lists them."""

import json
import time

import msgspec
import pytest

from harness.drivers.beds import new_id
from tests.ironic.bed import IronicBed
from tests.ironic.service import PROPERTIES, new_shard
from wharfinger.common.errors import SetupError
from wharfinger.common.model import Inventory, Node
from wharfinger.drivers.base import HypervisorUnavailable

pytestmark = pytest.mark.real


@pytest.fixture
def bed(tmp_path):
    with IronicBed(tmp_path) as bed:
        yield bed


def by_id(driver):
    return {node.id: node for node in driver.nodes()}


def whole(total, reserved=0):
    return Inventory(total=total, reserved=reserved, min_unit=total, max_unit=total)


def test_a_clock_that_is_set_back_stalls_no_request(bed, monkeypatch):
    listed, true_time = by_id(bed.driver).keys(), time.time
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: true_time() - 24 * 3600)
        assert by_id(bed.driver).keys() == listed


def test_a_node_offers_its_class_or_else_its_whole_size(bed):
    plain, gold = bed.node_ids[:2]
    properties = PROPERTIES | {"cpu_arch": "aarch64", "capabilities": "boot_mode:uefi, secure_boot:true"}
    bed.ironic.update(gold, resource_class="bm.gold-1", properties=properties)
    bed.ironic.call("PUT", f"/nodes/{gold}/traits", {"traits": ["HW_CPU_X86_VMX", "CUSTOM_RAID1"]})
    nodes = by_id(bed.driver)
    assert nodes[plain].inventory == {"VCPU": whole(8), "MEMORY_MB": whole(16384), "DISK_GB": whole(100)}
    node = nodes[gold]
    assert node.inventory == {"CUSTOM_BM_GOLD_1": whole(1)}
    assert (node.name, node.architecture, node.traits) == (gold, "aarch64", ("CUSTOM_RAID1", "HW_CPU_X86_VMX"))
    assert node.cpu_info == {"capabilities": {"boot_mode": "uefi", "secure_boot": "true"}}


def test_a_node_that_cannot_be_deployed_keeps_its_inventory_all_reserved(bed):
    states = ("enroll", "manageable", "inspect wait", "cleaning", "clean wait", "clean failed", "error", "active")
    causes = [{"provision_state": state} for state in states]
    causes += [{"maintenance": True}, {"retired": True}, {"instance_uuid": new_id()}]
    causes += [{"power_state": None}, {"power_state": "error"}]
    bed.ironic.update(bed.node_id, resource_class="gold")
    node_ids = bed.ironic.copy(bed.node_id, len(causes))
    for node_id, cause in zip(node_ids, causes, strict=True):
        bed.ironic.force(node_id, **cause)
    nodes = by_id(bed.driver)
    assert nodes[bed.node_id].inventory == {"CUSTOM_GOLD": whole(1)}
    assert [nodes[node_id].inventory for node_id in node_ids] == [{"CUSTOM_GOLD": whole(1, reserved=1)}] * len(causes)


def test_odd_nodes_hide_no_others_and_are_complained_of_once(bed, caplog):
    huge, empty, named, marked, shouting, _ = bed.node_ids
    odd = {"cpus": "8", "memory_mb": 2**40, "local_gb": float("nan"), "cpu_arch": ["x"], "capabilities": "a:\ud800,b"}
    bed.ironic.force(huge, properties=json.dumps(odd))
    bed.ironic.update(empty, properties={}, instance_info={"wharfinger_claim": 7}, instance_uuid=new_id())
    bed.ironic.update(named, resource_class="größe 💡")
    bed.ironic.call("PUT", f"/nodes/{marked}/traits", {"traits": ["CUSTOM_CAN_MIGRATE", "CUSTOM_OK", "HW_NIC_SRIOV"]})
    bed.ironic.sql("UPDATE node_traits SET trait = 'HW_OF_A_LATER_RELEASE' WHERE trait = 'HW_NIC_SRIOV'")
    bed.ironic.force(shouting, uuid=f"A{shouting[1:]}")
    nodes = by_id(bed.driver)
    assert msgspec.json.decode(msgspec.json.encode(nodes), type=dict[str, Node]) == nodes
    assert nodes.keys() == set(bed.node_ids) - {shouting}
    assert [list(nodes[each].inventory) for each in (huge, empty, named)] == [["VCPU"], [], ["CUSTOM_GR_E_"]]
    assert nodes[marked].traits == ("CUSTOM_OK",)
    assert [guest.claim_id for guest in bed.driver.guests()] == [None]
    assert by_id(bed.driver) == nodes
    assert caplog.text.count("leaving out") == 6


def test_a_daemon_lists_only_its_conductor_group_and_shard(bed):
    grouped, elsewhere, *rest = bed.node_ids
    group, shard = new_shard(), new_shard()
    bed.ironic.force(grouped, conductor_group=group)
    bed.ironic.force(elsewhere, conductor_group=group, shard=shard)

    def listed(**scope):
        return by_id(bed.make_driver(ironic=scope)).keys()

    assert listed() == {grouped, *rest}
    assert listed(conductor_group=group.upper()) == {grouped}
    assert listed(conductor_group="") == set(rest)
    assert listed(conductor_group=group, shard="") == {grouped, elsewhere}
    bed.ironic.remove(shard)


@pytest.mark.slow
def test_a_pass_over_a_thousand_nodes_is_three_reads_and_half_a_listing_is_none(bed):
    node_ids = {*bed.node_ids, *bed.ironic.copy(bed.node_id, 1000 - len(bed.node_ids))}
    driver = bed.make_driver(ironic={"list_interval": 3600})

    def lose_later_pages(request, forward):
        return None if "marker=" in request.path else forward()

    with bed.proxy.intercepting(lose_later_pages), pytest.raises(HypervisorUnavailable):
        driver.nodes()
    bed.proxy.requests.clear()
    for _ in range(3):
        assert (by_id(driver).keys(), driver.guests()) == (node_ids, [])
    assert [(request.method, f"shard={bed.shard}" in request.path) for request in bed.proxy.requests] == [
        ("GET", True)
    ] * 3


@pytest.mark.slow
def test_a_password_goes_to_ironic_or_buys_a_token_for_it(bed, cloud):
    auth = cloud.clouds["wharfinger"]["auth"]
    bed.make_driver(ironic={"auth_type": "http_basic", "username": "a", "password": "b"}).nodes()
    assert bed.proxy.requests[-1].headers["Authorization"] == "Basic YTpi"
    bed.make_driver(ironic={"auth_type": "password", **auth}).nodes()
    token = {"X-Subject-Token": bed.proxy.requests[-1].headers["X-Auth-Token"]}
    assert cloud.admin.identity.read("/auth/tokens", headers=token)["token"]["user"]["name"] == auth["username"]
    with pytest.raises(HypervisorUnavailable) as refusal:
        bed.make_driver(ironic={"auth_type": "password", **auth, "password": "hunter2"}).nodes()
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
    bed = IronicBed(tmp_path)
    bed.options = lambda: {"ironic": {"auth_type": "none", "endpoint_override": "http://127.0.0.1:1"}}
    with pytest.raises(SetupError, match=complaint):
        bed.make_driver(ironic=options)
