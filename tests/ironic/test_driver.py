"""What the ironic driver does beyond the contract, against the real ironic."""

import dataclasses
import functools
import gzip
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import until
from harness.drivers.sandbox import FLAVOR, new_guest, new_id, replace, vif
from tests.ironic.sandbox import IronicSandbox
from tests.ironic.service import unpack
from wharfinger.common.model import FixedIp, Keypair, Power
from wharfinger.drivers.base import DriverError, HypervisorUnavailable, UnfitRequest
from wharfinger.drivers.ironic import instance
from wharfinger.drivers.ironic.machine import Nic

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def shared_sandbox(tmp_path_factory):
    with IronicSandbox(tmp_path_factory.mktemp("ironic")) as sandbox:
        yield sandbox


@pytest.fixture
def sandbox(shared_sandbox):
    yield shared_sandbox
    shared_sandbox.destroy_all()


def placed(sandbox):
    guest = new_guest()
    return dataclasses.replace(guest, node_id=sandbox.node_for(guest))


def is_reserved(driver, node_id):
    [node] = [node for node in driver.nodes() if node.id == node_id]
    [verdict] = {row.reserved == row.total for row in node.inventory.values()}
    return verdict


def targets(sandbox, since):
    return [request.body["target"] for request in sandbox.proxy.writes(since) if "/states/" in request.path]


def fault(status, message):
    return status, json.dumps({"error_message": json.dumps({"faultstring": message})}).encode()


def test_ironic_is_told_the_image_the_flavors_wishes_and_a_config_drive(sandbox, tmp_path):
    guest, user_data = placed(sandbox), gzip.compress(b"#!/bin/sh\n")
    sandbox.ironic.call("PUT", f"/nodes/{guest.node_id}/traits", {"traits": ["CUSTOM_RAID1"]})
    wishes = {"trait:CUSTOM_RAID1": "required", "trait:CUSTOM_OLD": "forbidden", "capabilities:boot_mode": "uefi"}
    key = Keypair(name="k", public_key="ssh-ed25519 AAAA")
    flavor = replace(FLAVOR, root_gb=40, extra_specs=wishes)
    sandbox.spawn(sandbox.spec(name='"/ ~1 ü', flavor=flavor, keypair=key, user_data=user_data), guest)
    [(stored,)] = sandbox.ironic.sql("SELECT instance_info FROM nodes WHERE uuid = ?", guest.node_id)
    info = json.loads(stored)
    assert (info["image_source"], info["image_type"], info["root_gb"]) == (sandbox.blank_image.id, "whole-disk", 40)
    assert (info["traits"], info["capabilities"]) == (["CUSTOM_RAID1"], {"boot_mode": "uefi"})
    files = unpack(info["configdrive"], tmp_path)
    meta = json.loads(files["meta_data.json"])
    assert (meta["uuid"], meta["name"], meta["public_keys"]) == (guest.server_id, '"/ ~1 ü', {"k": key.public_key})
    assert files["user_data"] == user_data
    assert sandbox.ironic.node(guest.node_id)["power_state"] == "power on"


def test_the_config_drive_describes_a_port_group_as_a_bond(sandbox, tmp_path):
    port = vif(mtu=9000, ips=(FixedIp(address="10.0.0.5", subnet_id=new_id(), cidr="10.0.0.0/24"),))
    attached, tuning = {"tenant_vif_port_id": port.port_id}, {"miimon": 100}
    group = Nic(uuid="g", address="52:54:00:00:00:01", internal_info=attached, mode="802.3ad", properties=tuning)
    members = [Nic(uuid=f"p{n}", address=f"52:54:00:00:00:0{n}", internal_info={}, portgroup_uuid="g") for n in (1, 2)]
    drive = instance.config_drive(new_id(), sandbox.spec(vifs=(port,)), [*members, group])
    bond, *links = json.loads(unpack(drive, tmp_path)["network_data.json"])["links"]
    assert (bond["type"], bond["bond_mode"], bond["bond_miimon"]) == ("bond", "802.3ad", 100)
    assert (bond["ethernet_mac_address"], bond["bond_links"]) == (group.address, ["p1", "p2"])
    assert [(link["id"], link["ethernet_mac_address"]) for link in links] == [(m.uuid, m.address) for m in members]


@pytest.mark.parametrize("lost", ["/nodes/{}", "/states/provision"])
def test_a_spawn_whose_answer_was_lost_is_finished_by_its_repeat_with_one_deploy(sandbox, lost):
    guest, since = placed(sandbox), len(sandbox.proxy.requests)

    def lose_answer(request, forward):
        answer = forward()
        return None if request.method != "GET" and request.path.endswith(lost.format(guest.node_id)) else answer

    with sandbox.proxy.intercepting(lose_answer), pytest.raises(HypervisorUnavailable):
        sandbox.spawn(guest=guest)
    sandbox.spawn(guest=guest)
    assert sandbox.driver.power(guest) is Power.RUNNING
    assert targets(sandbox, since).count("active") == 1


def test_a_rebuild_mends_a_failed_one_and_an_outage_in_its_middle_does_not_double_it(sandbox):
    guest = sandbox.spawn(guest=placed(sandbox))
    rebuild = functools.partial(
        sandbox.driver.rebuild, guest, guest.node_id, sandbox.spec(), keep_disks=False, start=True
    )
    with sandbox.failing_spawns(), pytest.raises(DriverError, match="could not deploy"):
        rebuild()
    since, outage = len(sandbox.proxy.requests), [(502, b"")] * 3

    def fail_once_it_has_begun(request, forward):
        return outage.pop() if outage and request.method == "GET" and targets(sandbox, since) else forward()

    with sandbox.proxy.intercepting(fail_once_it_has_begun):
        rebuild()
    assert (outage, targets(sandbox, since), sandbox.driver.power(guest)) == ([], ["rebuild"], Power.RUNNING)


def test_a_refused_deploy_leaves_a_claim_that_destroy_takes_back(sandbox, caplog):
    guest = placed(sandbox)
    with pytest.raises(UnfitRequest, match="could not begin the deploy"):
        sandbox.spawn(sandbox.spec(flavor=replace(FLAVOR, extra_specs={"trait:CUSTOM_LACKING": "required"})), guest)
    assert "missing traits CUSTOM_LACKING" in caplog.text
    assert sandbox.driver.power(guest) is Power.STOPPED
    with pytest.raises(DriverError, match="no complete image"):
        sandbox.driver.power_on(guest)
    sandbox.driver.destroy(guest, shared_disks=True)
    node = sandbox.ironic.node(guest.node_id)
    assert (node["provision_state"], node["instance_uuid"], node["instance_info"]) == ("available", None, {})
    assert sandbox.ironic.sql("SELECT instance_name FROM nodes WHERE uuid = ?", guest.node_id) == [(None,)]


def test_a_failed_undeploy_is_not_reported_gone_and_is_repeated_until_the_node_is_free(sandbox):
    guest = sandbox.spawn(guest=placed(sandbox))

    def fail_as_ironic_does(request, forward):
        if request.body != {"target": "deleted"}:
            return forward()
        sandbox.ironic.force(guest.node_id, provision_state="error", instance_uuid=None, instance_info="{}")
        return 202, b""

    with sandbox.proxy.intercepting(fail_as_ironic_does):
        for _ in range(2):
            with pytest.raises(DriverError, match="could not undeploy"):
                sandbox.driver.destroy(guest, shared_disks=True)
    sandbox.restart_daemon()
    sandbox.driver.destroy(guest, shared_disks=True)
    sandbox.ironic.wait_for(guest.node_id, "available")
    assert not is_reserved(sandbox.driver, guest.node_id)


def test_a_second_attempt_waits_until_the_first_has_left_its_node(sandbox):
    first = placed(sandbox)
    second = dataclasses.replace(placed(sandbox), server_id=first.server_id)
    with sandbox.failing_spawns(), pytest.raises(DriverError, match="could not deploy"):
        sandbox.spawn(guest=first)
    since = len(sandbox.proxy.requests)
    with ThreadPoolExecutor(1) as pool:
        spawn = pool.submit(sandbox.driver.spawn, second, second.node_id, sandbox.spec())
        until(lambda: spawn.done() or sum("instance_uuid=" in each.path for each in sandbox.proxy.requests[since:]) > 1)
        sandbox.driver.destroy(first, shared_disks=True)
        spawn.result()
    assert sandbox.traces(first) == [(second.node_id,)]


def test_a_node_that_is_taken_between_the_look_and_the_claim_stays_its_takers(sandbox):
    guest, rival = placed(sandbox), new_id()

    def take_first(request, forward):
        if request.method == "PATCH":
            sandbox.ironic.update(guest.node_id, instance_uuid=rival)
        return forward()

    with sandbox.proxy.intercepting(take_first), pytest.raises(DriverError, match="could not assign"):
        sandbox.spawn(guest=guest)
    sandbox.driver.destroy(guest, shared_disks=True)
    node = sandbox.ironic.node(guest.node_id)
    assert (node["instance_uuid"], node["instance_info"]) == (rival, {})
    assert is_reserved(sandbox.driver, guest.node_id)
    sandbox.ironic.force(guest.node_id, instance_uuid=None)


def test_late_calls_never_touch_the_nodes_next_tenant(sandbox):
    old = sandbox.spawn(guest=placed(sandbox))
    sandbox.driver.destroy(old, shared_disks=True)
    new = dataclasses.replace(new_guest(), node_id=sandbox.node_for(old))
    sandbox.driver.spawn(new, new.node_id, sandbox.spec())
    since = len(sandbox.proxy.requests)
    for late in (old, dataclasses.replace(new, claim_id=old.claim_id)):
        sandbox.driver.destroy(late, shared_disks=True)
        with pytest.raises(DriverError, match="not on its host"):
            sandbox.driver.power_off(late, 0)
        with pytest.raises(DriverError, match=r"taken|another guest"):
            sandbox.driver.rebuild(late, late.node_id, sandbox.spec(), keep_disks=False, start=True)
    assert sandbox.proxy.writes(since) == []
    assert sandbox.driver.power(new) is Power.RUNNING


def test_a_destroy_that_met_a_lock_looks_again_before_it_tries_again(sandbox):
    old, new = sandbox.spawn(guest=placed(sandbox)), new_id()
    since = len(sandbox.proxy.requests)

    def change_tenant_under_a_lock(request, forward):
        if request.method == "GET":
            return forward()
        sandbox.ironic.force(old.node_id, reservation="another-conductor", instance_uuid=new)
        try:
            return forward()
        finally:
            sandbox.ironic.force(old.node_id, reservation=None)

    with sandbox.proxy.intercepting(change_tenant_under_a_lock):
        sandbox.driver.destroy(old, shared_disks=True)
    assert targets(sandbox, since) == ["deleted"]
    node = sandbox.ironic.node(old.node_id)
    assert (node["provision_state"], node["instance_uuid"]) == ("active", new)
    sandbox.ironic.move(old.node_id, "deleted", "available")


@pytest.mark.slow
def test_a_busy_node_is_waited_for_but_not_for_ever(sandbox):
    guest = sandbox.spawn(guest=placed(sandbox))
    sandbox.ironic.force(guest.node_id, reservation="another-conductor")
    with pytest.raises(DriverError, match="stayed busy"):
        sandbox.make_driver(ironic={"api_max_retries": 1, "api_retry_interval": 1}).destroy(guest, shared_disks=True)
    sandbox.ironic.force(guest.node_id, reservation=None)
    refusals = [fault(503, "Lack of free conductor workers.")]

    def refuse_once(request, forward):
        return refusals.pop() if refusals and request.method == "PUT" else forward()

    with sandbox.proxy.intercepting(refuse_once):
        sandbox.driver.power_off(guest, 0)
    assert (refusals, sandbox.driver.power(guest)) == ([], Power.STOPPED)


def test_a_long_deploy_gives_way_to_a_delete(sandbox):
    guest, superseded, driver = placed(sandbox), threading.Event(), sandbox.make_driver()
    driver.context = dataclasses.replace(driver.context, superseded=lambda guest: superseded.is_set())
    with ThreadPoolExecutor(1) as pool, sandbox.ironic.deploys_end_in("wait call-back", guest.node_id):
        spawn = pool.submit(driver.spawn, guest, guest.node_id, sandbox.spec())
        try:
            sandbox.ironic.wait_for(guest.node_id, "wait call-back")
            assert not is_reserved(driver, guest.node_id)
        finally:
            superseded.set()
        with pytest.raises(DriverError, match="newer request"):
            spawn.result()
    sandbox.driver.destroy(guest, shared_disks=True)
    assert not sandbox.traces(guest)


def test_a_protected_node_is_not_reported_gone(sandbox):
    guest = sandbox.spawn(guest=placed(sandbox))
    sandbox.ironic.update(guest.node_id, protected=True)
    with pytest.raises(DriverError, match="could not undeploy"):
        sandbox.driver.destroy(guest, shared_disks=True)
    assert sandbox.driver.power(guest) is Power.RUNNING
    sandbox.ironic.update(guest.node_id, protected=False)


def test_a_soft_switch_has_a_deadline_and_a_hard_one_follows_if_it_fails(sandbox):
    guest = sandbox.spawn(guest=placed(sandbox))
    since = len(sandbox.proxy.requests)
    sandbox.driver.reboot(guest, 7)
    sandbox.driver.power_off(guest, 7)
    sandbox.driver.reboot(guest, 7)
    assert [request.body for request in sandbox.proxy.writes(since)] == [
        {"target": "soft rebooting", "timeout": 7},
        {"target": "soft power off", "timeout": 7},
        {"target": "power on"},
    ]

    def ignore_the_button(request, forward):
        if request.method == "PUT" and request.body["target"].startswith("soft"):
            sandbox.ironic.force(guest.node_id, last_error="Timed out.")
            return 202, b""
        return forward()

    since = len(sandbox.proxy.requests)
    with sandbox.proxy.intercepting(ignore_the_button):
        sandbox.driver.reboot(guest, 7)
        sandbox.driver.power_off(guest, 7)
    assert targets(sandbox, since) == ["soft rebooting", "rebooting", "soft power off", "power off"]
    assert sandbox.driver.power(guest) is Power.STOPPED


def test_a_deployed_node_whose_controller_is_silent_is_not_called_stopped(sandbox):
    guest = sandbox.spawn(guest=placed(sandbox))
    sandbox.ironic.force(guest.node_id, power_state=None)
    power = sandbox.listed(guest).power
    sandbox.ironic.force(guest.node_id, power_state="power on")
    assert power is Power.RUNNING


def test_a_cached_listing_shows_the_drivers_own_work_at_once(sandbox):
    guest, driver = placed(sandbox), sandbox.make_driver(ironic={"list_interval": 3600})
    assert driver.guests() == []
    since = len(sandbox.proxy.requests)
    driver.spawn(guest, guest.node_id, sandbox.spec())
    assert [each.power for each in driver.guests()] == [Power.RUNNING]
    assert not is_reserved(driver, guest.node_id)
    with sandbox.ironic.cleanings_end_in("clean wait", guest.node_id):
        driver.destroy(guest, shared_disks=True)
        assert (driver.guests(), is_reserved(driver, guest.node_id)) == ([], True)
        sandbox.ironic.wait_for(guest.node_id, "clean wait")
    assert not [request for request in sandbox.proxy.requests[since:] if "shard=" in request.path]
    sandbox.ironic.force(guest.node_id, provision_state="available")


def test_a_slow_listing_does_not_undo_a_later_look(sandbox):
    guest, driver = sandbox.spawn(guest=placed(sandbox)), sandbox.make_driver(ironic={"list_interval": 3600})
    listed, stopped = threading.Event(), threading.Event()

    def hold_the_listing(request, forward):
        answer = forward()
        if "shard=" in request.path:
            listed.set()
            until(stopped.is_set)
        return answer

    with ThreadPoolExecutor(1) as pool, sandbox.proxy.intercepting(hold_the_listing):
        listing = pool.submit(driver.guests)
        until(listed.is_set)
        driver.power_off(guest, 0)
        stopped.set()
        assert [each.power for each in listing.result()] == [Power.STOPPED]


@pytest.mark.parametrize(
    "answer",
    [(404, b"<h1>Not Found</h1>"), (200, b"{}"), (502, b""), fault(403, "Forbidden."), fault(404, "No such path.")],
)
def test_no_strange_answer_is_taken_to_mean_that_a_guest_is_gone(sandbox, answer):
    guest = sandbox.spawn(guest=placed(sandbox))
    with sandbox.proxy.intercepting(lambda request, forward: answer):
        for call in (sandbox.driver.guests, lambda: sandbox.driver.destroy(guest, shared_disks=True)):
            with pytest.raises(HypervisorUnavailable):
                call()


def test_a_node_that_ironic_does_not_have_has_no_guest(sandbox):
    guest = dataclasses.replace(new_guest(), node_id=new_id())
    assert sandbox.driver.power(guest) is Power.ABSENT
    sandbox.driver.destroy(guest, shared_disks=True)
