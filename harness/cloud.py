"""Runs a real `wharfinger up`, and gives access to it as a user and as an operator."""

import configparser
import contextlib
import functools
import json
import os
import re
import signal
import subprocess
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, Self

import psutil
import yaml

from harness import consistency
from harness.http import Json, User
from harness.machine import free_ports, is_alive, missing, run_script, script, spawn
from harness.waiting import until
from wharfinger.apidb.hosts.nodes import load_sites
from wharfinger.common.db.database import Database
from wharfinger.common.errors import SetupError
from wharfinger.standalone import mariadb, rabbitmq

START_TIMEOUT = 400
# Configuration for a cloud that gets many servers.
NO_QUOTAS = "[quota]\ninstances = -1\ncores = -1\nram = -1\n"
# Tracebacks in a log, except oslo.messaging's own about a duplicate message or a lost queue, from which it recovers.
OUR_TRACEBACK = re.compile(r"(\A|^(?!\S+ \S+ \d+ \w+ oslo[._]messaging).+\n|wharfinger\S* )Traceback", re.MULTILINE)


class FakeHost:
    """The files of one host of the fake driver."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.name = folder.name

    def guests(self) -> dict[str, Json]:
        """Each guest's file, by server ID."""
        found = {}
        for path in (self.folder / "guests").glob("*.json"):
            with contextlib.suppress(FileNotFoundError):
                found[path.stem] = json.loads(path.read_text())
        return found

    def set_inventory(self, **totals: int) -> None:
        draft = self.folder / "inventory.draft"
        draft.write_text(json.dumps(totals))
        draft.replace(self.folder / "inventory.json")

    def set(self, switch: str) -> None:
        """`switch` is off, fail/STEP, hold/STEP or crash/SERVER_ID."""
        (self.folder / switch).touch()

    def clear(self, switch: str) -> None:
        (self.folder / switch).unlink(missing_ok=True)

    @contextlib.contextmanager
    def switched(self, switch: str) -> Iterator[None]:
        self.set(switch)
        try:
            yield
        finally:
            self.clear(switch)


class Cloud:
    """`with Cloud(folder, "--hosts", "2") as cloud` runs it on free ports, with the fake driver unless told otherwise.

    `config` goes into local.conf, which every daemon reads, and `control_config` into control.conf, which no host
    reads.
    """

    def __init__(self, folder: Path | str, *arguments: object, config: str = "", control_config: str = "") -> None:
        self.dir = Path(folder)
        self.arguments = [*map(str, arguments), *(() if "--driver" in arguments else ("--driver", "fake"))]
        self.process: subprocess.Popen[bytes] | None = None
        self._output = self.dir.with_name(f"{self.dir.name[:100]}.out")
        if "--distributed" in arguments:
            require_backends()
        if config:
            self.configure(config)
        if control_config:
            self.configure(control_config, "control.conf")
        self._stack = contextlib.ExitStack()
        self.port = self._stack.enter_context(free_ports())
        self._stack.callback(self.stop)

    def __enter__(self) -> Self:
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *error: object) -> None:
        self.close()

    def close(self) -> None:
        self._stack.close()

    # Running it.

    def configure(self, text: str, name: str = "local.conf") -> None:
        self.dir.mkdir(parents=True, exist_ok=True)
        (self.dir / name).write_text(text)

    def launch(self, arguments: Sequence[object] | None = None, **options: Any) -> subprocess.Popen[bytes]:
        """Start the process without waiting for it. `arguments` replaces all flags but --dir."""
        assert not self.process or self.process.poll() is not None, "The cloud is still running."
        flags = ["--port", self.port, *self.arguments] if arguments is None else arguments
        self._output.write_text("")
        self.process = spawn([script("wharfinger"), "up", "--dir", self.dir, *flags], self._output, **options)
        return self.process

    def start(self, arguments: Sequence[object] | None = None, **options: Any) -> Self:
        process = self.launch(arguments, **options)
        until(lambda: self.is_ready() or process.poll() is not None, START_TIMEOUT, interval=0.02)
        if not self.is_ready():
            raise RuntimeError(f"`wharfinger up` ended with status {process.returncode}:\n{self.output()}")
        return self

    def is_ready(self) -> bool:
        return any(line.startswith("ready") for line in self.output().splitlines())

    def stop(self, signum: int = signal.SIGTERM) -> int | None:
        """Returns the exit status."""
        if not self.process:
            return None
        self.process.send_signal(signum)
        try:
            return self.process.wait(120)
        except subprocess.TimeoutExpired:
            self.process.kill()
            raise

    def restart(self, signum: int = signal.SIGTERM) -> Self:
        self.stop(signum)
        return self.start()

    def output(self) -> str:
        """What the current run has printed."""
        return self._output.read_text()

    # Using it.

    @property
    def ports(self) -> dict[str, int]:
        return dict(json.loads((self.dir / "ports.json").read_text()))

    @property
    def api_urls(self) -> list[str]:
        """The Compute API's URL on each replica."""
        ports = [port for name, port in self.ports.items() if re.fullmatch(r"api(-\d+)?", name)]
        return [f"http://127.0.0.1:{port}/v2.1" for port in ports]

    @property
    def clouds(self) -> dict[str, Json]:
        return dict(yaml.safe_load((self.dir / "clouds.yaml").read_text())["clouds"])

    def login(self, name: str) -> User:
        auth = self.clouds[name]["auth"]
        return User(auth["auth_url"], auth["username"], auth["password"], auth["project_name"])

    @functools.cached_property
    def admin(self) -> User:
        return self.login("wharfinger")

    @functools.cached_property
    def demo(self) -> User:
        return self.login("wharfinger-demo")

    def new_user(self, role: str = "member", project_of: User | None = None) -> User:
        return self.admin.add_user(role, project_of)

    def openstack(self, *arguments: object, cloud: str = "wharfinger", check: bool = True) -> Any:
        """Run the `openstack` command. Returns its output or, without `check`, the CompletedProcess."""
        env = {"OS_CLIENT_CONFIG_FILE": str(self.dir / "clouds.yaml"), "OS_CLOUD": cloud}
        done = self._run_openstack(arguments, env)
        assert not (check and done.returncode), done.stderr
        return done.stdout if check else done

    def _run_openstack(self, arguments: Sequence[object], env: dict[str, str]) -> subprocess.CompletedProcess[str]:
        return run_script("openstack", *arguments, env=env)

    def openstack_json(self, *arguments: object, cloud: str = "wharfinger") -> Any:
        return json.loads(self.openstack(*arguments, "-f", "json", cloud=cloud))

    def providers(self) -> dict[str, str]:
        """Each provider's UUID, by name."""
        listed = self.admin.placement.read("/resource_providers")["resource_providers"]
        return {provider["name"]: provider["uuid"] for provider in listed}

    def allocations(self, consumer_id: str) -> dict[str, dict[str, int]]:
        """What a consumer holds, by provider name."""
        names = {provider_id: name for name, provider_id in self.providers().items()}
        held = self.admin.placement.read(f"/allocations/{consumer_id}")["allocations"]
        return {names[provider_id]: allocation["resources"] for provider_id, allocation in held.items()}

    def host_states(self) -> dict[str, str]:
        """Each host's state in the service list: up, down, or unknown while its cell is silent."""
        services = self.admin.compute.read("/os-services?binary=nova-compute")["services"]
        return {
            service["host"]: "unknown" if service["status"] == "UNKNOWN" else service["state"] for service in services
        }

    def host_ids(self) -> dict[str, str]:
        services = self.admin.compute.read("/os-services?binary=nova-compute")["services"]
        return {service["host"]: service["id"] for service in services}

    def cell_of_host(self) -> dict[str, str]:
        with contextlib.closing(self.api_database()) as database:
            return {site.host: site.cell for site in database.read(load_sites).values()}

    def assert_consistent(self, timeout: float = 120) -> None:
        """Wait until nothing is pending, and servers, claims, allocations, ports and fake guests all agree."""
        with contextlib.closing(self.api_database()) as database:
            until(lambda: consistency.check(self, database), timeout, interval=0.2)

    # Operating it.

    @property
    def hosts(self) -> dict[str, FakeHost]:
        """A FakeHost for each host, by name."""
        return {folder.name: FakeHost(folder) for folder in sorted((self.dir / "hosts").iterdir())}

    def resize_host(self, name: str, **totals: int) -> None:
        """Give a fake host an inventory, and wait until Placement shows it."""
        self.hosts[name].set_inventory(**totals)
        path = f"/resource_providers/{self.providers()[name]}/inventories"

        def shown() -> dict[str, int]:
            return {name: row["total"] for name, row in self.admin.placement.read(path)["inventories"].items()}

        until(lambda: totals.items() <= shown().items())

    def config_file(self, daemon: str) -> Path:
        return self.dir / "etc" / f"{daemon}.conf"

    def config(self, daemon: str) -> configparser.ConfigParser:
        parser = configparser.ConfigParser(interpolation=None, default_section="none")
        parser.read(self.config_file(daemon))
        return parser

    def api_database(self) -> Database:
        section = self.config("conductor")["api_database"]
        return Database(section["connection"], keys=section.get("encryption_keys", "").split())

    def log_file(self, daemon: str = "wharfinger") -> Path:
        """Without --distributed, all daemons write to the default file."""
        return self.dir / "logs" / f"{daemon}.log"

    def logs(self) -> str:
        return "".join(path.read_text(errors="replace") for path in sorted((self.dir / "logs").iterdir()))

    def children(self) -> list[psutil.Process]:
        assert self.process
        return psutil.Process(self.process.pid).children(recursive=True)

    def pid(self, daemon: str) -> int:
        return int((self.dir / "pids" / daemon).read_text())

    def kill(self, daemon: str) -> None:
        """Send SIGKILL to a daemon of a distributed cloud, and wait until its replacement is starting."""
        victim = psutil.Process(self.pid(daemon))
        victim.kill()
        until(lambda: self.pid(daemon) != victim.pid and not is_alive(victim))

    @contextlib.contextmanager
    def paused(self, *daemons: str) -> Iterator[None]:
        """Suspend daemons of a distributed cloud with SIGSTOP. They stop responding, but are not restarted."""
        pids = [self.pid(daemon) for daemon in daemons]
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGCONT)


def require_backends(backends: Iterable[ModuleType] = (mariadb, rabbitmq)) -> None:
    try:
        for backend in backends:
            backend.find_programs()
    except SetupError as error:
        missing(str(error))
