"""A cloud whose MariaDB and RabbitMQ speak only TLS, and `wharfinger check` against it."""

import contextlib
import dataclasses
import re
import socket
import sys

import pytest

from harness import free_ports, script, until
from harness.cloud import require_backends
from harness.machine import spawn
from harness.site import FILES, Site
from tests.daemons.helpers import KINDS, Checked, Manager
from tests.support.watching import secrets_of
from wharfinger.standalone.layout import ADDRESS
from wharfinger.standalone.mariadb import MariaDB
from wharfinger.standalone.rabbitmq import RabbitMQ

pytestmark = [pytest.mark.real, pytest.mark.slow]


def tls_backends(folder):
    class Broker(RabbitMQ):
        def _command(self):
            command = super()._command()
            files = {"cacertfile": "ca-cert", "certfile": "server-cert", "keyfile": "server-key"}
            options = "".join(f'{{{option}, "{folder}/{name}.pem"}}, ' for option, name in files.items())
            options += "{verify, verify_peer}, {fail_if_no_peer_cert, true}"
            path = self._home / "rabbitmq.config"
            tls = f"{{ssl_options, [{options}]}}, {{tcp_listeners, []}}, {{ssl_listeners"
            path.write_text(path.read_text().replace("{tcp_listeners", tls))
            return command

    class Database(MariaDB):
        def _command(self):
            command = super()._command()
            files = f"--ssl-cert={folder}/server-cert.pem", f"--ssl-key={folder}/server-key.pem"
            return dataclasses.replace(command, argv=[*command.argv, *files, "--require-secure-transport"])

        def answers(self):
            with contextlib.suppress(OSError), socket.create_connection((ADDRESS, self._port), 5) as connection:
                return bool(connection.recv(1))

    return Broker, Database


@pytest.fixture(scope="module")
def site(tmp_path_factory, certificates):
    require_backends()
    with contextlib.ExitStack() as stack:
        site = Site(tmp_path_factory.mktemp("site"), stack)
        for name in FILES.values():
            path = site.cloud.config_file(name)
            path.write_text(
                re.sub("(?m)^connection = .*", rf"\g<0>?ssl_ca={certificates}/ca-cert.pem", path.read_text())
            )
        # The check asks a running host there.
        with site.cloud.config_file("host1").open("a") as file:
            file.write(f"[monitoring]\nport = {stack.enter_context(free_ports())}\n")
        site.cloud.configure(
            f"[DEFAULT]\ndebug = true\n[oslo_messaging_rabbit]\nssl = true\nssl_ca_file = {certificates}/ca-cert.pem\n"
            f"ssl_cert_file = {certificates}/client-cert.pem\nssl_key_file = {certificates}/client-key.pem\n"
        )
        stack.enter_context(site.backends(*tls_backends(certificates)))
        assert "has no tables" in Checked("cell", site.arguments("cell")).failures["database"]
        site.set_up_databases()
        site.start("services", sys.executable, "-P", "-m", "wharfinger.standalone.services")
        managers = {kind: stack.enter_context(Manager()) for kind in KINDS}
        for kind, manager in managers.items():
            site.start(kind, env=manager.env)
        until(lambda: all("READY=1" in manager.heard() for manager in managers.values()))
        until(lambda: "has started" in site.log("services") and site.cloud.host_states() == {"host1": "up"})
        yield site


def test_a_server_boots_and_each_daemons_log_has_the_request_id(site):
    admin = site.cloud.admin
    flavor = {"id": "1", "name": "m1.tiny", "vcpus": 1, "ram": 512, "disk": 1}
    admin.compute.post("/flavors", {"flavor": flavor}, expect=200)
    secrets = {"user_data": "c2VjcmV0IHVzZXIgZGF0YQ==", "adminPass": "a-chosen-password"}
    created = admin.compute.post("/servers", admin.server_body(**secrets), expect=202)
    admin.wait_for(created.json()["server"]["id"], "ACTIVE")
    request_id = created.headers["X-OpenStack-Request-ID"]
    until(
        lambda: (
            {kind for kind in KINDS if request_id not in site.log(kind)}
            == {"placement", "metadata", "console", "images"}
        )
    )
    assert not [secret for secret in (*secrets.values(), *secrets_of(site.cloud)) if secret in site.cloud.logs()]


@pytest.mark.parametrize("kind", KINDS)
def test_a_working_daemon_passes_its_check(site, kind):
    def passes():
        checked = Checked(kind, site.arguments(kind))
        assert checked.passed, checked.text
        # The built-in image service also accepts the role `service`, which Glance does not.
        assert kind != "images" or "needs the role admin" in checked.warnings.pop("gateway"), checked.text
        # The running daemon has its ports.
        assert checked.warnings.keys() <= {"address", "monitoring", "novnc"}, checked.text
        return checked

    said = until(passes).ok
    assert all("over TLS." in said[subject] for subject in said.keys() & {"database", "bus", "cells"})
    assert kind != "compute" or "and reaches its hypervisor" in said["driver"]
    assert kind != "conductor" or "cell1: wharfinger-cell answers." in said["cells"]


@pytest.mark.parametrize(
    ("kind", "extra", "subject", "complaint"),
    [
        ("cell", "[DEFAULT]\ntransport_url = {top_bus}", "bus", "This is the top bus"),
        ("cell", "[DEFAULT]\ntransport_url = {bus}x", "bus", "refuses the user cell1 on the vhost cell1x"),
        ("cell", "[DEFAULT]\ntransport_url = {wrong_password}", "bus", "refuses the user cell1"),
        ("cell", "[DEFAULT]\ntransport_url = {bus_by_name}", "bus", "not valid for 'localhost'"),
        ("cell", "[oslo_messaging_rabbit]\nssl_ca_file = {others}/ca-cert.pem", "bus", "TLS with"),
        ("cell", "[oslo_messaging_rabbit]\nssl = false\nssl_ca_file =\nssl_cert_file =", "bus", "without TLS"),
        ("cell", "[database]\nconnection = {database}?ssl_ca={others}/ca-cert.pem", "database", "verify failed"),
        ("cell", "[database]\nconnection = {database_by_name}?ssl_ca={ours}/ca-cert.pem", "database", "not valid for"),
        ("cell", "[database]\nconnection = {database}x", "database", "Access denied"),
        ("conductor", "[notifications]\nenabled = true\ntransport_url = {bus}x", "notifications", "refuses the user"),
        ("placement", "[api_database]\nconnection = {read_only}", "database", "must be able to write"),
    ],
)
def test_a_fault_is_named(site, tmp_path, certificates, other_certificates, kind, extra, subject, complaint):
    plan = site.plan
    bus, database = plan.bus_url("cell1"), plan.database_url("cell1")
    urls = {
        "bus": bus,
        "database": database,
        "top_bus": plan.bus_url("api"),
        "read_only": plan.database_url("scheduler"),
    }
    urls |= {f"{name}_by_name": urls[name].replace(ADDRESS, "localhost") for name in ("bus", "database")}
    text = extra.format(ours=certificates, others=other_certificates, wrong_password=bus.replace("@", "x@"), **urls)
    (tmp_path / "extra.conf").write_text(text)
    checked = Checked(kind, [*site.arguments(kind), f"--config-dir={tmp_path}"])
    assert complaint in checked.failures.get(subject, ""), checked.text
    assert not [secret for secret in secrets_of(site.cloud) if secret in checked.text]


def test_a_daemon_refuses_a_broker_whose_certificate_names_another(site, tmp_path):
    """The check logs in by itself, so it does not show that oslo.messaging verifies too."""
    url = site.plan.bus_url("cell1").replace(ADDRESS, "localhost")
    (tmp_path / "extra.conf").write_text(f"[DEFAULT]\ntransport_url = {url}")
    daemon = spawn([script("wharfinger-cell"), *site.arguments("cell"), f"--config-dir={tmp_path}"], tmp_path / "log")
    try:
        until(lambda: "not valid for 'localhost'" in (tmp_path / "log").read_text())
    finally:
        daemon.kill()
        daemon.wait()
