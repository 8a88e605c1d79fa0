"""The metrics and logs of a cloud at work, and the alerts that rest on them."""

import base64
import contextlib
import importlib.metadata
import re
import socket
import subprocess
from pathlib import Path

import pytest
import yaml

from harness import require_programs, until
from tests.daemons.helpers import ROOT, Scrape, monitor
from tests.support.watching import secrets_of
from wharfinger.placement.tables import allocations

PROMETHEUS = ROOT / "etc" / "prometheus"
ALERT_TESTS = Path(__file__).with_name("alerts.yml")
RULES = [
    rule
    for group in yaml.safe_load((PROMETHEUS / "wharfinger-alerts.yml").read_text())["groups"]
    for rule in group["rules"]
]
DAEMONS = ("api", "placement", "metadata", "console", "images", "scheduler", "conductor", "cell1", "host1")
CONFIG = "[DEFAULT]\ndebug = true\n[monitoring]\nsurvey_interval = 0\naudit_interval = 0\n"


@pytest.fixture(scope="module")
def cloud(start_module_cloud):
    return start_module_cloud("--hosts", 1, config=CONFIG)


@pytest.fixture(scope="module")
def scrapes(cloud):
    cloud.admin.delete(cloud.admin.boot()["id"])
    until(lambda: scrape(cloud)("survey_up") == 3)
    return [scrape(cloud, daemon) for daemon in DAEMONS]


def scrape(cloud, daemon="conductor"):
    return Scrape(cloud.ports[f"{daemon}-monitoring"])


def promtool(*arguments, **options):
    command = [*require_programs("promtool", package="prometheus"), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, timeout=300, **options)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.real
def test_promtool_accepts_the_example_and_its_alerts():
    promtool("check", "config", "--lint-fatal", PROMETHEUS / "prometheus.yml")


@pytest.mark.real
def test_each_alert_fires_when_it_should_and_only_then():
    promtool("test", "rules", ALERT_TESTS)
    cases = [case for test in yaml.safe_load(ALERT_TESTS.read_text())["tests"] for case in test["promql_expr_test"]]
    fired = {re.search(r'alertname="(\w+)"', each["labels"])[1] for case in cases for each in case["exp_samples"]}
    assert fired == {rule["alert"] for rule in RULES}


@pytest.mark.parametrize("sent", [b"", b"GET /health HTTP/1.1\r\nHo", b"GET /metrics HTTP/1.1\r\n\r\n"])
def test_slow_clients_keep_nobody_from_the_monitoring_port(cloud, sent):
    port = cloud.ports["api-monitoring"]
    with contextlib.ExitStack() as stack:
        for _ in range(200):
            stack.enter_context(socket.create_connection(("127.0.0.1", port))).sendall(sent)
        monitor(port).get("/health", expect=200)
        assert scrape(cloud, "api")("workers") == 1


@pytest.mark.real
def test_every_daemon_is_healthy_and_its_metrics_are_well_formed(cloud, scrapes):
    for daemon in DAEMONS:
        assert monitor(cloud.ports[f"{daemon}-monitoring"]).read("/health") == {"status": "ok"}
    for each in scrapes:
        promtool("check", "metrics", input=each.text)
        assert each("build_info", version=importlib.metadata.version("wharfinger")) == 1


def test_every_metric_and_label_that_an_alert_names_is_exported(scrapes):
    samples = [sample for each in scrapes for sample in each.samples]
    for rule in RULES:
        for name, selector in re.findall(r"(wharfinger_\w+)(\{.*?\})?", rule["expr"]):
            series = [sample.labels for sample in samples if sample.name == name]
            assert series, name
            grouped = {label for labels in re.findall(r"by \((.*?)\)", rule["expr"]) for label in labels.split(", ")}
            assert grouped - {"instance"} <= series[0].keys(), name
            for label, wanted in re.findall(r'(\w+)[=!~]+"(.*?)"', selector):
                values = {labels[label] for labels in series}
                # Nothing here has made an API fail.
                assert label == "status" or set(wanted.split("|")) <= values, (name, label)


def test_the_manual_lists_the_metrics_and_alerts_that_there_are(scrapes):
    manual = (ROOT / "docs/operator/monitoring.md").read_text()
    exported = {f.name + "_total" * (f.type == "counter") for each in scrapes for f in each.families}
    assert set(re.findall(r"`(wharfinger_\w+)`", manual)) == exported
    assert set(re.findall(r"`(Wharfinger\w+)`", manual)) == {rule["alert"] for rule in RULES}


def test_metrics_follow_the_work(cloud):
    admin, host = cloud.admin, cloud.hosts["host1"]
    cloud.resize_host("host1", VCPU=1, MEMORY_MB=4096, DISK_GB=100)
    before = {daemon: scrape(cloud, daemon) for daemon in DAEMONS}

    def growth(daemon, name, **labels):
        return scrape(cloud, daemon)(name, **labels) - (before[daemon](name, **labels) or 0)

    with host.switched("hold/spawn"):
        server_id = admin.create()
        until(lambda: scrape(cloud)("operations_active", kind="build") == scrape(cloud, "host1")("host_claims") == 1)
        until(lambda: (scrape(cloud)("oldest_operation_age_seconds", kind="build") or 0) > 0.5)
    admin.wait_for(server_id, "ACTIVE")
    refused = admin.wait_for(admin.create(), "ERROR")["id"]
    until(
        lambda: [growth("conductor", "operations_total", kind="build", result=r) for r in ("done", "failed")] == [1, 1]
    )
    assert growth("scheduler", "scheduling_requests_total", result="placed") == 1
    assert growth("scheduler", "scheduling_requests_total", result="refused") == 1
    assert growth("scheduler", "scheduling_seconds_count") >= 2
    assert growth("api", "http_requests_total", method="POST", status="202") == 2
    until(lambda: scrape(cloud)("operations_active") == 0)
    now = scrape(cloud)
    assert [now(name, resource_class="MEMORY_MB") for name in ("capacity", "capacity_used")] == [4096, 512]
    assert (now("cell_up", cell="cell1"), now("hosts", state="up"), now("audit_findings")) == (1, 1, 0)

    database = cloud.api_database()
    lost = database.read(lambda connection: connection.execute(allocations.select()).mappings().all())
    database.write(lambda connection: connection.execute(allocations.delete()))
    until(lambda: scrape(cloud)("audit_findings", kind="missing_allocation") == 1)
    database.write(lambda connection: connection.execute(allocations.insert(), [*map(dict, lost)]))
    database.close()
    admin.delete(server_id, refused)

    with host.switched("off"):
        until(lambda: scrape(cloud, "host1")("hypervisor_up") == 0)
    until(lambda: scrape(cloud, "host1")("hypervisor_up") == 1 and cloud.host_states() == {"host1": "up"})


def test_a_request_id_reaches_every_daemon_and_no_secret_reaches_a_debug_log(cloud):
    admin, script = cloud.admin, "#!/bin/sh\necho a-line-of-user-data\n"
    user_data = base64.b64encode(script.encode()).decode()
    body = admin.server_body(user_data=user_data, adminPass="a-chosen-password")
    created = admin.compute.post("/servers", body, expect=202)
    server_id, request_id = created.json()["server"]["id"], created.headers["X-OpenStack-Request-ID"]
    admin.wait_for(server_id, "ACTIVE")
    with cloud.hosts["host1"].switched("fail/spawn"):
        admin.act(server_id, "rebuild", {"imageRef": admin.image_id, "adminPass": "a-second-password"})
        admin.wait_for(server_id, "ERROR")
    admin.compute.post("/servers", admin.server_body(user_data=user_data + "?"), expect=400)
    admin.compute.get("/servers", headers={"X-Auth-Token": "a-token-of-another-cloud"}, expect=401)
    key = admin.compute.post("/os-keypairs", {"keypair": {"name": "made"}}, version="2.1", expect=200).json()["keypair"]
    admin.delete(server_id)

    def speakers():
        return set(re.findall(rf" wharfinger\.(\w+)\S* \[-\] {request_id}", cloud.logs()))

    until(lambda: speakers() == {"common", "scheduler", "conductor", "cell", "compute"})
    secrets = {user_data, "a-line-of-user-data", "a-chosen-password", "a-second-password", "a-token-of-another-cloud"}
    secrets |= {key["private_key"].splitlines()[2], *secrets_of(cloud)}
    assert " DEBUG " in (logs := cloud.logs())
    assert not [secret for secret in secrets if secret in logs]
