"""An operator who stops and starts the daemons of a distributed `wharfinger up`, each with the code of their choice."""

import contextlib
import os
import signal
import sys

import psutil
import requests

from harness import Client, run_script, until
from harness.machine import is_alive, spawn
from wharfinger.standalone.folder import Folder
from wharfinger.standalone.plan import MODULES, Plan, monitoring_port


class Operator:
    def __init__(self, cloud, stack):
        self.cloud, self._stack, self._started = cloud, stack, {}
        self.folder = Folder(cloud.dir)
        self.plan = Plan(self.folder, self.folder.load_layout(), cloud.ports)
        self.members = {member.name: member for member in self.plan.members}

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
