"""The real heat-api and heat-engine, on their own MariaDB and RabbitMQ, for the users of a `wharfinger up`."""

import configparser
import contextlib
import secrets
import socket

import requests

from harness import Client, until
from harness.cloud import require_backends
from harness.databases import supervisor_in
from harness.machine import environment, free_ports
from harness.venvs import cached_venv
from wharfinger.standalone import mariadb, rabbitmq
from wharfinger.standalone.layout import ADDRESS
from wharfinger.standalone.supervisor import Command, Program

SECONDS = 600
# Heat would read gunicorn's arguments as its own.
SERVE = "import sys; from gunicorn.app.wsgiapp import WSGIApplication as App; app = App(); del sys.argv[1:]; app.run()"


class Stack:
    def __init__(self, client, login, template):
        self._client = client
        self._template = template
        # The built-in identity service has no trusts, so Heat stores the user's password instead.
        self._headers = {"X-Auth-User": login["username"], "X-Auth-Key": login["password"]}
        self._path = None

    def create(self, **parameters):
        body = {"stack_name": "stack", "template": self._template, "parameters": parameters}
        made = self._client.post("/stacks", body, headers=self._headers, timeout=SECONDS, expect=201).json()["stack"]
        self._path = f"/stacks/stack/{made['id']}"
        return self._wait()

    def update(self, **parameters):
        before = self._show()["updated_time"]
        body = {"template": self._template, "parameters": parameters}
        self._client.patch(self._path, body, headers=self._headers, timeout=SECONDS, expect=202)
        until(lambda: self._show()["updated_time"] != before, SECONDS, interval=1)
        return self._wait()

    def delete(self):
        self._client.delete(self._path, headers=self._headers, expect=204)
        until(lambda: self._show()["stack_status"].startswith("DELETE"), SECONDS, interval=1)
        return self._wait()

    def resources(self):
        listed = self._client.read(f"{self._path}/resources")["resources"]
        return {each["resource_name"]: each["physical_resource_id"] for each in listed}

    def _show(self):
        return self._client.read(f"{self._path}?resolve_outputs=false")["stack"]

    def _wait(self):
        """Returns the stack's final status, and the reason for it."""
        until(lambda: not self._show()["stack_status"].endswith("IN_PROGRESS"), SECONDS, interval=1)
        shown = self._show()
        return shown["stack_status"], shown["stack_status_reason"]


@contextlib.contextmanager
def running(cloud, folder):
    """Yields the demo user's client of Heat's API. The logs are in `folder`."""
    require_backends()
    venv = cached_venv("heat", ["openstack-heat==27.*", "gunicorn", "PyMySQL"])
    supervisor, password = supervisor_in(folder), secrets.token_hex(8)
    with free_ports() as first:
        ports = {name: first + offset for offset, name in enumerate(("api", "db", "rabbitmq", "epmd", "erlang"))}
        owner, bus_user = mariadb.Account("heat", password, "heat"), rabbitmq.Account("heat", password, "heat")
        _configure(folder, cloud, venv, owner.url(ports["db"]), bus_user.url(ports["rabbitmq"]))
        database = mariadb.MariaDB(folder / "mariadb", ports["db"], [owner])
        database.install(supervisor)

        def command(program, *arguments):
            return Command([venv / "bin" / program, *arguments], environment(HOME=str(folder)), cwd=folder)

        with contextlib.ExitStack() as stack:
            epmd = stack.enter_context(socket.create_server((ADDRESS, ports["epmd"])))
            broker = rabbitmq.RabbitMQ(folder / "rabbitmq", ports, epmd, [bus_user])
            stack.enter_context(supervisor.running(*broker.programs, database.program))
            supervisor.wait_until(lambda: None if database.answers() else "mariadb")
            supervisor.run("heat-manage", command("heat-manage", "db_sync"))
            supervisor.wait_until(lambda: None if broker.answers() else "rabbitmq")
            address = f"{ADDRESS}:{ports['api']}"
            options = f"--bind={address}", "--threads=4", "--timeout=0", "heat.wsgi.api:application"
            api = Program("heat-api", lambda: command("python", "-c", SERVE, *options), 0)
            stack.enter_context(supervisor.running(Program("heat-engine", lambda: command("heat-engine"), 0), api))
            client = Client(f"http://{address}/v1/{cloud.demo.project_id}", cloud.demo.token)
            supervisor.wait_until(lambda: None if _answers(client) else "heat")
            yield client


def _answers(client):
    with contextlib.suppress(requests.RequestException):
        return client.get("/stacks", timeout=5).ok
    return False


def _configure(folder, cloud, venv, database_url, bus_url):
    parser = configparser.ConfigParser(interpolation=None, default_section="none")
    parser["DEFAULT"] = {
        "transport_url": bus_url,
        "auth_encryption_key": secrets.token_hex(16),
        "deferred_auth_method": "password",
        "num_engine_workers": "1",
    }
    parser["database"] = {"connection": database_url}
    parser["keystone_authtoken"] = cloud.config("api")["keystone_authtoken"]
    parser["paste_deploy"] = {"api_paste_config": str(venv / "etc/heat/api-paste.ini")}
    (folder / ".heat").mkdir()
    with (folder / ".heat/heat.conf").open("w") as file:
        parser.write(file)
