"""Ceilometer's own pollsters and definitions, without its agents' main loops and without a metric store."""

import datetime
import json
import subprocess
import time
from collections import Counter
from pathlib import Path

import pytest

from harness.venvs import cached_venv
from tests.clients.checks import client_environment
from tests.clients.telemetry.config import login_section
from tests.notifications.helpers import sent
from tests.simulator.api.cloud import SimulatedCloud
from tests.simulator.checks.usage import seconds
from tests.simulator.simulation import memory_folder

HOUR = 3600
# Nova's own settings for Ceilometer.
AS_IN_NOVA = """
[notifications]
notify_on_state_change = vm_and_task_state
[oslo_messaging_notifications]
driver = messagingv2
"""


@pytest.fixture
def ceilometer(tmp_path):
    venv = cached_venv("ceilometer", ["ceilometer==27.*", "libvirt-python"])

    def run(command, config="", given=None):
        (path := tmp_path / "ceilometer.conf").write_text(f"[DEFAULT]\nlog_file = {tmp_path}/ceilometer.log\n{config}")
        arguments = [venv / "bin/python", "-I", "-Wignore", Path(__file__).with_name("in_ceilometer.py"), command, path]
        printed = subprocess.check_output(
            arguments, input=json.dumps(given), text=True, env=client_environment(tmp_path)
        )
        assert " ERROR ceilometer" not in (tmp_path / "ceilometer.log").read_text()
        return json.loads(printed.splitlines()[-1])

    return run


def test_the_libvirt_pollsters_meter_a_real_guest(metered, ceilometer):
    cloud, server, uri = metered
    config = f"host = host1\nlibvirt_type = qemu\nlibvirt_uri = {uri}\n{login_section(cloud, 'service_credentials')}"
    samples = ceilometer("poll", f"{config}[compute]\nfetch_extra_metadata = true\n")

    assert {(each["user_id"], each["project_id"]) for each in samples} == {(server["user_id"], server["tenant_id"])}
    totals = Counter()
    for sample in samples:
        totals[sample["name"]] += sample["volume"]
    assert [totals[name] for name in ("vcpus", "memory", "disk.root.size", "power.state")] == [1, 512, 1, 1]
    assert 0 < totals["memory.usage"] < totals["memory.available"] < 512
    for name in ("cpu", "memory.resident", "disk.device.read.bytes", "disk.device.capacity"):
        assert totals[name] > 0, name
    (about,) = (sample["resource_metadata"] for sample in samples if sample["name"] == "cpu")
    assert (about["display_name"], about["name"]) == ("metered", server["OS-EXT-SRV-ATTR:instance_name"])
    assert (about["flavor"]["name"], about["image_ref"]) == ("m1.tiny", server["image"]["id"])
    assert about["user_metadata"] == {"stack": "web"}


def as_received(notification):
    at = datetime.datetime.fromtimestamp(notification.at, datetime.UTC)
    return {
        "event_type": notification.event,
        "publisher_id": notification.publisher,
        "ctxt": notification.context,
        "payload": notification.payload,
        "metadata": {"message_id": notification.id, "timestamp": f"{at:%Y-%m-%d %H:%M:%S.%f}"},
    }


def use_for_an_hour(cloud, beginning):
    """One server lasts throughout, and each other kind of event cuts another's hour."""
    user = cloud.demo
    steady, resized, shelved, deleted = (user.boot()["id"] for _ in range(4))
    flavors = {flavor["name"]: flavor["id"] for flavor in user.compute.read("/flavors")["flavors"]}
    plan = [
        (resized, "resize", {"flavorRef": flavors["m1.small"]}, "VERIFY_RESIZE"),
        (shelved, "shelve", None, "SHELVED_OFFLOADED"),
        (resized, "revertResize", None, "ACTIVE"),
        (resized, "rebuild", {"imageRef": user.image_id}, "ACTIVE"),
        (shelved, "unshelve", None, "ACTIVE"),
        (shelved, "rescue", None, "RESCUE"),
    ]
    for number, (server_id, action, body, status) in enumerate(plan, 1):
        time.sleep(beginning + number * 400 - time.time())
        assert user.act(server_id, action, body, expect=None).ok
        user.wait_for(server_id, status)
    user.delete(deleted)
    user.boot()
    time.sleep(beginning + HOUR + 5 - time.time())
    return steady


@pytest.mark.simulator
def test_the_definitions_parse_our_notifications_and_an_hours_events_add_up_to_the_usage_report(ceilometer):
    beginning = (time.time() + 90) // 60 * 60
    audit = f"instance_usage_audit = true\ninstance_usage_audit_period = hour@{int(beginning // 60 % 60)}\n"
    config = f"[DEFAULT]\nreport_interval = 20\nservice_down_time = 60\n{audit}{AS_IN_NOVA}"
    with memory_folder() as folder, SimulatedCloud(folder, "--hosts", 1, config=config) as cloud:
        steady = use_for_an_hour(cloud, beginning)
        start, end = (time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(at)) for at in (beginning, beginning + HOUR))
        compute = cloud.login("wharfinger").compute
        (report,) = compute.read(f"/os-simple-tenant-usage?start={start}&end={end}&detailed=1")["tenant_usages"]
        notifications = sent(cloud, "compute.instance.", versioned=False)
    parsed = ceilometer("parse", given=list(map(as_received, notifications)))

    for event in parsed:
        assert event["traits"]["tenant_id"] == report["tenant_id"], event
        assert {"instance_id", "host", "state", "memory_mb", "instance_type"} <= event["traits"].keys(), event
    created = next(event for event in parsed if event["event"] == "compute.instance.create.end")
    assert [created["traits"][name] for name in ("instance_id", "host", "service")] == [steady, "host1", "compute"]
    assert created["traits"]["request_id"].startswith("req-")
    assert (created["samples"]["memory"], "compute.instance.booting.time" in created["samples"]) == (512, True)

    hours, totals = Counter(), Counter()
    for traits in (event["traits"] for event in parsed if event["event"] == "compute.instance.exists"):
        if seconds(traits["audit_period_beginning"]) == beginning:
            since = max(seconds(traits["launched_at"]), beginning)
            hours[traits["instance_id"]] += (share := (seconds(traits["audit_period_ending"]) - since) / HOUR)
            for size, total in (("vcpus", "vcpus"), ("memory_mb", "memory_mb"), ("disk_gb", "local_gb")):
                totals[f"total_{total}_usage"] += traits[size] * share
    assert (len(hours), hours[steady]) == (5, 1)
    assert hours == pytest.approx({server["instance_id"]: server["hours"] for server in report["server_usages"]})
    assert totals == pytest.approx({name: report[name] for name in totals})
