"""Real Keystone, Glance, Neutron and Cinder on loopback, with a MariaDB and a memcached of their own."""

import contextlib
import getpass
import grp
import hashlib
import json
import os
import shutil
import signal
import socket
import subprocess
from pathlib import Path

import pymysql
import requests

from harness import Client, free_ports, require_programs, until
from harness.databases import supervisor_in
from harness.machine import spawn
from tests.cloud import configs
from wharfinger.standalone import mariadb
from wharfinger.standalone.layout import ADDRESS

ROOT = Path(__file__).parents[2]
INSIDE = Path(__file__).with_name("inside")
CACHE = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "wharfinger")
SERVICES = ("keystone", "glance", "neutron", "cinder")
CONFIG_FILES = {name: "glance-api.conf" if name == "glance" else f"{name}.conf" for name in SERVICES}
ACCOUNT = mariadb.Account("services", configs.PASSWORD, None)
START_SECONDS = 500


class Neighbours:
    def __init__(self, folder, fake_hosts):
        self.dir = folder
        self.data = folder / "data"
        self._fake_hosts = fake_hosts
        self._processes = {}
        self.venv = Path(subprocess.check_output([ROOT / "tools/cloud-venv"], text=True).strip())

    @property
    def ports(self):
        return json.loads((self.dir / "ports.json").read_text())

    @property
    def memcached(self):
        return f"{ADDRESS}:{self.ports['memcached']}"

    def url(self, name):
        return f"http://{ADDRESS}:{self.ports[name]}"

    def database_url(self, name):
        return ACCOUNT.url(self.ports["mariadb"]) + name

    def options(self, name):
        return getattr(configs, name)(self)

    def log(self, name):
        return (self.dir / f"{name}.log").read_text(errors="replace")

    def calls(self, name, request_id):
        """The method and path of each call that the service has answered for a request of the Compute API."""
        lines = (line.partition(" ") for line in self.log(f"{name}-calls").splitlines())
        return [call for carried, _, call in lines if carried == request_id]

    def exported_to(self, volume_id):
        return sorted(path.name for path in self.dir.glob(f"exports/{volume_id}/*"))

    def forget_tokens(self):
        """Each service must then ask Keystone again."""
        with socket.create_connection((ADDRESS, self.ports["memcached"])) as cache:
            cache.sendall(b"flush_all\r\n")
            assert cache.recv(16) == b"OK\r\n"

    @contextlib.contextmanager
    def paused(self, name):
        group = int((self.dir / "pids" / name).read_text())
        os.killpg(group, signal.SIGSTOP)
        try:
            yield
        finally:
            os.killpg(group, signal.SIGCONT)

    def launch(self, stack):
        (memcached,) = require_programs("memcached", package="memcached")
        first = stack.enter_context(free_ports())
        self._supervisor = supervisor_in(self.dir)
        ports = {name: first + offset for offset, name in enumerate((*SERVICES, "mariadb", "memcached"))}
        (self.dir / "ports.json").write_text(json.dumps(ports))
        self._configure()
        cache = [memcached, "-u", getpass.getuser(), "-l", ADDRESS, "-p", ports["memcached"], "-U", 0]
        self._start(stack, "memcached", cache)
        self._lay_out_databases()
        stack.enter_context(self._database())
        for name in SERVICES:
            server = [self.venv / "bin/gunicorn", "--no-control-socket", "--bind", f"{ADDRESS}:{ports[name]}"]
            manner = ["--threads", 16, "--timeout", 600, "--graceful-timeout", 1, "--keep-alive", 3600]
            calls = [
                "--access-logfile",
                f"{name}-calls.log",
                "--access-logformat",
                "%({x-openstack-request-id}i)s %(m)s %(U)s",
            ]
            self._start(stack, name, [*server, *manner, *calls, f"launch:application('{name}')"])

    def wait_for(self, name):
        def answers():
            if self._processes[name].poll() is not None:
                raise RuntimeError(f"{name} did not start:\n{self.log(name)[-4000:]}")
            with contextlib.suppress(requests.RequestException):
                return Client(self.url(name)).get("/", timeout=5).status_code < 500

        until(answers, START_SECONDS, interval=0.3)

    def _configure(self):
        for name, file in CONFIG_FILES.items():
            (self.dir / file).write_text(configs.render(self.options(name)))
        (plugin := self.dir / "wiring-1.dist-info").mkdir()
        (plugin / "METADATA").write_text("Metadata-Version: 2.1\nName: wiring\nVersion: 1\n")
        (plugin / "entry_points.txt").write_text(configs.MECHANISM)

    def _environment(self):
        return {
            **{f"OS_{name.upper()}_CONFIG_DIR": str(self.dir) for name in SERVICES},
            "OS_NEUTRON_CONFIG_FILES": "neutron.conf",
            "OS_CINDER_DISABLE_EVENTLET_PATCHING": "true",
            "FAKE_HOSTS": str(self._fake_hosts),
            "PYTHONPATH": f"{INSIDE}:{self.dir}",
            "PYTHONDONTWRITEBYTECODE": "",
            "PYTHONWARNINGS": "ignore",
            "XDG_CACHE_HOME": str(self.dir / "cache"),
        }

    def _start(self, stack, name, command):
        self._processes[name] = process = spawn(command, self.dir / f"{name}.log", self._environment(), cwd=self.dir)
        (self.dir / "pids" / name).write_text(str(process.pid))
        stack.callback(process.wait)
        stack.callback(process.terminate)

    @contextlib.contextmanager
    def _database(self):
        server = mariadb.MariaDB(self.data / "mariadb", self.ports["mariadb"], [ACCOUNT])
        server.install(self._supervisor)
        with self._supervisor.running(server.program):
            self._supervisor.wait_until(lambda: None if server.answers() else "mariadb")
            yield

    def _lay_out_databases(self):
        """Migrating takes longer than all the rest of a start, so the result is kept for these releases."""
        releases = sorted(path.name for name in SERVICES for path in self.venv.glob(f"lib/*/*/{name}-*.dist-info"))
        server = subprocess.check_output([mariadb.find_programs()[1], "--version"])
        kept = CACHE / f"cloud-data-{hashlib.sha256(repr([releases, server]).encode()).hexdigest()[:12]}"
        if kept.exists():
            shutil.copytree(kept, self.data)
            return
        self.data.mkdir()
        with self._database():
            self._migrate()
        shutil.copytree(self.data, draft := kept.with_suffix(f".{os.getpid()}"))
        draft.rename(kept)

    def _migrate(self):
        login = {"user": ACCOUNT.user, "password": ACCOUNT.password}
        with pymysql.connect(host=ADDRESS, port=self.ports["mariadb"], **login) as connection:
            for name in SERVICES:
                connection.query(f"CREATE DATABASE {name} CHARACTER SET utf8mb3 COLLATE utf8mb3_general_ci")
        neutron = self._manage("neutron", "upgrade", "heads")
        owner = ["--keystone-user", getpass.getuser(), "--keystone-group", grp.getgrgid(os.getgid()).gr_name]
        for command in (
            ("keystone", "db_sync"),
            ("keystone", "fernet_setup", *owner),
            ("keystone", "bootstrap", "--bootstrap-password", configs.PASSWORD),
            ("glance", "db_sync"),
            ("cinder", "db", "sync"),
        ):
            assert self._manage(*command).wait() == 0, self.log("manage")[-4000:]
        assert neutron.wait() == 0, self.log("manage")[-4000:]

    def _manage(self, name, *arguments):
        script = "neutron-db-manage" if name == "neutron" else f"{name}-manage"
        command = [self.venv / "bin/python", INSIDE / "launch.py", script, "--config-file", CONFIG_FILES[name]]
        return spawn([*command, *arguments], self.dir / "manage.log", self._environment(), cwd=self.dir)
