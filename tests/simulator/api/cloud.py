"""The cloud of `wharfinger up`, in the test's own thread and in virtual time."""

import argparse
import contextlib
import functools
import logging
from unittest import mock

from harness import Cloud, until
from tests.simulator import world
from tests.simulator.api import commands, transport
from tests.simulator.api.virtual_time import VirtualTimeWorld
from wharfinger.api import daemon as api
from wharfinger.api.image_gateway import daemon as images
from wharfinger.apidb.hosts.nodes import load_sites
from wharfinger.common.service.daemon import Process
from wharfinger.conductor.notifications import sender
from wharfinger.placement import daemon as placement
from wharfinger.standalone import configs, hypervisors, provision
from wharfinger.standalone.folder import Folder
from wharfinger.standalone.layout import Flags, first_layout
from wharfinger.standalone.plan import Plan
from wharfinger.standalone.services import daemon as services

# Each request of the test takes this long, so that no two have the same timestamp.
REQUEST_SECONDS = 0.002
WATCH_SECONDS = 0.05
FLAGS = argparse.ArgumentParser("a simulated cloud")
FLAGS.add_argument("--hosts", type=int)
FLAGS.add_argument("--cells", type=int)
FLAGS.add_argument("--driver", choices=["fake"])
FLAGS.add_argument("--shared-storage", action="store_true")


class SimulatedCloud(Cloud):
    """It has the folder, config files, databases and WSGI applications of `wharfinger up`, and starts each daemon with
    the daemon's own `start`. The simulator replaces their threads, their bus and the clock. No faults are injected.

    It has no sockets or processes. So it cannot serve another process, consoles, metadata, metrics, or requests
    from several threads, and it cannot be restarted.

    A process has one clock and one log. They belong to the cloud that was used last, until `release` is called.
    """

    in_use = None
    _taken_over = contextlib.ExitStack()

    @classmethod
    def release(cls):
        """Return to real time."""
        cls.in_use = None
        cls._taken_over.close()

    def start(self):
        self.release()
        self._world, self._depth = VirtualTimeWorld(), 0
        plan = self._provision()
        self.use()
        broker = self._broker = world.Broker(self._world)
        self._daemons = {}
        for member in plan.members:
            if member.kind not in ("metadata", "console"):
                build = functools.partial(self._start_daemon, plan, broker, member)
                self._daemons[member.name] = world.Process(self._world, member.name, build)
        with contextlib.closing(self.api_database()) as database:
            all_up = [True] * len(plan.layout.hosts)
            until(lambda: [site.up and site.cell_heard_at > 0 for site in database.read(load_sites).values()] == all_up)
        return self

    def stop(self):
        self.release()

    def restart(self, *_):
        raise RuntimeError("A simulated cloud has no process to restart. Mark the test with `process`.")

    def _run_openstack(self, arguments, env):
        self.use()
        return commands.openstack(arguments, env)

    @property
    def hosts(self):
        self.use()
        return super().hosts

    @contextlib.contextmanager
    def cut_off(self, daemon):
        """The daemon cannot reach its bus while the block runs."""
        self._broker.cut.add(daemon)
        try:
            yield
        finally:
            self._broker.cut.discard(daemon)

    @contextlib.contextmanager
    def watching(self, check):
        """Run `check` at short intervals while the block runs, and once after it. No time passes during a check."""
        ended, failures = False, []

        def watch():
            if ended:
                return
            try:
                check()
            except AssertionError as failure:
                failures.append(failure)
            else:
                self._world.after(WATCH_SECONDS, watch)

        self._world.after(0, watch)
        try:
            yield
        finally:
            ended = True
        if failures:
            raise failures[0]
        check()

    @contextlib.contextmanager
    def paused(self, *daemons):
        """The daemons do nothing during the block, and then catch up."""
        lives = [self._daemons[name].life for name in daemons]
        for life in lives:
            life.backlog = []
        try:
            yield
        finally:
            for life in lives:
                backlog, life.backlog, life.has_prefetched = life.backlog, None, False
                for action in backlog:
                    life.later(0, action)

    def _provision(self):
        layout = first_layout(Flags(port=self.port, **vars(FLAGS.parse_args(self.arguments))), "fake")
        self.dir.mkdir(parents=True, exist_ok=True)
        folder = Folder(self.dir)
        folder.lay_out(layout, layout.fixed_ports)
        plan = Plan(folder, layout, layout.fixed_ports)
        seeded = provision.prepare_services(plan, None, print)
        configs.write_configs(plan, seeded, hypervisors.start(plan, self._stack))
        configs.write_clouds_yaml(plan, seeded)
        provision.prepare_databases(plan, seeded.admin.project_id)
        return plan

    def _start_daemon(self, plan, broker, member, life):
        conf = member.daemon.configure(plan.folder.config_arguments(member.name))
        process = _Process(member.name, conf, self._stack, functools.partial(world.Bus, broker, life), life.fail)
        process.life = life
        if member.kind == "services":
            for port, application in services.applications(process).items():
                self._mount(port, application)
        elif daemon := {"api": api, "placement": placement, "images": images}.get(member.kind):
            self._mount(plan.ports[member.name], daemon.application(process))
        else:
            # There is no broker, so notifications stay in the database.
            with mock.patch.object(sender, "running", return_value=contextlib.nullcontext()):
                member.daemon.start(process)
        return life.actor

    def _mount(self, port, application):
        def serve(environ, start_response):
            self.use()
            # No time passes for the requests that the daemons make.
            if not (self._world.in_step or self._depth):
                self._world.sleep(REQUEST_SECONDS)
            self._depth += 1
            try:
                return application(environ, start_response)
            finally:
                self._depth -= 1

        self._stack.enter_context(transport.mounted(port, serve))

    def use(self):
        if SimulatedCloud.in_use is not self:
            self.release()
            SimulatedCloud.in_use = self
            self._taken_over.enter_context(self._world.installed())
            self._taken_over.enter_context(_logging_to(self.log_file()))


class _Process(Process):
    life: world.Life

    def runtime(self, clock=None):
        return self.life


@contextlib.contextmanager
def _logging_to(path):
    root, ours = logging.getLogger(), logging.getLogger("wharfinger")
    with contextlib.closing(logging.FileHandler(path)) as handler:
        handler.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(name)s %(message)s"))
        level = ours.level
        ours.setLevel(logging.INFO)
        root.addHandler(handler)
        try:
            yield
        finally:
            root.removeHandler(handler)
            ours.setLevel(level)
