"""wharfinger-images on real sockets, and the host's client. tests/tenancy/test_image_tickets.py has the refusals."""

import contextlib
import hashlib
import socket
import uuid

import psutil
import pytest

from harness import free_ports, script, until
from harness.image_gateway import access, client
from harness.machine import spawn
from tests.daemons.helpers import Checked
from wharfinger.api.image_gateway.app import DOWNLOADS_PER_HOST
from wharfinger.clients.image import CHUNK_BYTES
from wharfinger.clients.image_gateway import Forbidden
from wharfinger.common.errors import SetupError, Unreachable
from wharfinger.common.http.server import THREADS
from wharfinger.common.log_masking import Masker
from wharfinger.common.protocol import image_tickets
from wharfinger.common.protocol.image_tickets import HEADER, Right
from wharfinger.compute.daemon import DAEMON as COMPUTE
from wharfinger.standalone.layout import ADDRESS

pytestmark = pytest.mark.process

OTHER_KEY = "5" * 64
# More than the sockets' buffers hold.
CHUNKS = 64


def chunks():
    return (bytes([number]) * CHUNK_BYTES for number in range(CHUNKS))


def new_image(cloud):
    fields = {"name": "gateway", "disk_format": "raw", "container_format": "bare"}
    return cloud.demo.image.post("/v2/images", fields, expect=201).json()["id"]


def shown(cloud, image_id):
    return cloud.admin.image.read(f"/v2/images/{image_id}")


@pytest.fixture(scope="module")
def large(cloud):
    client(access(cloud, image_id := new_image(cloud))).upload(image_id, chunks())
    yield image_id
    cloud.admin.image.delete(f"/v2/images/{image_id}", expect=204)


@contextlib.contextmanager
def replica(cloud, folder, port, extra=""):
    keys = f"{OTHER_KEY},{cloud.config('images')['image_gateway']['ticket_keys']}"
    text = f"[monitoring]\nport = 0\n[image_gateway]\nlisten_port = {port}\nticket_keys = {keys}\n{extra}"
    (folder / "replica.conf").write_text(text)
    (log := folder / "replica.log").write_text("")
    files = [f"--config-file={path}" for path in (cloud.config_file("images"), folder / "replica.conf")]
    with spawn([script("wharfinger-images"), *files], log) as process:
        try:
            until(lambda: "has started" in log.read_text())
            yield process
        finally:
            process.kill()
    assert "Traceback" not in log.read_text()
    assert image_tickets.PREFIX not in log.read_text()


def test_a_replica_streams_over_tls_and_its_end_interrupts_a_download(cloud, certificates, tmp_path):
    tls = f"[ssl]\ncert_file = {certificates}/server-cert.pem\nkey_file = {certificates}/server-key.pem"
    with free_ports() as port, replica(cloud, tmp_path, port, tls) as process:
        given = access(cloud, image_id := new_image(cloud), url=f"https://{ADDRESS}:{port}")
        with pytest.raises(Unreachable, match="CERTIFICATE_VERIFY_FAILED"):
            client(given).size_of(image_id)
        images, gateway, digest = (
            client(given, certificates / "ca-cert.pem"),
            psutil.Process(process.pid),
            hashlib.sha512(),
        )
        assert images.size_of(image_id) is None
        sizes = [gateway.memory_info().rss]

        def measured(data):
            for chunk in data:
                sizes.append(gateway.memory_info().rss)
                yield chunk

        images.upload(image_id, measured(chunks()), "qcow2")
        images.upload(image_id, [b"A repeated order changes nothing."], "raw")
        for chunk in measured(images.download(image_id)):
            digest.update(chunk)
        image = shown(cloud, image_id)
        assert (image["disk_format"], image["os_hash_value"]) == ("qcow2", digest.hexdigest())
        assert images.size_of(image_id) == CHUNKS * CHUNK_BYTES
        assert max(sizes) - sizes[0] < CHUNKS * CHUNK_BYTES / 2

        next(download := images.download(image_id))
        process.terminate()
        assert process.wait(60) == 0
        with pytest.raises(Unreachable, match="interrupted"):
            list(download)
    cloud.admin.image.delete(f"/v2/images/{image_id}", expect=204)


def test_an_upload_that_the_host_breaks_off_leaves_the_image_empty(cloud):
    images = client(access(cloud, image_id := new_image(cloud)))

    def failing():
        yield from [bytes(CHUNK_BYTES)] * 4
        until(lambda: shown(cloud, image_id)["status"] == "saving")
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        images.upload(image_id, failing())
    until(lambda: shown(cloud, image_id)["status"] == "queued")
    images.upload(image_id, [b"whole"])
    assert b"".join(images.download(image_id)) == b"whole"


def test_a_download_that_glance_breaks_off_is_not_taken_for_the_image(cloud):
    images = client(access(cloud, image_id := new_image(cloud)))
    images.upload(image_id, chunks())
    next(download := images.download(image_id))
    (stored,) = (cloud.dir / "data/services").rglob(f"{image_id}*")
    stored.write_bytes(b"")
    with pytest.raises(Unreachable, match="interrupted"):
        list(download)
    cloud.admin.image.delete(f"/v2/images/{image_id}", expect=204)


def test_a_host_that_stalls_its_transfers_does_not_stall_another(cloud, large):
    def begin(method, image_id, right, headers=""):
        ticket = next(text for text in access(cloud, image_id).tickets if f".{right}." in text)
        connection = stack.enter_context(socket.create_connection((ADDRESS, cloud.ports["images"])))
        connection.sendall(
            f"{method} /v1/images/{image_id}/file HTTP/1.1\r\n{HEADER}: {ticket}\r\n{headers}\r\n".encode()
        )
        return connection

    with contextlib.ExitStack() as stack:
        statuses = [begin("GET", large, Right.READ).recv(12)[-3:] for _ in range(DOWNLOADS_PER_HOST + 1)]
        assert statuses == [b"200"] * DOWNLOADS_PER_HOST + [b"429"]
        for _ in range(THREADS):
            begin("PUT", last := new_image(cloud), Right.FILL, f"Content-Length: {1 << 30}\r\n")
        other = client(access(cloud, last, host="host2"))
        other.upload(last, [b"data"])
        assert b"".join(other.download(last)) == b"data"
    with contextlib.ExitStack() as stack:
        for _ in range(DOWNLOADS_PER_HOST):
            until(lambda: begin("GET", large, Right.READ).recv(12) == b"HTTP/1.1 200")


def test_only_the_gateways_own_answer_says_that_an_image_is_gone(cloud, large):
    """A host removes its copy of a snapshot on that answer."""
    with pytest.raises(LookupError):
        client(access(cloud, absent := str(uuid.uuid4()))).size_of(absent)
    for wrong in (f"{cloud.config('conductor')['image_gateway']['url']}/prefix", cloud.admin.image.url):
        with pytest.raises(Unreachable):
            client(access(cloud, large, url=wrong)).size_of(large)
    with pytest.raises(Forbidden, match="not signed"):
        client(access(cloud, large, key=OTHER_KEY)).size_of(large)
    with pytest.raises(Forbidden, match="not enrolled"):
        client(access(cloud, large, host=absent)).size_of(large)


def test_a_receipt_lets_another_host_see_only_the_size(cloud, large):
    receipt, other = client(access(cloud, large)).receipt(large), client(access(cloud, "another", host="host2"))
    assert other.size_of(large, receipt) == CHUNKS * CHUNK_BYTES
    with pytest.raises(Forbidden, match="No order"):
        next(other.download(large))


def test_a_ticket_is_masked_in_logs(cloud):
    given = access(cloud, "image")
    assert Masker([]).mask(f"{given.tickets[0]} {given!r}") == f"*** ImageAccess(url={given.url!r}, ...)"


@pytest.mark.parametrize("line", ["auth_type = password", "password = hunter2", "auth_section = other"])
def test_a_host_refuses_a_glance_login_and_gives_the_fix(cloud, tmp_path, line):
    def configure(section):
        (tmp_path / "old.conf").write_text(f"[{section}]\n{line}")
        return COMPUTE.configure(
            [f"--config-file={path}" for path in (cloud.config_file("host1"), tmp_path / "old.conf")]
        )

    with pytest.raises(SetupError, match=r"old.conf, line 2: .* Remove the \[glance\] section") as refusal:
        configure("glance")
    assert "hunter2" not in str(refusal.value)
    assert "does not use the login in [neutron]" in configure("neutron").load_warnings[0]


def test_check_tries_the_conductors_key_and_the_roles_of_logins(cloud, tmp_path):
    def check(kind, name, extra=""):
        bus = f"[DEFAULT]\ntransport_url = rabbit://u:p@{ADDRESS}:{port}/v\n" * (kind != "images")
        (tmp_path / "extra.conf").write_text(bus + extra)
        return Checked(kind, [f"--config-file={path}" for path in (cloud.config_file(name), tmp_path / "extra.conf")])

    with free_ports() as port:
        assert check("images", "images").ok.keys() >= {"database", "glance", "gateway"}
        assert "reaches Glance" in check("conductor", "conductor").ok["gateway"]
        section = "[image_gateway]\n"
        assert (
            "not signed" in check("conductor", "conductor", f"{section}ticket_keys = {OTHER_KEY}").failures["gateway"]
        )
        away = check("conductor", "conductor", f"{section}url = http://{ADDRESS}:{port}")
        assert "cannot be reached" in away.warnings["gateway"]
        login = "".join(f"{name} = {value}\n" for name, value in cloud.config("images")["glance"].items())
        host = check("compute", "host1", f"{section}cafile = absent.pem\n[vendordata_dynamic_auth]\n{login}")
        assert "cafile" in host.failures["gateway"]
        assert "has the role service" in host.failures["vendor"]
