"""With all that one host holds, on a real broker: each thing that it must not do is refused, and changes nothing."""

import contextlib
import os
import signal
import subprocess
import uuid
from urllib.parse import urlsplit

import amqp
import msgspec
import pytest

from harness import Cloud, run_script, until
from tests.cli.test_manage import manage_with, said
from tests.scenarios import steps
from tests.support.watching import refusal
from wharfinger.apidb.hosts.nodes import load_sites
from wharfinger.apidb.schema.tables import CLAIMS
from wharfinger.cli.rabbitmqctl import Rabbitmqctl
from wharfinger.common.bus import host_access, rabbit
from wharfinger.common.bus.broker_users import BrokerUser
from wharfinger.common.bus.interface import CELL, REPORTS, UPWARD, host_topic
from wharfinger.common.config import loading
from wharfinger.common.model import HostDescription, Inventory, Node, Power
from wharfinger.common.protocol.directions import encode
from wharfinger.common.protocol.messages import Heartbeat, HostKeys, HostSnapshot, Outcome, Report
from wharfinger.common.protocol.signing import Signer
from wharfinger.compute import identity

pytestmark = pytest.mark.real


@pytest.fixture(scope="module")
def cloud(tmp_path_factory):
    with Cloud(tmp_path_factory.mktemp("access") / "cloud", "--distributed", "--hosts", 2) as started:
        yield started


@pytest.fixture(scope="module")
def victim(cloud):
    """A server on host2. The tests use the credentials of host1."""
    return steps.boot_on(cloud, "host2")


def host_id(cloud, host):
    return cloud.config(host)["enrolment"]["host_id"]


def login(cloud, daemon="host1"):
    url = urlsplit(cloud.config(daemon)["DEFAULT"]["transport_url"])
    address = f"{url.hostname}:{url.port}"
    return amqp.Connection(address, url.username, url.password, virtual_host=url.path[1:], confirm_publish=True)


def assert_untouched(cloud, server_id):
    assert cloud.admin.server(server_id)["status"] == "ACTIVE"
    cloud.admin.act(server_id, "os-getConsoleOutput", {}, expect=200)
    cloud.admin.act(server_id, "reboot", {"type": "HARD"})
    steps.wait_until_on(cloud, server_id, "host2")


def test_the_broker_refuses_it_every_queue_and_exchange_of_another(cloud, victim):
    own, other = (host_topic(host_id(cloud, host)) for host in ("host1", "host2"))
    queues = [other, REPORTS, f"{REPORTS}.cell1", CELL, f"{CELL}.cell1", UPWARD]
    exchanges = ["wharfinger", other, f"{other}_fanout", "cell_fanout", "reports_fanout", "amq.topic", "amq.fanout"]
    mine, message = f"{own}.test", amqp.Message("{}")
    attempts = [
        *((verb, name) for name in queues for verb in ("basic_get", "basic_consume", "queue_purge", "queue_delete")),
        *(("queue_declare", name) for name in (*queues, "", host_topic(str(uuid.uuid4())))),
        *(("queue_bind", name, own, "key") for name in queues),
        *(("queue_unbind", name, host_access.REPORTS_EXCHANGE, name) for name in queues),
        *(("basic_publish", message, exchange, other) for exchange in ("", *exchanges)),
    ]
    for exchange in (*exchanges, host_access.REPORTS_EXCHANGE):
        attempts += [("queue_bind", mine, exchange, "#"), ("exchange_bind", own, exchange, "#")]
        attempts += [("exchange_delete", exchange)]
    with login(cloud) as connection:
        connection.channel().queue_declare(mine, exclusive=True)
        for verb, *arguments in attempts:
            with pytest.raises(amqp.AccessRefused):
                getattr(connection.channel(), verb)(*arguments)
        # The broker itself must not carry a message onwards for it.
        for exchange in ("", *exchanges):
            with pytest.raises(amqp.AccessRefused):
                connection.channel().queue_declare(f"{mine}2", arguments={"x-dead-letter-exchange": exchange})
        for exchange in exchanges:
            with pytest.raises(amqp.AccessRefused):
                connection.channel().exchange_declare(mine, "topic", arguments={"alternate-exchange": exchange})
    assert_untouched(cloud, victim)


def test_the_one_shared_exchange_reaches_only_the_cells_queues_for_hosts(cloud):
    keys = [host_topic(host_id(cloud, "host2")), CELL, f"{CELL}.cell1", UPWARD, "#", ""]
    with login(cloud) as connection:
        channel, returned = connection.channel(), []
        channel.events["basic_return"].add(lambda error, exchange, key, message: returned.append(key))
        for key in keys:
            message = amqp.Message("{}", application_headers={"CC": keys})
            channel.basic_publish(message, host_access.REPORTS_EXCHANGE, key, mandatory=True)
    assert returned == keys


@contextlib.contextmanager
def bus_of_host1(cloud):
    conf = loading.load("test", ["--config-file=/dev/null"], rabbit.register)
    with contextlib.closing(rabbit.RabbitBus(conf, cloud.config("host1")["DEFAULT"]["transport_url"])) as bus:
        yield bus


def forgeries(cloud, message):
    """Every way in which host1 can wrap a message of host2."""
    signer = Signer(**cloud.config("host1")["enrolment"])
    signed = signer.sign(encode([message]))
    own_key = HostKeys({message.host_id: signer.public_key})
    disguised = msgspec.structs.replace(signed, host_id=message.host_id)
    return [own_key, signer.sign(encode([own_key])), message, signed, disguised]


def test_it_cannot_report_for_another_host(cloud, victim):
    with contextlib.closing(cloud.api_database()) as database:
        (claim,) = database.read(lambda db: CLAIMS.having(db, "server_id", [victim]))
    about = {"claim_id": claim.id, "server_id": victim, "epoch": claim.order.epoch, "serial": 10**6}
    stopped = Report(host_id=claim.host_id, outcome=Outcome.DONE, power=Power.STOPPED, **about)
    with bus_of_host1(cloud) as bus:
        bus.cast(REPORTS, forgeries(cloud, stopped))
        until(lambda: "it speaks for another host" in cloud.log_file("cell1").read_text())
    assert_untouched(cloud, victim)
    cloud.assert_consistent()


@pytest.mark.slow
def test_it_cannot_hide_the_death_of_another_host(cloud):
    heartbeat = Heartbeat(host_id=host_id(cloud, "host2"), description_digest=0, guests_digest=0)
    with bus_of_host1(cloud) as bus, cloud.paused("host2"):
        until(
            lambda: bus.cast(REPORTS, forgeries(cloud, heartbeat)) or cloud.host_states()["host2"] == "down", interval=1
        )
    until(lambda: cloud.host_states()["host2"] == "up")


@pytest.mark.slow
def test_it_cannot_claim_the_node_of_another_host(cloud, victim):
    signer, known = Signer(**cloud.config("host1")["enrolment"]), identity.read(cloud.hosts["host1"].folder / "state")
    node = Node(
        id=cloud.providers()["host2"], name="host2", hypervisor_type="fake", inventory={"VCPU": Inventory(total=1)}
    )
    claimed = HostDescription(name="host1", nodes=(node,), boot_id="false", installation_id=known.installation_id)
    snapshot = HostSnapshot(host_id=signer.host_id, description=claimed, reports=())
    with contextlib.closing(cloud.api_database()) as database, bus_of_host1(cloud) as bus, cloud.paused("host1"):
        before = cloud.admin.placement.read(f"/resource_providers/{node.id}/inventories")["inventories"]
        bus.cast(REPORTS, [signer.sign(encode([snapshot]))])
        until(lambda: "false" in {site.boot_id for site in database.read(load_sites).values()})
        assert database.read(load_sites)[node.id].host == "host2"
        assert cloud.admin.placement.read(f"/resource_providers/{node.id}/inventories")["inventories"] == before
        assert_untouched(cloud, victim)
    until(lambda: cloud.host_states()["host1"] == "up")


def test_a_queue_that_refuses_its_orders_costs_no_other_host_one(cloud, caplog):
    conf = loading.load("test", ["--config-file=/dev/null"], rabbit.register)
    refusing, other = (f"{host_topic(host_id(cloud, 'host1'))}.{name}" for name in ("refusing", "other"))
    with (
        login(cloud) as connection,
        contextlib.closing(rabbit.RabbitBus(conf, cloud.config("cell1")["DEFAULT"]["transport_url"])) as bus,
    ):
        channel = connection.channel()
        channel.queue_declare(refusing, exclusive=True, arguments={"x-max-length": 0, "x-overflow": "reject-publish"})
        channel.queue_declare(other, exclusive=True)
        for _ in range(3):
            for topic in (refusing, other):
                bus.cast(topic, [HostKeys({})])
        received = []

        def count():
            if message := channel.basic_get(other, no_ack=True):
                received.append(message.body)
            return str(received).count("HostKeys") == 3

        until(count)
    assert "Trying again" not in caplog.text


def test_check_tells_an_enrolled_login_from_one_that_may_do_more(cloud, tmp_path):
    def check(*more):
        return run_script("wharfinger", "check", "compute", "--config-file", cloud.config_file("host1"), *more)

    assert "can reach only its own queue" in said(check())
    url = cloud.config("cell1")["DEFAULT"]["transport_url"]
    (tmp_path / "more.conf").write_text(f"[DEFAULT]\ntransport_url = {url}")
    done = check("--config-file", tmp_path / "more.conf")
    assert done.returncode == 1
    assert "may configure and write and read queues that are not its own" in done.stdout


@pytest.mark.slow
def test_one_command_revokes_a_host_and_another_enrols_it_again_with_its_guests_running(cloud, victim, tmp_path):
    manage, output = manage_with(cloud.config_file("conductor")), tmp_path / "enrolment.conf"
    broker = "--rabbitmqctl", cloud.dir / "data" / "rabbitmq" / "rabbitmqctl"
    boots = steps.boots(cloud.admin, victim)
    assert "failed" in refusal(manage("host", "enrol", "host2", "--output", output, "--rabbitmqctl", "false"))
    assert not output.exists()
    assert "issued" not in said(manage("host", "list"))

    connection = login(cloud, "host2")
    connection.connect()
    said(manage("host", "revoke", "host2", *broker))
    with pytest.raises((amqp.ConnectionForced, OSError)):
        until(lambda: connection.channel().close())
    with pytest.raises(amqp.AccessRefused):
        login(cloud, "host2").connect()
    checked = run_script("wharfinger", "check", "conductor", "--config-file", cloud.config_file("conductor"))
    assert "Not enrolled, and so not heard: host2." in checked.stdout

    # Its key is revoked too, so the login of another host does not help it.
    signer = Signer(**cloud.config("host2")["enrolment"])
    heartbeat = signer.sign(encode([Heartbeat(host_id=signer.host_id, description_digest=0, guests_digest=0)]))
    with bus_of_host1(cloud) as bus:
        until(lambda: bus.cast(REPORTS, [heartbeat]) or cloud.host_states()["host2"] == "down", interval=1)

    said(manage("host", "enrol", "host2", "--output", output, *broker))
    assert output.stat().st_mode & 0o777 == 0o600
    assert "issued" in said(manage("host", "list"))
    with cloud.config_file("host2").open("a") as file:
        file.write(output.read_text())
    os.kill(cloud.pid("host2"), signal.SIGTERM)
    until(lambda: said(manage("host", "list")).count("in-use") == 2, interval=1)
    assert steps.boots(cloud.admin, victim) == boots
    assert_untouched(cloud, victim)
    assert output.read_text().split()[-1] not in cloud.logs()


@pytest.mark.slow
@pytest.mark.parametrize("vhost", ["plain", "not plain; $HOME"])
def test_the_users_of_a_vhost_are_listed_through_a_remote_shell(cloud, vhost):
    program = cloud.dir / "data" / "rabbitmq" / "rabbitmqctl"
    for arguments in (["add_vhost", vhost], ["set_permissions", "-p", vhost, "api", "", "", ""]):
        subprocess.run([program, *arguments], check=True, capture_output=True)
    # Like ssh, it joins its arguments for a shell.
    assert Rabbitmqctl(f"""sh -c 'eval "$0 $*"' {program}""").users_of(vhost) == {"api"}


@pytest.mark.slow
def test_a_user_that_is_no_enrolled_hosts_is_named_and_a_failed_enrolment_issues_nothing(cloud, tmp_path):
    manage, output = manage_with(cloud.config_file("conductor")), tmp_path / "host9.conf"
    program = cloud.dir / "data" / "rabbitmq" / "rabbitmqctl"
    enrol = "host", "enrol", "host9", "--cell", "cell1", "--output", output, "--rabbitmqctl"
    failing = f"""sh -c '[ $1 != import_definitions ] && exec "$0" "$@"' {program}"""
    assert "host9 now has no valid credentials" in refusal(manage(*enrol, failing))
    assert not output.exists()
    assert "issued" not in said(manage("host", "list"))

    Rabbitmqctl(str(program)).add(BrokerUser("old-host", "password", "cell1"))
    for done in (manage(*enrol, program), manage("host", "revoke", "host9", "--forget", "--rabbitmqctl", program)):
        assert done.returncode == 0
        assert "also have permissions on the vhost cell1: old-host. " in done.stderr
