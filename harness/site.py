"""Daemons that a test starts one by one."""

import contextlib
import socket
import subprocess
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from harness import Cloud, run_script, script
from harness.databases import supervisor_in
from harness.machine import spawn
from wharfinger.common.db.database import Database
from wharfinger.common.service.programs import MODULES
from wharfinger.standalone import configs, hypervisors, provision
from wharfinger.standalone.folder import Folder
from wharfinger.standalone.layout import ADDRESS, Flags, first_layout
from wharfinger.standalone.mariadb import MariaDB
from wharfinger.standalone.plan import Plan
from wharfinger.standalone.rabbitmq import RabbitMQ

FILES = {kind: kind for kind in MODULES} | {"cell": "cell1", "compute": "host1"}


class Site:
    """The configuration files of a distributed cloud with one host. Nothing is started until a method starts it."""

    def __init__(self, folder: Path, stack: contextlib.ExitStack) -> None:
        self.stack = stack
        self.cloud = Cloud(folder / "cloud")
        stack.callback(self.cloud.close)
        self.supervisor = supervisor_in(folder / "backends")
        layout = first_layout(Flags(port=self.cloud.port, hosts=1, distributed=True), "fake")
        self.cloud.dir.mkdir()
        self.folder = Folder(self.cloud.dir)
        self.folder.lay_out(layout, layout.fixed_ports)
        self.plan = Plan(self.folder, layout, layout.fixed_ports)
        seeded = provision.prepare_services(self.plan, self.supervisor, print)
        configs.write_configs(self.plan, seeded, hypervisors.start(self.plan, stack))
        configs.write_clouds_yaml(self.plan, seeded)

    def arguments(self, kind: str) -> Sequence[str]:
        return self.folder.config_arguments(FILES.get(kind, kind))

    def run(self, kind: str, extra: str = "", **options: Any) -> subprocess.CompletedProcess[str]:
        self.cloud.configure(extra)
        return run_script(f"wharfinger-{kind}", *self.arguments(kind), **options)

    def start(self, name: str, *command: object, **options: Any) -> subprocess.Popen[bytes]:
        command = command or (script(f"wharfinger-{name}"),)
        process = spawn([*command, *self.arguments(name)], self.cloud.log_file(name), **options)
        self.stack.callback(process.wait)
        self.stack.callback(process.kill)
        return process

    def log(self, name: str) -> str:
        return self.cloud.log_file(name).read_text()

    def manage(self, name: str, *arguments: object, **options: Any) -> None:
        done = run_script("wharfinger", *arguments, *self.folder.config_arguments(name), **options)
        assert done.returncode == 0, done.stderr

    def set_up_databases(self) -> None:
        self.manage("conductor", "db", "sync")
        provision.grant_tables(self.plan)
        self.manage("cell1", "db", "sync")
        self.manage("conductor", "cell", "add", "cell1", input=self.plan.bus_url("conductor-cell1"))
        with contextlib.closing(Database(self.plan.database_url("conductor"))) as database:
            database.write(lambda connection: provision.enrol_hosts(connection, self.plan))

    @contextlib.contextmanager
    def backends(
        self, broker_class: type[RabbitMQ] = RabbitMQ, database_class: type[MariaDB] = MariaDB
    ) -> Iterator[None]:
        plan, supervisor, data = self.plan, self.supervisor, self.folder.data
        with socket.create_server((ADDRESS, plan.ports["epmd"])) as epmd:
            broker = broker_class(data / "rabbitmq", plan.ports, epmd, list(plan.bus_accounts.values()))
            database = database_class(data / "mariadb", plan.ports["mariadb"], [*plan.database_accounts.values()])
            database.install(supervisor)
            with supervisor.running(*broker.programs, database.program):
                supervisor.wait_until(lambda: None if database.answers() and broker.answers() else "the backends")
                yield
