"""The six console scripts, run by hand."""

import contextlib
import os
import signal
import socket
import sys

import psutil
import pytest

from harness import Client, is_alive, until
from harness.cloud import require_backends
from harness.site import FILES, Site
from harness.waiting import TIMEOUT
from tests.guests.helpers import headers_for, metadata_service, status_of
from tests.support.watching import refusal, secrets_of
from wharfinger.common.consoles import new_token
from wharfinger.standalone.layout import ADDRESS

pytestmark = pytest.mark.process

API_DATABASE, CELL_DATABASE, BUS = "[api_database] connection", "[database] connection", "[DEFAULT] transport_url"


@pytest.fixture
def site(tmp_path):
    with contextlib.ExitStack() as stack:
        yield Site(tmp_path, stack)


@pytest.mark.parametrize(
    ("kind", "option"),
    [
        *((kind, CELL_DATABASE) for kind in ("api", "placement", "scheduler", "conductor", "compute")),
        ("cell", API_DATABASE),
        ("compute", API_DATABASE),
        *((kind, BUS) for kind in ("placement", "metadata", "console", "images")),
        *((kind, "[image_gateway] ticket_keys") for kind in ("compute", "cell", "api")),
        *((kind, "[api_database] encryption_keys") for kind in ("metadata", "console", "images", "placement")),
    ],
)
def test_a_forbidden_credential_is_refused_by_name(site, kind, option):
    complaint = refusal(
        site.run(kind, option.replace(" ", "\n") + " = scheme://user:hunter2@127.0.0.1/name"), os.EX_CONFIG
    )
    assert f"Remove {option}: wharfinger-{kind} must hold no credential" in complaint
    assert "hunter2" not in complaint


def test_a_forbidden_credential_is_refused_in_the_environment_too(site):
    done = site.run("compute", env={"OS_API_DATABASE__CONNECTION": "sqlite://"})
    assert f"Remove {API_DATABASE}" in refusal(done, os.EX_CONFIG)


@pytest.mark.parametrize(
    ("kind", "extra", "complaint"),
    [
        ("scheduler", "[DEFAULT]\ntransport_url =", f"{BUS} must be set"),
        ("scheduler", "[DEFAULT]\ntransport_url = amqp://user:hunter2@127.0.0.1", "transport_url must have the form"),
        ("cell", "[database]\nconnection = user:hunter2@127.0.0.1", f"{CELL_DATABASE}: expected"),
        ("conductor", "[conductor]\nworker = 2", "line 2: [conductor] has no option worker. Did you mean workers?"),
        ("compute", "[DEFAULT]\ncompute_driver = xen", "[DEFAULT] compute_driver"),
        ("placement", "[DEFAULT]\nlog_file = /dev/null/log", "Cannot open the log"),
    ],
)
def test_a_mistake_ends_the_daemon_with_a_message(site, kind, extra, complaint):
    said = refusal(site.run(kind, extra), os.EX_CONFIG)
    assert complaint in said
    assert "hunter2" not in said


def test_a_mistake_that_workers_find_ends_their_parent(site):
    done = site.run("placement", "[placement]\nworkers = 3\n[oslo_policy]\npolicy_file = absent.yaml")
    assert done.returncode == os.EX_CONFIG
    assert "absent.yaml does not exist" in done.stderr
    assert "Traceback" not in done.stdout + done.stderr


def test_a_taken_port_is_named(site):
    port = site.plan.ports["placement"]
    with socket.create_server((ADDRESS, port)):
        assert f"port {port}: Address already in use" in refusal(site.run("placement"), os.EX_CONFIG)


@pytest.mark.parametrize("signum", [signal.SIGTERM, signal.SIGINT, signal.SIGKILL], ids=lambda signum: signum.name)
def test_workers_are_replaced_and_die_with_their_parent(site, signum):
    site.cloud.configure("[DEFAULT]\nosapi_compute_workers = 2")
    parent = site.start("api")
    until(lambda: site.log("api").count("has started") == 2)
    psutil.Process(parent.pid).children()[0].kill()
    until(lambda: site.log("api").count("has started") == 3)
    workers = psutil.Process(parent.pid).children()
    assert len(workers) == 2
    Client(site.plan.http_url("api")).read("/")
    parent.send_signal(signum)
    assert parent.wait(60) == (-signum if signum == signal.SIGKILL else 0)
    until(lambda: not any(map(is_alive, workers)))


@pytest.mark.real
@pytest.mark.slow
def test_daemons_wait_for_their_database_and_broker_and_stop_cleanly_without_them(site):
    require_backends()
    cloud = site.cloud
    cloud.configure("[DEFAULT]\ndebug = true\nosapi_compute_workers = 2\n[conductor]\nworkers = 2")
    with site.backends():
        site.set_up_databases()
    daemons = {kind: site.start(kind) for kind in FILES}
    daemons["services"] = site.start("services", sys.executable, "-P", "-m", "wharfinger.standalone.services")
    until(lambda: all("has started" in site.log(name) for name in daemons))
    cloud.admin.compute.get("/servers", expect=503)
    cloud.admin.placement.get("/resource_providers", expect=503)
    guest = headers_for(cloud, {"id": "any", "tenant_id": "any"})
    metadata_service(cloud).get("/openstack", headers=guest, expect=503)
    assert status_of(f"ws://127.0.0.1:{cloud.ports['console']}/?token={new_token()}") == 503

    with site.backends():
        flavor = {"id": "1", "name": "m1.tiny", "vcpus": 1, "ram": 512, "disk": 1}
        cloud.admin.compute.post("/flavors", {"flavor": flavor}, expect=200)
        until(lambda: cloud.host_states() == {"host1": "up"})
        cloud.admin.boot()
        cloud.assert_consistent()

    cloud.admin.compute.get("/servers", expect=503)
    for process in daemons.values():
        assert process.poll() is None
        process.terminate()
    for name, process in daemons.items():
        assert process.wait(TIMEOUT) == 0
        assert "has stopped" in site.log(name)
        assert "Traceback" not in site.log(name)
    assert not [secret for secret in secrets_of(cloud) if secret in cloud.logs()]
