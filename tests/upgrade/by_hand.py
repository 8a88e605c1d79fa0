"""An operator who stops and starts the daemons of a distributed `wharfinger up`, each with the code of their choice."""

import contextlib
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import requests

from harness import Client, run_script, script, until
from harness.machine import environment, is_alive, spawn
from wharfinger.standalone.folder import Folder
from wharfinger.standalone.plan import MODULES, Plan, monitoring_port
from wharfinger.standalone.rabbitmq import RabbitMQ

CONTROL_PLANE = ("scheduler", "conductor", "placement", "api", "metadata", "console", "images", "cell")


class Operator:
    def __init__(self, cloud, stack):
        self.cloud, self._stack, self._started = cloud, stack, {}
        self.folder = Folder(cloud.dir)
        self.plan = Plan(self.folder, self.folder.load_layout(), cloud.ports)
        self.members = {member.name: member for member in self.plan.members}
        # Where the operator's commands run. Its `.wharfinger` stands for /etc/wharfinger.
        self.home = cloud.dir.with_name("operator")
        (self.home / ".wharfinger").mkdir(parents=True)
        (self.home / ".wharfinger" / "wharfinger-conductor.conf").symlink_to(cloud.config_file("conductor"))
        self._broker = self.folder.data / "rabbitmq"
        RabbitMQ(self._broker, cloud.ports, None, []).write_control_script()

    def shell(self, commands):
        """Run them with this cloud's `wharfinger` and `rabbitmqctl`. Returns all that they print."""
        path = os.pathsep.join(map(str, [self._broker, Path(script("wharfinger")).parent, *os.get_exec_path()]))
        env, output = (
            environment(HOME=str(self.home), PATH=path),
            {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT},
        )
        done = subprocess.run(["sh", "-ec", commands], cwd=self.home, env=env, text=True, timeout=300, **output)
        assert done.returncode == 0, done.stdout
        return done.stdout

    def named(self, *kinds):
        return [name for kind in kinds for name, member in self.members.items() if member.kind == kind]

    def stop(self, *names):
        processes = [psutil.Process(self._started.get(name) or self.cloud.pid(name)) for name in names]
        for process in processes:
            process.terminate()
        until(lambda: not any(map(is_alive, processes)))

    def start(self, *names, env=None):
        """Returns when each says that it is healthy."""
        for name in names:
            launch = f"from {MODULES[self.members[name].kind]} import DAEMON; DAEMON.main()"
            command = [sys.executable, "-P", "-c", launch, *self.folder.config_arguments(name)]
            if (enrolment := self.home / f"{name}.conf").exists():
                command += ["--config-file", enrolment]
            process = spawn(command, self.cloud.log_file(name), env)
            self._stack.callback(process.wait)
            self._stack.callback(process.kill)
            self._started[name] = process.pid
        for name in names:
            until(lambda name=name: self._is_healthy(name))

    def _is_healthy(self, name):
        with contextlib.suppress(requests.ConnectionError):
            return Client(self.plan.http_url(monitoring_port(name))).get("/health", expect=200)
        return None

    def sync(self, name, env=None):
        """`wharfinger db sync` with that daemon's file."""
        done = run_script("wharfinger", "db", "sync", *self.folder.config_arguments(name), env=env)
        assert done.returncode == 0, done.stderr


@contextlib.contextmanager
def operating(cloud):
    """`wharfinger up` is frozen meanwhile, so that it starts no daemon again."""
    os.kill(cloud.process.pid, signal.SIGSTOP)
    with contextlib.ExitStack() as stack:
        stack.callback(os.kill, cloud.process.pid, signal.SIGCONT)
        # It is waiting when it thaws.
        stack.callback(os.kill, cloud.process.pid, signal.SIGTERM)
        yield Operator(cloud, stack)
