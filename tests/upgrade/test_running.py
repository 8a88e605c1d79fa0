"""The manual's two upgrades, done by hand on a cloud that is running."""

import configparser
import contextlib
import importlib.metadata
import re
import shutil
import threading
import time
from collections import Counter
from urllib.parse import urlsplit

import pytest
import requests

from harness import Client, Cloud, free_ports, until
from harness.cloud import NO_QUOTAS
from harness.drivers.guest_http import ask_guest
from harness.drivers.libvirt_sandbox import require_demo_image, require_libvirt
from harness.frozen_replica import as_administrator
from tests.cloud.configs import render
from tests.scenarios import steps
from tests.upgrade import release
from tests.upgrade.by_hand import operating
from wharfinger.apidb.schema import grants
from wharfinger.common.config import options
from wharfinger.common.db.revisions import SCHEMAS
from wharfinger.common.protocol import versioning
from wharfinger.standalone.plan import monitoring_port

pytestmark = [pytest.mark.real, pytest.mark.slow]

CONTROL_PLANE = ("scheduler", "conductor", "placement", "api", "metadata", "console", "images", "cell")
PATHS, SERVICES = {"api": "/v2.1", "placement": ""}, {"api": "compute", "placement": "placement"}
NEXT_VERSION = "99.0"
MIGRATION = """
import sqlalchemy as sa
from alembic import op

revision, down_revision, additive = "{revision}", "{previous}", True

def upgrade():
    op.add_column("servers", sa.Column("novelty", sa.String(16), nullable=False, server_default="old"))
"""
COLUMN = 'servers.append_column(sa.Column("novelty", sa.String(16), nullable=False, default="new"))\n'


def hosts(cloud):
    return {host["name"]: host for host in cloud.admin.compute.read("/wharfinger/hosts")["hosts"]}


def set_option(operator, kinds, section, option, value):
    """With None, it is removed."""
    for name in operator.named(*kinds):
        parser = configparser.ConfigParser(interpolation=None, default_section="none")
        parser.read(path := operator.cloud.config_file(name))
        parser.remove_option(section, option)
        parser[section].update({} if value is None else {option: value})
        with path.open("w") as file:
            parser.write(file)


def add_image_gateway(operator):
    """Release 0.1.0 has none. The hosts lose their login when they are restarted."""
    plan, key = operator.plan, operator.folder.image_ticket_key()
    account = plan.database_accounts["images"]
    with as_administrator(operator.folder.data / "mariadb") as cursor:
        cursor.execute(f"CREATE USER 'images'@'127.0.0.1' IDENTIFIED BY '{account.password}'")
    gateway = {
        "monitoring": {"port": plan.ports[monitoring_port("images")]},
        "image_gateway": {"listen_port": plan.ports["images"], "ticket_keys": key},
        "api_database": {"connection": plan.database_url("images")},
        "glance": dict(operator.cloud.config("conductor")["glance"]),
    }
    operator.cloud.config_file("images").write_text(render(gateway))
    with operator.cloud.config_file("conductor").open("a") as file:
        file.write(render({"image_gateway": {"url": plan.http_url("images"), "ticket_keys": key}}))
    for path in map(operator.cloud.config_file, operator.named("compute")):
        path.write_text(re.sub(r"\[glance\]\n([^[].*\n|\n)*", "", path.read_text()))


def narrow_grants(operator):
    with as_administrator(operator.folder.data / "mariadb") as cursor:
        for daemon in grants.GRANTS:
            account = f"'{daemon}'@'127.0.0.1'"
            cursor.execute(f"REVOKE ALL PRIVILEGES, GRANT OPTION FROM {account}")
            for statement in grants.statements(daemon, "api", account):
                cursor.execute(statement)


def test_from_the_release_a_guest_runs_throughout_and_its_host_awaits_its_upgrade(tmp_path):
    require_libvirt()
    require_demo_image()
    with release.cloud(tmp_path / "cloud", "--distributed", "--driver", "libvirt") as cloud:
        admin = cloud.admin
        server = admin.server(steps.boot_on(cloud, "host1"))
        server_id, boot_id = server["id"], ask_guest(server)["boot_id"]
        with free_ports() as port, operating(cloud) as operator:
            operator.stop(*(name for name in operator.named(*CONTROL_PLANE) if name != "images"))
            operator.plan.ports |= {"images": port, monitoring_port("images"): port + 1}
            add_image_gateway(operator)
            key = operator.folder.encryption_key()
            set_option(operator, ["api", "conductor"], "api_database", "encryption_keys", key)
            set_option(operator, ["compute"], "libvirt", "virt_type", "qemu")
            set_option(operator, ["compute"], "libvirt", "live_migration_inbound_uri", None)
            # This libvirtd is not root, so it cannot enter state_path.
            runtime = (cloud.dir / "hosts" / "host1" / "libvirt" / "runtime").resolve()
            runtime.chmod(0o2700)
            set_option(operator, ["compute"], "libvirt", "live_migration_socket_dir", str(runtime))
            operator.sync("conductor")
            narrow_grants(operator)
            operator.sync("cell1")
            operator.start(*operator.named(*CONTROL_PLANE))

            until(lambda: cloud.host_states() == {"host1": "up", "host2": "up"})
            assert all("awaits its upgrade" in host["problem"] for host in hosts(cloud).values())
            waiting = admin.create()
            # A slow installation: the daemon is away for longer than a host may be silent.
            operator.stop("host2")
            time.sleep(1.5 * int(cloud.config("cell1")["DEFAULT"]["service_down_time"]))
            assert cloud.host_states() == {"host1": "up", "host2": "up"}
            assert admin.server(waiting)["status"] == "BUILD"
            operator.start("host2")
            assert admin.wait_for(waiting, "ACTIVE")["OS-EXT-SRV-ATTR:host"] == "host2"
            admin.delete(waiting)

            operator.stop("host1")
            operator.start("host1")
            until(
                lambda: (
                    {(host["release"], host["problem"]) for host in hosts(cloud).values()}
                    == {(versioning.release(), None)}
                )
            )
            admin.act(server_id, "os-migrateLive", {"host": "host2", "block_migration": "auto"})
            moved = admin.wait_for(server_id, "ACTIVE", timeout=300)
            assert moved["OS-EXT-SRV-ATTR:host"] == "host2"
            assert ask_guest(moved)["boot_id"] == boot_id
            cloud.assert_consistent()


def make_next_release(folder):
    """A copy of this code whose servers have one more column. Returns the environment that runs it."""
    distribution, schema = importlib.metadata.distribution("wharfinger"), SCHEMAS[options.API_DATABASE]
    for typed in release.ROOT.glob("*/py.typed"):
        shutil.copytree(typed.parent, folder / "wharfinger" / typed.parent.name)
    (info := folder / f"wharfinger-{NEXT_VERSION}.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: wharfinger\nVersion: {NEXT_VERSION}\n")
    (info / "entry_points.txt").write_text(distribution.read_text("entry_points.txt"))
    apidb, revision = folder / "wharfinger" / "apidb", f"api_{int(schema.revision[-4:]) + 1:04}"
    migration = MIGRATION.format(revision=revision, previous=schema.revision)
    (apidb / "migrations" / "versions" / f"{revision}_novelty.py").write_text(migration)
    with (apidb / "schema" / "tables.py").open("a") as tables:
        tables.write(COLUMN)
    return {"PYTHONPATH": str(folder)}


class Balancer(requests.adapters.HTTPAdapter):
    """Sends each request to the next replica that is not drained, and never tries one again."""

    def __init__(self, operator):
        super().__init__()
        self._operator, self._changed = operator, threading.Condition()
        self._open, self._drained = Counter(), set()
        self.served = Counter()

    def client(self, kind, token):
        client, session = Client(f"http://{kind}{PATHS[kind]}", token, SERVICES[kind]), requests.Session()
        session.trust_env = False
        session.mount("http://", self)
        client._session = lambda: session
        return client

    def send(self, request, **keywords):
        kind = urlsplit(request.url).hostname
        with self._changed:
            name = min(set(self._operator.named(kind)) - self._drained, key=self.served.__getitem__)
            self._open[name] += 1
            self.served[name] += 1
        request.url = request.url.replace(f"http://{kind}", self._operator.plan.http_url(name), 1)
        request.headers["Connection"] = "close"
        try:
            response = super().send(request, **keywords)
            assert response.content is not None
            return response
        finally:
            with self._changed:
                self._open[name] -= 1
                self._changed.notify_all()

    @contextlib.contextmanager
    def draining(self, *names):
        with self._changed:
            self._drained.update(names)
            self._changed.wait_for(lambda: not any(self._open[name] for name in names))
        yield
        with self._changed:
            self._drained.clear()


def live_a_life(user, placement):
    """Each request must be accepted, and each operation must succeed."""
    server_id = user.boot()["id"]
    for action, body, status in (
        ("os-stop", None, "SHUTOFF"),
        ("os-start", None, "ACTIVE"),
        ("resize", {"flavorRef": "2"}, "VERIFY_RESIZE"),
        ("confirmResize", None, "ACTIVE"),
    ):
        assert user.act(server_id, action, body, expect=None).ok
        user.wait_for(server_id, status)
    assert user.server(server_id)["flavor"]["original_name"] == "m1.small"
    assert placement.read(f"/allocations/{server_id}")["allocations"]
    user.delete(server_id)


def test_a_later_upgrade_goes_one_machine_at_a_time_and_no_request_fails(tmp_path):
    later = make_next_release(tmp_path / "next")
    flags = "--distributed", "--replicas", 2, "--hosts", 3
    with Cloud(tmp_path / "cloud", *flags, config=NO_QUOTAS) as cloud, operating(cloud) as operator:
        balancer, lives, users = Balancer(operator), [], [cloud.new_user() for _ in range(3)]
        placement = balancer.client("placement", cloud.admin.token)
        for user in (*users, cloud.admin):
            user.compute = balancer.client("api", user.token)
        control = operator.named(*CONTROL_PLANE)
        second = [name for name in control if name.endswith("-2")]
        machines = [[name for name in control if name not in second], second, *zip(operator.named("compute"))]

        def work(user):
            return lambda: lives.append(live_a_life(user, placement))

        def work_goes_on():
            enough = len(lives) + len(users)
            until(lambda: len(lives) >= enough)

        def hosts_are_up():
            assert set(cloud.host_states().values()) == {"up"}

        with contextlib.ExitStack() as stack:
            for check in (hosts_are_up, *map(work, users)):
                stack.enter_context(steps.throughout(check))
            work_goes_on()
            operator.sync("conductor", later)
            operator.sync("cell1", later)
            # A daemon of the earlier release can still be restarted.
            operator.stop("conductor")
            operator.start("conductor")
            for daemons in machines:
                work_goes_on()
                with balancer.draining(*daemons):
                    operator.stop(*daemons)
                    operator.start(*daemons, env=later)
            work_goes_on()

        assert {host["release"] for host in hosts(cloud).values()} == {NEXT_VERSION}
        cloud.assert_consistent()
        with contextlib.closing(cloud.api_database()) as database:
            written = database.read(lambda db: db.exec_driver_sql("SELECT novelty FROM servers").scalars().all())
        assert set(written) == {"old", "new"}
