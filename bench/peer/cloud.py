"""Installs the peer, starts it on empty databases, and stops it."""

import contextlib
import dataclasses
import getpass
import os
import shutil
import socket
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import sqlalchemy as sa

from bench.load.client import login
from bench.peer.config import CLOUD_NAME, DATABASES, REGION, WORKERS, Layout, write_files
from harness import Client
from harness.databases import supervisor_in
from harness.machine import environment, free_ports
from harness.venvs import cached_venv, module_command
from wharfinger.standalone.layout import ADDRESS
from wharfinger.standalone.mariadb import MariaDB
from wharfinger.standalone.rabbitmq import RabbitMQ
from wharfinger.standalone.supervisor import Command, Program, find_program

# These override the smaller sizes of `wharfinger up`. The log's size is MariaDB's default.
MARIADB_OPTIONS = ("--innodb-buffer-pool-size=1G", "--innodb-log-file-size=96M", "--max-connections=1000")
LAUNCHER = "bench.peer.launcher"


@contextlib.contextmanager
def running(hosts: int, *, wide_trees: bool = False) -> Iterator[Layout]:
    """The folder is deleted afterwards, unless there was an error."""
    lines = Path(__file__).with_name("requirements.txt").read_text().splitlines()
    # Compiled beforehand, so that no measurement includes compiling.
    venv = cached_venv("peer", [line for line in lines if not line.startswith("#")], precompile=True)
    folder = Path(tempfile.mkdtemp(prefix="wharfinger-peer-"))
    try:
        with free_ports() as port, contextlib.ExitStack() as stack:
            layout = Layout(folder, port, [f"host{number + 1}" for number in range(hosts)])
            write_files(layout, wide_trees=wide_trees)
            shutil.copy(venv / "etc/nova/api-paste.ini", layout.etc)
            _Startup(layout, venv, stack).start_all()
            yield layout
    except (Exception, SystemExit):
        print(f"The peer's logs are in {folder}.", file=sys.stderr)
        raise
    shutil.rmtree(folder)


class _Startup:
    """Starts the daemons in order. Closing `stack` stops them in the reverse order."""

    def __init__(self, layout: Layout, venv: Path, stack: contextlib.ExitStack) -> None:
        self._layout, self._venv, self._stack = layout, venv, stack
        self._supervisor = supervisor_in(layout.folder)
        self._database = sa.create_engine(layout.database_url(), poolclass=sa.NullPool)
        self._env = environment(
            OS_NOVA_DISABLE_EVENTLET_PATCHING="true",
            OS_BOOTSTRAP_PASSWORD=layout.password,
            **{f"OS_{project}_CONFIG_DIR": str(layout.etc) for project in ("NOVA", "PLACEMENT", "KEYSTONE")},
        )

    def start_all(self) -> None:
        self._start_backends()
        self._start_keystone()
        self._manage("placement", "db", "sync")
        self._serve("placement", "placement.wsgi.api", WORKERS, keep_alive=False)
        self._start_nova()

    def _start_backends(self) -> None:
        layout, ports = self._layout, self._layout.ports
        database = MariaDB(layout.folder / "mariadb", ports["mariadb"], [layout.database_account])
        database.install(self._supervisor)
        command = database.program.command()
        self._start("mariadb", dataclasses.replace(command, argv=[*command.argv, *MARIADB_OPTIONS]), database.answers)
        with self._database.connect() as connection:
            for name in DATABASES:
                connection.exec_driver_sql(f"CREATE DATABASE {name} CHARACTER SET utf8")

        epmd = self._stack.enter_context(socket.create_server((ADDRESS, ports["epmd"])))
        broker = RabbitMQ(layout.folder / "rabbitmq", ports, epmd, [layout.bus_account])
        self._stack.enter_context(self._supervisor.running(*broker.programs))
        self._wait_for("rabbitmq", broker.answers)

        options = ["-u", getpass.getuser(), "-l", ADDRESS, "-p", str(ports["memcached"]), "-U", "0"]
        self._start_listener("memcached", [find_program("memcached", "memcached"), *options])
        self._start_listener("stubs", [*module_command(self._venv, "bench.peer.stubs"), str(ports["stubs"])])

    def _start_keystone(self) -> None:
        url = self._layout.url
        self._manage("keystone", "db_sync")
        self._manage("keystone", "fernet_setup", f"--keystone-user={os.getuid()}", f"--keystone-group={os.getgid()}")
        urls = [f"--bootstrap-{interface}-url={url('keystone')}/v3" for interface in ("public", "internal")]
        self._manage("keystone", "bootstrap", f"--bootstrap-region-id={REGION}", *urls)
        self._serve("keystone", "keystone.wsgi.api", 1, keep_alive=False)

        keystone = login(self._layout.folder / "clouds.yaml", CLOUD_NAME)["identity"]
        catalog = {
            "compute": f"{url('nova-api')}/v2.1",
            "placement": url("placement"),
            "volumev3": f"{url('stubs')}/v3",
        }
        for kind, address in (catalog | dict.fromkeys(("image", "network"), url("stubs"))).items():
            service_id = keystone.call("POST", "/services", {"service": {"type": kind, "name": kind}})["service"]["id"]
            for interface in ("public", "internal"):
                endpoint = {"service_id": service_id, "interface": interface, "url": address, "region_id": REGION}
                keystone.call("POST", "/endpoints", {"endpoint": endpoint})

    def _start_nova(self) -> None:
        self._manage("nova", "api_db", "sync")
        self._manage("nova", "cell_v2", "map_cell0")
        self._manage("nova", "cell_v2", "create_cell", "--name=cell1")
        self._manage("nova", "db", "sync")
        for service in ("conductor", "scheduler"):
            self._start_nova_service(f"nova-{service}", service, "nova.conf")
        for host in self._layout.hosts:
            self._start_nova_service(host, "compute", "compute.conf", f"{host}.conf")
        self._wait_for("the hosts' inventories", lambda: self._providers_with_inventory() == len(self._layout.hosts))
        self._manage("nova", "cell_v2", "discover_hosts", "--strict")
        self._serve("nova-api", "nova.wsgi.osapi_compute", WORKERS, keep_alive=True)

    def _providers_with_inventory(self) -> int:
        query = "SELECT COUNT(*) FROM placement.resource_providers WHERE generation > 0"
        with self._database.connect() as connection:
            return int(connection.exec_driver_sql(query).scalar_one())

    def _start_nova_service(self, name: str, service: str, *config_files: str) -> None:
        command = self._script(f"nova-{service}", *(f"--config-file={file}" for file in config_files))
        log = self._layout.folder / f"{name}.log"
        self._start(name, command, lambda: f"Starting {service} node" in log.read_text(errors="replace"))

    def _serve(self, name: str, module: str, workers: int, *, keep_alive: bool) -> None:
        """Keystone and Placement must close every connection.

        Nova connects to them before it forks, so its workers would share a socket and read each other's responses.
        """
        options = f"--no-control-socket --workers {workers} --threads 4 --timeout 300 --graceful-timeout 3"
        options += f" --bind {ADDRESS}:{self._layout.ports[name]} --keep-alive {600 if keep_alive else 0}"
        command = self._script("gunicorn", *options.split(), f"{LAUNCHER}:load_application('{module}')")
        client = Client(self._layout.url(name))
        self._start(name, command, lambda: self._is_listening(name) and client.get("/").ok)

    def _manage(self, project: str, *arguments: str) -> None:
        script = f"{project}-manage"
        self._supervisor.run(script, self._script(script, f"--config-file={project}.conf", *arguments))

    def _script(self, name: str, *arguments: str) -> Command:
        return Command([*module_command(self._venv, LAUNCHER), name, *arguments], self._env, self._layout.etc)

    def _start_listener(self, name: str, argv: Sequence[str]) -> None:
        self._start(name, Command(argv), lambda: self._is_listening(name))

    def _start(self, name: str, command: Command, is_ready: Callable[[], bool]) -> None:
        self._stack.enter_context(self._supervisor.running(Program(name, lambda: command)))
        self._wait_for(name, is_ready)

    def _wait_for(self, what: str, is_ready: Callable[[], bool]) -> None:
        self._supervisor.wait_until(lambda: None if is_ready() else what)

    def _is_listening(self, name: str) -> bool:
        with socket.socket() as probe:
            return probe.connect_ex((ADDRESS, self._layout.ports[name])) == 0
