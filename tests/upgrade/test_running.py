"""The manual's two upgrades, done by hand on a cloud that is running."""

import contextlib
import importlib.metadata
import shutil
import threading
import time
from collections import Counter
from urllib.parse import urlsplit

import amqp
import pytest
import requests

from harness import Client, Cloud, until
from harness.cloud import NO_QUOTAS
from harness.drivers.guest_http import ask_guest
from harness.drivers.libvirt_sandbox import require_demo_image, require_libvirt
from tests.distributed.test_host_access import login
from tests.scenarios import steps
from tests.upgrade import release
from tests.upgrade.by_hand import CONTROL_PLANE, operating
from tests.upgrade.from_release import enrol_hosts, upgrade_host, upgraded_control_plane
from tests.upgrade.test_folder import CONFIG, begin_held_work, finish_held_work
from wharfinger.common.bus.host_access import REPORTS_EXCHANGE
from wharfinger.common.bus.interface import UPWARD
from wharfinger.common.config import options
from wharfinger.common.db.revisions import SCHEMAS
from wharfinger.common.protocol import versioning

pytestmark = [pytest.mark.real, pytest.mark.slow]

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


def await_upgraded_hosts(cloud):
    until(lambda: {(it["release"], it["problem"]) for it in hosts(cloud).values()} == {(versioning.release(), None)})


def test_from_the_release_a_guest_runs_throughout_and_its_host_awaits_its_upgrade(tmp_path):
    require_libvirt()
    require_demo_image()
    with release.cloud(tmp_path / "cloud", "--distributed", "--driver", "libvirt") as cloud:
        admin = cloud.admin
        server = admin.server(steps.boot_on(cloud, "host1"))
        server_id, boot_id = server["id"], ask_guest(server)["boot_id"]
        with upgraded_control_plane(cloud) as operator:
            until(lambda: cloud.host_states() == {"host1": "up", "host2": "up"})
            assert all("awaits its upgrade" in host["problem"] for host in hosts(cloud).values())
            waiting = admin.create()
            enrol_hosts(operator)
            # The hosts are not heard for longer than a host may be silent.
            time.sleep(1.5 * int(cloud.config("cell1")["DEFAULT"]["service_down_time"]))
            assert cloud.host_states() == {"host1": "up", "host2": "up"}
            assert admin.server(waiting)["status"] == "BUILD"
            upgrade_host(operator, "host2")
            assert admin.wait_for(waiting, "ACTIVE")["OS-EXT-SRV-ATTR:host"] == "host2"
            admin.delete(waiting)

            upgrade_host(operator, "host1")
            await_upgraded_hosts(cloud)
            admin.act(server_id, "os-migrateLive", {"host": "host2", "block_migration": "auto"})
            moved = admin.wait_for(server_id, "ACTIVE", timeout=300)
            assert moved["OS-EXT-SRV-ATTR:host"] == "host2"
            assert ask_guest(moved)["boot_id"] == boot_id
            cloud.assert_consistent()


def test_from_the_release_old_logins_end_and_work_under_way_is_finished_after_enrolment(tmp_path):
    with release.cloud(tmp_path / "cloud", "--distributed", "--hosts", 4, config=CONFIG) as cloud:
        ids = {name: service["id"] for name, service in steps.services(cloud).items()}
        expected, moving, doomed = begin_held_work(cloud)
        old_login = login(cloud, "host1")
        # With this binding, an enrolled host could send unsigned reports straight to the conductor.
        old_login.connect()
        old_login.channel().queue_bind(UPWARD, REPORTS_EXCHANGE, "left-behind")

        with upgraded_control_plane(cloud) as operator:

            def check():
                return operator.shell("wharfinger check conductor")

            with pytest.raises((amqp.ConnectionError, OSError)):
                old_login.channel()
            with pytest.raises(amqp.AccessRefused):
                login(cloud, "host1").connect()
            assert "left-behind" not in operator.shell("rabbitmqctl list_bindings -p cell1")
            assert "Not enrolled, and so not heard: host1, host2, host3, host4." in check()

            # The release's daemon goes on with this order, and cannot report. host3 is restarted in mid-work.
            cloud.hosts["host4"].clear("hold/receive")
            enrol_hosts(operator)
            for name in ("host1", "host2", "host4"):
                upgrade_host(operator, name)
            until(lambda: "not yet running with the new credentials: host3." in check(), interval=1)
            upgrade_host(operator, "host3")
            await_upgraded_hosts(cloud)
            assert "All 4 host(s) are enrolled." in check()
            assert {name: service["id"] for name, service in steps.services(cloud).items()} == ids
            finish_held_work(cloud, expected, moving, doomed)
            steps.boot_on(cloud, "host3")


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
