"""Snapshots that are copied into the pool of a real Glance, by a host that reaches it through the image gateway."""

import contextlib
import socket
import subprocess
import time
from pathlib import Path

import pytest
import requests

from harness import Client, free_ports, until
from harness.drivers.sandbox import FLAVOR, new_id, replace
from harness.machine import missing, spawn
from tests.cloud import configs
from tests.cloud.neighbours import INSIDE, ROOT, START_SECONDS
from tests.drivers.libvirt.ceph_sandbox import GLANCE_POOL, POOL, USER, cluster, rbd_settings
from tests.drivers.libvirt.storage.stores import GIB, Store
from wharfinger.api.image_gateway.app import build_app
from wharfinger.apidb import all_tables
from wharfinger.apidb.hosts import cells, enrolments
from wharfinger.clients import neighbour
from wharfinger.clients.image import ImageClient
from wharfinger.clients.image_gateway import GatewayClient, HeldTickets
from wharfinger.clients.neighbour import Refused
from wharfinger.common.config import loading
from wharfinger.common.db import migrate
from wharfinger.common.db.database import Database
from wharfinger.common.http.server import serving
from wharfinger.common.protocol import image_tickets
from wharfinger.common.protocol.image_tickets import ImageAccess, Right
from wharfinger.drivers.base import DriverError, GuestRef
from wharfinger.drivers.libvirt.storage.ceph import Ceph
from wharfinger.drivers.libvirt.storage.rbd_snapshots import GROUP

pytestmark = [pytest.mark.real, pytest.mark.slow]

WRITER = "writer"
KEY, HOST_ID = "7" * 64, new_id()
PIPELINE = """
[pipeline:glance-api]
pipeline = context root
[filter:context]
paste.filter_factory = glance.api.middleware.context:ContextMiddleware.factory
[composite:root]
paste.composite_factory = glance.api:root_app_factory
/: versions
/v2: v2
[app:versions]
paste.app_factory = glance.api.versions:create_resource
[app:v2]
paste.app_factory = glance.api.v2.router:API.factory
"""


class Killed(BaseException):
    pass


@pytest.fixture(scope="module")
def ceph():
    with cluster() as ceph:
        ceph.add_user(WRITER, POOL, GLANCE_POOL)
        yield ceph


@pytest.fixture(scope="module")
def glance(ceph, tmp_path_factory):
    folder = tmp_path_factory.mktemp("glance")
    venv = Path(subprocess.check_output([ROOT / "tools/cloud-venv"], text=True).strip())
    # Ceph's bindings are not on PyPI.
    for name in ("rados", "rbd"):
        found = list(Path("/usr/lib/python3/dist-packages").glob(f"{name}.*.so")) or missing(f"no python3-{name}")
        (folder / found[0].name).symlink_to(found[0])
    (folder / "paste.ini").write_text(PIPELINE)
    sections = {
        "DEFAULT": {"enabled_backends": "ceph:rbd,files:file", "show_multiple_locations": True},
        "database": {"connection": f"sqlite:///{folder}/glance.db"},
        "paste_deploy": {"config_file": folder / "paste.ini"},
        "oslo_concurrency": {"lock_path": folder / "locks"},
        "glance_store": {"default_backend": "ceph"},
        "ceph": {"rbd_store_pool": GLANCE_POOL, "rbd_store_user": WRITER, "rbd_store_ceph_conf": ceph.conf},
        **{
            name: {"filesystem_store_datadir": folder / name}
            for name in ("files", "os_glance_staging_store", "os_glance_tasks_store")
        },
    }
    (folder / "glance-api.conf").write_text(configs.render(sections))
    with free_ports() as port:
        server = [venv / "bin/gunicorn", "--no-control-socket", "--bind", f"127.0.0.1:{port}", "--threads", 4]
        environment = {"OS_GLANCE_CONFIG_DIR": str(folder), "PYTHONPATH": f"{INSIDE}:{folder}"}
        command = [*server, "--timeout", 600, "--graceful-timeout", 1, "lone_glance:application"]
        with spawn(command, log := folder / "glance.log", environment, cwd=folder) as process:
            url = f"http://127.0.0.1:{port}"

            def answers():
                if process.poll() is not None:
                    raise RuntimeError(log.read_text()[-4000:])
                with contextlib.suppress(requests.RequestException):
                    return Client(url).get("/v2/images", timeout=5).ok

            try:
                until(answers, START_SECONDS, interval=1)
                path = folder / "client.conf"
                path.write_text(configs.render({"glance": {"auth_type": "none", "endpoint_override": url}}))
                conf = loading.load(
                    "wharfinger-compute", ["--config-file", str(path)], lambda conf: neighbour.register(conf, "glance")
                )
                yield Glance(conf)
            finally:
                process.terminate()


class Glance(ImageClient):
    def new(self, **properties):
        fields = {"id": new_id(), "disk_format": "qcow2", "container_format": "bare", **properties}
        self.create(None, fields)
        return fields["id"]

    def put(self, image_id, data, store):
        self._patch(image_id, "replace", "/disk_format", "raw")
        headers = {"Content-Type": "application/octet-stream", "X-Image-Meta-Store": store}
        self._glance.call("PUT", f"images/{image_id}/file", None, data=data, headers=headers)

    def add(self, data):
        self.upload(image_id := self.new(), [data], "raw")
        return self.find(image_id).image

    def remove(self, image_id):
        """Glance reads a new location to find its checksum, and cannot delete it meanwhile."""
        until(lambda: not self.find(image_id).has_task, 60, interval=1)
        self.delete(image_id)


class HostImages(GatewayClient):
    """The host's own client, and the conductor's part of giving it tickets."""

    def __init__(self, glance, url):
        self.add, self.find, self._url = glance.add, glance.find, url
        super().__init__(loading.load("test", ["--config-file=/dev/null"]), HeldTickets())

    def order(self, image_id, *rights):
        """The host forgets all earlier tickets, as when its daemon restarts."""
        self._tickets = HeldTickets()
        tickets = tuple(image_tickets.issue(KEY, right, image_id, HOST_ID, time.time()) for right in rights)
        self._tickets.add(ImageAccess(url=self._url, tickets=tickets))


@pytest.fixture(scope="module")
def images(glance, tmp_path_factory):
    with contextlib.closing(Database(f"sqlite:///{tmp_path_factory.mktemp('gateway')}/api", keys=[KEY])) as database:
        migrate.upgrade(database, all_tables.MIGRATIONS)
        enrolment = enrolments.Enrolment("host1", "cell1", host_id=HOST_ID, public_key="key")
        database.write(lambda connection: cells.add_cell(connection, "cell1", ""))
        database.write(lambda connection: enrolments.enrol(connection, enrolment))
        listener = socket.create_server(("127.0.0.1", 0))
        with serving(build_app([KEY], database, glance), listener):
            yield HostImages(glance, f"http://127.0.0.1:{listener.getsockname()[1]}")


@pytest.fixture(scope="module")
def host(ceph, images, tmp_path_factory):
    settings = rbd_settings(ceph) | {"rbd_user": WRITER, "images_rbd_glance_pool": GLANCE_POOL}
    with contextlib.closing(Store(tmp_path_factory.mktemp("host"), images=images, ceph=ceph, **settings)) as host:
        yield host


@pytest.fixture(scope="module")
def guest(host):
    # As small as its image, since Glance reads every snapshot.
    return host.make(replace(FLAVOR, root_gb=0), mark=b"written")


@pytest.fixture(autouse=True)
def _nothing_is_left(ceph, host, guest):
    yield
    assert ceph.images(GLANCE_POOL) == [host.image.id]
    assert ceph.ask("rbd", "snap", "ls", host.disk(guest).source.name) == []
    assert ceph.run("rados", "--pool", POOL, "listomapkeys", f"wharfinger.{GROUP}") == ""


def snapshot(host, guest, image_id):
    host.images.order(image_id, Right.FILL, Right.WATCH)
    host.disks.snapshot(guest, image_id, None, contextlib.nullcontext())
    found = host.images.find(image_id)
    assert found.status == "active"
    return found.image


def test_a_snapshot_stays_in_ceph_and_glance_can_delete_it_after_an_unshelve(host, glance, guest):
    image = snapshot(host, guest, image_id := glance.new(instance_uuid=guest.server_id))
    assert snapshot(host, guest, image_id).size == image.size == host.image.size
    assert image.disk_format == "raw"
    assert b"written" in b"".join(glance.download(image_id))
    unshelved = GuestRef(server_id=guest.server_id, claim_id=new_id())
    host.disks.create(unshelved, host.spec(image=image))
    assert host.cached() == []
    glance.remove(image_id)
    assert (host.read(unshelved), host.sizes(unshelved)) == (b"written", {"root": GIB})
    host.disks.remove(unshelved, shared_disks=True)


@pytest.mark.parametrize(
    ("refused", "disk_format"), [({"POST": 404}, "raw"), ({"POST": 403}, "qcow2"), ({}, "qcow2")],
    ids=["an older Glance", "Glance refuses", "Ceph refuses"],
)  # fmt: skip
def test_a_refusal_leads_to_the_next_way(host, glance, guest, monkeypatch, refused, disk_format):
    image_id, call = glance.new(), glance._glance.call

    def refusing(method, *arguments, **options):
        if method in refused:
            raise Refused(refused[method], "No.")
        return call(method, *arguments, **options)

    monkeypatch.setattr(glance._glance, "call", refusing)
    host.restart(rbd_user=WRITER if refused else USER)
    try:
        assert snapshot(host, guest, image_id).disk_format == disk_format
    finally:
        host.restart()
    assert b"written" in b"".join(glance.download(image_id))
    glance.remove(image_id)


@pytest.mark.parametrize(
    ("step", "then"),
    [("protect", "repeat"), ("rename", "repeat"), ("cp", "delete"), ("rename", "delete"), ("rename", "files")],
)
def test_what_a_killed_daemon_leaves_is_used_or_removed(host, glance, guest, monkeypatch, step, then):
    image_id, run = glance.new(), Ceph.run
    dead = []

    def dying(ceph, *command, **options):
        if dead:
            raise Killed
        result = run(ceph, *command, **options)
        if step in command:
            dead.append(step)
            raise Killed
        return result

    with monkeypatch.context() as patch:
        patch.setattr(Ceph, "run", dying)
        with pytest.raises(Killed):
            snapshot(host, guest, image_id)
    host.restart()
    host.images.order(host.image.id, Right.READ)
    host.disks.maintain()
    assert len(host.ceph.images(GLANCE_POOL)) == 2
    if then == "repeat":
        assert snapshot(host, guest, image_id).disk_format == "raw"
        assert b"written" in b"".join(glance.download(image_id))
    elif then == "files":
        glance.put(image_id, b"the owner's data", "files")
        host.disks.maintain()
        assert host.ceph.images(GLANCE_POOL) == [host.image.id]
    glance.remove(image_id)
    host.disks.maintain()
    assert host.ceph.images(GLANCE_POOL) == [host.image.id]
    with pytest.raises(DriverError, match="could not be found"):
        snapshot(host, guest, image_id)


def test_a_host_cannot_point_its_snapshot_at_another_image_or_have_glance_delete_that(ceph, host, glance):
    fsid, image_id = ceph.ask("ceph", "fsid")["fsid"], glance.new()
    host.images.order(image_id, Right.FILL, Right.WATCH)
    for name in (host.image.id, image_id):
        host.images.offer_location(image_id, f"rbd://{fsid}/{GLANCE_POOL}/{name}/snap", "raw")
        assert host.images.size_of(image_id) is None
    glance.remove(image_id)
    assert sum(map(len, glance.download(host.image.id))) == host.image.size


def test_glance_adds_a_member_to_an_image_that_has_no_data_yet(glance):
    glance.add_member(None, image_id := glance.new(visibility="shared"), "owner")
    assert glance._glance.call("GET", f"images/{image_id}/members/owner", None).json()["status"] == "pending"
