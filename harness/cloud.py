"""A real `wharfinger up`, as its user and its operator see it."""

import configparser
import contextlib
import functools
import json
import os
import re
import signal
import subprocess
import uuid
from pathlib import Path

import psutil
import yaml

from harness import consistency
from harness.http import User
from harness.machine import free_ports, is_alive, missing, run_script, script, spawn
from harness.waiting import until
from wharfinger.apidb.hosts.nodes import load_sites
from wharfinger.common.db.database import Database
from wharfinger.common.errors import SetupError
from wharfinger.standalone import mariadb, rabbitmq

START_TIMEOUT = 400
# Configuration for a cloud that gets many servers.
NO_QUOTAS = "[quota]\ninstances = -1\ncores = -1\nram = -1\n"


class FakeHost:
    """The files of one host of the fake driver."""

    def __init__(self, folder):
        self.folder = folder
        self.name = folder.name

    def guests(self):
        """Each guest's file, by server ID."""
        found = {}
        for path in (self.folder / "guests").glob("*.json"):
            with contextlib.suppress(FileNotFoundError):
                found[path.stem] = json.loads(path.read_text())
        return found

    def set_inventory(self, **totals):
        draft = self.folder / "inventory.draft"
        draft.write_text(json.dumps(totals))
        draft.replace(self.folder / "inventory.json")

    def set(self, switch):
        """`switch` is off, fail/STEP or hold/STEP."""
        (self.folder / switch).touch()

    def clear(self, switch):
        (self.folder / switch).unlink(missing_ok=True)

    @contextlib.contextmanager
    def switched(self, switch):
        self.set(switch)
        try:
            yield
        finally:
            self.clear(switch)


class Cloud:
    """`with Cloud(folder, "--hosts", "2") as cloud` runs it on free ports, with the fake driver unless told otherwise.

    `config` goes into local.conf, which every daemon reads.
    """

    def __init__(self, folder, *arguments, config=""):
        self.dir = Path(folder)
        self.arguments = [*map(str, arguments), *(() if "--driver" in arguments else ("--driver", "fake"))]
        self.process = None
        self._output = self.dir.with_name(f"{self.dir.name[:100]}.out")
        if "--distributed" in arguments:
            require_backends()
        if config:
            self.configure(config)
        self._stack = contextlib.ExitStack()
        self.port = self._stack.enter_context(free_ports())
        self._stack.callback(self.stop)

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *error):
        self.close()

    def close(self):
        self._stack.close()

    # Running it.

    def configure(self, text):
        self.dir.mkdir(parents=True, exist_ok=True)
        (self.dir / "local.conf").write_text(text)

    def launch(self, arguments=None, **options):
        """Begin a run. `arguments` replaces all flags but --dir."""
        assert not self.process or self.process.poll() is not None, "The cloud is still running."
        flags = ["--port", self.port, *self.arguments] if arguments is None else arguments
        self._output.write_text("")
        self.process = spawn([script("wharfinger"), "up", "--dir", self.dir, *flags], self._output, **options)

    def start(self, arguments=None, **options):
        self.launch(arguments, **options)
        until(lambda: self.is_ready() or self.process.poll() is not None, START_TIMEOUT, interval=0.02)
        if not self.is_ready():
            raise RuntimeError(f"`wharfinger up` ended with status {self.process.returncode}:\n{self.output()}")
        return self

    def is_ready(self):
        return any(line.startswith("ready") for line in self.output().splitlines())

    def stop(self, signum=signal.SIGTERM):
        """Returns the exit status."""
        if not self.process:
            return None
        self.process.send_signal(signum)
        try:
            return self.process.wait(120)
        except subprocess.TimeoutExpired:
            self.process.kill()
            raise

    def restart(self, signum=signal.SIGTERM):
        self.stop(signum)
        return self.start()

    def output(self):
        """What the current run has printed."""
        return self._output.read_text()

    # Using it.

    @property
    def ports(self):
        return json.loads((self.dir / "ports.json").read_text())

    @property
    def api_urls(self):
        """Of each replica."""
        ports = [port for name, port in self.ports.items() if re.fullmatch(r"api(-\d+)?", name)]
        return [f"http://127.0.0.1:{port}/v2.1" for port in ports]

    @property
    def clouds(self):
        return yaml.safe_load((self.dir / "clouds.yaml").read_text())["clouds"]

    def login(self, name):
        auth = self.clouds[name]["auth"]
        return User(auth["auth_url"], auth["username"], auth["password"], auth["project_name"])

    @functools.cached_property
    def admin(self):
        return self.login("wharfinger")

    @functools.cached_property
    def demo(self):
        return self.login("wharfinger-demo")

    def new_user(self, role="member", project_of=None):
        """A user with that role in a new project, or in the project of another User."""
        identity, name, password = self.admin.identity, f"user-{uuid.uuid4().hex[:8]}", uuid.uuid4().hex
        if project_of:
            project = {"id": project_of.project_id, "name": project_of.project_name}
        else:
            project = identity.post("/projects", {"project": {"name": name}}, expect=201).json()["project"]
        user = identity.post("/users", {"user": {"name": name, "password": password}}, expect=201).json()["user"]
        role_id = identity.read(f"/roles?name={role}")["roles"][0]["id"]
        identity.put(f"/projects/{project['id']}/users/{user['id']}/roles/{role_id}", expect=204)
        return User(identity.url, name, password, project["name"])

    def openstack(self, *arguments, cloud="wharfinger", check=True):
        """Run the `openstack` command. Returns its output or, without `check`, the CompletedProcess."""
        env = {"OS_CLIENT_CONFIG_FILE": str(self.dir / "clouds.yaml"), "OS_CLOUD": cloud}
        done = run_script("openstack", *arguments, env=env)
        assert not (check and done.returncode), done.stderr
        return done.stdout if check else done

    def openstack_json(self, *arguments, cloud="wharfinger"):
        return json.loads(self.openstack(*arguments, "-f", "json", cloud=cloud))

    def providers(self):
        """Each provider's UUID, by name."""
        listed = self.admin.placement.read("/resource_providers")["resource_providers"]
        return {provider["name"]: provider["uuid"] for provider in listed}

    def allocations(self, consumer_id):
        """What a consumer holds, by provider name."""
        names = {provider_id: name for name, provider_id in self.providers().items()}
        held = self.admin.placement.read(f"/allocations/{consumer_id}")["allocations"]
        return {names[provider_id]: allocation["resources"] for provider_id, allocation in held.items()}

    def host_states(self):
        """Each host's state in the service list: up, down, or unknown while its cell is silent."""
        services = self.admin.compute.read("/os-services?binary=nova-compute")["services"]
        return {
            service["host"]: "unknown" if service["status"] == "UNKNOWN" else service["state"] for service in services
        }

    def cell_of_host(self):
        with contextlib.closing(self.api_database()) as database:
            return {site.host: site.cell for site in database.read(load_sites).values()}

    def assert_books_balance(self, timeout=120):
        """Wait until nothing is pending, and servers, claims, allocations, ports and fake guests all agree."""
        with contextlib.closing(self.api_database()) as database:
            until(lambda: consistency.check(self, database), timeout, interval=0.2)

    # Operating it.

    @property
    def hosts(self):
        """A FakeHost for each host, by name."""
        return {folder.name: FakeHost(folder) for folder in sorted((self.dir / "hosts").iterdir())}

    def resize_host(self, name, **totals):
        """Give a fake host an inventory, and wait until Placement shows it."""
        self.hosts[name].set_inventory(**totals)
        path = f"/resource_providers/{self.providers()[name]}/inventories"

        def shown():
            return {name: row["total"] for name, row in self.admin.placement.read(path)["inventories"].items()}

        until(lambda: totals.items() <= shown().items())

    def config_file(self, daemon):
        return self.dir / "etc" / f"{daemon}.conf"

    def config(self, daemon):
        parser = configparser.ConfigParser(interpolation=None, default_section="none")
        parser.read(self.config_file(daemon))
        return parser

    def api_database(self):
        section = self.config("conductor")["api_database"]
        return Database(section["connection"], keys=section.get("encryption_keys", "").split())

    def log_file(self, daemon="wharfinger"):
        """Without --distributed, all daemons share the default one."""
        return self.dir / "logs" / f"{daemon}.log"

    def logs(self):
        return "".join(path.read_text(errors="replace") for path in sorted((self.dir / "logs").iterdir()))

    def children(self):
        return psutil.Process(self.process.pid).children(recursive=True)

    def pid(self, daemon):
        return int((self.dir / "pids" / daemon).read_text())

    def kill(self, daemon):
        """Kill -9 a process of a distributed cloud, and wait until another is starting in its place."""
        victim = psutil.Process(self.pid(daemon))
        victim.kill()
        until(lambda: self.pid(daemon) != victim.pid and not is_alive(victim))

    @contextlib.contextmanager
    def paused(self, *daemons):
        """Freeze processes of a distributed cloud, which makes them silent without being started again."""
        pids = [self.pid(daemon) for daemon in daemons]
        for pid in pids:
            os.kill(pid, signal.SIGSTOP)
        try:
            yield
        finally:
            for pid in pids:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGCONT)


def require_backends(backends=(mariadb, rabbitmq)):
    try:
        for backend in backends:
            backend.find_programs()
    except SetupError as error:
        missing(str(error))
