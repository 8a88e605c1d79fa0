"""`wharfinger check` against SQLite and the built-in services. test_real_backends.py has MariaDB and RabbitMQ."""

import contextlib
import socket

import pytest

from harness import free_ports, run_script
from tests.daemons.helpers import Checked
from tests.support.watching import secrets_of
from wharfinger.cli.check import command
from wharfinger.common.bus import host_access
from wharfinger.standalone.layout import ADDRESS


@pytest.fixture
def closed_port():
    with free_ports() as port:
        yield port


@pytest.fixture
def check(cloud, tmp_path, closed_port):
    """On the files of a running cloud. Its bus is inside its process, so a broker that is away stands in."""

    def run(kind, extra=""):
        user = host_access.user(cloud.config("host1")["enrolment"]["host_id"]) if kind == "compute" else "u"
        bus = f"[DEFAULT]\ntransport_url = rabbit://{user}:hunter2@{ADDRESS}:{closed_port}/v\n"
        bus *= kind not in ("placement", "metadata", "console", "images")
        (tmp_path / "extra.conf").write_text(bus + extra)
        files = cloud.config_file({"cell": "cell1", "compute": "host1"}.get(kind, kind)), tmp_path / "extra.conf"
        checked = Checked(kind, [f"--config-file={path}" for path in files])
        assert not [secret for secret in ("hunter2", *secrets_of(cloud)) if secret in checked.text]
        return checked

    return run


@pytest.fixture
def new_host(tmp_path):
    return f"[DEFAULT]\nhost = new\nstate_path = {tmp_path}/state\n"


def test_the_command_says_what_is_wrong_and_exits_with_1(cloud, tmp_path):
    arguments = "check", "placement", "--config-file", cloud.config_file("placement"), "--config-dir", tmp_path
    done = run_script("wharfinger", *arguments)
    assert (done.returncode, done.stderr) == (0, "")
    assert "The API database is up to date." in done.stdout
    (tmp_path / "more.conf").write_text("[placement]\nworker = 2")
    done = run_script("wharfinger", *arguments)
    assert (done.returncode, done.stderr) == (1, "wharfinger: The check failed: configuration.\n")
    assert "more.conf, line 2: [placement] has no option worker. Did you mean workers?" in done.stdout


@pytest.mark.parametrize(
    ("kind", "subjects"),
    [
        ("api", {"database", "policy", "keystone", "glance", "neutron", "cinder"}),
        ("scheduler", {"database", "plugins"}),
        ("cell", {"database"}),
        ("compute", {"gateway", "state"}),
    ],
)
def test_one_failure_does_not_hide_the_rest(check, kind, subjects):
    checked = check(kind)
    assert list(checked.failures) == ["bus"]
    assert "Connection refused" in checked.failures["bus"]
    assert checked.ok.keys() >= subjects


@pytest.mark.parametrize(
    ("kind", "extra", "subject", "complaint"),
    [
        ("placement", "[keystone_authtoken]\npassword = hunter2", "keystone", "does not accept the login"),
        ("api", "[neutron]\npassword = hunter2", "neutron", "does not accept the login in [neutron]"),
        ("api", "[glance]\nregion_name = Elsewhere", "glance", "Elsewhere"),
        ("api", "[glance]\nendpoint_override = http://127.0.0.1:{closed}", "glance", "cannot be reached"),
        ("api", "[glance]\nendpoint_override = http://127.0.0.1:{network}", "glance", "answered 404"),
        ("metadata", "[neutron]\nmetadata_proxy_shared_secret =", "secret", "must be set"),
        ("console", "[ssl]\ncert_file = absent.pem", "https", "cannot be read"),
        ("placement", "[oslo_policy]\npolicy_file = absent.yaml", "policy", "absent.yaml does not exist"),
        ("cell", "[database]\nconnection = sqlite:///{tmp}/absent", "database", "There is no file"),
        (
            "cell",
            "[database]\nconnection = sqlite:///{tmp}/empty",
            "database",
            "has no tables: run `wharfinger db sync`",
        ),
        ("cell", "[database]\nconnection = {api_database}", "database", "This is not the cell database"),
        ("cell", "[database]\nconnection = mysql://u:hunter2@127.0.0.1:{closed}/d", "database", "Connection refused"),
        ("cell", "[api_database]\nconnection = {api_database}", "configuration", "must hold no credential"),
        ("compute", "transport_url = rabbit://host1:hunter2@127.0.0.1:{closed}/v", "state", "must have the user host."),
        ("compute", "[enrolment]\nprivate_key =", "configuration", "This host is not enrolled"),
        ("compute", "host = renamed", "state", "This host is known as host1"),
        ("compute", "instances_path = {tmp}/empty/disks", "state", "is not a folder that this user can write to"),
    ],
)
def test_a_fault_is_named(check, cloud, tmp_path, closed_port, kind, extra, subject, complaint):
    (tmp_path / "empty").touch()
    values = {"api_database": cloud.config("api")["api_database"]["connection"], "network": cloud.ports["network"]}
    checked = check(kind, extra.format(closed=closed_port, tmp=tmp_path, **values))
    assert complaint in checked.failures[subject]
    assert not (tmp_path / "absent").exists()


def test_a_new_hosts_driver_is_tried_and_nothing_is_left_behind(check, cloud, tmp_path, new_host):
    settings = f"{new_host}[fake]\npath = {tmp_path}/rack\n"
    checked = check("compute", settings)
    assert (checked.ok["state"], checked.ok["driver"]) == (
        f"This is a new host, new, with the ID {cloud.config('host1')['enrolment']['host_id']}.",
        "The fake driver sees 1 node(s).",
    )
    (tmp_path / "rack" / "off").touch()
    assert "cannot use its hypervisor" in check("compute", settings).failures["driver"]
    assert not (tmp_path / "state").exists()


def test_libvirt_without_its_daemon_is_named(check, tmp_path, new_host):
    settings = (
        f"{new_host}compute_driver = libvirt\n[libvirt]\nconnection_uri = qemu+unix:///system?socket={tmp_path}/s"
    )
    checked = check("compute", settings)
    assert "libvirt driver cannot use its hypervisor" in checked.failures["driver"]
    assert "does not listen on the network" in checked.text
    removed = check("compute", f"{settings}\nlive_migration_inbound_uri = qemu+tls://192.0.2.11/system")
    assert "no longer connect to libvirtd. Remove it." in removed.failures["configuration"]


def test_a_server_that_never_answers_does_not_hang_the_check(site, monkeypatch):
    monkeypatch.setattr(command, "PROBE_SECONDS", 1)
    with contextlib.closing(socket.create_server((ADDRESS, site.plan.ports["mariadb"]))):
        assert "no answer within 1 s" in Checked("cell", site.arguments("cell")).failures["database"]


def test_a_short_secret_and_a_missing_novnc_are_warned_of(check, tmp_path):
    assert "guessed" in check("metadata", "[neutron]\nmetadata_proxy_shared_secret = hunter2").warnings["secret"]
    folder = f"[console]\nnovnc_path = {tmp_path}"
    assert "Install noVNC" in check("console", folder).warnings["novnc"]
    (tmp_path / "vnc_lite.html").touch()
    assert check("console", folder).ok.keys() >= {"database", "novnc"}


def test_an_aggregates_key_that_nothing_reads_is_named(cloud, check):
    made = cloud.admin.compute.post("/os-aggregates", {"aggregate": {"name": "gold"}}, expect=200).json()["aggregate"]
    metadata = {"filter_tenant_id": "x", "instance_type": "m1.tiny"}
    cloud.admin.compute.post(
        f"/os-aggregates/{made['id']}/action", {"set_metadata": {"metadata": metadata}}, expect=200
    )
    assert "keys of the aggregate 'gold': instance_type." in check("scheduler").text
    assert "gold" not in check("scheduler", "[filter_scheduler]\nenabled_filters = AggregateTypeAffinityFilter").text
    assert "aggregate gold: instance_type" in cloud.openstack("wharfinger", "explain", "--flavor", "m1.tiny")
