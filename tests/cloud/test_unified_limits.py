"""Unified limits in the real Keystone. One more API uses them, on the same database and bus as the cloud's own."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import pytest
import requests

from harness import Client, free_ports, until
from harness.machine import run_script, script, spawn
from tests.cloud import configs
from wharfinger.standalone.folder import Folder
from wharfinger.standalone.layout import ADDRESS

REGISTERED = {"servers": 1, "class:VCPU": 3, "class:MEMORY_MB": -1, "server_groups": 1}


def options(cloud, port, **limit_options):
    """The documented login: a reader of the whole system."""
    login = configs.login(cloud.neighbours, "wharfinger") | {"system_scope": "all"}
    login |= {"project_name": "", "project_domain_id": ""}
    endpoint = {"endpoint_service_type": "compute", "endpoint_region_name": configs.REGION}
    return {
        "DEFAULT": {"osapi_compute_listen_port": port},
        "monitoring": {"port": 0},
        "quota": {"driver": "nova.quota.UnifiedLimitsDriver"},
        "oslo_limit": login | endpoint | limit_options,
    }


def arguments(cloud, folder, sections):
    (folder / "limits.conf").write_text(configs.render(sections))
    return [*Folder(cloud.dir).config_arguments("api"), "--config-file", folder / "limits.conf"]


@pytest.fixture(scope="module")
def scope(site):
    """The compute service and its region, with registered limits. Another service has stricter ones."""
    identity = site.admin.identity
    services = {service["type"]: service["id"] for service in identity.read("/services")["services"]}
    (user,), (role,) = identity.read("/users?name=wharfinger")["users"], identity.read("/roles?name=reader")["roles"]
    identity.put(f"/system/users/{user['id']}/roles/{role['id']}", expect=204)
    scope = {"service_id": services["compute"], "region_id": configs.REGION}
    limits = [scope | {"resource_name": name, "default_limit": limit} for name, limit in REGISTERED.items()]
    limits.append(scope | {"service_id": services["image"], "resource_name": "class:DISK_GB", "default_limit": 0})
    identity.post("/registered_limits", {"registered_limits": limits}, expect=201)
    return scope


@pytest.fixture
def url(cloud, scope, tmp_path):
    with contextlib.ExitStack() as stack:
        port, log = stack.enter_context(free_ports()), tmp_path / "api.log"
        command = [script("wharfinger-api"), *arguments(cloud, tmp_path, options(cloud, port))]
        process = stack.enter_context(spawn(command, log))
        stack.callback(process.terminate)

        def answers():
            if process.poll() is not None:
                raise RuntimeError(log.read_text())
            with contextlib.suppress(requests.ConnectionError):
                return Client(f"http://{ADDRESS}:{port}").get("/").ok

        until(answers, 300, interval=0.3)
        yield f"http://{ADDRESS}:{port}/v2.1"


def test_racing_requests_get_exactly_what_keystones_limits_allow(cloud, scope, url, user):
    compute, body = Client(url, user.token, "compute"), user.server_body(networks="none")

    def accepted():
        with ThreadPoolExecutor(6) as pool:
            statuses = [reply.status_code for reply in pool.map(lambda _: compute.post("/servers", body), range(6))]
        assert set(statuses) <= {202, 403}
        return statuses.count(202)

    assert accepted() == 1
    own = scope | {"project_id": user.project_id, "resource_name": "servers", "resource_limit": 5}
    cloud.admin.identity.post("/limits", {"limits": [own]}, expect=201)
    assert accepted() == 2
    assert "already used 3 of 3 class:VCPU" in compute.post("/servers", body, expect=403).text

    server_id = user.wait_for(user.servers()[0]["id"], "ACTIVE")["id"]
    compute.post(f"/servers/{server_id}/action", {"resize": {"flavorRef": "2"}}, expect=202)
    user.wait_for(server_id, "VERIFY_RESIZE")
    shown = compute.read(f"/os-quota-sets/{user.project_id}/detail")["quota_set"]
    assert [(shown[name]["in_use"], shown[name]["limit"]) for name in ("instances", "cores", "ram")] == [
        (3, 5),
        (3, 3),
        (2 * 512 + 2048, -1),
    ]
    assert compute.read(f"/os-quota-sets/{user.project_id}/defaults")["quota_set"]["instances"] == 1


def test_the_check_reads_the_limits_and_refuses_a_login_that_cannot_see_them_all(cloud, scope, tmp_path):
    def check(**limit_options):
        with free_ports() as port:
            sections = options(cloud, port, **limit_options)
            printed = run_script("wharfinger", "check", "api", *arguments(cloud, tmp_path, sections)).stdout
        return [line for line in printed.splitlines() if line.split()[1:2] == ["limits"]]

    listed = cloud.admin.identity.read(f"/endpoints?service_id={scope['service_id']}")["endpoints"]
    (line,) = check(endpoint_id=listed[0]["id"], endpoint_service_type="")
    assert f"Keystone has {len(REGISTERED)} registered limits" in line
    (line,) = check(username="demo", project_name="demo", project_domain_id="default", system_scope="")
    assert "[oslo_limit] needs the role admin or service" in line
