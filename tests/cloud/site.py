"""Distributed Wharfinger with three fake hosts, among the real services."""

import signal
import sys
import uuid
from pathlib import Path
from types import MappingProxyType

import yaml

from harness import Client, Cloud, until
from tests.cloud import configs
from tests.cloud.member import Member
from tests.cloud.neighbours import SERVICES, START_SECONDS, Neighbours
from wharfinger.standalone.layout import ADDRESS, HTTP_PORTS

CLOUDS = {"wharfinger": "admin", "wharfinger-demo": "demo"}


class Site(Cloud):
    """As in any test cloud, there are an admin, a demo user, the image `demo` and the shared network `private`."""

    NEIGHBOURS = Neighbours
    ROLES = MappingProxyType({"wharfinger": ("admin", "service"), **dict.fromkeys(SERVICES[1:], ("service",))})

    def __init__(self, folder):
        super().__init__(folder / "wharfinger", "--distributed", "--hosts", 3, "--shared-storage")
        self.neighbours = self.NEIGHBOURS(folder / "neighbours", self.dir / "hosts")

    @classmethod
    def serve(cls):
        """Run a cloud in the folder that the command line names, until a signal ends it."""
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
        with cls(Path(sys.argv[1]).absolute()) as site:
            print(f"ready: OS_CLIENT_CONFIG_FILE={site.dir}/clouds.yaml OS_CLOUD=wharfinger-demo", flush=True)
            signal.pause()

    def start(self):
        self.neighbours.launch(self._stack)
        self.configure(configs.render(configs.wharfinger(self.neighbours)), "control.conf")
        self.launch()
        self.neighbours.wait_for("keystone")
        self._fill_keystone()
        for name in SERVICES:
            self.neighbours.wait_for(name)
        until(lambda: self.is_ready() or self.process.poll() is not None, START_SECONDS)
        assert self.is_ready(), self.output()
        clouds = {cloud: self.cloud_entry(name) for cloud, name in CLOUDS.items()}
        (self.dir / "clouds.yaml").write_text(yaml.safe_dump({"clouds": clouds}))
        self._furnish()
        return self

    def cloud_entry(self, name):
        auth = configs.login(self.neighbours, name) | {"project_name": name}
        return {"auth_type": auth.pop("auth_type"), "region_name": auth.pop("region_name"), "auth": auth}

    def login(self, name):
        return self.login_as(CLOUDS[name])

    def login_as(self, name, project_name=None):
        return Member(self.neighbours.url("keystone") + "/v3", name, configs.PASSWORD, project_name or name)

    def new_user(self, *roles):
        """In a new project. By default a member."""
        name = f"user-{uuid.uuid4().hex[:8]}"
        _add_user(self.admin.identity, name, _add_project(self.admin.identity, name), roles or ["member"])
        return self.login_as(name)

    def _fill_keystone(self):
        url, domain = self.neighbours.url, {"domain": {"id": "default"}}
        user = {"name": "admin", "password": configs.PASSWORD, **domain}
        auth = {
            "identity": {"methods": ["password"], "password": {"user": user}},
            "scope": {"project": {"name": "admin", **domain}},
        }
        issued = Client(url("keystone")).post("/v3/auth/tokens", {"auth": auth}, expect=201)
        identity = Client(url("keystone") + "/v3", issued.headers["X-Subject-Token"])
        identity.post("/regions", {"region": {"id": configs.REGION}}, expect=201)
        for kind, address in {
            "identity": identity.url,
            "compute": f"http://{ADDRESS}:{self.port + HTTP_PORTS['api']}/v2.1",
            "placement": f"http://{ADDRESS}:{self.port + HTTP_PORTS['placement']}",
            "image": url("glance"),
            "network": url("neutron"),
            "block-storage": url("cinder") + "/v3",
        }.items():
            service = identity.post("/services", {"service": {"type": kind, "name": kind}}, expect=201).json()
            for interface in ("public", "internal"):
                place = {"interface": interface, "url": address, "region_id": configs.REGION}
                identity.post("/endpoints", {"endpoint": {"service_id": service["service"]["id"], **place}}, expect=201)
        service_project = _add_project(identity, "service")
        for name, roles in self.ROLES.items():
            _add_user(identity, name, service_project, roles)
        _add_user(identity, "demo", _add_project(identity, "demo"), ["member"])

    def _furnish(self):
        admin = self.admin
        admin.add_image(name="demo", visibility="public")
        admin.add_network("10.0.0.0/16", name="private", shared=True)
        unlimited = {"quota_class_set": {"instances": -1, "cores": -1, "ram": -1}}
        admin.compute.put("/os-quota-class-sets/default", unlimited, expect=200)


def _add_project(identity, name):
    return identity.post("/projects", {"project": {"name": name}}, expect=201).json()["project"]["id"]


def _add_user(identity, name, project_id, roles):
    user = identity.post("/users", {"user": {"name": name, "password": configs.PASSWORD}}, expect=201).json()["user"]
    for role in roles:
        (found,) = identity.read(f"/roles?name={role}")["roles"]
        identity.put(f"/projects/{project_id}/users/{user['id']}/roles/{found['id']}", expect=204)
