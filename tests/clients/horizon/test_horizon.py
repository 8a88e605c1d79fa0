"""Horizon in Chromium. Each step is taken on a page, and its result is checked there and through the APIs."""

import re
from pathlib import Path

import pytest

from harness import until
from harness.drivers.libvirt_sandbox import require_demo_image, require_libvirt
from harness.machine import missing
from tests.api.helpers import HOST, names
from tests.clients.checks import assert_sound
from tests.clients.horizon.dashboard import Dashboard
from tests.clients.horizon.installed import running_horizon
from tests.guests.browser import browsing
from wharfinger.api.console import pages
from wharfinger.drivers.fake.consoles import NO_SCREEN

# Horizon hides many failures of a service from the user, but logs them.
PROBLEM = re.compile(r'^(?:WARNING|ERROR|CRITICAL|Traceback).*|^.*HTTP/1.1" [45]\d\d .*', re.MULTILINE)
EXPECTED = (
    # On any cloud, Horizon knows more image formats than Glance, and tries to name a public image's owner.
    "OPENSTACK_IMAGE_BACKEND has a format",
    "/api/keystone/projects/",
    # This is how a page learns that a row's server is gone. Any other failure of that request is logged as an error.
    "Not Found: /project/instances/",
    "/project/instances/?action=row_update",
    # The built-in image service has no metadata definitions. Horizon accepts its 404, but fails on an empty list.
    "/api/glance/metadefs/",
)
INSTANCES, SUBMIT = "/project/instances/", ".modal [type=submit]"


@pytest.fixture(scope="module")
def driver(request):
    return request.param


@pytest.fixture(scope="module")
def cloud(start_module_cloud, driver):
    if driver == "libvirt":
        require_libvirt()
        require_demo_image()
    return start_module_cloud("--driver", driver)


@pytest.fixture(scope="module")
def log(tmp_path_factory, driver):
    return tmp_path_factory.mktemp(f"horizon-{driver}") / "horizon.log"


@pytest.fixture(scope="module")
def shared_dashboard(cloud, log):
    with running_horizon(cloud.admin.identity.url, log) as url, browsing("about:blank", log.parent) as page:
        yield Dashboard(page, url)


@pytest.fixture
def dashboard(cloud, shared_dashboard, log, tmp_path):
    logged = len(log.read_text())
    yield shared_dashboard
    (tmp_path / "last-page.png").write_bytes(shared_dashboard.page.screenshot())
    problems = PROBLEM.findall(log.read_text()[logged:])
    assert [line for line in problems if not any(text in line for text in EXPECTED)] == []
    assert_sound(cloud)


def launch(dashboard, name, on_volume):
    def go_to(step):
        dashboard.click(f".wizard-nav li:contains('{step}'):first a")

    dashboard.click("#instances__action_launch-ng")
    dashboard.fill(".ng-wizard #name", name)
    for step, choice in (("Source", "demo"), ("Flavor", "m1.tiny")):
        go_to(step)
        dashboard.click(f".transfer-available tr:contains('{choice}') button")
        dashboard.text(f".transfer-allocated tr:contains('{choice}')")
        if step == "Source" and not on_volume:
            dashboard.click("label[ng-model$=vol_create]:contains('No')")
    dashboard.submit(".ng-wizard .finish")


@pytest.mark.parametrize(("driver", "source"), [("libvirt", "image"), ("fake", "volume")], indirect=["driver"])
def test_a_member_launches_resizes_snapshots_and_deletes_a_server_and_opens_its_console(
    cloud, dashboard, driver, source
):
    if lack := pages.why_unusable(Path("/usr/share/novnc")):
        missing(lack)
    demo, row, on_volume = cloud.demo, dashboard.row("instances", "web"), source == "volume"
    dashboard.log_in(cloud.clouds["wharfinger-demo"]["auth"])
    launch(dashboard, "web", on_volume)
    (server,) = demo.servers()
    server_id = server["id"]
    (address,) = demo.wait_for(server_id, "ACTIVE")["addresses"]["private"]
    assert bool(demo.server(server_id)["image"]) != on_volume
    assert f"{address['addr']} m1.tiny" in dashboard.text(f"{row}:contains('Running')")

    dashboard.act(row, "Resize Instance")
    dashboard.choose(".modal #id_flavor", "m1.small")
    dashboard.submit(SUBMIT)
    dashboard.submit(f"{row} button:contains('Confirm Resize')")
    assert demo.wait_for(server_id, "ACTIVE")["flavor"]["original_name"] == "m1.small"
    # Horizon does not refresh a row that it last saw in VERIFY_RESIZE.
    dashboard.open(INSTANCES)
    assert "m1.small" in dashboard.text(f"{row}:contains('Active')")

    dashboard.act(row, "Create Snapshot")
    dashboard.fill(".modal #id_name", "copy")
    dashboard.submit(SUBMIT)
    assert "Snapshot" in dashboard.text("table tr:contains('copy')")
    (image,) = until(lambda: demo.image.read("/v2/images?name=copy&status=active")["images"])
    assert ("block_device_mapping" in image) == on_volume
    demo.wait_for(server_id, "ACTIVE")

    dashboard.open(f"{INSTANCES}{server_id}/")
    assert address["addr"] in dashboard.text("#instance_details__overview")
    dashboard.click("a[data-target='#instance_details__audit']")
    assert {"Create", "Resize", "Create Image"} <= set(re.findall(r"Create Image|\w+", dashboard.text("#audit")))
    dashboard.click("a[data-target='#instance_details__console']")
    dashboard.text("#console_embed")
    if driver == "libvirt":
        until(lambda: dashboard.in_frame("document.getElementById('status').textContent").startswith("Connected"))
    else:
        # These words come from the guest's VNC server, through the host's gate and the console proxy.
        until(lambda: NO_SCREEN.decode() in dashboard.in_frame("document.documentElement.dataset.errors"))

    dashboard.open(INSTANCES)
    dashboard.act(row, "Delete Instance")
    dashboard.submit(".modal .btn-danger")
    dashboard.text("#instances tr.empty")
    assert demo.servers() == []


@pytest.mark.parametrize("driver", ["fake"], indirect=True)
def test_an_admin_manages_hypervisors_aggregates_and_flavors(cloud, dashboard):
    admin, compute = cloud.admin, cloud.admin.compute
    server = admin.boot(name="db")
    host = server[HOST]
    dashboard.log_in(cloud.clouds["wharfinger"]["auth"])

    dashboard.open("/admin/hypervisors/")
    for name in cloud.hosts:
        assert dashboard.text(dashboard.row("hypervisors", name)).endswith(" 1" if name == host else " 0")
    dashboard.submit(f"{dashboard.row('hypervisors', host)} a")
    assert server["id"] in dashboard.text(dashboard.row("hypervisor_instances", server["id"]))
    dashboard.open("/admin/hypervisors/")
    dashboard.click("a[data-target='#hypervisor_info__provider']")
    assert all(name in dashboard.text("#providers") for name in cloud.hosts)
    dashboard.click("a[data-target='#hypervisor_info__compute_host']")
    dashboard.act(dashboard.row("compute_host", host), "Disable Service")
    dashboard.fill(".modal #id_reason", "New disks")
    dashboard.submit(SUBMIT)
    (service,) = compute.read(f"/os-services?host={host}")["services"]
    assert (service["status"], service["disabled_reason"]) == ("disabled", "New disks")
    compute.put(f"/os-services/{service['id']}", {"status": "enabled"}, expect=200)
    admin.delete(server["id"])

    dashboard.open("/admin/aggregates/")
    dashboard.click("#host_aggregates__action_create")
    dashboard.fill(".modal #id_name", "rack")
    dashboard.fill(".modal #id_availability_zone", "east")
    dashboard.click(".modal .nav a:contains('Manage Hosts')")
    dashboard.click(".modal .available_members ul:contains('host2') .btn-primary")
    dashboard.submit(SUBMIT)
    assert "rack east host2" in dashboard.text(dashboard.row("host_aggregates", "rack"))
    assert "host2" in dashboard.text(dashboard.row("availability_zones", "east"))
    (aggregate,) = compute.read("/os-aggregates")["aggregates"]
    assert (aggregate["availability_zone"], aggregate["hosts"]) == ("east", ["host2"])
    dashboard.act(dashboard.row("host_aggregates", "rack"), "Manage Hosts")
    dashboard.click(".modal .members ul:contains('host2') .btn-primary")
    dashboard.submit(SUBMIT)
    dashboard.act(dashboard.row("host_aggregates", "rack"), "Delete Host Aggregate")
    dashboard.submit(".modal .btn-danger")
    assert compute.read("/os-aggregates")["aggregates"] == []

    dashboard.open("/admin/flavors/")
    dashboard.click("#flavors__action_create")
    for field, value in {"name": "m1.wide", "vcpus": "4", "memory_mb": "256", "disk_gb": "3"}.items():
        dashboard.fill(f".modal #id_{field}", value)
    dashboard.submit(SUBMIT)
    assert dashboard.text(dashboard.row("flavors", "m1.wide")).startswith("m1.wide 4 256MB 3 GB")
    assert "m1.wide" in names(cloud.demo.compute.read("/flavors")["flavors"])
    dashboard.act(dashboard.row("flavors", "m1.wide"), "Delete Flavor")
    dashboard.submit(".modal .btn-danger")
    assert "m1.wide" not in names(compute.read("/flavors")["flavors"])
