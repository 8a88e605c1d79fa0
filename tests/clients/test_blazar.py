"""Real Blazar leases hosts and reserves instances. host1 and host2 are Blazar's, and host3 is an ordinary host."""

import contextlib
import datetime
from urllib.parse import urlsplit

import pytest
import requests

from harness import Client, Cloud, free_ports, until
from harness.machine import spawn
from harness.venvs import cached_venv, module_command
from tests.clients.checks import assert_sound, contents
from tests.cloud.configs import render
from tests.scenarios import steps

CONFIG = "[filter_scheduler]\nenabled_filters = ComputeCapabilitiesFilter, ImagePropertiesFilter, BlazarFilter\n"
POOL = {"host1", "host2"}
HOSTS = {"resource_type": "physical:host", "min": 1, "max": 1, "hypervisor_properties": "", "resource_properties": ""}
INSTANCES = {"resource_type": "virtual:instance", "vcpus": 1, "memory_mb": 512, "disk_gb": 1, "resource_properties": ""}


def blazar_config(cloud, folder):
    """Only addresses, logins and plugins: every option about reservations has its default."""
    auth = cloud.clouds["wharfinger"]["auth"]
    login, identity = {key: auth[key] for key in ("username", "password", "project_name")}, urlsplit(auth["auth_url"])
    domains = {"user_domain_id": "default", "project_domain_id": "default"}
    return {
        "DEFAULT": {
            "transport_url": "fake:/",
            "os_auth_host": identity.hostname,
            "os_auth_port": identity.port,
            **{f"os_admin_{key}": value for key, value in login.items()},
        },
        "database": {"connection": f"sqlite:///{folder}/blazar.sqlite"},
        "manager": {"plugins": "physical.host.plugin,virtual.instance.plugin,flavor.instance.plugin"},
        "physical:host": {"enable_polling_monitor": True, "polling_interval": 2},
        "keystone_authtoken": {"auth_type": "password", "auth_url": auth["auth_url"], **login, **domains},
    }


class Blazar:
    def __init__(self, url):
        self._url = url

    def api(self, user):
        return Client(self._url, user.token)

    @contextlib.contextmanager
    def lease(self, user, reservation):
        """Yields the ID of an active reservation. Ending the lease deletes its servers."""
        end = datetime.datetime.now(datetime.UTC) + datetime.timedelta(hours=3)
        body = {"name": user.project_name, "start_date": "now", "end_date": f"{end:%Y-%m-%d %H:%M}", "events": []}
        api = self.api(user)
        lease = api.post("/leases", body | {"reservations": [reservation]}, expect=201).json()["lease"]
        path = f"/leases/{lease['id']}"
        until(lambda: api.read(path)["lease"]["status"] not in ("PENDING", "STARTING"), interval=0.5)
        assert api.read(path)["lease"]["status"] == "ACTIVE"
        try:
            yield lease["reservations"][0]["id"]
        finally:
            api.delete(path, expect=204)


@pytest.fixture(scope="module")
def cloud(tmp_path_factory):
    with Cloud(tmp_path_factory.mktemp("up") / "cloud", "--hosts", 3, config=CONFIG) as cloud:
        yield cloud
        assert_sound(cloud)


@pytest.fixture(scope="module")
def service(cloud, tmp_path_factory):
    folder, venv = tmp_path_factory.mktemp("blazar"), cached_venv("blazar", ["blazar==18.*"])
    (folder / "blazar.conf").write_text(render(blazar_config(cloud, folder)))
    with contextlib.ExitStack() as stack:
        port, log = stack.enter_context(free_ports()), folder / "blazar.log"
        command = [*module_command(venv, "tests.clients.blazar_service"), folder / "blazar.conf", port]
        process = stack.enter_context(spawn(command, log))
        stack.callback(process.kill)
        blazar = Blazar(f"http://127.0.0.1:{port}/v1")
        admin, providers = blazar.api(cloud.admin), cloud.providers()

        def answers():
            if process.poll() is not None:
                raise RuntimeError(log.read_text())
            with contextlib.suppress(requests.ConnectionError):
                return admin.read("/os-hosts")

        until(answers, 300, interval=0.5)
        cloud.admin.compute.post("/os-aggregates", {"aggregate": {"name": "freepool"}}, expect=200)
        hosts = [admin.post("/os-hosts", {"name": name}, expect=201).json()["host"] for name in sorted(POOL)]
        assert cloud.providers().keys() - providers.keys() == {f"blazar_{name}" for name in POOL}
        yield blazar
        for host in hosts:
            admin.delete(f"/os-hosts/{host['id']}", expect=204)
        assert cloud.providers() == providers
        assert "Traceback" not in log.read_text()


@pytest.fixture
def blazar(cloud, service):
    """A lease must leave nothing behind, and both hosts must be back in the free pool."""

    def state():
        (pool,) = cloud.admin.compute.read("/os-aggregates")["aggregates"]
        return contents(cloud), set(pool["hosts"]), cloud.admin.placement.read("/resource_classes")

    before = state()
    yield service
    cloud.assert_consistent()
    assert state() == before


def create(user, hints=None, **fields):
    body = user.server_body(**fields) | {"os:scheduler_hints": hints or {}}
    return user.compute.post("/servers", body, expect=202).json()["server"]["id"]


def host_of(cloud, server_id):
    return cloud.admin.wait_for(server_id, "ACTIVE")["OS-EXT-SRV-ATTR:host"]


def why_refused(user, hints=None, **fields):
    server_id = create(user, hints, **fields)
    message = user.wait_for(server_id, "ERROR")["fault"]["message"]
    user.delete(server_id)
    return message


def test_a_leased_host_takes_only_its_projects_servers_and_loses_only_those(cloud, blazar):
    owner, other = cloud.demo, cloud.new_user()
    with blazar.lease(owner, HOSTS) as reservation_id:
        hints = {"reservation": reservation_id}
        (leased,) = {host_of(cloud, create(owner, hints)) for _ in range(2)}
        assert leased in POOL
        others = [create(other) for _ in range(3)]
        assert {host_of(cloud, server_id) for server_id in others} == {"host3"}
        assert "refused by BlazarFilter" in why_refused(other, hints)
        assert "refused by BlazarFilter" in why_refused(other, availability_zone=f"blazar_{reservation_id}")
        assert "2 refused by BlazarFilter" in cloud.admin.act(others[0], "migrate", expect=400).text
    assert (owner.servers(), len(other.servers())) == ([], 3)
    other.delete(*others)


@pytest.mark.parametrize(
    "reservation",
    [INSTANCES | {"affinity": False}, {"resource_type": "flavor:instance", "flavor_id": "1", "affinity": None}],
    ids=["by size", "by flavor"],
)
def test_an_instance_reservation_boots_as_many_servers_as_it_has(cloud, blazar, reservation):
    owner, other = cloud.demo, cloud.new_user()
    with blazar.lease(owner, reservation | {"amount": 2}) as reservation_id:
        resource_class = f"CUSTOM_RESERVATION_{reservation_id.upper().replace('-', '_')}"
        servers = {(key := create(owner, flavorRef=reservation_id)): host_of(cloud, key) for _ in range(2)}
        assert set(servers.values()) == POOL or (reservation["affinity"] is None and set(servers.values()) < POOL)
        for server_id, host in servers.items():
            assert cloud.allocations(server_id)[f"blazar_{host}"] == {resource_class: 1}
        assert f"short of {resource_class}" in why_refused(owner, flavorRef=reservation_id)
        other.compute.post("/servers", other.server_body(flavorRef=reservation_id), expect=400)
        ordinary = create(owner)
        assert host_of(cloud, ordinary) == "host3"
    assert [server["id"] for server in owner.servers()] == [ordinary]
    owner.delete(ordinary)


def test_a_lease_gets_another_host_when_its_own_is_disabled(cloud, blazar):
    def hosts_of_lease():
        aggregates = cloud.admin.compute.read("/os-aggregates")["aggregates"]
        return next(set(aggregate["hosts"]) for aggregate in aggregates if aggregate["name"] == reservation_id)

    with blazar.lease(cloud.demo, HOSTS) as reservation_id:
        (first,) = hosts_of_lease()
        with steps.only_enabled(cloud, *cloud.hosts.keys() - {first}):
            until(lambda: hosts_of_lease() == POOL - {first})
            assert {host_of(cloud, create(cloud.demo, {"reservation": reservation_id}))} == POOL - {first}
        until(lambda: all(host["reservable"] for host in blazar.api(cloud.admin).read("/os-hosts")["hosts"]))
