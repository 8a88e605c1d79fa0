"""The manual's layout for high availability, on loopback: Galera behind HAProxy, and a cluster of RabbitMQ.

`python -m tests.distributed.clusters PORT up ...` is `wharfinger up`, with these in the place of its single servers.
They take twenty ports from PORT on.
"""

import configparser
import contextlib
import dataclasses
import functools
import json
import os
import pwd
import re
import shutil
import sys
import tempfile
import uuid
from pathlib import Path

import pymysql

from harness import Cloud, free_ports
from harness.frozen_replica import as_administrator
from harness.machine import missing, require_programs, spawn
from wharfinger.cli.main import main
from wharfinger.standalone import distributed, mariadb, rabbitmq
from wharfinger.standalone.layout import ADDRESS
from wharfinger.standalone.supervisor import Command, Program, find_program

ROOT = Path(__file__).parents[2]
NODES = (1, 2, 3)
PORT_KINDS = ("mariadb", "galera", "increments", "state", "rabbitmq", "erlang")
# As systemd's unit does, it first asks how far the node had come, so that the others need send only the rest.
RECOVER_AND_RUN = """
position=$("$@" --wsrep-recover 2>&1 | sed -n 's/.*WSREP: Recovered position: //p')
exec "$@" --wsrep-start-position="$position"
"""


def from_manual(path):
    """The text that the manual gives for a file."""
    manual = (ROOT / "docs/operator/high-availability.md").read_text()
    return re.search(rf"^# {re.escape(path)}\n(.*?)^```", manual, re.MULTILINE | re.DOTALL)[1]


def galera_settings():
    parser = configparser.ConfigParser()
    parser.read_string(from_manual("/etc/mysql/mariadb.conf.d/60-galera.cnf"))
    return dict(parser["galera"])


def require_galera():
    require_programs("haproxy", "rsync", "wsrep_sst_rsync")
    if not Path(galera_settings()["wsrep_provider"]).exists():
        missing("Galera is missing. On Debian or Ubuntu it comes with the package galera-4.")


def node_ports(first):
    names = [f"{kind}-{node}" for kind in PORT_KINDS for node in NODES]
    return {name: first + offset for offset, name in enumerate(names)}


class GaleraNode(mariadb.MariaDB):
    def __init__(self, home, node, ports, accounts):
        super().__init__(home, ports[f"mariadb-{node}"], accounts)
        self.home, self.node, self.ports = home, node, ports
        self.is_founder = node == NODES[0]
        self.program = Program(f"mariadb-{node}", self._command, grace_seconds=0)

    def _command(self):
        def address(kind, node=self.node):
            return f"{ADDRESS}:{self.ports[f'{kind}-{node}']}"

        listeners = f"gmcast.listen_addr=tcp://{address('galera')};ist.recv_addr={address('increments')}"
        settings = galera_settings() | {
            "wsrep_cluster_address": "gcomm://" + ",".join(address("galera", node) for node in NODES),
            "wsrep_node_address": address("galera"),
            "wsrep_node_name": f"ctl{self.node}",
            "wsrep_sst_receive_address": address("state"),
            "wsrep_provider_options": f"{listeners};gcache.size=32M",
            "bind_address": ADDRESS,
        }
        plain = super()._command()
        argv = [*plain.argv, *(f"--{name}={value}" for name, value in settings.items())]
        founding, self.is_founder = self.is_founder, False
        argv = [*argv, "--wsrep-new-cluster"] if founding else ["sh", "-c", RECOVER_AND_RUN, "sh", *argv]
        return dataclasses.replace(plain, argv=argv, identity=self._drop_root())

    def _drop_root(self):
        """A node that joins takes its state through rsync's daemon, which does not write as root."""
        if os.geteuid():
            return None
        nobody = pwd.getpwnam("nobody")
        for path in (self.home.parent, self.home, *self.home.rglob("*")):
            os.chown(path, nobody.pw_uid, nobody.pw_gid, follow_symlinks=False)
        return nobody.pw_uid, nobody.pw_gid


class Galera:
    """Its `program` is the HAProxy. The nodes start in `install`, and end with the stack."""

    def __init__(self, stack, ports, home, port, accounts):
        self._stack, self._ports, self._home, self._port, self._account = stack, ports, home, port, accounts[-1]
        # The cloud's own folder is closed to other users.
        shared = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="wharfinger-galera-")))
        self.nodes = [GaleraNode(shared / f"mariadb-{node}", node, ports, accounts) for node in NODES]
        self.program = Program("haproxy", self._proxy_command, grace_seconds=0)

    def install(self, supervisor):
        self._home.mkdir()
        self.nodes[0].install(supervisor)
        for node in self.nodes[1:]:
            shutil.copytree(self.nodes[0].home, node.home)
        for node in self.nodes:
            (self._home / node.home.name).symlink_to(node.home)
            self._stack.enter_context(supervisor.running(node.program))
            port = self._ports[node.program.name]
            supervisor.wait_until(lambda port=port: None if is_synced(self._account, port) else "Galera")
        with as_administrator(self.nodes[0].home) as cursor:
            cursor.execute(from_manual("mariadb"))

    def answers(self):
        return is_synced(self._account, self._port)

    def _proxy_command(self):
        text = from_manual("/etc/haproxy/haproxy.cfg").replace("127.0.0.1:3307", f"{ADDRESS}:{self._port}")
        for node in NODES:
            text = text.replace(f"ctl{node}:3306", f"{ADDRESS}:{self._ports[f'mariadb-{node}']}")
        (self._home / "haproxy.cfg").write_text(text)
        return Command([find_program("haproxy", "haproxy"), "-db", "-f", "haproxy.cfg"], cwd=self._home)


def galera_status(account, port):
    login = {"host": ADDRESS, "port": port, "user": account.user, "password": account.password}
    with (
        contextlib.suppress(pymysql.MySQLError),
        pymysql.connect(**login, read_timeout=5, ssl_disabled=True) as connection,
        connection.cursor() as cursor,
    ):
        cursor.execute("SHOW STATUS LIKE 'wsrep%'")
        return dict(cursor.fetchall())
    return {}


def is_synced(account, port):
    return galera_status(account, port).get("wsrep_local_state_comment") == "Synced"


class BrokerNode(rabbitmq.RabbitMQ):
    """Unlike the single broker, it keeps its store through a restart, as a member of a cluster must."""

    def __init__(self, home, node, cookie, ports, epmd_listener, accounts):
        super().__init__(home, ports, epmd_listener, accounts)
        self.node, self.cookie = node, cookie
        self.program = Program(f"rabbitmq-{node}", self._command, 0)

    def _command(self):
        if not self._home.exists():
            self._home.mkdir(mode=0o700, parents=True)
            (self._home / ".erlang.cookie").write_text(self.cookie)
            (self._home / ".erlang.cookie").chmod(0o400)
            (self._home / "plugins").write_text("[].\n")
            (self._home / "definitions.json").write_text(json.dumps(rabbitmq._definitions(self._accounts)))
            settings = re.sub(r"rabbit@(ctl\d)", r"\1@localhost", from_manual("/etc/rabbitmq/rabbitmq.conf"))
            settings += f"listeners.tcp.1 = {ADDRESS}:{self._ports['rabbitmq']}\n"
            settings += f"load_definitions = {rabbitmq.HOME}/definitions.json\n"
            (self._home / "rabbitmq.conf").write_text(settings)
        own = {
            "RABBITMQ_NODENAME": f"ctl{self.node}@localhost",
            "RABBITMQ_CONFIG_FILE": f"{rabbitmq.HOME}/rabbitmq.conf",
        }
        return Command([self._server], env=self._environment() | own, cwd=self._home)


class Brokers:
    def __init__(self, ports, home, fixed_ports, epmd_listener, accounts):
        def ports_of(node):
            return {"epmd": fixed_ports["epmd"], **{kind: ports[f"{kind}-{node}"] for kind in ("rabbitmq", "erlang")}}

        cookie = uuid.uuid4().hex
        self.nodes = [BrokerNode(home / f"ctl{n}", n, cookie, ports_of(n), epmd_listener, accounts) for n in NODES]
        self.programs = (self.nodes[0].programs[0], *(node.program for node in self.nodes))

    def answers(self):
        return all(node.answers() for node in self.nodes)


def _cluster_url(ports, account):
    brokers = (f"{account.user}:{account.password}@{ADDRESS}:{ports[f'rabbitmq-{node}']}" for node in NODES)
    return f"rabbit://{','.join(brokers)}/{account.vhost}"


class ClusteredCloud(Cloud):
    """It runs once. `pids` has mariadb-1, rabbitmq-1 and so on."""

    def __init__(self, folder, *arguments, config=""):
        require_galera()
        super().__init__(folder, *arguments, config=config + from_manual("/etc/wharfinger/wharfinger-*.conf"))
        self._first_node_port = self._stack.enter_context(free_ports())

    def launch(self, arguments=None):
        up = ["up", "--dir", self.dir, "--port", self.port, *self.arguments]
        self._output.write_text("")
        self.process = spawn([sys.executable, "-m", __name__, self._first_node_port, *up], self._output, cwd=ROOT)
        return self.process

    @property
    def ports(self):
        return super().ports | node_ports(self._first_node_port)


def _start(ports, start, plan, admin_project_id, listeners, stack, supervisor):
    distributed.MariaDB = functools.partial(Galera, stack, ports)
    distributed.RabbitMQ = functools.partial(Brokers, ports)
    return start(plan, admin_project_id, listeners, stack, supervisor)


if __name__ == "__main__":
    chosen = node_ports(int(sys.argv.pop(1)))
    distributed.start = functools.partial(_start, chosen, distributed.start)
    rabbitmq.Account.url = lambda account, port: _cluster_url(chosen, account)
    main()
