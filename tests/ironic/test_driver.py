"""What the ironic driver does beyond the contract, against the real ironic."""

import dataclasses
import functools
import gzip
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from harness import until
from harness.drivers.beds import FLAVOR, new_guest, new_id, replace, vif
from tests.ironic.bed import IronicBed
from tests.ironic.service import unpack
from wharfinger.common.model import Keypair, Power
from wharfinger.drivers.base import DriverError, HypervisorUnavailable, UnfitRequest
from wharfinger.drivers.ironic import instance
from wharfinger.drivers.ironic.machine import Nic

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def shared_bed(tmp_path_factory):
    with IronicBed(tmp_path_factory.mktemp("ironic")) as bed:
        yield bed


@pytest.fixture
def bed(shared_bed):
    yield shared_bed
    shared_bed.destroy_all()


def placed(bed):
    guest = new_guest()
    return dataclasses.replace(guest, node_id=bed.node_for(guest))


def is_reserved(driver, node_id):
    [node] = [node for node in driver.nodes() if node.id == node_id]
    [verdict] = {row.reserved == row.total for row in node.inventory.values()}
    return verdict


def targets(bed, since):
    return [request.body["target"] for request in bed.proxy.writes(since) if "/states/" in request.path]


def fault(status, message):
    return status, json.dumps({"error_message": json.dumps({"faultstring": message})}).encode()


def test_ironic_is_told_the_image_the_flavors_wishes_and_a_config_drive(bed, tmp_path):
    guest, user_data = placed(bed), gzip.compress(b"#!/bin/sh\n")
    bed.ironic.call("PUT", f"/nodes/{guest.node_id}/traits", {"traits": ["CUSTOM_RAID1"]})
    wishes = {"trait:CUSTOM_RAID1": "required", "trait:CUSTOM_OLD": "forbidden", "capabilities:boot_mode": "uefi"}
    key = Keypair(name="k", public_key="ssh-ed25519 AAAA")
    flavor = replace(FLAVOR, root_gb=40, extra_specs=wishes)
    bed.spawn(bed.spec(name='"/ ~1 ü', flavor=flavor, keypair=key, user_data=user_data), guest)
    [(stored,)] = bed.ironic.sql("SELECT instance_info FROM nodes WHERE uuid = ?", guest.node_id)
    info = json.loads(stored)
    assert (info["image_source"], info["image_type"], info["root_gb"]) == (bed.blank_image.id, "whole-disk", 40)
    assert (info["traits"], info["capabilities"]) == (["CUSTOM_RAID1"], {"boot_mode": "uefi"})
    files = unpack(info["configdrive"], tmp_path)
    meta = json.loads(files["meta_data.json"])
    assert (meta["uuid"], meta["name"], meta["public_keys"]) == (guest.server_id, '"/ ~1 ü', {"k": key.public_key})
    assert files["user_data"] == user_data
    assert bed.ironic.node(guest.node_id)["power_state"] == "power on"


def test_the_config_drive_describes_a_port_group_as_a_bond(bed, tmp_path):
    port = vif(mtu=9000)
    attached, tuning = {"tenant_vif_port_id": port.port_id}, {"miimon": 100}
    group = Nic(uuid="g", address="52:54:00:00:00:01", internal_info=attached, mode="802.3ad", properties=tuning)
    members = [Nic(uuid=f"p{n}", address=f"52:54:00:00:00:0{n}", internal_info={}, portgroup_uuid="g") for n in (1, 2)]
    drive = instance.config_drive(new_id(), bed.spec(vifs=(port,)), [*members, group])
    bond, *links = json.loads(unpack(drive, tmp_path)["network_data.json"])["links"]
    assert (bond["type"], bond["bond_mode"], bond["bond_miimon"]) == ("bond", "802.3ad", 100)
    assert (bond["ethernet_mac_address"], bond["bond_links"]) == (group.address, ["p1", "p2"])
    assert [(link["id"], link["ethernet_mac_address"]) for link in links] == [(m.uuid, m.address) for m in members]


@pytest.mark.parametrize("lost", ["/nodes/{}", "/states/provision"])
def test_a_spawn_whose_answer_was_lost_is_finished_by_its_repeat_with_one_deploy(bed, lost):
    guest, since = placed(bed), len(bed.proxy.requests)

    def lose_answer(request, forward):
        answer = forward()
        return None if request.method != "GET" and request.path.endswith(lost.format(guest.node_id)) else answer

    with bed.proxy.intercepting(lose_answer), pytest.raises(HypervisorUnavailable):
        bed.spawn(guest=guest)
    bed.spawn(guest=guest)
    assert bed.driver.power(guest) is Power.RUNNING
    assert targets(bed, since).count("active") == 1


def test_a_rebuild_mends_a_failed_one_and_an_outage_in_its_middle_does_not_double_it(bed):
    guest = bed.spawn(guest=placed(bed))
    rebuild = functools.partial(bed.driver.rebuild, guest, guest.node_id, bed.spec(), keep_disks=False, start=True)
    with bed.failing_spawns(), pytest.raises(DriverError, match="could not deploy"):
        rebuild()
    since, outage = len(bed.proxy.requests), [(502, b"")] * 3

    def fail_once_it_has_begun(request, forward):
        return outage.pop() if outage and request.method == "GET" and targets(bed, since) else forward()

    with bed.proxy.intercepting(fail_once_it_has_begun):
        rebuild()
    assert (outage, targets(bed, since), bed.driver.power(guest)) == ([], ["rebuild"], Power.RUNNING)


def test_a_refused_deploy_leaves_a_claim_that_destroy_takes_back(bed, caplog):
    guest = placed(bed)
    with pytest.raises(UnfitRequest, match="could not begin the deploy"):
        bed.spawn(bed.spec(flavor=replace(FLAVOR, extra_specs={"trait:CUSTOM_LACKING": "required"})), guest)
    assert "missing traits CUSTOM_LACKING" in caplog.text
    assert bed.driver.power(guest) is Power.STOPPED
    with pytest.raises(DriverError, match="no complete image"):
        bed.driver.power_on(guest)
    bed.driver.destroy(guest, shared_disks=True)
    node = bed.ironic.node(guest.node_id)
    assert (node["provision_state"], node["instance_uuid"], node["instance_info"]) == ("available", None, {})
    assert bed.ironic.sql("SELECT instance_name FROM nodes WHERE uuid = ?", guest.node_id) == [(None,)]


def test_a_failed_undeploy_is_not_reported_gone_and_is_repeated_until_the_node_is_free(bed):
    guest = bed.spawn(guest=placed(bed))

    def fail_as_ironic_does(request, forward):
        if request.body != {"target": "deleted"}:
            return forward()
        bed.ironic.force(guest.node_id, provision_state="error", instance_uuid=None, instance_info="{}")
        return 202, b""

    with bed.proxy.intercepting(fail_as_ironic_does):
        for _ in range(2):
            with pytest.raises(DriverError, match="could not undeploy"):
                bed.driver.destroy(guest, shared_disks=True)
    bed.restart_daemon()
    bed.driver.destroy(guest, shared_disks=True)
    bed.ironic.wait_for(guest.node_id, "available")
    assert not is_reserved(bed.driver, guest.node_id)


def test_a_second_attempt_waits_until_the_first_has_left_its_node(bed):
    first = placed(bed)
    second = dataclasses.replace(placed(bed), server_id=first.server_id)
    with bed.failing_spawns(), pytest.raises(DriverError, match="could not deploy"):
        bed.spawn(guest=first)
    since = len(bed.proxy.requests)
    with ThreadPoolExecutor(1) as pool:
        spawn = pool.submit(bed.driver.spawn, second, second.node_id, bed.spec())
        until(lambda: spawn.done() or sum("instance_uuid=" in each.path for each in bed.proxy.requests[since:]) > 1)
        bed.driver.destroy(first, shared_disks=True)
        spawn.result()
    assert bed.traces(first) == [(second.node_id,)]


def test_a_node_that_is_taken_between_the_look_and_the_claim_stays_its_takers(bed):
    guest, rival = placed(bed), new_id()

    def take_first(request, forward):
        if request.method == "PATCH":
            bed.ironic.update(guest.node_id, instance_uuid=rival)
        return forward()

    with bed.proxy.intercepting(take_first), pytest.raises(DriverError, match="could not assign"):
        bed.spawn(guest=guest)
    bed.driver.destroy(guest, shared_disks=True)
    node = bed.ironic.node(guest.node_id)
    assert (node["instance_uuid"], node["instance_info"]) == (rival, {})
    assert is_reserved(bed.driver, guest.node_id)
    bed.ironic.force(guest.node_id, instance_uuid=None)


def test_late_calls_never_touch_the_nodes_next_tenant(bed):
    old = bed.spawn(guest=placed(bed))
    bed.driver.destroy(old, shared_disks=True)
    new = dataclasses.replace(new_guest(), node_id=bed.node_for(old))
    bed.driver.spawn(new, new.node_id, bed.spec())
    since = len(bed.proxy.requests)
    for late in (old, dataclasses.replace(new, claim_id=old.claim_id)):
        bed.driver.destroy(late, shared_disks=True)
        with pytest.raises(DriverError, match="not on its host"):
            bed.driver.power_off(late, 0)
        with pytest.raises(DriverError, match=r"taken|another guest"):
            bed.driver.rebuild(late, late.node_id, bed.spec(), keep_disks=False, start=True)
    assert bed.proxy.writes(since) == []
    assert bed.driver.power(new) is Power.RUNNING


def test_a_destroy_that_met_a_lock_looks_again_before_it_tries_again(bed):
    old, new = bed.spawn(guest=placed(bed)), new_id()
    since = len(bed.proxy.requests)

    def change_tenant_under_a_lock(request, forward):
        if request.method == "GET":
            return forward()
        bed.ironic.force(old.node_id, reservation="another-conductor", instance_uuid=new)
        try:
            return forward()
        finally:
            bed.ironic.force(old.node_id, reservation=None)

    with bed.proxy.intercepting(change_tenant_under_a_lock):
        bed.driver.destroy(old, shared_disks=True)
    assert targets(bed, since) == ["deleted"]
    node = bed.ironic.node(old.node_id)
    assert (node["provision_state"], node["instance_uuid"]) == ("active", new)
    bed.ironic.move(old.node_id, "deleted", "available")


@pytest.mark.slow
def test_a_busy_node_is_waited_for_but_not_for_ever(bed):
    guest = bed.spawn(guest=placed(bed))
    bed.ironic.force(guest.node_id, reservation="another-conductor")
    with pytest.raises(DriverError, match="stayed busy"):
        bed.make_driver(ironic={"api_max_retries": 1, "api_retry_interval": 1}).destroy(guest, shared_disks=True)
    bed.ironic.force(guest.node_id, reservation=None)
    refusals = [fault(503, "Lack of free conductor workers.")]

    def refuse_once(request, forward):
        return refusals.pop() if refusals and request.method == "PUT" else forward()

    with bed.proxy.intercepting(refuse_once):
        bed.driver.power_off(guest, 0)
    assert (refusals, bed.driver.power(guest)) == ([], Power.STOPPED)


def test_a_long_deploy_gives_way_to_a_delete(bed):
    guest, superseded, driver = placed(bed), threading.Event(), bed.make_driver()
    driver.context = dataclasses.replace(driver.context, superseded=lambda guest: superseded.is_set())
    with ThreadPoolExecutor(1) as pool, bed.ironic.deploys_end_in("wait call-back", guest.node_id):
        spawn = pool.submit(driver.spawn, guest, guest.node_id, bed.spec())
        try:
            bed.ironic.wait_for(guest.node_id, "wait call-back")
            assert not is_reserved(driver, guest.node_id)
        finally:
            superseded.set()
        with pytest.raises(DriverError, match="newer request"):
            spawn.result()
    bed.driver.destroy(guest, shared_disks=True)
    assert not bed.traces(guest)


def test_a_protected_node_is_not_reported_gone(bed):
    guest = bed.spawn(guest=placed(bed))
    bed.ironic.update(guest.node_id, protected=True)
    with pytest.raises(DriverError, match="could not undeploy"):
        bed.driver.destroy(guest, shared_disks=True)
    assert bed.driver.power(guest) is Power.RUNNING
    bed.ironic.update(guest.node_id, protected=False)


def test_a_soft_switch_has_a_deadline_and_a_hard_one_follows_if_it_fails(bed):
    guest = bed.spawn(guest=placed(bed))
    since = len(bed.proxy.requests)
    bed.driver.reboot(guest, 7)
    bed.driver.power_off(guest, 7)
    bed.driver.reboot(guest, 7)
    assert [request.body for request in bed.proxy.writes(since)] == [
        {"target": "soft rebooting", "timeout": 7},
        {"target": "soft power off", "timeout": 7},
        {"target": "power on"},
    ]

    def ignore_the_button(request, forward):
        if request.method == "PUT" and request.body["target"].startswith("soft"):
            bed.ironic.force(guest.node_id, last_error="Timed out.")
            return 202, b""
        return forward()

    since = len(bed.proxy.requests)
    with bed.proxy.intercepting(ignore_the_button):
        bed.driver.reboot(guest, 7)
        bed.driver.power_off(guest, 7)
    assert targets(bed, since) == ["soft rebooting", "rebooting", "soft power off", "power off"]
    assert bed.driver.power(guest) is Power.STOPPED


def test_a_deployed_node_whose_controller_is_silent_is_not_called_stopped(bed):
    guest = bed.spawn(guest=placed(bed))
    bed.ironic.force(guest.node_id, power_state=None)
    power = bed.listed(guest).power
    bed.ironic.force(guest.node_id, power_state="power on")
    assert power is Power.RUNNING


def test_a_cached_listing_shows_the_drivers_own_work_at_once(bed):
    guest, driver = placed(bed), bed.make_driver(ironic={"list_interval": 3600})
    assert driver.guests() == []
    since = len(bed.proxy.requests)
    driver.spawn(guest, guest.node_id, bed.spec())
    assert [each.power for each in driver.guests()] == [Power.RUNNING]
    assert not is_reserved(driver, guest.node_id)
    with bed.ironic.cleanings_end_in("clean wait", guest.node_id):
        driver.destroy(guest, shared_disks=True)
        assert (driver.guests(), is_reserved(driver, guest.node_id)) == ([], True)
        bed.ironic.wait_for(guest.node_id, "clean wait")
    assert not [request for request in bed.proxy.requests[since:] if "shard=" in request.path]
    bed.ironic.force(guest.node_id, provision_state="available")


def test_a_slow_listing_does_not_undo_a_later_look(bed):
    guest, driver = bed.spawn(guest=placed(bed)), bed.make_driver(ironic={"list_interval": 3600})
    listed, stopped = threading.Event(), threading.Event()

    def hold_the_listing(request, forward):
        answer = forward()
        if "shard=" in request.path:
            listed.set()
            until(stopped.is_set)
        return answer

    with ThreadPoolExecutor(1) as pool, bed.proxy.intercepting(hold_the_listing):
        listing = pool.submit(driver.guests)
        until(listed.is_set)
        driver.power_off(guest, 0)
        stopped.set()
        assert [each.power for each in listing.result()] == [Power.STOPPED]


@pytest.mark.parametrize(
    "answer",
    [(404, b"<h1>Not Found</h1>"), (200, b"{}"), (502, b""), fault(403, "Forbidden."), fault(404, "No such path.")],
)
def test_no_strange_answer_is_taken_to_mean_that_a_guest_is_gone(bed, answer):
    guest = bed.spawn(guest=placed(bed))
    with bed.proxy.intercepting(lambda request, forward: answer):
        for call in (bed.driver.guests, lambda: bed.driver.destroy(guest, shared_disks=True)):
            with pytest.raises(HypervisorUnavailable):
                call()


def test_a_node_that_ironic_does_not_have_has_no_guest(bed):
    guest = dataclasses.replace(new_guest(), node_id=new_id())
    assert bed.driver.power(guest) is Power.ABSENT
    bed.driver.destroy(guest, shared_disks=True)
