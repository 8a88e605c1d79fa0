"""Vendor data and the domain, from a file and from a service of the test's own on the loopback address."""

import contextlib
import json
import threading
from concurrent.futures import ThreadPoolExecutor

import msgspec
import pytest

from harness import until
from harness.drivers.sandbox import FLAVOR
from tests.guests.helpers import headers_for, metadata_service
from wharfinger.api import daemon as api_daemon
from wharfinger.clients import vendordata
from wharfinger.common.config import loading
from wharfinger.common.config.options import API_OPTIONS
from wharfinger.common.errors import SetupError
from wharfinger.common.http.server import THREADS_PER_OWNER, serving
from wharfinger.common.model import GuestSpec, Image
from wharfinger.common.service.daemon import listen_on
from wharfinger.drivers import configdrive

SPEC = GuestSpec(
    name="vm",
    hostname="vm",
    project_id="p",
    flavor=FLAVOR,
    image=Image(id="i"),
    user_data=b"secret",
    metadata_like_nova=True,
)
REPLIES = {
    "/good": ("200 OK", b'{"otp": "once"}'),
    "/empty": ("204 No Content", b""),
    "/error": ("500 Error", b"{}"),
    "/moved": ("307 Moved", b"{}"),
    "/text": ("200 OK", b"<html>"),
    "/deep": ("200 OK", b"[" * 100_000),
    "/huge": ("200 OK", b'"%s"' % (b"a" * vendordata.MAX_BYTES)),
}


class Target:
    def __init__(self, url):
        self.url, self.asked, self.replies = url, [], dict(REPLIES)
        self.answering = threading.Event()
        self.answering.set()

    def __call__(self, environ, start_response):
        body = json.loads(environ["wsgi.input"].read(int(environ["CONTENT_LENGTH"])))
        self.asked.append((environ["PATH_INFO"], environ.get("HTTP_X_AUTH_TOKEN"), body))
        self.answering.wait()
        status, reply = self.replies[environ["PATH_INFO"]]
        start_response(status, [("Location", f"{self.url}/good")])
        return [reply]

    def options(self, *names):
        targets = ",".join(f"{name}@{self.url}/{name}" for name in names)
        return f"vendordata_providers = StaticJSON,DynamicJSON\nvendordata_dynamic_targets = {targets}\n"


@pytest.fixture
def target():
    with listen_on("127.0.0.1", 0) as listener:
        target = Target(f"http://127.0.0.1:{listener.getsockname()[1]}")
        with serving(target, listener):
            yield target


@pytest.fixture
def configured(tmp_path):
    def load(options):
        (tmp_path / "a.conf").write_text(f"[api]\n{options}")
        return vendordata.VendorData(loading.load("a", [f"--config-file={tmp_path}/a.conf"], vendordata.register))

    return load


def test_a_guest_and_a_config_drive_get_the_file_and_the_targets_reply(start_cloud, target, tmp_path):
    (static := tmp_path / "vendor.json").write_text('{"ntp": "a"}')
    options = f"[api]\n{target.options('good')}vendordata_jsonfile_path = {static}\ndhcp_domain = example.org\n"
    options += "vendordata_dynamic_failure_fatal = true\nmax_limit = 50\n"
    cloud = start_cloud("--hosts", 1, config=options)
    login = "".join(f"{name} = {value}\n" for name, value in cloud.config("images")["glance"].items())
    cloud.configure(f"{options}[vendordata_dynamic_auth]\n{login}")
    user = cloud.restart().demo
    server = user.boot(name="vm", user_data="YQ==", metadata={"a": "b"})

    def get(name, expect=200):
        return metadata_service(cloud).get(
            f"/openstack/latest/{name}", headers=headers_for(cloud, server), expect=expect
        )

    assert (get("meta_data.json").json()["hostname"], get("vendor_data.json").json()) == (
        "vm.example.org",
        {"ntp": "a"},
    )
    assert "vendor_data2.json" in get("").text
    assert target.asked == []
    static.write_text('{"ntp": "b"}')
    assert get("vendor_data2.json").json() == {"static": {"ntp": "b"}, "good": {"otp": "once"}}
    ((_, token, body),) = target.asked
    cloud.admin.identity.get("/auth/tokens", headers={"X-Subject-Token": token}, expect=200)
    assert "member" in body.pop("boot-roles").split(",")
    assert body == {
        "project-id": user.project_id,
        "instance-id": server["id"],
        "image-id": user.image_id,
        "user-data": "YQ==",
        "hostname": "vm",
        "metadata": {"a": "b"},
    }

    with_drive = user.boot(config_drive=True, adminPass="never-sent")
    assert target.asked[-1][2]["instance-id"] == with_drive["id"]
    assert "never-sent" not in str(target.asked)

    target.replies["/good"] = REPLIES["/error"]
    get("vendor_data2.json", 503)
    failed_id = user.create(config_drive=True)
    assert "vendor data" in until(lambda: user.server(failed_id).get("fault"))["message"]
    static.unlink()
    get("vendor_data.json", 503)
    get("meta_data.json")
    assert token not in cloud.logs()


def test_a_target_that_fails_gives_nothing_and_spoils_no_other(configured, target):
    names = [path[1:] for path in REPLIES]
    with contextlib.closing(listen_on("127.0.0.1", 0)) as closed:
        port = closed.getsockname()[1]
    options = f"{target.options(*names).rstrip()},down@http://127.0.0.1:{port}"
    found = json.loads(configured(options).complete("id", SPEC).operator_data.vendor_data2)
    assert found == {name: {} for name in ("static", "down", *names)} | {"good": {"otp": "once"}}
    assert [path for path, _, _ in target.asked] == list(REPLIES)


@pytest.mark.slow
def test_a_target_that_hangs_delays_no_other_request_of_the_project(start_cloud, target):
    cloud = start_cloud("--hosts", 1, config=f"[api]\n{target.options('good')}vendordata_dynamic_read_timeout = 3600\n")
    headers = headers_for(cloud, cloud.demo.boot())

    def get(name):
        return metadata_service(cloud).get(f"/openstack/latest/{name}", headers=headers, expect=200).json()

    with ThreadPoolExecutor(THREADS_PER_OWNER) as pool, contextlib.ExitStack() as stack:
        stack.callback(target.answering.set)
        target.answering.clear()
        waiting = [pool.submit(get, "vendor_data2.json") for _ in range(THREADS_PER_OWNER)]
        until(lambda: len(target.asked) == THREADS_PER_OWNER)
        assert get("meta_data.json")["uuid"] == headers["X-Instance-ID"]
        assert not any(each.done() for each in waiting)
    assert all(each.result()["good"] == {"otp": "once"} for each in waiting)


@pytest.mark.slow
def test_only_one_call_at_a_time_waits_for_a_silent_target(configured, target):
    vendor_data = configured(f"{target.options('good')}vendordata_dynamic_read_timeout = 4")

    def ask(_=None):
        return json.loads(vendor_data.complete("id", SPEC).operator_data.vendor_data2)["good"]

    with ThreadPoolExecutor(8) as pool, contextlib.ExitStack() as stack:
        stack.callback(target.answering.set)
        target.answering.clear()
        assert ask() == {}
        first = pool.submit(ask)
        until(lambda: len(target.asked) == 2)
        assert list(pool.map(ask, range(7))) == [{}] * 7
        assert len(target.asked) == 2
        target.answering.set()
        first.result()
        assert list(pool.map(ask, range(8))) == [{"otp": "once"}] * 8


def test_the_apis_own_options_may_be_in_the_same_file(configured):
    assert {option.name for option in api_daemon.OPTIONS} == API_OPTIONS
    assert not configured("max_limit = 5").has_targets


def test_an_empty_reply_is_no_failure(configured, target):
    fatal = configured(f"{target.options('empty')}vendordata_dynamic_failure_fatal = true")
    assert json.loads(fatal.complete("id", SPEC).operator_data.vendor_data2)["empty"] == {}


def test_the_domain_and_the_static_document_can_be_turned_off(configured):
    default, bare = (configured(text).complete("id", SPEC) for text in ("", 'dhcp_domain =\nvendordata_providers = ""'))
    assert (default.full_hostname, default.operator_data.vendor_data2) == ("vm.novalocal", b'{"static": {}}')
    assert (bare.full_hostname, bare.operator_data.vendor_data, bare.operator_data.vendor_data2) == ("vm", None, b"{}")


def test_a_drive_that_is_written_again_for_a_server_of_the_first_release_has_its_old_host_name(configured, tmp_path):
    released = msgspec.structs.replace(SPEC, metadata_like_nova=False)
    configdrive.lay_out(tmp_path, "id", configured("").complete("id", released))
    for name in ("openstack/2012-08-10/meta_data.json", "openstack/latest/meta_data.json", "ec2/latest/meta-data.json"):
        assert json.loads((tmp_path / name).read_text())["hostname"] == "vm"


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ("vendordata_jsonfile_path = /no/such/file", "No such file"),
        (f"vendordata_jsonfile_path = {__file__}", "test_vendor_data.py: .* line 1, column 3"),
        ("vendordata_jsonfile_path = /dev/null", "it is empty"),
        ("config_drive_skip_versions = 1.0", "an option of Nova"),
        ("metadata_cache_expiration = 15", "an option of Nova"),
        ("vendordata_providers = Static", "StaticJSON"),
        ("dhcp_domian = a", "Did you mean dhcp_domain"),
        ("dhcp_domain = a b", "domain name"),
        *(
            (f"vendordata_providers = DynamicJSON\nvendordata_dynamic_targets = {targets}", complaint)
            for targets, complaint in (
                ("http://127.0.0.1:1", "NAME@"),
                ("a@file:///etc/hosts", "NAME@"),
                ("a@http://127.0.0.1:1,a@http://127.0.0.1:2", "taken"),
                ("static@http://127.0.0.1:1", "taken"),
            )
        ),
    ],
)
def test_a_mistake_stops_the_daemon_at_its_start(configured, options, complaint):
    with pytest.raises(SetupError, match=complaint):
        configured(options)
