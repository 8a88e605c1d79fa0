"""One cloud of separate daemons on MariaDB and RabbitMQ. Each test leaves it whole, and without servers."""

import base64
import contextlib
import re

import amqp
import psutil
import pymysql
import pytest
import sqlalchemy as sa

from harness import run_script, script, until
from harness.cloud import NO_QUOTAS
from harness.machine import spawn
from tests.distributed.burst import survives
from tests.guests.helpers import console_url, headers_for, metadata_service, open_console, read_until, status_of
from tests.support.guide import guides_grants
from tests.support.watching import listening, refusal, secrets_of
from wharfinger.apidb.schema.grants import GRANTS

pytestmark = pytest.mark.real

HOSTS = ["host1", "host2", "host3", "host4"]
DAEMONS = [
    "services", "api", "placement", "metadata", "console", "images", "scheduler", "conductor", "cell1", "cell2", *HOSTS,
]  # fmt: skip
# For a second daemon that reads the config file of one that runs.
BESIDE_THE_FIRST = "[monitoring]\nport = 0\n"


@pytest.fixture(scope="module")
def cloud(start_module_cloud):
    return start_module_cloud(
        "--distributed", "--cells", 2, "--hosts", 4, config=f"{NO_QUOTAS}[DEFAULT]\ndebug = true\n"
    )


@pytest.fixture(autouse=True)
def no_log_has_a_secret_or_a_traceback(cloud):
    """After each test, so that the check depends on no order of tests."""
    yield
    commands = []
    for child in cloud.children():
        with contextlib.suppress(psutil.NoSuchProcess):
            commands.append(child.cmdline())
    everything = cloud.logs() + cloud.output() + str(commands)
    assert not [secret for secret in secrets_of(cloud) if secret in everything]
    for daemon in DAEMONS:
        text = cloud.log_file(daemon).read_text()
        assert "has started" in text
        assert not re.findall(".*\n.*Traceback.*", text), daemon


def query(cloud, daemon, statement):
    """Run SQL with the account in a daemon's config file."""
    url = sa.make_url(cloud.config(daemon)["database" if "cell" in daemon else "api_database"]["connection"])
    with pymysql.connect(**url.translate_connect_args(username="user")) as connection, connection.cursor() as cursor:
        cursor.execute(statement)
        return cursor.fetchall()


def opens(cloud, daemon, vhost):
    url = sa.make_url(cloud.config(daemon)["DEFAULT"]["transport_url"])
    broker = amqp.Connection(f"{url.host}:{url.port}", url.username, url.password, virtual_host=vhost)
    with contextlib.suppress(amqp.NotAllowed), broker:
        return True
    return False


def test_a_server_lives_and_dies_with_the_openstack_client(cloud):
    create = "server create --image demo --flavor m1.tiny --network private --wait vm1"
    server = cloud.openstack_json(*create.split())
    host = cloud.hosts[server["OS-EXT-SRV-ATTR:host"]]
    assert server["status"] == "ACTIVE"
    assert "GUEST-READY" in cloud.openstack("console", "log", "show", "vm1")
    (held,) = cloud.openstack_json("resource", "provider", "allocation", "show", server["id"])
    assert held["resource_provider"] == cloud.providers()[host.name]
    assert held["resources"] == {"VCPU": 1, "MEMORY_MB": 512, "DISK_GB": 1}
    cloud.openstack("server", "delete", "--wait", "vm1")
    assert (host.guests(), cloud.allocations(server["id"])) == ({}, {})


def test_pids_names_each_real_process(cloud):
    children = {child.pid: child for child in psutil.Process(cloud.process.pid).children()}
    named = {path.name: children.pop(cloud.pid(path.name)) for path in (cloud.dir / "pids").iterdir()}
    assert not children
    assert set(named) == {*DAEMONS, "mariadb", "rabbitmq", "epmd"}
    for name in DAEMONS:
        assert str(cloud.config_file(name)) in named[name].cmdline()
    for name in ("mariadb", "rabbitmq", "api", "placement"):
        assert ("127.0.0.1", cloud.ports[name]) in listening([named[name]])


def test_it_binds_only_loopback_and_lists_each_port(cloud):
    assert listening(cloud.children()) == {("127.0.0.1", port) for port in cloud.ports.values()}
    assert all(0 <= port - cloud.port < 20 for name, port in cloud.ports.items() if "-" not in name)


def test_a_guests_metadata_and_console_are_served_by_daemons_with_few_privileges(cloud):
    server = cloud.demo.boot()
    meta = metadata_service(cloud).read("/openstack/latest/meta_data.json", headers=headers_for(cloud, server))
    assert meta["uuid"] == server["id"]
    for status in (200, 409):
        headers = headers_for(cloud, server)
        metadata_service(cloud).post("/openstack/latest/password", data=b"QQ==", headers=headers, expect=status)
    with open_console(url := console_url(cloud.demo, server["id"])) as console:
        read_until(console, server["id"].encode())
    cloud.demo.delete(server["id"])
    assert status_of(url) == 403
    cloud.assert_consistent()


def test_the_daemons_have_exactly_the_grants_of_the_install_guide(cloud):
    def words(grant):
        """The server quotes names, spells ALL out, and lists columns in an order of its own."""
        return sorted(re.findall(r"[\w.*]+", grant.partition("@")[0].replace("`", "").replace(" PRIVILEGES", "")))

    held = [grant for daemon in GRANTS for (grant,) in query(cloud, daemon, "SHOW GRANTS")]
    assert sorted(words(grant) for grant in held if "USAGE" not in grant) == sorted(map(words, guides_grants()))


def test_each_database_user_reaches_only_its_own_database(cloud):
    assert query(cloud, "cell1", "SELECT COUNT(*) FROM hosts") == ((2,),)
    assert query(cloud, "scheduler", "SELECT COUNT(*) FROM hosts") == ((4,),)
    for daemon, statement in [
        ("cell1", "SELECT * FROM api.servers"),
        ("cell1", "SELECT * FROM cell2.hosts"),
        ("conductor", "SELECT * FROM cell1.hosts"),
        ("api", "SELECT * FROM cell1.hosts"),
        ("metadata", "DELETE FROM passwords"),
        ("metadata", "UPDATE servers SET name = ''"),
        *((daemon, "DELETE FROM claims") for daemon in ("scheduler", "metadata", "console", "images")),
    ]:
        with pytest.raises(pymysql.OperationalError, match="command denied"):
            query(cloud, daemon, statement)


@pytest.mark.parametrize(("daemon", "own"), [("cell1", "cell1"), ("host2", "cell2"), ("api", "top")])
def test_each_bus_user_reaches_only_its_own_vhost(cloud, daemon, own):
    assert [vhost for vhost in ("top", "cell1", "cell2") if opens(cloud, daemon, vhost)] == [own]


@pytest.mark.parametrize(
    ("program", "daemon", "reason"),
    [("wharfinger-cell", "cell1", "names the top bus"), ("wharfinger-compute", "host1", "must have the user host.")],
)
def test_a_cell_or_host_that_is_given_the_top_bus_refuses_it(cloud, tmp_path, program, daemon, reason):
    top = cloud.config("api")["DEFAULT"]["transport_url"]
    (tmp_path / "top.conf").write_text(
        f"{BESIDE_THE_FIRST}[DEFAULT]\ntransport_url = {top}\n"
        f"state_path = {tmp_path}\nlog_dir = {tmp_path}\n[fake]\npath = {tmp_path}"
    )
    done = run_script(program, "--config-file", cloud.config_file(daemon), "--config-file", tmp_path / "top.conf")
    assert f"[DEFAULT] transport_url {reason}" in refusal(done, 78)


def test_a_wrong_password_is_waited_out_and_told_without_showing_it(cloud, tmp_path):
    def spoiled(url):
        return sa.make_url(url).set(password="hunter2").render_as_string(hide_password=False)

    good, log = cloud.config("conductor"), tmp_path / "log"
    (tmp_path / "bad.conf").write_text(
        f"{BESIDE_THE_FIRST}[DEFAULT]\ndebug = true\ntransport_url = {spoiled(good['DEFAULT']['transport_url'])}\n"
        f"[api_database]\nconnection = {spoiled(good['api_database']['connection'])}"
    )
    files = [f"--config-file={path}" for path in (cloud.config_file("conductor"), tmp_path / "bad.conf")]
    with spawn([script("wharfinger-conductor"), *files], log) as conductor:
        try:
            until(lambda: "ACCESS_REFUSED" in log.read_text() and "Access denied" in log.read_text())
        finally:
            conductor.terminate()
    assert conductor.returncode == 0
    assert not re.search("hunter2|Traceback", log.read_text())


@pytest.mark.parametrize(
    "victim", ["services", "api", "placement", "scheduler", "conductor", "cell1", "host1", "rabbitmq", "mariadb"]
)
def test_kill_9_during_a_burst_loses_no_server_and_leaks_nothing(cloud, victim):
    others = {name: cloud.pid(name) for name in DAEMONS if name != victim}
    survives(cloud, lambda: cloud.kill(victim))
    assert {name: cloud.pid(name) for name in others} == others


def test_a_silent_host_is_down_until_it_answers_again(cloud):
    with cloud.paused("host3"):
        until(lambda: cloud.host_states() == dict.fromkeys(HOSTS, "up") | {"host3": "down"})
    until(lambda: cloud.host_states()["host3"] == "up")


def test_a_users_secrets_reach_no_debug_log(cloud):
    password, user_data = "open-sesame", base64.b64encode(b"the secret in the user data").decode()
    server_id = cloud.admin.boot(adminPass=password, user_data=user_data, config_drive=True)["id"]
    cloud.admin.act(server_id, "rebuild", {"imageRef": cloud.admin.image_id, "adminPass": f"{password}-again"})
    host = cloud.admin.wait_for(server_id, "ACTIVE")["OS-EXT-SRV-ATTR:host"]
    cloud.admin.delete(server_id)
    cloud.assert_consistent()
    # The logs do cover this server, and at the level that shows most.
    for daemon in ("api", "conductor", host):
        assert server_id in cloud.log_file(daemon).read_text(), daemon
    assert " DEBUG " in cloud.log_file("api").read_text()
    assert not [secret for secret in (password, user_data, "secret in the user data") if secret in cloud.logs()]
